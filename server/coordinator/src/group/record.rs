//! The records of `__consumer_offsets`, in Kafka's format.
//!
//! A key starts with its type and a value with its version. Values 0 to 4 are read. Version 3 is
//! written, except for an offset with its own expiry time, which only version 1 can hold. The other
//! kinds of group have their own records, in `consumer` and `share`.

use bytes::BufMut;

use super::consumer::ConsumerRecord;
use super::model::{Committed, Identity, MemberSummary};
use super::share::ShareRecord;
use crate::codec::{Malformed, Reader, Text, put_bytes, put_nullable_text, put_text};

const LEGACY_OFFSET_KEY: i16 = 0;
const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;

const EXPIRING_OFFSET_VERSION: i16 = 1;
const WRITTEN_VERSION: i16 = 3;
const FLEXIBLE_VERSION: i16 = 4;

/// No record needs more than this for its framing and its fields of fixed size.
const RECORD_FIXED_BYTES: usize = 64;
const MEMBER_FIXED_BYTES: usize = 24;

/// A value of `None` is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Offset { group: Text, topic: Text, partition: i32, value: Option<Committed> },
    Group { group: Text, value: Option<StoredGroup> },
    Consumer { group: Text, record: ConsumerRecord },
    Share { group: Text, record: ShareRecord },
}

/// A generation that has its assignment, or has no members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredGroup {
    pub protocol_type: Option<Text>,
    pub generation: i32,
    pub protocol: Option<Text>,
    pub leader: Option<Text>,
    pub state_changed_at_ms: Option<i64>,
    pub members: Vec<MemberSummary>,
}

impl Record {
    /// At least what it takes in a batch.
    pub fn size_bytes(&self) -> usize {
        let variable_bytes = match self {
            Record::Offset { group, topic, value, .. } => {
                group.len() + topic.len() + value.as_ref().map_or(0, |it| it.metadata.len())
            }
            Record::Group { group, value } => group.len() + value.as_ref().map_or(0, group_bytes),
            Record::Consumer { .. } | Record::Share { .. } => {
                let (key, value) = self.encode();
                key.len() + value.map_or(0, |it| it.len())
            }
        };
        RECORD_FIXED_BYTES + variable_bytes
    }

    pub fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        let mut key = Vec::new();
        let value = match self {
            Record::Offset { group, topic, partition, value } => {
                key.put_i16(OFFSET_KEY);
                put_text(&mut key, group);
                put_text(&mut key, topic);
                key.put_i32(*partition);
                value.as_ref().map(encode_offset)
            }
            Record::Group { group, value } => {
                key.put_i16(GROUP_KEY);
                put_text(&mut key, group);
                value.as_ref().map(encode_group)
            }
            Record::Consumer { group, record } => return record.encode(group),
            Record::Share { group, record } => return record.encode(group),
        };
        (key, value)
    }

    /// `None` for a type of record that belongs to a kind of group which is not served.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<Record>, Malformed> {
        let mut key = Reader::new(key);
        Ok(match key.i16()? {
            LEGACY_OFFSET_KEY | OFFSET_KEY => Some(Record::Offset {
                group: key.text()?,
                topic: key.text()?,
                partition: key.i32()?,
                value: value.map(decode_offset).transpose()?,
            }),
            GROUP_KEY => Some(Record::Group {
                group: key.text()?,
                value: value.map(decode_group).transpose()?,
            }),
            kind => match ConsumerRecord::decode(kind, &mut key, value)? {
                Some((group, record)) => Some(Record::Consumer { group, record }),
                None => ShareRecord::decode(kind, &mut key, value)?
                    .map(|(group, record)| Record::Share { group, record }),
            },
        })
    }
}

fn group_bytes(group: &StoredGroup) -> usize {
    let length = |text: &Option<Text>| text.as_deref().map_or(0, str::len);
    let members = group.members.iter().map(|it| {
        let identity_bytes = it.identity.member_id.len() + length(&it.identity.instance_id);
        let client_bytes = it.client_id.len() + it.client_host.len();
        MEMBER_FIXED_BYTES + identity_bytes + client_bytes + it.metadata.len() + it.assignment.len()
    });
    let names = [&group.protocol_type, &group.protocol, &group.leader].map(length);
    members.chain(names).sum()
}

