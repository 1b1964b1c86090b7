//! What KRaft's records add up to. There is no I/O here.
//!
//! A value is three varints (the frame's version, the record's type and its version) and then
//! flexible fields. Only the leading fields that an import needs are read.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use tailrace_coordinator::codec::{Malformed, Reader};
use tailrace_metadata::{
    Acl, Credential, Hidden, NodeId, Operation, Pattern, Permission, ResourceKind, ScramHash,
    TopicId,
};
use uuid::Uuid;

const FRAME_VERSION: usize = 1;
const LEADER_TAG: usize = 1;
const NO_LEADER_CHANGE: i32 = -2;

/// Kafka's metadata, as far as an import needs it.
#[derive(Clone, Debug, Default)]
pub struct Metadata {
    pub brokers: BTreeSet<NodeId>,
    pub controllers: BTreeSet<NodeId>,
    pub topics: BTreeMap<TopicId, KafkaTopic>,
    pub configs: BTreeMap<Resource, BTreeMap<String, String>>,
    pub quotas: BTreeMap<(Entity, String), f64>,
    pub acls: BTreeMap<Uuid, Acl>,
    pub credentials: BTreeMap<(String, ScramHash), Credential>,
    /// The ids of delegation tokens.
    pub tokens: BTreeSet<String>,
    pub next_producer_id: i64,
}

#[derive(Clone, Debug)]
pub struct KafkaTopic {
    pub name: String,
    /// Each partition's leader epoch.
    pub epochs: BTreeMap<i32, i32>,
}

/// What a dynamic setting belongs to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Topic(String),
    /// A node's id, or nothing for the defaults of all.
    Broker(String),
    Group(String),
    /// Such as a subscription to client metrics.
    Other(i8, String),
}

/// Who a quota is for: names by type, where `None` is the default.
pub type Entity = BTreeMap<String, Option<String>>;

#[derive(Default)]
pub struct Replay {
    now: Metadata,
    /// As it was when the transaction in progress began.
    before: Option<Metadata>,
}

impl Replay {
    pub fn apply(&mut self, value: &[u8]) -> anyhow::Result<()> {
        let mut reader = Reader::new(value);
        reader.is_flexible = true;
        if reader.varint()? != FRAME_VERSION {
            return Err(Malformed("its frame has an unknown version").into());
        }
        let (now, fields) = (&mut self.now, &mut reader);
        match (fields.varint()?, fields.varint()?) {
            (0, 0..=4) => _ = now.brokers.insert(NodeId(fields.i32()?)),
            (1, 0) => _ = now.brokers.remove(&NodeId(fields.i32()?)),
            (2, 0) => now.add_topic(fields)?,
            (3, 0..=2) => now.add_partition(fields)?,
            (4, 0) => now.configure(fields)?,
            (5, 0..=2) => now.change_partition(fields)?,
            (9, 0) => now.remove_topic(fields)?,
            (10, 0) => now.add_token(fields)?,
            (11, 0) => now.add_credential(fields)?,
            (14, 0) => now.change_quota(fields)?,
            (15, 0) => now.allocate_producer_ids(fields)?,
            (18, 0) => now.add_acl(fields)?,
            (19, 0) => _ = now.acls.remove(&uuid(fields)?),
            (22, 0) => _ = now.credentials.remove(&scram_user(fields)?),
            (23, 0) => self.before = Some(now.clone()),
            (24, 0) => self.before = None,
            (25, 0) => self.abort(),
            (26, 0) => _ = now.tokens.remove(&text(fields)?),
            (27, 0) => _ = now.controllers.insert(NodeId(fields.i32()?)),
            (29, 0) => _ = now.controllers.remove(&NodeId(fields.i32()?)),
            // Fencing, feature levels, changes of registration, no-ops, the migration from
            // ZooKeeper and eligible leaders.
            (7 | 8 | 12 | 17 | 20 | 21 | 28, _) => {}
            (kind, version) => {
                bail!("it has type {kind} and version {version}, which Kafka 4.4 does not write")
            }
        }
        Ok(())
    }

    fn abort(&mut self) {
        if let Some(before) = self.before.take() {
            self.now = before;
        }
    }

    /// As Kafka would at its next start, this aborts a transaction that has not ended.
    pub fn finish(mut self) -> Metadata {
        self.abort();
        self.now
    }
}

impl Metadata {
    fn add_topic(&mut self, fields: &mut Reader) -> Result<(), Malformed> {
        let topic = KafkaTopic { name: text(fields)?, epochs: BTreeMap::new() };
        self.topics.insert(TopicId(uuid(fields)?), topic);
        Ok(())
    }

    fn topic(&mut self, fields: &mut Reader) -> Result<&mut KafkaTopic, Malformed> {
        self.topics.get_mut(&TopicId(uuid(fields)?)).ok_or(Malformed("its topic does not exist"))
    }

