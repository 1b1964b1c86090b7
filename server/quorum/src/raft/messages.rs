//! What nodes say to each other. `docs/reference/formats.md` describes each message.
//!
//! A node skips a field that it does not know, so a new one needs only a default. A new request needs a level.

use openraft::EntryPayload;
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tailrace_config::Address;
use tailrace_metadata::{Answer, Call, Command, FeatureLevel, NodeId, Outcome, Refusal};

use super::frame::Message;
use super::records::Record;
use super::types::{Entry, LogId, RaftId, SnapshotMeta, Types, Vote};
use crate::error::ClusterError;
use crate::roster::Roster;

pub const MAX_OPENING_BYTES: usize = 64 << 10;

/// The first frame of a connection.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    /// `None` until the sender has a cluster.
    pub cluster_id: Option<String>,
    pub from: RaftId,
    /// `None` only asks who is there, and the greeting ends the connection.
    pub to: Option<RaftId>,
    /// Where the sender lists itself.
    pub address: Option<Address>,
    #[serde(default)]
    pub supported_level: FeatureLevel,
    /// The sender is about to stop, and is not to be taken for dead before its session ends.
    #[serde(default)]
    pub is_stopping: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Greeting {
    /// `None` for a caller that is not authorised.
    pub card: Option<Card>,
    pub refusal: Option<String>,
}

/// What a node says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub id: RaftId,
    /// Random, and new with each process.
    pub incarnation: u64,
    pub cluster_id: Option<String>,
    /// Whether it holds nothing that a leader wrote. It may then still change its cluster.
    pub is_empty: bool,
    /// The first voters, if this process proposed the cluster.
    pub founders: Vec<RaftId>,
    /// Its `controller.quorum.voters`, in order of id.
    pub listed: Vec<NodeId>,
    pub leads: bool,
    /// Where it knows the leader to be, for those who list other voters.
    pub leader: Option<(NodeId, Address)>,
    /// Whether its `process.roles` has `broker`. Older nodes do not say.
    #[serde(default)]
    pub is_broker: Option<bool>,
    #[serde(default)]
    pub supported_level: FeatureLevel,
}

impl Message for Hello {}

impl Message for Greeting {}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Append(Append),
    Install(Install),
    Vote {
        vote: Sent<Vote>,
        last: Option<Sent<LogId>>,
        is_trial: bool,
        is_handed: bool,
    },
    HandOver {
        vote: Sent<Vote>,
        to: RaftId,
        last: Option<Sent<LogId>>,
    },
    Fetch(Fetch),
    Write(Command),
    /// Asks for an index that covers every write that has been answered.
    Barrier,
    Call(Call),
    Describe,
    /// Answered with an index.
    RaiseLevel {
        level: FeatureLevel,
        validate_only: bool,
    },
}

