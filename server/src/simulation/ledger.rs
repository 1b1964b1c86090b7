//! What clients have been promised, the first promise broken, and what a history has been through.

use std::collections::BTreeMap;
use std::fmt::Arguments;

use tailrace_engine::LeaderEpoch;
use tailrace_metadata::NodeId;

use super::log::Log;
use super::setup::Setup;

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
    AllCrashed,
    Wiped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// A committed record is gone from a leader, or has changed.
    Loss,
    /// A member of the ISR, or an eligible replica, lacks a committed record.
    IncompleteReplica,
    TwoLeaders,
    WatermarkWentBack,
    UnnoticedTruncation,
    Divergence,
    NoRecovery,
    BadMetadata,
}

pub struct Ledger {
    pub setup: Setup,
    pub breach: Option<(Breach, String)>,
    pub situations: BTreeMap<Situation, u64>,
    /// All that has been below a leader's high watermark. Empty if unclean elections are allowed.
    pub committed: Vec<u32>,
    /// The highest epoch in which something was committed.
    committed_in: LeaderEpoch,
    leaders: BTreeMap<LeaderEpoch, NodeId>,
    is_printing: bool,
}

impl Ledger {
    pub fn new(setup: Setup, is_printing: bool) -> Ledger {
        let (breach, situations, committed, leaders) = Default::default();
        let committed_in = LeaderEpoch(0);
        Ledger { setup, breach, situations, committed, committed_in, leaders, is_printing }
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

    /// A second start in one epoch counts too, since it forgets what the first proposed.
    pub fn began_to_lead(&mut self, node: NodeId, epoch: LeaderEpoch) {
        let other = self.leaders.insert(epoch, node);
        let detail = format_args!("{other:?} and {node} in epoch {epoch}");
        self.require(other.is_none(), Breach::TwoLeaders, detail);
    }

    /// A deposed leader need only agree as far as its own high watermark.
    pub fn check_leader(&mut self, node: NodeId, epoch: LeaderEpoch, log: &Log) {
        if self.setup.allows_unclean {
            return;
        }
        let known = self.committed.len();
        let due = if epoch >= self.committed_in { known } else { known.min(log.high_watermark) };
        if !log.values.starts_with(&self.committed[..due]) {
            let (held, committed) = (&log.values, self.committed.clone());
            let detail = format_args!("leader {node} has {held:?}, not {committed:?}");
            self.require(false, Breach::Loss, detail);
        } else if log.high_watermark > known {
            self.committed.extend(&log.values[known..log.high_watermark]);
            self.committed_in = self.committed_in.max(epoch);
        }
    }

    pub fn acknowledge(&mut self, offset: usize, value: u32) {
        self.count_if(true, Situation::Acknowledged);
        let is_kept = self.setup.allows_unclean || self.committed.get(offset) == Some(&value);
        self.require(is_kept, Breach::Loss, format_args!("acknowledged {value} at {offset}"));
    }
}
