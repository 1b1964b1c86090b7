//! `tailrace.last-run`: tells whether a release that keeps no manifests has used a directory since this
//! one did. Its logs' manifests would then list segments that have rightly gone.
//!
//! Such a release runs only at feature level 1, and registers before it opens a log.

use std::path::Path;

use futures_util::future::join_all;
use tailrace_engine::Result;
use tailrace_engine::format::forget_manifests;
use tailrace_metadata::{FeatureLevel, Image, NodeId, format_id};
use tailrace_runtime::{BlockingPool, Disk};
use uuid::Uuid;

use super::dirs::{LogDir, LogDirs};

const NAME: &str = "tailrace.last-run";

impl LogDirs {
    /// Call it before the process registers as `incarnation`.
    pub async fn note_run(&self, image: &Image, node: NodeId, incarnation: Uuid) {
        let line = |id| format!("incarnation={}\n", format_id(id));
        let last = line(image.status(node).map_or(incarnation, |it| it.incarnation));
        // Both, since this process may end before it has registered.
        let next = (image.feature_level() == FeatureLevel::FIRST)
            .then(|| format!("format.version=1\n{last}{}", line(incarnation)));
        let each = self.iter().filter(|dir| dir.is_online()).map(async |dir: &LogDir| {
            let (root, last, next) = (dir.path.clone(), last.clone(), next.clone());
            let noted =
                dir.disk.run(BlockingPool::Recovery, move |disk| note(disk, &root, &last, next));
            noted.await.map_err(|cause| dir.disk.take_offline(cause))
        });
        join_all(each).await;
    }
}

fn note(disk: &Disk, root: &Path, last: &str, next: Option<String>) -> Result<()> {
    let path = root.join(NAME);
    let found = disk.read_file(&path)?;
    if found.as_ref().is_some_and(|it| !String::from_utf8_lossy(it).contains(last)) {
        forget_manifests(disk, root)?;
    }
    match next {
        None if found.is_none() => return Ok(()),
        None => disk.remove_file(&path)?,
        Some(text) => {
            disk.release_space_if_short()?;
            disk.replace_file(&path, text.as_bytes())?;
        }
    }
    Ok(disk.sync_dir(root)?)
}
