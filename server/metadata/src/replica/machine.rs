//! A replica's part in its partition: leader, follower or neither, and the way from one to another.
//!
//! Every append names the epoch that it is for, and a role begins only once the log's queue is empty.
//! So no record of an old role lands after a new one has begun.

use std::time::Duration;

use kafka_protocol::ResponseError::{self, NotLeaderOrFollower};
use tailrace_engine::local::Commit;
use tailrace_engine::{LeaderEpoch, Offset};

use super::driver::{Action, Assignment, Driver, Log, Waiter};
use super::follower::{Answer, Copier, Cut, Position, Reaction};
use super::leader::Leader;
use super::tombstones::Floor;
use crate::controller::{LogEnd, Proposal};
use crate::image::Image;
use crate::model::{NodeId, PartitionKey, PartitionMeta};

/// The replica of one partition on one broker, for as long as its log is open.
pub struct Machine<W> {
    node: NodeId,
    key: PartitionKey,
    role: Role<W>,
    /// It has no change under way while the role is to lead.
    copier: Copier,
    /// While the role is to lead, the leader has it.
    floor: Floor,
}

enum Role<W> {
    /// Between roles, or on a broker whose registration has been replaced.
    Idle,
    /// The partition has no leader in this epoch.
    Waiting(LeaderEpoch),
    Following(Origin),
    Leading(Box<Leader<W>>),
}

/// Whom a follower copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub leader: NodeId,
    pub epoch: LeaderEpoch,
    pub class: FetchClass,
}

/// Each has its own connection, so that none waits behind another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FetchClass {
    InSync,
    CatchingUp,
    Throttled,
}

/// What must be done before a role can begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Wait until the follower's change to the log has ended.
    AwaitChange,
    /// Wait until every queued batch is written, or has failed.
    DrainQueue,
    /// Drop every record, and go on from this end of the remote store.
    RestartAfterRemote(Offset),
}

/// What the controller needs to hear of a replica, again and again until the metadata shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    Proposal(Proposal),
    /// What it holds, since its partition has no leader.
    End(LogEnd),
}

/// Whether the log on `node` is offline, if it has one and the metadata says otherwise.
pub fn offline_news(
    meta: &PartitionMeta,
    node: NodeId,
    is_offline: impl FnOnce() -> bool,
) -> Option<bool> {
    let is_offline = meta.replicas.contains(&node).then(is_offline)?;
    (is_offline != meta.offline.contains(&node)).then_some(is_offline)
}

impl<W: Waiter> Machine<W> {
    /// The log must not be compacted before [`Machine::resign`] or [`Machine::assign`].
    pub fn new(node: NodeId, key: PartitionKey) -> Machine<W> {
        Machine { node, key, role: Role::Idle, copier: Copier::default(), floor: Floor::NONE }
    }

    /// Takes the role that the metadata has for it, or ends its own and returns the first step there.
    /// It is not called again until the steps are done.
    pub fn assign(
        &mut self,
        now: Duration,
        assignment: Assignment,
        driver: &mut impl Driver<W>,
    ) -> Option<Step> {
        let meta = assignment.meta;
        let is_leader = meta.leader == Some(self.node);
        match &mut self.role {
            Role::Leading(leader) if is_leader && leader.epoch() == meta.leader_epoch => {
                leader.update(now, assignment, driver);
            }
            Role::Waiting(_) | Role::Following(_) if !is_leader => self.follow(assignment, driver),
            _ => {
                self.resign(driver);
                let must_wait = is_leader && self.copier.is_changing();
                return Some(if must_wait { Step::AwaitChange } else { Step::DrainQueue });
            }
        }
        None
    }

    /// Goes on towards the same `assignment` after a step, whether or not that failed.
    pub fn resume(
        &mut self,
        now: Duration,
        done: Step,
        assignment: Assignment,
        driver: &mut impl Driver<W>,
    ) -> Option<Step> {
        assert!(matches!(self.role, Role::Idle), "no role begins while a step is under way");
        if assignment.meta.leader != Some(self.node) {
            self.follow(assignment, driver);
            return None;
        }
        assert!(!self.copier.is_changing(), "a leader's log is changed only by its appends");
        let remote_end = driver.tiered().map(|it| it.end).filter(|&end| driver.bounds().end < end);
        match (done, remote_end) {
            (Step::AwaitChange, _) => Some(Step::DrainQueue),
            // It ends before the store does, as after a wiped disk. What is remote was committed.
            (Step::DrainQueue, Some(end)) => Some(Step::RestartAfterRemote(end)),
            (Step::DrainQueue, None) | (Step::RestartAfterRemote(_), _) => {
                let leader = Leader::begin(now, (self.key, self.floor), assignment, driver);
                self.role = Role::Leading(Box::new(leader));
                None
            }
        }
    }

    fn follow(&mut self, assignment: Assignment, driver: &mut impl Driver<W>) {
        let Assignment { meta, is_throttled, .. } = assignment;
        // Another leader may have other records below the floor.
        if self.origin().is_none_or(|it| it.epoch != meta.leader_epoch) {
            self.floor.hold_all(driver);
        }
        let class = match meta.isr.contains(&self.node) {
            true => FetchClass::InSync,
            false if is_throttled => FetchClass::Throttled,
            false => FetchClass::CatchingUp,
        };
        let epoch = meta.leader_epoch;
        self.role = match meta.leader {
            Some(leader) => Role::Following(Origin { leader, epoch, class }),
            None => Role::Waiting(epoch),
        };
    }

