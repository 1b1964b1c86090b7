//! What every coordinator needs of the broker that it runs in.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use kafka_protocol::ResponseError;
use tailrace_config::Settings;
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::{Image, NewTopic, PartitionKey, Refusal};
use tailrace_runtime::Time;

pub trait Host: Send + Sync {
    /// The newest metadata that the broker has acted on.
    fn image(&self) -> Arc<Image>;

    /// With the dynamic values of that metadata.
    fn settings(&self) -> Arc<Settings>;

    /// Gives an item at once, and another after each change in what this trait shows. It ends when
    /// the broker stops.
    fn changes(&self) -> BoxStream<'static, ()>;

    /// `None` until the topic exists, and the broker has opened its logs.
    fn partition_count(&self, topic: &str) -> Option<usize>;

    fn led_partitions(&self, topic: &str) -> Vec<LedPartition>;

    /// Asks the controller for a topic, unless it exists. A broker that is its whole cluster settles
    /// for one replica, and may take `timeout` to find out whether it is.
    fn create_topic(
        &self,
        topic: NewTopic,
        timeout: Duration,
    ) -> BoxFuture<'_, Result<(), Refusal>>;
}

/// A partition of an internal topic, for as long as this broker leads it in one epoch.
pub struct LedPartition {
    pub key: PartitionKey,
    pub epoch: LeaderEpoch,
    pub log: Box<dyn StateLog>,
}

/// The log in which a coordinator keeps the state of one partition.
pub trait StateLog: Send + Sync {
    /// Finishes when the batches are committed, or when no more of them can be. After an error the
    /// log may hold the first few, which may yet be committed.
    fn append(&self, batches: Vec<Bytes>) -> BoxFuture<'_, Result<(), ResponseError>>;

    /// Whole, committed batches from `offset` on: at least one, and no more than fit in `max_bytes`.
    /// There are none only at the end of the log.
    fn read(&self, offset: Offset, max_bytes: usize)
    -> BoxFuture<'_, Result<Bytes, ResponseError>>;

    /// The topic's `max.message.bytes`, as it is set at this moment.
    fn max_batch_bytes(&self) -> usize;

    /// The time by which its records are stamped, and expire.
    fn time(&self) -> Time;
}

/// Waits until `is_so` holds. False if the broker stops first.
pub async fn until(host: &dyn Host, mut is_so: impl FnMut() -> bool) -> bool {
    host.changes().any(|()| ready(is_so())).await
}
