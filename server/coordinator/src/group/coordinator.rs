//! [`Coordinator`]: takes each request about a group to the runner that has it.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{
    self, CoordinatorNotAvailable, NotCoordinator, NotLeaderOrFollower,
};
use tailrace_config::{Settings, keys};
use tailrace_metadata::{NewTopic, Refusal, TopicId};
use tokio::time::{sleep, timeout};

use super::bindings::Bindings;
use super::consumer::{ConsumerHeartbeat, HeartbeatAnswer, Matcher, MayDescribe, Progress};
use super::machine::{GroupMachine, Setup, StateWorker, TOPIC};
use super::model::{Join, JoinResult, Listing, SyncRequest, SyncResult};
use super::step::Step;
use super::table::GroupTable;
use crate::codec::Text;
use crate::host::Host;
use crate::runner::Limits;
use crate::runtime::CoordinatorRuntime;
use crate::txn::Ending;

/// Groups may hold this much memory, or a quarter of `tailrace.memory.bytes` if that is more.
const MIN_MEMORY_BYTES: usize = 256 << 20;

/// How long a request waits for a share group's states to be deleted, and how often it looks.
const STATES_WITHIN: Duration = Duration::from_secs(10);
const STATES_RECHECK: Duration = Duration::from_millis(20);

pub type Coordinator = CoordinatorRuntime<GroupMachine>;

impl Coordinator {
    pub fn start(
        settings: &Settings,
        host: Arc<dyn Host>,
        state_worker: StateWorker,
    ) -> Arc<Coordinator> {
        let config = settings.broker().groups.clone();
        let configs =
            [(keys::SEGMENT_BYTES.name().into(), config.offsets_segment_bytes.to_string())];
        let topic = NewTopic {
            name: TOPIC.to_owned(),
            partitions: config.offsets_partitions,
            replication_factor: config.offsets_replication_factor,
            assignments: Vec::new(),
            configs: configs.into(),
        };
        let share_bytes = settings.broker().memory_bytes.map_or(0, |it| (it / 4) as usize);
        let limits = Limits::new(config.commit_timeout, share_bytes.max(MIN_MEMORY_BYTES));
        let (for_image, for_config) = (host.clone(), host.clone());
        let setup = Setup {
            image: Arc::new(move || for_image.image()),
            config: Arc::new(move || for_config.settings().groups()),
            state_worker,
            bindings: Bindings::new(),
        };
        Coordinator::new(topic, limits, host, setup)
    }

    /// Writes a transaction's marker to a partition, and so decides the offsets that it staged there.
    pub async fn end_transaction(&self, index: i32, ending: Ending) -> Result<(), ResponseError> {
        let ended =
            self.call_partition(index, move |it| it.table.end_transaction(ending, &mut it.step));
        ended.await.map_err(|code| if code == NotCoordinator { NotLeaderOrFollower } else { code })
    }

    /// Runs `work` on the table that holds group `id`, and returns once all that it saw is committed.
    pub async fn call<T: Send + 'static>(
        &self,
        id: &str,
        work: impl FnOnce(&mut GroupTable, &str, &mut Step) -> Result<T, ResponseError> + Send + 'static,
    ) -> Result<T, ResponseError> {
        let partition = self.partition_of(id)?;
        let id = Text::from(id);
        self.call_partition(partition, move |it| work(&mut it.table, &id, &mut it.step)).await
    }

    /// Returns when the rebalance has gathered its members.
    pub async fn join(&self, id: Text, join: Join) -> JoinResult {
        let answer =
            self.call_partition(self.partition_of(&id)?, move |it| Ok(it.join(&id, &join)));
        answer.await?.await.map_err(|_| NotCoordinator)?
    }

    /// Returns when the leader's assignment is committed.
    pub async fn sync(&self, id: Text, sync: SyncRequest) -> SyncResult {
        let answer =
            self.call_partition(self.partition_of(&id)?, move |it| Ok(it.sync(&id, &sync)));
        answer.await?.await.map_err(|_| NotCoordinator)?
    }

    /// A regular expression is matched here, off the runner, against the topics that the sender may
    /// describe. The heartbeat then goes to its group a second time.
    pub async fn consumer_heartbeat(
        &self,
        id: &str,
        mut beat: ConsumerHeartbeat,
        matcher: &Matcher,
        may_describe: MayDescribe,
    ) -> Result<HeartbeatAnswer, Refusal> {
        for _ in 0..2 {
            let sent = beat.clone();
            let progress =
                self.call(id, move |table, id, step| Ok(table.consumer_heartbeat(id, &sent, step)));
            let unmatched = match progress.await.map_err(bare)?? {
                Progress::Answered(answer) => return Ok(answer),
                Progress::Unmatched(unmatched) => unmatched,
            };
            beat.may_rematch = false;
            // After a failure the group keeps its topics, and notes the attempt, so that only this
            // member tries again.
            let matched = matcher.run(&unmatched, may_describe.clone()).await;
            let matches = matched.or_else(|refusal| unmatched.old_matches.ok_or(refusal))?;
            beat.matches = Some((unmatched.pattern, matches));
        }
        // Another request of the same member has changed its expression meanwhile.
        Err(bare(ResponseError::CoordinatorLoadInProgress))
    }

    /// Deletes an empty share group's states in these topics, or in all, and returns those in which it
    /// had any. If it gives up waiting, the group goes on deleting them.
    pub async fn delete_states(
        &self,
        id: &str,
        topics: Option<Vec<TopicId>>,
    ) -> Result<Vec<TopicId>, Refusal> {
        let begun =
            self.call(id, |table, id, step| Ok(table.begin_deleting_states(id, topics, step)));
        let topics = begun.await.map_err(bare)??;
        self.await_states(id).await.map(|()| topics).map_err(bare)
    }

    /// Waits until a share group has no state left to make or to delete.
    pub async fn await_states(&self, id: &str) -> Result<(), ResponseError> {
        let settled = async {
            while !self.call(id, |table, id, _| Ok(table.are_states_settled(id))).await? {
                sleep(STATES_RECHECK).await;
            }
            Ok(())
        };
        timeout(STATES_WITHIN, settled).await.unwrap_or(Err(CoordinatorNotAvailable))
    }

    /// Deletes a group of any kind that has no members.
    pub async fn delete(&self, id: &str) -> Result<(), ResponseError> {
        match self.delete_states(id, None).await.map_err(|refusal| refusal.code) {
            Ok(_) | Err(ResponseError::GroupIdNotFound) => {}
            Err(code) => return Err(code),
        }
        self.call(id, |table, id, step| table.delete(id, step)).await
    }

    /// The groups that this broker coordinates.
    pub async fn list(&self) -> Result<Vec<Listing>, ResponseError> {
        let mut all = Vec::new();
        for answer in self.inspect_each(|machine| Vec::from_iter(machine.table.list())).await {
            match answer {
                Ok(listed) => all.extend(listed),
                Err(NotCoordinator) => return Err(CoordinatorNotAvailable),
                Err(code) => return Err(code),
            }
        }
        all.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        Ok(all)
    }
}

fn bare(code: ResponseError) -> Refusal {
    Refusal::new(code, "")
}
