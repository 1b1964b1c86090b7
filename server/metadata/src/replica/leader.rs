//! A replica for one epoch in which it leads: it judges writes and fetches, and moves the high watermark.

use std::time::Duration;

use kafka_protocol::ResponseError::{
    self, KafkaStorageError, NotEnoughReplicas, NotEnoughReplicasAfterAppend, NotLeaderOrFollower,
};
use tailrace_engine::local::{Bounds, Commit};
use tailrace_engine::{LeaderEpoch, Offset};

use super::acks::{Acks, Waiters};
use super::divergence::{EpochEnd, Mismatch, check_reader, is_unverifiable};
use super::driver::{Action, Assignment, Departure, Driver, Log, News, Waiter};
use super::followers::{FollowerLag, Followers, Limit, Progress};
use super::tombstones::Floor;
use crate::controller::{IsrChange, Proposal};
use crate::image::Image;
use crate::model::{PartitionKey, PartitionMeta};

pub struct Leader<W> {
    key: PartitionKey,
    epoch: LeaderEpoch,
    /// Where the log ended when the epoch began. Earlier leaders may have committed up to here.
    epoch_start: Offset,
    /// False while the ISR is too small. Then nothing more is committed, and `acks=all` is refused.
    can_commit: bool,
    awaits_upload: bool,
    /// If so, its own epoch is not in the log, and a follower may have a later one than it has.
    is_linked: bool,
    followers: Followers,
    floor: Floor,
    /// Empty unless it can commit.
    waiters: Waiters<W>,
}

impl<W: Waiter> Leader<W> {
    /// Nothing may be queued for the log, or be changing it.
    pub(super) fn begin(
        now: Duration,
        (key, floor): (PartitionKey, Floor),
        assignment: Assignment,
        driver: &mut impl Driver<W>,
    ) -> Leader<W> {
        let epoch = assignment.meta.leader_epoch;
        if !assignment.is_linked {
            driver.act(Action::BeginEpoch(epoch));
        }
        let epoch_start = driver.bounds().end;
        let mut leader = Leader {
            key,
            epoch,
            epoch_start,
            can_commit: false,
            awaits_upload: false,
            is_linked: assignment.is_linked,
            followers: Followers::default(),
            floor,
            waiters: Waiters::new(),
        };
        leader.update(now, assignment, driver);
        leader
    }

    /// Those who wait for it are told to look for the next leader.
    pub(super) fn end(mut self, driver: &mut impl Driver<W>) -> Floor {
        driver.act(Action::WakeReaders);
        self.waiters.refuse(NotLeaderOrFollower, driver);
        self.floor
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.epoch
    }

    pub fn followers(&self) -> &Followers {
        &self.followers
    }

    /// What each answer to a follower says.
    pub fn floor(&self) -> Floor {
        self.floor
    }

    /// Whether the high watermark is sure not to be below one that an earlier leader gave out.
    pub fn is_established(&self, log: Bounds) -> bool {
        log.high_watermark >= self.epoch_start
    }

    pub(super) fn update(
        &mut self,
        now: Duration,
        assignment: Assignment,
        driver: &mut impl Driver<W>,
    ) {
        let Assignment { meta, min_isr, awaits_upload, .. } = assignment;
        assert_eq!(meta.leader_epoch, self.epoch, "a leader lasts for one epoch");
        assert_eq!(assignment.is_linked, self.is_linked, "a promotion ends the epoch");
        self.note_isr_changes(meta, driver);
        (self.can_commit, self.awaits_upload) = (meta.can_commit(min_isr), awaits_upload);
        self.followers.update(now, meta);
        self.move_floor(driver);
        self.commit(driver);
    }

    fn note_isr_changes(&self, meta: &PartitionMeta, driver: &mut impl Driver<W>) {
        for FollowerLag { node, is_in_sync, offsets } in self.followers.lags(driver.bounds().end) {
            match (is_in_sync, meta.isr.contains(&node)) {
                (false, true) => driver.act(Action::Tell(News::Joined(node))),
                (true, false) => {
                    let why = match self.followers.proposal().map(|it| &it.change) {
                        Some(IsrChange::Remove(nodes)) if nodes.contains(&node) => {
                            Departure::FellBehind(offsets)
                        }
                        _ if meta.offline.contains(&node) => Departure::LogOffline,
                        _ if meta.is_stalled(node) => Departure::Stalled,
                        _ => Departure::BrokerGone,
                    };
                    driver.act(Action::Tell(News::Left(node, why)));
                }
                _ => {}
            }
        }
    }

    /// Whether a batch may be queued.
    pub fn admit(&self, acks: Acks) -> Result<(), ResponseError> {
        match acks {
            Acks::All(_) if !self.can_commit => Err(NotEnoughReplicas),
            _ => Ok(()),
        }
    }

    /// Asks whether all before `offset`, which the log has reached, is committed. If that is not known
    /// yet, a waiter is made, and gets the answer in place of this one.
    pub fn await_commit(
        &mut self,
        offset: Offset,
        log: &impl Log,
        waiter: impl FnOnce() -> W,
    ) -> Result<(), ResponseError> {
        let bounds = log.bounds();
        debug_assert!(offset <= bounds.end, "only what is written is waited for");
        if bounds.high_watermark < offset {
            if !self.can_commit {
                return Err(NotEnoughReplicasAfterAppend);
            }
            self.waiters.add(offset, waiter());
        }
        Ok(())
    }

