//! Metadata and DescribeCluster.

use std::sync::Arc;

use indexmap::IndexSet;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, MetadataRequest, MetadataResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{context::Node, topics::auto_create};
use crate::cluster::is_internal;
use crate::cluster::{BrokerMeta, Endpoint, Image, NodeId, Topic, TopicId, check_topic_name};
use crate::partition::{Catalog, TopicRef};

/// With no authorizer everything is allowed. These are the bits of the operations that exist.
const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

fn broker_id(node: Option<NodeId>) -> BrokerId {
    BrokerId(node.map_or(-1, |node| node.0))
}

/// Each broker as a client of this listener reaches it.
fn endpoints<'a>(
    image: &'a Image,
    listener: &'a str,
) -> impl Iterator<Item = (&'a BrokerMeta, &'a Endpoint)> {
    image.brokers().filter_map(move |broker| {
        Some((broker, broker.endpoints.iter().find(|it| it.listener == listener)?))
    })
}

pub async fn topics(
    node: Arc<Node>,
    listener: Arc<str>,
    request: MetadataRequest,
    version: i16,
) -> MetadataResponse {
    let named = request.topics.filter(|topics| version > 0 || !topics.is_empty()).map(|topics| {
        let by_id = |id: uuid::Uuid| version >= 12 && !id.is_nil();
        let refer = |name: Option<StrBytes>, id| {
            name.filter(|_| !by_id(id)).map_or(TopicRef::Id(TopicId(id)), TopicRef::Name)
        };
        topics
            .into_iter()
            .map(|it| refer(it.name.map(|name| name.0), it.topic_id))
            .collect::<IndexSet<_>>()
    });
    let mut catalog = node.catalogs.borrow().clone();
    let mut refused = Default::default();
    if request.allow_auto_topic_creation && node.settings.broker().auto_create_topics {
        let missing = named.iter().flatten().filter_map(|topic| match topic {
            TopicRef::Name(name) if catalog.topic(topic).is_err() => Some(name.to_string()),
            _ => None,
        });
        refused = auto_create(&node, missing.collect()).await;
        catalog = node.catalogs.borrow().clone();
    }

    let failed =
        |code: ResponseError| MetadataResponseTopic::default().with_error_code(code.code());
    let look_up = |topic: TopicRef| match (catalog.topic(&topic), topic) {
        (_, TopicRef::Id(id)) if version < 12 => {
            failed(ResponseError::InvalidRequest).with_topic_id(id.0)
        }
        (Ok(entry), _) => describe(&entry.meta),
        (Err(code), TopicRef::Id(id)) => failed(code).with_topic_id(id.0).with_name(None),
        (Err(code), TopicRef::Name(name)) => {
            let refusal =
                check_topic_name(&name).err().map(|it| it.code).or(refused.get(&*name).copied());
            failed(refusal.unwrap_or(code)).with_name(Some(name.into()))
        }
    };
    let mut topics: Vec<_> = match named {
        Some(named) => named.into_iter().map(look_up).collect(),
        None => catalog.image.topics().map(|topic| describe(topic)).collect(),
    };
    if request.include_topic_authorized_operations {
        topics.iter_mut().for_each(|topic| topic.topic_authorized_operations = TOPIC_OPERATIONS);
    }
    let brokers = endpoints(&catalog.image, &listener).map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(broker.id.0))
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(text))
    });
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(catalog.image.cluster_id())))
        .with_controller_id(broker_id(catalog.image.controller()))
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    response
}

fn describe(topic: &Topic) -> MetadataResponseTopic {
    let ids = |nodes: &[NodeId]| nodes.iter().map(|node| BrokerId(node.0)).collect();
    let partitions = (0..).zip(&topic.partitions).map(|(index, partition)| {
        MetadataResponsePartition::default()
            .with_error_code(
                partition.leader.map_or(ResponseError::LeaderNotAvailable.code(), |_| 0),
            )
            .with_partition_index(index)
            .with_leader_id(broker_id(partition.leader))
            .with_leader_epoch(partition.leader_epoch.0)
            .with_replica_nodes(ids(&partition.replicas))
            .with_isr_nodes(ids(&partition.isr))
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name).into()))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal(&topic.name))
        .with_partitions(partitions.collect())
}

pub fn cluster(
    catalog: &Catalog,
    listener: &str,
    request: &DescribeClusterRequest,
) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKER_ENDPOINTS {
        let code = match request.endpoint_type {
            CONTROLLER_ENDPOINTS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        return response
            .with_error_code(code.code())
            .with_error_message(Some(text("This is a broker's endpoint.")));
    }
    let brokers = endpoints(&catalog.image, listener).map(|(broker, endpoint)| {
        DescribeClusterBroker::default()
            .with_broker_id(BrokerId(broker.id.0))
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(text))
    });
    let operations =
        if request.include_cluster_authorized_operations { CLUSTER_OPERATIONS } else { i32::MIN };
    response
        .with_cluster_id(text(catalog.image.cluster_id()))
        .with_controller_id(broker_id(catalog.image.controller()))
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations)
}
