//! What the source says of its topics: settings, offsets, sizes, writers and ancestors.

use std::collections::{BTreeMap, HashMap};

use futures_util::future::join_all;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{
    ApiVersionsRequest, DescribeConfigsRequest, DescribeLogDirsRequest, DescribeProducersRequest,
    ListOffsetsRequest, ListTransactionsRequest, TopicName,
};
use tailrace_engine::LeaderEpoch;
use tailrace_metadata::{FeatureLevel, TopicId, parse_id};
use tailrace_report::link::{Ancestor, Request};

use super::{Address, Asked, Layout, Partition, Source, check};
use crate::link::envelope;

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;

const READ_COMMITTED: i8 = 1;
const TOPIC_RESOURCE: i8 = 2;
const FROM_TOPIC: i8 = 1;
const FROM_DEFAULT: i8 = 5;

/// How many topics one request describes.
const TOPICS_AT_ONCE: usize = 200;

pub struct Setting {
    pub key: String,
    pub value: String,
    /// Whether the topic sets it itself.
    pub is_own: bool,
    /// Whether neither the topic nor its brokers set it.
    pub is_default: bool,
}

fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}

/// Partitions of one topic must be next to each other.
pub fn offsets_request(asked: &[(&str, i32, LeaderEpoch)], timestamp: i64) -> ListOffsetsRequest {
    let topics = asked.chunk_by(|a, b| a.0 == b.0).map(|run| {
        let partitions = run.iter().map(|&(_, index, epoch)| {
            ListOffsetsPartition::default()
                .with_partition_index(index)
                .with_current_leader_epoch(epoch.0)
                .with_timestamp(timestamp)
        });
        ListOffsetsTopic::default()
            .with_name(topic_name(run[0].0))
            .with_partitions(partitions.collect())
    });
    ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics.collect())
}

impl Source {
    pub async fn settings(&self, names: &[&str]) -> Asked<HashMap<String, Asked<Vec<Setting>>>> {
        let mut all = HashMap::new();
        for names in names.chunks(TOPICS_AT_ONCE) {
            let resources = names.iter().map(|&name| {
                DescribeConfigsResource::default()
                    .with_resource_type(TOPIC_RESOURCE)
                    .with_resource_name(name.to_owned().into())
                    .with_configuration_keys(None)
            });
            let request = DescribeConfigsRequest::default().with_resources(resources.collect());
            for result in self.call_any(&request, i16::MAX).await?.results {
                let settings = result.configs.into_iter().filter_map(|it| {
                    Some(Setting {
                        key: it.name.to_string(),
                        value: it.value?.to_string(),
                        is_own: it.config_source == FROM_TOPIC,
                        is_default: it.config_source == FROM_DEFAULT,
                    })
                });
                let checked = check(result.error_code, || "describe its settings".into());
                all.insert(result.resource_name.to_string(), checked.map(|()| settings.collect()));
            }
        }
        Ok(all)
    }

    /// Of every partition of these topics whose leader answers.
    pub async fn offsets(
        &self,
        layout: &Layout,
        names: &[&str],
        timestamp: i64,
    ) -> BTreeMap<Partition, i64> {
        self.list(layout, names, |share| offsets_request(share, timestamp)).await
    }

    /// The same for last stable offsets.
    pub async fn stable_offsets(
        &self,
        layout: &Layout,
        names: &[&str],
    ) -> BTreeMap<Partition, i64> {
        self.list(layout, names, |share| {
            offsets_request(share, LATEST).with_isolation_level(READ_COMMITTED)
        })
        .await
    }

    /// The transactions that are decided, and whose markers are on their way. Kafka 2.8 does not say.
    pub async fn committing(&self, layout: &Layout) -> Asked<Vec<String>> {
        let request =
            ListTransactionsRequest::default().with_state_filters(vec!["PrepareCommit".into()]);
        let mut ids = Vec::new();
        for broker in layout.brokers.values() {
            if self.connect(broker).await?.versions::<ListTransactionsRequest>().is_ok() {
                let response = self.call(broker, &request, i16::MAX).await?;
                check(response.error_code, || "list transactions".into())?;
                ids.extend(
                    response.transaction_states.iter().map(|it| it.transactional_id.to_string()),
                );
            }
        }
        Ok(ids)
    }

