//! Which directory holds each partition. It does no I/O.
//!
//! A partition that exists is never given a second home: if it may be in a directory that cannot be
//! read, it waits for that directory.

use std::collections::{BTreeSet, HashMap};

use tailrace_metadata::{PartitionKey, TopicId};

/// One directory's partitions by directory name, each with its topic's id if that could be read.
pub type Listing = HashMap<String, Option<TopicId>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    In(usize),
    /// In none of the directories that could be read.
    Unknown,
    /// In both of these, and only the operator can tell which is right.
    Twice(usize, usize),
}

pub struct Placement {
    homes: HashMap<TopicId, HashMap<i32, Home>>,
    /// How many partitions each directory has.
    counts: Vec<usize>,
}

impl Placement {
    pub fn new(dir_count: usize) -> Placement {
        Placement { homes: HashMap::new(), counts: vec![0; dir_count] }
    }

    /// Looks for a partition from before this start. A directory that is offline has no listing.
    pub fn find(&mut self, key: PartitionKey, dir_name: &str, listings: &[Option<Listing>]) {
        let marked = |id: Option<TopicId>| {
            let holds =
                |&dir: &usize| listings[dir].as_ref().and_then(|it| it.get(dir_name)) == Some(&id);
            let mut dirs = (0..listings.len()).filter(holds);
            dirs.next().map(|first| {
                dirs.next().map_or(Home::In(first), |second| Home::Twice(first, second))
            })
        };
        let out_of_reach = listings.iter().any(Option::is_none).then_some(Home::Unknown);
        if let Some(home) = marked(Some(key.topic)).or(out_of_reach).or_else(|| marked(None)) {
            self.settle(key, home);
        }
    }

    /// The partition's home. A new one goes to whichever of `candidates` has fewest.
    pub fn assign(&mut self, key: PartitionKey, candidates: &[usize]) -> Home {
        if let Some(&home) = self.homes.get(&key.topic).and_then(|homes| homes.get(&key.index)) {
            return home;
        }
        match candidates.iter().min_by_key(|&&dir| self.counts[dir]) {
            Some(&dir) => self.settle(key, Home::In(dir)),
            None => Home::Unknown,
        }
    }

    fn settle(&mut self, key: PartitionKey, home: Home) -> Home {
        if let Home::In(dir) = home {
            self.counts[dir] += 1;
        }
        self.homes.entry(key.topic).or_default().insert(key.index, home);
        home
    }

    /// Forgets a partition that has moved to other brokers.
    pub fn release(&mut self, key: PartitionKey) {
        let home = self.homes.get_mut(&key.topic).and_then(|homes| homes.remove(&key.index));
        if let Some(Home::In(dir)) = home {
            self.counts[dir] -= 1;
        }
    }

    /// Forgets a deleted topic, and returns the directories that may hold its files.
    pub fn remove(&mut self, topic: TopicId) -> BTreeSet<usize> {
        let (all, mut holders) = (0..self.counts.len(), BTreeSet::new());
        let Some(homes) = self.homes.remove(&topic) else { return all.collect() };
        for home in homes.into_values() {
            if let Home::In(dir) = home {
                self.counts[dir] -= 1;
                holders.insert(dir);
            } else {
                holders.extend(all.clone());
            }
        }
        holders
    }

    pub fn partitions_in(&self, dir: usize) -> impl Iterator<Item = PartitionKey> {
        self.homes.iter().flat_map(move |(&topic, homes)| {
            let here = homes.iter().filter(move |(_, home)| **home == Home::In(dir));
            here.map(move |(&index, _)| PartitionKey { topic, index })
        })
    }
}

#[cfg(test)]
mod tests {
    use tailrace_metadata::random_id;

    use super::*;

    #[test]
    fn new_partitions_fill_up_the_candidate_with_fewest() {
        let (mut placement, topic) = (Placement::new(3), TopicId(random_id()));
        let mut assign =
            |index, candidates| placement.assign(PartitionKey { topic, index }, candidates);
        assert_eq!([0, 1].map(|index| assign(index, &[0])), [Home::In(0); 2]);
        assert_eq!([2, 3, 4].map(|index| assign(index, &[0, 2])), [2, 2, 0].map(Home::In));
        assert_eq!([assign(0, &[1]), assign(5, &[])], [Home::In(0), Home::Unknown]);
        assert_eq!(placement.remove(topic), [0, 2].into());
        assert_eq!(placement.counts, [0; 3]);
    }

    #[test]
    fn existing_partition_gets_a_new_home_only_if_every_directory_lacks_it() {
        let key = PartitionKey { topic: TopicId(random_id()), index: 0 };
        let holding = |id| Some(Listing::from([("t-0".to_owned(), id)]));
        let (ours, unmarked) = (|| holding(Some(key.topic)), || holding(None));
        let (other, empty) = (|| holding(Some(TopicId(random_id()))), || Some(Listing::new()));
        for (listings, home) in [
            ([None, ours()], Home::In(1)),
            ([unmarked(), ours()], Home::In(1)),
            ([other(), unmarked()], Home::In(1)),
            ([empty(), other()], Home::In(0)),
            ([empty(), None], Home::Unknown),
            ([unmarked(), None], Home::Unknown),
            ([ours(), ours()], Home::Twice(0, 1)),
        ] {
            let mut placement = Placement::new(2);
            placement.find(key, "t-0", &listings);
            assert_eq!(placement.assign(key, &[0]), home, "{listings:?}");
        }
    }
}
