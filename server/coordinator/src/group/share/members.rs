//! [`Members`]: a share group's members, with their sessions and a count of their memory.

use std::collections::BTreeMap;

use super::model::ShareMember;
use crate::codec::Text;
use crate::group::consumer::names_bytes;
use crate::group::step::NEVER;

/// Estimates of what these take in memory, apart from their texts.
const MEMBER_BYTES: usize = 768;
pub const PARTITION_BYTES: usize = 48;

impl ShareMember {
    pub(super) fn size_bytes(&self, id: &str) -> usize {
        let metadata = &self.metadata;
        let texts = [
            id,
            metadata.rack_id.as_deref().unwrap_or(""),
            &metadata.client_id,
            &metadata.client_host,
        ];
        MEMBER_BYTES
            + texts.iter().map(|text| text.len()).sum::<usize>()
            + names_bytes(&metadata.topics)
            + self.assignment.partitions.len() * PARTITION_BYTES
    }
}

#[derive(Default)]
pub struct Members {
    /// Each with the time at which its session ends.
    by_id: BTreeMap<Text, (ShareMember, i64)>,
    /// The sum over `by_id`.
    size_bytes: usize,
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn get(&self, id: &str) -> Option<&ShareMember> {
        self.by_id.get(id).map(|(member, _)| member)
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = (&Text, &ShareMember)> {
        self.by_id.iter().map(|(id, (member, _))| (id, member))
    }

    /// Its session does not end until it is renewed.
    pub fn put(&mut self, id: &Text, member: ShareMember) {
        self.remove(id);
        self.size_bytes += member.size_bytes(id);
        self.by_id.insert(id.clone(), (member, NEVER));
    }

    pub fn remove(&mut self, id: &str) {
        if let Some((member, _)) = self.by_id.remove(id) {
            self.size_bytes = self.size_bytes.strict_sub(member.size_bytes(id));
        }
    }

    pub fn renew(&mut self, id: &str, until_ms: i64) {
        self.by_id.get_mut(id).expect("only a member has a session").1 = until_ms;
    }

    pub fn renew_all(&mut self, until_ms: i64) {
        self.by_id.values_mut().for_each(|(_, ends_ms)| *ends_ms = until_ms);
    }

    pub fn wake_ms(&self) -> i64 {
        self.by_id.values().map(|(_, ends_ms)| *ends_ms).min().unwrap_or(NEVER)
    }

    pub fn silent(&self, now_ms: i64) -> Vec<Text> {
        let silent = self.by_id.iter().filter(|(_, (_, ends_ms))| *ends_ms <= now_ms);
        silent.map(|(id, _)| id.clone()).collect()
    }
}
