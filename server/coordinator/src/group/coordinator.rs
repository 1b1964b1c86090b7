//! [`Coordinator`]: keeps a runner for each partition that this broker leads, and takes requests to them.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use kafka_protocol::ResponseError::{
    self, CoordinatorNotAvailable, NotCoordinator, NotLeaderOrFollower,
};
use tailrace_config::Settings;
use tailrace_config::keys;
use tailrace_engine::Offset;
use tailrace_engine::batch::Marker;

use super::desk::{self, Desk};
use super::model::{Join, JoinResult, Listing, SyncRequest, SyncResult, Text};
use super::runner::{Host, Memory, Metadata, Runner};
use super::step::{Rules, Step};
use super::table::GroupTable;
use crate::host::{self, StateLog};
use crate::job::submit;
use crate::runtime::{Posts, Stock};

pub const TOPIC: &str = "__consumer_offsets";

/// Groups may hold this much memory, or a quarter of `tailrace.memory.bytes` if that is more.
const MIN_MEMORY_BYTES: usize = 256 << 20;

/// This broker's group coordinator. Its methods run on the control runtime.
#[derive(Clone)]
pub struct Coordinator(Arc<Posts<Desk>>);

impl Coordinator {
    pub fn start(settings: &Settings, host: Arc<dyn host::Host>) -> Coordinator {
        let config = &settings.broker().groups;
        let share_bytes = settings.broker().memory_bytes.map_or(0, |it| (it / 4) as usize);
        let limit_bytes = share_bytes.max(MIN_MEMORY_BYTES);
        let memory = Arc::new(Memory { limit_bytes, used_bytes: 0.into() });
        let (rules, commit_timeout) = (Rules::from(config), config.commit_timeout);
        let stock = Stock {
            topic: TOPIC,
            partitions: config.offsets_partitions,
            replication_factor: config.offsets_replication_factor,
            configs: vec![(keys::SEGMENT_BYTES.name(), config.offsets_segment_bytes.to_string())],
            patience: commit_timeout,
        };
        Coordinator(Posts::start(stock, host.clone(), move |place, jobs| {
            let (host, partition) = (Led { log: place.log, host: host.clone() }, place.key.index);
            Box::pin(
                Runner { host, partition, rules, commit_timeout, memory: memory.clone(), jobs }
                    .run(),
            )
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
        let end = desk::call(move |table, step| table.end_transaction(marker, raises_epoch, step));
        let ended = async { submit(self.0.queue(partition)?, end).await? }.await;
        ended.map_err(|code| if code == NotCoordinator { NotLeaderOrFollower } else { code })
    }

    /// Runs `work` on the table that holds group `id`, and returns once all that it saw is committed.
    pub async fn call<T: Send + 'static>(
        &self,
        id: &str,
        work: impl FnOnce(&mut GroupTable, &str, &mut Step) -> Result<T, ResponseError> + Send + 'static,
    ) -> Result<T, ResponseError> {
        let (queue, id) = (self.0.queue_for(id)?, Text::from(id));
        submit(queue, desk::call(move |table, step| work(table, &id, step))).await?
    }

    /// Returns when the rebalance has gathered its members.
    pub async fn join(&self, id: Text, join: Join) -> JoinResult {
        submit(self.0.queue_for(&id)?, desk::join(id, join)).await?
    }

    /// Returns when the leader's assignment is committed.
    pub async fn sync(&self, id: Text, sync: SyncRequest) -> SyncResult {
        submit(self.0.queue_for(&id)?, desk::sync(id, sync)).await?
    }

    /// The groups that this broker coordinates.
    pub async fn list(&self) -> Result<Vec<Listing>, ResponseError> {
        let ask = |(_, queue)| submit(queue, desk::call(|table, _| Ok(table.list())));
        let mut all = Vec::new();
        for answer in join_all(self.0.queues().into_iter().map(ask)).await {
            match answer.flatten() {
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
        let measure = |table: &GroupTable| {
            let listed = table.list();
            let size =
                |it: &Listing| it.id.len() + it.protocol_type.as_ref().map_or(0, |it| it.len());
            (listed.len(), listed.iter().map(size).sum::<usize>())
        };
        let each =
            join_all(self.partitions().into_iter().map(|it| self.inspect(it, measure))).await;
        each.into_iter()
            .flatten()
            .fold((0, 0), |sum, (count, bytes)| (sum.0 + count, sum.1 + bytes))
    }

    /// The partitions of `__consumer_offsets` that this broker leads.
    pub fn partitions(&self) -> Vec<i32> {
        self.0.queues().into_iter().map(|it| it.0).collect()
    }

    /// Runs `look` on the table of one of them.
    pub(super) async fn inspect<T: Send + 'static>(
        &self,
        partition: i32,
        look: impl FnOnce(&GroupTable) -> T + Send + 'static,
    ) -> Result<T, ResponseError> {
        submit(self.0.queue(partition)?, desk::call(|table, _| Ok(look(table)))).await?
    }
}

/// A partition that this broker leads.
struct Led {
    log: Box<dyn StateLog>,
    host: Arc<dyn host::Host>,
}

impl Host for Led {
    async fn append(&self, batches: Vec<Bytes>) -> Result<(), ResponseError> {
        self.log.append(batches).await
    }

    async fn read(&self, offset: Offset, max_bytes: usize) -> Result<Bytes, ResponseError> {
        self.log.read(offset, max_bytes).await
    }

    fn metadata(&self) -> Metadata {
        let image = self.host.image();
        Metadata {
            version: image.version(),
            max_batch_bytes: self.log.max_batch_bytes(),
            topic_ids: Box::new(move |name| image.topic(name).map(|it| it.id)),
        }
    }
}
