//! Works out how this cluster's topics, ACLs and quotas must change to follow a source.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use regex_lite::Regex;
use tailrace_config::{Settings, Target};
use tailrace_engine::LeaderEpoch;
use tailrace_metadata::{
    Acl, Image, Link, LinkChange, LinkEdit, MAX_ACL_BYTES, MAX_ACLS, MAX_PARTITIONS,
    MAX_QUOTA_ENTITIES, MAX_QUOTA_NAME_BYTES, MorePartitions, NewTopic, Operation, Pattern,
    Permission, QuotaEntity, QuotaKind, QuotaValues, ResourceKind, Topic, TopicId, TopicLink,
    WILDCARD, is_internal, is_local_setting, plan_creation, plan_growth, random_id,
};
use tailrace_runtime::now_ms;

use super::Links;
use super::source::{Asked, Layout, Setting, Source, SourceTopic};

/// How far a linked topic's own epochs begin above its source's. The two then stay apart even if the
/// source goes on electing leaders after a promotion.
const EPOCH_HEADROOM: i32 = 100_000;

/// How many changes one entry of the metadata log has, but for a topic's partitions.
const EDITS_AT_ONCE: usize = 100;

/// These decide when a record goes, so a topic gets the source's value even where that is a default.
const DELETION_KEYS: [&str; 6] = [
    "cleanup.policy",
    "retention.ms",
    "retention.bytes",
    "delete.retention.ms",
    "min.compaction.lag.ms",
    "max.compaction.lag.ms",
];

/// These decide what a producer may write, so a topic gets them from the source's brokers too.
const WRITING_KEYS: [&str; 5] = [
    "max.message.bytes",
    "compression.type",
    "message.timestamp.type",
    "message.timestamp.before.max.ms",
    "message.timestamp.after.max.ms",
];

type Values = BTreeMap<String, String>;

pub struct Plan {
    pub layout: Layout,
    /// In order. Rights come first, so that no topic is ever here without its ACLs.
    edits: Vec<LinkEdit>,
    /// The source's topics that are, or will be, linked.
    pub topics: Vec<String>,
    pub acls: Option<usize>,
    pub quotas: Option<usize>,
    pub left_out: Vec<String>,
    /// Why ACLs cannot follow. No topic is added meanwhile.
    pub obstacle: Option<String>,
}

/// It matches whole names.
pub fn pattern(text: &str) -> Result<Regex, String> {
    let whole = Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
    whole.map_err(|why| format!("`{text:.200}` is not a regular expression: {why}"))
}

impl Links {
    pub(super) async fn plan(&self, link: &Link, source: &Source) -> Asked<Plan> {
        let pattern = pattern(&link.topics)?;
        let layout =
            source.layout(Some(link.cluster.as_str()).filter(|it| !it.is_empty()), true).await?;
        let is_wanted = |name: &str, topic: &SourceTopic| {
            let is_kafkas =
                topic.is_internal || is_internal(name) || name == "__remote_log_metadata";
            pattern.is_match(name) && !is_kafkas
        };
        let wanted = layout.topics.iter().filter(|(name, it)| is_wanted(name, it));
        let names = Vec::from_iter(wanted.map(|(name, _)| name.as_str()));
        let mut settings = source.settings(&names).await?;
        let ancestors = if link.turns_round { source.ancestors().await? } else { HashMap::new() };
        let acls = if link.copies_acls { Some(source.acls().await) } else { None };
        let quotas = source.quotas().await;
        let factor = self.replication_factor().await?;

        let (image, own) = (self.image(), self.catalog().settings);
        let mut draft = Draft {
            link,
            image: Image::clone(&image),
            own: &own,
            edits: Vec::new(),
            left_out: Vec::new(),
        };
        let acls = acls.map(|acls| draft.follow_acls(acls?, &pattern));
        let obstacle = acls.clone().and_then(Result::err);
        let quotas = quotas.map(|quotas| {
            draft.left_out.extend(quotas.left_out);
            draft.follow_quotas(quotas.found)
        });
        draft.left_out.extend(quotas.clone().err().map(|why| format!("quotas: {why}")));
        let mut topics = Vec::new();
        for name in names {
            let found = Found {
                name,
                topic: &layout.topics[name],
                settings: settings.remove(name).unwrap_or_else(|| Err("it has no settings".into())),
                ancestor: ancestors.get(&layout.topics[name].id).copied(),
            };
            match draft.follow_topic(found, factor, obstacle.is_none()) {
                Ok(is_linked) => topics.extend(is_linked.then(|| name.to_owned())),
                Err(why) => draft.left_out.push(format!("topic {name}: {why}")),
            }
        }
        let Draft { edits, left_out, .. } = draft;
        let (acls, quotas) = (acls.and_then(Result::ok), quotas.ok());
        Ok(Plan { layout, edits, topics, acls, quotas, left_out, obstacle })
    }

