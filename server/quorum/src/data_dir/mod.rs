//! The data directories' locks and identities. Everything here blocks.
//!
//! One directory, the home, holds the metadata store and lists the others. So one that is not mounted
//! is told from a new one, and is left offline rather than filled afresh. All are checked before
//! anything is written, so a refused one is left as it was. A first start writes the identities,
//! creates the store, adopts the id of its cluster, then records both. The next start carries on after a
//! crash between any two steps.

mod claim;
mod error;
mod identity;
mod journals;
mod lock;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use claim::Claimed;
pub use claim::{IMPORT_NAME, STORE_NAME};
pub use error::DataDirError;
use error::Problem;
pub use identity::IDENTITY_NAME;
use identity::{Identity, recorded};
pub use journals::{allow_journals, disallow_journals};
use tailrace_config::BrokerConfig;
use tailrace_metadata::{NodeId, format_id, random_id};
use uuid::Uuid;

use crate::raft::Setup;

/// A directory that may hold partitions.
#[derive(Debug)]
pub struct DataDir {
    pub path: PathBuf,
    /// Why it is offline from the start.
    pub fault: Option<DataDirError>,
}

/// A broker's directories, which this process alone uses until the value is dropped.
#[derive(Debug)]
pub struct DataDirs {
    home: Claimed,
    members: Vec<Claimed>,
    all: Vec<DataDir>,
}

impl DataDirs {
    /// Locks `paths` for `node`, first creating those that are new. Only the home must be sound.
    ///
    /// Start the metadata store with [`DataDirs::store_setup`], then call [`DataDirs::record`].
    pub fn open(paths: &[PathBuf], node: NodeId) -> Result<Self, DataDirError> {
        let (mut found, mut blank, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        for path in paths {
            match claim::examine(path, node) {
                Ok(Some(claimed)) => found.push(claimed),
                Ok(None) => blank.push(path),
                Err(problem) if problem.is_fault() => faults.push((path, problem)),
                Err(problem) => return Err(problem.at(path)),
            }
        }
        let home = match found.iter().position(|dir| dir.identity.store.is_none()) {
            Some(index) => found.remove(index),
            None => match (faults.pop(), found.first()) {
                (Some((path, problem)), _) => return Err(problem.at(path)),
                (None, Some(dir)) => {
                    let id = format_id(dir.identity.store.unwrap_or_default());
                    return Err(Problem::StoreElsewhere(id).at(&dir.path));
                }
                (None, None) => {
                    // log.dirs is never empty, so there is a first.
                    let path = blank.remove(0);
                    let identity = new_identity(node, format_id(random_id()), None);
                    claim::format(path, identity).map_err(|problem| problem.at(path))?
                }
            },
        };
        check_members(&home, &found)?;

        let mut absent = home.identity.members.clone();
        absent.retain(|&id, _| found.iter().all(|dir| dir.identity.directory_id != id));
        let is_absent = || Problem::Absent(home.path.join(IDENTITY_NAME));
        for path in blank {
            let Identity { cluster_id, directory_id, .. } = &home.identity;
            let formatted = match absent.values().any(|seen_at| *seen_at == recorded(path)) {
                true => Err(is_absent()),
                false => {
                    claim::format(path, new_identity(node, cluster_id.clone(), Some(*directory_id)))
                }
            };
            match formatted {
                Ok(claimed) => found.push(claimed),
                Err(Problem::Locked) => return Err(Problem::Locked.at(path)),
                Err(problem) => faults.push((path, problem)),
            }
        }

        absent.retain(|_, seen_at| faults.iter().all(|(path, _)| recorded(path) != *seen_at));
        let configured = paths.iter().map(|path| {
            let fault = faults.extract_if(.., |(faulty, _)| *faulty == path).next();
            DataDir { path: path.clone(), fault: fault.map(|(_, problem)| problem.at(path)) }
        });
        let unlisted = absent.into_values().map(PathBuf::from);
        let unlisted = unlisted.map(|path| DataDir { fault: Some(is_absent().at(&path)), path });
        let all = configured.chain(unlisted).collect();
        Ok(DataDirs { home, members: found, all })
    }

    /// Those of `log.dirs`, in its order, and then any that it has left out.
    pub fn all(&self) -> &[DataDir] {
        &self.all
    }

    /// The directory that holds the metadata store.
    pub fn home(&self) -> &Path {
        &self.home.path
    }

    fn cluster_id(&self) -> &str {
        &self.home.identity.cluster_id
    }

    /// Until it is, the node may still take the id of a cluster that it joins.
    fn is_cluster_id_final(&self) -> bool {
        self.home.identity.formed
    }

    /// Takes the id of the cluster that the store now belongs to. Call it before [`DataDirs::record`].
    pub fn adopt(&mut self, cluster_id: &str) -> Result<(), DataDirError> {
        if self.is_cluster_id_final() {
            return Ok(());
        }
        for Claimed { path, identity, lock } in self.members.iter_mut().chain([&mut self.home]) {
            if identity.cluster_id != cluster_id {
                identity.cluster_id = cluster_id.to_owned();
                identity.write(path, lock).map_err(|problem| problem.at(path))?;
            }
        }
        Ok(())
    }

    /// The home's id.
    pub fn directory_id(&self) -> Uuid {
        self.home.identity.directory_id
    }

    /// Opens the metadata store that belongs here, for a node that is alone.
    pub fn store_setup(&self, config: &BrokerConfig) -> Setup {
        let node = self.home.identity.node;
        Setup {
            is_cluster_id_final: self.is_cluster_id_final(),
            fetch_timeout: config.quorum.fetch_timeout,
            join_timeout: config.quorum.join_timeout,
            ..Setup::alone(&self.store_dir(), node, self.directory_id(), self.cluster_id())
        }
    }

    fn store_dir(&self) -> PathBuf {
        self.home.path.join(STORE_NAME)
    }

    /// Records that the store and these directories exist, so that a later start without one of them
    /// does not take it for new. Call it before any partition is made.
    pub fn record(&mut self) -> Result<(), DataDirError> {
        let Claimed { path, identity, lock } = &mut self.home;
        let mut current = Identity { formed: true, ..identity.clone() };
        current.members.extend(
            self.members.iter().map(|dir| (dir.identity.directory_id, recorded(&dir.path))),
        );
        if current == *identity {
            return Ok(());
        }
        let written = match claim::has_store(path) {
            Ok(true) => current.write(path, lock),
            Ok(false) => Err(Problem::StoreMissing),
            Err(problem) => Err(problem),
        };
        written.map_err(|problem| problem.at(path))?;
        *identity = current;
        Ok(())
    }
}

fn new_identity(node: NodeId, cluster_id: String, store: Option<Uuid>) -> Identity {
    Identity {
        node,
        cluster_id,
        directory_id: random_id(),
        formed: false,
        store,
        members: BTreeMap::new(),
        may_hold_journals: false,
    }
}

fn check_members(home: &Claimed, members: &[Claimed]) -> Result<(), DataDirError> {
    let mut seen = BTreeMap::from([(home.identity.directory_id, &home.path)]);
    for Claimed { path, identity, .. } in members {
        if let Some(original) = seen.insert(identity.directory_id, path) {
            return Err(Problem::Copy(original.clone()).at(path));
        }
        if identity.store != Some(home.identity.directory_id) {
            return Err(Problem::OtherBroker(home.path.clone()).at(path));
        }
    }
    Ok(())
}
