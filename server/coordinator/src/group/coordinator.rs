//! [`Coordinator`]: takes each request about a group to the runner that has it.

use std::sync::Arc;

use kafka_protocol::ResponseError::{
    self, CoordinatorNotAvailable, NotCoordinator, NotLeaderOrFollower,
};
use tailrace_config::{Settings, keys};
use tailrace_engine::batch::Marker;

use super::bindings::Bindings;
use super::machine::{GroupMachine, NewestTopics, Setup, Topics};
use super::model::{Join, JoinResult, Listing, SyncRequest, SyncResult};
use super::step::{Rules, Step};
use super::table::GroupTable;
use crate::codec::Text;
use crate::host::Host;
use crate::runner::Limits;
use crate::runtime::{CoordinatorRuntime, InternalTopic};

/// Groups may hold this much memory, or a quarter of `tailrace.memory.bytes` if that is more.
const MIN_MEMORY_BYTES: usize = 256 << 20;

/// This broker's group coordinator. Its methods run on the control runtime.
#[derive(Clone)]
pub struct Coordinator(Arc<CoordinatorRuntime<GroupMachine>>);

impl Coordinator {
    pub fn start(settings: &Settings, host: Arc<dyn Host>) -> Coordinator {
        let config = &settings.broker().groups;
        let topic = InternalTopic {
            partitions: config.offsets_partitions,
            replication_factor: config.offsets_replication_factor,
            configs: vec![(keys::SEGMENT_BYTES.name(), config.offsets_segment_bytes.to_string())],
        };
        let share_bytes = settings.broker().memory_bytes.map_or(0, |it| (it / 4) as usize);
        let limits = Limits::new(config.commit_timeout, share_bytes.max(MIN_MEMORY_BYTES));
        let rules = Rules::from(config);
        let source = host.clone();
        let topics: NewestTopics = Arc::new(move || {
            let image = source.image();
            let version = image.version();
            Topics { version, ids: Box::new(move |name| image.topic(name).map(|it| it.id)) }
        });
        Coordinator(CoordinatorRuntime::start(topic, limits, host, move |led| Setup {
            partition: led.key.index,
            rules,
            topics: topics.clone(),
            bindings: Bindings::new(),
        }))
    }

    /// Answers every waiting request, and refuses later ones.
    pub async fn stop(&self) {
        self.0.stop().await;
    }

    /// Creates `__consumer_offsets` unless it exists, and waits until this broker has opened it.
    pub async fn ensure_topic(&self) -> Result<(), ResponseError> {
        self.0.ensure_topic().await
    }

    /// The partitions of `__consumer_offsets` that this broker leads.
    pub fn partitions(&self) -> Vec<i32> {
        self.0.partitions()
    }

    /// The partition that holds a group, once the topic exists.
    pub fn partition_of(&self, id: &str) -> Result<i32, ResponseError> {
        self.0.partition_of(id)
    }

    /// Writes a transaction's marker to a partition, and so decides the offsets that it staged there.
    pub async fn end_transaction(
        &self,
        partition: i32,
        marker: Marker,
        raises_epoch: bool,
    ) -> Result<(), ResponseError> {
        let ended = self.0.call(partition, move |machine| {
            machine.change(|table, step| table.end_transaction(marker, raises_epoch, step))
        });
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
        self.0.call(partition, move |it| it.change(|table, step| work(table, &id, step))).await
    }

    /// Runs `look` on the table of one partition.
    pub(super) async fn inspect<T: Send + 'static>(
        &self,
        partition: i32,
        look: impl FnOnce(&GroupTable) -> T + Send + 'static,
    ) -> Result<T, ResponseError> {
        self.0.call(partition, |machine| Ok(look(machine.table()))).await
    }

    /// Returns when the rebalance has gathered its members.
    pub async fn join(&self, id: Text, join: Join) -> JoinResult {
        self.0.submit(self.partition_of(&id)?, GroupMachine::join(id, join)).await?
    }

    /// Returns when the leader's assignment is committed.
    pub async fn sync(&self, id: Text, sync: SyncRequest) -> SyncResult {
        self.0.submit(self.partition_of(&id)?, GroupMachine::sync(id, sync)).await?
    }

    /// The groups that this broker coordinates.
    pub async fn list(&self) -> Result<Vec<Listing>, ResponseError> {
        let mut all = Vec::new();
        for answer in self.0.inspect_each(|machine| machine.table().list()).await {
            match answer {
                Ok(listed) => all.extend(listed),
                Err(NotCoordinator) => return Err(CoordinatorNotAvailable),
                Err(code) => return Err(code),
            }
        }
        all.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        Ok(all)
    }

    /// How many groups [`Coordinator::list`] would give, and the bytes of their texts.
    pub async fn extent(&self) -> (usize, usize) {
        let measure = |machine: &GroupMachine| {
            let listed = machine.table().list();
            let size = |it: &Listing| it.id.len() + it.protocol_type.as_deref().map_or(0, str::len);
            (listed.len(), listed.iter().map(size).sum())
        };
        self.0.extent(measure).await
    }
}
