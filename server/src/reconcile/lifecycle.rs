//! What a shard does for the reconciler: opens its logs, reconfigures them, and closes them.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::stream::{self, StreamExt};
use tailrace_engine::local::{Commit, ShardLog, Tiered};
use tailrace_engine::{Error, Result};
use tailrace_metadata::{Ailment, PartitionKey};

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

/// Why a log is not as its [`Opening`] says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setback {
    /// It would not open.
    Failed,
    /// Its disk hangs, and it is not open yet.
    Unopened,
    /// Its disk hangs, and it has yet to take its role.
    Unassigned,
}

/// Opens or reconfigures those of `logs` that this shard owns.
pub(super) async fn open_logs(
    shard: Rc<Shard>,
    logs: Arc<[Opening]>,
) -> Vec<(PartitionKey, Setback)> {
    let own = (0..logs.len()).filter(|&at| logs[at].place.shard == shard.id());
    let opening = own.map(async |at| {
        // One change of a broker's setting can reach every log.
        tokio::task::coop::consume_budget().await;
        let Opening { place, dir, .. } = logs[at];
        let is_open = || shard.replicas.get(place.key).is_ok();
        let Some(dir) = dir else {
            shard.replicas.insert(place, None);
            return Some((place.key, Setback::Failed));
        };
        let is_held_up = shard.overdue.dir_of(place.key).is_some()
            || !is_open() && shard.dirs[dir].is_discarding();
        if !is_held_up {
            let (owner, logs) = (shard.clone(), logs.clone());
            let work = async move { host(&owner, &logs[at], dir).await };
            if let Some(is_hosted) =
                shard.overdue.run(place.key, (dir, &shard.dirs[dir]), work).await
            {
                return (!is_hosted).then_some((place.key, Setback::Failed));
            }
        }
        if !is_open() {
            shard.replicas.insert(place, None);
        }
        Some((place.key, if is_open() { Setback::Unassigned } else { Setback::Unopened }))
    });
    stream::iter(opening)
        .buffer_unordered(LOGS_AT_ONCE)
        .filter_map(std::future::ready)
        .collect()
        .await
}

/// Returns whether the log is open.
async fn host(shard: &Shard, opening: &Opening, dir: usize) -> bool {
    let Opening { topic, place, takes_part, tiered, .. } = opening;
    let hosted = match open_log(shard, topic, *place, dir).await {
        Ok(replica) => Some(replica),
        Err(Error::Offline(_) | Error::DiskFull(_)) => None,
        Err(error) => {
            let name = partition_dirs::name(&topic.meta.name, place.key.index);
            tracing::error!("partition {name} is unavailable: {error}");
            None
        }
    };
    shard.replicas.insert(*place, hosted.clone());
    let Some(replica) = hosted else { return false };
    let meta = topic.meta.partition(place.key.index).filter(|_| *takes_part);
    let leads = meta.is_some_and(|it| it.leader == Some(shard.replication.node));
    replica.log.set_tiered(*tiered);
    replica.log.set_decides_start(leads);
    if !leads && shard.dirs[dir].ailment() == Some(Ailment::Hung) {
        // Its producers can go to the new leader.
        replica.log.refuse_waiting();
    }
    shard.roles.assign((place.key, &replica), topic, meta).await;
    true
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
    for &key in keys.iter() {
        let open_in = || shard.replicas.get(key).ok().map(|it| it.dir);
        let Some(dir) = shard.overdue.dir_of(key).or_else(open_in) else {
            shard.replicas.remove(key);
            continue;
        };
        let (owner, discarding) = (shard.clone(), shard.dirs[dir].begin_discard());
        let discard = async move {
            let _discarding = discarding;
            if let Some(replica) = owner.replicas.remove(key) {
                owner.roles.dismiss(key, &replica);
                replica.log.discard().await;
            }
        };
        shard.overdue.run(key, (dir, &shard.dirs[dir]), discard).await;
    }
}

/// Syncs and closes every log, and then removes the journals. Returns the first failure.
pub(super) async fn close_logs(shard: Rc<Shard>) -> Result<()> {
    shard.overdue.finish().await;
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
