//! Metadata, DescribeTopicPartitions and DescribeCluster.

use std::collections::BTreeSet;
use std::future::ready;

use indexmap::IndexSet;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_topic_partitions_response::{
    Cursor, DescribeTopicPartitionsResponsePartition, DescribeTopicPartitionsResponseTopic,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, DescribeTopicPartitionsRequest,
    DescribeTopicPartitionsResponse, MetadataRequest, MetadataResponse,
};
use kafka_protocol::protocol::StrBytes;
use tailrace_metadata::{
    BrokerMeta, Endpoint, Image, NodeId, PartitionMeta, Topic, TopicId, check_topic_name,
    is_internal,
};

use super::context::Node;
use super::declaration::{Api, Handler, Profile};
use super::fields::text;
use super::footprint;
use super::needs::{DESCRIBE_TOPICS, NONE, Needs, NeedsOf};
use super::permit::Permit;
use super::threads::{OnControl, OnShard, infallible};
use super::topics::{CREATE_TOPICS, auto_create};
use crate::catalog::{Catalog, TopicRef};
use crate::security::acl::Resource;

/// A shard looks up this many topics of a request. More are taken for all that there are.
const MAX_LOOK_UPS: usize = 1024;

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

fn broker_id(node: Option<NodeId>) -> BrokerId {
    BrokerId(node.map_or(-1, |node| node.0))
}

/// Any broker takes admin requests, so one that is not there is never named.
fn controller(catalog: &Catalog) -> BrokerId {
    let active = catalog.image.controller().filter(|&node| catalog.image.is_active(node));
    BrokerId(active.map_or(catalog.settings.broker().node_id, |node| node.0))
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

impl Api for MetadataRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::client(0..=13).throttle_since(3);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(DESCRIBE_TOPICS);
    const HANDLER: Handler<Self> = |call, request| {
        infallible(topics(call.context, call.permit, &call.caller.listener, request, call.version))
    };

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        match self.topics.as_deref() {
            Some(topics) if (1..=MAX_LOOK_UPS).contains(&topics.len()) => {
                let found = topics.iter().filter_map(|topic| {
                    let by_id = catalog.image.topic_by_id(TopicId(topic.topic_id));
                    by_id.or_else(|| catalog.image.topic(topic.name.as_ref()?))
                });
                found.map(|topic| topic.partitions.len() * footprint::LISTED_PARTITION_BYTES).sum()
            }
            _ => footprint::of_all_topics(catalog),
        }
    }
}

async fn topics(
    node: &Node,
    permit: &Permit,
    listener: &str,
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
    let catalog = node.settled_catalog().await;
    let mut refused = Default::default();
    if request.allow_auto_topic_creation && node.settings.broker().auto_create_topics {
        let missing = named.iter().flatten().filter_map(|topic| match topic {
            TopicRef::Name(name)
                if catalog.topic(topic).is_err() && permit.shows(Resource::topic(name)) =>
            {
                Some(name.to_string())
            }
            _ => None,
        });
        // As in Kafka, the answer does not have the new topics. The client's next request finds them.
        refused = auto_create(node, &permit.to(CREATE_TOPICS), missing.collect()).await;
    }

    let failed =
        |code: ResponseError| MetadataResponseTopic::default().with_error_code(code.code());
    let look_up = |topic: TopicRef| match (permit.topic(&catalog, &topic), topic) {
        (_, TopicRef::Id(id)) if version < 12 => {
            failed(ResponseError::InvalidRequest).with_topic_id(id.0)
        }
        (Ok(entry), _) => describe(&catalog, &entry.meta),
        (Err(code), TopicRef::Id(id)) => failed(code).with_topic_id(id.0).with_name(None),
        (Err(code @ ResponseError::TopicAuthorizationFailed), TopicRef::Name(name)) => {
            failed(code).with_name(Some(name.into()))
        }
        (Err(code), TopicRef::Name(name)) => {
            let refusal =
                refused.get(&*name).copied().or(check_topic_name(&name).err().map(|it| it.code));
            failed(refusal.unwrap_or(code)).with_name(Some(name.into()))
        }
    };
    let mut topics: Vec<_> = match named {
        Some(named) => named.into_iter().map(look_up).collect(),
        None => catalog
            .image
            .topics()
            .filter(|it| permit.shows(Resource::topic(&it.name)))
            .map(|topic| describe(&catalog, topic))
            .collect(),
    };
    if request.include_topic_authorized_operations {
        let denied = ResponseError::TopicAuthorizationFailed.code();
        for topic in topics.iter_mut().filter(|it| it.error_code != denied) {
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            topic.topic_authorized_operations = permit.access.operations(Resource::topic(name));
        }
    }
    // A client that is told of no broker has nobody to ask again. So where none is active, as while the
    // last one stops, this one names itself.
    let is_active = |broker: &BrokerMeta| catalog.image.is_active(broker.id);
    let stand_in = Some(NodeId(node.settings.broker().node_id))
        .filter(|_| !catalog.image.brokers().any(is_active));
    let active = endpoints(&catalog.image, listener)
        .filter(|(broker, _)| is_active(broker) || Some(broker.id) == stand_in);
    let brokers = active.map(|(broker, endpoint)| {
        MetadataResponseBroker::default()
            .with_node_id(BrokerId(broker.id.0))
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(text))
    });
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(text(catalog.image.cluster_id())))
        .with_controller_id(controller(&catalog))
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = permit.access.operations(Resource::CLUSTER);
    }
    response
}

