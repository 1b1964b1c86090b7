//! Removes the files of deleted topics, and of partitions that have moved away. A deletion stays in the
//! metadata until every directory that may hold its files has renamed them, however long one is offline.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tailrace_metadata::{Image, NodeId, PartitionKey, TopicId};
use tailrace_quorum::Cluster;
use tailrace_runtime::{BlockingPool, Disk, Result};
use tokio::task::JoinHandle;

use super::dirs::{LogDir, LogDirs};
use super::partition_dirs;
use super::placement::Placement;

pub struct Deletions {
    node: NodeId,
    dirs: LogDirs,
    /// For each deleted topic, the directories that may still hold it.
    holders: HashMap<TopicId, BTreeSet<usize>>,
    /// The directories that may hold partitions that are renamed or have moved, as any may at the start.
    unswept: BTreeSet<usize>,
    removals: HashMap<usize, JoinHandle<()>>,
}

impl Deletions {
    pub fn new(node: NodeId, dirs: LogDirs) -> Deletions {
        let unswept = (0..dirs.len()).collect();
        Deletions { node, dirs, holders: HashMap::new(), unswept, removals: HashMap::new() }
    }

    /// Notes a partition of which this broker no longer has a replica.
    pub fn note_moved(&mut self, key: PartitionKey, placement: &mut Placement) {
        placement.release(key);
        self.unswept.extend(0..self.dirs.len());
    }

    /// Call it once the deleted topics' logs are closed. False if something should be tried again.
    pub async fn carry_out(
        &mut self,
        image: &Arc<Image>,
        placement: &mut Placement,
        cluster: &Cluster,
    ) -> bool {
        let mut is_done = true;
        for (id, _) in image.deleted_on(self.node) {
            self.holders.entry(id).or_insert_with(|| placement.remove(id));
        }
        for (index, dir) in self.dirs.clone().iter().enumerate().filter(|(_, dir)| dir.is_online())
        {
            match self.sweep(image, index, dir).await {
                Ok(is_swept) => is_done &= is_swept,
                Err(error) => {
                    tracing::error!("{error}");
                    is_done = false;
                }
            }
        }
        let finished = self.holders.iter().filter(|(_, dirs)| dirs.is_empty()).map(|(&id, _)| id);
        if let Err(error) = cluster.forget_deleted(finished.collect()).await {
            tracing::error!("{error}");
            return false;
        }
        self.holders.retain(|_, dirs| !dirs.is_empty());
        is_done
    }

    /// False if the directory hangs.
    async fn sweep(&mut self, image: &Arc<Image>, index: usize, dir: &LogDir) -> Result<bool> {
        let is_here = |id: &TopicId| self.holders.get(id).is_some_and(|dirs| dirs.contains(&index));
        let deleted = image.deleted_on(self.node).filter(|(id, _)| is_here(id));
        let deleted: HashSet<_> = deleted.map(|(id, name)| (name.to_owned(), id)).collect();
        if deleted.is_empty() && !self.unswept.contains(&index) {
            return Ok(true);
        }
        if dir.is_discarding() {
            return Ok(false);
        }
        let (image, node) = (image.clone(), self.node);
        let discarding = dir.begin_discard();
        let doom = move |disk: &Disk, root: &Path| {
            let moved = |name: &str, index| {
                let topic = image.topic(name)?;
                (!topic.partition(index)?.replicas.contains(&node)).then_some(topic.id)
            };
            let _discarding = discarding;
            partition_dirs::doom(disk, root, &deleted, moved)
        };
        let doomed = tokio::select! {
            biased;
            doomed = dir.run(doom) => doomed?,
            () = dir.hung() => return Ok(false),
        };
        self.unswept.remove(&index);
        self.holders.values_mut().for_each(|dirs| _ = dirs.remove(&index));
        // This list includes what an earlier removal has not reached.
        let removal = tokio::spawn(remove(dir.disk.clone(), doomed));
        self.removals.insert(index, removal).inspect(|earlier| earlier.abort());
        Ok(true)
    }
}

impl Drop for Deletions {
    fn drop(&mut self) {
        self.removals.values().for_each(JoinHandle::abort);
    }
}

async fn remove(disk: Disk, doomed: Vec<PathBuf>) {
    for dir in doomed {
        if let Err(error) =
            disk.run(BlockingPool::Background, move |disk| disk.remove_tree(&dir)).await
        {
            tracing::warn!("{error}");
        }
    }
}
