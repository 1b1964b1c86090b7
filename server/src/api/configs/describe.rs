//! DescribeConfigs and ListConfigResources. Both answer from the catalog, which is what is in force.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::list_config_resources_response::ConfigResource;
use kafka_protocol::messages::{
    DescribeConfigsRequest, DescribeConfigsResponse, ListConfigResourcesRequest,
    ListConfigResourcesResponse,
};
use kafka_protocol::protocol::StrBytes;
use tailrace_config::Described;
use tailrace_metadata::{NodeId, Operation, Refusal, ResourceKind};

use super::resource::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, Resource, TOPIC, require};
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::footprint;
use crate::api::needs::{Needs, NeedsOf};
use crate::api::permit::{Each, Permit};
use crate::api::reservation::Reservation;
use crate::api::response::Unanswered;
use crate::api::threads::{OnControl, infallible};
use crate::catalog::Catalog;
use crate::security::acl;

/// A few bytes of request ask for hundreds of keys. This holds every key of over 10,000 topics.
const RESPONSE_MEMORY_BYTES_MAX: usize = 128 << 20;

impl Api for DescribeConfigsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(1..=4);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::each(Each::of(&[
            (ResourceKind::Topic, Operation::DescribeConfigs),
            (ResourceKind::Group, Operation::DescribeConfigs),
            (ResourceKind::Cluster, Operation::DescribeConfigs),
        ]))
    };
    const HANDLER: Handler<Self> =
        |call, request| Box::pin(describe(call.context, call.permit, request, call.memory));
}

async fn describe(
    node: &Node,
    permit: &Permit,
    request: DescribeConfigsRequest,
    memory: &mut Reservation,
) -> Result<DescribeConfigsResponse, Unanswered> {
    let catalog = node.catalogs.borrow().clone();
    let (mut results, mut used_bytes) = (Vec::new(), 0);
    for resource in &request.resources {
        let result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone());
        let described = if used_bytes < RESPONSE_MEMORY_BYTES_MAX {
            require(permit, resource.resource_type, &resource.resource_name)
                .and_then(|()| keys_of(&catalog, resource))
        } else {
            Err(Refusal::new(ResponseError::PolicyViolation, "Ask about fewer resources at once."))
        };
        results.push(match described {
            Ok(keys) => {
                let entries: Vec<_> = keys.into_iter().map(|key| entry(key, &request)).collect();
                let size_bytes = entries.iter().map(memory_bytes).sum::<usize>();
                used_bytes += size_bytes;
                // Once more, for when it is encoded.
                memory.try_grow(2 * size_bytes)?;
                result.with_configs(entries)
            }
            Err(it) => {
                result.with_error_code(it.code.code()).with_error_message(Some(it.message.into()))
            }
        });
        // The groups' timers share these threads.
        tokio::task::coop::consume_budget().await;
    }
    Ok(DescribeConfigsResponse::default().with_results(results))
}

fn keys_of(catalog: &Catalog, asked: &DescribeConfigsResource) -> Result<Vec<Described>, Refusal> {
    let keys: HashSet<&str> = asked.configuration_keys.iter().flatten().map(|key| &**key).collect();
    let wanted = |key: &str| keys.is_empty() || keys.contains(key);
    let (settings, node) = (&catalog.settings, NodeId(catalog.settings.broker().node_id));
    Ok(match Resource::find(&catalog.image, node, asked.resource_type, &asked.resource_name)? {
        Resource::Topic(topic) => {
            settings.describe_topic(&topic.configs, topic.replication_factor(), wanted)
        }
        Resource::ThisBroker => settings.describe_broker(catalog.image.brokers().len(), wanted),
        Resource::Cluster => settings.describe_cluster_defaults(wanted),
        Resource::Group => {
            settings.describe_group(catalog.image.group_configs(&asked.resource_name), wanted)
        }
        Resource::Bare(_) => Vec::new(),
    })
}

fn entry(key: Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let documentation = request.include_documentation.then(|| key.documentation().into());
    let synonyms = if request.include_synonyms { key.synonyms } else { Vec::new() };
    let synonyms = synonyms.into_iter().map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(StrBytes::from_static_str(synonym.name))
            .with_value(synonym.value.map(StrBytes::from_string))
            .with_source(synonym.source.wire_code())
    });
    DescribeConfigsResourceResult::default()
        .with_name(StrBytes::from_static_str(key.name))
        .with_value(key.value.map(StrBytes::from_string))
        .with_read_only(key.read_only)
        .with_config_source(key.source.wire_code())
        .with_is_sensitive(key.sensitive)
        .with_synonyms(synonyms.collect())
        .with_config_type(key.wire_type)
        .with_documentation(documentation)
}

fn memory_bytes(entry: &DescribeConfigsResourceResult) -> usize {
    let length = |text: &Option<StrBytes>| text.as_ref().map_or(0, |text| text.len());
    let synonyms = entry.synonyms.iter().map(|it| size_of_val(it) + length(&it.value));
    size_of_val(entry)
        + length(&entry.value)
        + length(&entry.documentation)
        + synonyms.sum::<usize>()
}

impl Api for ListConfigResourcesRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=1);
    const NEEDS: NeedsOf<Self> = |_| {
        Needs::cluster(Operation::DescribeConfigs, |_, _, refusal| {
            ListConfigResourcesResponse::default().with_error_code(refusal.code.code())
        })
        .and_each(Each::of(&[
            (ResourceKind::Topic, Operation::Describe),
            (ResourceKind::Group, Operation::Describe),
        ]))
    };
    const HANDLER: Handler<Self> = |call, request| {
        infallible(list_resources(call.context, call.permit, request, call.version))
    };

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        let groups = catalog.image.configured_groups();
        let count = catalog.image.topics().len() + groups.len();
        footprint::listed((count, groups.map(|id| id.len()).sum()))
    }
}

async fn list_resources(
    node: &Node,
    permit: &Permit,
    request: ListConfigResourcesRequest,
    version: i16,
) -> ListConfigResourcesResponse {
    const KINDS: [i8; 5] = [GROUP, CLIENT_METRICS, BROKER_LOGGER, BROKER, TOPIC];
    let response = ListConfigResourcesResponse::default();
    let asked = match &request.resource_types[..] {
        _ if version == 0 => &[CLIENT_METRICS][..],
        [] => &KINDS,
        kinds => kinds,
    };
    if asked.iter().any(|kind| !KINDS.contains(kind)) {
        return response.with_error_code(ResponseError::UnsupportedVersion.code());
    }
    let image = node.catalogs.borrow().image.clone();
    let resources = KINDS.into_iter().filter(|kind| asked.contains(kind)).flat_map(|kind| {
        let names = match kind {
            TOPIC => image
                .topics()
                .filter(|it| permit.shows(acl::Resource::topic(&it.name)))
                .map(|topic| topic.name.clone())
                .collect(),
            BROKER | BROKER_LOGGER => image.brokers().map(|broker| broker.id.to_string()).collect(),
            GROUP => image
                .configured_groups()
                .filter(|id| permit.shows(acl::Resource::group(id)))
                .map(|id| id.to_string())
                .collect(),
            _ => Vec::new(),
        };
        names.into_iter().map(move |name| {
            ConfigResource::default().with_resource_type(kind).with_resource_name(name.into())
        })
    });
    response.with_config_resources(resources.collect())
}
