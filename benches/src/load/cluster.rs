//! Topics on the cluster under test: creates them, finds their leaders, and deletes them again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableReplicaAssignment;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::{BrokerId, DeleteTopicsRequest, TopicName};
use kafka_protocol::protocol::Request;
use serde::Serialize;
use tailrace_kit::requests::{self, LATEST};
use tailrace_protocol::client::Connection;
use uuid::Uuid;

use super::link::Address;

/// Starts the name of every topic that this program makes.
pub const TOPIC_PREFIX: &str = "tailrace-bench-";
/// How long a broker may take over one step.
pub const PATIENCE: Duration = Duration::from_secs(30);
pub const PATIENCE_MS: i32 = PATIENCE.as_millis() as i32;
/// Short, because start time is measured through these retries.
const RETRY_PAUSE: Duration = Duration::from_millis(2);
/// Later versions of DeleteTopics carry the names in another field.
const DELETE_BY_NAME_VERSION: i16 = 5;

/// How to create a topic.
#[derive(Debug, Clone, Serialize)]
pub struct TopicSpec {
    pub partitions: i32,
    pub replication_factor: i16,
    pub configs: BTreeMap<String, String>,
}

impl TopicSpec {
    pub fn new(partitions: i32, replication_factor: i16, configs: &[(&str, i64)]) -> Self {
        let configs = configs.iter().map(|&(key, value)| (key.into(), value.to_string())).collect();
        Self { partitions, replication_factor, configs }
    }
}

/// A topic whose leaders all answer.
#[derive(Debug)]
pub struct Topic {
    pub name: TopicName,
    pub id: Uuid,
    /// The partitions that each broker leads.
    pub leaders: BTreeMap<Address, Vec<i32>>,
}

impl Topic {
    /// The highest shared version of `R`. Produce and Fetch need a topic id from version 13.
    pub(super) fn version<R: Request>(&self, connection: &Connection) -> Result<i16> {
        let highest = connection.versions::<R>()?.max;
        Ok(if self.id.is_nil() { highest.min(12) } else { highest })
    }

    /// As the kit's requests name it.
    pub fn key(&self) -> requests::Topic {
        requests::Topic { name: self.name.clone(), id: self.id }
    }

    /// The same topic, for clients that are to use only some of its partitions.
    pub fn only(&self, is_kept: impl Fn(&i32) -> bool) -> Self {
        let mut leaders = self.leaders.clone();
        leaders.values_mut().for_each(|partitions| partitions.retain(&is_kept));
        leaders.retain(|_, partitions| !partitions.is_empty());
        Self { name: self.name.clone(), id: self.id, leaders }
    }

    /// Each partition's next offset.
    pub async fn end_offsets(&self) -> Result<BTreeMap<i32, i64>> {
        let mut ends = BTreeMap::new();
        for (address, partitions) in &self.leaders {
            // Metadata names a leader before that broker has opened the partition.
            let mut leader = address.connect().await?;
            ends.extend(retry(async || self.offsets(&mut leader, partitions, LATEST).await).await?);
        }
        Ok(ends)
    }

    /// What ListOffsets gives for a timestamp in each of a leader's partitions.
    pub(super) async fn offsets(
        &self,
        leader: &mut Connection,
        partitions: &[i32],
        timestamp: i64,
    ) -> Result<BTreeMap<i32, i64>> {
        let mut request = requests::list_offsets(&self.key(), 0, timestamp);
        let wanted = ListOffsetsPartition::default().with_timestamp(timestamp);
        request.topics[0].partitions =
            partitions.iter().map(|&index| wanted.clone().with_partition_index(index)).collect();
        let response = leader.call(&request).await?;
        let answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        let offsets =
            answers.map(|a| succeeded(a.error_code).map(|()| (a.partition_index, a.offset)));
        offsets.collect::<Result<_, _>>().with_context(|| format!("cannot list offset {timestamp}"))
    }
}

/// A cluster, and the topics that this process has made on it.
#[derive(Debug)]
pub struct Cluster {
    pub bootstrap: Address,
    created: Vec<TopicName>,
}

impl Cluster {
    pub fn new(bootstrap: Address) -> Self {
        Self { bootstrap, created: Vec::new() }
    }

