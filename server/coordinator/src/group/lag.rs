//! How far groups are behind the ends of the logs. The largest lags are collected from every table,
//! a little at a time.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_engine::Offset;
use tailrace_metadata::{Image, PartitionKey, Topic};
use tokio::time::timeout;

use super::coordinator::Coordinator;
use super::model::Committed;
use crate::codec::Text;
use crate::share::Summary;

/// How many pairs of group and topic are reported.
const MAX_LAGS: usize = 1000;

/// One group's in one topic.
type Offsets = BTreeMap<i32, Committed>;

/// Takes a group, a topic and the offsets.
type Look<T> = dyn Fn(&Text, &Text, &Offsets) -> Option<T> + Send + Sync;

/// What a group has yet to read of the partitions of a topic that it has offsets for.
#[derive(Debug)]
pub struct Lag {
    pub group: Text,
    pub topic: Text,
    /// How many of those partitions have no known range.
    pub unknown_partitions: usize,
    /// In the others.
    known_records: u64,
}

impl Lag {
    /// `None` if the group has no offset in the topic.
    fn of(
        group: &Text,
        topic: &Topic,
        offsets: &Offsets,
        ranges: &HashMap<PartitionKey, Range<Offset>, impl BuildHasher>,
    ) -> Option<Lag> {
        // A negative offset is a client's way to say that it has none.
        let mut offsets = offsets.iter().filter(|(_, it)| it.offset >= 0).peekable();
        offsets.peek()?;
        let (group, name) = (group.clone(), topic.name.as_str().into());
        let mut lag = Lag { group, topic: name, unknown_partitions: 0, known_records: 0 };
        for (&index, committed) in offsets {
            match ranges.get(&PartitionKey { topic: topic.id, index }) {
                Some(range) => {
                    let behind = range.end.0.saturating_sub(committed.offset.max(range.start.0));
                    lag.known_records = lag.known_records.saturating_add(behind.max(0) as u64);
                }
                None => lag.unknown_partitions += 1,
            }
        }
        Some(lag)
    }

    /// A share group's in one topic, from each partition's summary if that is known. `None` if it has
    /// not begun to read the topic.
    pub fn of_share(
        group: &Text,
        topic: &Topic,
        summaries: &[(PartitionKey, Option<Summary>)],
        ranges: &HashMap<PartitionKey, Range<Offset>, impl BuildHasher>,
    ) -> Option<Lag> {
        let mut begun =
            summaries.iter().filter(|(_, it)| it.is_none_or(|it| it.start_offset >= 0)).peekable();
        begun.peek()?;
        let (group, name) = (group.clone(), topic.name.as_str().into());
        let mut lag = Lag { group, topic: name, unknown_partitions: 0, known_records: 0 };
        for (key, summary) in begun {
            match summary.zip(ranges.get(key)).and_then(|(it, log)| it.lag(log.start.0, log.end.0))
            {
                Some(behind) => lag.known_records = lag.known_records.saturating_add(behind as u64),
                None => lag.unknown_partitions += 1,
            }
        }
        Some(lag)
    }

    /// `None` unless it is known for every partition.
    pub fn records(&self) -> Option<u64> {
        (self.unknown_partitions == 0).then_some(self.known_records)
    }

    /// One that is unknown may be the largest. Names break ties, so that the same series are chosen
    /// from one scrape to the next.
    pub fn worst_first(&self, other: &Lag) -> Ordering {
        let size = |lag: &Lag| (lag.unknown_partitions > 0, lag.known_records);
        (size(other), &self.group, &self.topic).cmp(&(size(self), &other.group, &other.topic))
    }
}

#[derive(Debug, Default)]
pub struct Lags {
    pub largest: Vec<Lag>,
    /// How many smaller ones were left out.
    pub omitted: usize,
    /// Whether a table did not answer, so that its groups are missing.
    pub is_partial: bool,
}

impl Lags {
    pub fn add(&mut self, more: Vec<Lag>) {
        self.largest.extend(more);
        if self.largest.len() > MAX_LAGS {
            self.largest.select_nth_unstable_by(MAX_LAGS, Lag::worst_first);
            self.omitted += self.largest.drain(MAX_LAGS..).len();
        }
    }
}

