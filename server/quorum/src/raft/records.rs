//! Our own stored form of each openraft value, so that upgrading openraft cannot change the format.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use openraft::impls::leader_id_adv::LeaderId;
use openraft::{EmptyNode, EntryPayload, StoredMembership};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tailrace_metadata::{Command, encoding};

use super::types::{Entry, LogId, Membership, RaftId, SnapshotMeta, Vote};

/// A value that the store can hold.
pub trait Record: Sized {
    type Stored: Serialize + DeserializeOwned;

    fn to_stored(&self) -> Self::Stored;

    fn from_stored(stored: Self::Stored) -> io::Result<Self>;

    fn encode(&self) -> io::Result<Vec<u8>> {
        encoding::encode(&self.to_stored())
    }

    fn decode(bytes: &[u8]) -> io::Result<Self> {
        Self::from_stored(encoding::decode(bytes)?)
    }
}

/// Whom a store was created for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Owner {
    pub id: RaftId,
    pub cluster_id: String,
}

impl Record for Owner {
    type Stored = Self;

    fn to_stored(&self) -> Self {
        self.clone()
    }

    fn from_stored(stored: Self) -> io::Result<Self> {
        Ok(stored)
    }
}

/// Which file a store was when it last joined its cluster. A copy is another file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    pub inode: u64,
    /// In nanoseconds since 1970, where the filesystem records it.
    pub birth_ns: Option<u64>,
}

impl Record for Origin {
    type Stored = Self;

    fn to_stored(&self) -> Self {
        *self
    }

    fn from_stored(stored: Self) -> io::Result<Self> {
        Ok(stored)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredVote {
    term: u64,
    leader: RaftId,
    committed: bool,
}

impl Record for Vote {
    type Stored = StoredVote;

    fn to_stored(&self) -> StoredVote {
        let LeaderId { term, node_id } = self.leader_id;
        StoredVote { term, leader: node_id, committed: self.committed }
    }

    fn from_stored(StoredVote { term, leader, committed }: StoredVote) -> io::Result<Self> {
        Ok(Self { leader_id: LeaderId { term, node_id: leader }, committed })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredLogId {
    term: u64,
    leader: RaftId,
    index: u64,
}

impl Record for LogId {
    type Stored = StoredLogId;

    fn to_stored(&self) -> StoredLogId {
        let LeaderId { term, node_id } = self.leader_id;
        StoredLogId { term, leader: node_id, index: self.index }
    }

    fn from_stored(StoredLogId { term, leader, index }: StoredLogId) -> io::Result<Self> {
        Ok(Self::new(LeaderId { term, node_id: leader }, index))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredMembers {
    /// One set, or two while the voters change.
    voters: Vec<BTreeSet<RaftId>>,
    /// Voters and learners.
    members: Vec<RaftId>,
}

impl Record for Membership {
    type Stored = StoredMembers;

    fn to_stored(&self) -> StoredMembers {
        let members = self.nodes().map(|(id, _)| *id).collect();
        StoredMembers { voters: self.get_joint_config().clone(), members }
    }

    fn from_stored(StoredMembers { voters, members }: StoredMembers) -> io::Result<Self> {
        if voters.is_empty() && members.is_empty() {
            return Ok(Self::default());
        }
        let members: BTreeMap<_, _> = members.into_iter().map(|id| (id, EmptyNode {})).collect();
        Self::new(voters, members)
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredEntry {
    id: StoredLogId,
    payload: StoredPayload,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredPayload {
    Blank,
    Command(Command),
    Membership(StoredMembers),
}

impl Record for Entry {
    type Stored = StoredEntry;

    fn to_stored(&self) -> StoredEntry {
        let payload = match &self.payload {
            EntryPayload::Blank => StoredPayload::Blank,
            EntryPayload::Normal(command) => StoredPayload::Command(command.clone()),
            EntryPayload::Membership(members) => StoredPayload::Membership(members.to_stored()),
        };
        StoredEntry { id: self.log_id.to_stored(), payload }
    }

    fn from_stored(stored: StoredEntry) -> io::Result<Self> {
        let payload = match stored.payload {
            StoredPayload::Blank => EntryPayload::Blank,
            StoredPayload::Command(command) => EntryPayload::Normal(command),
            StoredPayload::Membership(members) => {
                EntryPayload::Membership(Membership::from_stored(members)?)
            }
        };
        Ok(Self { log_id: LogId::from_stored(stored.id)?, payload })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoredSnapshotMeta {
    applied: Option<StoredLogId>,
    membership_at: Option<StoredLogId>,
    membership: StoredMembers,
}

impl Record for SnapshotMeta {
    type Stored = StoredSnapshotMeta;

    fn to_stored(&self) -> StoredSnapshotMeta {
        StoredSnapshotMeta {
            applied: self.last_log_id.as_ref().map(Record::to_stored),
            membership_at: self.last_membership.log_id().as_ref().map(Record::to_stored),
            membership: self.last_membership.membership().to_stored(),
        }
    }

    fn from_stored(stored: StoredSnapshotMeta) -> io::Result<Self> {
        Ok(Self {
            last_log_id: stored.applied.map(LogId::from_stored).transpose()?,
            last_membership: StoredMembership::new(
                stored.membership_at.map(LogId::from_stored).transpose()?,
                Membership::from_stored(stored.membership)?,
            ),
        })
    }
}
