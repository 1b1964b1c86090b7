//! Which partitions there are, who leads them, and how large they are.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError::{LeaderNotAvailable, UnknownTopicOrPartition};
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, DescribeLogDirsRequest, TopicName};

use super::refusal::{check, refusal};
use super::session::{Session, To, topic_name};

/// How long a view waits for a part of the cluster before it shows the rest.
pub const GLANCE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition {
    pub topic: String,
    pub index: i32,
}

impl Partition {
    pub fn new(topic: &str, index: i32) -> Partition {
        Partition { topic: topic.to_owned(), index }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// Topics by name, each with its partitions in order.
#[derive(Default)]
pub struct Layout(pub BTreeMap<String, MetadataResponseTopic>);

impl Layout {
    /// Those of `names` that exist, or every topic.
    pub fn existing(session: &mut Session, names: Option<&[String]>) -> Result<Layout> {
        session.retry(|session| {
            let mut layout = Layout::default();
            for mut topic in session.metadata(names)?.topics {
                let name = topic.name.as_ref().map(|it| it.to_string()).unwrap_or_default();
                if topic.error_code != UnknownTopicOrPartition.code() {
                    check(topic.error_code).with_context(|| format!("topic {name}"))?;
                    topic.partitions.sort_by_key(|it| it.partition_index);
                    layout.0.insert(name, topic);
                }
            }
            Ok(layout)
        })
    }

    /// All of `names`, or an error.
    pub fn of(session: &mut Session, names: &[String]) -> Result<Layout> {
        // Another broker may have created a topic a moment ago.
        let mut tries = if session.broker_ids().len() > 1 { 10 } else { 0 };
        loop {
            let layout = Layout::existing(session, Some(names))?;
            match names.iter().find(|it| !layout.0.contains_key(*it)) {
                None => return Ok(layout),
                Some(name) if tries == 0 => bail!("topic {name} does not exist"),
                Some(_) => session.waiter.pause(Duration::from_millis(100))?,
            }
            tries -= 1;
        }
    }

    pub fn of_topic(session: &mut Session, name: &str) -> Result<Layout> {
        Layout::of(session, &[name.to_owned()])
    }

    pub fn around<'a>(
        session: &mut Session,
        partitions: impl IntoIterator<Item = &'a Partition>,
    ) -> Result<Layout> {
        let names = BTreeSet::from_iter(partitions.into_iter().map(|it| &it.topic));
        Layout::existing(session, Some(&Vec::from_iter(names.into_iter().cloned())))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Partition, &MetadataResponsePartition)> {
        self.0.iter().flat_map(|(name, topic)| {
            topic.partitions.iter().map(|it| (Partition::new(name, it.partition_index), it))
        })
    }

    pub fn partitions(&self) -> Vec<Partition> {
        self.iter().map(|it| it.0).collect()
    }

    /// These partitions of each topic, or all if there are no `indexes`.
    pub fn select(&self, indexes: &[i32]) -> Result<Vec<Partition>> {
        for name in self.0.keys() {
            for &index in indexes {
                let exists = self.get(&Partition::new(name, index)).is_some();
                ensure!(exists, "topic {name} has no partition {index}");
            }
        }
        let mut all = self.partitions();
        all.retain(|it| indexes.is_empty() || indexes.contains(&it.index));
        Ok(all)
    }

    pub fn get(&self, partition: &Partition) -> Option<&MetadataResponsePartition> {
        self.0.get(&partition.topic)?.partitions.get(usize::try_from(partition.index).ok()?)
    }

    pub fn leader(&self, partition: &Partition) -> Result<i32> {
        match self.get(partition).map(|it| it.leader_id.0) {
            None => Err(refusal(UnknownTopicOrPartition, format!("{partition} does not exist"))),
            Some(..0) => Err(refusal(LeaderNotAvailable, format!("{partition} has no leader"))),
            Some(leader) => Ok(leader),
        }
    }

    /// Sorts partitions by leader. Each that has none leaves its error in `failure`.
    pub fn by_leader<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a Partition>,
        failure: &mut Result<()>,
    ) -> BTreeMap<i32, Vec<Partition>> {
        let mut led = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions {
            match self.leader(partition) {
                Ok(leader) => led.entry(leader).or_default().push(partition.clone()),
                Err(error) => *failure = Err(error),
            }
        }
        led
    }

    /// The bytes of each partition's largest replica, among the brokers that answer. It complains
    /// of the others.
    pub fn sizes(&self, session: &mut Session) -> BTreeMap<Partition, i64> {
        let topic =
            |name, all| DescribableLogDirTopic::default().with_topic(name).with_partitions(all);
        let topics = nest(&self.partitions(), |it| it.index, topic);
        let request = DescribeLogDirsRequest::default().with_topics(Some(topics));
        let mut sizes = BTreeMap::new();
        for broker in session.broker_ids() {
            // Sizes take a right on the cluster, which a topic's owner need not have.
            let response = session.retry_within(GLANCE, |it| it.call(To::Broker(broker), &request));
            let missing = || format!("the sizes on broker {broker} are missing");
            let response = session.tolerate(response.with_context(missing));
            for topic in response.into_iter().flat_map(|it| it.results).flat_map(|it| it.topics) {
                for it in &topic.partitions {
                    let size =
                        sizes.entry(Partition::new(&topic.name, it.partition_index)).or_insert(0);
                    *size = it.partition_size.max(*size);
                }
            }
        }
        sizes
    }
}

/// Partitions under their topics, as requests list them.
pub fn nest<'a, P, T>(
    partitions: impl IntoIterator<Item = &'a Partition>,
    mut partition: impl FnMut(&Partition) -> P,
    topic: impl Fn(TopicName, Vec<P>) -> T,
) -> Vec<T> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for it in partitions {
        topics.entry(&it.topic).or_default().push(partition(it));
    }
    topics.into_iter().map(|(name, partitions)| topic(topic_name(name), partitions)).collect()
}

pub fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|it| it.0).collect()
}

/// Kafka's -1 for "none".
pub fn known<T: Default + PartialOrd>(number: T) -> Option<T> {
    (number >= T::default()).then_some(number)
}
