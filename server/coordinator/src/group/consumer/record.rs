//! A consumer group's records in `__consumer_offsets`, in Kafka's format.
//!
//! A key is a type, the group's id, and for some a second string. Every value has version 0, which is
//! flexible.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::BufMut;
use tailrace_metadata::{PartitionKey, TopicId};

use super::model::{
    ClassicMetadata, Current, Matches, MemberMetadata, MemberState, Partitions, Stamp, by_topic,
};
use crate::codec::{
    Malformed, NO_TAGS, Reader, TAG, Text, open_flexible, put_compact, put_list, put_tag, put_text,
};
use crate::group::model::Protocol;

const EPOCH_KEY: i16 = 3;
const PARTITION_METADATA_KEY: i16 = 4;
const METADATA_KEY: i16 = 5;
const ASSIGNMENT_EPOCH_KEY: i16 = 6;
const TARGET_KEY: i16 = 7;
const CURRENT_KEY: i16 = 8;
const MATCHES_KEY: i16 = 16;

const VERSION: i16 = 0;

/// A value of `None` is a tombstone. The text is a member's id, or a regular expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConsumerRecord {
    Epoch(Option<Stamp>),
    AssignmentEpoch(Option<Stamp>),
    Metadata(Text, Option<MemberMetadata>),
    Target(Text, Option<Partitions>),
    Current(Text, Option<Current>),
    Matches(Text, Option<Matches>),
    /// The tombstone of a record that Kafka 4.0 wrote, and that an imported group may have.
    NoPartitionMetadata,
}

impl ConsumerRecord {
    pub fn encode(&self, group: &str) -> (Vec<u8>, Option<Vec<u8>>) {
        use ConsumerRecord::*;
        let (kind, name, value) = match self {
            Epoch(value) => (EPOCH_KEY, None, write(value, put_stamp)),
            AssignmentEpoch(value) => (ASSIGNMENT_EPOCH_KEY, None, write(value, put_stamp)),
            Metadata(id, value) => (METADATA_KEY, Some(id), write(value, put_metadata)),
            Target(id, value) => (TARGET_KEY, Some(id), write(value, put_target)),
            Current(id, value) => (CURRENT_KEY, Some(id), write(value, put_current)),
            Matches(pattern, value) => (MATCHES_KEY, Some(pattern), write(value, put_matches)),
            NoPartitionMetadata => (PARTITION_METADATA_KEY, None, None),
        };
        let mut key = kind.to_be_bytes().to_vec();
        put_text(&mut key, group);
        name.inspect(|name| put_text(&mut key, name));
        (key, value)
    }

    /// With its group's id. `None` if a key of this `kind` is not a consumer group's, or is of no use.
    pub fn decode(
        kind: i16,
        key: &mut Reader<'_>,
        value: Option<&[u8]>,
    ) -> Result<Option<(Text, ConsumerRecord)>, Malformed> {
        use ConsumerRecord::*;
        Ok(Some(match kind {
            EPOCH_KEY => (key.text()?, Epoch(read(value, stamp)?)),
            ASSIGNMENT_EPOCH_KEY => (key.text()?, AssignmentEpoch(read(value, stamp)?)),
            METADATA_KEY => (key.text()?, Metadata(key.text()?, read(value, metadata)?)),
            TARGET_KEY => (key.text()?, Target(key.text()?, read(value, target)?)),
            CURRENT_KEY => (key.text()?, Current(key.text()?, read(value, current)?)),
            MATCHES_KEY => (key.text()?, Matches(key.text()?, read(value, matches)?)),
            _ => return Ok(None),
        }))
    }
}

pub fn write<T>(value: &Option<T>, put: fn(&mut Vec<u8>, &T)) -> Option<Vec<u8>> {
    let mut out = VERSION.to_be_bytes().to_vec();
    put(&mut out, value.as_ref()?);
    Some(out)
}

pub fn put_string(out: &mut Vec<u8>, text: Option<&Text>) {
    put_compact(out, text.map(|it| it.as_bytes()));
}

pub fn put_names(out: &mut Vec<u8>, names: &BTreeSet<Text>) {
    put_list(out, names, |out, name| put_string(out, Some(name)));
}

fn put_stamp(out: &mut Vec<u8>, stamp: &Stamp) {
    out.put_i32(stamp.epoch);
    match stamp.detail {
        0 => out.put_u8(NO_TAGS),
        detail => put_tag(out, |out| out.put_i64(detail)),
    }
}

fn put_metadata(out: &mut Vec<u8>, member: &MemberMetadata) {
    put_string(out, member.instance_id.as_ref());
    put_string(out, member.rack_id.as_ref());
    put_string(out, Some(&member.client_id));
    put_string(out, Some(&member.client_host));
    put_names(out, &member.topics);
    put_string(out, Some(&member.pattern.clone().unwrap_or_default()));
    out.put_i32(member.rebalance_timeout_ms);
    put_string(out, member.assignor.as_ref());
    // Even a null is written: without the field, Kafka takes the member for a classic one.
    put_tag(out, |out| {
        out.put_u8(member.classic.is_some().into());
        let Some(classic) = &member.classic else { return };
        out.put_i32(classic.session_timeout_ms);
        put_list(out, &classic.protocols, |out, protocol| {
            put_string(out, Some(&protocol.name));
            put_compact(out, Some(&protocol.metadata));
            out.put_u8(NO_TAGS);
        });
        out.put_u8(NO_TAGS);
    });
}

