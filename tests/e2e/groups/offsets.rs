//! OffsetCommit, OffsetFetch and OffsetDelete.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::offset_fetch_request::*;
use kafka_protocol::messages::*;
use tailrace_kit::{Backend, TestBroker, Topic, eventually, on_both_backends};

use super::calls::{Group, noted};

on_both_backends!(
    every_version_commits,
    every_version_fetches,
    each_partition_of_a_commit_has_its_own_outcome,
    only_a_current_member_commits_to_a_live_group,
    offsets_can_be_deleted_unless_their_topic_is_read,
    offsets_go_with_their_topic,
    expired_offsets_take_their_group_with_them,
);

fn every_version_commits(backend: Backend) {
    let (broker, client, topic) = TestBroker::with_topic(backend, 1);
    let mut group = Group::new(&broker);
    for version in client.versions::<OffsetCommitRequest>() {
        let request = group.commit_request(&topic, &[(0, version.into())]);
        assert_eq!(group.send_commit(&request, version), [Ok(())]);
        let epoch = if version >= 6 { 3 } else { -1 };
        assert_eq!(group.offsets(), [(version.into(), epoch, "note".to_owned())]);
    }
}

fn every_version_fetches(backend: Backend) {
    let (broker, mut client, topic) = TestBroker::with_topic(backend, 2);
    let (mut group, absent) = (Group::new(&broker), Group::new(&broker));
    group.commit(&topic, 42).unwrap();
    let (some, none) = (Some("note".into()), Some("".into()));
    for version in client.versions::<OffsetFetchRequest>() {
        let epoch = if version >= 5 { 3 } else { -1 };
        let expected = [(0, 42, epoch, &some), (0, -1, -1, &none)];
        if version < 8 {
            let wanted = OffsetFetchRequestTopic::default().with_name(topic.name.clone());
            let request = OffsetFetchRequest::default()
                .with_group_id(group.id.clone())
                .with_topics(Some(vec![wanted.with_partition_indexes(vec![0, 1])]));
            let response = client.call_version(&request, version);
            let found = (response.topics[0].partitions.iter()).map(|it| {
                (it.error_code, it.committed_offset, it.committed_leader_epoch, &it.metadata)
            });
            assert_eq!(found.collect::<Vec<_>>(), expected, "v{version}");
            if version >= 2 {
                let all = client.call_version(&request.with_topics(None), version);
                assert_eq!(all.topics[0].partitions, response.topics[0].partitions[..1]);
            }
        } else {
            let ask = |it: &Group| {
                let wanted = OffsetFetchRequestTopics::default().with_name(topic.name.clone());
                OffsetFetchRequestGroup::default()
                    .with_group_id(it.id.clone())
                    .with_topics(Some(vec![wanted.with_partition_indexes(vec![0])]))
            };
            let request =
                OffsetFetchRequest::default().with_groups(vec![ask(&group), ask(&absent)]);
            let response = client.call_version(&request, version);
            let found =
                (response.groups.iter().flat_map(|it| &it.topics[0].partitions)).map(|it| {
                    (it.error_code, it.committed_offset, it.committed_leader_epoch, &it.metadata)
                });
            assert_eq!(found.collect::<Vec<_>>(), expected, "v{version}");
        }
    }
}

fn each_partition_of_a_commit_has_its_own_outcome(backend: Backend) {
    let (broker, _, topic) = TestBroker::with_topic(backend, 2);
    let mut group = Group::new(&broker);
    assert_eq!(group.commit(&Topic::unknown(), 1), Err(UnknownTopicOrPartition));
    assert_eq!(group.state(), "Dead");
    let mut request = group.commit_request(&topic, &[(2, 12), (0, 10), (1, 11)]);
    request.topics[0].partitions[1].committed_metadata = Some("x".repeat(4097).into());
    request.topics[0].partitions[2].committed_metadata = None;
    let outcomes = [Err(OffsetMetadataTooLarge), Ok(()), Err(UnknownTopicOrPartition)];
    assert_eq!(group.send_commit(&request, 9), outcomes);
    assert_eq!(group.offsets(), [(11, 3, String::new())]);
}

fn only_a_current_member_commits_to_a_live_group(backend: Backend) {
    let (broker, _, topic) = TestBroker::with_topic(backend, 1);
    let mut group = Group::new(&broker);
    let request = group.commit_request(&topic, &[(0, 5)]).with_generation_id_or_member_epoch(1);
    assert_eq!(group.send_commit(&request, 8), [Err(IllegalGeneration)]);
    assert_eq!(group.send_commit(&request, 9), [Err(GroupIdNotFound)]);
    let request = request.with_member_id(group.form());
    assert_eq!(group.send_commit(&request, 9), [Ok(())]);
    let stale = request.with_generation_id_or_member_epoch(0);
    assert_eq!(group.send_commit(&stale, 9), [Err(IllegalGeneration)]);
    assert_eq!(group.commit(&topic, 6), Err(UnknownMemberId));
    assert_eq!(group.offsets(), noted(&[5]));
}

fn offsets_can_be_deleted_unless_their_topic_is_read(backend: Backend) {
    let (broker, mut client, read) = TestBroker::with_topic(backend, 1);
    let (mut group, other) = (Group::new(&broker), client.create_topic(1, &[]));
    assert_eq!(group.delete_offset(&read), Err(GroupIdNotFound));
    group.commit(&read, 1).unwrap();
    group.commit(&other, 2).unwrap();
    group.subscribe(&read);
    let member = group.form();
    assert_eq!(group.delete_offset(&read), Ok(Err(GroupSubscribedToTopic)));
    assert_eq!(group.delete_offset(&Topic::unknown()), Ok(Err(UnknownTopicOrPartition)));
    assert_eq!((group.delete_offset(&other), group.offsets()), (Ok(Ok(())), noted(&[1])));
    group.leave(&member, 5).unwrap();
    assert_eq!((group.delete_offset(&read), group.offsets()), (Ok(Ok(())), noted(&[])));
}

fn offsets_go_with_their_topic(backend: Backend) {
    let (broker, mut client, doomed) = TestBroker::with_topic(backend, 1);
    let (mut group, other) = (Group::new(&broker), client.create_topic(1, &[]));
    group.commit(&doomed, 1).unwrap();
    group.commit(&other, 2).unwrap();
    client.delete_topic(&doomed);
    client.create_named(&doomed.name, 1, &[]);
    eventually("the offset is gone", || (group.offsets() == noted(&[2])).then_some(()));
}

fn expired_offsets_take_their_group_with_them(backend: Backend) {
    let broker = TestBroker::embedded(backend, &[("offsets.retention.check.interval.ms", "20")]);
    let (mut brief, mut lasting) = (Group::new(&broker), Group::new(&broker));
    let topic = brief.client.create_topic(1, &[]);
    lasting.commit(&topic, 1).unwrap();
    let request = brief.commit_request(&topic, &[(0, 1)]).with_retention_time_ms(50);
    assert_eq!(brief.send_commit(&request, 4), [Ok(())]);
    eventually("the group is gone", || (brief.state() == "Dead").then_some(()));
    assert_eq!((brief.offsets(), lasting.offsets()), (noted(&[]), noted(&[1])));
}
