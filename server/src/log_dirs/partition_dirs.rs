//! Partition directories: which topic each belongs to, and how one is deleted. It blocks.
//!
//! A directory is removed only if its name and its `partition.metadata` both match a committed deletion or
//! reassignment. It is first renamed, so that a crash half-way leaves nothing that looks like a partition.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tailrace_metadata::{PartitionKey, TopicId, parse_id, random_id};
use tailrace_runtime::{Disk, Result};

use super::placement::Listing;

const METADATA: &str = "partition.metadata";
const DOOMED_SUFFIX: &str = ".tailrace-delete";

pub fn name(topic_name: &str, index: i32) -> String {
    format!("{topic_name}-{index}")
}

/// The directories in `root`. One whose topic id cannot be read is listed without it.
pub fn list(disk: &Disk, root: &Path) -> Result<Listing> {
    let dirs = disk.list(root)?.into_iter().filter(|entry| entry.is_dir);
    let id_of = |name: &str| topic_of(disk, &root.join(name)).ok().flatten();
    Ok(dirs.map(|dir| (dir.name.clone(), id_of(&dir.name))).collect())
}

/// The directory for a partition, marked with its topic's id.
///
/// One that is there already and has no id is taken over. One with another id is set aside and kept.
pub fn claim(disk: &Disk, root: &Path, topic_name: &str, key: PartitionKey) -> Result<PathBuf> {
    let dir = root.join(name(topic_name, key.index));
    match topic_of(disk, &dir)? {
        Some(id) if id == key.topic => return Ok(dir),
        Some(other) => {
            let stray = format!("{topic_name:.180}-{}.{}-stray", key.index, random_id().simple());
            let stray = root.join(stray);
            disk.rename(&dir, &stray)?;
            let (dir, stray) = (dir.display(), stray.display());
            tracing::warn!("{dir} belonged to topic id {other}, and is kept as {stray}");
        }
        None => {}
    }
    disk.create_dir(&dir)?;
    let text = format!("version: 0\ntopic_id: {}", key.topic);
    // Opening the log syncs the directory.
    disk.replace_file(&dir.join(METADATA), text.as_bytes())?;
    Ok(dir)
}

fn topic_of(disk: &Disk, dir: &Path) -> Result<Option<TopicId>> {
    let bytes = disk.read_file(&dir.join(METADATA))?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.lines().find_map(|line| parse_id(line.strip_prefix("topic_id:")?.trim())).map(TopicId))
}

/// Durably renames the directories of `deleted` topics, and those that have the topic id which `moved`
/// gives for their name. Returns all that now await removal.
pub fn doom(
    disk: &Disk,
    root: &Path,
    deleted: &HashSet<(String, TopicId)>,
    moved: impl Fn(&str, i32) -> Option<TopicId>,
) -> Result<Vec<PathBuf>> {
    let names: HashSet<&str> = deleted.iter().map(|(name, _)| name.as_str()).collect();
    let mut doomed = Vec::new();
    for entry in disk.list(root)?.into_iter().filter(|entry| entry.is_dir) {
        let dir = root.join(&entry.name);
        let partition =
            entry.name.rsplit_once('-').and_then(|(name, index)| Some((name, index.parse().ok()?)));
        if entry.name.ends_with(DOOMED_SUFFIX) {
            doomed.push(dir);
        } else if let Some((name, index)) = partition
            && (names.contains(name) || moved(name, index).is_some())
            && let Some(id) = topic_of(disk, &dir)?
            && (deleted.contains(&(name.to_owned(), id)) || moved(name, index) == Some(id))
        {
            let renamed = root.join(format!("{}-{index}{DOOMED_SUFFIX}", id.0.simple()));
            disk.rename(&dir, &renamed)?;
            doomed.push(renamed);
        }
    }
    if !doomed.is_empty() {
        disk.sync_dir(root)?;
    }
    Ok(doomed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(root: &Path) -> Vec<String> {
        Disk::real(&[]).list(root).unwrap().into_iter().map(|entry| entry.name).collect()
    }

    #[test]
    fn only_a_deleted_topics_directories_are_doomed() {
        let (root, disk) = (tempfile::tempdir().unwrap(), Disk::real(&[]));
        let (kept, gone) = (TopicId(random_id()), TopicId(random_id()));
        claim(&disk, root.path(), "kept", PartitionKey { topic: kept, index: 0 }).unwrap();
        claim(&disk, root.path(), "gone", PartitionKey { topic: gone, index: 3 }).unwrap();
        std::fs::create_dir(root.path().join("unknown-0")).unwrap();
        claim(&disk, root.path(), "gone.bak", PartitionKey { topic: gone, index: 3 }).unwrap();

        let doomed =
            doom(&disk, root.path(), &[("gone".into(), gone)].into(), |_, _| None).unwrap();
        let name = format!("{}-3.tailrace-delete", gone.0.simple());
        assert_eq!(doomed, [root.path().join(&name)]);
        assert_eq!(names(root.path()), [&name, "gone.bak-3", "kept-0", "unknown-0"]);
        assert_eq!(doom(&disk, root.path(), &[].into(), |_, _| None).unwrap(), doomed);
        let moved = |name: &str, _| Some(if name == "kept" { kept } else { TopicId(random_id()) });
        assert_eq!(doom(&disk, root.path(), &[].into(), moved).unwrap().len(), 2);
        assert!(!root.path().join("kept-0").exists() && root.path().join("gone.bak-3").exists());
    }

    #[test]
    fn directory_of_another_topic_id_is_set_aside() {
        let (root, disk) = (tempfile::tempdir().unwrap(), Disk::real(&[]));
        let claim = || {
            claim(&disk, root.path(), "t", PartitionKey { topic: TopicId(random_id()), index: 0 })
        };
        std::fs::write(claim().unwrap().join("data"), "old").unwrap();
        assert!(!claim().unwrap().join("data").exists());
        let stray = names(root.path()).pop().unwrap();
        assert!(stray.ends_with("-stray") && root.path().join(stray).join("data").exists());
    }
}
