//! One open log and its part in its partition: leader, follower or neither.
//!
//! Every append names the epoch that it is for, and a role changes only once the log's queue is empty.
//! So no record of an old role lands after a new one has begun.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, NotEnoughReplicasAfterAppend, NotLeaderOrFollower};
use tailrace_engine::local::{Commit, ShardLog};
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::{LogEnd, NodeId, PartitionMeta};
use tokio::sync::{Mutex, oneshot};

use super::leadership::Leadership;

pub struct Replica {
    pub log: Rc<ShardLog>,
    /// As its directory is named.
    pub name: String,
    /// The index of the directory that holds it.
    pub dir: usize,
    role: RefCell<Role>,
    /// Held by a follower while it changes the log.
    pub busy: Mutex<()>,
    /// Set while a follower drops the records that its leader has: the start that it is to reach.
    pub trimming_to: Cell<Option<Offset>>,
}

enum Role {
    /// Between roles, or on a broker whose registration has been replaced.
    Idle,
    /// The partition has no leader in this epoch.
    Waiting(LeaderEpoch),
    Following(Origin),
    Leading(Box<Leading>),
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

struct Leading {
    epoch: LeaderEpoch,
    rules: Leadership,
    /// Who waits for the high watermark to reach which offset, lowest first.
    waiters: VecDeque<(Offset, Waiter)>,
}

type Waiter = oneshot::Sender<Result<(), ResponseError>>;

impl Replica {
    pub fn new(log: Rc<ShardLog>, name: String, dir: usize) -> Replica {
        let (role, busy) = (RefCell::new(Role::Idle), Mutex::new(()));
        Replica { log, name, dir, role, busy, trimming_to: Cell::new(None) }
    }

    /// Looks at the leader's rules, if it leads in `epoch`.
    pub fn leading<T>(
        &self,
        epoch: LeaderEpoch,
        look: impl FnOnce(&Leadership) -> T,
    ) -> Result<T, ResponseError> {
        match &*self.role.borrow() {
            Role::Leading(it) if it.epoch == epoch => Ok(look(&it.rules)),
            _ => Err(NotLeaderOrFollower),
        }
    }

    /// Changes the leader's rules, if it leads, and commits what they then allow.
    pub fn steer<T>(&self, change: impl FnOnce(&mut Leadership) -> T) -> Option<T> {
        let Role::Leading(leading) = &mut *self.role.borrow_mut() else { return None };
        let result = change(&mut leading.rules);
        match leading.rules.commit_limit() {
            Some(Offset(i64::MAX)) => self.log.set_commit(Commit::OnAppend),
            limit => {
                self.log.set_commit(Commit::ByCaller);
                limit.into_iter().for_each(|limit| self.log.commit_through(limit));
            }
        }
        let committed = self.log.bounds().high_watermark;
        while let Some((_, waiter)) = leading.waiters.pop_front_if(|it| it.0 <= committed) {
            let _ = waiter.send(Ok(()));
        }
        if !leading.rules.can_commit() {
            for (_, waiter) in leading.waiters.drain(..) {
                let _ = waiter.send(Err(NotEnoughReplicasAfterAppend));
            }
        }
        Some(result)
    }

    /// Waits until all before `offset`, which the log has reached, is committed in `epoch`.
    pub async fn committed(&self, epoch: LeaderEpoch, offset: Offset) -> Result<(), ResponseError> {
        let outcome = match &mut *self.role.borrow_mut() {
            Role::Leading(it) if it.epoch == epoch => {
                if self.log.bounds().high_watermark >= offset {
                    return Ok(());
                }
                if !it.rules.can_commit() {
                    return Err(NotEnoughReplicasAfterAppend);
                }
                while it.waiters.pop_front_if(|it| it.1.is_closed()).is_some() {}
                let (waiter, outcome) = oneshot::channel();
                it.waiters
                    .insert(it.waiters.partition_point(|it| it.0 <= offset), (offset, waiter));
                outcome
            }
            _ => return Err(NotLeaderOrFollower),
        };
        outcome.await.unwrap_or(Err(NotLeaderOrFollower))
    }

    pub fn origin(&self) -> Option<Origin> {
        match *self.role.borrow() {
            Role::Following(origin) => Some(origin),
            _ => None,
        }
    }

    /// The epoch of its last record.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        let bounds = self.log.bounds();
        self.log.epoch_at(Offset(bounds.end.0 - 1)).filter(|_| bounds.earliest < bounds.end)
    }

    /// What it holds, if its partition has no leader.
    pub fn end_for_election(&self) -> Option<LogEnd> {
        let Role::Waiting(epoch) = *self.role.borrow() else { return None };
        let (last_epoch, offset) = (self.last_epoch().map(|it| it.0), self.log.bounds().end.0);
        self.busy.try_lock().ok().map(|_| LogEnd { seen_in: epoch.0, last_epoch, offset })
    }

    /// Ends its role. Those who wait for it are told to look for the leader.
    pub fn resign(&self) {
        if let Role::Leading(_) = self.role.replace(Role::Idle) {
            self.log.set_commit(Commit::ByCaller);
            self.log.wake_watchers();
        }
    }

    /// Begins to lead, in a new epoch.
    pub async fn lead(
        &self,
        now: impl Fn() -> Duration,
        meta: &PartitionMeta,
        min_isr: Option<usize>,
    ) {
        self.resign();
        let _busy = self.busy.lock().await;
        self.log.drain_queue().await;
        let epoch = meta.leader_epoch;
        self.log.begin_epoch(epoch);
        let rules = Leadership::new(now(), meta, min_isr, self.log.bounds().end);
        self.role.replace(Role::Leading(Box::new(Leading { epoch, rules, waiters: [].into() })));
        self.steer(|_| ());
    }

    /// Follows `origin`, or with `None` waits for a leader after `epoch`.
    pub async fn follow(&self, epoch: LeaderEpoch, origin: Option<Origin>) {
        if matches!(*self.role.borrow(), Role::Idle | Role::Leading(_)) {
            self.resign();
            self.log.set_commit(Commit::ByCaller);
            self.log.drain_queue().await;
        }
        self.role.replace(origin.map_or(Role::Waiting(epoch), Role::Following));
    }
}
