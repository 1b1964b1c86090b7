//! A share group in a cluster, whose partition's leader and two coordinators are apart and fail.

use kafka_protocol::ResponseError::{CoordinatorNotAvailable, NotLeaderOrFollower};
use kafka_protocol::messages::{FindCoordinatorRequest, GroupId};
use tailrace_kit::batches::batch;
use tailrace_kit::{Backend, Client, TestCluster, Topic, eventually, outcome};

use super::calls::*;

fn locate(client: &mut Client, find: &FindCoordinatorRequest, not: i32) -> i32 {
    eventually("there is a coordinator", || {
        Some(client.call(find).coordinators[0].node_id.0).filter(|&it| it > 0 && it != not)
    })
}

fn join(cluster: &TestCluster, asked: i32, group: &GroupId, topic: &Topic) -> Member {
    let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![group.0.clone()]);
    let coordinator = locate(&mut cluster.client(asked), &find, 0);
    let mut member = Member::new(group, "member", topic);
    member.await_partitions(&mut cluster.client(coordinator), 1);
    member
}

#[test]
fn accepted_records_stay_accepted_whichever_node_goes() {
    let mut cluster = TestCluster::start(Backend::Epoll, 3, 3, &SETTINGS);
    let (topic, group) =
        (cluster.create_topic(&[1, 2, 3], &[]), group(&mut cluster.client(1), &[]));
    cluster.client(1).produce(&topic, 0, batch(&["a"; 4])).unwrap();
    let mut member = join(&cluster, 1, &group, &topic);
    let astray = cluster.client(2).call(&member.fetch_request(&[]));
    let partition = &astray.responses[0].partitions[0];
    assert_eq!(outcome(partition.error_code, ()), Err(NotLeaderOrFollower));
    assert_eq!((partition.current_leader.leader_id, astray.node_endpoints[0].node_id.0), (1, 1));

    // The first record is held back, so that the others are stored one by one.
    for (stopped, last) in [(1, 3), (2, 2), (3, 1)] {
        let leader = cluster
            .await_partition(&topic, "all are in sync", |it| it.isr_nodes.len() == 3)
            .leader_id
            .0;
        let mut client = cluster.client(leader);
        member.session_epoch = 0;
        let taken = eventually("the leader delivers", || {
            Some(member.glance(&mut client)).filter(|it| !it.is_empty())
        });
        assert_eq!(taken, [(0, last, stopped as i16)]);
        member.ack(&mut client, &[(last, last, &[ACCEPT])]).unwrap();
        drop(client);
        cluster.stop(stopped);
        cluster.start_nodes(&[stopped]);
    }
    let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![group.0.clone()]);
    eventually("only the first record is left", || {
        let mut client = cluster.client(locate(&mut cluster.client(1), &find, 0));
        (offsets(&mut client, &group) == Ok(vec![(0, 1)])).then_some(())
    });
}

#[test]
fn nothing_is_delivered_or_confirmed_while_it_cannot_be_stored() {
    let brief = [
        ("offsets.topic.replication.factor", "2"),
        ("share.coordinator.state.topic.replication.factor", "2"),
        ("share.coordinator.write.timeout.ms", "2000"),
    ];
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 2, &[&SETTINGS[..], &brief].concat());
    let (topic, mut client) = (cluster.create_topic(&[1], &[]), cluster.client(1));
    let group = group(&mut client, &[]);
    client.produce(&topic, 0, batch(&["a"])).unwrap();
    let mut member = join(&cluster, 1, &group, &topic);
    assert_eq!(member.take(&mut client), [(0, 0, 1)]);

    cluster.stop(2);
    client.produce(&topic, 0, batch(&["b"])).unwrap();
    // The second time, the record is before the start offset that the leader has in memory.
    for _ in 0..2 {
        assert_eq!(member.ack(&mut client, &[(0, 0, &[ACCEPT])]), Err(CoordinatorNotAvailable));
    }
    assert_eq!(member.glance(&mut client), []);
    cluster.start_nodes(&[2]);
    assert_eq!(member.take(&mut client), [(1, 1, 1)]);
}

#[test]
fn deposed_group_coordinator_deletes_no_state() {
    let broker = broker(Backend::Epoll, &[]);
    let mut client = broker.client();
    let (topic, group) = (client.create_topic(1, &[]), group(&mut client, &[]));
    let (_member, mut client) = Member::join(&broker, &group, "member", &topic);
    let state = StateOf::new(&group, &topic);
    let mut late = state.delete();
    late.topics[0].partitions[0].unknown_tagged_fields.insert(10_000, vec![0xff; 4].into());
    let code = client.call(&late).results[0].partitions[0].error_code;
    assert_eq!(code, kafka_protocol::ResponseError::FencedLeaderEpoch.code());
    assert_ne!(client.call(&state.summary()).results[0].partitions[0].state_epoch, 0);
}

#[test]
fn giving_up_moves_a_group_that_has_only_accepted_records_past_the_cut() {
    let mut cluster = TestCluster::start(Backend::Epoll, 1, 3, &SETTINGS);
    let (topic, group) = (cluster.create_topic(&[3], &[]), group(&mut cluster.client(1), &[]));
    let find = FindCoordinatorRequest::default().with_coordinator_keys(vec![group.0.clone()]);
    let coordinator = |it: &TestCluster| it.client(locate(&mut it.client(1), &find, 0));
    let (mut member, mut client) = (join(&cluster, 1, &group, &topic), cluster.client(3));
    client.produce(&topic, 0, batch(&["old"; 4])).unwrap();
    assert_eq!(member.take(&mut client), [(0, 3, 1)]);
    member.ack(&mut client, &[(1, 3, &[ACCEPT])]).unwrap();
    assert_eq!(coordinator(&cluster).call(&member.leave_request()).error_code, 0);
    drop(client);
    cluster.stop(3);
    std::fs::remove_dir_all(cluster.data_dir(3)).unwrap();
    cluster.start_nodes(&[3]);
    cluster.await_partition(&topic, "it has no leader", |it| it.leader_id.0 == -1);

    let servers = cluster.broker(1).bootstrap_servers();
    let give_up = ["cluster", "give-up", topic.name.as_str(), "0", "--yes", "-b", &servers];
    let said = tailrace_kit::tailrace().args(give_up).output().unwrap();
    assert!(said.status.success(), "{said:?}");
    cluster.client(3).produce(&topic, 0, batch(&["new"; 4])).unwrap();
    eventually("all are left", || {
        (offsets(&mut coordinator(&cluster), &group) == Ok(vec![(0, 4)])).then_some(())
    });
}
