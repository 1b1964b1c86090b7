//! A leader's rules for one epoch: how far records are committed, and who should be in the ISR.
//!
//! It has no log and no clock. Times count from any fixed start. Only the controller changes the ISR,
//! so a follower that has been proposed is waited for until the metadata says what became of that.

use std::time::Duration;

use tailrace_engine::Offset;
use tailrace_engine::local::Bounds;
use tailrace_metadata::{BrokerEpoch, IsrChange, NodeId, PartitionMeta, Proposal};

/// How long the high watermark waits for a follower that is one fetch behind. Under steady writes it
/// could not otherwise reach a high watermark that does not wait for it.
const JOIN_WITHIN: Duration = Duration::from_millis(250);

#[derive(Clone, Debug)]
pub struct Leadership {
    /// Where the log ended when the epoch began. Earlier leaders may have committed up to here.
    epoch_start: Offset,
    version: u64,
    can_commit: bool,
    followers: Vec<Follower>,
    proposal: Option<Proposal>,
}

#[derive(Clone, Debug)]
struct Follower {
    node: NodeId,
    is_in_sync: bool,
    /// `None` until it has fetched in this epoch.
    last: Option<LastFetch>,
    /// When the leader last had nothing that this follower now lacks.
    caught_up_at: Duration,
    joining_until: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
struct LastFetch {
    progress: Progress,
    at: Duration,
    leader_end: Offset,
}

/// What a fetch says of its follower, whose log is known to be a prefix of the leader's.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub node: NodeId,
    pub epoch: BrokerEpoch,
    pub start: Offset,
    pub end: Offset,
}

impl Leadership {
    pub fn new(
        now: Duration,
        meta: &PartitionMeta,
        min_isr: Option<usize>,
        log_end: Offset,
    ) -> Leadership {
        let mut leadership = Leadership {
            epoch_start: log_end,
            version: 0,
            can_commit: false,
            followers: Vec::new(),
            proposal: None,
        };
        leadership.update(now, meta, min_isr);
        leadership
    }

    /// Takes in the partition's metadata, which must be of the same leader epoch.
    pub fn update(&mut self, now: Duration, meta: &PartitionMeta, min_isr: Option<usize>) {
        (self.version, self.can_commit) = (meta.version, meta.can_commit(min_isr));
        self.proposal.take_if(|it| it.version < meta.version);
        let known = std::mem::take(&mut self.followers);
        for &node in meta.replicas.iter().filter(|&&node| Some(node) != meta.leader) {
            let is_in_sync = meta.isr.contains(&node);
            self.followers.push(match known.iter().find(|it| it.node == node) {
                Some(known) => Follower { is_in_sync, ..*known },
                None => Follower {
                    node,
                    is_in_sync,
                    last: None,
                    caught_up_at: now,
                    joining_until: None,
                },
            });
        }
    }

    pub fn has_follower(&self, node: NodeId) -> bool {
        self.followers.iter().any(|it| it.node == node)
    }

    /// `may_join` says whether the controller would let this follower into the ISR.
    pub fn on_fetch(
        &mut self,
        now: Duration,
        progress: Progress,
        log: Bounds,
        may_join: impl FnOnce() -> bool,
    ) {
        let Some(follower) = self.followers.iter_mut().find(|it| it.node == progress.node) else {
            return;
        };
        if follower.last.is_some_and(|last| last.progress.epoch > progress.epoch) {
            return;
        }
        let previous = follower.last.replace(LastFetch { progress, at: now, leader_end: log.end });
        let caught_up_at = match previous {
            _ if progress.end >= log.end => Some(now),
            Some(previous) if progress.end >= previous.leader_end => Some(previous.at),
            _ => None,
        };
        follower.caught_up_at = follower.caught_up_at.max(caught_up_at.unwrap_or_default());
        if follower.is_in_sync || self.proposal.is_some() || !may_join() {
            return;
        }
        if progress.end >= log.high_watermark.max(self.epoch_start) {
            (follower.caught_up_at, follower.joining_until) = (now, None);
            let change = IsrChange::Add(progress.node, progress.epoch);
            self.proposal = Some(Proposal { version: self.version, change });
        } else if caught_up_at.is_some_and(|at| now - at < JOIN_WITHIN) {
            follower.joining_until.get_or_insert(now + JOIN_WITHIN);
        }
    }

    /// Call every so often. It gives up on followers that have fallen behind.
    pub fn review(&mut self, now: Duration, log_end: Offset, max_lag: Duration) {
        for follower in &mut self.followers {
            follower.joining_until.take_if(|until| *until <= now);
        }
        let is_behind = |it: &&Follower| {
            it.is_in_sync && it.end() != Some(log_end) && now - it.caught_up_at > max_lag
        };
        let behind: Vec<_> = self.followers.iter().filter(is_behind).map(|it| it.node).collect();
        if !behind.is_empty() && self.proposal.is_none() {
            self.proposal =
                Some(Proposal { version: self.version, change: IsrChange::Remove(behind) });
        }
    }

    /// What to ask of the controller, again and again until it has gone.
    pub fn proposal(&self) -> Option<&Proposal> {
        self.proposal.as_ref()
    }

    /// False while the ISR is too small. Then nothing more is committed, and `acks=all` is refused.
    pub fn can_commit(&self) -> bool {
        self.can_commit
    }

    /// How far the log may be committed. With no follower to wait for, that is without end.
    pub fn commit_limit(&self) -> Option<Offset> {
        let is_awaited = |it: &&Follower| {
            let change = self.proposal.as_ref().map(|it| &it.change);
            it.is_in_sync
                || it.joining_until.is_some()
                || matches!(change, Some(IsrChange::Add(node, _)) if *node == it.node)
        };
        let ends = self.followers.iter().filter(is_awaited).map(Follower::end);
        ends.min().unwrap_or(Some(Offset(i64::MAX))).filter(|_| self.can_commit)
    }

    /// Whether the high watermark is sure not to be below one that an earlier leader gave out.
    pub fn is_established(&self, log: Bounds) -> bool {
        log.high_watermark >= self.epoch_start
    }

    /// Whether every follower in the ISR has dropped the records before `offset`.
    pub fn have_followers_dropped(&self, offset: Offset) -> bool {
        let mut in_sync = self.followers.iter().filter(|it| it.is_in_sync);
        in_sync.all(|it| it.last.is_some_and(|last| last.progress.start >= offset))
    }

    /// Each follower, whether it is in the ISR, and how many offsets it is behind if that is known.
    pub fn lags(&self, log_end: Offset) -> impl Iterator<Item = (NodeId, bool, Option<i64>)> {
        let lag = move |it: &Follower| it.end().map(|end| (log_end.0 - end.0).max(0));
        self.followers.iter().map(move |it| (it.node, it.is_in_sync, lag(it)))
    }
}

impl Follower {
    fn end(&self) -> Option<Offset> {
        self.last.map(|last| last.progress.end)
    }
}
