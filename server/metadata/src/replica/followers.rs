//! What a leader knows of its followers: how far each has come, and who should be in the ISR.
//!
//! Only the controller changes the ISR, and it answers only through the metadata. Even a refusal raises
//! the partition's version, so a follower that has been proposed is waited for until no copy of the
//! proposal can take effect.

use std::time::Duration;

use tailrace_engine::{LeaderEpoch, Offset};

use super::tombstones::Compacted;
use crate::controller::{IsrChange, Proposal};
use crate::model::{BrokerEpoch, NodeId, PartitionMeta};

/// How long the high watermark waits for a follower that is one fetch behind. Under steady writes it
/// could not otherwise reach a high watermark that does not wait for it.
const JOIN_WITHIN: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub struct Followers {
    /// The partition's, when it was last taken in.
    version: u64,
    all: Vec<Follower>,
    proposal: Option<Proposal>,
}

#[derive(Debug)]
struct Follower {
    node: NodeId,
    is_in_sync: bool,
    /// `None` until it has fetched in this epoch.
    last: Option<LastFetch>,
    /// When the leader last had nothing that this follower now lacks.
    caught_up_at: Duration,
    /// Whether it had all of the log when that was last looked at.
    had_all: bool,
    joining_until: Option<Duration>,
    /// Whether its broker is unregistered. No tombstone is kept for it then.
    is_given_up: bool,
}

#[derive(Clone, Copy, Debug)]
struct LastFetch {
    progress: Progress,
    at: Duration,
    leader_end: Offset,
    /// When the leader had no more than this fetch shows, if that was now or at the fetch before.
    caught_up_at: Option<Duration>,
}

/// What a fetch says of its follower.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub node: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub start: Offset,
    pub end: Offset,
    /// The epoch of the record before `end`.
    pub last_epoch: Option<LeaderEpoch>,
    pub compacted: Compacted,
}

#[derive(Clone, Copy, Debug)]
pub struct FollowerLag {
    pub node: NodeId,
    pub is_in_sync: bool,
    /// `None` until it has fetched in this epoch.
    pub offsets: Option<i64>,
}

/// How far followers let the log be committed.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    At(Offset),
    /// There is no follower to wait for.
    Unbounded,
}

