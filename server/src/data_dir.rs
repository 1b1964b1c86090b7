//! The data directory's lock and identity.
//!
//! A directory is checked before anything is written to it, so a refused one is left as it was. A
//! first start writes the identity, creates the metadata store, then records that the store
//! exists. Each step is atomic, and the next start carries on after a crash between any two.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use uuid::Uuid;

use crate::cluster::{NodeId, format_id, parse_id, random_id, store_exists};

const FORMAT_VERSION: u32 = 1;
const IDENTITY_NAME: &str = "tailrace.identity";
const UNFINISHED_NAME: &str = "tailrace.identity.tmp";
const MAX_IDENTITY_BYTES: u64 = 4096;
/// No partition's directory can have this name: theirs end in `-` and a number.
const STORE_NAME: &str = "metadata";
const KAFKA_NAMES: [&str; 2] = ["meta.properties", "__cluster_metadata-0"];

/// Why a data directory cannot be used, in one line.
#[derive(Debug, thiserror::Error)]
#[error("data directory {} {problem}", path.display())]
pub struct DataDirError {
    path: PathBuf,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("cannot be {0}: {1}")]
    Io(&'static str, io::Error),
    #[error("is locked by another running broker")]
    Locked,
    #[error("belongs to Apache Kafka (it holds {0}); give Tailrace a directory of its own")]
    Kafka(&'static str),
    #[error("has format version {0}, and this release reads {FORMAT_VERSION}; run a newer one")]
    NewerFormat(u32),
    #[error("belongs to node {found}, but node.id is {expected}")]
    OtherNode { found: NodeId, expected: NodeId },
    #[error("has a damaged {IDENTITY_NAME}: {0}")]
    Damaged(String),
    #[error("has a metadata store but no {IDENTITY_NAME}; restore that file")]
    IdentityMissing,
    #[error("has lost its metadata store; restore {STORE_NAME}/, or start in an empty directory")]
    StoreMissing,
}

/// A data directory that this process alone uses until the value is dropped.
#[derive(Debug)]
pub struct DataDir {
    path: PathBuf,
    identity: Identity,
    lock: Lock,
}

impl DataDir {
    /// Locks `path` for `node`, first creating it and its identity if it is new. It blocks.
    ///
    /// Start the metadata store in [`DataDir::store_dir`], then call [`DataDir::mark_formed`].
    pub fn open(path: impl AsRef<Path>, node: NodeId) -> Result<Self, DataDirError> {
        let path = path.as_ref().to_owned();
        match claim(&path, node) {
            Ok((lock, identity)) => Ok(Self { path, identity, lock }),
            Err(problem) => Err(DataDirError { path, problem }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn cluster_id(&self) -> &str {
        &self.identity.cluster_id
    }

    pub fn directory_id(&self) -> Uuid {
        self.identity.directory_id
    }

    /// Where the metadata store belongs.
    pub fn store_dir(&self) -> PathBuf {
        self.path.join(STORE_NAME)
    }

    /// Records that the metadata store exists, so that a later start without it is refused rather
    /// than forgetting every topic. Call it before serving clients. It blocks, the first time.
    pub fn mark_formed(&mut self) -> Result<(), DataDirError> {
        if self.identity.formed {
            return Ok(());
        }
        let formed = Identity { formed: true, ..self.identity.clone() };
        let written = match has_store(&self.path) {
            Ok(true) => formed.write(&self.path, &self.lock),
            Ok(false) => Err(Problem::StoreMissing),
            Err(problem) => Err(problem),
        };
        written.map_err(|problem| DataDirError { path: self.path.clone(), problem })?;
        self.identity = formed;
        Ok(())
    }
}

fn claim(path: &Path, node: NodeId) -> Result<(Lock, Identity), Problem> {
    create_synced(path).map_err(|error| Problem::Io("created", error))?;
    let lock = Lock::take(path)?;
    for name in KAFKA_NAMES {
        if path.join(name).try_exists().map_err(|error| Problem::Io("read", error))? {
            return Err(Problem::Kafka(name));
        }
    }
    let identity = match (Identity::read(path)?, has_store(path)?) {
        (Some(found), _) if found.node != node => {
            return Err(Problem::OtherNode { found: found.node, expected: node });
        }
        (Some(found), false) if found.formed => return Err(Problem::StoreMissing),
        (Some(found), _) => found,
        (None, true) => return Err(Problem::IdentityMissing),
        (None, false) => {
            let cluster_id = format_id(random_id());
            let new = Identity { node, cluster_id, directory_id: random_id(), formed: false };
            new.write(path, &lock)?;
            return Ok((lock, new));
        }
    };
    // The last process may have died between renaming the identity and syncing that.
    lock.0.sync_all().map_err(|error| Problem::Io("synced", error))?;
    Ok((lock, identity))
}

fn has_store(path: &Path) -> Result<bool, Problem> {
    store_exists(&path.join(STORE_NAME)).map_err(|error| Problem::Io("read", error))
}

/// Creates `path` and its missing ancestors, and syncs each directory that gained an entry.
fn create_synced(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|dir| !dir.exists()).count();
    fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

/// The open directory, locked. Locking it rather than a file in it writes nothing, and leaves
/// nothing that could be deleted from under a running broker.
#[derive(Debug)]
struct Lock(File);

impl Lock {
    fn take(path: &Path) -> Result<Self, Problem> {
        let dir = File::open(path).map_err(|error| Problem::Io("opened", error))?;
        match dir.try_lock() {
            Ok(()) => Ok(Self(dir)),
            Err(TryLockError::WouldBlock) => Err(Problem::Locked),
            Err(TryLockError::Error(error)) => Err(Problem::Io("locked", error)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that the embedding program forked has yet to exec.
        let _ = self.0.unlock();
    }
}

#[derive(Clone, Debug)]
struct Identity {
    node: NodeId,
    cluster_id: String,
    directory_id: Uuid,
    /// Whether the metadata store has been created.
    formed: bool,
}

impl Identity {
    fn read(dir: &Path) -> Result<Option<Self>, Problem> {
        let mut bytes = Vec::new();
        let read = File::open(dir.join(IDENTITY_NAME))
            .and_then(|file| file.take(MAX_IDENTITY_BYTES).read_to_end(&mut bytes));
        match read {
            Ok(_) => Self::parse(&String::from_utf8_lossy(&bytes)).map(Some),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Problem::Io("read", error)),
        }
    }

    fn parse(text: &str) -> Result<Self, Problem> {
        // The version comes first, because a newer format may have other keys.
        let version = value(text, "format.version", |v| v.parse().ok().filter(|v: &u32| *v > 0))?;
        if version > FORMAT_VERSION {
            return Err(Problem::NewerFormat(version));
        }
        Ok(Self {
            node: value(text, "node.id", |v| v.parse().ok().map(NodeId))?,
            cluster_id: value(text, "cluster.id", |v| parse_id(v).map(format_id))?,
            directory_id: value(text, "directory.id", parse_id)?,
            formed: value(text, "formed", |v| v.parse().ok())?,
        })
    }

    fn write(&self, dir: &Path, lock: &Lock) -> Result<(), Problem> {
        let Self { node, cluster_id, directory_id, formed } = self;
        let directory_id = format_id(*directory_id);
        let text = format!(
            "format.version={FORMAT_VERSION}\nnode.id={node}\ncluster.id={cluster_id}\n\
             directory.id={directory_id}\nformed={formed}\n"
        );
        let replace = || {
            let mut file = File::create(dir.join(UNFINISHED_NAME))?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(dir.join(UNFINISHED_NAME), dir.join(IDENTITY_NAME))?;
            lock.0.sync_all()
        };
        replace().map_err(|error| Problem::Io("written", error))
    }
}

fn value<T>(text: &str, key: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T, Problem> {
    text.lines()
        .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
        .and_then(parse)
        .ok_or_else(|| Problem::Damaged(format!("{key} is missing or not valid")))
}

#[cfg(test)]
mod tests {
    use tempfile::tempdir;

    use super::*;
    use crate::cluster::Cluster;

    const NODE: NodeId = NodeId(1);

    async fn create_store(dir: &DataDir) {
        let store = dir.store_dir();
        let cluster = Cluster::start(&store, NODE, dir.directory_id(), dir.cluster_id()).await;
        cluster.unwrap().shutdown().await.unwrap();
    }

    fn assert_refused_untouched(path: &Path, node: NodeId, reason: &str) {
        let contents = || {
            let paths = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
            let mut files: Vec<_> = paths.map(|path| (fs::read(&path).ok(), path)).collect();
            files.sort();
            files
        };
        let before = contents();
        let message = DataDir::open(path, node).unwrap_err().to_string();
        assert!(message.contains(reason) && message.contains(path.to_str().unwrap()), "{message}");
        assert_eq!(message.lines().count(), 1);
        assert_eq!(contents(), before);
    }

    #[test]
    fn new_directory_keeps_its_identity() {
        let root = tempdir().unwrap();
        let ids = |name| {
            let dir = DataDir::open(root.path().join(name), NODE).unwrap();
            (dir.cluster_id().to_owned(), dir.directory_id())
        };
        assert_eq!(ids("a/b/c"), ids("a/b/c"));
        assert_ne!(ids("a/b/c"), ids("d"));
    }

    #[test]
    fn version_1_identity_is_read_among_strangers() {
        let root = tempdir().unwrap();
        fs::create_dir(root.path().join("lost+found")).unwrap();
        fs::write(root.path().join("notes.txt"), "kept").unwrap();
        let text = "format.version=1\nnode.id=1\ncluster.id=BAAAAAAAAAAAAAAAAAAAAA\n\
                    directory.id=AAAAAAAAAAAAAAAAAAAAAQ\nformed=false\n";
        fs::write(root.path().join(IDENTITY_NAME), text).unwrap();
        let dir = DataDir::open(root.path(), NODE).unwrap();
        assert_eq!((dir.cluster_id(), dir.directory_id().as_u128()), ("BAAAAAAAAAAAAAAAAAAAAA", 1));
        assert_eq!(fs::read(dir.path().join("notes.txt")).unwrap(), b"kept");
    }

    #[test]
    fn directory_is_locked_until_dropped() {
        let root = tempdir().unwrap();
        let held = DataDir::open(root.path(), NODE).unwrap();
        assert_refused_untouched(root.path(), NODE, "is locked");
        drop(held);
        DataDir::open(root.path(), NODE).unwrap();
    }

    #[test]
    fn another_nodes_directory_is_refused() {
        let root = tempdir().unwrap();
        DataDir::open(root.path(), NODE).unwrap();
        assert_refused_untouched(root.path(), NodeId(2), "belongs to node 1, but node.id is 2");
    }

    #[test]
    fn kafkas_newer_and_damaged_directories_are_refused() {
        for (name, text, reason) in [
            ("meta.properties", "version=1\n", "Apache Kafka"),
            ("__cluster_metadata-0", "", "Apache Kafka"),
            (IDENTITY_NAME, "format.version=2\n", "format version 2"),
            (IDENTITY_NAME, "format.version=1\nnode.id=1\ncluster.id=?\n", "cluster.id"),
            (IDENTITY_NAME, "", "damaged"),
        ] {
            let root = tempdir().unwrap();
            fs::write(root.path().join(name), text).unwrap();
            assert_refused_untouched(root.path(), NODE, reason);
        }
    }

    #[tokio::test]
    async fn first_start_carries_on_after_a_crash_at_each_step() {
        let root = tempdir().unwrap();
        let open = || DataDir::open(root.path(), NODE).unwrap();
        fs::write(root.path().join(UNFINISHED_NAME), "format.ver").unwrap();
        assert!(open().mark_formed().is_err());
        create_store(&open()).await;
        let mut dir = open();
        create_store(&dir).await;
        dir.mark_formed().unwrap();
        drop(dir);
        assert!(open().identity.formed);
    }

    #[tokio::test]
    async fn directory_that_lost_its_store_or_its_identity_is_refused() {
        for (lost, reason) in [
            ("metadata/raft.redb", "lost its metadata store"),
            (IDENTITY_NAME, "restore that file"),
        ] {
            let root = tempdir().unwrap();
            let mut dir = DataDir::open(root.path(), NODE).unwrap();
            create_store(&dir).await;
            dir.mark_formed().unwrap();
            drop(dir);
            fs::remove_file(root.path().join(lost)).unwrap();
            assert_refused_untouched(root.path(), NODE, reason);
        }
    }
}
