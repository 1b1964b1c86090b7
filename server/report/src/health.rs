//! The one judgement of a cluster's health. The status page gathers the facts inside a broker, and
//! `tailrace cluster health` over the wire.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::DescribeLogDirsResponse;

use crate::sickness::{Damaged, Repair, Sickness, Stalled};

/// A voter that the controller has not heard from for this long counts as down.
const SILENCE_MS: i64 = 10_000;

/// What is known of the quorum and of the brokers.
pub struct Nodes {
    pub quorum: Quorum,
    /// The registered brokers, by id.
    pub brokers: BTreeMap<i32, Broker>,
}

/// What came of asking the controller.
#[derive(Clone, Default)]
pub enum Quorum {
    /// It has not been asked, or the asker may not know.
    #[default]
    Unknown,
    /// None answers.
    Lost,
    /// It answers, with the time since it heard from each voter, in milliseconds, if it ever has.
    Led(BTreeMap<i32, Option<i64>>),
}

pub struct Broker {
    pub state: State,
    /// The log directories that it says have failed, or its refusal to say.
    pub offline_dirs: Result<Vec<String>, ResponseError>,
    pub sickness: Sickness,
}

/// Whether a broker takes part in the cluster.
#[derive(Clone, PartialEq, Eq)]
pub enum State {
    /// It is active, and answers.
    Active,
    /// The metadata has it active, but it does not answer, for this reason.
    Unreachable(String),
    /// It is starting or silent. Over the wire, one that has stopped looks the same.
    Fenced,
    /// It has handed over and shut down.
    Stopped,
}

/// One partition, in broker ids.
#[derive(Default)]
pub struct Partition {
    pub leader: Option<i32>,
    pub replicas: Vec<i32>,
    pub isr: Vec<i32>,
    /// Those that a reassignment is adding.
    pub adding: Vec<i32>,
    /// Those that are out of service.
    pub offline: Vec<i32>,
    /// Its eligible and last known replicas, which are not in sync but may hold every committed
    /// record. `None` if the cluster does not tell.
    pub awaited: Option<Vec<i32>>,
    /// `min.insync.replicas`
    pub min_isr: usize,
}

/// What is wrong with the quorum or a broker. It displays as a sentence.
pub enum NodeProblem<'a> {
    NoController,
    /// The controller does not hear from this voter.
    VoterSilent(i32),
    /// This broker is not [`State::Active`].
    BrokerAway(i32, &'a State),
    /// This broker has lost this log directory.
    DirectoryOffline(i32, &'a str),
    /// This broker refuses to describe its log directories.
    DirectoriesUnknown(i32, ResponseError),
    DirectoryStalled(i32, &'a Stalled),
    ReplicaDamaged(i32, &'a Damaged),
    /// This broker has so many damaged replicas that it has not named.
    MoreDamaged(i32, usize),
}

/// What is wrong with a partition, the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PartitionProblem {
    /// No replica holds every committed record, so it has no leader until those are given up.
    Lost,
    /// It has no leader until a replica is back.
    NoLeader,
    /// It takes no write with `acks=all`.
    UnderMinIsr,
    /// A replica is out of sync.
    UnderReplicated,
}

/// What a broker's answer gives for [`Broker::offline_dirs`].
pub fn offline_dirs(response: &DescribeLogDirsResponse) -> Result<Vec<String>, ResponseError> {
    let offline = response.results.iter().filter(|dir| dir.error_code != 0);
    match ResponseError::try_from_code(response.error_code) {
        Some(refusal) => Err(refusal),
        None => Ok(offline.map(|dir| dir.log_dir.to_string()).collect()),
    }
}

impl Nodes {
    /// The quorum's problems, and then each broker's.
    pub fn problems(&self) -> Vec<NodeProblem<'_>> {
        let mut problems = match &self.quorum {
            Quorum::Unknown => Vec::new(),
            Quorum::Lost => vec![NodeProblem::NoController],
            Quorum::Led(voters) => {
                let silent = voters.iter().filter(|(_, ms)| ms.is_none_or(|ms| ms > SILENCE_MS));
                silent.map(|(&id, _)| NodeProblem::VoterSilent(id)).collect()
            }
        };
        for (&id, Broker { state, offline_dirs, sickness }) in &self.brokers {
            problems
                .extend((*state != State::Active).then_some(NodeProblem::BrokerAway(id, state)));
            match offline_dirs {
                Ok(dirs) => {
                    problems.extend(dirs.iter().map(|dir| NodeProblem::DirectoryOffline(id, dir)))
                }
                Err(refusal) => problems.push(NodeProblem::DirectoriesUnknown(id, *refusal)),
            }
            problems
                .extend(sickness.stalled.iter().map(|it| NodeProblem::DirectoryStalled(id, it)));
            problems.extend(sickness.damaged.iter().map(|it| NodeProblem::ReplicaDamaged(id, it)));
            problems.extend(
                (sickness.omitted > 0).then_some(NodeProblem::MoreDamaged(id, sickness.omitted)),
            );
        }
        problems
    }

    /// The partition's worst problem.
    pub fn judge(&self, partition: &Partition) -> Option<PartitionProblem> {
        let Partition { leader, replicas, isr, adding, offline, awaited, min_isr } = partition;
        let state = |id: &i32| self.brokers.get(id).map(|broker| &broker.state);
        // With no controller, nobody takes a dead broker's place or drops it from an ISR.
        let is_stuck = |id: &i32| {
            matches!((&self.quorum, state(id)), (Quorum::Lost, Some(State::Unreachable(_))))
        };
        // A lone broker shows a log that has failed as out of the ISR, though it may be whole.
        let has_failed = |id: &i32| offline.contains(id) && state(id) == Some(&State::Active);
        let factor = replicas.iter().filter(|id| !adding.contains(id)).count();
        let is_awaiting = awaited.as_ref().map(|ids| !ids.is_empty());
        if isr.is_empty() && is_awaiting == Some(false) && !replicas.iter().all(has_failed) {
            Some(PartitionProblem::Lost)
        } else if leader.as_ref().is_none_or(is_stuck) {
            Some(PartitionProblem::NoLeader)
        } else if isr.len() < factor.min(*min_isr)
            || is_awaiting == Some(true)
            || isr.iter().any(is_stuck)
        {
            Some(PartitionProblem::UnderMinIsr)
        } else {
            let is_behind = |id: &i32| !isr.contains(id) && !adding.contains(id);
            replicas.iter().any(is_behind).then_some(PartitionProblem::UnderReplicated)
        }
    }
}

impl State {
    pub fn name(&self) -> &'static str {
        match self {
            State::Active => "active",
            State::Unreachable(_) => "unreachable",
            State::Fenced => "fenced",
            State::Stopped => "stopped",
        }
    }
}

