//! The subscriptions and assignments that classic consumers put in JoinGroup and SyncGroup.
//!
//! Each starts with its version. A later version only adds fields at the end.

use std::collections::BTreeSet;

use bytes::{BufMut, Bytes};
use tailrace_metadata::{Image, PartitionKey};

use super::model::{Partitions, by_topic};
use crate::codec::{Malformed, Reader, Text, put_text};

const NEWEST_VERSION: i16 = 3;

pub struct Subscription {
    pub topics: BTreeSet<Text>,
    /// An eager member has given up everything before it joins. A cooperative one has not.
    pub owned: Partitions,
    pub rack_id: Option<Text>,
}

impl Subscription {
    pub fn decode(bytes: &[u8], image: &Image) -> Result<Subscription, Malformed> {
        let mut reader = Reader::new(bytes);
        let version = read_version(&mut reader)?;
        let topics = reader.list(Reader::text)?;
        let _user_data = reader.skip_bytes()?;
        let owned = if version >= 1 { partitions(&mut reader, image)? } else { Partitions::new() };
        if version >= 2 {
            let _generation = reader.i32()?;
        }
        let rack_id = if version >= 3 { reader.nullable_text()? } else { None };
        Ok(Subscription { topics, owned, rack_id: rack_id.filter(|it| !it.is_empty()) })
    }
}

pub struct Assignment {
    pub partitions: Partitions,
    /// Whether its assignor has added something, which only that one can make.
    pub has_user_data: bool,
}

impl Assignment {
    pub fn decode(bytes: &[u8], image: &Image) -> Result<Assignment, Malformed> {
        let mut reader = Reader::new(bytes);
        read_version(&mut reader)?;
        let partitions = partitions(&mut reader, image)?;
        Ok(Assignment { partitions, has_user_data: reader.skip_bytes()? > 0 })
    }
}

/// In the version of the member's `subscription`.
pub fn encode_assignment<'a>(
    partitions: impl Iterator<Item = &'a PartitionKey>,
    subscription: &[u8],
    image: &Image,
) -> Bytes {
    let version = read_version(&mut Reader::new(subscription)).unwrap_or(0);
    let topics = by_topic(partitions).into_iter();
    let topics = Vec::from_iter(topics.filter_map(|(id, all)| Some((image.topic_by_id(id)?, all))));
    let mut out = version.min(NEWEST_VERSION).to_be_bytes().to_vec();
    out.put_i32(topics.len() as i32);
    for (topic, indexes) in topics {
        put_text(&mut out, &topic.name);
        out.put_i32(indexes.len() as i32);
        indexes.into_iter().for_each(|index| out.put_i32(index));
    }
    // No user data.
    out.put_i32(-1);
    out.into()
}

fn read_version(reader: &mut Reader<'_>) -> Result<i16, Malformed> {
    Some(reader.i16()?).filter(|&it| it >= 0).ok_or(Malformed("its version is negative"))
}

/// Leaves out those that do not exist.
fn partitions(reader: &mut Reader<'_>, image: &Image) -> Result<Partitions, Malformed> {
    let mut all = Partitions::new();
    for _ in 0..reader.length()? {
        let topic = image.topic(&reader.text()?);
        for _ in 0..reader.length()? {
            let index = reader.i32()?;
            let existing = topic.filter(|it| it.partition(index).is_some());
            all.extend(existing.map(|it| PartitionKey { topic: it.id, index }));
        }
    }
    Ok(all)
}
