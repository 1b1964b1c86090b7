//! Changes to a running cluster's settings.

use anyhow::{Context, Result};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{AlterClientQuotasRequest, IncrementalAlterConfigsRequest};

use super::cluster::{Cluster, Topic, succeeded};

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
        let results = self.connect().await?.call(&request).await?.responses;
        let outcome = results.iter().try_for_each(|result| succeeded(result.error_code));
        outcome.with_context(|| format!("cannot set {key}"))
    }

    pub async fn set_consumer_quota(
        &self,
        client_id: &'static str,
        bytes_per_s: f64,
    ) -> Result<()> {
        let entity = EntityData::default()
            .with_entity_type("client-id".into())
            .with_entity_name(Some(client_id.into()));
        let change =
            OpData::default().with_key("consumer_byte_rate".into()).with_value(bytes_per_s);
        let entry = EntryData::default().with_entity(vec![entity]).with_ops(vec![change]);
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        let results = self.connect().await?.call(&request).await?.entries;
        results.iter().try_for_each(|r| succeeded(r.error_code)).context("cannot set a quota")
    }
}
