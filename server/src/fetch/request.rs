//! What a fetch asks of each partition, what it can be answered, and when that is enough.

use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_engine::local::{Bounds, ReadPlan, Visibility};
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::replica::{Compacted, Floor, Mismatch};
use tailrace_metadata::{BrokerEpoch, NodeId};

use crate::catalog::Place;

/// What a fetch wants of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub offset: Offset,
    pub max_bytes: usize,
    /// The epoch of the record before `offset`, as the reader saw it.
    pub last_epoch: Option<LeaderEpoch>,
    /// Where a follower's log starts.
    pub log_start: Offset,
    pub compacted: Compacted,
    pub handling: Handling,
    /// Its index in its session.
    pub slot: usize,
}

/// What sets one partition of a fetch apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    Plain,
    /// A replication throttle keeps its records out of this response.
    Held,
    /// The consumer is sent to this follower, if that has the offset.
    Nearer(NodeId),
    /// The follower serves consumers, so a later high watermark than this is worth a response.
    Knows(Offset),
}

impl Wanted {
    pub fn is_held(&self) -> bool {
        self.handling == Handling::Held
    }

    fn awaits(&self, high_watermark: Offset) -> bool {
        matches!(self.handling, Handling::Knows(known) if known < high_watermark)
    }
}

/// A broker that fetches for its replicas, and has been found to be who it says.
#[derive(Clone, Copy, Debug)]
pub struct Follower {
    pub node: NodeId,
    pub epoch: BrokerEpoch,
}

#[derive(Clone, Copy, Debug)]
pub struct FetchLimits {
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub max_wait: Duration,
    pub visibility: Visibility,
    /// Whether the connection encrypts what it sends.
    pub will_copy: bool,
    pub follower: Option<Follower>,
}

/// Only a follower is told a floor.
pub enum Fetched {
    Records(ReadPlan, Floor),
    /// The next records are on the disk or in the remote store, and are not in this response.
    Cold(Bounds, Floor),
    /// The log cannot go on from where the reader is, and the reader is told what it has.
    Mismatch(Mismatch, Bounds),
    /// The consumer is to read from this follower.
    Elsewhere(NodeId, Bounds),
    /// A follower cannot serve the consumer, and sends it to this leader.
    Back(NodeId),
}

pub type Asked = (Place, Wanted);
/// One partition of a fetch, or why no owner is asked for it.
pub type Item = Result<Asked, ResponseError>;
pub type Answer = Result<Fetched, ResponseError>;

/// Where its records are, if it has been read.
pub fn plan(answer: &Answer) -> Option<&ReadPlan> {
    if let Ok(Fetched::Records(plan, _)) = answer { Some(plan) } else { None }
}

pub fn floor(answer: &Answer) -> Floor {
    match answer {
        Ok(Fetched::Records(_, floor) | Fetched::Cold(_, floor)) => *floor,
        _ => Floor::default(),
    }
}

pub fn record_bytes(answer: &Answer) -> usize {
    plan(answer).map_or(0, |it| it.source.size_bytes())
}

/// Whether it has records, or an error to report.
pub fn is_news(answer: &Answer) -> bool {
    record_bytes(answer) > 0 || !matches!(answer, Ok(Fetched::Records(..) | Fetched::Cold(..)))
}

/// How many more hot bytes a fetch should wait for. It does not wait with an error to report.
pub fn missing_bytes<'a>(
    asked: impl Iterator<Item = Option<&'a Asked>>,
    answers: &[Answer],
    limits: FetchLimits,
) -> u64 {
    let available = asked.zip(answers).map(|pair| match pair {
        (Some((_, wanted)), Ok(Fetched::Records(..))) if wanted.is_held() => 0,
        (Some((_, wanted)), Ok(Fetched::Records(plan, _)))
            if wanted.awaits(plan.bounds.high_watermark) =>
        {
            u64::MAX
        }
        (_, Ok(Fetched::Records(plan, _))) if plan.available_bytes == u64::MAX => u64::MAX,
        (Some((_, wanted)), Ok(Fetched::Records(plan, _))) => {
            plan.available_bytes.min(wanted.max_bytes.max(plan.source.size_bytes()) as u64)
        }
        (_, Ok(Fetched::Cold(..))) => 0,
        _ => u64::MAX,
    });
    let missing_bytes =
        available.fold(limits.min_bytes.min(limits.max_bytes.max(1)) as u64, u64::saturating_sub);
    // A wait counts the bytes that are appended, and one small marker may reveal any number.
    let hides_records =
        |it: &ReadPlan| it.bounds.limit(limits.visibility) < it.bounds.high_watermark;
    if missing_bytes > 1 && answers.iter().filter_map(plan).any(hides_records) {
        1
    } else {
        missing_bytes
    }
}
