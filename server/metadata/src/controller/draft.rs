//! An image with the controller's changes on top, and the decisions that would make them real.

use std::collections::BTreeMap;

use crate::command::Decision;
use crate::image::Image;
use crate::model::{BrokerMeta, BrokerState, BrokerStatus, NodeId, PartitionKey, PartitionMeta};

/// Bounds the size of a log entry.
const PARTITIONS_PER_DECISION: usize = 4096;

pub struct Draft<'a> {
    pub image: &'a Image,
    brokers: BTreeMap<NodeId, Option<(BrokerMeta, BrokerStatus)>>,
    /// Each with why it changed.
    partitions: BTreeMap<PartitionKey, (PartitionMeta, String)>,
    notes: Vec<Note>,
}

/// What to commit, in order, and what to log once that is done.
#[derive(Debug, Default)]
pub struct Plan {
    pub decisions: Vec<Decision>,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    Routine(String),
    Warning(String),
    /// A new leader that may lack committed records.
    UncleanElection(String),
    /// Any other new leader.
    Election(String),
}

impl<'a> Draft<'a> {
    pub fn new(image: &'a Image) -> Draft<'a> {
        Draft { image, brokers: BTreeMap::new(), partitions: BTreeMap::new(), notes: Vec::new() }
    }

    pub fn status(&self, node: NodeId) -> Option<BrokerStatus> {
        match self.brokers.get(&node) {
            Some(changed) => changed.as_ref().map(|(_, status)| *status),
            None => self.image.status(node),
        }
    }

    pub fn is_active(&self, node: NodeId) -> bool {
        self.status(node).is_some_and(|it| it.state == BrokerState::Active)
    }

    pub fn set_broker(&mut self, node: NodeId, registered: Option<(BrokerMeta, BrokerStatus)>) {
        self.brokers.insert(node, registered);
    }

    pub fn set_state(&mut self, node: NodeId, state: BrokerState) {
        let registered = || self.image.broker(node).cloned().zip(self.image.status(node));
        if let Some((_, status)) = self.brokers.entry(node).or_insert_with(registered) {
            (status.state, status.since) = (state, self.image.version() + 1);
        }
    }

    pub fn partition(&self, key: PartitionKey) -> Option<&PartitionMeta> {
        self.partitions.get(&key).map(|(it, _)| it).or_else(|| self.image.partition(key))
    }

    /// Raises the partition's version, even if nothing else differs. Its leader epoch rises by one at most.
    pub fn set_partition(&mut self, key: PartitionKey, mut changed: PartitionMeta, why: &str) {
        let Some(old) = self.image.partition(key) else { return };
        changed.version = old.version + 1;
        changed.leader_epoch.0 = changed.leader_epoch.0.min(old.leader_epoch.0.saturating_add(1));
        let why = self.partitions.remove(&key).map_or_else(|| why.to_owned(), |(_, first)| first);
        self.partitions.insert(key, (changed, why));
    }

    pub fn note(&mut self, note: Note) {
        self.notes.push(note);
    }

    /// Brokers change last, so that one is never registered while partitions still trust its past.
    pub fn finish(mut self) -> Plan {
        let changed = std::mem::take(&mut self.partitions);
        for (key, (new, why)) in &changed {
            self.assert_sound(*key, new);
            self.notes.extend(describe(self.image, *key, new, why));
        }
        let mut partitions = changed.into_iter().map(|(key, (it, _))| (key, it)).peekable();
        let (mut decisions, mut number) = (Vec::new(), self.image.decisions());
        while partitions.peek().is_some() || !self.brokers.is_empty() {
            let chunk = partitions.by_ref().take(PARTITIONS_PER_DECISION).collect();
            let brokers = match partitions.peek() {
                Some(_) => Vec::new(),
                None => std::mem::take(&mut self.brokers).into_iter().collect(),
            };
            number += 1;
            decisions.push(Decision { number, brokers, partitions: chunk });
        }
        Plan { decisions, notes: self.notes }
    }

    /// A bug must stop here, since every node applies what is committed. What the image had wrong
    /// already is stored data, and no bug of this controller's.
    fn assert_sound(&self, key: PartitionKey, new: &PartitionMeta) {
        let Some(old) = self.image.partition(key).filter(|it| it.is_sound()) else { return };
        assert!(new.is_sound(), "{old:?} becomes {new:?}");
        let is_fenced = new.leader_epoch > old.leader_epoch || old.leader_epoch.0 == i32::MAX;
        assert!(new.leader == old.leader || is_fenced, "{new:?} is in the epoch of {old:?}");
        let is_usable = |node: &NodeId| self.is_active(*node) && !new.offline.contains(node);
        assert!(new.isr.iter().all(is_usable), "{new:?} waits for a replica that cannot serve");
    }
}

/// A partition with one replica changes only with its broker, which has a line of its own.
fn describe(image: &Image, key: PartitionKey, new: &PartitionMeta, why: &str) -> Option<Note> {
    let (name, old) = (&image.topic_by_id(key.topic)?.name, image.partition(key)?);
    if new.replicas.len() == 1 && new.replicas == old.replicas {
        return None;
    }
    let list = |nodes: &[NodeId]| format!("{:?}", nodes.iter().map(|it| it.0).collect::<Vec<_>>());
    let mut changes = Vec::new();
    if new.leader != old.leader {
        let leader = new.leader.map_or("none".to_owned(), |node| node.to_string());
        changes.push(format!("leader {leader} in epoch {}", new.leader_epoch));
    }
    for (what, old, new) in
        [("ISR", &old.isr, &new.isr), ("replicas", &old.replicas, &new.replicas)]
    {
        if old != new {
            changes.push(format!("{what} {} to {}", list(old), list(new)));
        }
    }
    let line = format!("{name}-{}: {}, because {why}", key.index, changes.join(", "));
    Some(match new.leader {
        _ if changes.is_empty() => return None,
        None => Note::Warning(line),
        _ if new.leader != old.leader => Note::Election(line),
        _ => Note::Routine(line),
    })
}
