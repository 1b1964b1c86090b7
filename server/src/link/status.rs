//! Says how far a link has come, from what its source and the leaders of its partitions say.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tailrace_metadata::{Course, Image, Link, LinkState, Topic};
use tailrace_report::link::{
    GroupsCopied, PartitionProgress, Progress, Request, Status, Summary, TopicStatus,
};
use tokio::time::timeout;

use super::Links;
use super::admin::in_time;
use super::plan::Plan;
use super::source::{Asked, EARLIEST, LATEST, Partition, Source, address_text};

/// How long a broker has to say what it knows already, and the source to add to a plan.
const GLANCE: Duration = Duration::from_secs(3);

/// How many lines a list has at most, and how many names a line.
const MAX_LINES: usize = 100;
const MAX_NAMES: usize = 10;

/// What the source adds to a plan. Each part may be missing.
#[derive(Default)]
struct Survey {
    starts: BTreeMap<Partition, i64>,
    ends: BTreeMap<Partition, i64>,
    sizes: HashMap<Partition, u64>,
    users: Option<Asked<Vec<String>>>,
    groups: Option<Asked<usize>>,
}

/// Of one partition or many. What is unknown for one is so for all.
#[derive(Clone, Copy)]
struct Amount {
    records: Option<i64>,
    size_bytes: Option<u64>,
    lag_records: Option<i64>,
    lag_bytes: Option<u64>,
}

impl Amount {
    const NONE: Amount =
        Amount { records: Some(0), size_bytes: Some(0), lag_records: Some(0), lag_bytes: Some(0) };

    fn plus(self, other: Amount) -> Amount {
        fn sum<T: std::ops::Add<Output = T>>(a: Option<T>, b: Option<T>) -> Option<T> {
            Some(a? + b?)
        }
        Amount {
            records: sum(self.records, other.records),
            size_bytes: sum(self.size_bytes, other.size_bytes),
            lag_records: sum(self.lag_records, other.lag_records),
            lag_bytes: sum(self.lag_bytes, other.lag_bytes),
        }
    }

    /// It is 100 only with no lag.
    fn percent(self) -> Option<f64> {
        let (lag, all) = (self.lag_records? as f64, self.records?.max(1) as f64);
        Some((1000.0 * (1.0 - lag / all)).floor().max(0.0) / 10.0)
    }
}

pub fn summary(image: &Image, link: &Link) -> Summary {
    let state = match link.state {
        LinkState::Running => "running",
        LinkState::Paused => "paused",
        LinkState::Promoted => "promoted",
    };
    Summary {
        name: link.name.clone(),
        state: state.into(),
        source: link.source.addresses.iter().map(address_text).collect(),
        source_cluster: link.cluster.clone(),
        pattern: link.topics.clone(),
        rate_limit_bytes: link.rate,
        linked_topics: image.following(link.id).count(),
    }
}

