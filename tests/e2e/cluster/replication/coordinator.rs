//! A coordinator gives offsets only while it knows that it has not been replaced.

use kafka_protocol::ResponseError::{self, NotCoordinator};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetFetchRequest};
use tailrace_kit::requests::unique_name;
use tailrace_kit::{Backend, Client, TestCluster, eventually, outcome};

use crate::cluster::NO_HAND_OVER;
use crate::groups::calls::Group;

fn offset(client: &mut Client, id: &GroupId) -> Result<i64, ResponseError> {
    let all = OffsetFetchRequestGroup::default().with_group_id(id.clone()).with_topics(None);
    let group = client.call(&OffsetFetchRequest::default().with_groups(vec![all])).groups.remove(0);
    outcome(group.error_code, ()).map(|()| group.topics[0].partitions[0].committed_offset)
}

#[test]
fn offsets_are_given_only_on_the_word_of_a_follower_or_of_the_quorum() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[NO_HAND_OVER]);
    let (topic, mut voter) = (cluster.create_topic(&[1], &[]), cluster.client(1));
    let (id, coordinator) = eventually("a group's coordinator is not the voter", || {
        let id = GroupId(unique_name().0);
        let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![id.0.clone()]);
        Some((id, voter.call(&find).coordinators[0].node_id.0)).filter(|it| it.1 > 1)
    });
    Group::over(cluster.client(coordinator), &id).commit(&topic, 7).unwrap();
    let (mut client, follower) = (cluster.client(coordinator), 5 - coordinator);

    cluster.stop(1);
    assert_eq!(eventually("the follower vouches", || offset(&mut client, &id).ok()), 7);
    cluster.stop(follower);
    assert_eq!(offset(&mut client, &id), Err(NotCoordinator));
    cluster.start_nodes(&[1]);
    assert_eq!(eventually("it knows again", || offset(&mut client, &id).ok()), 7);
}

#[test]
fn quorum_vouches_where_too_few_followers_can() {
    let two = ("offsets.topic.replication.factor", "2");
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[two]);
    let (topic, id) = (cluster.create_topic(&[1], &[]), GroupId(unique_name().0));
    let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![id.0.clone()]);
    let mut client = cluster.client(1);
    eventually("the topic exists", || {
        outcome(client.call(&find).coordinators[0].error_code, ()).ok()
    });
    cluster.stop(2);
    Group::over(cluster.client(1), &id).commit(&topic, 7).unwrap();
    assert_eq!(eventually("the quorum vouches", || offset(&mut client, &id).ok()), 7);
}