    pub async fn create_topic(&mut self, spec: &TopicSpec) -> Result<Topic> {
        self.create_topic_on(spec, &[]).await
    }

    /// `replicas` has each partition's brokers, or is empty to let the cluster choose.
    pub async fn create_topic_on(
        &mut self,
        spec: &TopicSpec,
        replicas: &[Vec<BrokerId>],
    ) -> Result<Topic> {
        let name = TopicName(format!("{TOPIC_PREFIX}{:016x}", fastrand::u64(..)).into());
        let configs = Vec::from_iter(spec.configs.iter().map(|(key, value)| (&**key, &**value)));
        let assignment = |(index, brokers): (i32, &Vec<BrokerId>)| {
            CreatableReplicaAssignment::default()
                .with_partition_index(index)
                .with_broker_ids(brokers.clone())
        };
        let topic = match replicas {
            [] => requests::new_topic(&name, spec.partitions, &configs)
                .with_replication_factor(spec.replication_factor),
            _ => requests::new_topic(&name, -1, &configs)
                .with_replication_factor(-1)
                .with_assignments((0..).zip(replicas).map(assignment).collect()),
        };
        let mut connection = self.bootstrap.connect().await?;
        // Noted first, so that an interrupted request leaves no topic behind.
        self.created.push(name.clone());
        for result in connection.call(&requests::create_topics([topic])).await?.topics {
            let message = result.error_message.unwrap_or_default();
            succeeded(result.error_code)
                .with_context(|| format!("cannot create a topic ({message})"))?;
        }
        let topic = self.open_topic(&name).await?;
        let found: usize = topic.leaders.values().map(Vec::len).sum();
        ensure!(found == spec.partitions as usize, "the new topic has {found} partitions");
        Ok(topic)
    }

    /// Waits until all of a topic's leaders answer.
    pub async fn open_topic(&self, name: &str) -> Result<Topic> {
        let (mut connection, name) =
            (self.bootstrap.connect().await?, TopicName(name.to_owned().into()));
        let is_tls = self.bootstrap.is_tls;
        let topic = retry(async || describe(&mut connection, &name, is_tls).await).await?;
        topic.end_offsets().await?;
        Ok(topic)
    }

    /// Deletes every topic made so far.
    pub async fn delete_topics(&mut self) -> Result<()> {
        if self.created.is_empty() {
            return Ok(());
        }
        let request = DeleteTopicsRequest::default()
            .with_topic_names(self.created.clone())
            .with_timeout_ms(PATIENCE_MS);
        let mut connection = self.bootstrap.connect().await?;
        let version = connection.versions::<DeleteTopicsRequest>()?.max.min(DELETE_BY_NAME_VERSION);
        for result in connection.call_version(&request, version).await?.responses {
            if result.error_code != ResponseError::UnknownTopicOrPartition.code() {
                let name = result.name.unwrap_or_default().0;
                succeeded(result.error_code).with_context(|| format!("cannot delete {name}"))?;
            }
        }
        self.created.clear();
        Ok(())
    }
}

async fn describe(connection: &mut Connection, name: &TopicName, is_tls: bool) -> Result<Topic> {
    let response = connection.call(&requests::metadata(&[name])).await?;
    let [topic] = &response.topics[..] else { bail!("Metadata did not describe the one topic") };
    succeeded(topic.error_code).context("cannot describe the topic")?;
    let mut leaders = BTreeMap::<_, Vec<_>>::new();
    for partition in &topic.partitions {
        let leader = response.brokers.iter().find(|broker| broker.node_id == partition.leader_id);
        let leader = leader.ok_or(ResponseError::LeaderNotAvailable)?;
        let (host, port) = (&leader.host, leader.port);
        let address =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        leaders.entry(Address::new(address, is_tls)).or_default().push(partition.partition_index);
    }
    leaders.values_mut().for_each(|partitions| partitions.sort_unstable());
    Ok(Topic { name: name.clone(), id: topic.topic_id, leaders })
}

pub fn succeeded(error_code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(error_code).map_or(Ok(()), Err)
}

/// Repeats a step of the set-up while it fails with one of Kafka's retriable errors.
pub async fn retry<T>(mut step: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match step().await {
            Err(error)
                if error.downcast_ref().is_some_and(ResponseError::is_retriable)
                    && Instant::now() < deadline =>
            {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}
