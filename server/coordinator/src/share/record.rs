//! The records of `__share_group_state`, in Kafka's format.
//!
//! Kafka writes a snapshot and then updates to it. Here every record is a snapshot, so that compaction
//! keeps the log short. Updates are read, since an imported log has them.

use bytes::BufMut;
use tailrace_metadata::{PartitionKey, TopicId};

use super::model::{NO_EPOCH, ShareKey, State, StateBatch};
use crate::codec::{Malformed, NO_TAGS, Reader, open_flexible, put_list, put_tag, put_text};

const VERSION: i16 = 0;

/// The most that a snapshot takes beside its group's id and its batches, and that each batch takes.
pub const FIXED_BYTES: usize = 128;
pub const BATCH_BYTES: usize = 20;

/// Numbered as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Snapshot = 0,
    Update = 1,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    pub snapshot_epoch: i32,
    /// An update has neither this nor a state epoch.
    pub created_at_ms: i64,
    pub state: State,
}

pub fn encode_key(kind: Kind, ShareKey { group, partition }: &ShareKey) -> Vec<u8> {
    let mut out = (kind as i16).to_be_bytes().to_vec();
    put_text(&mut out, group);
    out.put_slice(partition.topic.0.as_bytes());
    out.put_i32(partition.index);
    out
}

pub fn encode_snapshot(value: &Value, done_count: i32, wall_ms: i64) -> Vec<u8> {
    let mut out = VERSION.to_be_bytes().to_vec();
    out.put_i32(value.snapshot_epoch);
    out.put_i32(value.state.state_epoch);
    out.put_i32(value.state.leader_epoch);
    out.put_i64(value.state.start_offset);
    out.put_i64(value.created_at_ms);
    out.put_i64(wall_ms);
    put_list(&mut out, &value.state.batches, |out, batch| {
        let (state, deliveries) = batch.progress.numbers();
        out.put_i64(batch.first);
        out.put_i64(batch.last);
        out.put_i8(state);
        out.put_i16(deliveries);
        out.put_u8(NO_TAGS);
    });
    put_tag(&mut out, |out| out.put_i32(done_count));
    out
}

/// A value of `None` is a tombstone.
pub fn decode(
    key: &[u8],
    value: Option<&[u8]>,
) -> Result<(Kind, ShareKey, Option<Value>), Malformed> {
    let mut key = Reader::new(key);
    let kind = match key.i16()? {
        0 => Kind::Snapshot,
        1 => Kind::Update,
        _ => return Err(Malformed("its key has an unknown type")),
    };
    let group = key.text()?;
    let partition = PartitionKey { topic: TopicId(key.uuid()?), index: key.i32()? };
    let value = value.map(|value| decode_value(kind, value)).transpose()?;
    Ok((kind, ShareKey { group, partition }, value))
}

fn decode_value(kind: Kind, value: &[u8]) -> Result<Value, Malformed> {
    let mut reader = open_flexible(value, VERSION)?;
    let is_snapshot = kind == Kind::Snapshot;
    let snapshot_epoch = reader.i32()?;
    let state_epoch = if is_snapshot { reader.i32()? } else { NO_EPOCH };
    let (leader_epoch, start_offset) = (reader.i32()?, reader.i64()?);
    let (created_at_ms, _written_at_ms) =
        if is_snapshot { (reader.i64()?, reader.i64()?) } else { (0, 0) };
    let batches = reader.list(|reader| {
        let batch = StateBatch::new(reader.i64()?, reader.i64()?, reader.i8()?, reader.i16()?);
        reader.skip_tags()?;
        batch.ok_or(Malformed("a batch has impossible offsets, or an unknown state"))
    })?;
    let state = State { state_epoch, leader_epoch, start_offset, batches };
    Ok(Value { snapshot_epoch, created_at_ms, state })
}
