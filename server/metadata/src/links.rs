//! Links as they are stored: which clusters this one copies, and how each copied topic stands to its source.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};
use tailrace_engine::{LeaderEpoch, Offset};

use super::acls::Acl;
use super::credentials::Hidden;
use super::error::Refusal;
use super::model::{Growth, PartitionKey, StoredEpoch, Topic, TopicId};
use super::quotas::{QuotaEntity, QuotaValues};

/// What a client is told that would change a linked topic.
pub const READ_ONLY: &str =
    "This topic follows another cluster, and is read-only until `tailrace link promote`.";

/// How many links a cluster may have.
pub const MAX_LINKS: usize = 16;

/// A cluster that has had a link gives out producer ids from a random place in here. No Kafka gets that
/// far, so a producer that moves over with its id meets nobody who has the same.
pub const LINKED_PRODUCER_IDS: RangeInclusive<i64> = 1 << 33..=1 << 39;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    pub name: String,
    /// Tells it from earlier links of the same name.
    pub id: u64,
    /// The id of the source cluster. Nothing is copied from any other.
    pub cluster: String,
    pub source: LinkSource,
    /// The regular expression that a topic's whole name must match.
    pub topics: String,
    /// The bytes of history that each broker may copy in a second.
    pub rate: u64,
    pub copies_acls: bool,
    /// Whether it takes over the topics here of which the source has a promoted copy.
    pub turns_round: bool,
    pub state: LinkState,
    /// The ACLs that it has brought, or found on both sides when turned round, and so may take away.
    pub acls: BTreeSet<Acl>,
    /// The same for quotas.
    pub quotas: BTreeSet<QuotaEntity>,
}

impl Link {
    /// Whether it may replace the quotas that an entity has here.
    pub fn may_set_quotas(&self, entity: &QuotaEntity) -> bool {
        self.turns_round || self.quotas.contains(entity)
    }
}

/// The way to a source cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkSource {
    pub addresses: Vec<(String, u16)>,
    /// TLS and SASL, as the client packs them. It is empty once the link is promoted.
    pub access: Hidden,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    Running,
    Paused,
    /// It has no topic left to copy, and takes no new one.
    Promoted,
}

/// Where a topic's records came from. It stays when the topic is promoted, and when its link is deleted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TopicLink {
    /// The id of its link.
    pub link: u64,
    /// The id that it has at the source.
    pub source: TopicId,
    /// When it began to follow that.
    pub since_ms: i64,
    /// Copied batches keep their leader epochs, which are all below this. Every partition's own is at least this.
    #[serde(with = "StoredEpoch")]
    pub epoch_floor: LeaderEpoch,
    /// It changes only together with every partition's leader epoch.
    pub is_promoted: bool,
    /// The partitions that do more than copy, or less.
    pub courses: BTreeMap<i32, Course>,
}

/// What is special about one partition of a linked topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Course {
    /// The link has been turned round. The leader finds the records that the source lacks, and keeps them aside.
    Parting,
    /// Each replica that still has those records drops them: all from `offset` on. They are of no later
    /// epoch than this, and all that the source has from there on are.
    Parted { offset: i64, last_epoch: i32 },
    /// The source has deleted the records from `end` on before they were copied. It copies nothing more.
    Overtaken { end: i64, source_start: i64 },
    /// A log that ends no later than this may go on from the source's start: it is new, or the operator says so.
    Skips { end: i64 },
    /// It no longer matches the source, for this reason, and copies nothing more.
    Stopped(String),
}

impl Course {
    /// Why it copies nothing more, if that is so.
    pub fn stopped_because(&self) -> Option<String> {
        match self {
            Course::Overtaken { end, source_start } => Some(format!(
                "the source deleted offsets {end} to {} before they were copied; \
                 `tailrace link resume --skip-deleted` goes on without them",
                source_start - 1
            )),
            Course::Stopped(why) => Some(why.clone()),
            Course::Parting | Course::Parted { .. } | Course::Skips { .. } => None,
        }
    }

