//! One directory: examines it without writing, and gives a blank one its identity.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tailrace_metadata::NodeId;

use super::error::Problem;
use super::identity::Identity;
use super::lock::Lock;
use crate::raft::store_exists;

/// No partition's directory can have this name: theirs end in `-` and a number.
pub const STORE_NAME: &str = "metadata";
/// Where an import builds the directory's content. It is gone once all of that is in place.
pub const IMPORT_NAME: &str = "tailrace.importing";
const KAFKA_NAMES: [&str; 2] = ["meta.properties", "__cluster_metadata-0"];

/// A directory that this process alone uses until the value is dropped.
#[derive(Debug)]
pub struct Claimed {
    pub path: PathBuf,
    pub identity: Identity,
    pub lock: Lock,
}

/// `None` if it is blank: missing, or with no identity.
pub fn examine(path: &Path, node: NodeId) -> Result<Option<Claimed>, Problem> {
    let exists = |path: &Path| path.try_exists().map_err(|error| Problem::Io("read", error));
    if !exists(path)? {
        return Ok(None);
    }
    let lock = Lock::take(path)?;
    for name in KAFKA_NAMES {
        if exists(&path.join(name))? {
            return Err(Problem::Kafka(name));
        }
    }
    if exists(&path.join(IMPORT_NAME))? {
        return Err(Problem::Importing);
    }
    match (Identity::read(path)?, has_store(path)?) {
        (Some(found), _) if found.node != node => {
            Err(Problem::OtherNode { found: found.node, expected: node })
        }
        (Some(found), false) if found.formed => Err(Problem::StoreMissing),
        (Some(identity), _) => {
            // The last process may have died between renaming the identity and syncing that.
            lock.sync().map_err(|error| Problem::Io("synced", error))?;
            Ok(Some(Claimed { path: path.to_owned(), identity, lock }))
        }
        (None, true) => Err(Problem::IdentityMissing),
        (None, false) => Ok(None),
    }
}

/// Takes a directory that [`examine`] found blank.
pub fn format(path: &Path, identity: Identity) -> Result<Claimed, Problem> {
    create_synced(path).map_err(|error| Problem::Io("created", error))?;
    let lock = Lock::take(path)?;
    // It was not locked in between.
    if Identity::read(path)?.is_some() {
        return Err(Problem::Locked);
    }
    identity.write(path, &lock)?;
    Ok(Claimed { path: path.to_owned(), identity, lock })
}

pub fn has_store(path: &Path) -> Result<bool, Problem> {
    store_exists(&path.join(STORE_NAME)).map_err(|error| Problem::Io("read", error))
}

/// Creates `path` and its missing ancestors, and syncs each directory that gained an entry.
fn create_synced(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|dir| !dir.exists()).count();
    fs::create_dir_all(&path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}
