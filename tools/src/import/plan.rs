//! Judges Kafka's metadata, and decides all that an import does before any record is read.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, bail, ensure};
use tailrace_config::keys;
use tailrace_coordinator::share;
use tailrace_metadata::{
    Acl, CredentialChange, MAX_ACLS, MAX_QUOTA_ENTITIES, MAX_SCRAM_USERS, QuotaChange, QuotaEntity,
    QuotaKind, QuotaName, QuotaValue, TopicId, check_topic_name, format_id, parse_id,
};

use super::kraft::{Entity, Metadata, Resource};
use super::options::Options;
use super::report::Remarks;
use super::settings::{BrokerSettings, Values, Verdicts};
use super::source::{Source, SourceLog};

/// Kafka's topics for what Tailrace does not have, or keeps elsewhere.
const LEFT_OUT: [(&str, &str); 1] =
    [("__remote_log_metadata", "left out, since Kafka's remote segments cannot be read")];

pub struct Plan {
    /// Kafka's, if it can be kept.
    pub cluster_id: Option<String>,
    /// In order of name.
    pub topics: Vec<PlannedTopic>,
    pub broker: BrokerSettings,
    pub quotas: Vec<QuotaChange>,
    pub acls: Vec<Acl>,
    pub credentials: Vec<CredentialChange>,
    /// The highest in the metadata, or -1.
    pub last_leader_epoch: i32,
    pub next_producer_id: i64,
}

pub struct PlannedTopic {
    pub name: String,
    pub id: TopicId,
    pub configs: Values,
    /// By partition number.
    pub logs: Vec<SourceLog>,
}

impl Plan {
    /// Also returns the warnings so far.
    pub fn new(source: &Source, metadata: Metadata, options: &Options) -> Result<(Plan, Remarks)> {
        check_is_alone(source, &metadata)?;
        let verdicts = &mut Verdicts::default();
        let file = options.config.as_deref();
        let broker = BrokerSettings::new(&metadata, source.node, file, verdicts)?;
        check_security(&metadata, &broker, verdicts);
        let topics = plan_topics(source, &metadata, &broker, options, verdicts)?;
        let quotas = plan_quotas(&metadata, &mut verdicts.warnings);
        check_counts(&metadata, &quotas, &mut verdicts.refusals);
        let Verdicts { refusals, mut warnings } = std::mem::take(verdicts);
        let refusals = refusals.lines(options.json);
        ensure!(refusals.is_empty(), refusals.join("\n"));
        let cluster_id = parse_id(&source.cluster_id).map(format_id);
        if cluster_id.is_none() {
            warnings.add("the cluster gets a new id, since Kafka's is not 16 bytes in base64");
        }
        let epochs = metadata.topics.values().flat_map(|it| it.epochs.values().copied());
        let credential = |((user, hash), it)| CredentialChange { user, hash, credential: Some(it) };
        let plan = Plan {
            cluster_id,
            topics,
            broker,
            quotas,
            last_leader_epoch: epochs.max().unwrap_or(-1),
            acls: metadata.acls.into_values().collect(),
            credentials: metadata.credentials.into_iter().map(credential).collect(),
            next_producer_id: metadata.next_producer_id,
        };
        Ok((plan, warnings))
    }

    pub fn logs(&self) -> impl Iterator<Item = &SourceLog> {
        self.topics.iter().flat_map(|it| &it.logs)
    }
}

fn check_is_alone(source: &Source, metadata: &Metadata) -> Result<()> {
    let nodes = metadata.brokers.union(&metadata.controllers);
    let others = Vec::from_iter(nodes.filter(|&&it| it != source.node).map(|it| it.to_string()));
    if !others.is_empty() {
        bail!(
            "node {} is one of a cluster, whose other nodes are {}; only a single-node Kafka can \
             be imported, since no other is sure to hold every record",
            source.node,
            others.join(", ")
        );
    }
    if metadata.brokers.is_empty() {
        bail!("no broker has run in these directories, so there is nothing to import");
    }
    Ok(())
}

/// ACLs and credentials protect nothing without the file's authorizer and listeners.
fn check_security(metadata: &Metadata, broker: &BrokerSettings, verdicts: &mut Verdicts) {
    let (acls, credentials) = (metadata.acls.len(), metadata.credentials.len());
    match &broker.kafkas {
        None if acls + credentials > 0 => verdicts.refusals.add(format!(
            "Kafka's ACLs ({acls}) and SCRAM credentials ({credentials}) would be dropped; to \
             import them, give --config the server.properties that puts them in force"
        )),
        Some(file) if acls > 0 && file.authorizer().is_none() => verdicts.refusals.add(format!(
            "Kafka's ACLs ({acls}) would not be enforced, since the file given with --config \
             does not set authorizer.class.name"
        )),
        Some(file) if credentials > 0 || file.authorizer().is_some() => verdicts.warnings.add(
            "ACLs and credentials are in force only while the broker is started with --config",
        ),
        _ => {}
    }
    if !metadata.tokens.is_empty() {
        verdicts.refusals.add(format!(
            "Kafka's delegation tokens ({}) would be dropped, since Tailrace has none; move their \
             clients to SCRAM, and expire the tokens in Kafka first",
            metadata.tokens.len()
        ));
    }
}

