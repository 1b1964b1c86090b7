//! What a broker says of its sick directories and replicas. It travels as JSON, in a tagged field of
//! DescribeLogDirs, which is left out while all is well.

use std::fmt;
use std::ops::Range;

use kafka_protocol::messages::DescribeLogDirsResponse;
use serde::{Deserialize, Serialize};

const TAG: i32 = 10_000;
const MAX_REPLICAS: usize = 100;
const MAX_HOLES: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sickness {
    pub stalled: Vec<Stalled>,
    pub damaged: Vec<Damaged>,
    /// How many more replicas are damaged, or belong to topics that the asker may not see.
    pub omitted: usize,
    /// Of all of them: how many offsets are damaged, and how many replicas have some with no sound copy.
    pub damaged_offsets: u64,
    pub without_copy: usize,
}

/// A directory that takes no writes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stalled {
    pub dir: String,
    /// Or else it is full.
    pub is_hung: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damaged {
    pub topic: String,
    pub partition: i32,
    /// The first few.
    pub holes: Vec<Range<i64>>,
    /// How many offsets they all span.
    pub offsets: u64,
    pub repair: Repair,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Repair {
    Queued,
    /// So many offsets have come.
    Copying(u64),
    /// For this source, which may have what the others lack.
    Waiting(String),
    /// It is tried again.
    Failed(String),
    /// Every source has answered.
    NoCopy,
}

impl Sickness {
    pub fn new(stalled: Vec<Stalled>, mut damaged: Vec<Damaged>) -> Sickness {
        let damaged_offsets = damaged.iter().map(|it| it.offsets).sum();
        let without_copy = damaged.iter().filter(|it| it.repair == Repair::NoCopy).count();
        damaged.sort_by_key(|it| it.repair != Repair::NoCopy);
        let omitted = damaged.split_off(damaged.len().min(MAX_REPLICAS)).len();
        Sickness { stalled, damaged, omitted, damaged_offsets, without_copy }
    }

    /// What a later release says, and this one cannot read, counts as one damaged replica.
    pub fn of(response: &DescribeLogDirsResponse) -> Sickness {
        let Some(json) = response.unknown_tagged_fields.get(&TAG) else {
            return Sickness::default();
        };
        serde_json::from_slice(json).unwrap_or(Sickness { omitted: 1, ..Sickness::default() })
    }

    pub fn add_to(&self, response: &mut DescribeLogDirsResponse) {
        if !self.is_empty() {
            let json = serde_json::to_vec(self).expect("it has no map, whose keys could fail");
            response.unknown_tagged_fields.insert(TAG, json.into());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.stalled.is_empty() && self.damaged_count() == 0
    }

    pub fn damaged_count(&self) -> usize {
        self.damaged.len() + self.omitted
    }

    /// With only the topics that pass `is_shown` named.
    pub fn showing(&self, is_shown: impl Fn(&str) -> bool) -> Sickness {
        let damaged = Vec::from_iter(self.damaged.iter().filter(|it| is_shown(&it.topic)).cloned());
        Sickness { omitted: self.damaged_count() - damaged.len(), damaged, ..self.clone() }
    }
}

impl Damaged {
    pub fn new(topic: &str, partition: i32, mut holes: Vec<Range<i64>>, repair: Repair) -> Damaged {
        holes.retain(|it| !it.is_empty());
        let offsets = holes.iter().map(|it| it.end.abs_diff(it.start)).sum();
        holes.truncate(MAX_HOLES);
        Damaged { topic: topic.to_owned(), partition, holes, offsets, repair }
    }

    /// Such as "offsets 5 to 9, 20 to 20".
    pub fn offsets_text(&self) -> String {
        let each =
            Vec::from_iter(self.holes.iter().map(|it| format!("{} to {}", it.start, it.end - 1)));
        let listed: u64 = self.holes.iter().map(|it| it.end.abs_diff(it.start)).sum();
        match self.offsets.saturating_sub(listed) {
            _ if each.is_empty() => "bytes that hold no record".to_owned(),
            0 => format!("offsets {}", each.join(", ")),
            more => format!("offsets {} and {more} more", each.join(", ")),
        }
    }
}

impl fmt::Display for Damaged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Damaged { topic, partition, offsets, .. } = self;
        write!(f, "{topic}-{partition} is damaged at {}, and ", self.offsets_text())?;
        match &self.repair {
            Repair::Queued => f.write_str("is about to be repaired"),
            Repair::Copying(done) => write!(f, "has copied {done} of those {offsets}"),
            Repair::Waiting(source) => write!(f, "its repair waits for {source}"),
            Repair::Failed(why) => write!(f, "its repair has failed so far: {why}"),
            Repair::NoCopy => write!(
                f,
                "no sound copy exists; to go on without them, run tailrace cluster give-up {topic} {partition}"
            ),
        }
    }
}