fn ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| BrokerId(node.0)).collect()
}

/// A replica that is out of service here neither leads nor is in sync.
fn partition(catalog: &Catalog, topic: &Topic, index: usize) -> MetadataResponsePartition {
    let (meta, index) = (&topic.partitions[index], index as i32);
    let this_node = NodeId(catalog.settings.broker().node_id);
    let offline = catalog.is_offline(topic.id, index).then_some(this_node);
    let leader = meta.leader.filter(|&leader| Some(leader) != offline);
    let in_sync = meta.isr.iter().filter(|&&node| Some(node) != offline);
    let absent = meta.replicas.iter().filter(|&&node| {
        Some(node) == offline || meta.offline.contains(&node) || !catalog.image.is_active(node)
    });
    MetadataResponsePartition::default()
        .with_error_code(leader.map_or(ResponseError::LeaderNotAvailable.code(), |_| 0))
        .with_partition_index(index)
        .with_leader_id(broker_id(leader))
        .with_leader_epoch(meta.leader_epoch.0)
        .with_replica_nodes(ids(&meta.replicas))
        .with_isr_nodes(in_sync.map(|node| BrokerId(node.0)).collect())
        .with_offline_replicas(absent.map(|node| BrokerId(node.0)).collect())
}

fn describe(catalog: &Catalog, topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..topic.partitions.len()).map(|index| partition(catalog, topic, index));
    MetadataResponseTopic::default()
        .with_name(Some(text(&topic.name).into()))
        .with_topic_id(topic.id.0)
        .with_is_internal(is_internal(&topic.name))
        .with_partitions(partitions.collect())
}

impl Api for DescribeTopicPartitionsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=0);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(DESCRIBE_TOPICS);
    const HANDLER: Handler<Self> =
        |call, request| infallible(describe_partitions(call.context, call.permit, request));

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        let most = catalog.settings.broker().described_partitions_max;
        catalog.partition_count.min(most)
            * (footprint::LISTED_PARTITION_BYTES + footprint::LISTED_NAME_BYTES)
    }
}

