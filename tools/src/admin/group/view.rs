//! Groups, their members and their lag.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use kafka_protocol::messages::ListGroupsRequest;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use serde_json::{Value, json};

use super::description::{self, CLASSIC, Description, SHARE};
use super::{commits, share};
use crate::admin::layout::{GLANCE, Layout, Partition};
use crate::admin::offsets::{self, EARLIEST, LATEST, Offsets};
use crate::admin::refusal::check;
use crate::admin::session::{Session, To};
use crate::admin::terminal;

/// Each group with its coordinator. It complains of a coordinator that is missing.
pub fn all(session: &mut Session) -> BTreeMap<String, (i32, ListedGroup)> {
    let mut groups = BTreeMap::new();
    // Seeing this topic takes a right that listing groups does not.
    if let Ok(layout) = Layout::existing(session, Some(&["__consumer_offsets".into()])) {
        let mut failure = Ok(());
        layout.by_leader(&layout.partitions(), &mut failure);
        session.tolerate(failure.context("some groups may be missing"));
    }
    for broker in session.broker_ids() {
        let listed = session.retry_within(GLANCE, |session| {
            let response = session.call(To::Broker(broker), &ListGroupsRequest::default())?;
            check(response.error_code).map(|()| response.groups)
        });
        let listed = session
            .tolerate(listed.with_context(|| format!("the groups of broker {broker} are missing")));
        groups
            .extend(listed.into_iter().flatten().map(|it| (it.group_id.to_string(), (broker, it))));
    }
    groups
}

pub fn list(session: &mut Session) -> Result<()> {
    let rows = all(session).into_iter().map(|(name, (broker, it))| {
        // Older brokers give no type.
        let kind = Some(it.group_type.as_str()).filter(|it| !it.is_empty()).unwrap_or(CLASSIC);
        json!({ "group": name, "type": kind, "state": *it.group_state, "protocol": *it.protocol_type, "coordinator": broker })
    });
    session.report.rows(&Vec::from_iter(rows), "There are no groups.")
}

struct Group {
    name: String,
    described: Description,
    committed: Offsets,
    /// A share group's, which only the broker can work out.
    lags: Option<BTreeMap<Partition, i64>>,
    /// The index of a member that reads each partition.
    owners: BTreeMap<Partition, usize>,
}

impl Group {
    fn read(session: &mut Session, name: &str) -> Result<Group> {
        let described = description::require(session, name)?;
        let mut owners = BTreeMap::new();
        for (index, member) in described.members.iter().enumerate() {
            owners.extend(member.partitions.iter().map(|it| (it.clone(), index)));
        }
        let (committed, lags) = match described.kind {
            SHARE => share::fetch(session, name).map(|(starts, lags)| (starts, Some(lags)))?,
            _ => (commits::fetch(session, name, false)?, None),
        };
        Ok(Group { name: name.to_owned(), described, committed, lags, owners })
    }

    fn lag_in(&self, partition: &Partition, logs: &Logs) -> Option<i64> {
        match &self.lags {
            Some(lags) => lags.get(partition).copied(),
            None => logs.lag(partition, *self.committed.get(partition)?),
        }
    }

    fn partitions(&self) -> BTreeSet<&Partition> {
        self.committed.keys().chain(self.owners.keys()).collect()
    }

    /// The sum over the partitions that it has offsets for, if each one's lag is known.
    fn lag(&self, logs: &Logs) -> Option<i64> {
        let committed = self.committed.keys().filter(|it| logs.existing.contains(it));
        let lags = committed.map(|partition| self.lag_in(partition, logs));
        lags.reduce(|sum, lag| Some(sum?.saturating_add(lag?))).flatten()
    }

    fn lag_rows(&self, logs: &Logs) -> Vec<Value> {
        let row = |partition: &Partition| {
            let (committed, end) = (self.committed.get(partition), logs.ends.get(partition));
            let owner = self.owners.get(partition).map(|&it| &self.described.members[it]);
            json!({
                "group": self.name,
                "topic": partition.topic,
                "partition": partition.index,
                "committed": committed,
                "end": end,
                "lag": self.lag_in(partition, logs),
                "client": owner.map(|it| &it.client),
                "host": owner.map(|it| &it.host),
            })
        };
        self.partitions().into_iter().map(row).collect()
    }
}

/// The partitions that some groups read, and those of their offsets that could be had.
struct Logs {
    existing: BTreeSet<Partition>,
    starts: Offsets,
    ends: Offsets,
}

impl Logs {
    /// They are read after the commits, so that no lag is negative.
    fn read(session: &mut Session, groups: &[Group]) -> Result<Logs> {
        let layout = Layout::existing(session, None)?;
        let read = groups.iter().flat_map(Group::partitions);
        let existing = BTreeSet::from_iter(read.filter(|it| layout.get(it).is_some()).cloned());
        let ends = offsets::glance(session, &Vec::from_iter(existing.iter().cloned()), LATEST);
        let starts = offsets::glance(session, &Vec::from_iter(ends.keys().cloned()), EARLIEST);
        Ok(Logs { existing, starts, ends })
    }

    /// Records that have been deleted are not left to read.
    fn lag(&self, partition: &Partition, committed: i64) -> Option<i64> {
        let next = committed.max(*self.starts.get(partition)?);
        Some(self.ends.get(partition)?.saturating_sub(next).max(0))
    }
}

pub fn describe(session: &mut Session, name: &str) -> Result<()> {
    let group = Group::read(session, name)?;
    let logs = Logs::read(session, std::slice::from_ref(&group))?;
    let mut offsets = group.lag_rows(&logs);
    for row in offsets.iter_mut().filter_map(Value::as_object_mut) {
        row.shift_remove("group");
    }
    let members = group.described.members.iter().map(|it| {
        json!({
            "member": it.id,
            "instance": it.instance,
            "client": it.client,
            "host": it.host,
            "protocol": it.protocol,
            "partitions": it.partitions.len(),
        })
    });
    let coordinator = session.retry(|it| it.coordinator(name))?;
    session.report.object(&json!({
        "group": name,
        "type": group.described.kind,
        "state": group.described.state,
        "coordinator": coordinator,
        "assignor": group.described.assignor,
        "lag": group.lag(&logs),
        "members": Value::from_iter(members),
        "offsets": offsets,
    }))
}

pub fn lag(session: &mut Session, mut names: Vec<String>) -> Result<()> {
    if names.is_empty() {
        names = all(session).into_keys().collect();
    }
    let bar = terminal::progress("{bar:30} {pos} of {len} groups");
    bar.set_length(names.len() as u64);
    session.waiter.progress = Some(bar.clone());
    let read = Vec::from_iter(bar.wrap_iter(names.iter()).map(|name| Group::read(session, name)));
    session.waiter.progress = None;
    let groups = Vec::from_iter(read.into_iter().filter_map(|it| session.tolerate(it)));
    let logs = Logs::read(session, &groups)?;
    let rows = Vec::from_iter(groups.iter().flat_map(|it| it.lag_rows(&logs)));
    session.report.rows(&rows, "There are no offsets to show.")
}