pub fn put_target(out: &mut Vec<u8>, target: &Partitions) {
    put_list(out, by_topic(target), |out, (topic, indexes)| {
        out.put_slice(topic.0.as_bytes());
        put_list(out, indexes, |out, index| out.put_i32(index));
        out.put_u8(NO_TAGS);
    });
    out.put_u8(NO_TAGS);
}

fn put_current(out: &mut Vec<u8>, current: &Current) {
    out.put_i32(current.epoch);
    out.put_i32(current.previous_epoch);
    out.put_i8(current.state as i8);
    for held in [&current.assigned, &current.revoking] {
        put_list(out, by_topic(held.keys()), |out, (topic, indexes)| {
            out.put_slice(topic.0.as_bytes());
            put_list(out, &indexes, |out, &index| out.put_i32(index));
            let epochs = indexes.iter().map(|&index| held[&PartitionKey { topic, index }]);
            put_tag(out, |out| put_list(out, epochs, |out, epoch| out.put_i32(epoch)));
        });
    }
    out.put_u8(NO_TAGS);
}

fn put_matches(out: &mut Vec<u8>, matches: &Matches) {
    put_names(out, &matches.topics);
    out.put_i64(matches.version);
    out.put_i64(matches.matched_at_ms);
    out.put_u8(NO_TAGS);
}

pub fn read<T>(
    value: Option<&[u8]>,
    fields: fn(&mut Reader<'_>) -> Result<T, Malformed>,
) -> Result<Option<T>, Malformed> {
    value.map(|value| fields(&mut open_flexible(value, VERSION)?)).transpose()
}

/// Passes the tagged fields that end a structure, and reads the one that is known.
fn tag<T>(
    reader: &mut Reader<'_>,
    read: fn(&mut Reader<'_>) -> Result<Option<T>, Malformed>,
) -> Result<Option<T>, Malformed> {
    let mut found = None;
    reader.tags(|tag, mut field| {
        if tag == TAG {
            field.is_flexible = true;
            found = read(&mut field)?;
        }
        Ok(())
    })?;
    Ok(found)
}

fn stamp(reader: &mut Reader<'_>) -> Result<Stamp, Malformed> {
    let epoch = reader.i32()?;
    Ok(Stamp { epoch, detail: tag(reader, |field| field.i64().map(Some))?.unwrap_or(0) })
}

fn metadata(reader: &mut Reader<'_>) -> Result<MemberMetadata, Malformed> {
    Ok(MemberMetadata {
        instance_id: reader.nullable_text()?,
        rack_id: reader.nullable_text()?,
        client_id: reader.text()?,
        client_host: reader.text()?,
        topics: Arc::new(reader.list(Reader::text)?),
        pattern: reader.nullable_text()?.filter(|it| !it.is_empty()),
        rebalance_timeout_ms: reader.i32()?,
        assignor: reader.nullable_text()?,
        classic: tag(reader, classic)?,
    })
}

fn classic(reader: &mut Reader<'_>) -> Result<Option<ClassicMetadata>, Malformed> {
    if reader.i8()? <= 0 {
        return Ok(None);
    }
    let session_timeout_ms = reader.i32()?;
    let protocols: Vec<Protocol> = reader.list(|reader| {
        let protocol = Protocol { name: reader.text()?, metadata: reader.bytes()? };
        reader.skip_tags().map(|()| protocol)
    })?;
    Ok((!protocols.is_empty()).then_some(ClassicMetadata { session_timeout_ms, protocols }))
}

/// One topic's partitions, without the tagged fields.
fn partitions(reader: &mut Reader<'_>) -> Result<Vec<PartitionKey>, Malformed> {
    let topic = TopicId(reader.uuid()?);
    reader.list(|reader| Ok(PartitionKey { topic, index: reader.i32()? }))
}

pub fn target(reader: &mut Reader<'_>) -> Result<Partitions, Malformed> {
    let mut all = Partitions::new();
    for _ in 0..reader.length()? {
        all.extend(partitions(reader)?);
        reader.skip_tags()?;
    }
    Ok(all)
}

fn current(reader: &mut Reader<'_>) -> Result<Current, Malformed> {
    let epoch = reader.i32()?;
    Ok(Current {
        epoch,
        previous_epoch: reader.i32()?,
        state: match reader.i8()? {
            0 => MemberState::Stable,
            1 => MemberState::Unrevoked,
            // In this one, a member's next step is worked out afresh.
            _ => MemberState::Unreleased,
        },
        assigned: held(reader, epoch.max(0))?,
        revoking: held(reader, epoch.max(0))?,
    })
}

/// Before Kafka 4.3 the partitions had no epochs of their own, so they get the member's.
fn held(reader: &mut Reader<'_>, epoch: i32) -> Result<BTreeMap<PartitionKey, i32>, Malformed> {
    let mut all = BTreeMap::new();
    for _ in 0..reader.length()? {
        let keys = partitions(reader)?;
        let epochs = tag(reader, |field| {
            let count = field.nullable_length()?;
            count.map(|count| (0..count).map(|_| field.i32()).collect()).transpose()
        })?;
        let epochs: Option<Vec<i32>> = epochs.filter(|it: &Vec<i32>| it.len() == keys.len());
        let epoch_of = |at: usize| epochs.as_ref().map_or(epoch, |epochs| epochs[at]);
        all.extend(keys.into_iter().enumerate().map(|(at, key)| (key, epoch_of(at))));
    }
    Ok(all)
}

fn matches(reader: &mut Reader<'_>) -> Result<Matches, Malformed> {
    let topics = Arc::new(reader.list(Reader::text)?);
    Ok(Matches { topics, version: reader.i64()?, matched_at_ms: reader.i64()? })
}
