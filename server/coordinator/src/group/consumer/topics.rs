//! [`SubscribedTopics`]: the topics that a group's members read, by name or by regular expression.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use tailrace_metadata::Image;

use super::model::{Matches, MemberMetadata};
use crate::codec::Text;

/// Estimates of what the structures around a name and an expression take.
const NAME_OVERHEAD_BYTES: usize = 96;
const PATTERN_OVERHEAD_BYTES: usize = 512;

/// What an assignor takes for each topic of each member, which also bounds its time.
pub const SUBSCRIPTION_BYTES: usize = 32;

/// The least time between two matchings of one expression.
const REMATCH_AFTER_MS: i64 = 1000;

pub fn names_bytes(names: &BTreeSet<Text>) -> usize {
    names.iter().map(|name| NAME_OVERHEAD_BYTES + name.len()).sum()
}

#[derive(Default)]
pub struct SubscribedTopics {
    /// How many members name each. None is zero.
    named: BTreeMap<Text, usize>,
    patterns: BTreeMap<Text, Pattern>,
    /// The sum over `patterns`. The names are counted with their members.
    size_bytes: usize,
}

#[derive(Default)]
struct Pattern {
    members: usize,
    /// As they are stored.
    matches: Option<Matches>,
    matches_bytes: usize,
    /// `None` after a load.
    last_matching: Option<Matching>,
}

struct Matching {
    /// The member whose rights decided which topics count.
    member_id: Text,
    version: i64,
    now_ms: i64,
}

impl Pattern {
    fn topics(&self) -> impl Iterator<Item = &Text> {
        self.matches.iter().flat_map(|it| it.topics.iter())
    }

    fn size_bytes(&self) -> usize {
        let count = self.matches.as_ref().map_or(0, |it| it.topics.len());
        self.matches_bytes + self.members * count * SUBSCRIPTION_BYTES
    }
}

impl SubscribedTopics {
    pub fn size_bytes(&self) -> usize {
        self.size_bytes + self.patterns.len() * PATTERN_OVERHEAD_BYTES
    }

    fn change_pattern(&mut self, pattern: &Text, change: impl FnOnce(&mut Pattern)) {
        let known = self.patterns.entry(pattern.clone()).or_default();
        self.size_bytes = self.size_bytes.strict_sub(known.size_bytes());
        change(known);
        self.size_bytes += known.size_bytes();
    }

    pub fn add(&mut self, member: &MemberMetadata) {
        member.topics.iter().for_each(|name| *self.named.entry(name.clone()).or_default() += 1);
        if let Some(pattern) = &member.pattern {
            self.change_pattern(pattern, |known| known.members += 1);
        }
    }

    /// An expression outlasts its last member until [`SubscribedTopics::forget_if_unused`].
    pub fn subtract(&mut self, member: &MemberMetadata) {
        for name in member.topics.iter() {
            match self.named.entry(name.clone()) {
                Entry::Occupied(count) if *count.get() == 1 => _ = count.remove(),
                Entry::Occupied(count) => *count.into_mut() -= 1,
                Entry::Vacant(_) => panic!("the subscription to {name:?} was not counted"),
            }
        }
        if let Some(pattern) = &member.pattern {
            self.change_pattern(pattern, |known| known.members = known.members.strict_sub(1));
        }
    }

    /// Whether it was unused and had a record.
    pub fn forget_if_unused(&mut self, pattern: &Text) -> bool {
        let Entry::Occupied(known) = self.patterns.entry(pattern.clone()) else { return false };
        if known.get().members > 0 {
            return false;
        }
        let forgotten = known.remove();
        self.size_bytes = self.size_bytes.strict_sub(forgotten.size_bytes());
        forgotten.matches.is_some()
    }

    pub fn matches(&self, pattern: &str) -> Option<&Matches> {
        self.patterns.get(pattern)?.matches.as_ref()
    }

    /// The expressions that have a record.
    pub fn matched_patterns(&self) -> impl Iterator<Item = &Text> {
        self.patterns.iter().filter(|(_, it)| it.matches.is_some()).map(|(pattern, _)| pattern)
    }

