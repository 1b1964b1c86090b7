//! A group as its coordinator describes it, of whichever kind.

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError::{GroupIdNotFound, UnsupportedVersion};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, GroupId, ShareGroupDescribeRequest,
    consumer_group_describe_response, describe_groups_response, share_group_describe_response,
};
use tailrace_protocol::client::ClientError;

use super::protocol;
use crate::admin::layout::Partition;
use crate::admin::refusal::{check, code_of};
use crate::admin::session::{Session, To, text};

pub const CLASSIC: &str = "classic";
const CONSUMER: &str = "consumer";
pub const SHARE: &str = "share";

/// The `MemberType` of a member of a consumer group that speaks the classic protocol.
const CLASSIC_MEMBER: i8 = 0;

pub struct Description {
    /// `classic`, `consumer` or `share`.
    pub kind: &'static str,
    pub state: String,
    pub assignor: String,
    pub members: Vec<Member>,
}

pub struct Member {
    pub id: String,
    pub instance: Option<String>,
    pub client: String,
    pub host: String,
    /// Its `group.protocol`.
    pub protocol: &'static str,
    pub partitions: Vec<Partition>,
}

/// `None` if there is no such group.
pub fn find(session: &mut Session, group: &str) -> Result<Option<Description>> {
    let mut kinds = [find_classic, find_consumer, find_share].into_iter();
    let found = kinds.find_map(|find| find(session, group).transpose());
    found.transpose().with_context(|| format!("group {group}"))
}

pub fn require(session: &mut Session, group: &str) -> Result<Description> {
    find(session, group)?.with_context(|| format!("group {group} does not exist"))
}

fn find_classic(session: &mut Session, group: &str) -> Result<Option<Description>> {
    let request = DescribeGroupsRequest::default().with_groups(vec![GroupId(text(group))]);
    session.ask(To::Coordinator(group), &request, |mut response| {
        let it = response.groups.pop().context("the answer is empty")?;
        check(it.error_code)?;
        ensure!(*it.group_id.0 == *group, "the broker described another group");
        Ok((it.group_state.as_str() != "Dead").then(|| of_classic(it)))
    })
}

fn of_classic(group: describe_groups_response::DescribedGroup) -> Description {
    let has_consumers = group.protocol_type.as_str() == protocol::CONSUMER;
    let members = group.members.iter().map(|it| Member {
        id: it.member_id.to_string(),
        instance: it.group_instance_id.as_deref().map(str::to_owned),
        client: it.client_id.to_string(),
        host: host(&it.client_host),
        protocol: CLASSIC,
        partitions: match has_consumers {
            true => protocol::assigned(&it.member_assignment).unwrap_or_default(),
            false => Vec::new(),
        },
    });
    let (state, assignor) = (group.group_state.to_string(), group.protocol_data.to_string());
    Description { kind: CLASSIC, state, assignor, members: members.collect() }
}

fn find_consumer(session: &mut Session, group: &str) -> Result<Option<Description>> {
    let request =
        ConsumerGroupDescribeRequest::default().with_group_ids(vec![GroupId(text(group))]);
    let found = session.ask(To::Coordinator(group), &request, |mut response| {
        let it = response.groups.pop().context("the answer is empty")?;
        check(it.error_code)?;
        ensure!(*it.group_id.0 == *group, "the broker described another group");
        Ok(Some(of_consumer(it)))
    });
    unless_unknown(found)
}

/// A broker without a protocol has no such groups.
fn unless_unknown(found: Result<Option<Description>>) -> Result<Option<Description>> {
    found.or_else(|error| match (code_of(&error), error.downcast_ref()) {
        (Some(GroupIdNotFound | UnsupportedVersion), _) => Ok(None),
        (_, Some(ClientError::Unsupported { .. })) => Ok(None),
        _ => Err(error),
    })
}

fn of_consumer(group: consumer_group_describe_response::DescribedGroup) -> Description {
    let members = group.members.iter().map(|it| {
        let partitions = it.assignment.topic_partitions.iter().flat_map(|topic| {
            topic.partitions.iter().map(|&index| Partition::new(&topic.topic_name, index))
        });
        Member {
            id: it.member_id.to_string(),
            instance: it.instance_id.as_deref().map(str::to_owned),
            client: it.client_id.to_string(),
            host: host(&it.client_host),
            protocol: if it.member_type == CLASSIC_MEMBER { CLASSIC } else { CONSUMER },
            partitions: partitions.collect(),
        }
    });
    let (state, assignor) = (group.group_state.to_string(), group.assignor_name.to_string());
    Description { kind: CONSUMER, state, assignor, members: members.collect() }
}

fn find_share(session: &mut Session, group: &str) -> Result<Option<Description>> {
    let request = ShareGroupDescribeRequest::default().with_group_ids(vec![GroupId(text(group))]);
    unless_unknown(session.ask(To::Coordinator(group), &request, |mut response| {
        let it = response.groups.pop().context("the answer is empty")?;
        check(it.error_code)?;
        ensure!(*it.group_id.0 == *group, "the broker described another group");
        Ok(Some(of_share(it)))
    }))
}

fn of_share(group: share_group_describe_response::DescribedGroup) -> Description {
    let members = group.members.iter().map(|it| {
        let partitions = it.assignment.topic_partitions.iter().flat_map(|topic| {
            topic.partitions.iter().map(|&index| Partition::new(&topic.topic_name, index))
        });
        Member {
            id: it.member_id.to_string(),
            instance: None,
            client: it.client_id.to_string(),
            host: host(&it.client_host),
            protocol: SHARE,
            partitions: partitions.collect(),
        }
    });
    let (state, assignor) = (group.group_state.to_string(), group.assignor_name.to_string());
    Description { kind: SHARE, state, assignor, members: members.collect() }
}

fn host(address: &str) -> String {
    address.trim_start_matches('/').to_owned()
}
