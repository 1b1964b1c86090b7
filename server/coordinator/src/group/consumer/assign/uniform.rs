//! The uniform assignor: members get as nearly the same number of partitions as their subscriptions
//! allow, and keep what they can.
//!
//! Where all read the same topics, the numbers differ by at most one, and no fewer partitions could
//! move. Otherwise partitions move until no single move would make two members more even.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashSet};

use tailrace_metadata::{PartitionKey, TopicId};

use super::{Partitions, Subscriber, Topic};

/// How often the search for a move may find that a member does not read a topic. That bounds the time
/// for a large group of unlike subscriptions, which then stays less even until its next assignment.
const MAX_MISSES: usize = 2_000_000;

/// What one member has so far.
#[derive(Clone, Default)]
struct Share {
    /// No list is empty.
    topics: BTreeMap<TopicId, Vec<i32>>,
    count: usize,
}

impl Share {
    fn add(&mut self, key: PartitionKey) {
        self.topics.entry(key.topic).or_default().push(key.index);
        self.count += 1;
    }

    /// The one that came last, which is the least likely to be read already.
    fn take(&mut self, topic: TopicId) -> PartitionKey {
        let indexes = self.topics.get_mut(&topic).expect("the caller has found the topic");
        let index = indexes.pop().expect("no list is empty");
        if indexes.is_empty() {
            self.topics.remove(&topic);
        }
        self.count -= 1;
        PartitionKey { topic, index }
    }

    fn into_partitions(self) -> Partitions {
        let keys = |(topic, indexes): (TopicId, Vec<i32>)| {
            indexes.into_iter().map(move |index| PartitionKey { topic, index })
        };
        self.topics.into_iter().flat_map(keys).collect()
    }
}

/// The topic's number of partitions, if the member reads it.
fn partitions_read(member: &Subscriber<'_>, topic: TopicId) -> Option<i32> {
    let found = member.topics.binary_search_by_key(&topic, |&(id, _)| id);
    found.ok().map(|at| member.topics[at].1)
}

pub fn assign(members: &[Subscriber<'_>], mut topics: Vec<Topic>) -> Vec<Partitions> {
    let (mut shares, mut kept) = (vec![Share::default(); members.len()], HashSet::new());
    for (member, share) in members.iter().zip(&mut shares) {
        for &key in member.target {
            let count = partitions_read(member, key.topic).unwrap_or(0);
            if (0..count).contains(&key.index) && kept.insert(key) {
                share.add(key);
            }
        }
    }
    // The topics that leave least choice go first.
    topics.sort_by_key(|topic| topic.readers.len());
    for topic in &topics {
        hand_out(topic, &kept, &mut shares);
    }
    let mut misses_left = MAX_MISSES;
    while even_out(members, &mut shares, &mut misses_left) {}
    shares.into_iter().map(Share::into_partitions).collect()
}

/// Gives each partition that nobody has kept to the reader that has fewest.
fn hand_out(topic: &Topic, kept: &HashSet<PartitionKey>, shares: &mut [Share]) {
    let counts = topic.readers.iter().map(|&member| Reverse((shares[member].count, member)));
    let mut readers = BinaryHeap::from_iter(counts);
    let keys = (0..topic.partitions).map(|index| PartitionKey { topic: topic.id, index });
    for key in keys.filter(|key| !kept.contains(key)) {
        let mut lightest = readers.peek_mut().expect("a topic has a reader");
        let Reverse((count, member)) = &mut *lightest;
        shares[*member].add(key);
        *count += 1;
    }
}

/// Moves partitions from the members that have most to those that have fewest. Whether it moved any.
///
/// Each move lowers the sum of the squares of the counts, so repeating this comes to an end.
fn even_out(members: &[Subscriber<'_>], shares: &mut [Share], misses_left: &mut usize) -> bool {
    let counts = shares.iter().enumerate().map(|(member, share)| (share.count, member));
    let mut takers = BTreeSet::from_iter(counts.filter(|&(_, it)| !members[it].topics.is_empty()));
    let mut givers = takers.clone();
    let mut has_moved = false;
    while let Some((count, giver)) = givers.pop_last() {
        let mut found = None;
        'search: for &(taker_count, taker) in takers.iter().take_while(|it| it.0 + 1 < count) {
            for &topic in shares[giver].topics.keys() {
                if partitions_read(&members[taker], topic).is_some() {
                    found = Some((taker_count, taker, topic));
                    break 'search;
                }
                let Some(left) = misses_left.checked_sub(1) else { return false };
                *misses_left = left;
            }
        }
        let Some((taker_count, taker, topic)) = found else { continue };
        let key = shares[giver].take(topic);
        shares[taker].add(key);
        for (old_count, member) in [(count, giver), (taker_count, taker)] {
            givers.remove(&(old_count, member));
            takers.remove(&(old_count, member));
            givers.insert((shares[member].count, member));
            takers.insert((shares[member].count, member));
        }
        has_moved = true;
    }
    has_moved
}
