//! The traffic of the storms and of tiering, all in batches of sixteen 1 KiB records: a history that
//! is written once, and a live stream that is timed while something else goes on.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::check::Acknowledged;
use super::cluster::Topic;
use super::consumer::{Tail, TailSpec};
use super::payload::{Form, Payload};
use super::producer::{Plan, ProducerSpec, Producers, Sending};
use super::traffic::Timing;

const RECORD_BYTES: usize = 1024;
pub const RECORDS_PER_BATCH: u64 = 16;
pub const BATCH_BYTES: usize = RECORDS_PER_BATCH as usize * RECORD_BYTES;
/// A live stream runs this long before a window opens.
pub const LEAD_IN: Duration = Duration::from_millis(400);
const MAX_WRITE_TIME: Duration = Duration::from_secs(24 * 3600);

/// A history that has been acknowledged.
pub struct Written {
    pub payload: Arc<Payload>,
    pub acked: Acknowledged,
    pub appended_bytes: u64,
}

/// Writes this much as fast as the brokers take it, with a batch for so many partitions in a request.
pub async fn write_history(
    topic: &Topic,
    batches_per_request: usize,
    max_payload_bytes: u64,
) -> Result<Written> {
    let payload = Arc::new(Payload::new(Form::Plain, RECORD_BYTES, BATCH_BYTES));
    let spec = ProducerSpec { connections: 4, in_flight: 5, batches_per_request };
    let plan = Plan { duration: MAX_WRITE_TIME, max_payload_bytes, requests_per_second: None };
    let (traffic, acked) = Producers::connect(topic, &payload, spec).await?.run(plan).await?;
    Ok(Written { payload, acked, appended_bytes: traffic.appended_bytes })
}

#[derive(Debug, Clone, Copy)]
pub struct StreamSpec {
    pub mb_per_s: u32,
    /// Of the producers, to each leader.
    pub connections: usize,
    /// Each checks every record.
    pub tails: &'static [TailSpec],
}

/// Of each batch of a live stream.
#[derive(Debug, Default)]
pub struct Timings {
    pub produce: Vec<Timing>,
    /// From the tails that keep them.
    pub end_to_end: Vec<Timing>,
}

/// Paced producers, and consumers at their tail. Dropping it closes their connections.
pub struct LiveStream {
    sending: Sending,
    tail: Tail,
    has_end: bool,
}

impl LiveStream {
    /// It lasts for `duration`, or with none until it is finished.
    pub async fn start(
        topic: &Topic,
        spec: StreamSpec,
        duration: Option<Duration>,
    ) -> Result<Self> {
        let StreamSpec { mb_per_s, connections, tails } = spec;
        let payload = Arc::new(Payload::new(Form::Plain, RECORD_BYTES, BATCH_BYTES));
        let spec = ProducerSpec { connections, in_flight: 5, batches_per_request: 1 };
        let producers = Producers::connect(topic, &payload, spec).await?.with_timings();
        let tail = Tail::start(topic, &payload, tails).await?;
        let sending = producers.start(Plan {
            duration: duration.unwrap_or(MAX_WRITE_TIME),
            max_payload_bytes: u64::MAX,
            requests_per_second: Some((mb_per_s * 1_000_000).div_ceil(BATCH_BYTES as u32)),
        })?;
        Ok(Self { sending, tail, has_end: duration.is_some() })
    }

    /// Waits until every batch that was due has been acknowledged and read back.
    pub async fn finish(self) -> Result<Timings> {
        if !self.has_end {
            self.sending.stop();
        }
        let (produced, acked) = self.sending.finish().await?;
        let end_to_end = self.tail.finish(acked).await?.timings;
        Ok(Timings { produce: produced.timings, end_to_end })
    }
}
