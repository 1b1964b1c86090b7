//! [`Members`]: who is in a consumer group, who holds each partition, and when their time is up.
//!
//! A member changes only through these methods, which write its records.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use kafka_protocol::ResponseError::{self, FencedInstanceId, UnknownMemberId};
use tailrace_metadata::{Image, PartitionKey};

use super::assign::Subscriber;
use super::model::{Current, Matches, MemberMetadata, Partitions};
use super::record::ConsumerRecord;
use super::stored::StoredConsumerGroup;
use super::topics::{SubscribedTopics, names_bytes};
use crate::codec::Text;
use crate::group::model::Identity;
use crate::group::record::Record;
use crate::group::step::{NEVER, Step};

/// Estimates of what the structures around the strings and bytes take.
const MEMBER_OVERHEAD_BYTES: usize = 1536;
const PROTOCOL_OVERHEAD_BYTES: usize = 96;
/// For a partition in a target, and again for one that is held.
pub const PARTITION_BYTES: usize = 80;

#[derive(Clone)]
pub struct Member {
    pub metadata: MemberMetadata,
    pub current: Current,
    pub target: Partitions,
    /// Whether it has said that it reads just its assigned partitions. A load forgets that.
    has_acknowledged: bool,
    expires_ms: i64,
    /// By when it must have given its partitions up or, if it is classic, joined or synced.
    rebalance_ends_ms: i64,
}

impl Member {
    pub fn new(metadata: MemberMetadata, current: Current, target: Partitions) -> Member {
        Member {
            metadata,
            current,
            target,
            has_acknowledged: false,
            expires_ms: NEVER,
            rebalance_ends_ms: NEVER,
        }
    }

    fn size_bytes(&self, id: &str) -> usize {
        let count = self.target.len() + self.current.assigned.len() + self.current.revoking.len();
        unassigned_bytes(id, &self.metadata) + count * PARTITION_BYTES
    }
}

/// What a member with no partitions keeps in memory.
pub fn unassigned_bytes(id: &str, member: &MemberMetadata) -> usize {
    let optional = [&member.instance_id, &member.rack_id, &member.pattern, &member.assignor];
    let texts = optional.into_iter().flatten().chain([&member.client_id, &member.client_host]);
    let protocols = member.classic.iter().flat_map(|it| &it.protocols);
    let protocols = protocols.map(|it| PROTOCOL_OVERHEAD_BYTES + it.name.len() + it.metadata.len());
    MEMBER_OVERHEAD_BYTES
        + id.len()
        + texts.map(|text| text.len()).sum::<usize>()
        + names_bytes(&member.topics)
        + protocols.sum::<usize>()
}

/// The ids of the members whose time is up.
#[derive(Default)]
pub struct Overdue {
    pub silent: Vec<Text>,
    pub slow: Vec<Text>,
}

#[derive(Default)]
pub struct Members {
    group: Text,
    by_id: BTreeMap<Text, Member>,
    /// The member id of each static member.
    instances: HashMap<Text, Text>,
    /// How many members hold each partition. It is one, unless stored records said otherwise.
    holders: HashMap<PartitionKey, u32>,
    topics: SubscribedTopics,
    classic_count: usize,
    /// No deadline is earlier. A heartbeat leaves it alone, and so costs the same in any group.
    wake_ms: i64,
    /// The sum over `by_id`.
    members_bytes: usize,
}

