//! One open log, and the state machine that says what happens to it.
//!
//! Every rule is in [`tailrace_metadata::replica`], where the simulation runs it too. This carries out
//! the actions that take no time, and `replication` those that take a disk.

use std::cell::RefCell;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use tailrace_engine::local::{Bounds, ShardLog, Tiered};
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::replica::{
    self, Action, Compacted, FetchClass, Leader, Machine, News, Origin,
};
use tailrace_metadata::{NodeId, PartitionKey};
use tokio::sync::{Notify, oneshot};

pub struct Replica {
    pub log: Rc<ShardLog>,
    /// As its directory is named.
    pub name: String,
    /// The index of the directory that holds it.
    pub dir: usize,
    /// Borrowed while the log tells its watchers, which therefore must not come here.
    machine: RefCell<Machine<Waiter>>,
    /// Rung when a follower's change to the log has ended.
    changed: Notify,
}

pub struct Waiter(oneshot::Sender<Result<(), ResponseError>>);

/// The log, as the machine sees it during one event.
pub struct Driver<'a> {
    log: &'a ShardLog,
    tell: &'a dyn Fn(News),
}

impl Replica {
    pub fn new(
        node: NodeId,
        key: PartitionKey,
        log: Rc<ShardLog>,
        name: String,
        dir: usize,
    ) -> Replica {
        let mut machine = Machine::new(node, key);
        // At once, or a pass could drop a tombstone that another replica lacks.
        machine.resign(&mut Driver { log: &log, tell: &|_| () });
        Replica { log, name, dir, machine: machine.into(), changed: Notify::new() }
    }

    /// Asks something of the machine.
    pub fn look<T>(&self, look: impl FnOnce(&Machine<Waiter>, &Driver) -> T) -> T {
        look(&self.machine.borrow(), &Driver { log: &self.log, tell: &|_| () })
    }

    /// Gives the machine an event that may bring news.
    pub fn drive_telling<T>(
        &self,
        tell: impl Fn(News),
        event: impl FnOnce(&mut Machine<Waiter>, &mut Driver) -> T,
    ) -> T {
        event(&mut self.machine.borrow_mut(), &mut Driver { log: &self.log, tell: &tell })
    }

    /// Gives the machine any other event.
    pub fn drive<T>(&self, event: impl FnOnce(&mut Machine<Waiter>, &mut Driver) -> T) -> T {
        self.drive_telling(|news| unreachable!("nobody listens for {news:?}"), event)
    }

    /// Looks at the leader, if it leads in `epoch`.
    pub fn leading<T>(
        &self,
        epoch: LeaderEpoch,
        look: impl FnOnce(&Leader<Waiter>) -> T,
    ) -> Result<T, ResponseError> {
        self.machine.borrow().leader(epoch).map(look)
    }

    /// Fails unless it leads in `epoch`, or follows in it as a member of the ISR.
    pub fn check_readable(&self, epoch: LeaderEpoch) -> Result<(), ResponseError> {
        match self.origin() {
            Some(origin) if (origin.epoch, origin.class) == (epoch, FetchClass::InSync) => Ok(()),
            _ => self.leading(epoch, |_| ()),
        }
    }

    pub fn origin(&self) -> Option<Origin> {
        self.machine.borrow().origin()
    }

    pub fn resign(&self) {
        self.drive(|machine, log| machine.resign(log));
    }

    /// Waits until all before `offset`, which the log has reached, is committed in `epoch`.
    pub async fn committed(&self, epoch: LeaderEpoch, offset: Offset) -> Result<(), ResponseError> {
        let mut answer = None;
        let waiter = || {
            let (sender, receiver) = oneshot::channel();
            answer = Some(receiver);
            Waiter(sender)
        };
        self.drive(|machine, log| machine.leader_mut(epoch)?.await_commit(offset, log, waiter))?;
        match answer {
            Some(answer) => answer.await.unwrap_or(Err(ResponseError::NotLeaderOrFollower)),
            None => Ok(()),
        }
    }

    /// See [`Machine::on_changed`].
    pub fn end_change(&self) -> Option<Offset> {
        self.changed.notify_waiters();
        self.drive(|machine, log| machine.on_changed(log))
    }

    pub async fn await_change(&self) {
        while self.look(|machine, _| machine.is_changing()) {
            self.changed.notified().await;
        }
    }
}

impl replica::Waiter for Waiter {
    fn has_given_up(&self) -> bool {
        self.0.is_closed()
    }
}

impl replica::Log for Driver<'_> {
    fn bounds(&self) -> Bounds {
        self.log.bounds()
    }

    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.log.epoch_at(offset)
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.log.end_of_epoch(epoch)
    }

    fn tiered(&self) -> Option<Tiered> {
        self.log.tiered()
    }

    fn compacted(&self) -> Compacted {
        let wanted = self.log.held_tombstone().map_or(Offset(0), Offset::next);
        Compacted { to: self.log.compacted_to(), wanted, dropped_below: self.log.dropped_below() }
    }

    fn is_damaged(&self) -> bool {
        !self.log.holes().is_empty()
    }
}

impl replica::Driver<Waiter> for Driver<'_> {
    fn act(&mut self, action: Action<Waiter>) {
        match action {
            Action::BeginEpoch(epoch) => self.log.begin_epoch(epoch),
            Action::SetCommit(commit) => self.log.set_commit(commit),
            Action::CommitThrough(offset) => self.log.commit_through(offset),
            Action::SetFloor(floor) => {
                self.log.keep_tombstones_from(floor.kept_from);
                self.log.want_compacted_to(floor.wanted);
                self.log.note_dropped_below(floor.dropped_below);
            }
            Action::WakeReaders => self.log.wake_watchers(),
            Action::Answer(Waiter(sender), outcome) => _ = sender.send(outcome),
            Action::Tell(news) => (self.tell)(news),
        }
    }
}