impl Followers {
    pub(super) fn update(&mut self, now: Duration, meta: &PartitionMeta) {
        self.version = meta.version;
        self.proposal.take_if(|it| it.version < meta.version);
        let known = std::mem::take(&mut self.all);
        for &node in meta.replicas.iter().filter(|&&node| Some(node) != meta.leader) {
            let is_in_sync = meta.isr.contains(&node);
            self.all.push(match known.iter().find(|it| it.node == node) {
                Some(known) => Follower { is_in_sync, ..*known },
                None => Follower {
                    node,
                    is_in_sync,
                    last: None,
                    caught_up_at: now,
                    had_all: false,
                    joining_until: None,
                    is_given_up: false,
                },
            });
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// `None` unless it is one of them.
    pub(super) fn is_in_sync(&self, node: NodeId) -> Option<bool> {
        self.all.iter().find(|it| it.node == node).map(|it| it.is_in_sync)
    }

    /// Takes in the fetch of one of them, whose log is known to be a prefix of the leader's. True if it
    /// is outside the ISR, and could be proposed.
    pub(super) fn on_fetch(&mut self, now: Duration, progress: Progress, log_end: Offset) -> bool {
        assert!(progress.end <= log_end, "a follower that is ahead is out of range");
        let is_free = self.proposal.is_none();
        let follower = self.get(progress.node);
        if follower.last.is_some_and(|last| last.progress.broker_epoch > progress.broker_epoch) {
            return false;
        }
        follower.note_end(now, log_end);
        (follower.had_all, follower.is_given_up) = (progress.end == log_end, false);
        let caught_up_at = match follower.last {
            _ if progress.end == log_end => Some(now),
            Some(previous) if progress.end >= previous.leader_end => Some(previous.at),
            _ => None,
        };
        follower.last = Some(LastFetch { progress, at: now, leader_end: log_end, caught_up_at });
        follower.caught_up_at = follower.caught_up_at.max(caught_up_at.unwrap_or_default());
        is_free && !follower.is_in_sync
    }

    /// Proposes the follower that has just fetched if it has all before `needed`, and then is true. One
    /// that is close is waited for.
    pub(super) fn invite(&mut self, now: Duration, progress: Progress, needed: Offset) -> bool {
        assert!(self.proposal.is_none(), "a proposal stands until the metadata answers it");
        let follower = self.get(progress.node);
        if progress.end >= needed {
            (follower.caught_up_at, follower.joining_until) = (now, None);
            let change = IsrChange::Add(progress.node, progress.broker_epoch);
            self.proposal = Some(Proposal { version: self.version, change });
            return true;
        }
        if follower.last.and_then(|it| it.caught_up_at).is_some_and(|at| now - at < JOIN_WITHIN) {
            follower.joining_until.get_or_insert(now + JOIN_WITHIN);
        }
        false
    }

    fn get(&mut self, node: NodeId) -> &mut Follower {
        self.all.iter_mut().find(|it| it.node == node).expect("others' fetches are refused")
    }

    pub(super) fn review(&mut self, now: Duration, log_end: Offset, max_lag: Duration) {
        for follower in &mut self.all {
            follower.note_end(now, log_end);
            follower.joining_until.take_if(|until| *until <= now);
        }
        let is_behind = |it: &&Follower| {
            it.is_in_sync && it.end() != Some(log_end) && now - it.caught_up_at > max_lag
        };
        let behind: Vec<_> = self.all.iter().filter(is_behind).map(|it| it.node).collect();
        if !behind.is_empty() && self.proposal.is_none() {
            self.proposal =
                Some(Proposal { version: self.version, change: IsrChange::Remove(behind) });
        }
    }

    /// Whether a review would find nothing, however late it came.
    pub(super) fn are_settled(&self, log_end: Offset) -> bool {
        let is_settled = |it: &Follower| {
            it.joining_until.is_none() && (!it.is_in_sync || it.end() == Some(log_end))
        };
        self.proposal.is_none() && self.all.iter().all(is_settled)
    }

    /// Says which are gone for good, of those outside the ISR. One that returns is a stranger.
    pub(super) fn give_up_on(&mut self, is_gone: impl Fn(NodeId) -> bool) {
        for follower in &mut self.all {
            follower.is_given_up = !follower.is_in_sync && is_gone(follower.node);
            follower.last.take_if(|_| follower.is_given_up);
        }
    }

    /// Whether the process that sent this has fetched before, in this epoch.
    pub(super) fn has_served(&self, progress: Progress) -> bool {
        let mut served = self.all.iter().filter_map(|it| Some(it.last?.progress));
        served.any(|it| (it.node, it.broker_epoch) == (progress.node, progress.broker_epoch))
    }

    /// What each has compacted that tombstones are kept for. That is nothing until it has fetched.
    pub(super) fn compacted(&self) -> impl Iterator<Item = Compacted> {
        let awaited = self.all.iter().filter(|it| !it.is_given_up);
        awaited.map(|it| it.last.map(|last| last.progress.compacted).unwrap_or_default())
    }

    /// What to ask of the controller, again and again until it has gone.
    pub fn proposal(&self) -> Option<&Proposal> {
        self.proposal.as_ref()
    }

    /// `None` while one that is waited for has not fetched.
    pub(super) fn commit_limit(&self) -> Option<Limit> {
        let is_awaited = |it: &&Follower| {
            let change = self.proposal.as_ref().map(|it| &it.change);
            it.is_in_sync
                || it.joining_until.is_some()
                || matches!(change, Some(IsrChange::Add(node, _)) if *node == it.node)
        };
        let least = self.all.iter().filter(is_awaited).map(Follower::end).min();
        least.map_or(Some(Limit::Unbounded), |end| end.map(Limit::At))
    }

    /// Whether a consumer at `offset` can read on from this follower's own log.
    pub fn can_serve(&self, node: NodeId, offset: Offset) -> bool {
        let follower = self.all.iter().find(|it| it.node == node && it.is_in_sync);
        let progress = follower.and_then(|it| it.last).map(|last| last.progress);
        progress.is_some_and(|it| (it.start..=it.end).contains(&offset))
    }

    /// Whether every follower in the ISR has dropped the records before `offset`.
    pub fn have_dropped(&self, offset: Offset) -> bool {
        let mut in_sync = self.all.iter().filter(|it| it.is_in_sync);
        in_sync.all(|it| it.last.is_some_and(|last| last.progress.start >= offset))
    }

    pub fn lags(&self, log_end: Offset) -> impl Iterator<Item = FollowerLag> {
        self.all.iter().map(move |it| FollowerLag {
            node: it.node,
            is_in_sync: it.is_in_sync,
            offsets: it.end().map(|end| (log_end.0 - end.0).max(0)),
        })
    }
}

impl Follower {
    /// Its fetches pass over an idle partition. So its lag counts from when the log is seen to have
    /// grown, and not from its last fetch.
    fn note_end(&mut self, now: Duration, log_end: Offset) {
        if self.had_all {
            (self.caught_up_at, self.had_all) = (now, self.end() == Some(log_end));
        }
    }

    fn end(&self) -> Option<Offset> {
        self.last.map(|last| last.progress.end)
    }
}