fn encode_offset(committed: &Committed) -> Vec<u8> {
    let mut out = Vec::new();
    let expires = committed.expires_at_ms.is_some();
    out.put_i16(if expires { EXPIRING_OFFSET_VERSION } else { WRITTEN_VERSION });
    out.put_i64(committed.offset);
    if !expires {
        out.put_i32(committed.leader_epoch.unwrap_or(-1));
    }
    put_text(&mut out, &committed.metadata);
    out.put_i64(committed.committed_at_ms);
    if let Some(expires_at_ms) = committed.expires_at_ms {
        out.put_i64(expires_at_ms);
    }
    out
}

fn encode_group(group: &StoredGroup) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_i16(WRITTEN_VERSION);
    put_text(&mut out, group.protocol_type.as_deref().unwrap_or_default());
    out.put_i32(group.generation);
    put_nullable_text(&mut out, group.protocol.as_deref());
    put_nullable_text(&mut out, group.leader.as_deref());
    out.put_i64(group.state_changed_at_ms.unwrap_or(-1));
    out.put_i32(group.members.len() as i32);
    for member in &group.members {
        put_text(&mut out, &member.identity.member_id);
        put_nullable_text(&mut out, member.identity.instance_id.as_deref());
        put_text(&mut out, &member.client_id);
        put_text(&mut out, &member.client_host);
        out.put_i32(member.rebalance_timeout_ms);
        out.put_i32(member.session_timeout_ms);
        put_bytes(&mut out, &member.metadata);
        put_bytes(&mut out, &member.assignment);
    }
    out
}

fn open_value(value: &[u8]) -> Result<(Reader<'_>, i16), Malformed> {
    let mut reader = Reader::new(value);
    let version = reader.i16()?;
    if !(0..=FLEXIBLE_VERSION).contains(&version) {
        return Err(Malformed("its value has an unknown version"));
    }
    reader.is_flexible = version == FLEXIBLE_VERSION;
    Ok((reader, version))
}

/// A number that only some versions have, and for which -1 means none.
fn optional<T: From<i8> + PartialEq>(
    is_there: bool,
    read: impl FnOnce() -> Result<T, Malformed>,
) -> Result<Option<T>, Malformed> {
    Ok(is_there.then(read).transpose()?.filter(|it| *it != T::from(-1)))
}

fn decode_offset(value: &[u8]) -> Result<Committed, Malformed> {
    let (mut reader, version) = open_value(value)?;
    Ok(Committed {
        offset: reader.i64()?,
        leader_epoch: optional(version >= 3, || reader.i32())?,
        metadata: reader.text()?,
        committed_at_ms: reader.i64()?,
        expires_at_ms: optional(version == 1, || reader.i64())?,
    })
}

fn decode_group(value: &[u8]) -> Result<StoredGroup, Malformed> {
    let (mut reader, version) = open_value(value)?;
    let protocol_type = Some(reader.text()?).filter(|it| !it.is_empty());
    let (generation, protocol, leader) =
        (reader.i32()?, reader.nullable_text()?, reader.nullable_text()?);
    let state_changed_at_ms = optional(version >= 2, || reader.i64())?;
    let members = (0..reader.length()?).map(|_| decode_member(&mut reader, version));
    let members = members.collect::<Result<_, _>>()?;
    Ok(StoredGroup { protocol_type, generation, protocol, leader, state_changed_at_ms, members })
}

fn decode_member(reader: &mut Reader<'_>, version: i16) -> Result<MemberSummary, Malformed> {
    let member_id = reader.text()?;
    let instance_id = if version >= 3 { reader.nullable_text()? } else { None };
    let (client_id, client_host) = (reader.text()?, reader.text()?);
    let rebalance_timeout_ms = optional(version >= 1, || reader.i32())?;
    let (session_timeout_ms, metadata, assignment) =
        (reader.i32()?, reader.bytes()?, reader.bytes()?);
    reader.skip_tags()?;
    Ok(MemberSummary {
        identity: Identity { member_id, instance_id },
        client_id,
        client_host,
        rebalance_timeout_ms: rebalance_timeout_ms.unwrap_or(session_timeout_ms),
        session_timeout_ms,
        metadata,
        assignment,
    })
}
