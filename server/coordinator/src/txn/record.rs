//! The records of `__transaction_state`, in Kafka's format. Values 0 and 1 are read, and 1 is written.

use std::collections::BTreeSet;

use bytes::BufMut;

use super::transaction::{LAST_EPOCH, Producer, State, Transaction};
use crate::codec::{Malformed, Reader, Text, put_text, put_varint};

const KEY: i16 = 0;
const FLEXIBLE_VERSION: i16 = 1;

const PREVIOUS_ID_TAG: usize = 0;
const NEXT_ID_TAG: usize = 1;
const CLIENT_VERSION_TAG: usize = 2;
/// Ours. Kafka keeps that epoch only in memory, and so fences a retry after a failover.
const PREVIOUS_EPOCH_TAG: usize = 10_000;

/// The `transaction.version` in which each transaction has an epoch of its own.
const RAISING_VERSION: i16 = 2;

/// Kafka's states that follow [`State::ALL`].
const DEAD: i8 = 6;
const FENCING: i8 = 7;

pub fn encode_key(id: &str) -> Vec<u8> {
    let mut key = KEY.to_be_bytes().to_vec();
    put_text(&mut key, id);
    key
}

pub fn encode(it: &Transaction) -> Vec<u8> {
    let mut out = FLEXIBLE_VERSION.to_be_bytes().to_vec();
    out.put_i64(it.producer.id);
    out.put_i16(it.producer.epoch);
    out.put_i32(it.timeout_ms);
    out.put_u8(it.state.number() as u8);
    let partitions = Vec::from_iter(&it.partitions);
    let topics = Vec::from_iter(partitions.chunk_by(|a, b| a.0 == b.0));
    put_varint(&mut out, if it.state == State::Empty { 0 } else { topics.len() + 1 });
    for topic in topics {
        put_varint(&mut out, topic[0].0.len() + 1);
        out.put_slice(topic[0].0.as_bytes());
        put_varint(&mut out, topic.len() + 1);
        topic.iter().for_each(|it| out.put_i32(it.1));
        put_varint(&mut out, 0);
    }
    out.put_i64(it.updated_ms);
    out.put_i64(it.started_ms.unwrap_or(-1));
    let previous_id = it.previous.map(|it| it.id).filter(|&id| id != it.producer.id);
    let tags = [
        (PREVIOUS_ID_TAG, previous_id.map(|it| it.to_be_bytes().to_vec())),
        (NEXT_ID_TAG, it.next_id.map(|it| it.to_be_bytes().to_vec())),
        (CLIENT_VERSION_TAG, it.raises_epoch.then(|| RAISING_VERSION.to_be_bytes().to_vec())),
        (PREVIOUS_EPOCH_TAG, it.previous.map(|it| it.epoch.to_be_bytes().to_vec())),
    ];
    put_varint(&mut out, tags.iter().filter(|it| it.1.is_some()).count());
    for (tag, value) in tags.iter().filter_map(|(tag, value)| Some((*tag, value.as_ref()?))) {
        put_varint(&mut out, tag);
        put_varint(&mut out, value.len());
        out.put_slice(value);
    }
    out
}

/// An id, and what it now has. `None` for a type of record that is not known.
pub fn decode(
    key: &[u8],
    value: Option<&[u8]>,
) -> Result<Option<(Text, Option<Transaction>)>, Malformed> {
    let mut key = Reader::new(key);
    match key.i16()? {
        KEY => Ok(Some((key.text()?, value.map(decode_value).transpose()?.flatten()))),
        _ => Ok(None),
    }
}

fn decode_value(value: &[u8]) -> Result<Option<Transaction>, Malformed> {
    let mut reader = Reader::new(value);
    reader.is_flexible = match reader.i16()? {
        version @ 0..=FLEXIBLE_VERSION => version == FLEXIBLE_VERSION,
        _ => return Err(Malformed("its value has an unknown version")),
    };
    let (producer, timeout_ms) =
        (Producer { id: reader.i64()?, epoch: reader.i16()? }, reader.i32()?);
    let state = match reader.i8()? {
        DEAD => return Ok(None),
        FENCING => State::Ending { is_commit: false },
        number => *State::ALL.get(number as usize).ok_or(Malformed("its state is not known"))?,
    };
    let mut partitions = BTreeSet::new();
    for _ in 0..reader.nullable_length()?.unwrap_or(0) {
        let topic = reader.text()?;
        for _ in 0..reader.length()? {
            partitions.insert((topic.clone(), reader.i32()?));
        }
        reader.skip_tags()?;
    }
    partitions.retain(|_| matches!(state, State::Ongoing | State::Ending { .. }));
    let (updated_ms, started_ms) = (reader.i64()?, Some(reader.i64()?).filter(|&it| it >= 0));
    let (mut previous_id, mut previous_epoch, mut next_id, mut raises_epoch) =
        (None, None, None, false);
    reader.tags(|tag, mut field| {
        match tag {
            PREVIOUS_ID_TAG => previous_id = Some(field.i64()?).filter(|&it| it >= 0),
            NEXT_ID_TAG => next_id = Some(field.i64()?).filter(|&it| it >= 0),
            CLIENT_VERSION_TAG => raises_epoch = field.i16()? >= RAISING_VERSION,
            PREVIOUS_EPOCH_TAG => previous_epoch = Some(field.i16()?),
            _ => {}
        }
        Ok(())
    })?;
    let previous_epoch =
        previous_epoch.or(previous_id.filter(|_| producer.epoch == 0).map(|_| LAST_EPOCH));
    let previous =
        previous_epoch.map(|epoch| Producer { id: previous_id.unwrap_or(producer.id), epoch });
    Ok(Some(Transaction {
        producer,
        previous,
        next_id,
        timeout_ms,
        state,
        partitions,
        started_ms,
        updated_ms,
        raises_epoch,
    }))
}
