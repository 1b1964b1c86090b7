//! This broker's registration with the controller: made at the start, kept alive by heartbeats, and
//! given up at the end.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{
    BrokerIdNotRegistered, DuplicateBrokerRegistration, StaleBrokerEpoch,
};
use tailrace_config::ReplicationConfig;
use tailrace_metadata::{BrokerEpoch, Call, Heartbeat, Refusal, Registration, Reply};
use tailrace_quorum::Cluster;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::error::Error;
use crate::catalog::Catalog;

/// How long the controller has to take a registration.
const REGISTER_WITHIN: Duration = Duration::from_secs(60);

/// A `node.id` is taken to be in use after this many sessions: one for a dead holder's to end, and
/// one more if the controller changes.
const DUPLICATE_AFTER_SESSIONS: u32 = 3;

const DUPLICATE_RECHECK: Duration = Duration::from_millis(100);

pub struct Membership {
    shared: Arc<Shared>,
    heartbeats: Option<JoinHandle<()>>,
}

struct Shared {
    cluster: Cluster,
    config: ReplicationConfig,
    registration: Registration,
    epoch: watch::Sender<BrokerEpoch>,
    /// Set once the logs are open.
    catalogs: watch::Sender<Option<watch::Receiver<Catalog>>>,
}

impl Membership {
    /// Returns once this node's image shows the registration.
    pub async fn register(
        cluster: Cluster,
        config: ReplicationConfig,
        registration: Registration,
    ) -> Result<Membership, Refusal> {
        let give_up = Instant::now() + config.session_timeout * DUPLICATE_AFTER_SESSIONS;
        let epoch = loop {
            match register(&cluster, registration.clone(), REGISTER_WITHIN).await {
                Err(it) if it.code == DuplicateBrokerRegistration && Instant::now() < give_up => {
                    sleep(DUPLICATE_RECHECK).await;
                }
                other => break other?,
            }
        };
        let is_alone = cluster.is_alone();
        let (epoch, catalogs) = (watch::Sender::new(epoch), watch::Sender::new(None));
        let shared = Arc::new(Shared { cluster, config, registration, epoch, catalogs });
        let heartbeats = (!is_alone).then(|| shared.cluster.runtime().spawn(shared.clone().beat()));
        Ok(Membership { shared, heartbeats })
    }

    pub fn epoch(&self) -> BrokerEpoch {
        *self.shared.epoch.borrow()
    }

    /// Tells the controller that the logs are open, and waits until it has made the broker active.
    pub async fn ready(&self, mut catalogs: watch::Receiver<Catalog>) -> Result<(), Error> {
        self.shared.catalogs.send_replace(Some(catalogs.clone()));
        let node = self.shared.registration.broker.id;
        let active = catalogs.wait_for(|it| it.image.is_active(node));
        timeout(REGISTER_WITHIN, active).await.map(drop).map_err(|_| {
            Error::new(format!("no controller has made this broker active in {REGISTER_WITHIN:?}"))
        })
    }

    /// Has other brokers take over, and waits until the shards know. With no controller in reach
    /// it gives up after one session, which is when they would take over anyway.
    pub async fn leave(&self, mut catalogs: watch::Receiver<Catalog>) {
        let Shared { cluster, config, registration, .. } = &*self.shared;
        if self.heartbeats.is_none() || !config.hands_over {
            return;
        }
        let hand_over = async {
            let call = Call::Leave(registration.broker.id, self.epoch());
            let answer = cluster.ask(call, config.session_timeout).await.ok()?;
            catalogs.wait_for(|it| it.image.version() >= answer.version).await.map(drop).ok()
        };
        if timeout(config.session_timeout, hand_over).await != Ok(Some(())) {
            tracing::warn!("stopping without a hand-over, since no controller answers");
        }
        self.heartbeats.iter().for_each(JoinHandle::abort);
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.heartbeats.iter().for_each(JoinHandle::abort);
    }
}

impl Shared {
    async fn beat(self: Arc<Self>) {
        let (mut opened, mut trouble) = (self.catalogs.subscribe(), None);
        loop {
            let due = Instant::now() + self.config.heartbeat_interval;
            let catalogs = opened.borrow_and_update().clone();
            let version = catalogs.map(|it| it.borrow().image.version());
            match (self.beat_once(version).await, &trouble) {
                (Ok(()), None) => {}
                (Ok(()), Some(_)) => {
                    tracing::info!("the controller hears this broker again");
                    trouble = None;
                }
                (Err(refusal), Some(known)) if refusal.code == *known => {}
                (Err(refusal), _) => {
                    tracing::warn!(
                        "the controller does not take this broker's heartbeats: {refusal}"
                    );
                    trouble = Some(refusal.code);
                }
            }
            let _ = tokio::time::timeout_at(due, opened.changed()).await;
        }
    }

    async fn beat_once(&self, version: Option<u64>) -> Result<(), Refusal> {
        let (node, epoch) = (self.registration.broker.id, *self.epoch.borrow());
        let (call, within) =
            (Call::Heartbeat(Heartbeat { node, epoch, version }), self.config.session_timeout / 2);
        match self.cluster.ask(call, within).await?.reply {
            Err(it) if matches!(it.code, StaleBrokerEpoch | BrokerIdNotRegistered) => {
                let again = Registration { stopped_cleanly_in: None, ..self.registration.clone() };
                self.epoch.send_replace(register(&self.cluster, again, within).await?);
                Ok(())
            }
            reply => reply.map(drop),
        }
    }
}

async fn register(
    cluster: &Cluster,
    registration: Registration,
    within: Duration,
) -> Result<BrokerEpoch, Refusal> {
    let unanswered =
        || Refusal::new(BrokerIdNotRegistered, "The registration has not come through.");
    let answer = cluster.ask(Call::Register(registration), within).await?;
    let Reply::Registered(epoch) = answer.reply? else { return Err(unanswered()) };
    let mut images = cluster.images();
    match timeout(within, images.wait_for(|it| it.version() >= answer.version)).await {
        Ok(Ok(_)) => Ok(epoch),
        _ => Err(unanswered()),
    }
}
