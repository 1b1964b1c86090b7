//! How far groups are behind the ends of the logs. The largest lags are collected from every table,
//! a little at a time.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use tailrace_engine::Offset;
use tailrace_metadata::{Image, PartitionKey, Topic};
use tokio::time::timeout;

use super::coordinator::Coordinator;
use super::model::Committed;
use super::table::GroupTable;
use crate::codec::Text;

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
    fn add(&mut self, more: Vec<Lag>) {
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

impl Coordinator {
    pub async fn reading(&self, within: Duration) -> Reading {
        let (partitions, mut reading) = (self.partitions(), Reading::default());
        let ask = async |partition| {
            let mut topics = BTreeSet::new();
            let look: Arc<Look<Text>> =
                Arc::new(|_: &Text, topic: &Text, _: &Offsets| Some(topic.clone()));
            self.walk(partition, look, |more| topics.extend(more)).await.map(|()| topics)
        };
        let answers = join_all(partitions.iter().map(|&it| timeout(within, ask(it)))).await;
        for (partition, answer) in partitions.iter().zip(answers) {
            match answer {
                Ok(Ok(topics)) => {
                    reading.topics.extend(topics);
                    reading.answered.push(*partition);
                }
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
        let look: Arc<Look<Lag>> =
            Arc::new(move |group: &Text, topic: &Text, offsets: &Offsets| {
                Lag::of(group, image.topic(topics.get(topic)?)?, offsets, &ranges)
            });
        let ask = async |partition| {
            let mut lags = Lags::default();
            self.walk(partition, look.clone(), |more| lags.add(more)).await.map(|()| lags)
        };
        let mut all = Lags { is_partial, ..Lags::default() };
        for answer in join_all(answered.into_iter().map(|it| timeout(within, ask(it)))).await {
            match answer {
                Ok(Ok(lags)) => {
                    all.omitted += lags.omitted;
                    all.add(lags.largest);
                }
                _ => all.is_partial = true,
            }
        }
        all
    }

    /// Shows `look` every group's offsets in one table, and gives `take` what it finds.
    async fn walk<T: Send + 'static>(
        &self,
        partition: i32,
        look: Arc<Look<T>>,
        mut take: impl FnMut(Vec<T>),
    ) -> Result<(), ResponseError> {
        let mut ids = self.inspect(partition, |table| table.ids()).await?;
        while !ids.is_empty() {
            let look = look.clone();
            let some = move |table: &GroupTable| (table.map_offsets(&mut ids, &*look), ids);
            let (found, rest) = self.inspect(partition, some).await?;
            take(found);
            ids = rest;
        }
        Ok(())
    }
}
