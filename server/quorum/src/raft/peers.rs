//! Where the other nodes are, and how a connection to one is opened.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use tailrace_config::Address;
use tailrace_metadata::{FeatureLevel, NodeId};
use tailrace_protocol::client::{ClientError, Dialer};
use tailrace_runtime::LogLimit;
use tokio::time::Instant;

use super::frame::{Frame, Wire, within};
use super::lock;
use super::messages::{Card, Greeting, Hello, MAX_OPENING_BYTES};
use super::presence::Presence;
use super::timing::Timing;
use super::types::RaftId;

const MAX_LEARNED: usize = 64;

/// The part of the settings that concerns other nodes.
#[derive(Clone)]
pub struct Reach {
    pub voters: BTreeMap<NodeId, Address>,
    /// Voters whose ids are not known.
    pub seeds: Vec<Address>,
    /// The name of the controller listener.
    pub listener: String,
    pub dialer: Dialer,
    /// Whether this node holds partitions.
    pub is_broker: bool,
}

pub struct Peers {
    pub me: RaftId,
    pub supported_level: FeatureLevel,
    pub timing: Timing,
    /// `None` for a node that is alone.
    pub reach: Option<Reach>,
    pub complaints: LogLimit,
    pub presence: Presence,
    is_stopping: AtomicBool,
    /// Voters that others list and this node does not, as while the list is being changed.
    learned: Mutex<BTreeMap<NodeId, Address>>,
}

pub struct Opened {
    pub wire: Wire,
    pub card: Card,
    /// When its SASL session is about to end.
    pub renew_at: Option<Instant>,
}

impl Peers {
    pub fn new(
        me: RaftId,
        supported_level: FeatureLevel,
        timing: Timing,
        reach: Option<Reach>,
    ) -> Peers {
        Peers {
            me,
            supported_level,
            timing,
            reach,
            complaints: LogLimit::default(),
            presence: Presence::new(timing.0),
            is_stopping: AtomicBool::new(false),
            learned: Mutex::default(),
        }
    }

    /// In order of id.
    pub fn listed(&self) -> impl Iterator<Item = NodeId> {
        self.reach.iter().flat_map(|reach| reach.voters.keys().copied())
    }

    pub fn listed_at(&self, node: NodeId) -> Option<&Address> {
        self.reach.as_ref()?.voters.get(&node)
    }

    pub fn wants_to_vote(&self) -> bool {
        self.reach.is_none() || self.listed_at(self.me.node).is_some()
    }

    pub fn address_of(&self, node: NodeId) -> Option<Address> {
        self.listed_at(node).cloned().or_else(|| lock(&self.learned).get(&node).cloned())
    }

    /// Every address but its own at which a voter may be.
    pub fn others(&self) -> BTreeSet<Address> {
        let Some(reach) = &self.reach else { return BTreeSet::new() };
        let learned = lock(&self.learned);
        let known = reach.voters.iter().chain(&*learned).filter(|(node, _)| **node != self.me.node);
        known.map(|(_, address)| address).chain(&reach.seeds).cloned().collect()
    }

    pub fn learn(&self, node: NodeId, address: &Address) {
        if self.listed_at(node).is_none() {
            let mut learned = lock(&self.learned);
            if learned.len() >= MAX_LEARNED {
                learned.pop_first();
            }
            learned.insert(node, address.clone());
        }
    }

    /// Who answers at `address`, of whatever cluster.
    pub async fn probe(&self, address: &Address, cluster_id: Option<&str>) -> io::Result<Card> {
        Ok(self.open(address, cluster_id, None).await?.card)
    }

    /// Who answers where `node` should be.
    pub async fn probe_node(&self, node: NodeId, cluster_id: &str) -> Option<Card> {
        self.probe(&self.address_of(node)?, Some(cluster_id)).await.ok()
    }

    /// Tells every voter that answers, and whoever is dialled from now on.
    pub async fn announce_stop(&self, cluster_id: &str) {
        self.is_stopping.store(true, Relaxed);
        join_all(self.others().iter().map(|at| self.greet(at, Some(cluster_id), None))).await;
    }

    pub async fn open(
        &self,
        address: &Address,
        cluster_id: Option<&str>,
        to: Option<RaftId>,
    ) -> io::Result<Opened> {
        let greeted = self.greet(address, cluster_id, to).await;
        let (wire, renew_at, Greeting { card, refusal }) = greeted.inspect_err(|error| {
            self.complaints.warn(format!("cannot reach the controller at {address}: {error}"));
        })?;
        if let Some(why) = &refusal {
            self.complaints.warn(format!("the controller at {address} refuses this node: {why}"));
        }
        match card.filter(|_| refusal.is_none() || to.is_none()) {
            Some(card) => Ok(Opened { wire, card, renew_at }),
            None => Err(io::Error::other(refusal.unwrap_or_default())),
        }
    }

    /// Unlike [`Peers::open`], it logs nothing.
    pub async fn greet(
        &self,
        address: &Address,
        cluster_id: Option<&str>,
        to: Option<RaftId>,
    ) -> io::Result<(Wire, Option<Instant>, Greeting)> {
        let hello = Hello {
            cluster_id: cluster_id.map(str::to_owned),
            from: self.me,
            to,
            address: self.listed_at(self.me.node).cloned(),
            supported_level: self.supported_level,
            is_stopping: self.is_stopping.load(Relaxed),
        };
        within(self.timing.dial(), self.dial(address, hello)).await
    }

    async fn dial(
        &self,
        address: &Address,
        hello: Hello,
    ) -> io::Result<(Wire, Option<Instant>, Greeting)> {
        let reach = self.reach.as_ref().ok_or_else(|| io::Error::other("this node is alone"))?;
        let stream = reach.dialer.open(&address.host, address.port).await;
        let stream = stream.map_err(|error| match error {
            ClientError::Connect { source, .. } => source,
            ClientError::Closed => io::Error::new(ErrorKind::ConnectionReset, error),
            ClientError::Tls(ref cause) => io::Error::new(cause.kind(), error),
            other => io::Error::other(other),
        })?;
        let renew_at = stream.renew_at();
        let mut wire = Wire::new(Box::new(stream), self.timing.dial());
        wire.send(Frame::encode(hello).await?).await?;
        let frame = wire.receive(self.timing.dial(), MAX_OPENING_BYTES).await?;
        Ok((wire, renew_at, frame.decode().await?))
    }
}