/// Answers in order of name, from the request's cursor up to its limit or the broker's.
async fn describe_partitions(
    node: &Node,
    permit: &Permit,
    request: DescribeTopicPartitionsRequest,
) -> DescribeTopicPartitionsResponse {
    let catalog = node.settled_catalog().await;
    let named: BTreeSet<&str> = request.topics.iter().map(|topic| topic.name.as_str()).collect();
    let (first, skipped) =
        request.cursor.as_ref().map_or(("", 0), |it| (it.topic_name.as_str(), it.partition_index));
    let entry = |name: &str| {
        DescribeTopicPartitionsResponseTopic::default()
            .with_name(Some(text(name).into()))
            .with_is_internal(is_internal(name))
    };
    let mut response = DescribeTopicPartitionsResponse::default();
    let is_astray = request.cursor.is_some() && !named.is_empty() && !named.contains(first);
    if skipped < 0 || is_astray {
        let code = ResponseError::InvalidRequest.code();
        let refused = request.topics.iter().map(|topic| entry(&topic.name).with_error_code(code));
        return response.with_topics(refused.collect());
    }

    let all = named.is_empty().then(|| catalog.image.topics_from(first).map(|it| it.name.as_str()));
    let all = all.into_iter().flatten().filter(|name| permit.shows(Resource::topic(name)));
    let mut allowed = Vec::new();
    for &name in named.range(first..) {
        match permit.check(Resource::topic(name)) {
            Ok(()) => allowed.push(name),
            Err(code) => response
                .topics
                .push(entry(name).with_is_internal(false).with_error_code(code.code())),
        }
    }
    let names = all.chain(allowed);
    let asked = usize::try_from(request.response_partition_limit).unwrap_or(0);
    let mut room = asked.clamp(1, node.settings.broker().described_partitions_max);
    let cursor = |name: &str, index: usize| {
        Cursor::default().with_topic_name(text(name).into()).with_partition_index(index as i32)
    };
    for name in names {
        if room == 0 {
            return response.with_next_cursor(Some(cursor(name, 0)));
        }
        let entry = entry(name)
            .with_topic_authorized_operations(permit.access.operations(Resource::topic(name)));
        let topic = match check_topic_name(name).and_then(|()| catalog.image.named(name)) {
            Ok(topic) => topic,
            Err(refusal) => {
                response.topics.push(entry.with_error_code(refusal.code.code()));
                continue;
            }
        };
        let count = topic.partitions.len();
        let start = if name == first { count.min(skipped as usize) } else { 0 };
        let end = count.min(start + room);
        room -= end - start;
        let partitions = (start..end)
            .map(|index| paged(partition(&catalog, topic, index), &topic.partitions[index]));
        response.topics.push(entry.with_topic_id(topic.id.0).with_partitions(partitions.collect()));
        if end < count {
            return response.with_next_cursor(Some(cursor(name, end)));
        }
    }
    response
}

fn paged(
    partition: MetadataResponsePartition,
    meta: &PartitionMeta,
) -> DescribeTopicPartitionsResponsePartition {
    DescribeTopicPartitionsResponsePartition::default()
        .with_error_code(partition.error_code)
        .with_partition_index(partition.partition_index)
        .with_leader_id(partition.leader_id)
        .with_leader_epoch(partition.leader_epoch)
        .with_replica_nodes(partition.replica_nodes)
        .with_isr_nodes(partition.isr_nodes)
        .with_eligible_leader_replicas(Some(ids(&meta.eligible)))
        .with_last_known_elr(Some(ids(&meta.last_known)))
        .with_offline_replicas(partition.offline_replicas)
}

impl Api for DescribeClusterRequest {
    type Thread = OnShard;
    const PROFILE: Profile = Profile::admin(0..=2);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(NONE);
    const HANDLER: Handler<Self> = |call, request| {
        let catalog = call.context.shard.catalog();
        infallible(ready(cluster(&catalog, call.permit, &call.caller.listener, &request)))
    };
}

fn cluster(
    catalog: &Catalog,
    permit: &Permit,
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
    let is_fenced = |broker: &BrokerMeta| !catalog.image.is_active(broker.id);
    let shown = endpoints(&catalog.image, listener)
        .filter(|it| request.include_fenced_brokers || !is_fenced(it.0));
    let brokers = shown.map(|(broker, endpoint)| {
        DescribeClusterBroker::default()
            .with_is_fenced(is_fenced(broker))
            .with_broker_id(BrokerId(broker.id.0))
            .with_host(text(&endpoint.host))
            .with_port(endpoint.port.into())
            .with_rack(broker.rack.as_deref().map(text))
    });
    let operations = if request.include_cluster_authorized_operations {
        permit.access.operations(Resource::CLUSTER)
    } else {
        i32::MIN
    };
    response
        .with_cluster_id(text(catalog.image.cluster_id()))
        .with_controller_id(controller(catalog))
        .with_brokers(brokers.collect())
        .with_cluster_authorized_operations(operations)
}
