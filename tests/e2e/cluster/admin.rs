//! Elections, reassignments and the quorum, asked of brokers that are not the controller.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_quorum_response::ReplicaState;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::*;
use tailrace_kit::batches::{batch, of_size};
use tailrace_kit::requests::{metadata, produce};
use tailrace_kit::{Backend, Client, TestCluster, Topic, eventually, outcome};

use super::{NO_HAND_OVER, await_identical, await_values};
use crate::control::*;

const RATE: &str = "follower.replication.throttled.rate";

/// Node 1 is the controller.
fn three_brokers() -> TestCluster {
    TestCluster::start(Backend::Epoll, 1, 3, &[("auto.leader.rebalance.enable", "false")])
}

fn ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|it| it.0).collect()
}

fn leader(client: &mut Client, topic: &Topic) -> i32 {
    client.describe(&topic.name).unwrap().partitions[0].leader_id.0
}

fn replicas(client: &mut Client, topic: &Topic) -> Vec<i32> {
    ids(&client.describe(&topic.name).unwrap().partitions[0].replica_nodes)
}

pub fn reassign(
    client: &mut Client,
    topic: &Topic,
    target: Option<&[i32]>,
    may_resize: bool,
) -> Result<(), ResponseError> {
    let request = reassignment(topic, &[(0, target)]);
    let response = client.call(&request.with_allow_replication_factor_change(may_resize));
    outcome(response.error_code, ())?;
    outcome(response.responses[0].partitions[0].error_code, ())
}

/// The replicas of the one move in progress, and those that it adds and removes.
fn moving(client: &mut Client, topic: &Topic) -> Option<[Vec<i32>; 3]> {
    let response = client.call(&listing(topic, &[0, 0, 1]));
    assert_eq!(response.error_code, 0);
    let [it] = &response.topics.first()?.partitions[..] else { panic!("{response:?}") };
    Some([&it.replicas, &it.adding_replicas, &it.removing_replicas].map(|it| ids(it)))
}