/// The store would refuse these too, but only after the copy.
fn check_counts(metadata: &Metadata, quotas: &[QuotaChange], refusals: &mut Remarks) {
    let users = HashSet::<_>::from_iter(metadata.credentials.keys().map(|it| &it.0));
    let entities = BTreeSet::from_iter(quotas.iter().map(|it| &it.entity));
    for (what, count, limit) in [
        ("ACLs", metadata.acls.len(), MAX_ACLS),
        ("SCRAM users", users.len(), MAX_SCRAM_USERS),
        ("users and clients with quotas", entities.len(), MAX_QUOTA_ENTITIES),
    ] {
        if count > limit {
            refusals.add(format!("Kafka has {count} {what}, and the limit here is {limit}"));
        }
    }
}

fn plan_topics(
    source: &Source,
    metadata: &Metadata,
    broker: &BrokerSettings,
    options: &Options,
    verdicts: &mut Verdicts,
) -> Result<Vec<PlannedTopic>> {
    let (mut topics, mut known) = (BTreeMap::new(), HashSet::new());
    for (&id, topic) in &metadata.topics {
        let name = topic.name.clone();
        // It is about to become part of a path.
        if let Err(why) = check_topic_name(&name) {
            bail!("Kafka's metadata is damaged: {why}");
        }
        if topic.epochs.is_empty() || !topic.epochs.keys().copied().eq(0..topic.epochs.len() as i32)
        {
            bail!("Kafka's metadata lacks a partition of {name}");
        }
        let logs = (0..topic.epochs.len()).map(|index| source.find(&name, id, index));
        if let Some((_, why)) = LEFT_OUT.iter().find(|it| it.0 == name) {
            verdicts.warnings.about(&name, *why);
            known.extend(logs.flatten().map(|it| it.path));
            continue;
        }
        let logs = logs.collect::<Result<Vec<_>>>()?;
        known.extend(logs.iter().map(|it| it.path.clone()));
        let own = metadata.configs.get(&Resource::Topic(name.clone()));
        let mut own = own.cloned().unwrap_or_default();
        if name == share::STATE_TOPIC {
            // Kafka prunes it by hand. The share coordinator here leaves that to compaction.
            own.insert(keys::CLEANUP_POLICY.name().to_owned(), "compact".to_owned());
        }
        untier(&name, &mut own, options.local_only, verdicts);
        let configs = broker.topic(&name, &own, logs.iter().any(|it| it.was_compacted), verdicts);
        topics.insert(name.clone(), PlannedTopic { name, id, configs, logs });
    }
    for stray in source.partition_dirs().filter(|it| !known.contains(it)) {
        let message = "left out, since Kafka's metadata has no such partition";
        verdicts.warnings.about(&stray.display().to_string(), message);
    }
    Ok(topics.into_values().collect())
}

fn untier(name: &str, configs: &mut Values, local_only: bool, verdicts: &mut Verdicts) {
    let enabled = configs.get(keys::REMOTE_STORAGE_ENABLE.name());
    if !enabled.is_some_and(|it| it.trim().eq_ignore_ascii_case("true")) {
        return;
    }
    configs.retain(|key, _| !key.starts_with("remote.") && !key.starts_with("local.retention."));
    if local_only {
        let message = "no longer tiered, and starts at the first record on Kafka's disk";
        verdicts.warnings.about(name, message);
    } else {
        let message = "it is tiered, and Kafka's remote segments cannot be read; --local-only \
                       imports only the records on the disk";
        verdicts.refusals.about(name, message);
    }
}

fn plan_quotas(metadata: &Metadata, warnings: &mut Remarks) -> Vec<QuotaChange> {
    let mut changes = Vec::new();
    for ((entity, key), &value) in &metadata.quotas {
        let kind = QuotaKind::ALL.into_iter().find(|it| it.key() == key);
        match (client_of(entity), kind, QuotaValue::new(value)) {
            (Some(entity), Some(kind), Some(value)) => {
                changes.push(QuotaChange { entity, values: [(kind, Some(value))].into() });
            }
            _ => warnings.about(key, "this kind of quota is not enforced, and is left out"),
        }
    }
    changes
}

fn client_of(entity: &Entity) -> Option<QuotaEntity> {
    let part = |kind: &str| entity.get(kind).cloned();
    let [user, client_id] = ["user", "client-id"]
        .map(|kind| part(kind).map(|name| name.map_or(QuotaName::Default, QuotaName::Named)));
    let count = usize::from(user.is_some()) + usize::from(client_id.is_some());
    (count > 0 && count == entity.len()).then_some(QuotaEntity { user, client_id })
}
