//! What each call does to a draft. Every change to a partition ends with whatever follows from it:
//! a smaller ISR, a finished move, an election.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{
    ElectionNotNeeded, EligibleLeadersNotAvailable, PreferredLeaderNotAvailable,
    UnknownTopicOrPartition,
};

use super::call::{
    Election, Heartbeat, IsrChange, LogEnd, Proposal, Registration, ReplicaReport, Reply,
    SickReport,
};
use super::draft::{Draft, Note};
use super::partition::{self, Facts, Policy, without};
use super::{moves, sick};
use crate::error::Refusal;
use crate::model::{
    Ailment, BrokerEpoch, BrokerState, BrokerStatus, NodeId, PartitionKey, PartitionMeta, Topic,
};

/// Gives each topic's settings.
pub type Policies<'a> = &'a dyn Fn(&Topic) -> Policy;

/// What the replicas of partitions with no leader hold.
pub type Ends = BTreeMap<PartitionKey, BTreeMap<NodeId, LogEnd>>;

pub struct Work<'a> {
    pub draft: Draft<'a>,
    pub policies: Policies<'a>,
    pub ends: &'a Ends,
    pub is_heard: &'a dyn Fn(NodeId) -> bool,
    /// Whether a partition's sick replicas are to give way now.
    pub is_grace_over: &'a dyn Fn(PartitionKey, &PartitionMeta) -> bool,
}

