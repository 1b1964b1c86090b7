//! [`StateMachine`]: what a coordinator gives the runner, and all the ways in which coordinators differ.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tailrace_engine::{Batch, BatchError};
use tailrace_runtime::Backoff;
use tokio::task::JoinSet;

use crate::host::LedPartition;

/// All that a state machine is told of the world, for one step.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// For deadlines. It starts with the runner, and never jumps.
    pub now_ms: i64,
    /// For what is stored.
    pub wall_ms: i64,
    /// How far that may be ahead.
    pub doubt_ms: i64,
    /// The most that the records of one batch may take.
    pub max_write_bytes: usize,
    /// How much more may be kept in memory.
    pub room_bytes: usize,
}

impl Context {
    /// A time that has surely come, for what is deleted.
    pub fn sure_ms(&self) -> i64 {
        self.wall_ms - self.doubt_ms
    }
}

/// Tasks that act on what has been committed. Each ends in a change, which goes first in the next
/// step. They are cancelled with their state machine.
pub type FollowUps<M> = JoinSet<Box<dyn FnOnce(&mut M) + Send>>;

/// The state of one partition of an internal topic. It waits for nothing and reads no clock.
///
/// A step is `begin`, some jobs, `tick`, `take_batches`, and once those are committed, `committed`
/// and `follow_up`. A machine changes at once, so after a failed write it is ahead of its log. Then
/// it is closed, and the log is loaded into another.
pub trait StateMachine: Sized + Send + 'static {
    const TOPIC: &str;

    /// What it keeps in memory, for a warning.
    const CONTENTS: &str;

    /// The pauses before a load that follows a failure. No request is served during one.
    const BACKOFF: Backoff;

    /// Whether it carries on if a write that has timed out is committed after all.
    const OUTLASTS_SLOW_WRITE: bool;

    /// Its settings, and whatever must outlive a load. Each runner has a copy.
    type Setup: Clone + Send + Sync;

    /// What has been read of the log so far.
    type Replay: Default + Send;

    /// Takes the log's next batch. Compaction may have left a gap before it, or emptied it. An error
    /// fails the load. Its records are input, so nothing is asserted of them.
    fn replay(replay: &mut Self::Replay, batch: Batch<'_>) -> Result<(), BatchError>;

    fn open(
        setup: &Self::Setup,
        led: &LedPartition,
        replay: Self::Replay,
        context: Context,
    ) -> Self;

    fn begin(&mut self, context: Context);

    /// Acts on the deadlines that have passed.
    fn tick(&mut self);

    /// How long it may go without a step, if there is a limit.
    fn sleep_ms(&self, context: Context) -> Option<i64>;

    /// An estimate of the memory that it holds.
    fn size_bytes(&self) -> usize;

    /// For each of its ids, the bytes of the texts that a listing shows.
    fn listed_bytes(&self) -> impl Iterator<Item = usize>;

    /// The records of every change since the last call.
    fn take_batches(&mut self) -> Result<Vec<Bytes>, BatchError>;

    /// Answers the requests that it has kept itself, and that this step has decided.
    fn committed(&mut self) {}

    /// Starts what has to follow a commit. It is also called after a load.
    fn follow_up(&mut self, _tasks: &mut FollowUps<Self>) {}

    /// Answers every request that it has kept itself with `code`. It takes no step after this.
    fn refuse_waiting(&mut self, _code: ResponseError) {}

    /// Leaves what the next machine cannot learn from the log.
    fn close(self, _setup: &mut Self::Setup) {}
}
