//! Puts a [`GroupTable`] on the runner, and keeps the joins and syncs that wait for a later step.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tailrace_engine::{Batch, BatchError};
use tailrace_runtime::Backoff;
use tokio::sync::oneshot;

use super::bindings::{Bindings, TopicIds};
use super::model::{Join, JoinResult, SyncRequest, SyncResult};
use super::replay::Replay;
use super::step::{Rules, Step, Ticket};
use super::table::GroupTable;
use crate::codec::Text;
use crate::job::{Call, Job};
use crate::machine::{Context, StateMachine};

pub const TOPIC: &str = "__consumer_offsets";

/// The topics in one version of the cluster's metadata.
pub struct Topics {
    pub version: u64,
    pub ids: TopicIds,
}

pub type NewestTopics = Arc<dyn Fn() -> Topics + Send + Sync>;

pub struct Setup {
    pub partition: i32,
    pub rules: Rules,
    pub topics: NewestTopics,
    /// Those of the last table.
    pub bindings: Bindings,
}

pub struct GroupMachine {
    table: GroupTable,
    step: Step,
    topics: NewestTopics,
    seen_version: Option<u64>,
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

    fn add(&mut self, caller: oneshot::Sender<T>) -> Ticket {
        self.tickets_issued += 1;
        self.callers.insert(Ticket(self.tickets_issued), caller);
        Ticket(self.tickets_issued)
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
    pub fn table(&self) -> &GroupTable {
        &self.table
    }

    pub fn change<T>(&mut self, change: impl FnOnce(&mut GroupTable, &mut Step) -> T) -> T {
        change(&mut self.table, &mut self.step)
    }

    pub fn join(id: Text, join: Join) -> Call<GroupMachine, JoinResult> {
        let (caller, answer) = oneshot::channel();
        let job: Job<GroupMachine> = Box::new(move |served| match served {
            Ok((it, _)) => it.table.join(&id, &join, it.joining.add(caller), &mut it.step),
            Err(code) => _ = caller.send(Err(code.into())),
        });
        Call { job, answer }
    }

    pub fn sync(id: Text, sync: SyncRequest) -> Call<GroupMachine, SyncResult> {
        let (caller, answer) = oneshot::channel();
        let job: Job<GroupMachine> = Box::new(move |served| match served {
            Ok((it, _)) => it.table.sync(&id, &sync, it.syncing.add(caller), &mut it.step),
            Err(code) => _ = caller.send(Err(code)),
        });
        Call { job, answer }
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

    fn begin_replay(_: &Setup) -> Replay {
        Replay::default()
    }

    fn replay(replay: &mut Replay, batch: Batch<'_>) -> Result<(), BatchError> {
        replay.take(batch)
    }

    fn open(setup: &Setup, replay: Replay, context: Context) -> GroupMachine {
        if let Some((count, offset, flaw)) = replay.skipped {
            let partition = setup.partition;
            tracing::warn!(
                "skipped {count} record(s) of {TOPIC}-{partition}, first at offset {offset}: {flaw}"
            );
        }
        let mut step = Step::new(setup.rules);
        step.begin(context);
        GroupMachine {
            table: GroupTable::open(replay, (setup.topics)().ids, &setup.bindings, &mut step),
            step,
            topics: setup.topics.clone(),
            seen_version: None,
            joining: Waiting::new(),
            syncing: Waiting::new(),
        }
    }

    fn begin(&mut self, context: Context) {
        self.step.begin(context);
        let Topics { version, ids } = (self.topics)();
        if self.seen_version.replace(version) != Some(version) {
            self.table.see_topics(ids, &mut self.step);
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

    fn take_batches(&mut self) -> Result<Vec<Bytes>, BatchError> {
        self.step.take_batches()
    }

    fn committed(&mut self) {
        assert!(self.step.is_written(), "answers would leave before their records are written");
        self.table.confirm();
        self.joining.answer(&mut self.step.joins);
        self.syncing.answer(&mut self.step.syncs);
    }

    fn refuse_waiting(&mut self, code: ResponseError) {
        self.joining.answer_all(|| Err(code.into()));
        self.syncing.answer_all(|| Err(code));
    }

    fn close(self, setup: &mut Setup) {
        setup.bindings = self.table.close();
    }
}
