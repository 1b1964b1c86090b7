//! What the members of a consumer group tell each other.
//!
//! Any client chooses these bytes, and `kafka-protocol` reserves a whole entry for each byte that is
//! left. So they are decoded here, and only as far as the fields that every version has.

use anyhow::Result;
use bytes::{Buf, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use kafka_protocol::protocol::Encodable;

use crate::admin::layout::{Partition, nest};
use crate::admin::session::text;

pub const CONSUMER: &str = "consumer";

const TOPIC_NAME_BYTES_MAX: usize = 249;

pub fn subscription(topics: &[String]) -> Result<Bytes> {
    let topics = topics.iter().map(|it| text(it)).collect();
    encode(&ConsumerProtocolSubscription::default().with_topics(topics))
}

pub fn assignment(partitions: &[Partition]) -> Result<Bytes> {
    let topic = |name, all| TopicPartition::default().with_topic(name).with_partitions(all);
    let topics = nest(partitions, |it| it.index, topic);
    encode(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics))
}

fn encode(message: &impl Encodable) -> Result<Bytes> {
    let mut bytes = 0_i16.to_be_bytes().to_vec();
    message.encode(&mut bytes, 0)?;
    Ok(bytes.into())
}

pub fn subscribed(bytes: &[u8]) -> Option<Vec<String>> {
    let mut rest = bytes.get(2..)?;
    (0..rest.try_get_i32().ok()?).map(|_| topic(&mut rest)).collect()
}

pub fn assigned(bytes: &[u8]) -> Option<Vec<Partition>> {
    let (mut rest, mut partitions) = (bytes.get(2..)?, Vec::new());
    for _ in 0..rest.try_get_i32().ok()? {
        let topic = topic(&mut rest)?;
        for _ in 0..rest.try_get_i32().ok()? {
            partitions.push(Partition::new(&topic, rest.try_get_i32().ok()?));
        }
    }
    Some(partitions)
}

fn topic(rest: &mut &[u8]) -> Option<String> {
    let length =
        Some(usize::from(rest.try_get_u16().ok()?)).filter(|it| *it <= TOPIC_NAME_BYTES_MAX)?;
    Some(str::from_utf8(rest.split_off(..length)?).ok()?.to_owned())
}

#[test]
fn false_counts_are_refused() {
    let partitions = [Partition::new("a", 1), Partition::new("b", 0)];
    let mut bytes = assignment(&partitions).unwrap().to_vec();
    assert_eq!(assigned(&bytes).unwrap(), partitions);
    bytes[2] = 0x7f;
    assert_eq!((assigned(&bytes), subscribed(&bytes)), (None, None));
}
