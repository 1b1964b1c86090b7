//! Works out how this cluster's topics, ACLs and quotas must change to follow a source.

mod rights;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use regex_lite::Regex;
use rights::Scope;
use tailrace_config::{Settings, Target};
use tailrace_engine::LeaderEpoch;
use tailrace_metadata::{
    Course, Image, Link, LinkChange, LinkEdit, MAX_PARTITIONS, MorePartitions, NewTopic, Operation,
    Permission, Topic, TopicId, TopicLink, is_internal, is_local_setting, plan_creation,
    plan_growth, random_id,
};
use tailrace_runtime::now_ms;

use super::Links;
use super::source::{Asked, EARLIEST, Layout, Partition, Setting, Source, SourceTopic};

/// How far a linked topic's own epochs begin above its source's. The two then stay apart even if the
/// source goes on electing leaders after a promotion.
const EPOCH_HEADROOM: i32 = 100_000;

/// Longer than a cluster that has just started waits for more brokers.
const FORMED_WITHIN: Duration = Duration::from_secs(12);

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

/// The same, for how soon a compacted topic is cleaned.
const CLEANING_KEYS: [&str; 3] = ["segment.ms", "segment.bytes", "min.cleanable.dirty.ratio"];

/// These decide what a producer may write, so a topic gets them from the source's brokers too.
const WRITING_KEYS: [&str; 5] = [
    "max.message.bytes",
    "compression.type",
    "message.timestamp.type",
    "message.timestamp.before.max.ms",
    "message.timestamp.after.max.ms",
];

const UNSEEN_GROUPS: &str = "the offsets of any group that the link's user may not describe; \
    with Describe on the source's cluster, each is named";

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
        let sees_all_groups = source.sees_all_groups().await?;
        let image = self.image();
        let new = Vec::from_iter(names.iter().copied().filter(|it| image.topic(it).is_none()));
        let starts = source.offsets(&layout, &new, EARLIEST).await;

        let (image, own) = (self.image(), self.catalog().settings);
        let mut draft = Draft {
            link,
            image: Image::clone(&image),
            own: &own,
            edits: Vec::new(),
            left_out: Vec::new(),
        };
        draft.left_out.extend((!sees_all_groups).then(|| UNSEEN_GROUPS.to_owned()));
        let is_foreign = |here: &Topic| {
            let ancestor = layout.topics.get(&here.name).and_then(|it| ancestors.get(&it.id));
            let will_turn = ancestor == Some(&here.id) && pattern.is_match(&here.name);
            here.link.as_ref().is_none_or(|it| it.link != link.id) && !will_turn
        };
        let here = image.topics().filter(|it| !is_internal(&it.name));
        let mut scope =
            Scope { pattern: &pattern, linked: Default::default(), foreign: Default::default() };
        for topic in here {
            let set = if is_foreign(topic) { &mut scope.foreign } else { &mut scope.linked };
            set.insert(topic.name.clone());
        }
        scope
            .linked
            .extend(new.iter().filter(|it| !scope.foreign.contains(**it)).map(|&it| it.to_owned()));
        let acls = acls.map(|acls| draft.follow_acls(acls?, &scope));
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
                starts: &starts,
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
            None => self.cluster.default_replication_factor(FORMED_WITHIN).await,
        };
        factor.map(|it| it as usize).map_err(|it| it.message)
    }

    /// One round. Returns what it has carried out.
    pub(super) async fn follow_metadata(&self, link: &Link, source: &Source) -> Asked<Plan> {
        let mut plan = self.plan(link, source).await?;
        let mut edits = std::mem::take(&mut plan.edits).into_iter().peekable();
        let mut failure = None;
        while let Some(first) = edits.peek() {
            let step = acl_step(first);
            let mut weight = 0;
            let alike = std::iter::from_fn(|| {
                let edit = edits.next_if(|it| acl_step(it) == step && weight < EDITS_AT_ONCE)?;
                weight += match &edit {
                    LinkEdit::AddTopic { topic, .. } => 1 + topic.partitions.len() / 10,
                    _ => 1,
                };
                Some(LinkChange::Of(link.id, edit))
            });
            let changes = Vec::from_iter(alike);
            let outcomes: Result<(), _> =
                self.cluster.change_links(changes).await.into_iter().collect();
            let Err(refusal) = outcomes else { continue };
            failure.get_or_insert(format!("the metadata cannot follow the source's: {refusal}"));
            // What comes after a change of ACLs is safe only with it.
            if step.is_some() {
                break;
            }
        }
        failure.or(plan.obstacle.clone()).map_or(Ok(plan), Err)
    }
}

/// Whether it adds an ACL or removes one, and what that says.
fn acl_step(edit: &LinkEdit) -> Option<(bool, Permission)> {
    match edit {
        LinkEdit::AddAcl { acl, .. } => Some((true, acl.permission)),
        LinkEdit::RemoveAcl(acl) => Some((false, acl.permission)),
        _ => None,
    }
}

/// What the source has said of one topic.
struct Found<'a> {
    name: &'a str,
    topic: &'a SourceTopic,
    settings: Asked<Vec<Setting>>,
    /// The topic that it was copied from, before it was promoted.
    ancestor: Option<TopicId>,
    /// Of the partitions of topics that are not here.
    starts: &'a BTreeMap<Partition, i64>,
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
        let Found { name, topic: source, settings, ancestor, starts } = found;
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
            None if here
                .as_ref()
                .is_some_and(|it| it.partitions.len() > source.partitions.len()) =>
            {
                return Err("it has more partitions here; add them at the source".into());
            }
            None => {}
        }
        if source.highest_epoch().0 > i32::MAX / 2 {
            return Err("its leader epochs at the source leave no room for ours".into());
        }
        let values = settings.and_then(|it| self.settings(name, &it));
        let floor = LeaderEpoch(source.highest_epoch().0 + EPOCH_HEADROOM);
        let mut following = TopicLink {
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
                // What the source deleted before the topic was linked is not missed.
                let is_trimmed = |index: &i32| starts.get(&(name.to_owned(), *index)) != Some(&0);
                let trimmed = (0..source.partitions.len() as i32).filter(is_trimmed);
                following.courses.extend(trimmed.map(|it| (it, Course::Skips { end: 0 })));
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
        let is_compacted =
            settings.iter().any(|it| it.key == "cleanup.policy" && it.value.contains("compact"));
        let is_carried = |Setting { key, is_own, is_default, .. }: &&Setting| {
            let key = key.as_str();
            (*is_own && !key.ends_with(".throttled.replicas"))
                || DELETION_KEYS.contains(&key)
                || (is_compacted && CLEANING_KEYS.contains(&key))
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
}
