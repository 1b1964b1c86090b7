//! What clients have been promised, the first promise broken, and what a history has been through.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;

use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::NodeId;

use crate::content::{Content, TxnId};
use crate::log::Log;
use crate::records::{Record, Records};
use crate::setup::Setup;

/// Declares the enum and the list of its variants.
macro_rules! situations {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Situation {
            $($(#[$doc])* $name,)*
        }

        impl Situation {
            pub const ALL: &[Situation] = &[$(Situation::$name,)*];
        }
    };
}

situations! {
    Acknowledged,
    RefusedForSmallIsr,
    /// KIP-101: cutting at the high watermark would drop committed records.
    FollowedWithStaleWatermark,
    /// KIP-101: the leader has other records at the offsets that are cut.
    CutConflictingRecords,
    /// KIP-279.
    LeaderLackedFollowersEpoch,
    /// KIP-320.
    ConsumerSawTruncation,
    /// KIP-320.
    FetchInWrongEpoch,
    /// KIP-903.
    ProposedEarlierRegistration,
    /// KIP-966.
    LastInSyncLostCommitted,
    /// KIP-966.
    ElectedEligible,
    /// KIP-966.
    ElectedLongest,
    ElectedUncleanly,
    ElectedPreferred,
    OrphanDecisionApplied,
    DecisionRefused,
    MoveFinished,
    MoveCancelled,
    HandedOver,
    LogOffline,
    /// A leader that was sick.
    GaveWay,
    /// A follower whose disk stood still.
    SparedFromIsr,
    RepairedFromPeer,
    /// The peer ended, or had other records, inside the hole.
    RepairedInPart,
    RepairedFromStore,
    NoSoundCopy,
    /// A broker whose clock was ahead learned the right time.
    ClockOutvoted,
    AllCrashed,
    Wiped,
    /// A role had to wait for the last one's writes.
    DrainedQueue,
    /// A new leader had to wait for what it had begun as a follower.
    AwaitedChange,
    FollowedLogStart,
    RestartedOutOfRange,
    /// The logs parted before the follower's start.
    RestartedBelowOwnStart,
    RestartedAfterRemote,
    ConsumerReadRemote,
    TransactionCommitted,
    TransactionAborted,
    /// A leader took a batch while another producer's transaction was open.
    TransactionsInterleaved,
    MarkerRetried,
    /// KIP-890: a copy of one transaction's marker came during a later one.
    LateMarkerRefused,
    /// A leader had the batch already.
    RetryRecognised,
    /// A follower cut a marker, and its transaction was open again.
    MarkerTruncated,
    LedWithOpenTransaction,
    RestartedWithOpenTransaction,
    /// A log started again from the store, inside a transaction.
    RestoredOpenTransaction,
    /// A log's start passed the first record of an open transaction.
    OpenTransactionExpired,
    SnapshotsLost,
    AbortedRecordCompacted,
    /// Only because another replica had not compacted past it.
    MarkerHeld,
    MarkerCompacted,
    MarkerRepaired,
    /// The donor's, which was aborted or had no marker.
    RepairDroppedData,
    /// The donor had a gap where a commit marker may have been.
    RepairMadeMarker,
    /// Other damage hid how a transaction of the donor's had ended.
    RepairPutOff,
    HoleGivenUp,
    /// One stood in for a marker that was given up.
    MarkerMadeAgain,
    /// The last stable offset was below the high watermark.
    ReaderHeldBack,
    CommittedRecordRead,
    AbortedRecordSkipped,
    ReadRemoteAbort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// A committed record is gone from a leader, or has changed.
    Loss,
    /// A member of the ISR, or an eligible replica, lacks a committed record.
    IncompleteReplica,
    /// A follower's high watermark is above a record that is not committed.
    CommittedTooSoon,
    TwoLeaders,
    WatermarkWentBack,
    UnnoticedTruncation,
    Divergence,
    NoRecovery,
    BadMetadata,
    /// A broker was told of a time that has not come, and would delete by it.
    EarlyTime,
    /// A `read_committed` consumer got a record of a transaction that is aborted, or open.
    DirtyRead,
    /// A replica's last stable offset stays below its end, though every marker is acknowledged.
    HangingTransaction,
}

pub struct Audit {
    pub setup: Setup,
    pub breach: Option<(Breach, String)>,
    pub situations: BTreeMap<Situation, u64>,
    pub partitions: Vec<Promises>,
    /// Whether each transaction that the coordinator has decided commits.
    pub decisions: BTreeMap<TxnId, bool>,
    /// Those of transactions, each with its partition, that the coordinator has yet to hear.
    pub acknowledgements: Vec<(usize, Content)>,
    is_printing: bool,
}

/// What holds of one partition.
#[derive(Default)]
pub struct Promises {
    /// All that has been below a leader's high watermark. Empty if unclean elections are allowed.
    pub committed: Records,
    /// Retention or an operator has given up the records before this.
    pub expired: Option<Offset>,
    /// The records whose last sound copy a fault has taken.
    pub excused: BTreeSet<Offset>,
    /// Those of them that a replica has gone on without.
    pub given_up: BTreeSet<Offset>,
    /// The highest epoch in which something was committed.
    committed_in: Option<LeaderEpoch>,
    leaders: BTreeMap<LeaderEpoch, NodeId>,
}

impl Promises {
    /// Whether nobody is owed the records before `offset`.
    pub fn has_expired(&self, offset: Offset) -> bool {
        offset <= self.expired.unwrap_or(Offset(0))
    }

    /// The transaction of the record at `offset`, if the marker that ended it was given up. A
    /// replica may then leave it open, or hide its records.
    pub fn lost_marker(&self, offset: Offset) -> Option<TxnId> {
        let Content::Data { txn, .. } = self.committed.content(offset)? else { return None };
        let mut later = self.committed.read(offset, self.committed.end());
        let marker = later
            .find(|it| matches!(it.content, Content::Marker { txn: ended, .. } if ended == txn))?;
        self.given_up.contains(&marker.offset).then_some(txn)
    }
}

impl Audit {
    pub fn new(setup: Setup, is_printing: bool) -> Audit {
        let partitions = (0..setup.partitions).map(|_| Promises::default()).collect();
        Audit {
            setup,
            breach: None,
            situations: BTreeMap::new(),
            partitions,
            decisions: BTreeMap::new(),
            acknowledgements: Vec::new(),
            is_printing,
        }
    }

    pub fn note(&self, event: Arguments) {
        if self.is_printing {
            println!("{event}");
        }
    }

    pub fn count_if(&mut self, has_occurred: bool, situation: Situation) {
        if has_occurred {
            *self.situations.entry(situation).or_default() += 1;
        }
    }

    pub fn require(&mut self, holds: bool, breach: Breach, detail: Arguments) {
        if !holds && self.breach.is_none() {
            self.note(format_args!("{breach:?}: {detail}"));
            self.breach = Some((breach, detail.to_string()));
        }
    }

    pub fn expire(&mut self, partition: usize, offset: Offset) {
        let expired = &mut self.partitions[partition].expired;
        *expired = Some(offset).max(*expired);
    }

    /// A second start in one epoch counts too, since it forgets what the first proposed.
    pub fn began_to_lead(&mut self, partition: usize, node: NodeId, epoch: LeaderEpoch) {
        let other = self.partitions[partition].leaders.insert(epoch, node);
        let detail = format_args!("{other:?} and {node} lead t-{partition} in epoch {epoch}");
        self.require(other.is_none(), Breach::TwoLeaders, detail);
    }

    /// A deposed leader need only agree as far as its own high watermark.
    pub fn check_leader(&mut self, partition: usize, node: NodeId, epoch: LeaderEpoch, log: &Log) {
        if self.setup.allows_unclean {
            return;
        }
        let Promises { committed, committed_in, .. } = &mut self.partitions[partition];
        let (held, known) = (&log.records, committed.end());
        let due = if Some(epoch) >= *committed_in { known } else { known.min(log.high_watermark) };
        if held.end() < due || held.start() > known || !held.agrees_below(due, committed) {
            let detail = format!("t-{partition}: leader {node} has {held:?}, not {committed:?}");
            self.require(false, Breach::Loss, format_args!("{detail}"));
        } else if log.high_watermark > known {
            held.read(known, log.high_watermark).for_each(|record| committed.push(record));
            *committed_in = Some(epoch).max(*committed_in);
        }
    }

    /// A history with a flaw goes on until a client is harmed.
    pub fn check_follower(&mut self, partition: usize, node: NodeId, log: &Log) {
        if self.setup.allows_unclean || self.setup.flaw.is_some() {
            return;
        }
        let (held, limit) = (&log.records, log.high_watermark);
        let committed = &self.partitions[partition].committed;
        if limit > committed.end() || !held.agrees_below(limit, committed) {
            let detail =
                format!("t-{partition}: {node} commits {held:?} to {limit}, not {committed:?}");
            self.require(false, Breach::CommittedTooSoon, format_args!("{detail}"));
        }
    }

    /// The first decision stands.
    pub fn decide(&mut self, txn: TxnId, is_commit: bool) {
        self.decisions.entry(txn).or_insert(is_commit);
    }

    /// Whether this is data that a `read_committed` consumer may see.
    pub fn counts(&self, content: Content) -> bool {
        match content {
            Content::Data { txn, .. } => self.decisions.get(&txn) == Some(&true),
            _ => content == Content::Plain,
        }
    }

    pub fn acknowledge(&mut self, partition: usize, record: Record) {
        let Record { offset, value, content, .. } = record;
        self.count_if(true, Situation::Acknowledged);
        let committed = &self.partitions[partition].committed;
        let is_kept = match content {
            _ if self.setup.allows_unclean => true,
            // A retry has a value of its own, and is answered with the offset of the first attempt.
            Content::Data { txn, .. } => match committed.content(offset) {
                // A repair may drop aborted data, even above the high watermark.
                Some(Content::Gap) => self.decisions.get(&txn) == Some(&false),
                kept => kept == Some(content),
            },
            _ => committed.value(offset) == Some(value),
        };
        self.acknowledgements.extend((content != Content::Plain).then_some((partition, content)));
        let detail = format_args!("t-{partition}: acknowledged {value} at {offset}");
        self.require(is_kept, Breach::Loss, detail);
    }
}