impl NodeProblem<'_> {
    /// Its name, for scripts.
    pub fn kind(&self) -> &'static str {
        match self {
            NodeProblem::NoController => "no-controller",
            NodeProblem::VoterSilent(_) => "voter-silent",
            NodeProblem::BrokerAway(_, State::Unreachable(_)) => "broker-unreachable",
            NodeProblem::BrokerAway(..) => "broker-fenced",
            NodeProblem::DirectoryOffline(..) => "directory-offline",
            NodeProblem::DirectoriesUnknown(..) => "directories-unknown",
            NodeProblem::DirectoryStalled(_, Stalled { is_hung: true, .. }) => "directory-hung",
            NodeProblem::DirectoryStalled(..) => "directory-full",
            NodeProblem::ReplicaDamaged(_, Damaged { repair: Repair::NoCopy, .. }) => {
                "records-lost"
            }
            NodeProblem::ReplicaDamaged(..) | NodeProblem::MoreDamaged(..) => "replica-damaged",
        }
    }
}

impl fmt::Display for NodeProblem<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            NodeProblem::NoController => {
                f.write_str("No controller answers: a majority of the voters is out of reach.")
            }
            NodeProblem::VoterSilent(id) => {
                write!(f, "The controller does not hear from voter {id}.")
            }
            NodeProblem::BrokerAway(id, State::Unreachable(why)) => {
                write!(f, "Broker {id} is unreachable: {why}.")
            }
            NodeProblem::BrokerAway(id, state) => write!(f, "Broker {id} is {}.", state.name()),
            NodeProblem::DirectoryOffline(id, dir) => write!(f, "{dir} is offline on broker {id}."),
            NodeProblem::DirectoriesUnknown(id, refusal) => {
                write!(f, "Broker {id} does not describe its log directories: {refusal}.")
            }
            NodeProblem::DirectoryStalled(id, Stalled { dir, is_hung }) => {
                write!(f, "{dir} {} on broker {id}.", if *is_hung { "hangs" } else { "is full" })
            }
            NodeProblem::ReplicaDamaged(id, damaged) => write!(f, "On broker {id}, {damaged}."),
            NodeProblem::MoreDamaged(id, count) => {
                write!(f, "Broker {id} has {count} more damaged replica(s).")
            }
        }
    }
}

impl PartitionProblem {
    /// Its name, for scripts.
    pub fn kind(self) -> &'static str {
        match self {
            PartitionProblem::Lost => "lost",
            PartitionProblem::NoLeader => "no-leader",
            PartitionProblem::UnderMinIsr => "under-min-isr",
            PartitionProblem::UnderReplicated => "under-replicated",
        }
    }

    /// Says that `count` partitions have it.
    pub fn sentence(self, count: usize) -> String {
        let what = match self {
            PartitionProblem::Lost => {
                "lost every complete copy: `tailrace cluster health` names them, and \
                 `tailrace cluster give-up` brings them back without the lost records"
            }
            PartitionProblem::NoLeader => "no leader",
            PartitionProblem::UnderMinIsr => "too few replicas in sync for acks=all",
            PartitionProblem::UnderReplicated => "a replica out of sync",
        };
        match count {
            1 => format!("1 partition has {what}."),
            _ => format!("{count} partitions have {what}."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replica_that_is_being_added_does_not_stand_in_for_one_that_is_out_of_sync() {
        let nodes = Nodes { quorum: Quorum::Unknown, brokers: BTreeMap::new() };
        let judge = |isr: &[i32]| {
            nodes.judge(&Partition {
                leader: Some(1),
                replicas: vec![1, 2, 3, 4],
                isr: isr.into(),
                adding: vec![3, 4],
                min_isr: 2,
                ..Partition::default()
            })
        };
        assert_eq!(judge(&[1, 2]), None);
        assert_eq!(judge(&[1, 3]), Some(PartitionProblem::UnderReplicated));
    }

    #[test]
    fn broker_that_refuses_to_describe_its_directories_is_not_taken_for_sound() {
        let code = ResponseError::ClusterAuthorizationFailed.code();
        let denial = DescribeLogDirsResponse::default().with_error_code(code);
        let broker = Broker {
            state: State::Active,
            offline_dirs: offline_dirs(&denial),
            sickness: Sickness::default(),
        };
        let nodes = Nodes { quorum: Quorum::Unknown, brokers: [(2, broker)].into() };
        let kinds = Vec::from_iter(nodes.problems().iter().map(NodeProblem::kind));
        assert_eq!(kinds, ["directories-unknown"]);
    }
}