/// Sets or deletes keys of a broker, as `kafka-reassign-partitions` does.
fn throttle(client: &mut Client, node: i32, rate: Option<&str>) -> Result<(), ResponseError> {
    let keys = [RATE, "leader.replication.throttled.rate"].into_iter();
    let keys =
        keys.chain(rate.is_none().then_some("replica.alter.log.dirs.io.max.bytes.per.second"));
    let edits = keys.map(|key| {
        AlterableConfig::default()
            .with_name(key.into())
            .with_config_operation(rate.is_none().into())
            .with_value(rate.map(|it| it.to_owned().into()))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name(node.to_string().into())
        .with_configs(edits.collect());
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    outcome(client.call(&request).responses[0].error_code, ())
}

fn rate(client: &mut Client, node: i32) -> Result<String, ResponseError> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name(node.to_string().into())
        .with_configuration_keys(Some(vec![RATE.into()]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let result = client.call(&request).results.remove(0);
    outcome(result.error_code, ())?;
    Ok(result.configs[0].value.as_deref().unwrap().to_owned())
}

#[test]
fn deposed_leader_that_has_refused_a_write_no_longer_names_itself() {
    let [session, lag] =
        ["broker.session.timeout.ms", "replica.lag.time.max.ms"].map(|it| (it, "600000"));
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &[NO_HAND_OVER, session, lag]);
    let topic = cluster.create_topic(&[1, 2, 3], &[]);
    // It stays in the ISR, so writes wait.
    cluster.stop(3);
    for (old, new) in [(1, 2), (2, 1)].repeat(5) {
        let (mut writer, mut admin) = (cluster.client(old), cluster.client(new));
        let written = writer.send(&produce(&topic, [(0, batch(&["a"]))]));
        let asked = writer.send(&metadata(&[&topic.name]));
        reassign(&mut admin, &topic, Some(&[new, old, 3]), false).unwrap();
        elect(&mut admin, PREFERRED, &topic).unwrap();

        let answer = writer.receive::<ProduceRequest>(written).responses.remove(0);
        assert_eq!(outcome(answer.partition_responses[0].error_code, ()), Err(NotLeaderOrFollower));
        let described = writer.receive::<MetadataRequest>(asked).topics.remove(0);
        assert_eq!(described.partitions[0].leader_id.0, new);
    }
}

#[test]
fn preferred_leader_is_elected_once_it_is_in_sync() {
    let mut cluster = three_brokers();
    let [named, other] = [(); 2].map(|()| cluster.create_topic(&[2, 3], &[]));
    let settled = cluster.create_topic(&[3], &[]);
    cluster.stop(2);
    let mut client = cluster.client(3);
    assert_eq!(elect(&mut client, PREFERRED, &named), Err(PreferredLeaderNotAvailable));
    client.produce(&named, 0, batch(&["a"])).unwrap();

    cluster.start_nodes(&[2]);
    cluster.await_state(&named, 3, &[2, 3]);
    cluster.await_state(&other, 3, &[2, 3]);
    assert_eq!(elect(&mut client, PREFERRED, &named), Ok(()));
    assert_eq!([&named, &other].map(|it| leader(&mut client, it)), [2, 3]);
    assert_eq!(elect(&mut client, PREFERRED, &named), Err(ElectionNotNeeded));
    await_values(&cluster, 2, &named, &["a"]);

    let all = client.call(&ElectLeadersRequest::default().with_topic_partitions(None));
    let elected = all.replica_election_results.iter().flat_map(|topic| {
        topic.partition_result.iter().map(|it| (&topic.topic, it.partition_id, it.error_code))
    });
    assert_eq!(Vec::from_iter(elected), [(&other.name, 0, 0)]);
    assert_eq!([&other, &settled].map(|it| leader(&mut client, it)), [2, 3]);
}

/// Leaves a partition whose only complete replica is on node 2, which is down. Node 3 has "a".
pub fn strand(cluster: &mut TestCluster) -> Topic {
    let topic = cluster.create_topic(&[2, 3], &[]);
    cluster.client(2).produce(&topic, 0, batch(&["a"])).unwrap();
    cluster.stop(3);
    cluster.client(2).produce(&topic, 0, batch(&["b"])).unwrap();
    cluster.stop(2);
    assert_eq!(elect(&mut cluster.client(1), UNCLEAN, &topic), Err(EligibleLeadersNotAvailable));
    cluster.start_nodes(&[3]);
    cluster.await_state(&topic, -1, &[]);
    topic
}

#[test]
fn unclean_election_gives_up_the_records_of_a_broker_that_is_down() {
    let mut cluster = three_brokers();
    let topic = strand(&mut cluster);
    let mut client = cluster.client(3);
    assert_eq!(elect(&mut client, PREFERRED, &topic), Err(PreferredLeaderNotAvailable));
    assert_eq!(elect(&mut client, UNCLEAN, &topic), Ok(()));
    assert_eq!(client.produce(&topic, 0, batch(&["c"])), Ok(1));
    assert_eq!(elect(&mut client, UNCLEAN, &topic), Err(ElectionNotNeeded));
    cluster.start_nodes(&[2]);
    await_identical(&cluster, &topic, &[2, 3]);
    assert_eq!(client.read_all(&topic, 0), ["a", "c"]);
}

#[test]
fn throttled_move_is_listed_everywhere_and_ends_when_the_throttle_is_lifted() {
    let cluster = three_brokers();
    let topic =
        cluster.create_topic(&[2, 1], &[("follower.replication.throttled.replicas", "0:3")]);
    let mut client = cluster.client(2);
    for _ in 0..5 {
        client.produce(&topic, 0, of_size(900_000)).unwrap();
    }
    throttle(&mut cluster.client(3), 3, Some("100")).unwrap();
    let confirm = |node| relocate(&mut cluster.client(node), &cluster.data_dir(node), &topic);
    assert_eq!([1, 2, 3].map(confirm), [Ok(()), Ok(()), Err(ReplicaNotAvailable)]);
    assert_eq!(reassign(&mut client, &topic, Some(&[3, 1]), false), Ok(()));
    for node in [3, 2, 1] {
        let listed = moving(&mut cluster.client(node), &topic);
        assert_eq!(listed, Some([vec![3, 1, 2], vec![3], vec![2]]), "on {node}");
    }
    assert_eq!(confirm(3), Ok(()));
    let all = client.call(&ListPartitionReassignmentsRequest::default().with_topics(None));
    assert_eq!(all, client.call(&listing(&topic, &[0])));

    throttle(&mut cluster.client(3), 3, None).unwrap();
    eventually("the move ends", || moving(&mut client, &topic).is_none().then_some(()));
    assert_eq!(replicas(&mut client, &topic), [3, 1]);
    cluster.await_state(&topic, 3, &[1, 3]);
    await_identical(&cluster, &topic, &[1, 3]);
    assert_eq!(cluster.stored(3, &topic).len(), 5 * 900_000);
    let old = topic.directory(&cluster.data_dir(2), 0);
    eventually("the old replica is deleted", || (!old.exists()).then_some(()));
}

#[test]
fn move_keeps_its_size_if_asked_to_and_can_be_cancelled() {
    let mut cluster = three_brokers();
    let topic = cluster.create_topic(&[2], &[]);
    let mut client = cluster.client(2);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    cluster.stop(3);
    assert_eq!(reassign(&mut client, &topic, Some(&[2, 1]), false), Err(InvalidReplicationFactor));
    assert_eq!(moving(&mut client, &topic), None);

    assert_eq!(reassign(&mut client, &topic, Some(&[2, 3]), true), Ok(()));
    assert_eq!(moving(&mut client, &topic), Some([vec![2, 3], vec![3], vec![]]));
    // The size to keep is now that of the target.
    assert_eq!(reassign(&mut client, &topic, Some(&[3]), false), Err(InvalidReplicationFactor));
    assert_eq!(reassign(&mut client, &topic, Some(&[3, 2]), false), Ok(()));

    assert_eq!(reassign(&mut client, &topic, None, false), Ok(()));
    assert_eq!((moving(&mut client, &topic), replicas(&mut client, &topic)), (None, vec![2]));
    assert_eq!(reassign(&mut client, &topic, None, true), Err(NoReassignmentInProgress));
    assert_eq!(client.read_all(&topic, 0), ["a"]);
}

#[test]
fn brokers_settings_are_its_own_and_are_asked_of_it() {
    let cluster = TestCluster::start(Backend::Epoll, 1, 2, &[]);
    let (mut first, mut second) = (cluster.client(1), cluster.client(2));
    assert_eq!(throttle(&mut first, 2, Some("7")), Err(InvalidRequest));
    assert_eq!(rate(&mut first, 2), Err(InvalidRequest));
    assert_eq!(throttle(&mut second, 2, Some("7")), Ok(()));
    assert_eq!(rate(&mut second, 2).unwrap(), "7");
    assert_eq!(rate(&mut first, 1).unwrap(), i64::MAX.to_string());
}

#[test]
fn only_a_broker_that_is_down_can_be_unregistered() {
    let mut cluster = three_brokers();
    let topic = cluster.create_topic(&[2], &[]);
    let mut client = cluster.client(2);
    let unregister = |client: &mut Client| outcome(client.call(&unregistration(3)).error_code, ());
    assert_eq!(unregister(&mut client), Err(InvalidRequest));
    cluster.stop(3);
    assert_eq!(unregister(&mut client), Ok(()));
    let brokers = client.call(&DescribeClusterRequest::default().with_include_fenced_brokers(true));
    assert_eq!(Vec::from_iter(brokers.brokers.iter().map(|it| it.broker_id.0)), [1, 2]);
    assert_eq!(reassign(&mut client, &topic, Some(&[3]), true), Err(InvalidReplicaAssignment));
    assert_eq!(unregister(&mut client), Err(BrokerIdNotRegistered));
}

#[test]
fn every_broker_describes_the_quorum_and_who_lags_in_it() {
    let mut cluster = TestCluster::start(Backend::Epoll, 3, 4, &[]);
    let nodes = |states: &[ReplicaState]| Vec::from_iter(states.iter().map(|it| it.replica_id.0));
    let describe = |client: &mut Client| client.call(&quorum()).topics.pop()?.partitions.pop();
    let mut leader = 0;
    for node in 1..=4 {
        let mut client = cluster.client(node);
        let described = eventually("every member has caught up", || {
            describe(&mut client).filter(|it| {
                let mut members = it.current_voters.iter().chain(&it.observers);
                members.all(|member| member.log_end_offset == it.high_watermark)
            })
        });
        assert_eq!(nodes(&described.current_voters), [1, 2, 3]);
        assert_eq!(nodes(&described.observers), [4]);
        leader = described.leader_id.0;
    }
    let mut client = cluster.client(4);
    let listeners = client.call(&quorum()).nodes.into_iter().flat_map(|it| it.listeners);
    assert_eq!(Vec::from_iter(listeners.map(|it| it.name.to_string())), ["CONTROLLER"; 3]);

    cluster.stop(leader);
    cluster.create_topic(&[4], &[]);
    let described = describe(&mut client).unwrap();
    assert_ne!(described.leader_id.0, leader);
    let stopped = &described.current_voters[leader as usize - 1];
    assert!(stopped.log_end_offset < described.high_watermark, "{described:?}");
    assert_eq!(stopped.last_caught_up_timestamp, -1);
}
