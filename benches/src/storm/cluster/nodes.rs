//! Four brokers of one kind. The first three are the voters and hold the topics, and the fourth
//! starts with nothing.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::messages::BrokerId;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::tally::Tally;
use crate::broker::{Broker, Launch, Member, free_address};
use crate::cli::BrokerKind;
use crate::cpus::Cpus;
use crate::load::{Observer, Topic, TopicSpec};
use crate::measure::process_seconds;
use crate::storm::metrics::page;

pub const HOLDERS: usize = 3;
pub const NEWCOMER: BrokerId = BrokerId(HOLDERS as i32 + 1);
pub const PARTITIONS: usize = 12;
pub const POLL_PAUSE: Duration = Duration::from_millis(100);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Dropping it ends the processes and deletes their data.
pub struct Nodes {
    kind: BrokerKind,
    pub brokers: Vec<Broker>,
    http_addresses: Vec<SocketAddr>,
}

impl Nodes {
    pub fn spawn(kind: BrokerKind, launch: &dyn Launch, dir: &Path, cpus: &Cpus) -> Result<Self> {
        let addresses = |count| (0..count).map(|_| free_address()).collect::<Result<Vec<_>>>();
        let (voters, http_addresses) = (addresses(HOLDERS)?, addresses(HOLDERS + 1)?);
        let spawn = |(id, &http_address)| {
            let http_address = Some(http_address);
            Broker::spawn_member(launch, dir, cpus, &Member { id, voters: &voters, http_address })
        };
        let brokers = (1..).zip(&http_addresses).map(spawn).collect::<Result<_>>()?;
        Ok(Self { kind, brokers, http_addresses })
    }

    /// Waits until every broker knows the others. Returns a connection to the fourth, which no
    /// consumer keeps busy.
    pub async fn form(&mut self) -> Result<Observer> {
        for broker in &mut self.brokers {
            broker.await_listeners().await?;
        }
        for broker in &self.brokers {
            let mut observer = Observer::connect(&broker.cluster).await?;
            let is_whole = async || Ok(observer.active_brokers().await? == self.brokers.len());
            eventually("every broker knows the others", is_whole).await?;
        }
        Observer::connect(&self.brokers[HOLDERS].cluster).await
    }

    pub async fn create_topic(&mut self, segment_bytes: u64) -> Result<Topic> {
        let configs = [("segment.bytes", segment_bytes), ("min.insync.replicas", 2)];
        let configs = configs.map(|(key, value)| (key.to_owned(), value.to_string())).into();
        let spec = TopicSpec {
            partitions: PARTITIONS as i32,
            replication_factor: HOLDERS as i16,
            configs,
        };
        self.brokers[0].cluster.create_topic_on(&spec, &placement(None)).await
    }

    /// The sum of all their counts.
    pub async fn tally(&self) -> Result<Tally> {
        let mut pages: JoinSet<_> = self.http_addresses.iter().copied().map(page).collect();
        let mut tally = Tally::new(NEWCOMER);
        while let Some(page) = pages.join_next().await {
            tally.add_page(self.kind, &page?.context("cannot read a broker's metrics")?);
        }
        Ok(tally)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        self.brokers.iter().map(|broker| process_seconds(broker.pid())).sum()
    }

    pub fn copy_logs(&self, dir: &Path) -> Result<()> {
        let copy = |(id, broker): (usize, &Broker)| {
            fs::copy(broker.log(), dir.join(format!("{}-{id}.log", broker.name))).map(drop)
        };
        let copied =
            fs::create_dir_all(dir).and_then(|()| (1..).zip(&self.brokers).try_for_each(copy));
        copied.with_context(|| format!("cannot copy the logs to {}", dir.display()))
    }
}

/// Each partition's replicas: the holders, which lead in turn, and then `added`.
pub fn placement(added: Option<BrokerId>) -> Vec<Vec<BrokerId>> {
    let holders = |first| (first..first + HOLDERS).map(|n| BrokerId((n % HOLDERS) as i32 + 1));
    (0..PARTITIONS).map(|partition| holders(partition).chain(added).collect()).collect()
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + SETTLE_TIMEOUT;
    while !holds().await? {
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(POLL_PAUSE).await;
    }
    Ok(())
}