    /// That of a new topic here.
    async fn replication_factor(&self) -> Asked<usize> {
        let set = self.catalog().settings.broker().default_replication_factor;
        let factor = match set {
            Some(factor) => Ok(factor),
            None => {
                self.cluster.default_replication_factor(std::time::Duration::from_secs(5)).await
            }
        };
        factor.map(|it| it as usize).map_err(|it| it.message)
    }

    /// One round. Returns what it has carried out.
    pub(super) async fn follow_metadata(&self, link: &Link, source: &Source) -> Asked<Plan> {
        let mut plan = self.plan(link, source).await?;
        let mut edits = std::mem::take(&mut plan.edits).into_iter().peekable();
        while let Some(first) = edits.peek() {
            let is_rights = is_about_rights(first);
            let mut weight = 0;
            let alike = std::iter::from_fn(|| {
                let edit = edits
                    .next_if(|it| is_about_rights(it) == is_rights && weight < EDITS_AT_ONCE)?;
                weight += match &edit {
                    LinkEdit::AddTopic { topic, .. } => 1 + topic.partitions.len() / 10,
                    _ => 1,
                };
                Some(LinkChange::Of(link.id, edit))
            });
            let changes = Vec::from_iter(alike);
            let outcomes: Result<(), _> =
                self.cluster.change_links(changes).await.into_iter().collect();
            outcomes.map_err(|it| format!("the metadata cannot follow the source's: {it}"))?;
        }
        plan.obstacle.clone().map_or(Ok(plan), Err)
    }
}

fn is_about_rights(edit: &LinkEdit) -> bool {
    matches!(edit, LinkEdit::AddAcl { .. } | LinkEdit::RemoveAcl(_) | LinkEdit::SetQuota { .. })
}

/// What the source has said of one topic.
struct Found<'a> {
    name: &'a str,
    topic: &'a SourceTopic,
    settings: Asked<Vec<Setting>>,
    /// The topic that it was copied from, before it was promoted.
    ancestor: Option<TopicId>,
}

struct Draft<'a> {
    link: &'a Link,
    /// With the topics that are to be added, so that their replicas are spread out.
    image: Image,
    own: &'a Settings,
    edits: Vec<LinkEdit>,
    left_out: Vec<String>,
}

