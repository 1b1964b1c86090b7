//! Single requests to a running cluster: its settings, where its replicas are, and what is tiered.

use anyhow::{Context, Result};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterPartitionReassignmentsRequest, BrokerId, FetchRequest,
    IncrementalAlterConfigsRequest,
};
use tailrace_kit::requests::{fetch, metadata};
use tailrace_protocol::client::Connection;

use super::cluster::{Cluster, PATIENCE_MS, Topic, succeeded};
use super::link::Address;
use super::replay::MAX_WAIT_MS;
use super::walk::Walk;

const TOPIC_RESOURCE: i8 = 2;

impl Cluster {
    pub async fn set_topic_config(
        &self,
        topic: &Topic,
        key: &'static str,
        value: impl ToString,
    ) -> Result<()> {
        let config = AlterableConfig::default()
            .with_name(key.into())
            .with_value(Some(value.to_string().into()));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(topic.name.0.clone())
            .with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let results = self.bootstrap.connect().await?.call(&request).await?.responses;
        let outcome = results.iter().try_for_each(|result| succeeded(result.error_code));
        outcome.with_context(|| format!("cannot set {key}"))
    }

    /// `rate` is in bytes a second.
    pub async fn set_consumer_quota(&self, client_id: &'static str, rate: f64) -> Result<()> {
        let entity = EntityData::default()
            .with_entity_type("client-id".into())
            .with_entity_name(Some(client_id.into()));
        let change = OpData::default().with_key("consumer_byte_rate".into()).with_value(rate);
        let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![change]);
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        let results = self.bootstrap.connect().await?.call(&request).await?.entries;
        results.iter().try_for_each(|r| succeeded(r.error_code)).context("cannot set a quota")
    }
}

/// A connection to one broker that stays open, for requests that are repeated or timed.
pub struct Observer(Connection);

impl Observer {
    pub async fn connect(address: &Address) -> Result<Self> {
        address.connect().await.map(Self)
    }

    pub async fn active_brokers(&mut self) -> Result<usize> {
        Ok(self.0.call(&metadata(&[])).await?.brokers.len())
    }

    /// Each partition's ISR, in no order.
    pub async fn in_sync(&mut self, topic: &Topic) -> Result<Vec<Vec<BrokerId>>> {
        let request = metadata(&[&topic.name]);
        let topic = self.0.call(&request).await?.topics.pop().context("Metadata named no topic")?;
        succeeded(topic.error_code).context("cannot describe the topic")?;
        Ok(topic.partitions.into_iter().map(|partition| partition.isr_nodes).collect())
    }

    /// Starts to move each partition to its list of brokers.
    pub async fn reassign(&mut self, topic: &Topic, replicas: &[Vec<BrokerId>]) -> Result<()> {
        let partition = |(index, brokers): (i32, &Vec<BrokerId>)| {
            ReassignablePartition::default()
                .with_partition_index(index)
                .with_replicas(Some(brokers.clone()))
        };
        let topic = ReassignableTopic::default()
            .with_name(topic.name.clone())
            .with_partitions((0..).zip(replicas).map(partition).collect());
        let request = AlterPartitionReassignmentsRequest::default()
            .with_timeout_ms(PATIENCE_MS)
            .with_topics(vec![topic]);
        let response = self.0.call(&request).await?;
        let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
        let mut codes = [response.error_code].into_iter().chain(partitions.map(|p| p.error_code));
        codes.try_for_each(succeeded).context("cannot reassign the partitions")
    }

    /// What ListOffsets gives for a timestamp in the first partition, which this broker must lead.
    pub async fn offset(&mut self, topic: &Topic, timestamp: i64) -> Result<i64> {
        let offsets = topic.offsets(&mut self.0, &[0], timestamp).await?;
        offsets.get(&0).copied().context("ListOffsets left out the partition")
    }

    /// Fetches that partition from the start of a batch, until an answer holds that batch.
    pub async fn first_records(&mut self, topic: &Topic, offset: i64) -> Result<()> {
        let request = fetch(&topic.key(), [(0, offset)]).with_max_wait_ms(MAX_WAIT_MS);
        let version = topic.version::<FetchRequest>(&self.0)?;
        let mut walk = Walk::default();
        while walk.next_offset <= offset {
            let response = self.0.call_version(&request, version).await?;
            succeeded(response.error_code).context("a fetch was refused")?;
            for answer in response.responses.iter().flat_map(|topic| &topic.partitions) {
                succeeded(answer.error_code).with_context(|| format!("cannot fetch {offset}"))?;
                walk.seek(offset);
                walk.feed(answer.records.as_deref().unwrap_or_default())?;
            }
        }
        Ok(())
    }
}
