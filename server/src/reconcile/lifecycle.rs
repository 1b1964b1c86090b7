//! What a shard does for the reconciler: opens its logs, reconfigures them, and closes them.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use tailrace_engine::local::{Commit, ShardLog, Tiered};
use tailrace_engine::{Error, Result};
use tailrace_metadata::PartitionKey;

use crate::catalog::{Place, TopicEntry};
use crate::log_dirs::partition_dirs;
use crate::replica::Replica;
use crate::shard::Shard;

/// How many logs one shard opens or closes at once.
const LOGS_AT_ONCE: usize = 8;

/// What an empty log takes: a directory and two small files.
const NEW_LOG_BYTES: u64 = 3 * 4096;

/// A log that should be open, with its topic's current settings.
pub struct Opening {
    pub topic: Arc<TopicEntry>,
    pub place: Place,
    /// `None` if no directory can be used for it.
    pub dir: Option<usize>,
    /// False if it is to have no role.
    pub takes_part: bool,
    pub tiered: Option<Tiered>,
}

/// Opens or reconfigures those of `logs` that this shard owns. Returns the ones that would not open.
pub(super) async fn open_logs(shard: Rc<Shard>, logs: Arc<[Opening]>) -> Vec<PartitionKey> {
    let own = logs.iter().filter(|it| it.place.shard == shard.id());
    let opening = own.map(async |Opening { topic, place, dir, takes_part, tiered }| {
        let hosted = match *dir {
            None => None,
            Some(dir) => match open_log(&shard, topic, *place, dir).await {
                Ok(replica) => Some(replica),
                Err(Error::Offline(_) | Error::DiskFull(_)) => None,
                Err(error) => {
                    let name = partition_dirs::name(&topic.meta.name, place.key.index);
                    tracing::error!("partition {name} is unavailable: {error}");
                    None
                }
            },
        };
        let failed = hosted.is_none().then_some(place.key);
        shard.replicas.insert(*place, hosted.clone());
        if let Some(replica) = &hosted {
            replica.log.set_tiered(*tiered);
            let meta = topic.meta.partition(place.key.index).filter(|_| *takes_part);
            shard.roles.assign((place.key, replica), topic, meta).await;
        }
        // One change of a broker's setting can reach every log.
        tokio::task::coop::consume_budget().await;
        failed
    });
    stream::iter(opening)
        .buffer_unordered(LOGS_AT_ONCE)
        .filter_map(std::future::ready)
        .collect()
        .await
}

async fn open_log(
    shard: &Shard,
    topic: &TopicEntry,
    place: Place,
    dir: usize,
) -> Result<Rc<Replica>> {
    if let Ok(replica) = shard.replicas.get(place.key) {
        replica.log.reconfigure(topic.log.clone());
        return Ok(replica);
    }
    let disk = &shard.dirs[dir].disk;
    // Here too, so that no log waits for a thread of a disk that hangs.
    disk.check()?;
    let (meta, uses_reserve) = (topic.meta.clone(), topic.log.uses_reserve);
    let name = partition_dirs::name(&meta.name, place.key.index);
    let claim = shard.dirs[dir].run(move |disk, root| {
        if !root.join(partition_dirs::name(&meta.name, place.key.index)).exists() {
            disk.admit_blocking(NEW_LOG_BYTES, uses_reserve)?;
        }
        partition_dirs::claim(disk, root, &meta.name, place.key)
    });
    let path = claim.await?;
    let is_only = topic.meta.partition(place.key.index).is_some_and(|it| it.replicas.len() == 1);
    let commit = if is_only { Commit::OnAppend } else { Commit::ByCaller };
    let log = ShardLog::open(&shard.logs, disk, &path, topic.log.clone(), commit).await?;
    Ok(Rc::new(Replica::new(shard.replication.node, place.key, log, name, dir)))
}

/// Tells those of the logs that this shard owns what the remote store has of them.
pub(super) async fn set_tiered(shard: Rc<Shard>, changes: Arc<[(PartitionKey, Option<Tiered>)]>) {
    for &(key, tiered) in changes.iter() {
        shard.replicas.get(key).iter().for_each(|it| it.log.set_tiered(tiered));
        tokio::task::coop::consume_budget().await;
    }
}

/// Closes those of `keys` that this shard owns, whose files are about to be deleted.
pub(super) async fn discard_logs(shard: Rc<Shard>, keys: Arc<[PartitionKey]>) {
    for key in keys.iter() {
        let Some(replica) = shard.replicas.remove(*key) else { continue };
        shard.roles.dismiss(*key, &replica);
        replica.log.discard().await;
    }
}

/// Syncs and closes every log, and then removes the journals. Returns the first failure.
pub(super) async fn close_logs(shard: Rc<Shard>) -> Result<()> {
    shard.roles.stop();
    let closing = shard.replicas.remove_all().map(async |it| {
        it.resign();
        it.log.close().await
    });
    let closed = stream::iter(closing)
        .buffer_unordered(LOGS_AT_ONCE)
        .fold(Ok(()), async |all: Result<()>, one| all.and(one))
        .await;
    // Even after a failure, which leaves the other directories sound.
    closed.and(shard.logs.close_journals().await)
}
