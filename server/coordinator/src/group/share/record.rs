//! A share group's records in `__consumer_offsets`, in Kafka's format.
//!
//! A key is a type, the group's id, and for some a member's. Every value has version 0, which is flexible.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::BufMut;
use tailrace_metadata::TopicId;

use super::model::{ShareAssignment, ShareMetadata};
use super::topics::{StatefulTopic, StatefulTopics};
use crate::codec::{Malformed, NO_TAGS, Reader, Text, put_list, put_text};
use crate::group::consumer::Stamp;
use crate::group::consumer::record::{put_names, put_string, put_target, read, target, write};

const METADATA_KEY: i16 = 10;
const EPOCH_KEY: i16 = 11;
const ASSIGNMENT_EPOCH_KEY: i16 = 12;
const TARGET_KEY: i16 = 13;
const ASSIGNMENT_KEY: i16 = 14;
const TOPICS_KEY: i16 = 15;

/// A member of a share group never has to give a partition up first.
const STABLE: i8 = 0;

/// A value of `None` is a tombstone. The text is a member's id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShareRecord {
    Epoch(Option<Stamp>),
    Metadata(Text, Option<ShareMetadata>),
    Assignment(Text, Option<ShareAssignment>),
    Topics(Option<StatefulTopics>),
    /// The tombstones of Kafka's target assignment, which an imported group has.
    NoAssignmentEpoch,
    NoTarget(Text),
}

impl ShareRecord {
    pub fn encode(&self, group: &str) -> (Vec<u8>, Option<Vec<u8>>) {
        use ShareRecord::*;
        let (kind, member_id, value) = match self {
            Epoch(value) => (EPOCH_KEY, None, write(value, put_epoch)),
            Metadata(id, value) => (METADATA_KEY, Some(id), write(value, put_metadata)),
            Assignment(id, value) => (ASSIGNMENT_KEY, Some(id), write(value, put_assignment)),
            Topics(value) => (TOPICS_KEY, None, write(value, put_topics)),
            NoAssignmentEpoch => (ASSIGNMENT_EPOCH_KEY, None, None),
            NoTarget(id) => (TARGET_KEY, Some(id), None),
        };
        let mut key = kind.to_be_bytes().to_vec();
        put_text(&mut key, group);
        member_id.inspect(|id| put_text(&mut key, id));
        (key, value)
    }

    /// With its group's id. `None` if a key of this `kind` is not a share group's, or is of no use.
    pub fn decode(
        kind: i16,
        key: &mut Reader<'_>,
        value: Option<&[u8]>,
    ) -> Result<Option<(Text, ShareRecord)>, Malformed> {
        use ShareRecord::*;
        Ok(Some(match kind {
            EPOCH_KEY => (key.text()?, Epoch(read(value, epoch)?)),
            METADATA_KEY => (key.text()?, Metadata(key.text()?, read(value, metadata)?)),
            ASSIGNMENT_KEY => (key.text()?, Assignment(key.text()?, read(value, assignment)?)),
            TOPICS_KEY => (key.text()?, Topics(read(value, topics)?)),
            _ => return Ok(None),
        }))
    }
}

fn put_epoch(out: &mut Vec<u8>, stamp: &Stamp) {
    out.put_i32(stamp.epoch);
    out.put_i64(stamp.detail);
    out.put_u8(NO_TAGS);
}

fn epoch(reader: &mut Reader<'_>) -> Result<Stamp, Malformed> {
    Ok(Stamp { epoch: reader.i32()?, detail: reader.i64()? })
}

fn put_metadata(out: &mut Vec<u8>, member: &ShareMetadata) {
    put_string(out, member.rack_id.as_ref());
    put_string(out, Some(&member.client_id));
    put_string(out, Some(&member.client_host));
    put_names(out, &member.topics);
    out.put_u8(NO_TAGS);
}

fn metadata(reader: &mut Reader<'_>) -> Result<ShareMetadata, Malformed> {
    Ok(ShareMetadata {
        rack_id: reader.nullable_text()?,
        client_id: reader.text()?,
        client_host: reader.text()?,
        topics: Arc::new(reader.list(Reader::text)?),
    })
}

fn put_assignment(out: &mut Vec<u8>, assignment: &ShareAssignment) {
    out.put_i32(assignment.epoch);
    out.put_i32(assignment.previous_epoch);
    out.put_i8(STABLE);
    put_target(out, &assignment.partitions);
}

fn assignment(reader: &mut Reader<'_>) -> Result<ShareAssignment, Malformed> {
    let (epoch, previous_epoch, _state) = (reader.i32()?, reader.i32()?, reader.i8()?);
    Ok(ShareAssignment { epoch, previous_epoch, partitions: Arc::new(target(reader)?) })
}

fn put_topics(out: &mut Vec<u8>, topics: &StatefulTopics) {
    let parts: [fn(&StatefulTopic) -> &BTreeSet<i32>; 2] = [|it| &it.pending, |it| &it.ready];
    for part in parts {
        let listed =
            Vec::from_iter(topics.kept.iter().filter(|(_, topic)| !part(topic).is_empty()));
        put_list(out, listed, |out, (id, topic)| {
            out.put_slice(id.0.as_bytes());
            put_string(out, Some(&topic.name));
            put_list(out, part(topic), |out, &index| out.put_i32(index));
            out.put_u8(NO_TAGS);
        });
    }
    put_list(out, &topics.deleting, |out, (id, name)| {
        out.put_slice(id.0.as_bytes());
        put_string(out, Some(name));
        out.put_u8(NO_TAGS);
    });
    out.put_u8(NO_TAGS);
}

fn topics(reader: &mut Reader<'_>) -> Result<StatefulTopics, Malformed> {
    let mut topics = StatefulTopics::default();
    for is_ready in [false, true] {
        for _ in 0..reader.length()? {
            let topic = topics.kept.entry(TopicId(reader.uuid()?)).or_default();
            topic.name = reader.text()?;
            *(if is_ready { &mut topic.ready } else { &mut topic.pending }) =
                reader.list(Reader::i32)?;
            reader.skip_tags()?;
        }
    }
    for _ in 0..reader.length()? {
        let id = TopicId(reader.uuid()?);
        topics.kept.remove(&id);
        topics.deleting.insert(id, reader.text()?);
        reader.skip_tags()?;
    }
    Ok(topics)
}
