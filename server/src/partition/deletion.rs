//! Removes the files of deleted topics. A deletion stays in the metadata until every directory that may
//! hold its files has renamed them, however long one of those is offline.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;

use tailrace_engine::Result;
use tailrace_engine::internal::{Disk, Lane};
use tokio::task::JoinHandle;

use super::log_dirs::{LogDir, LogDirs};
use super::{directories, placement::Placement};
use crate::cluster::{Cluster, Image, TopicId};

pub struct Deletions {
    dirs: LogDirs,
    /// For each deleted topic, the directories that may still hold it.
    holders: HashMap<TopicId, BTreeSet<usize>>,
    /// The directories where renamed partitions may be waiting to be removed, as they may after a crash.
    unswept: BTreeSet<usize>,
    removals: HashMap<usize, JoinHandle<()>>,
}

impl Deletions {
    pub fn new(dirs: LogDirs) -> Deletions {
        let unswept = (0..dirs.len()).collect();
        Deletions { dirs, holders: HashMap::new(), unswept, removals: HashMap::new() }
    }

    /// Call it once the deleted topics' logs are closed. False if something should be tried again.
    pub async fn carry_out(
        &mut self,
        image: &Image,
        placement: &mut Placement,
        cluster: &Cluster,
    ) -> bool {
        let mut is_done = true;
        for (id, _) in image.deleted() {
            self.holders.entry(id).or_insert_with(|| placement.remove(id));
        }
        for (index, dir) in self.dirs.clone().iter().enumerate().filter(|(_, dir)| dir.is_online())
        {
            if let Err(error) = self.sweep(image, index, dir).await {
                tracing::error!("{error}");
                is_done = false;
            }
        }
        let finished = self.holders.iter().filter(|(_, dirs)| dirs.is_empty()).map(|(&id, _)| id);
        match cluster.forget_deleted(finished.collect()).await {
            Ok(()) => self.holders.retain(|_, dirs| !dirs.is_empty()),
            Err(error) => {
                tracing::error!("{error}");
                is_done = false;
            }
        }
        is_done
    }

    async fn sweep(&mut self, image: &Image, index: usize, dir: &LogDir) -> Result<()> {
        let is_here = |id: &TopicId| self.holders.get(id).is_some_and(|dirs| dirs.contains(&index));
        let deleted = image.deleted().filter(|(id, _)| is_here(id));
        let deleted: HashSet<_> = deleted.map(|(id, name)| (name.to_owned(), id)).collect();
        if deleted.is_empty() && !self.unswept.contains(&index) {
            return Ok(());
        }
        let root = dir.path.clone();
        let doom = move |disk: &Disk| directories::doom(disk, &root, &deleted);
        let doomed = dir.disk.run(Lane::Recovery, doom).await?;
        self.unswept.remove(&index);
        self.holders.values_mut().for_each(|dirs| _ = dirs.remove(&index));
        // This list includes what an earlier removal has not reached.
        let removal = tokio::spawn(remove(dir.disk.clone(), doomed));
        self.removals.insert(index, removal).inspect(|earlier| earlier.abort());
        Ok(())
    }
}

impl Drop for Deletions {
    fn drop(&mut self) {
        self.removals.values().for_each(JoinHandle::abort);
    }
}

async fn remove(disk: Disk, doomed: Vec<PathBuf>) {
    for dir in doomed {
        if let Err(error) = disk.run(Lane::Background, move |disk| disk.remove_tree(&dir)).await {
            tracing::warn!("{error}");
        }
    }
}
