//! Kafka's log directories: whose they are, whether it has stopped, and where each partition is.
//!
//! Nothing here, or anywhere in an import, opens one of their files for writing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use tailrace_engine::Offset;
use tailrace_metadata::{NodeId, TopicId, parse_id};

use super::error::{During, LET_KAFKA_RECOVER};
use super::files::{self, Listing};

const METADATA_LOG: &str = "__cluster_metadata-0";

/// One of Kafka's checkpoint files, by the name of each partition's directory.
type Offsets = BTreeMap<String, Offset>;

/// The directories of one node.
pub struct Source {
    pub node: NodeId,
    pub cluster_id: String,
    pub metadata_log: PathBuf,
    metadata_listing: Listing,
    dirs: Vec<LogDir>,
}

struct LogDir {
    path: PathBuf,
    node: NodeId,
    cluster_id: String,
    listing: Listing,
    log_starts: Offsets,
    recovery_points: Offsets,
    cleaned_to: Offsets,
    /// Keeps Kafka from starting, if it has left its lock file.
    _lock: Option<File>,
}

/// One partition's files.
pub struct SourceLog {
    pub name: String,
    pub path: PathBuf,
    pub listing: Listing,
    pub log_start: Offset,
    /// After an unclean stop, the first offset that Kafka may not have synced.
    pub unsynced_from: Option<Offset>,
    pub was_compacted: bool,
}

impl Source {
    pub fn open(paths: &[PathBuf]) -> Result<Source> {
        let mut seen = BTreeSet::new();
        let mut dirs = Vec::new();
        for path in paths {
            if seen.insert(path.canonicalize().during("open", path)?) {
                dirs.push(LogDir::open(path)?);
            }
        }
        let Some(first) = dirs.first() else { bail!("there is nothing to import from") };
        let is_foreign = |it: &&LogDir| it.node != first.node || it.cluster_id != first.cluster_id;
        if let Some(other) = dirs.iter().find(is_foreign) {
            let (first, other) = (first.path.display(), other.path.display());
            bail!("{first} and {other} belong to different Kafka nodes");
        }
        let holders = Vec::from_iter(dirs.iter().filter(|it| it.has_dir(METADATA_LOG)));
        let holder = match holders[..] {
            [holder] => holder,
            [] => bail!(
                "cannot read the topics' settings, since no directory holds {METADATA_LOG}; \
                 give Kafka's metadata.log.dir and each of its log.dirs a --from"
            ),
            _ => bail!("more than one directory holds {METADATA_LOG}"),
        };
        let metadata_log = holder.path.join(METADATA_LOG);
        Ok(Source {
            node: first.node,
            cluster_id: first.cluster_id.clone(),
            metadata_listing: files::list(&metadata_log)?,
            metadata_log,
            dirs,
        })
    }

    pub fn find(&self, topic: &str, id: TopicId, index: usize) -> Result<SourceLog> {
        let name = format!("{topic}-{index}");
        let mut holders = Vec::new();
        for dir in self.dirs.iter().filter(|it| it.has_dir(&name)) {
            if topic_of(&dir.path.join(&name))?.is_none_or(|found| found == id) {
                holders.push(dir);
            }
        }
        let dir = match holders[..] {
            [dir] => dir,
            [] => {
                bail!(
                    "partition {name} is in none of the directories; give each of Kafka's \
                     log.dirs a --from, or else {LET_KAFKA_RECOVER}"
                );
            }
            _ => bail!("partition {name} is in more than one directory"),
        };
        let path = dir.path.join(&name);
        let listing = files::list(&path)?;
        if listing.keys().any(|it| it.ends_with(".log.swap")) {
            let path = path.display();
            bail!("Kafka stopped while compacting {path}; {LET_KAFKA_RECOVER}");
        }
        let offset_in = |offsets: &Offsets| offsets.get(&name).copied().unwrap_or_default();
        let is_clean = dir.listing.contains_key(".kafka_cleanshutdown");
        Ok(SourceLog {
            log_start: offset_in(&dir.log_starts),
            unsynced_from: (!is_clean).then(|| offset_in(&dir.recovery_points)),
            was_compacted: offset_in(&dir.cleaned_to) > Offset(0),
            name,
            path,
            listing,
        })
    }

