//! Puts a [`GroupTable`] on the runner, and keeps the joins and syncs that wait for a later step.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use kafka_protocol::ResponseError;
use tailrace_config::GroupConfig;
use tailrace_engine::{Batch, BatchError};
use tailrace_metadata::Image;
use tailrace_runtime::Backoff;
use tokio::sync::oneshot;

use super::bindings::Bindings;
use super::model::{Join, JoinResult, SyncRequest, SyncResult};
use super::replay::Replay;
use super::share::StateWork;
use super::step::{Step, Ticket};
use super::table::GroupTable;
use crate::codec::Text;
use crate::host::LedPartition;
use crate::machine::{Context, FollowUps, StateMachine};

pub const TOPIC: &str = "__consumer_offsets";

/// Gives something as it is at this moment.
pub type Newest<T> = Arc<dyn Fn() -> T + Send + Sync>;

/// Makes one attempt, of bounded length, at what a group needs. True if all of it is done.
/// The number is the leader epoch of the group's coordinator.
pub type StateWorker = Arc<dyn Fn(Text, StateWork, i32) -> BoxFuture<'static, bool> + Send + Sync>;

#[derive(Clone)]
pub struct Setup {
    pub image: Newest<Arc<Image>>,
    /// It changes only with the image.
    pub config: Newest<GroupConfig>,
    pub state_worker: StateWorker,
    /// Those of the last table.
    pub bindings: Bindings,
}

pub struct GroupMachine {
    pub(super) table: GroupTable,
    pub(super) step: Step,
    image: Newest<Arc<Image>>,
    config: Newest<GroupConfig>,
    state_worker: StateWorker,
    seen_version: Option<u64>,
    leader_epoch: i32,
    joining: Waiting<JoinResult>,
    syncing: Waiting<SyncResult>,
}

/// The callers of one kind of request, by ticket.
struct Waiting<T> {
    callers: HashMap<Ticket, oneshot::Sender<T>>,
    tickets_issued: u64,
}

impl<T> Waiting<T> {
    fn new() -> Waiting<T> {
        Waiting { callers: HashMap::new(), tickets_issued: 0 }
    }

    fn add(&mut self) -> (Ticket, oneshot::Receiver<T>) {
        let (caller, answer) = oneshot::channel();
        self.tickets_issued += 1;
        self.callers.insert(Ticket(self.tickets_issued), caller);
        (Ticket(self.tickets_issued), answer)
    }

    fn answer(&mut self, answers: &mut Vec<(Ticket, T)>) {
        for (ticket, answer) in answers.drain(..) {
            let _ = self.callers.remove(&ticket).expect("a ticket has one answer").send(answer);
        }
    }

    fn answer_all(&mut self, answer: impl Fn() -> T) {
        self.callers.drain().for_each(|(_, caller)| _ = caller.send(answer()));
    }
}

impl GroupMachine {
    pub(super) fn join(&mut self, id: &str, join: &Join) -> oneshot::Receiver<JoinResult> {
        let (ticket, answer) = self.joining.add();
        self.table.join(id, join, ticket, &mut self.step);
        answer
    }

    pub(super) fn sync(&mut self, id: &str, sync: &SyncRequest) -> oneshot::Receiver<SyncResult> {
        let (ticket, answer) = self.syncing.add();
        self.table.sync(id, sync, ticket, &mut self.step);
        answer
    }
}

impl StateMachine for GroupMachine {
    const TOPIC: &str = TOPIC;
    const CONTENTS: &str = "groups and offsets";
    /// It is short at first because a full disk fails every commit, and the other requests must go on.
    const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
    /// Its members have been told to try again, and it would take them to be waiting still.
    const OUTLASTS_SLOW_WRITE: bool = false;

    type Setup = Setup;
    type Replay = Replay;

    fn replay(replay: &mut Replay, batch: Batch<'_>) -> Result<(), BatchError> {
        replay.take(batch)
    }

    fn open(setup: &Setup, led: &LedPartition, replay: Replay, context: Context) -> GroupMachine {
        if let Some((count, offset, flaw)) = replay.skipped {
            let partition = led.key.index;
            tracing::warn!(
                "skipped {count} record(s) of {TOPIC}-{partition}, first at offset {offset}: {flaw}"
            );
        }
        let mut step = Step::new((setup.config)(), (setup.image)(), context);
        GroupMachine {
            table: GroupTable::open(replay, &setup.bindings, &mut step),
            step,
            image: setup.image.clone(),
            config: setup.config.clone(),
            state_worker: setup.state_worker.clone(),
            seen_version: None,
            leader_epoch: led.epoch.0,
            joining: Waiting::new(),
            syncing: Waiting::new(),
        }
    }

    fn begin(&mut self, context: Context) {
        self.step.context = context;
        let image = (self.image)();
        let version = image.version();
        if self.seen_version.replace(version) != Some(version) {
            (self.step.image, self.step.config) = (image, (self.config)());
            self.table.see_topics(&mut self.step);
        }
    }

    fn tick(&mut self) {
        self.table.tick(&mut self.step);
    }

    fn sleep_ms(&self, context: Context) -> Option<i64> {
        Some(self.table.wake_ms()? - context.now_ms)
    }

    fn size_bytes(&self) -> usize {
        self.table.size_bytes()
    }

    fn listed_bytes(&self) -> impl Iterator<Item = usize> {
        self.table.list().map(|it| it.id.len() + it.protocol_type.as_deref().map_or(0, str::len))
    }

    fn take_batches(&mut self) -> Result<Vec<Bytes>, BatchError> {
        self.step.take_batches()
    }

    fn committed(&mut self) {
        assert!(self.step.is_written(), "answers would leave before their records are written");
        self.table.confirm();
        self.joining.answer(&mut self.step.joins);
        self.syncing.answer(&mut self.step.syncs);
    }

    fn follow_up(&mut self, tasks: &mut FollowUps<Self>) {
        for (id, work) in self.step.state_work.drain(..) {
            let attempt = (self.state_worker)(id.clone(), work.clone(), self.leader_epoch);
            tasks.spawn(async move {
                let has_succeeded = attempt.await;
                Box::new(move |machine: &mut GroupMachine| {
                    machine.table.end_state_work(&id, &work, has_succeeded, &mut machine.step)
                }) as _
            });
        }
    }

    fn refuse_waiting(&mut self, code: ResponseError) {
        self.joining.answer_all(|| Err(code.into()));
        self.syncing.answer_all(|| Err(code));
    }

    fn close(self, setup: &mut Setup) {
        setup.bindings = self.table.close();
    }
}
