//! Where a cluster's replicas are: watches that, and changes it.

use anyhow::{Context, Result};
use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, BrokerId};
use tailrace_kit::requests::metadata;
use tailrace_protocol::client::Connection;

use super::cluster::{CLIENT_ID, PATIENCE_MS, Topic, succeeded};
use super::link::{self, Address};

/// A connection that asks one broker for its view of the cluster.
pub struct Observer(Connection);

impl Observer {
    pub async fn connect(address: &Address) -> Result<Self> {
        link::connect(address, CLIENT_ID).await.map(Self)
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
}