/// What this broker's groups read.
#[derive(Default)]
pub struct Reading {
    /// The topics in which they have offsets.
    pub topics: BTreeSet<Text>,
    /// The partitions whose tables answered. The others are not waited for a second time.
    answered: Vec<i32>,
    is_partial: bool,
}

/// The share groups that this broker coordinates, each with the partitions that have a state.
#[derive(Default)]
pub struct ShareReading {
    pub groups: Vec<(Text, Vec<PartitionKey>)>,
    pub is_partial: bool,
}

impl Coordinator {
    pub async fn reading(&self, within: Duration) -> Reading {
        let look = |_: &Text, topic: &Text, _: &Offsets| Some(topic.clone());
        let found = self.walk(self.partitions(), within, Arc::new(look), BTreeSet::extend).await;
        let mut reading = Reading::default();
        for (partition, topics) in found {
            match topics {
                Some(topics) => {
                    reading.topics.extend(topics);
                    reading.answered.push(partition);
                }
                None => reading.is_partial = true,
            }
        }
        reading
    }

    pub async fn share_reading(&self, within: Duration) -> ShareReading {
        let ask = |partition| {
            timeout(
                within,
                self.call_partition(partition, |it| Ok(it.table.all_share_partitions())),
            )
        };
        let mut reading = ShareReading::default();
        for answer in join_all(self.partitions().into_iter().map(ask)).await {
            match answer {
                Ok(Ok(groups)) => reading.groups.extend(groups),
                _ => reading.is_partial = true,
            }
        }
        reading
    }

    /// The lags in the topics of `reading`, of the groups whose tables answer in time.
    pub async fn lags(
        &self,
        Reading { topics, answered, is_partial }: Reading,
        image: Arc<Image>,
        ranges: HashMap<PartitionKey, Range<Offset>, impl BuildHasher + Send + Sync + 'static>,
        within: Duration,
    ) -> Lags {
        let look = move |group: &Text, topic: &Text, offsets: &Offsets| {
            Lag::of(group, image.topic(topics.get(topic)?)?, offsets, &ranges)
        };
        let mut all = Lags { is_partial, ..Lags::default() };
        for (_, lags) in self.walk(answered, within, Arc::new(look), Lags::add).await {
            match lags {
                Some(lags) => {
                    all.omitted += lags.omitted;
                    all.add(lags.largest);
                }
                None => all.is_partial = true,
            }
        }
        all
    }

    /// All that `look` finds in the offsets of this broker's groups, if every table answers in time.
    pub async fn find<T: Send + 'static>(
        &self,
        within: Duration,
        look: Arc<Look<T>>,
    ) -> Option<Vec<T>> {
        let sums = self
            .walk(self.partitions(), within, look, |all: &mut Vec<T>, some| all.extend(some))
            .await;
        let each: Option<Vec<_>> = sums.into_iter().map(|it| it.1).collect();
        Some(each?.into_iter().flatten().collect())
    }

    /// Shows `look` every group's offsets, and has `add` sum up what it finds in each table. A table
    /// that does not answer in time has no sum.
    async fn walk<T: Send + 'static, Sum: Default>(
        &self,
        partitions: Vec<i32>,
        within: Duration,
        look: Arc<Look<T>>,
        add: fn(&mut Sum, Vec<T>),
    ) -> Vec<(i32, Option<Sum>)> {
        let walk_one = async |partition| {
            let mut sum = Sum::default();
            let mut ids = self.call_partition(partition, |it| Ok(it.table.ids())).await.ok()?;
            while !ids.is_empty() {
                let look = look.clone();
                let some = self.call_partition(partition, move |it| {
                    Ok((it.table.map_offsets(&mut ids, &*look), ids))
                });
                let (found, rest) = some.await.ok()?;
                add(&mut sum, found);
                ids = rest;
            }
            Some(sum)
        };
        let sums = join_all(partitions.iter().map(|&it| timeout(within, walk_one(it)))).await;
        partitions.into_iter().zip(sums.into_iter().map(|sum| sum.unwrap_or(None))).collect()
    }
}