    /// Every directory that is named as a partition is. Kafka renames those that it is deleting.
    pub fn partition_dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.dirs.iter().flat_map(|dir| {
            let is_partition = |name: &&String| {
                let index = name.rsplit_once('-').and_then(|it| it.1.parse::<u32>().ok());
                index.is_some() && *name != METADATA_LOG && dir.has_dir(name)
            };
            dir.listing.keys().filter(is_partition).map(|name| dir.path.join(name))
        })
    }

    /// A clean stop leaves no lock file to hold, so Kafka can have started since [`Source::open`].
    pub fn check_is_unchanged(&self) -> Result<()> {
        let mut is_same = files::list(&self.metadata_log)? == self.metadata_listing;
        for dir in &self.dirs {
            is_same &= files::list(&dir.path)? == dir.listing;
        }
        ensure!(is_same, "Kafka's files changed during the import; stop it, and import again");
        Ok(())
    }
}

impl LogDir {
    fn open(path: &Path) -> Result<LogDir> {
        let shown = path.display();
        let Some(identity) = files::read_text(&path.join("meta.properties"))? else {
            bail!("{shown} is no Kafka log directory: it has no meta.properties");
        };
        let _lock = lock(path)?;
        let value = |key: &str| {
            let mut pairs = identity.lines().filter_map(|line| line.split_once('='));
            pairs.find(|it| it.0.trim() == key).map(|it| it.1.trim())
        };
        let node = value("node.id").and_then(|it| it.parse().ok()).map(NodeId);
        let (node, cluster_id) = match (value("version"), node, value("cluster.id")) {
            (Some("1"), Some(node), Some(cluster_id)) => (node, cluster_id.to_owned()),
            (Some("0"), ..) => {
                bail!(
                    "cannot read the topics' settings, since {shown} belongs to a Kafka that \
                     keeps them in ZooKeeper; migrate it to KRaft first"
                );
            }
            _ => bail!("{shown}/meta.properties is damaged, or of a newer Kafka"),
        };
        Ok(LogDir {
            path: path.to_owned(),
            node,
            cluster_id,
            listing: files::list(path)?,
            log_starts: read_offsets(&path.join("log-start-offset-checkpoint"))?,
            recovery_points: read_offsets(&path.join("recovery-point-offset-checkpoint"))?,
            cleaned_to: read_offsets(&path.join("cleaner-offset-checkpoint"))?,
            _lock,
        })
    }

    fn has_dir(&self, name: &str) -> bool {
        self.listing.get(name).is_some_and(|it| it.is_dir)
    }
}

/// A running Kafka holds a POSIX write lock on `.lock`. A read lock needs no right to write.
fn lock(dir: &Path) -> Result<Option<File>> {
    let path = dir.join(".lock");
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        other => other.during("open", &path)?,
    };
    match fcntl_lock(&file, FlockOperation::NonBlockingLockShared) {
        Err(Errno::AGAIN | Errno::ACCESS) => {
            bail!("Kafka is still running in {}; stop it first", dir.display())
        }
        other => other.map(|()| Some(file)).during("lock", &path),
    }
}

fn topic_of(dir: &Path) -> Result<Option<TopicId>> {
    let text = files::read_text(&dir.join("partition.metadata"))?.unwrap_or_default();
    Ok(text.lines().find_map(|line| parse_id(line.strip_prefix("topic_id:")?.trim())).map(TopicId))
}

/// The version, a count, and then lines of topic, partition and offset.
fn read_offsets(path: &Path) -> Result<Offsets> {
    let text = files::read_text(path)?.unwrap_or_default();
    let entry = |line: &str| {
        let (partition, offset) = line.rsplit_once(' ')?;
        Some((partition.replace(' ', "-"), Offset(offset.parse().ok()?)))
    };
    let parse = || {
        let mut lines = text.lines();
        let Some(version) = lines.next() else { return Some(Offsets::new()) };
        let count: usize = lines.next()?.parse().ok()?;
        let offsets: Offsets = lines.map(entry).collect::<Option<_>>()?;
        (version == "0" && offsets.len() == count).then_some(offsets)
    };
    parse().with_context(|| format!("{} is damaged", path.display()))
}