    fn remove_topic(&mut self, fields: &mut Reader) -> Result<(), Malformed> {
        let topic = self.topics.remove(&TopicId(uuid(fields)?));
        let topic = topic.ok_or(Malformed("its topic does not exist"))?;
        self.configs.remove(&Resource::Topic(topic.name));
        Ok(())
    }

    fn add_partition(&mut self, fields: &mut Reader) -> Result<(), Malformed> {
        let (index, topic) = (fields.i32()?, self.topic(fields)?);
        // The replicas, the ISR, and those being removed and added.
        for _ in 0..4 {
            for _ in 0..fields.length()? {
                fields.i32()?;
            }
        }
        let _leader = fields.i32()?;
        topic.epochs.insert(index, fields.i32()?);
        Ok(())
    }

    fn change_partition(&mut self, fields: &mut Reader) -> Result<(), Malformed> {
        let (index, topic) = (fields.i32()?, self.topic(fields)?);
        let epoch =
            topic.epochs.get_mut(&index).ok_or(Malformed("its partition does not exist"))?;
        fields.tags(|tag, mut field| {
            if tag == LEADER_TAG && field.i32()? != NO_LEADER_CHANGE {
                *epoch = epoch.saturating_add(1);
            }
            Ok(())
        })
    }

    fn configure(&mut self, fields: &mut Reader) -> Result<(), Malformed> {
        let resource = match (fields.i8()?, text(fields)?) {
            (2, name) => Resource::Topic(name),
            (4, name) => Resource::Broker(name),
            (32, name) => Resource::Group(name),
            (kind, name) => Resource::Other(kind, name),
        };
        let (configs, key) = (self.configs.entry(resource).or_default(), text(fields)?);
        match fields.nullable_text()? {
            Some(value) => configs.insert(key, value.to_string()),
            None => configs.remove(&key),
        };
        Ok(())
    }

    fn change_quota(&mut self, fields: &mut Reader) -> Result<(), Malformed> {
        let mut entity = Entity::new();
        for _ in 0..fields.length()? {
            entity.insert(text(fields)?, fields.nullable_text()?.map(|it| it.to_string()));
            fields.skip_tags()?;
        }
        let (key, value) = ((entity, text(fields)?), f64::from_bits(fields.i64()? as u64));
        match fields.i8()? {
            0 => self.quotas.insert(key, value),
            _ => self.quotas.remove(&key),
        };
        Ok(())
    }

    fn allocate_producer_ids(&mut self, fields: &mut Reader) -> Result<(), Malformed> {
        let _broker_and_epoch = (fields.i32()?, fields.i64()?);
        self.next_producer_id = self.next_producer_id.max(fields.i64()?);
        Ok(())
    }

    fn add_acl(&mut self, fields: &mut Reader) -> Result<(), Malformed> {
        const UNKNOWN: Malformed = Malformed("its ACL has an unknown code");
        let id = uuid(fields)?;
        let acl = Acl {
            kind: ResourceKind::from_code(fields.i8()?).ok_or(UNKNOWN)?,
            name: text(fields)?,
            pattern: Pattern::from_code(fields.i8()?).ok_or(UNKNOWN)?,
            principal: text(fields)?,
            host: text(fields)?,
            operation: Operation::from_code(fields.i8()?).ok_or(UNKNOWN)?,
            permission: Permission::from_code(fields.i8()?).ok_or(UNKNOWN)?,
        };
        self.acls.insert(id, acl);
        Ok(())
    }

    fn add_credential(&mut self, fields: &mut Reader) -> Result<(), Malformed> {
        let user = scram_user(fields)?;
        let credential = Credential {
            salt: Hidden(fields.bytes()?.into()),
            stored_key: Hidden(fields.bytes()?.into()),
            server_key: Hidden(fields.bytes()?.into()),
            iterations: fields.i32()?.try_into().map_err(|_| Malformed("a count is negative"))?,
        };
        self.credentials.insert(user, credential);
        Ok(())
    }

    fn add_token(&mut self, fields: &mut Reader) -> Result<(), Malformed> {
        let _owner_and_requester = (fields.text()?, fields.text()?);
        for _renewer in 0..fields.length()? {
            fields.text()?;
        }
        let _times = (fields.i64()?, fields.i64()?, fields.i64()?);
        self.tokens.insert(text(fields)?);
        Ok(())
    }
}

fn text(fields: &mut Reader) -> Result<String, Malformed> {
    fields.text().map(|it| it.to_string())
}

fn uuid(fields: &mut Reader) -> Result<Uuid, Malformed> {
    Ok(Uuid::from_u64_pair(fields.i64()? as u64, fields.i64()? as u64))
}

fn scram_user(fields: &mut Reader) -> Result<(String, ScramHash), Malformed> {
    match (text(fields)?, fields.i8()?) {
        (name, 1) => Ok((name, ScramHash::Sha256)),
        (name, 2) => Ok((name, ScramHash::Sha512)),
        _ => Err(Malformed("its SCRAM mechanism is not known")),
    }
}