    /// Where a log that lies in `bounds`, and has these epochs, must be cut.
    pub fn cut(
        &self,
        (start, end): (Offset, Offset),
        epoch_at: impl FnOnce(Offset) -> Option<LeaderEpoch>,
    ) -> Option<Offset> {
        let Course::Parted { offset, last_epoch } = *self else { return None };
        // By its last record, since an offset in a gap has the epoch of the batch before.
        let is_stale =
            || epoch_at(Offset(end.0 - 1).max(start)).is_some_and(|it| it.0 <= last_epoch);
        (offset < end.0 && is_stale()).then_some(Offset(offset))
    }
}

impl Topic {
    /// Set while it follows a source, and so takes no writes.
    pub fn following(&self) -> Option<&TopicLink> {
        self.link.as_deref().filter(|it| !it.is_promoted)
    }

    /// Refuses what only the source may do to a linked topic.
    pub fn check_own(&self) -> Result<(), Refusal> {
        self.following()
            .map_or(Ok(()), |_| Err(Refusal::new(ResponseError::PolicyViolation, READ_ONLY)))
    }

    pub fn course(&self, index: i32) -> Option<&Course> {
        self.following()?.courses.get(&index)
    }
}

/// Whether a linked topic has a value of its own for this setting. It follows its source in all others.
pub fn is_local_setting(key: &str) -> bool {
    ["tailrace.", "remote.", "local.retention."].iter().any(|prefix| key.starts_with(prefix))
        || key.ends_with(".throttled.replicas")
}

/// Each but the first names its link by id, and is refused if that has gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum LinkChange {
    /// It gets its id when it is applied.
    Create {
        link: Box<Link>,
        first_producer_id: i64,
    },
    Of(u64, LinkEdit),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum LinkEdit {
    SetSource(LinkSource),
    SetRate(u64),
    SetPaused(bool),
    /// Lets each [`Course::Overtaken`] partition go on.
    SkipDeleted,
    /// Refused while it has a topic that is not promoted.
    Delete,
    /// Makes topics writable. With `ends`, they must be all that it has, and it takes no more.
    Promote {
        topics: Vec<TopicId>,
        ends: bool,
    },
    AddTopic {
        topic: Topic,
        partition_limit: usize,
    },
    /// Makes a topic that takes writes follow the source.
    TurnTopic(TopicId, TopicLink),
    Grow {
        growth: Growth,
        partition_limit: usize,
    },
    /// The settings that a topic has from its source.
    Configure(TopicId, BTreeMap<String, String>),
    RaiseFloor(TopicId, #[serde(with = "StoredEpoch")] LeaderEpoch),
    /// From the partition's leader in that epoch.
    SetCourse(PartitionKey, #[serde(with = "StoredEpoch")] LeaderEpoch, Option<Course>),
    AddAcl {
        acl: Acl,
        count_limit: usize,
        bytes_limit: usize,
    },
    RemoveAcl(Acl),
    /// No values remove it.
    SetQuota {
        entity: QuotaEntity,
        values: QuotaValues,
        entity_limit: usize,
        name_bytes_limit: usize,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_log_that_ends_in_the_old_epochs_is_cut() {
        let parted = Course::Parted { offset: 80, last_epoch: 5 };
        let cut = |start, end, new_from| {
            let epoch_at =
                |it: Offset| Some(LeaderEpoch(if it.0 < new_from { 5 } else { 100_005 }));
            parted.cut((Offset(start), Offset(end)), epoch_at).map(|it| it.0)
        };
        assert_eq!([cut(0, 100, 999), cut(100, 100, 999)], [Some(80); 2]);
        // It has been cut; it has copied more; and the source had compacted 80 to 89 away.
        assert_eq!(
            [cut(0, 80, 999), cut(0, 100, 80), cut(0, 100, 90), cut(100, 100, 90)],
            [None; 4]
        );
    }
}