/// Who they are.
impl Members {
    pub fn restore(group: Text, mut stored: StoredConsumerGroup) -> Members {
        let mut all = Members { group, wake_ms: NEVER, ..Members::default() };
        let ids = stored.metadata.keys().chain(stored.targets.keys()).chain(stored.currents.keys());
        for id in BTreeSet::from_iter(ids.cloned()) {
            let metadata = stored.metadata.remove(&id).unwrap_or_default();
            let current = stored.currents.remove(&id).unwrap_or_default();
            let target = stored.targets.remove(&id).unwrap_or_default();
            all.insert(id, Member::new(metadata, current, target));
        }
        for (pattern, matches) in stored.matches {
            all.topics.set_matches(&pattern, matches);
        }
        all
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Member)> + Clone {
        self.by_id.iter()
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn are_all_classic(&self) -> bool {
        self.classic_count == self.len()
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    /// The member id that the static member `who` has at present.
    pub fn current_id(&self, who: &Identity) -> Option<&Text> {
        self.instances.get(who.instance_id.as_ref()?)
    }

    pub fn find(&self, who: &Identity) -> Result<&Member, ResponseError> {
        match self.current_id(who) {
            None if who.instance_id.is_some() => Err(UnknownMemberId),
            Some(current) if *current != who.member_id => Err(FencedInstanceId),
            _ => self.get(&who.member_id).ok_or(UnknownMemberId),
        }
    }

    pub fn topics(&self) -> &SubscribedTopics {
        &self.topics
    }

    /// Whether a member other than the one whose state is `own` holds a partition.
    pub fn is_held_by_another(&self, key: &PartitionKey, own: &Current) -> bool {
        self.holders.get(key).is_some_and(|&count| count > own.held_since(key).is_some().into())
    }

    /// In the order of [`Members::iter`].
    pub fn subscribers<'a>(&'a self, image: &'a Image) -> Vec<Subscriber<'a>> {
        let subscriber = |(id, member): (&'a Text, &'a Member)| {
            let topics = self.topics.of(&member.metadata).filter_map(|name| image.topic(name));
            let mut topics = Vec::from_iter(topics.map(|it| (it.id, it.partitions.len() as i32)));
            topics.sort_unstable();
            topics.dedup();
            let instance_id = member.metadata.instance_id.as_deref();
            Subscriber { id, instance_id, topics, target: &member.target }
        };
        self.by_id.iter().map(subscriber).collect()
    }

    pub fn size_bytes(&self) -> usize {
        self.members_bytes + self.topics.size_bytes()
    }

    pub fn assert_invariants(&self) {
        debug_assert!(self.instances.values().all(|id| self.by_id.contains_key(id)));
        debug_assert!(self.iter().all(|(_, it)| self.wake_ms <= it.expires_ms));
        debug_assert!(self.iter().all(|(_, it)| self.wake_ms <= it.rebalance_ends_ms));
        let is_unused = self.members_bytes == 0 && self.holders.is_empty();
        assert!(!self.is_empty() || is_unused, "members of {:?} are still counted", self.group);
    }
}

/// How they change. An id that is passed here is a member's, unless it is to be added.
impl Members {
    fn insert(&mut self, id: Text, member: Member) {
        self.members_bytes += member.size_bytes(&id);
        self.classic_count += usize::from(member.metadata.classic.is_some());
        self.instances.extend(member.metadata.instance_id.clone().map(|it| (it, id.clone())));
        member.current.held().for_each(|&key| *self.holders.entry(key).or_default() += 1);
        self.topics.add(&member.metadata);
        let replaced = self.by_id.insert(id, member);
        assert!(replaced.is_none(), "a member of group {:?} was added twice", self.group);
    }

    fn take(&mut self, id: &str) -> (Text, Member) {
        let (id, member) = self.by_id.remove_entry(id).expect("the caller has found the member");
        self.members_bytes = self.members_bytes.strict_sub(member.size_bytes(&id));
        self.classic_count -= usize::from(member.metadata.classic.is_some());
        if let Some(instance) = &member.metadata.instance_id
            && self.instances.get(instance) == Some(&id)
        {
            self.instances.remove(instance);
        }
        for &key in member.current.held() {
            match self.holders.entry(key) {
                Entry::Occupied(count) if *count.get() == 1 => _ = count.remove(),
                Entry::Occupied(count) => *count.into_mut() -= 1,
                Entry::Vacant(_) => panic!("{key:?} was held and not counted"),
            }
        }
        self.topics.subtract(&member.metadata);
        (id, member)
    }

    fn write(&self, record: ConsumerRecord, step: &mut Step) {
        step.records.push(Record::Consumer { group: self.group.clone(), record });
    }

    fn write_member(&self, id: &Text, step: &mut Step) {
        let Member { metadata, current, target, .. } = self.by_id[id].clone();
        self.write(ConsumerRecord::Metadata(id.clone(), Some(metadata)), step);
        self.write(ConsumerRecord::Target(id.clone(), Some(target)), step);
        self.write(ConsumerRecord::Current(id.clone(), Some(current)), step);
    }

    pub fn write_all(&self, step: &mut Step) {
        self.by_id.keys().for_each(|id| self.write_member(id, step));
    }

    /// Those of every member and expression.
    pub fn tombstones(&self) -> impl Iterator<Item = ConsumerRecord> {
        let patterns = self.topics.matched_patterns();
        let patterns = patterns.map(|pattern| ConsumerRecord::Matches(pattern.clone(), None));
        self.by_id.keys().flat_map(tombstones_of).chain(patterns)
    }

    pub fn add(&mut self, id: &Text, metadata: MemberMetadata, step: &mut Step) {
        self.write(ConsumerRecord::Metadata(id.clone(), Some(metadata.clone())), step);
        self.insert(id.clone(), Member::new(metadata, Current::default(), Partitions::new()));
    }

    /// Gives a static member's place and partitions to its new process, which starts from epoch 0.
    pub fn replace(&mut self, old_id: &str, new_id: &Text, step: &mut Step) {
        let (old_id, old) = self.take(old_id);
        tombstones_of(&old_id).into_iter().for_each(|record| self.write(record, step));
        let current = Current { epoch: 0, previous_epoch: 0, ..old.current };
        self.insert(new_id.clone(), Member::new(old.metadata, current, old.target));
        self.write_member(new_id, step);
    }

    pub fn remove(&mut self, id: &str, step: &mut Step) {
        let (id, member) = self.take(id);
        tombstones_of(&id).into_iter().for_each(|record| self.write(record, step));
        self.release_pattern(member.metadata.pattern, step);
        self.holders.shrink_to(2 * self.holders.len());
        self.instances.shrink_to(2 * self.instances.len());
    }

    fn release_pattern(&mut self, pattern: Option<Text>, step: &mut Step) {
        if let Some(pattern) = pattern.filter(|it| self.topics.forget_if_unused(it)) {
            self.write(ConsumerRecord::Matches(pattern, None), step);
        }
    }

    pub fn set_metadata(&mut self, id: &str, metadata: MemberMetadata, step: &mut Step) {
        if self.by_id[id].metadata == metadata {
            return;
        }
        let (id, mut member) = self.take(id);
        self.write(ConsumerRecord::Metadata(id.clone(), Some(metadata.clone())), step);
        let old = std::mem::replace(&mut member.metadata, metadata);
        if old.classic.is_some() && member.metadata.classic.is_none() {
            // It will never join or sync again.
            member.rebalance_ends_ms = NEVER;
        }
        self.insert(id, member);
        self.release_pattern(old.pattern, step);
    }

    /// A member of the consumer protocol that is to give partitions up gets a deadline for that.
    pub fn set_current(&mut self, id: &str, current: Current, step: &mut Step) {
        let (id, mut member) = self.take(id);
        let old = &member.current;
        let mut gained = current.assigned.keys().filter(|key| old.held_since(key).is_none());
        let is_free = gained.all(|key| !self.holders.contains_key(key));
        assert!(is_free, "member {id:?} of group {:?} is given another's partition", self.group);
        member.has_acknowledged &= current.assigned.keys().eq(old.assigned.keys());
        self.write(ConsumerRecord::Current(id.clone(), Some(current.clone())), step);
        let is_revoking = !current.revoking.is_empty();
        let is_classic = member.metadata.classic.is_some();
        member.current = current;
        self.insert(id.clone(), member);
        if !is_classic {
            self.end_rebalance(&id);
            if is_revoking {
                self.begin_rebalance(&id, step);
            }
        }
    }

    /// Takes what a member says that it reads, if it does. Whether it has acknowledged its partitions.
    pub fn acknowledge(&mut self, id: &str, owned: Option<&Partitions>) -> bool {
        let member = self.member_mut(id);
        if let Some(owned) = owned {
            member.has_acknowledged = owned.iter().eq(member.current.assigned.keys());
        }
        member.has_acknowledged
    }

    /// One for each member, in the order of [`Members::iter`].
    pub fn set_targets(&mut self, targets: Vec<Partitions>, step: &mut Step) {
        assert_eq!(targets.len(), self.len(), "an assignor has left a member out");
        for ((id, member), target) in self.by_id.iter_mut().zip(targets) {
            if member.target != target {
                let old_bytes = member.target.len() * PARTITION_BYTES;
                self.members_bytes =
                    self.members_bytes.strict_sub(old_bytes) + target.len() * PARTITION_BYTES;
                member.target.clone_from(&target);
                let record = ConsumerRecord::Target(id.clone(), Some(target));
                step.records.push(Record::Consumer { group: self.group.clone(), record });
            }
        }
    }

    /// Takes what member `id` has found its expression to match. Whether that is other topics.
    pub fn set_matches(
        &mut self,
        id: &Text,
        pattern: &Text,
        new: &Matches,
        step: &mut Step,
    ) -> bool {
        self.topics.note_matching(pattern, id, new.version, step.context.now_ms);
        let old = self.topics.matches(pattern).map(|it| it.topics.clone());
        if old.as_ref() != Some(&new.topics) {
            self.write(ConsumerRecord::Matches(pattern.clone(), Some(new.clone())), step);
            self.topics.set_matches(pattern, new.clone());
        }
        old.unwrap_or_default() != new.topics
    }
}

fn tombstones_of(id: &Text) -> [ConsumerRecord; 3] {
    use ConsumerRecord::*;
    [Current(id.clone(), None), Target(id.clone(), None), Metadata(id.clone(), None)]
}

/// Their deadlines.
impl Members {
    fn member_mut(&mut self, id: &str) -> &mut Member {
        self.by_id.get_mut(id).expect("the caller has found the member")
    }

    pub fn resume(&mut self, step: &Step) {
        for id in Vec::from_iter(self.by_id.keys().cloned()) {
            self.renew(&id, step);
            let Member { metadata, current, .. } = &self.by_id[&id];
            if metadata.classic.is_none() && !current.revoking.is_empty() {
                self.begin_rebalance(&id, step);
            }
        }
    }

    /// Starts a member's session timeout again.
    pub fn renew(&mut self, id: &str, step: &Step) {
        let timeout_ms = match &self.by_id[id].metadata.classic {
            Some(classic) => classic.session_timeout_ms,
            None => step.config.consumer.session_timeout_ms(step.settings_of(&self.group)),
        };
        self.member_mut(id).expires_ms = step.after(timeout_ms);
        self.wake_ms = self.wake_ms.min(step.after(timeout_ms));
    }

    /// Starts a member's rebalance timeout, unless that is running.
    pub fn begin_rebalance(&mut self, id: &str, step: &Step) {
        let member = self.member_mut(id);
        let ends_ms =
            member.rebalance_ends_ms.min(step.after(member.metadata.rebalance_timeout_ms));
        member.rebalance_ends_ms = ends_ms;
        self.wake_ms = self.wake_ms.min(ends_ms);
    }

    pub fn end_rebalance(&mut self, id: &str) {
        self.member_mut(id).rebalance_ends_ms = NEVER;
    }

    /// When [`Members::overdue`] is next due.
    pub fn wake_ms(&self) -> i64 {
        self.wake_ms
    }

    /// The caller must remove them.
    pub fn overdue(&mut self, now_ms: i64) -> Overdue {
        let mut overdue = Overdue::default();
        self.wake_ms = NEVER;
        for (id, member) in &self.by_id {
            if member.expires_ms <= now_ms {
                overdue.silent.push(id.clone());
            } else if member.rebalance_ends_ms <= now_ms {
                overdue.slow.push(id.clone());
            } else {
                self.wake_ms = self.wake_ms.min(member.expires_ms).min(member.rebalance_ends_ms);
            }
        }
        overdue
    }
}