/// `a, b and 3 more`
pub fn some_of(names: &[String]) -> String {
    let shown = names[..names.len().min(MAX_NAMES)].join(", ");
    match names.len().saturating_sub(MAX_NAMES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn bounded(mut lines: Vec<String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    lines.retain(|it| seen.insert(it.clone()));
    let more = lines.len().saturating_sub(MAX_LINES);
    lines.truncate(MAX_LINES);
    lines.extend((more > 0).then(|| format!("and {more} more")));
    lines
}

/// A line for each partition of a topic that has stopped.
pub fn stops(topic: &Topic) -> impl Iterator<Item = String> {
    let courses = topic.following().into_iter().flat_map(|it| &it.courses);
    courses.filter_map(|(index, it)| {
        Some(format!("{}-{index} has stopped: {}", topic.name, it.stopped_because()?))
    })
}

/// The line about groups whose offsets do not arrive, if there are any.
pub fn groups_left_out<'a>(brokers: impl IntoIterator<Item = &'a GroupsCopied>) -> Option<String> {
    let kept = Vec::from_iter(brokers.into_iter().flat_map(|it| it.kept.clone()));
    (!kept.is_empty()).then(|| {
        format!("the offsets of {}: they are used here, and keep their own", some_of(&kept))
    })
}

/// A line for each partition of a topic whose last records were kept aside.
fn asides(topic: &Topic) -> impl Iterator<Item = String> {
    let courses = topic.following().into_iter().flat_map(|it| &it.courses);
    courses.filter_map(|(index, course)| match course {
        Course::Parted { offset, .. } => Some(format!(
            "{}-{index} had records from offset {offset} on that the source lacks: the broker that led it keeps them in tailrace.aside",
            topic.name
        )),
        _ => None,
    })
}

impl Links {
    /// What every active broker knows, or why it does not say.
    pub(super) async fn gather(&self, link: &Link) -> Vec<Asked<Progress>> {
        let mut all = self.ask_peers(&Request::Progress { link: link.id }, GLANCE).await;
        all.push(Ok(self.progress(link.id)));
        all
    }

    pub(super) async fn status(&self, link: &Link) -> Status {
        if link.state == LinkState::Promoted {
            let mut status = self.describe(link, Err(String::new()), Vec::new()).await;
            status.problems.clear();
            return status;
        }
        let source = self.source(link).await;
        let plan = match &source {
            Ok(source) => in_time(self.plan(link, source)).await.map(|plan| (plan, &**source)),
            Err(why) => Err(why.clone()),
        };
        let brokers = self.gather(link).await;
        self.describe(link, plan, brokers).await
    }

    pub(super) async fn describe(
        &self,
        link: &Link,
        plan: Asked<(Plan, &Source)>,
        brokers: Vec<Asked<Progress>>,
    ) -> Status {
        let mut survey = Survey::default();
        if let Ok((plan, source)) = &plan {
            // Apart, so that one broker which is silent leaves the rest known.
            let names = Vec::from_iter(plan.topics.iter().map(String::as_str));
            let (starts, ends, sizes, users, groups) = tokio::join!(
                timeout(GLANCE, source.offsets(&plan.layout, &names, EARLIEST)),
                timeout(GLANCE, source.offsets(&plan.layout, &names, LATEST)),
                timeout(GLANCE, source.sizes(&plan.layout)),
                timeout(GLANCE, source.users()),
                timeout(GLANCE, source.groups(&plan.layout)),
            );
            survey = Survey {
                starts: starts.unwrap_or_default(),
                ends: ends.unwrap_or_default(),
                sizes: sizes.unwrap_or_default(),
                users: users.ok(),
                groups: groups.ok().map(|it| it.map(|all| all.len())),
            };
        }
        report(&self.image(), link, plan.map(|it| it.0), &survey, &brokers)
    }
}

fn report(
    image: &Image,
    link: &Link,
    plan: Asked<Plan>,
    survey: &Survey,
    brokers: &[Asked<Progress>],
) -> Status {
    let mut status = Status { summary: summary(image, link), ..Status::default() };
    let mut problems = Vec::from_iter(plan.as_ref().err().cloned());
    problems.extend(brokers.iter().filter_map(|it| it.as_ref().err().cloned()));
    let brokers = Vec::from_iter(brokers.iter().flatten());
    problems.extend(brokers.iter().flat_map(|it| it.problems.clone()));
    let partitions = brokers.iter().flat_map(|it| &it.partitions);
    let progress: HashMap<_, _> =
        partitions.map(|it| ((it.topic.as_str(), it.index), it)).collect();

    let here = image.topics().filter(|it| it.link.as_ref().is_some_and(|it| it.link == link.id));
    let planned = plan.iter().flat_map(|it| &it.topics);
    let mut total = Amount::NONE;
    for name in BTreeSet::from_iter(here.map(|it| &it.name).chain(planned)) {
        let topic =
            image.topic(name).filter(|it| it.link.as_ref().is_some_and(|it| it.link == link.id));
        let there = plan.iter().find_map(|it| it.layout.topics.get(name));
        let count = topic.map_or(0, |it| it.partitions.len());
        let mut row =
            TopicStatus { topic: name.clone(), partitions: count, ..TopicStatus::default() };
        if topic.is_some_and(|it| it.following().is_none()) {
            status.topics.push(TopicStatus { state: "promoted".into(), ..row });
            continue;
        }
        row.partitions = count.max(there.map_or(0, |it| it.partitions.len()));
        let mut amount = Amount::NONE;
        for index in 0..row.partitions as i32 {
            let known = progress.get(&(name.as_str(), index)).copied();
            problems.extend(
                known
                    .and_then(|it| it.problem.as_ref())
                    .map(|why| format!("{name}-{index}: {why}")),
            );
            amount = amount.plus(measure(
                &(name.clone(), index),
                survey,
                known,
                index as usize >= count,
            ));
        }
        let stops = Vec::from_iter(topic.into_iter().flat_map(|it| stops(it)));
        let is_turning =
            |it: &Topic| (0..count as i32).any(|index| it.course(index) == Some(&Course::Parting));
        row.state = match topic {
            None => "planned",
            Some(_) if !stops.is_empty() => "stopped",
            Some(topic) if is_turning(topic) => "turning",
            Some(_) if amount.lag_records == Some(0) && there.is_some() => "caught up",
            Some(_) => "copying",
        }
        .into();
        problems.splice(0..0, stops);
        total = total.plus(amount);
        let Amount { size_bytes, lag_records, lag_bytes, .. } = amount;
        status.topics.push(TopicStatus {
            size_bytes,
            lag_records,
            lag_bytes,
            progress_percent: amount.percent(),
            ..row
        });
    }

    (status.lag_records, status.lag_bytes) = (total.lag_records, total.lag_bytes);
    status.progress_percent = total.percent();
    status.rate_bytes = brokers.iter().map(|it| it.rate_bytes).sum();
    // A link that has yet to start is taken to copy at its limit.
    let expected = if link.id == 0 {
        link.rate.saturating_mul(image.brokers().len() as u64)
    } else {
        status.rate_bytes
    };
    status.time_left_ms = total
        .lag_bytes
        .and_then(|lag| lag.saturating_mul(1000).checked_div(expected).or((lag == 0).then_some(0)));

    let mut left_out = Vec::new();
    if let Ok(plan) = plan {
        (status.acls, status.quotas, left_out) = (plan.acls, plan.quotas, plan.left_out);
        problems.extend(plan.obstacle);
        left_out.extend((!link.copies_acls).then(|| "ACLs: the link has --no-acls".to_owned()));
    }
    left_out.extend(groups_left_out(brokers.iter().flat_map(|it| &it.groups)));
    left_out.extend(image.following(link.id).flat_map(|it| asides(it)));
    match &survey.groups {
        Some(Ok(count)) => status.groups = Some(*count),
        Some(Err(why)) => problems.push(why.clone()),
        None => {}
    }
    match &survey.users {
        Some(Ok(users)) => {
            status
                .missing_users
                .extend(users.iter().filter(|it| image.credentials().of(it).is_none()).cloned());
        }
        Some(Err(why)) => left_out.push(format!("the names of users: {why}")),
        None => {}
    }
    Status { left_out: bounded(left_out), problems: bounded(problems), ..status }
}

/// Bytes are shared out evenly over a partition's offsets.
fn measure(
    key: &Partition,
    survey: &Survey,
    known: Option<&PartitionProgress>,
    is_new: bool,
) -> Amount {
    let asked = survey.starts.get(key).copied().zip(survey.ends.get(key).copied());
    let source = asked.or(known.and_then(|it| it.source));
    let records = source.map(|(start, end)| (end - start).max(0));
    let copied = if is_new { Some(0) } else { known.map(|it| it.end) };
    let lag_records =
        source.zip(copied).map(|((start, end), copied)| (end - copied.max(start)).max(0));
    let estimate = || Some(known?.record_bytes?.saturating_mul(records? as u64));
    let size_bytes = survey
        .sizes
        .get(key)
        .copied()
        .or_else(estimate)
        .or(records.filter(|&it| it == 0).map(|_| 0));
    let lag_bytes = lag_records.and_then(|lag| match lag {
        0 => Some(0),
        _ => Some((size_bytes? as f64 * lag as f64 / records?.max(lag) as f64) as u64),
    });
    Amount { records, size_bytes, lag_records, lag_bytes }
}