impl Draft<'_> {
    /// Returns whether it follows, as a promoted one does not, or else why it cannot.
    fn follow_topic(&mut self, found: Found<'_>, factor: usize, may_add: bool) -> Asked<bool> {
        let Found { name, topic: source, settings, ancestor } = found;
        let here = self.image.topic(name).cloned();
        let known =
            here.as_ref().and_then(|it| it.link.as_deref()).filter(|it| it.link == self.link.id);
        match known {
            Some(known) if known.is_promoted => return Ok(false),
            // Its partitions stop, and say why.
            Some(known) if known.source != source.id => return Ok(true),
            Some(_) => {}
            None if here
                .as_ref()
                .is_some_and(|it| ancestor != Some(it.id) || it.following().is_some()) =>
            {
                return Err("a topic of that name exists here, and is never overwritten".into());
            }
            None if source.id.0.is_nil() => {
                return Err("the source gives it no id, which takes an inter.broker.protocol.version of 2.8".into());
            }
            None if source.forbids(Operation::Read) => {
                return Err("the link's user has no right to read it at the source".into());
            }
            None => {}
        }
        let values = settings.and_then(|it| self.settings(name, &it));
        let floor = LeaderEpoch(source.highest_epoch().0.saturating_add(EPOCH_HEADROOM));
        let following = TopicLink {
            link: self.link.id,
            source: source.id,
            since_ms: now_ms(),
            epoch_floor: floor,
            is_promoted: false,
            courses: BTreeMap::new(),
        };
        match (&here, known) {
            (Some(here), Some(known)) => {
                if known.epoch_floor.0 < floor.0 - EPOCH_HEADROOM / 2 {
                    self.edits.push(LinkEdit::RaiseFloor(here.id, floor));
                }
                if let Err(why) = self.keep_up(here, source, values) {
                    self.left_out.push(format!("changes of topic {name}: {why}"));
                }
            }
            _ if !may_add => _ = values?,
            (Some(here), None) => {
                values.as_ref().map_err(String::clone)?;
                self.edits.push(LinkEdit::TurnTopic(here.id, following));
                self.keep_up(here, source, values)?;
            }
            (None, _) => {
                let brokers = self.image.brokers().len();
                let wanted = NewTopic {
                    name: name.to_owned(),
                    partitions: source.partitions.len() as i32,
                    replication_factor: factor.max(source.replication_factor.min(brokers)) as i16,
                    assignments: Vec::new(),
                    configs: values?,
                };
                let planned =
                    plan_creation(&self.image, vec![wanted], || TopicId(random_id())).remove(0);
                let topic = Topic {
                    link: Some(Box::new(following)),
                    ..Topic::clone(&*planned.map_err(|it| it.message)?)
                };
                self.image = self.image.with_topic(topic.clone());
                self.edits.push(LinkEdit::AddTopic { topic, partition_limit: MAX_PARTITIONS });
            }
        }
        Ok(true)
    }

    /// Follows new partitions and settings.
    fn keep_up(&mut self, here: &Topic, source: &SourceTopic, values: Asked<Values>) -> Asked<()> {
        if here.partitions.len() < source.partitions.len() {
            let total = source.partitions.len() as i32;
            let more = MorePartitions { name: here.name.clone(), total, assignments: None };
            let (mut growths, mut outcomes) = plan_growth(&self.image, vec![more]);
            outcomes.remove(0).map_err(|it| it.message)?;
            self.edits.push(LinkEdit::Grow {
                growth: growths.remove(0),
                partition_limit: MAX_PARTITIONS,
            });
        }
        let mut values = values?;
        values.retain(|key, _| !is_local_setting(key));
        if !here.configs.iter().filter(|it| !is_local_setting(it.0)).eq(&values) {
            self.edits.push(LinkEdit::Configure(here.id, values));
        }
        Ok(())
    }

    /// The overrides under which a topic here keeps, and takes, what its source does.
    fn settings(&mut self, name: &str, settings: &[Setting]) -> Asked<Values> {
        let mut values = Values::new();
        let is_carried = |Setting { key, is_own, is_default, .. }: &&Setting| {
            let key = key.as_str();
            (*is_own && !key.ends_with(".throttled.replicas"))
                || DELETION_KEYS.contains(&key)
                || (WRITING_KEYS.contains(&key) && !is_default)
        };
        let mut carried = Vec::from_iter(settings.iter().filter(is_carried));
        // The rest are judged under these, and a local limit under the switch for tiering.
        carried
            .sort_by_key(|it| (!DELETION_KEYS.contains(&&*it.key), it.key.starts_with("local.")));
        let format = settings.iter().find(|it| it.key == "message.format.version");
        if let Some(Setting { value, .. }) = format
            && ["0.8", "0.9", "0.10"].iter().any(|old| value.starts_with(old))
        {
            return Err(format!(
                "it has message.format.version={value}, and a link needs 0.11 or later"
            ));
        }
        for Setting { key, value, .. } in carried {
            let edit = [(key.clone(), tailrace_config::Edit::Set(value.clone()))];
            match self.own.alter(Target::Topic, values.clone(), &edit) {
                Ok(altered) => values = altered.values,
                Err(
                    tailrace_config::Objection::Invalid(why)
                    | tailrace_config::Objection::Unknown(why),
                ) => {
                    if DELETION_KEYS.contains(&key.as_str()) {
                        return Err(why);
                    }
                    self.left_out.push(format!("a setting of topic {name}: {why}"));
                }
            }
        }
        Ok(values)
    }

    /// Returns how many the link has. At no step is anything allowed that neither the old nor the new set allows.
    fn follow_acls(&mut self, mut acls: BTreeSet<Acl>, pattern: &Regex) -> Asked<usize> {
        let is_foreign = |name: &str| {
            let own = self.image.topic(name);
            !pattern.is_match(name)
                || own.is_some_and(|it| it.link.is_none() && !self.link.turns_round)
        };
        acls.retain(|it| {
            (it.kind, it.pattern) != (ResourceKind::Topic, Pattern::Literal)
                || it.name == WILDCARD
                || !is_foreign(&it.name)
        });
        if !acls.is_empty() && self.own.authorizer().is_none() {
            return Err("the source has ACLs, and this cluster has no authorizer.class.name to enforce them".into());
        }
        let added = Vec::from_iter(acls.iter().filter(|it| !self.image.acls().contains(it)));
        let removed = Vec::from_iter(self.link.acls.difference(&acls));
        let add = |acl: &&Acl| LinkEdit::AddAcl {
            acl: Acl::clone(acl),
            count_limit: MAX_ACLS,
            bytes_limit: MAX_ACL_BYTES,
        };
        let remove = |acl: &&Acl| LinkEdit::RemoveAcl(Acl::clone(acl));
        let denies = |acl: &&&Acl| acl.permission == Permission::Deny;
        self.edits.extend(added.iter().filter(denies).map(add));
        self.edits.extend(removed.iter().filter(|it| !denies(it)).map(remove));
        self.edits.extend(added.iter().filter(|it| !denies(it)).map(add));
        self.edits.extend(removed.iter().filter(denies).map(remove));
        Ok(acls.len())
    }

    /// Returns how many entities the link has. One that has quotas of its own here keeps them.
    fn follow_quotas(&mut self, mut quotas: BTreeMap<QuotaEntity, QuotaValues>) -> usize {
        let count = quotas.len();
        self.link.quotas.iter().for_each(|it| _ = quotas.entry(it.clone()).or_default());
        for (entity, values) in quotas {
            let mut here = self.image.quotas().get(&entity).cloned();
            let is_own = here.is_some() && !self.link.quotas.contains(&entity);
            here.iter_mut().for_each(|it| {
                it.retain(|kind, _| *kind != QuotaKind::ColdByteRate || values.contains_key(kind))
            });
            if here.as_ref() == Some(&values) && !values.is_empty() {
                continue;
            } else if is_own {
                self.left_out.push(format!("the quotas of {entity}: it has others here"));
                continue;
            }
            let (entity_limit, name_bytes_limit) = (MAX_QUOTA_ENTITIES, MAX_QUOTA_NAME_BYTES);
            self.edits.push(LinkEdit::SetQuota { entity, values, entity_limit, name_bytes_limit });
        }
        count
    }
}