    pub fn set_matches(&mut self, pattern: &Text, matches: Matches) {
        self.change_pattern(pattern, |known| {
            known.matches_bytes = names_bytes(&matches.topics);
            known.matches = Some(matches);
        });
    }

    /// How much more memory one more member of an expression would take, if it brought `new` matches.
    pub fn growth_bytes(&self, pattern: &str, new: Option<&Matches>) -> usize {
        let known = self.patterns.get(pattern);
        let grown = Pattern {
            members: known.map_or(0, |it| it.members) + 1,
            matches: new.or(self.matches(pattern)).cloned(),
            matches_bytes: match new {
                Some(new) => names_bytes(&new.topics),
                None => known.map_or(0, |it| it.matches_bytes),
            },
            last_matching: None,
        };
        grown.size_bytes().saturating_sub(known.map_or(0, Pattern::size_bytes))
    }

    pub fn note_matching(&mut self, pattern: &Text, member_id: &Text, version: i64, now_ms: i64) {
        let matching = Matching { member_id: member_id.clone(), version, now_ms };
        self.change_pattern(pattern, |known| known.last_matching = Some(matching));
    }

    /// Whether topics or ACLs may have changed since an expression was last matched, and it `is_turn`
    /// of the one who asks, given who matched it then.
    pub fn is_stale(
        &self,
        pattern: &str,
        image: &Image,
        now_ms: i64,
        is_turn: impl FnOnce(&Text) -> bool,
    ) -> bool {
        let last = self.patterns.get(pattern).and_then(|it| it.last_matching.as_ref());
        last.is_none_or(|last| {
            last.version != image.version() as i64
                && now_ms >= last.now_ms + REMATCH_AFTER_MS
                && is_turn(&last.member_id)
        })
    }

    /// One may come more than once.
    pub fn of<'a>(&'a self, member: &'a MemberMetadata) -> impl Iterator<Item = &'a Text> {
        let pattern = member.pattern.as_ref().and_then(|pattern| self.patterns.get(pattern));
        member.topics.iter().chain(pattern.into_iter().flat_map(Pattern::topics))
    }

    pub fn is_read_by(&self, member: &MemberMetadata, name: &str) -> bool {
        let matches = member.pattern.as_ref().and_then(|pattern| self.matches(pattern));
        member.topics.contains(name) || matches.is_some_and(|it| it.topics.contains(name))
    }

    /// Each with a number of members. One may come more than once.
    fn counts(&self) -> impl Iterator<Item = (&Text, usize)> {
        let used = self.patterns.values().filter(|it| it.members > 0);
        let matched = used.flat_map(|it| it.topics().map(|name| (name, it.members)));
        self.named.iter().map(|(name, &count)| (name, count)).chain(matched)
    }

    /// One may come more than once.
    pub fn names(&self) -> impl Iterator<Item = &Text> {
        self.counts().map(|(name, _)| name)
    }

    pub fn partition_count(&self, image: &Image) -> usize {
        let topics = BTreeSet::from_iter(self.names()).into_iter().filter_map(|it| image.topic(it));
        topics.map(|topic| topic.partitions.len()).sum()
    }

    /// Changes when a subscribed topic comes, goes or grows. It covers how many members read each too,
    /// so a load notices a change of members whose epoch was cut off the end of the log.
    pub fn hash(&self, image: &Image) -> i64 {
        let hashes = self.counts().filter_map(|(name, members)| {
            let topic = image.topic(name)?;
            let (high, low) = topic.id.0.as_u64_pair();
            let hash = mix(high ^ mix(low ^ mix(topic.partitions.len() as u64)));
            Some(hash.wrapping_mul(members as u64))
        });
        hashes.fold(0, u64::wrapping_add) as i64
    }
}

/// SplitMix64. The hash is stored, so it must be the same in every process.
pub fn mix(number: u64) -> u64 {
    let number = number.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}