    async fn list(
        &self,
        layout: &Layout,
        names: &[&str],
        ask: impl Fn(&[(&str, i32, LeaderEpoch)]) -> ListOffsetsRequest,
    ) -> BTreeMap<Partition, i64> {
        let mut shares: HashMap<&Address, Vec<_>> = HashMap::new();
        for &name in names {
            let count = layout.topics.get(name).map_or(0, |it| it.partitions.len());
            for index in 0..count as i32 {
                if let Some((leader, epoch)) = layout.leader(name, index) {
                    shares.entry(leader).or_default().push((name, index, epoch));
                }
            }
        }
        let requests = shares.iter().map(|(&to, share)| (to, ask(share)));
        let requests = Vec::from_iter(requests);
        let calls = Vec::from_iter(requests.iter().map(|(to, it)| self.call(to, it, i16::MAX)));
        let mut offsets = BTreeMap::new();
        for topic in join_all(calls).await.into_iter().flatten().flat_map(|it| it.topics) {
            for listed in topic.partitions.iter().filter(|it| it.error_code == 0 && it.offset >= 0)
            {
                offsets.insert((topic.name.to_string(), listed.partition_index), listed.offset);
            }
        }
        offsets
    }

    /// The size of each partition's largest replica, as far as the link's user may see that.
    pub async fn sizes(&self, layout: &Layout) -> HashMap<Partition, u64> {
        let request = DescribeLogDirsRequest::default().with_topics(None);
        let calls =
            Vec::from_iter(layout.brokers.values().map(|it| self.call(it, &request, i16::MAX)));
        let dirs = join_all(calls).await.into_iter().flatten().flat_map(|it| it.results);
        let mut sizes = HashMap::new();
        for topic in dirs.flat_map(|it| it.topics) {
            for it in topic.partitions {
                let size = sizes.entry((topic.name.to_string(), it.partition_index)).or_default();
                *size = (it.partition_size.max(0) as u64).max(*size);
            }
        }
        sizes
    }

    /// The id of the idempotent producer whose records in a partition are the newest.
    pub async fn last_producer(&self, layout: &Layout, (name, index): &Partition) -> Option<i64> {
        let topic = TopicRequest::default().with_name(topic_name(name));
        let request = DescribeProducersRequest::default()
            .with_topics(vec![topic.with_partition_indexes(vec![*index])]);
        let mut response =
            self.call(layout.leader(name, *index)?.0, &request, i16::MAX).await.ok()?;
        let producers = response.topics.pop()?.partitions.pop()?.active_producers;
        producers.iter().max_by_key(|it| it.last_timestamp).map(|it| it.producer_id.0)
    }

    /// For each topic that was promoted at the source, the topic that it was copied from.
    pub async fn ancestors(&self) -> Asked<HashMap<TopicId, TopicId>> {
        let versions = ApiVersionsRequest::default()
            .with_client_software_name("tailrace".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let features = self.call_any(&versions, i16::MAX).await?.finalized_features;
        let mut levels = features.iter().filter(|it| *it.name == *FeatureLevel::FEATURE);
        if !levels.any(|it| it.max_version_level >= FeatureLevel::LINKS.0) {
            return Err(
                "a link can be turned round only towards a Tailrace that has had one".into()
            );
        }
        let (request, mut answer) = (envelope::request(&Request::Ancestors), None);
        let addresses = self.addresses.lock().map(|it| it.clone()).unwrap_or_default();
        for address in addresses.iter().take(1) {
            let response = self.connect(address).await?.call_version(&request, 0).await;
            answer = Some(response.map_err(|it| super::explain(address, &it))?);
        }
        let all: Vec<Ancestor> = envelope::read(answer.ok_or("the link has no address")?)?;
        let id = |text: &str| parse_id(text).map(TopicId);
        Ok(all.iter().filter_map(|it| id(&it.topic).zip(id(&it.source))).collect())
    }
}