impl Request {
    /// The level that a node must support to be sent it.
    pub fn level(&self) -> FeatureLevel {
        match self {
            Self::Append(append) => {
                let levels = append.entries.iter().map(|entry| match &entry.0.payload {
                    EntryPayload::Normal(command) => command.level(),
                    EntryPayload::Blank | EntryPayload::Membership(_) => FeatureLevel::FIRST,
                });
                levels.max().unwrap_or_default()
            }
            Self::Write(command) => command.level(),
            Self::RaiseLevel { .. } => FeatureLevel::DURABILITY,
            Self::Call(Call::Sick(_) | Call::Clock(..)) => FeatureLevel::HEALING,
            Self::Install(_)
            | Self::Vote { .. }
            | Self::HandOver { .. }
            | Self::Fetch(_)
            | Self::Barrier
            | Self::Describe
            | Self::Call(
                Call::Register(_)
                | Call::Heartbeat(_)
                | Call::Leave(..)
                | Call::Report(_)
                | Call::Elect(..)
                | Call::Reassign(_)
                | Call::Unregister(_),
            ) => FeatureLevel::FIRST,
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Response {
    Done,
    Conflict,
    /// The answer to `Install`, and to an `Append` whose vote is older.
    Vote(Sent<Vote>),
    Ballot {
        vote: Sent<Vote>,
        last: Option<Sent<LogId>>,
        is_granted: bool,
    },
    Append(Append),
    Install(Install),
    Written {
        index: u64,
        outcome: Outcome,
    },
    Index(u64),
    Answer(Answer),
    Roster(Roster),
    Failed(Fault),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Append {
    pub vote: Sent<Vote>,
    pub previous: Option<Sent<LogId>>,
    pub entries: Vec<Sent<Entry>>,
    pub committed: Option<Sent<LogId>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Install {
    pub vote: Sent<Vote>,
    pub meta: Sent<SnapshotMeta>,
    #[serde(skip)]
    pub image: Vec<u8>,
}

/// Asks the leader for committed entries.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fetch {
    pub incarnation: u64,
    pub vote: Sent<Vote>,
    /// The last entry that the sender holds and knows to be committed.
    pub after: Option<Sent<LogId>>,
    pub wants_to_vote: bool,
    /// Whether a leader has accepted this process before. The first fetch never waits.
    pub is_admitted: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    NotLeader,
    Unsettled,
    DiskFull,
    Excluded(String),
    /// Only for a request that is above the first level.
    Refused(Refusal),
    Other(String),
}

impl Message for Request {
    fn may_be_large(&self) -> bool {
        match self {
            Self::Append(append) => !append.entries.is_empty(),
            Self::Call(call) => !matches!(call, Call::Heartbeat(_)),
            other => matches!(other, Self::Write(_)),
        }
    }

    fn attachment(&mut self) -> Option<&mut Vec<u8>> {
        if let Self::Install(install) = self { Some(&mut install.image) } else { None }
    }
}

impl Message for Response {
    fn may_be_large(&self) -> bool {
        match self {
            Self::Append(append) => !append.entries.is_empty(),
            other => matches!(other, Self::Written { .. }),
        }
    }

    fn attachment(&mut self) -> Option<&mut Vec<u8>> {
        if let Self::Install(install) = self { Some(&mut install.image) } else { None }
    }
}

impl Response {
    /// What to make of a response that is not the one that was hoped for.
    pub fn into_error(self) -> ClusterError {
        match self {
            Self::Failed(Fault::NotLeader) => ClusterError::NotLeader,
            Self::Failed(Fault::Unsettled) => ClusterError::Unsettled,
            Self::Failed(Fault::DiskFull) => ClusterError::DiskFull,
            Self::Failed(Fault::Excluded(why)) => ClusterError::Excluded(why),
            Self::Failed(Fault::Refused(refusal)) => ClusterError::Refused(refusal),
            Self::Failed(Fault::Other(why)) => ClusterError::Quorum(why.into()),
            _ => ClusterError::Quorum("a node answered another request than it was sent".into()),
        }
    }
}

impl From<ClusterError> for Response {
    fn from(error: ClusterError) -> Self {
        Self::Failed(match error {
            ClusterError::NotLeader => Fault::NotLeader,
            ClusterError::Unsettled | ClusterError::TimedOut(_) | ClusterError::Stopped => {
                Fault::Unsettled
            }
            ClusterError::DiskFull => Fault::DiskFull,
            ClusterError::Excluded(why) => Fault::Excluded(why),
            ClusterError::Refused(refusal) => Fault::Refused(refusal),
            ClusterError::Quorum(cause) => Fault::Other(cause.to_string()),
            other => Fault::Other(other.to_string()),
        })
    }
}

impl From<AppendEntriesRequest<Types>> for Append {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self {
            vote: Sent(request.vote),
            previous: request.prev_log_id.map(Sent),
            entries: request.entries.into_iter().map(Sent).collect(),
            committed: request.leader_commit.map(Sent),
        }
    }
}

impl From<Append> for AppendEntriesRequest<Types> {
    fn from(append: Append) -> Self {
        Self {
            vote: append.vote.0,
            prev_log_id: append.previous.map(|it| it.0),
            entries: append.entries.into_iter().map(|it| it.0).collect(),
            leader_commit: append.committed.map(|it| it.0),
        }
    }
}

/// A request's entries are taken whole or not at all, so its sender knows the rest.
impl From<AppendResult<Types>> for Response {
    fn from(result: AppendResult<Types>) -> Self {
        match result {
            Ok(_) => Self::Done,
            Err(AppendError::Conflict { .. }) => Self::Conflict,
            Err(AppendError::HigherVote(vote)) => Self::Vote(Sent(vote)),
        }
    }
}

/// One of openraft's values, which travels in its stored form.
#[derive(Clone)]
pub struct Sent<T>(pub T);

impl<T: Record> Serialize for Sent<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.to_stored().serialize(to)
    }
}

impl<'de, T: Record> Deserialize<'de> for Sent<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        T::from_stored(T::Stored::deserialize(from)?).map(Sent).map_err(serde::de::Error::custom)
    }
}
