//! The source's groups, and their offsets.

use futures_util::future::join_all;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::{
    DescribeClusterRequest, DescribeShareGroupOffsetsRequest, GroupId, ListGroupsRequest,
    OffsetFetchRequest,
};
use tailrace_coordinator::group::{OFFSETS_TOPIC, OffsetToCommit};
use tailrace_metadata::Operation;

use super::{Address, Asked, Layout, Source, check};

/// The last version that asks about one group.
const OFFSET_FETCH_VERSION: i16 = 7;

pub struct ListedGroup {
    pub id: String,
    pub has_members: bool,
    pub is_share_group: bool,
    coordinator: Address,
}

impl Source {
    /// Without Describe on the cluster, a listing leaves groups out and does not say so.
    pub async fn sees_all_groups(&self) -> Asked<bool> {
        let request =
            DescribeClusterRequest::default().with_include_cluster_authorized_operations(true);
        let operations = self.call_any(&request, i16::MAX).await?.cluster_authorized_operations;
        Ok(operations & 1 << Operation::Describe as i32 != 0)
    }

    /// All that the link's user may describe. It fails unless every coordinator answers.
    pub async fn groups(&self, layout: &Layout) -> Asked<Vec<ListedGroup>> {
        let homes = layout.topics.get(OFFSETS_TOPIC).map_or(0, |it| it.partitions.len());
        if (0..homes as i32).any(|index| layout.leader(OFFSETS_TOPIC, index).is_none()) {
            return Err("some of the source's groups have no coordinator".into());
        }
        let (request, brokers) =
            (ListGroupsRequest::default(), Vec::from_iter(layout.brokers.values()));
        let calls = Vec::from_iter(brokers.iter().map(|it| self.call(it, &request, i16::MAX)));
        let mut groups = Vec::new();
        for (broker, response) in brokers.iter().zip(join_all(calls).await) {
            let response = response?;
            check(response.error_code, || "list groups".into())?;
            groups.extend(response.groups.into_iter().map(|it| ListedGroup {
                id: it.group_id.to_string(),
                has_members: !["Empty", "Dead"].contains(&it.group_state.as_str()),
                is_share_group: it.group_type.eq_ignore_ascii_case("share"),
                coordinator: Address::clone(broker),
            }));
        }
        Ok(groups)
    }

    /// What it has committed. An offset that waits for a transaction does not count.
    pub async fn offsets_of(&self, group: &ListedGroup) -> Asked<Vec<OffsetToCommit>> {
        if group.is_share_group {
            return self.starts_of(group).await;
        }
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(group.id.clone().into()))
            .with_topics(None);
        let response = self.call(&group.coordinator, &request, OFFSET_FETCH_VERSION).await?;
        let what = || format!("read the offsets of group {:?}", group.id);
        check(response.error_code, what)?;
        let mut offsets = Vec::new();
        for topic in response.topics {
            for it in topic.partitions {
                check(it.error_code, what)?;
                offsets.extend((it.committed_offset >= 0).then(|| OffsetToCommit {
                    topic: topic.name.as_str().into(),
                    partition: it.partition_index,
                    offset: it.committed_offset,
                    leader_epoch: None,
                    metadata: it.metadata.as_deref().unwrap_or_default().into(),
                }));
            }
        }
        Ok(offsets)
    }

    /// A share group is done with every record before these.
    async fn starts_of(&self, group: &ListedGroup) -> Asked<Vec<OffsetToCommit>> {
        let asked = DescribeShareGroupOffsetsRequestGroup::default()
            .with_group_id(GroupId(group.id.clone().into()))
            .with_topics(None);
        let request = DescribeShareGroupOffsetsRequest::default().with_groups(vec![asked]);
        let what = || format!("read the offsets of share group {:?}", group.id);
        let mut offsets = Vec::new();
        for described in self.call(&group.coordinator, &request, i16::MAX).await?.groups {
            check(described.error_code, what)?;
            for topic in described.topics {
                for it in topic.partitions {
                    check(it.error_code, what)?;
                    offsets.extend((it.start_offset >= 0).then(|| OffsetToCommit {
                        topic: topic.topic_name.as_str().into(),
                        partition: it.partition_index,
                        offset: it.start_offset,
                        leader_epoch: None,
                        metadata: "".into(),
                    }));
                }
            }
        }
        Ok(offsets)
    }
}
