//! The responses to ShareFetch and ShareAcknowledge. The former is encoded by hand, because
//! kafka-protocol would copy the records.

use std::collections::BTreeMap;

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError::{self, NotLeaderOrFollower};
use kafka_protocol::messages::share_acknowledge_response::{
    LeaderIdAndEpoch, NodeEndpoint, PartitionData, ShareAcknowledgeTopicResponse,
};
use kafka_protocol::messages::{BrokerId, ShareAcknowledgeResponse, ShareFetchResponse};
use kafka_protocol::protocol::Encodable;
use tailrace_coordinator::share::Keyed;
use tailrace_engine::local::Source;
use tailrace_metadata::{NodeId, PartitionKey};

use super::read::Delivery;
use crate::api::fields::{error_code, text};
use crate::api::response::{Hangup, Outgoing, ReplyTo, put_varint};
use crate::catalog::Catalog;

const NULL: u8 = 0;
const NO_TAGS: u8 = 0;

/// Tells a client that has come to the wrong broker where to go.
pub struct Leaders<'a> {
    catalog: &'a Catalog,
    listener: &'a str,
    /// Those that have been named. Both responses have this structure.
    endpoints: BTreeMap<NodeId, NodeEndpoint>,
}

impl<'a> Leaders<'a> {
    pub fn new(catalog: &'a Catalog, listener: &'a str) -> Leaders<'a> {
        Leaders { catalog, listener, endpoints: BTreeMap::new() }
    }

    fn of(&mut self, key: PartitionKey, is_astray: bool) -> LeaderIdAndEpoch {
        let (id, epoch) = if is_astray { self.find(key).unwrap_or((-1, -1)) } else { (0, 0) };
        LeaderIdAndEpoch::default().with_leader_id(id).with_leader_epoch(epoch)
    }

    fn find(&mut self, key: PartitionKey) -> Option<(i32, i32)> {
        let (image, this_node) = (&self.catalog.image, self.catalog.settings.broker().node_id);
        let partition = image.partition(key)?;
        let broker = image.broker(partition.leader.filter(|leader| leader.0 != this_node)?)?;
        let endpoint = broker.endpoints.iter().find(|it| *it.listener == *self.listener)?;
        self.endpoints.entry(broker.id).or_insert_with(|| {
            NodeEndpoint::default()
                .with_node_id(BrokerId(broker.id.0))
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
                .with_rack(broker.rack.as_deref().map(text))
        });
        Some((broker.id.0, partition.leader_epoch.0))
    }
}

/// `outcomes` are in order of partition.
pub fn acknowledge_response(
    outcomes: Keyed<Result<(), ResponseError>>,
    lock_duration_ms: i32,
    mut leaders: Leaders<'_>,
) -> ShareAcknowledgeResponse {
    let topics = outcomes.chunk_by(|a, b| a.0.topic == b.0.topic).map(|of_topic| {
        let partitions = of_topic.iter().map(|(key, outcome)| {
            PartitionData::default()
                .with_partition_index(key.index)
                .with_error_code(error_code(outcome))
                .with_current_leader(leaders.of(*key, *outcome == Err(NotLeaderOrFollower)))
        });
        ShareAcknowledgeTopicResponse::default()
            .with_topic_id(of_topic[0].0.topic.0)
            .with_partitions(partitions.collect())
    });
    ShareAcknowledgeResponse::default()
        .with_acquisition_lock_timeout_ms(lock_duration_ms)
        .with_responses(topics.collect())
        .with_node_endpoints(leaders.endpoints.into_values().collect())
}

#[derive(Default)]
struct PartitionAnswer {
    error: Option<ResponseError>,
    ack_error: Option<ResponseError>,
    delivery: Option<Delivery>,
}

/// It has each partition that was acknowledged, or has records or an error.
pub fn fetch_response(
    to: ReplyTo,
    acknowledged: Keyed<Result<(), ResponseError>>,
    found: Keyed<Result<Delivery, ResponseError>>,
    lock_duration_ms: i32,
    mut leaders: Leaders<'_>,
    out: &mut Outgoing,
) -> Result<(), Hangup> {
    let mut topics = BTreeMap::<_, BTreeMap<PartitionKey, PartitionAnswer>>::new();
    for (key, outcome) in acknowledged {
        topics.entry(key.topic).or_default().entry(key).or_default().ack_error = outcome.err();
    }
    for (key, outcome) in found {
        let answer = topics.entry(key.topic).or_default().entry(key).or_default();
        match outcome {
            Ok(delivery) => answer.delivery = Some(delivery),
            Err(code) => answer.error = Some(code),
        }
    }
    out.push_with::<ShareFetchResponse>(to, |out| {
        let buffer = out.buffer();
        buffer.put_i32(0); // throttle time, which is set later
        put_error(buffer, None);
        buffer.put_i32(lock_duration_ms);
        put_varint(buffer, topics.len() + 1);
        for (topic, partitions) in topics {
            out.buffer().put_slice(topic.0.as_bytes());
            put_varint(out.buffer(), partitions.len() + 1);
            for (key, answer) in partitions {
                let is_astray =
                    [answer.error, answer.ack_error].contains(&Some(NotLeaderOrFollower));
                put_partition(out, key.index, answer, leaders.of(key, is_astray));
            }
            out.buffer().put_u8(NO_TAGS);
        }
        put_varint(out.buffer(), leaders.endpoints.len() + 1);
        for endpoint in leaders.endpoints.values() {
            let encoded = endpoint.encode(out.buffer(), to.version);
            encoded.map_err(|error| Hangup(format!("cannot encode a response: {error}")))?;
        }
        out.buffer().put_u8(NO_TAGS);
        Ok(())
    })
}

/// A code, and no message.
fn put_error(buffer: &mut BytesMut, error: Option<ResponseError>) {
    buffer.put_i16(error.map_or(0, |code| code.code()));
    buffer.put_u8(NULL);
}

fn put_partition(
    out: &mut Outgoing,
    index: i32,
    answer: PartitionAnswer,
    leader: LeaderIdAndEpoch,
) {
    let (source, acquired) =
        answer.delivery.map_or((Source::EMPTY, Vec::new()), |it| (it.source, it.acquired));
    let buffer = out.buffer();
    buffer.put_i32(index);
    put_error(buffer, answer.error);
    put_error(buffer, answer.ack_error);
    buffer.put_i32(leader.leader_id);
    buffer.put_i32(leader.leader_epoch);
    buffer.put_u8(NO_TAGS);
    put_varint(buffer, source.size_bytes() + 1);
    out.put_records(source);
    let buffer = out.buffer();
    put_varint(buffer, acquired.len() + 1);
    for run in acquired {
        buffer.put_i64(run.offsets.start);
        buffer.put_i64(run.offsets.end - 1);
        buffer.put_i16(run.deliveries);
        buffer.put_u8(NO_TAGS);
    }
    buffer.put_u8(NO_TAGS);
}