impl Work<'_> {
    pub fn register(&mut self, new: Registration) -> BrokerEpoch {
        let Registration { broker, incarnation, directory, stopped_cleanly_in, is_ready } = new;
        let (node, old) = (broker.id, self.draft.status(broker.id));
        if let Some(old) = old.filter(|old| old.incarnation == incarnation) {
            return old.epoch;
        }
        let since = self.draft.image.version() + 1;
        let (epoch, state) = (BrokerEpoch(since as i64), BrokerState::Fenced);
        let status = BrokerStatus { epoch, incarnation, directory, state, since };
        self.draft.set_broker(node, Some((broker, status)));
        let is_clean = old.is_some_and(|old| Some(old.epoch) == stopped_cleanly_in);
        let is_replaced = old.is_some_and(|old| old.directory != directory);
        let why = match old {
            Some(_) if is_replaced => format!("broker {node} registered with another disk"),
            Some(_) if !is_clean => format!("broker {node} registered after an unclean stop"),
            _ => format!("broker {node} registered"),
        };
        let change = |partition: &mut PartitionMeta| {
            partition.offline.retain(|&it| it != node);
            if is_replaced {
                sick::set(partition, node, None);
                partition::forget(partition, node);
            } else if !is_clean {
                partition::distrust(partition, node);
            }
        };
        self.settle_all(&why, |it| it.replicas.contains(&node), change);
        if is_replaced {
            self.note_lost(node);
        }
        if is_ready {
            self.activate(node);
        } else {
            self.draft.note(Note::Routine(why));
        }
        epoch
    }

    fn note_lost(&mut self, node: NodeId) {
        for topic in self.draft.image.topics() {
            let is_newly_lost = |(key, old): &(PartitionKey, &PartitionMeta)| {
                !old.is_lost() && self.draft.partition(*key).is_some_and(PartitionMeta::is_lost)
            };
            let count = topic.keyed().filter(is_newly_lost).count();
            if count > 0 {
                self.draft.note(Note::Warning(format!(
                    "{count} partition(s) of {} had their only whole copy on the last disk of broker \
                     {node}, and stay offline until an unclean election gives their records up",
                    topic.name
                )));
            }
        }
    }

    pub fn heartbeat(&mut self, Heartbeat { node, version, .. }: Heartbeat) -> Reply {
        let is_due =
            |it: BrokerStatus| it.state == BrokerState::Fenced && version >= Some(it.since);
        if self.draft.status(node).is_some_and(is_due) {
            self.activate(node);
            self.draft.note(Note::Routine(format!("broker {node} is active")));
        }
        Reply::Done
    }

    fn activate(&mut self, node: NodeId) {
        self.draft.set_state(node, BrokerState::Active);
        let is_waiting = |it: &PartitionMeta| it.leader.is_none() && it.replicas.contains(&node);
        self.settle_all(&format!("broker {node} is back"), is_waiting, |_| ());
    }

    pub fn leave(&mut self, node: NodeId) -> Reply {
        if self.draft.status(node).is_some_and(|it| it.state != BrokerState::Stopped) {
            let why = format!("broker {node} is shutting down");
            self.draft.set_state(node, BrokerState::Stopped);
            self.settle_all(&why, |it| it.isr.contains(&node), |_| ());
            self.draft.note(Note::Routine(why));
        }
        Reply::Done
    }

    pub fn unregister(&mut self, node: NodeId) -> Reply {
        let why = format!("broker {node} was unregistered");
        self.draft.set_broker(node, None);
        let image = self.draft.image;
        let give_up =
            |it: &mut PartitionMeta| partition::give_up(it, node, |other| image.is_active(other));
        self.settle_all(&why, |it| it.replicas.contains(&node), give_up);
        self.draft.note(Note::Warning(why));
        Reply::Done
    }

    pub fn report(&mut self, report: ReplicaReport) -> Reply {
        let ReplicaReport { node, proposals, ends, offline, .. } = report;
        for (key, proposal) in proposals {
            self.change_isr(key, node, proposal);
        }
        for (key, is_offline) in offline {
            let what = if is_offline { "offline" } else { "online again" };
            let _ = self.edit(key, &format!("the log on broker {node} is {what}"), |it, _| {
                it.offline.retain(|&other| other != node);
                it.offline.extend(Some(node).filter(|_| is_offline && it.replicas.contains(&node)));
                Ok(())
            });
        }
        for (key, _) in ends {
            let _ = self.edit(key, "its replicas have compared their logs", |_, _| Ok(()));
        }
        Reply::Done
    }

    pub fn report_sick(&mut self, SickReport { node, changes, .. }: SickReport) -> Reply {
        for (key, ailment) in changes {
            let what = match ailment {
                None => "is well again",
                Some(Ailment::Damaged | Ailment::GivenUp) => "is damaged",
                Some(Ailment::Full) => "has a full disk",
                Some(Ailment::Hung) => "has a disk that hangs",
            };
            let _ = self.edit(key, &format!("the replica on broker {node} {what}"), |it, _| {
                sick::set(it, node, ailment.map(Ailment::as_reported));
                Ok(())
            });
        }
        Reply::Done
    }

    fn change_isr(&mut self, key: PartitionKey, leader: NodeId, proposal: Proposal) {
        let is_current =
            |it: &&PartitionMeta| it.version == proposal.version && it.leader == Some(leader);
        let Some(unchanged) = self.draft.partition(key).filter(is_current).cloned() else { return };
        let (isr, why) = match proposal.change {
            IsrChange::Remove(nodes) => {
                (without(&unchanged.isr, &without(&nodes, &[leader])), "a follower fell behind")
            }
            IsrChange::Add(node, epoch) => {
                let is_same = self.draft.status(node).is_some_and(|it| it.epoch == epoch);
                let may_join = is_same
                    && self.draft.is_active(node)
                    && without(&unchanged.replicas, &unchanged.offline).contains(&node)
                    && !unchanged.isr.contains(&node);
                let joiner = may_join.then_some(node);
                (unchanged.isr.iter().copied().chain(joiner).collect(), "a follower caught up")
            }
        };
        self.draft.set_partition(key, unchanged, why);
        let _ = self.edit(key, why, |it, facts| {
            partition::set_isr(it, isr, facts.policy);
            Ok(())
        });
    }

    pub fn elect(&mut self, key: PartitionKey, election: Election) -> Result<(), Refusal> {
        let not_needed = Refusal::new(ElectionNotNeeded, "The partition has that leader already.");
        if election == Election::Unclean {
            self.edit(key, "an unclean election was asked for", |it, facts| match it.leader {
                Some(leader) if sick::rank(it, leader) == 1 => {
                    it.sick
                        .iter_mut()
                        .filter(|it| it.0 == leader)
                        .for_each(|it| it.1 = Ailment::GivenUp);
                    Ok(())
                }
                Some(_) => Err(not_needed),
                None => partition::elect_unclean(it, facts).then_some(()).ok_or_else(|| {
                    Refusal::new(EligibleLeadersNotAvailable, "No replica is active.")
                }),
            })?;
            self.note_unclean(key);
            return Ok(());
        }
        self.edit(key, "that is its preferred leader", |it, facts| {
            let preferred = it.replicas.first().copied();
            if it.leader == preferred {
                return Err(not_needed);
            }
            if !preferred.is_some_and(|node| it.isr.contains(&node) && facts.is_usable(it, node)) {
                let message = "The preferred leader is not in sync.";
                return Err(Refusal::new(PreferredLeaderNotAvailable, message));
            }
            if preferred.is_some_and(|node| it.ailment(node).is_some()) {
                let message = "The preferred leader is damaged, or its disk is full or hangs.";
                return Err(Refusal::new(PreferredLeaderNotAvailable, message));
            }
            partition::set_leader(it, preferred);
            Ok(())
        })
    }

    pub fn reassign(
        &mut self,
        key: PartitionKey,
        target: Option<Vec<NodeId>>,
    ) -> Result<(), Refusal> {
        let image = self.draft.image;
        match target {
            Some(target) => self.edit(key, "it is being reassigned", |it, _| {
                moves::start(it, &target, |node| image.broker(node).is_some())
            }),
            None => self.edit(key, "its reassignment was cancelled", |it, facts| {
                moves::cancel(it, facts.policy)
            }),
        }
    }

    /// Changes one partition, and does what follows from that.
    fn edit(
        &mut self,
        key: PartitionKey,
        why: &str,
        change: impl FnOnce(&mut PartitionMeta, Facts) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let topic = self.draft.image.topic_by_id(key.topic).ok_or_else(unknown_partition)?;
        self.edit_under((self.policies)(topic), key, why, change)
    }

    /// Applies `change` to each `chosen` partition, drops unusable replicas from its ISR, and elects.
    pub fn settle_all(
        &mut self,
        why: &str,
        chosen: impl Fn(&PartitionMeta) -> bool,
        change: impl Fn(&mut PartitionMeta),
    ) {
        let (image, policies) = (self.draft.image, self.policies);
        for topic in image.topics() {
            let policy = LazyCell::new(|| policies(topic));
            for (key, _) in topic.keyed() {
                if self.draft.partition(key).is_some_and(&chosen) {
                    let _ = self.edit_under(*policy, key, why, |it, _| {
                        change(it);
                        Ok(())
                    });
                }
            }
        }
    }

    fn edit_under(
        &mut self,
        policy: Policy,
        key: PartitionKey,
        why: &str,
        change: impl FnOnce(&mut PartitionMeta, Facts) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let old = self.draft.partition(key).ok_or_else(unknown_partition)?;
        let is_active = |node| self.draft.is_active(node);
        let facts = Facts {
            policy,
            is_active: &is_active,
            is_heard: self.is_heard,
            ends: self.ends.get(&key),
        };
        let mut new = old.clone();
        change(&mut new, facts)?;
        partition::drop_unusable(&mut new, facts);
        moves::finish_if_ready(&mut new, policy);
        partition::elect(&mut new, facts);
        if !new.sick.is_empty() && (self.is_grace_over)(key, &new) {
            sick::relieve(&mut new, facts);
        }
        let is_unclean = new.leader.is_none()
            && policy.allows_unclean
            && partition::have_reported(&new, facts)
            && partition::elect_unclean(&mut new, facts);
        if new != *old {
            self.draft.set_partition(key, new, why);
        }
        if is_unclean {
            self.note_unclean(key);
        }
        Ok(())
    }

    fn note_unclean(&mut self, key: PartitionKey) {
        let Some(topic) = self.draft.image.topic_by_id(key.topic) else { return };
        let line = format!("{}-{} had an unclean election", topic.name, key.index);
        self.draft.note(Note::UncleanElection(format!("{line}, and may have lost records")));
    }
}

fn unknown_partition() -> Refusal {
    Refusal::new(UnknownTopicOrPartition, "There is no such partition.")
}
