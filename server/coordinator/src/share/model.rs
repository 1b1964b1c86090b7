//! What is stored of a share partition, free of the wire's and the records' formats.

use std::fmt;

use kafka_protocol::ResponseError;
use tailrace_metadata::{FeatureLevel, Image, PartitionKey, Refusal, TopicId, parse_id};

use crate::codec::Text;

/// The start offset of a share partition that no leader has opened yet.
pub const NO_OFFSET: i64 = -1;
pub const NO_EPOCH: i32 = -1;

/// Something about each of a group's partitions.
pub type Keyed<T> = Vec<(PartitionKey, T)>;

/// An older node that took a coordinator over would know nothing of what it held.
pub fn check_is_served(image: &Image) -> Result<(), Refusal> {
    image.feature_level().allows(FeatureLevel::SHARE_GROUPS, "A share group")
}

/// Names a share partition. Its text is the key by which its coordinator is found.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ShareKey {
    pub group: Text,
    pub partition: PartitionKey,
}

impl fmt::Display for ShareKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.group, self.partition.topic, self.partition.index)
    }
}

impl ShareKey {
    pub fn parse(text: &str) -> Option<ShareKey> {
        let (rest, index) = text.rsplit_once(':')?;
        let (group, topic) = rest.rsplit_once(':').filter(|(group, _)| !group.trim().is_empty())?;
        let partition =
            PartitionKey { topic: TopicId(parse_id(topic)?), index: index.parse().ok()? };
        Some(ShareKey { group: group.into(), partition })
    }
}

/// How far a record has come. No lock is stored, so an acquired record counts as available.
///
/// A record's progress only ever rises in this order, so that a late write can undo nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Available {
        deliveries: i16,
    },
    Accepted {
        deliveries: i16,
    },
    /// It was rejected, ran out of deliveries, or is no record for a consumer.
    Archived {
        deliveries: i16,
    },
}

impl Progress {
    /// From Kafka's number for a state. 3 is a record on its way to a dead-letter topic.
    pub fn of(state: i8, deliveries: i16) -> Option<Progress> {
        match state {
            _ if deliveries < 0 => None,
            0 | 1 => Some(Progress::Available { deliveries }),
            2 => Some(Progress::Accepted { deliveries }),
            3 | 4 => Some(Progress::Archived { deliveries }),
            _ => None,
        }
    }

    /// The inverse of [`Progress::of`].
    pub fn numbers(self) -> (i8, i16) {
        match self {
            Progress::Available { deliveries } => (0, deliveries),
            Progress::Accepted { deliveries } => (2, deliveries),
            Progress::Archived { deliveries } => (4, deliveries),
        }
    }

    pub fn is_done(self) -> bool {
        !matches!(self, Progress::Available { .. })
    }
}

/// Offsets that have come equally far. `first` is from 0 to `last`, which is below `i64::MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateBatch {
    pub first: i64,
    pub last: i64,
    pub progress: Progress,
}

impl StateBatch {
    /// From the four fields that requests and records have.
    pub fn new(first: i64, last: i64, state: i8, deliveries: i16) -> Option<StateBatch> {
        let is_range = (0..=last).contains(&first) && last < i64::MAX;
        Some(StateBatch { first, last, progress: Progress::of(state, deliveries)? })
            .filter(|_| is_range)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct State {
    /// Changes whenever the state is replaced, and fences a leader that has the old one.
    pub state_epoch: i32,
    /// The highest of the leaders that have read or written it, which fences the others.
    pub leader_epoch: i32,
    /// The group is done with all before it.
    pub start_offset: i64,
    /// An offset that is in none has not been delivered.
    pub batches: Vec<StateBatch>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Summary {
    pub state_epoch: i32,
    pub leader_epoch: i32,
    pub start_offset: i64,
    /// How many offsets from the start offset on the group is done with.
    pub done_count: i32,
}

impl Summary {
    /// Kafka's answer for a state that does not exist.
    pub const NONE: Summary =
        Summary { state_epoch: 0, leader_epoch: 0, start_offset: NO_OFFSET, done_count: -1 };

    /// The offsets in a log from `earliest` to `end` that the group is not done with.
    pub fn lag(&self, earliest: i64, end: i64) -> Option<i64> {
        let from_start =
            end.saturating_sub(self.start_offset).saturating_sub(self.done_count.into());
        (self.start_offset != NO_OFFSET).then_some(from_start.min(end - earliest).max(0))
    }
}

/// Replaces a state with one that has nothing but a start offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Initialization {
    /// [`NO_EPOCH`] leaves the choice to the coordinator.
    pub state_epoch: i32,
    pub start_offset: i64,
}

impl Initialization {
    /// It leaves a state that exists alone, so it may be repeated, and may arrive late.
    pub const IF_MISSING: Initialization =
        Initialization { state_epoch: NO_EPOCH, start_offset: NO_OFFSET };

    pub fn at(start_offset: i64) -> Initialization {
        Initialization { state_epoch: NO_EPOCH, start_offset }
    }
}

pub(super) type Outcome<T> = Result<T, ResponseError>;
