//! The directories' journals: replayed before anything else reads a directory, and then one for each shard.

use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use tailrace_engine::Error;
use tailrace_engine::format::journal::{self, OnDamage};
use tailrace_engine::local::{Budget, JournalConfig, JournalDir, JournalStats, LogContext};
use tailrace_metadata::{Image, NodeId, PartitionMeta};
use tailrace_quorum::{allow_journals, disallow_journals};
use tailrace_runtime::BlockingPool;

use super::dirs::{LogDir, LogDirs};

/// Unless their size is set, a directory's journals take at most one part in this many of its volume.
const VOLUME_PARTS: u64 = 32;

const MIN_SHARD_BYTES: u64 = 1 << 20;

/// The directories whose journals have been replayed.
pub struct Journals(Vec<Recovered>);

struct Recovered {
    path: Arc<Path>,
    dir: JournalDir,
    shard_bytes: u64,
}

/// One shard's journal in one directory.
#[derive(Clone)]
pub struct ShardJournal {
    pub dir: Arc<Path>,
    pub stats: Arc<JournalStats>,
}

/// Why a directory cannot be used, and the way out.
#[derive(Debug, thiserror::Error)]
#[error("cannot replay the journal in {}: {cause}; {}", dir.display(), way_out(dir, cause))]
pub struct Unreplayed {
    dir: Arc<Path>,
    cause: Error,
}

fn way_out(dir: &Path, cause: &Error) -> String {
    match cause {
        Error::Corrupt { .. } => format!(
            "restore what is damaged or missing, or to give those records up, run \
             `tailrace log replay {} --skip-damage` while the broker is stopped",
            dir.display()
        ),
        Error::NewerFormat { .. } => {
            "start the release that wrote it, and stop that cleanly".into()
        }
        _ => "it holds acknowledged records, so keep it, and repair the volume or free some space"
            .into(),
    }
}

impl Journals {
    /// A directory that cannot be replayed goes offline. If it is the only one, that is an error.
    /// With [`OnDamage::Skip`], what cannot be read is left to be copied from other brokers.
    pub async fn recover(
        dirs: &LogDirs,
        dir_bytes: Option<u64>,
        shard_count: usize,
        on_damage: OnDamage,
    ) -> Result<Journals, Unreplayed> {
        let online = Vec::from_iter(dirs.iter().filter(|dir| dir.is_online()));
        let replays = join_all(online.iter().map(|dir| replay(dir, &online, on_damage))).await;
        let mut recovered = Vec::new();
        for (dir, replayed) in online.into_iter().zip(replays) {
            let volume_bytes = dir.space().map_or(u64::MAX, |space| space.total_bytes);
            match replayed {
                Ok(journal_dir) => recovered.push(Recovered {
                    path: dir.path.clone(),
                    dir: journal_dir,
                    shard_bytes: shard_bytes(dir_bytes, volume_bytes, shard_count as u64),
                }),
                Err(failure) if dirs.len() == 1 => return Err(failure),
                Err(failure) => drop(dir.disk.take_offline(failure)),
            }
        }
        Ok(Journals(recovered))
    }

    /// A journal's records may go if every partition of `node` has gone on without it. While one counts
    /// on it, the other copies may be lost too, and only the operator can give records up.
    pub fn on_damage(image: &Image, node: NodeId) -> OnDamage {
        let all = image.topics().flat_map(|topic| topic.keyed());
        let mut own = all.filter(|(_, it)| it.replicas.contains(&node)).peekable();
        let has_any = own.peek().is_some();
        let has_gone_on = |it: &PartitionMeta| {
            let mut counted_on = it.isr.iter().chain(&it.eligible).chain(&it.last_known);
            it.leader.is_some() && !counted_on.any(|&other| other == node)
        };
        match has_any && own.all(|(_, it)| has_gone_on(it)) {
            true => OnDamage::Skip,
            false => OnDamage::Refuse,
        }
    }

    /// Gives a shard its journals. Call it before the shard opens a log.
    pub fn add_to(&self, logs: &LogContext, budget: &Budget) -> Vec<ShardJournal> {
        let add = |Recovered { path, dir, shard_bytes }: &Recovered| {
            let config = JournalConfig {
                max_bytes: *shard_bytes,
                // Each has its own part, so that a disk which hangs cannot take the others'.
                memory_bytes: budget.journal_bytes() / self.0.len(),
                serves_every_disk: false,
            };
            ShardJournal { dir: path.clone(), stats: logs.add_journal(dir, config) }
        };
        self.0.iter().map(add).collect()
    }
}

impl LogDirs {
    /// Lets a release that knows no journals open each directory that holds none. The shards must have ended.
    pub async fn disallow_journals(&self) {
        let each = self.iter().map(|dir| dir.run(|_, root| Ok(disallow_journals(root))));
        for error in join_all(each).await.into_iter().flatten().filter_map(Result::err) {
            tracing::warn!("{error}; older releases will refuse it until `tailrace log replay`");
        }
    }
}

/// A partition may have been moved to another of the `online` directories since the crash.
async fn replay(
    dir: &LogDir,
    online: &[&LogDir],
    on_damage: OnDamage,
) -> Result<JournalDir, Unreplayed> {
    let others = online.iter().filter(|other| other.path != dir.path);
    let elsewhere = Vec::from_iter(others.map(|other| other.path.to_path_buf()));
    let root = dir.path.clone();
    let replayed = dir.disk.run(BlockingPool::Recovery, move |disk| {
        allow_journals(&root).map_err(|cause| Error::Setup(cause.to_string()))?;
        match JournalDir::recover(disk, &root, &elsewhere) {
            Err(Error::Corrupt { .. }) if on_damage == OnDamage::Skip => {
                journal::replay(disk, &root, &elsewhere, on_damage)?;
                let shown = root.display();
                tracing::warn!("what the journal in {shown} has lost is copied from other brokers");
                JournalDir::recover(disk, &root, &elsewhere)
            }
            other => other,
        }
    });
    replayed.await.map_err(|cause| Unreplayed { dir: dir.path.clone(), cause })
}

fn shard_bytes(dir_bytes: Option<u64>, volume_bytes: u64, shard_count: u64) -> u64 {
    let by_default = (JournalConfig::MAX_BYTES * shard_count).min(volume_bytes / VOLUME_PARTS);
    (dir_bytes.unwrap_or(by_default) / shard_count).max(MIN_SHARD_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_size_follows_the_shards_until_the_volume_is_too_small() {
        assert_eq!(shard_bytes(None, 1 << 40, 4), 512 << 20);
        assert_eq!(shard_bytes(None, 1 << 40, 128), 256 << 20);
        assert_eq!(shard_bytes(None, 1 << 30, 4), 8 << 20);
        assert_eq!(shard_bytes(None, 48 << 20, 4), 1 << 20);
    }

    #[test]
    fn size_that_is_set_is_shared_by_the_shards_whatever_the_volume() {
        assert_eq!(shard_bytes(Some(8 << 30), 16 << 30, 4), 2 << 30);
        assert_eq!(shard_bytes(Some(1 << 20), 16 << 30, 4), 1 << 20);
    }
}