    /// Ends its role, and takes no other.
    pub fn resign(&mut self, driver: &mut impl Driver<W>) {
        // What is still queued will be written, and must not count as committed.
        driver.act(Action::SetCommit(Commit::ByCaller));
        if let Role::Leading(leader) = std::mem::replace(&mut self.role, Role::Idle) {
            self.floor = leader.end(driver);
        }
        self.floor.hold_all(driver);
    }

    /// The leader, if it leads in `epoch`.
    pub fn leader(&self, epoch: LeaderEpoch) -> Result<&Leader<W>, ResponseError> {
        match &self.role {
            Role::Leading(leader) if leader.epoch() == epoch => Ok(leader),
            _ => Err(NotLeaderOrFollower),
        }
    }

    pub fn leader_mut(&mut self, epoch: LeaderEpoch) -> Result<&mut Leader<W>, ResponseError> {
        match &mut self.role {
            Role::Leading(leader) if leader.epoch() == epoch => Ok(leader),
            _ => Err(NotLeaderOrFollower),
        }
    }

    pub fn origin(&self) -> Option<Origin> {
        match self.role {
            Role::Following(origin) => Some(origin),
            _ => None,
        }
    }

    /// Whether a change to the log is under way. An answer that comes meanwhile is of no use.
    pub fn is_changing(&self) -> bool {
        self.copier.is_changing()
    }

    /// Whether its start is about to move.
    pub fn is_trimming(&self) -> bool {
        self.copier.is_trimming()
    }

    /// What to fetch from, if it follows.
    pub fn position(&self, log: &impl Log) -> Option<Position> {
        let (leader_epoch, bounds) = (self.origin()?.epoch, log.bounds());
        let (last_epoch, compacted) = (log.last_epoch(), log.compacted().reported(bounds));
        Some(Position { leader_epoch, start: bounds.start, end: bounds.end, last_epoch, compacted })
    }

    fn is_current(&self, asked: Position, log: &impl Log) -> bool {
        self.position(log).is_some_and(|now| self.copier.is_current(asked, now))
    }

    /// `None` if the answer no longer applies. Its batches have passed a [`Sequence`](super::Sequence).
    pub fn on_answer(
        &mut self,
        asked: Position,
        answer: Answer,
        driver: &mut impl Driver<W>,
    ) -> Option<Reaction> {
        if !self.is_current(asked, driver) {
            return None;
        }
        // Only a follower that is served has been found to hold nothing that the leader's tombstones deleted.
        if answer.mismatch.is_none() {
            // One that is past them has those tombstones itself, in a tail that a crash may yet take.
            let dropped_below = Some(answer.floor.dropped_below).filter(|&it| asked.end < it);
            let floor = Floor { dropped_below: dropped_below.unwrap_or_default(), ..answer.floor };
            self.floor.move_to(floor, driver);
        }
        Some(self.copier.react(answer, driver))
    }

    /// The remote store has given `offset` for a [`Reaction::FindRestartPoint`].
    pub fn on_restart_point(
        &mut self,
        asked: Position,
        offset: Offset,
        log: &impl Log,
    ) -> Option<Cut> {
        self.is_current(asked, log).then(|| self.copier.restart_after_remote(offset))
    }

    /// Begins a change by which the leader of a linked partition starts where its source does.
    pub fn begin_restart(&mut self, epoch: LeaderEpoch) -> Result<(), ResponseError> {
        self.leader(epoch)?;
        self.copier.begin_cut();
        Ok(())
    }

    /// The change has ended, well or not. The records before the result are to be dropped, as the leader's
    /// have been. That takes a sync, which no fetch should wait for.
    pub fn on_changed(&mut self, driver: &mut impl Driver<W>) -> Option<Offset> {
        self.copier.on_changed(driver)
    }

    /// The records before `start` are dropped, or could not be. Returns a later start, if one has come.
    pub fn on_trimmed(&mut self, start: Offset) -> Option<Offset> {
        self.copier.on_trimmed(start)
    }

    /// Whether [`Machine::review`] can do anything before the next assignment.
    pub fn needs_review(&self) -> bool {
        match &self.role {
            Role::Leading(leader) => !leader.followers().is_empty(),
            Role::Waiting(_) => true,
            Role::Idle | Role::Following(_) => false,
        }
    }

    /// Whether reviews can be rare until its log grows or a follower fetches. They then only keep the
    /// floor up to date.
    pub fn is_settled(&self, log: &impl Log) -> bool {
        match &self.role {
            Role::Leading(leader) => leader.followers().are_settled(log.bounds().end),
            Role::Waiting(_) => false,
            Role::Idle | Role::Following(_) => true,
        }
    }

    /// Call it every so often. A follower that has not caught up for `max_lag` is to leave the ISR.
    pub fn review(
        &mut self,
        now: Duration,
        max_lag: Duration,
        image: &Image,
        driver: &mut impl Driver<W>,
    ) -> Option<Finding> {
        match &mut self.role {
            Role::Leading(leader) => {
                leader.review(now, max_lag, image, driver).map(Finding::Proposal)
            }
            // A log that is being cut would be elected for records that it is about to lose.
            Role::Waiting(epoch) if !self.copier.is_changing() => Some(Finding::End(LogEnd {
                seen_in: epoch.0,
                last_epoch: driver.last_epoch().map(|it| it.0),
                offset: driver.bounds().end.0,
            })),
            _ => None,
        }
    }
}
