//! `tailrace.stopped`: the proof, in each data directory, that a registration ended with every log synced.
//!
//! It is never removed. The next registration has another epoch, which makes it void.
//!
//! Without it a broker is taken to have crashed. The kernel's boot id would spare a killed process that
//! suspicion, but says nothing of a restored snapshot or a replaced volume.

use std::path::Path;
use std::sync::Arc;

use futures_util::future::join_all;
use tailrace_engine::format::has_recovery_point;
use tailrace_metadata::{BrokerEpoch, Image, NodeId};
use tailrace_runtime::{Disk, Result};

use super::dirs::{LogDir, LogDirs};
use super::partition_dirs;

const NAME: &str = "tailrace.stopped";
const PREFIX: &str = "format.version=1\nbroker.epoch=";

impl LogDirs {
    /// The epoch that all the directories vouch for, if they still have each log that the cluster
    /// trusts `node` for.
    pub async fn stopped_cleanly_in(&self, image: &Image, node: NodeId) -> Option<BrokerEpoch> {
        let read = async |dir: &LogDir| {
            let bytes = dir.run(|disk, root| disk.read_file(&root.join(NAME))).await.ok()??;
            str::from_utf8(&bytes)
                .ok()?
                .strip_prefix(PREFIX)?
                .strip_suffix('\n')?
                .parse()
                .ok()
                .map(BrokerEpoch)
        };
        let epochs = join_all(self.iter().map(read)).await;
        let epoch = epochs[0].filter(|_| epochs.iter().all(|epoch| *epoch == epochs[0]))?;
        let Some(name) = self.missing_log(image, node).await else { return Some(epoch) };
        tracing::warn!(
            "the log of {name} has gone since the broker stopped, so that counts as a crash"
        );
        None
    }

    async fn missing_log(&self, image: &Image, node: NodeId) -> Option<String> {
        let trusted = image.topics().flat_map(|topic| {
            let keyed = topic
                .keyed()
                .filter(|(_, it)| it.isr.contains(&node) || it.eligible.contains(&node));
            keyed.map(|(key, _)| partition_dirs::name(&topic.name, key.index))
        });
        let names: Arc<[String]> = trusted.collect();
        let look = |dir| {
            let names = names.clone();
            LogDir::run(dir, move |disk, root| {
                Ok(Vec::from_iter(
                    names.iter().map(|name| has_recovery_point(disk, &root.join(name))),
                ))
            })
        };
        let found = join_all(self.iter().map(look)).await;
        let missing = (0..names.len()).find(|&at| !found.iter().flatten().any(|it| it[at]));
        missing.map(|at| names[at].clone())
    }

    /// Call once every log and journal is closed.
    pub async fn note_clean_stop(&self, epoch: BrokerEpoch) -> Result<()> {
        let write = move |disk: &Disk, root: &Path| {
            disk.replace_file(&root.join(NAME), format!("{PREFIX}{}\n", epoch.0).as_bytes())?;
            disk.sync_dir(root)
        };
        join_all(self.iter().map(|dir| dir.run(write))).await.into_iter().collect()
    }
}
