//! `tailrace.stopped`: the proof, in each data directory, that a registration ended with every log synced.
//!
//! It is never removed. The next registration has another epoch, which makes it void.
//!
//! Without it a broker is taken to have crashed. The kernel's boot id would spare a killed process that
//! suspicion, but says nothing of a restored snapshot or a replaced volume.

use std::path::Path;

use futures_util::future::join_all;
use tailrace_metadata::BrokerEpoch;
use tailrace_runtime::{Disk, Result};

use super::dirs::{LogDir, LogDirs};

const NAME: &str = "tailrace.stopped";
const PREFIX: &str = "format.version=1\nbroker.epoch=";

impl LogDirs {
    /// The epoch that all the directories vouch for.
    pub async fn stopped_cleanly_in(&self) -> Option<BrokerEpoch> {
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
        epochs[0].filter(|_| epochs.iter().all(|epoch| *epoch == epochs[0]))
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