    /// Judges a follower's fetch. If it can be served, what it shows of the follower is taken in.
    pub fn on_fetch(
        &mut self,
        now: Duration,
        progress: Progress,
        image: &Image,
        driver: &mut impl Driver<W>,
    ) -> Result<Option<Mismatch>, ResponseError> {
        if self.is_linked && progress.last_epoch.is_some_and(|it| driver.end_of_epoch(it).is_none())
        {
            let end = driver.bounds().end;
            let parting = driver.last_epoch().map(|epoch| EpochEnd { epoch, end });
            return Ok(Some(parting.map_or(Mismatch::OutOfRange, Mismatch::Diverged)));
        }
        if let Some(parting) = check_reader(progress.end, progress.last_epoch, driver)? {
            return Ok(Some(Mismatch::Diverged(parting)));
        }
        let is_in_sync = self.followers.is_in_sync(progress.node).ok_or(NotLeaderOrFollower)?;
        let bounds = driver.bounds();
        let has_remote = bounds.earliest < bounds.start;
        // One that is outside the ISR may hold records that were never committed, and would commit them.
        // An empty one has its last epoch from the store, and would get the same again.
        let is_doubted = !is_in_sync
            && is_unverifiable(progress.end, progress.last_epoch, driver)
            && (progress.start < progress.end || !has_remote);
        if has_remote && (progress.end < bounds.start || is_doubted) {
            return Ok(Some(Mismatch::Moved));
        }
        if !(bounds.start..=bounds.end).contains(&progress.end) || is_doubted {
            return Ok(Some(Mismatch::OutOfRange));
        }
        if !is_in_sync && self.may_miss_tombstones(progress, driver) {
            // It keeps its log while that may be the only sound copy of a hole.
            return if driver.is_damaged() {
                Err(KafkaStorageError)
            } else {
                Ok(Some(Mismatch::OutOfRange))
            };
        }
        if self.followers.on_fetch(now, progress, bounds.end)
            && self.may_join(progress, image, driver)
            && self.followers.invite(now, progress, bounds.high_watermark.max(self.epoch_start))
        {
            driver.act(Action::Tell(News::Proposed));
        }
        self.move_floor(driver);
        self.commit(driver);
        Ok(None)
    }

    /// Whether this follower may hold a record whose tombstone or marker has gone, and so must start again empty.
    /// That is so for one that was given up on, or restored from a copy. One that has copied this log from
    /// its start says so. One of an older release, or inside a transaction, is known by having been served.
    fn may_miss_tombstones(&self, progress: Progress, log: &impl Log) -> bool {
        let dropped_below = log.compacted().dropped_below;
        progress.start < progress.end
            && progress.end < dropped_below.min(log.bounds().high_watermark)
            && progress.compacted.dropped_below < dropped_below
            && !self.followers.has_served(progress)
    }

    fn move_floor(&mut self, driver: &mut impl Driver<W>) {
        let next = match self.followers.is_empty() {
            true => Floor::NONE,
            false => Floor::among(driver.compacted(), self.followers.compacted()),
        };
        self.floor.move_to(next, driver);
    }

    /// Whether this follower is fit for the ISR, however far it has come.
    fn may_join(&self, progress: Progress, image: &Image, log: &impl Log) -> bool {
        let node = progress.node;
        let Some(meta) = image.partition(self.key) else { return false };
        // It can be elected as it is. And nothing is committed without it, so nothing could be uploaded
        // to close a gap.
        let is_trusted = meta.eligible.contains(&node) || meta.last_known.contains(&node);
        // Nor can a gap be uploaded that is not stable, while this leader can commit neither its records
        // nor the marker that they wait for.
        let is_needed = !self.can_commit && log.bounds().last_stable < progress.start;
        image.is_active(node)
            && (is_trusted || is_needed || self.leaves_no_gap(progress.start, log))
            && image.status(node).is_some_and(|it| it.epoch == progress.broker_epoch)
            && !meta.offline.contains(&node)
            && !(meta.is_stalled(node) && self.can_commit)
    }

    /// Whether a follower that starts at `start` could lead, with the store behind it, and lack nothing.
    fn leaves_no_gap(&self, start: Offset, log: &impl Log) -> bool {
        let own_start = log.bounds().start;
        !self.awaits_upload || start <= log.tiered().map_or(own_start, |it| it.end.max(own_start))
    }

    /// Finds the followers that have fallen behind, or gone for good. Returns what to ask of the controller.
    pub(super) fn review(
        &mut self,
        now: Duration,
        max_lag: Duration,
        image: &Image,
        driver: &mut impl Driver<W>,
    ) -> Option<Proposal> {
        self.followers.review(now, driver.bounds().end, max_lag);
        self.followers.give_up_on(|node| image.broker(node).is_none());
        self.move_floor(driver);
        self.commit(driver);
        self.followers.proposal().cloned()
    }

    /// Commits what the followers now allow, and answers those who waited for that.
    fn commit(&mut self, driver: &mut impl Driver<W>) {
        match self.followers.commit_limit().filter(|_| self.can_commit) {
            // The log then needs no word from here for each write.
            Some(Limit::Unbounded) => driver.act(Action::SetCommit(Commit::OnAppend)),
            Some(Limit::At(offset)) => {
                let end = driver.bounds().end;
                let is_within = offset.max(self.epoch_start) <= end;
                // An empty copy starts again where the source's first batch does.
                assert!(is_within || self.is_linked, "a leader's log never shrinks");
                driver.act(Action::SetCommit(Commit::ByCaller));
                driver.act(Action::CommitThrough(offset));
            }
            None => driver.act(Action::SetCommit(Commit::ByCaller)),
        }
        self.waiters.release(driver);
        if !self.can_commit {
            self.waiters.refuse(NotEnoughReplicasAfterAppend, driver);
        }
    }
}
