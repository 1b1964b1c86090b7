//! Single requests about the first partition of a topic, on a connection that stays open.

use std::sync::Arc;

use anyhow::{Context, Result};
use kafka_protocol::messages::FetchRequest;
use tailrace_kit::requests::fetch;
use tailrace_protocol::client::Connection;

use super::cluster::{CLIENT_ID, Topic, succeeded};
use super::link;
use super::walk::Walk;

const EARLIEST_LOCAL: i64 = -4;
const LAST_TIERED: i64 = -5;
/// The Java consumer's default.
const MAX_WAIT_MS: i32 = 500;

pub struct Probe {
    connection: Connection,
    topic: Arc<Topic>,
}

impl Probe {
    pub async fn connect(topic: Arc<Topic>) -> Result<Self> {
        let leader = topic.leaders.iter().find(|(_, partitions)| partitions.contains(&0));
        let (address, _) = leader.context("the partition has no leader")?;
        Ok(Self { connection: link::connect(address, CLIENT_ID).await?, topic })
    }

    pub async fn earliest_local_offset(&mut self) -> Result<i64> {
        self.offset(EARLIEST_LOCAL).await
    }

    /// -1 if nothing is in the remote store.
    pub async fn last_tiered_offset(&mut self) -> Result<i64> {
        self.offset(LAST_TIERED).await
    }

    async fn offset(&mut self, timestamp: i64) -> Result<i64> {
        let offsets = self.topic.offsets(&mut self.connection, &[0], timestamp).await?;
        offsets.get(&0).copied().context("ListOffsets left out the partition")
    }

    /// Fetches from the start of a batch until an answer holds that batch.
    pub async fn first_records(&mut self, offset: i64) -> Result<()> {
        let request = fetch(&self.topic.key(), [(0, offset)]).with_max_wait_ms(MAX_WAIT_MS);
        let version = self.topic.version::<FetchRequest>(&self.connection)?;
        let mut walk = Walk::default();
        loop {
            let response = self.connection.call_version(&request, version).await?;
            succeeded(response.error_code).context("a fetch was refused")?;
            for answer in response.responses.iter().flat_map(|topic| &topic.partitions) {
                succeeded(answer.error_code).with_context(|| format!("cannot fetch {offset}"))?;
                walk.seek(offset);
                walk.feed(answer.records.as_deref().unwrap_or_default())?;
                if walk.next_offset > offset {
                    return Ok(());
                }
            }
        }
    }
}
