//! Gives a broker much to list: offsets, a group, ACLs, quotas, users and a transaction.

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use tailrace_kit::batches::sequenced;
use tailrace_kit::requests::{init_producer_id, produce};
use tailrace_kit::{Client, Topic, eventually};

use crate::groups::consumer::Consumer;
use crate::share::calls::Member;

pub const PARTITIONS: i32 = 100;
/// Has 4 KB of metadata on each partition.
pub const OFFSETS_GROUP: &str = "offsets";
/// Has a member with 200 KB of metadata.
pub const MEMBERS_GROUP: &str = "members";
/// Has a member of the consumer protocol, with 200 KB of topics' names.
pub const CONSUMERS_GROUP: &str = "consumers";
/// The same in a share group.
pub const SHARE_GROUP: &str = "sharers";
pub const TRANSACTION: &str = "transaction";

fn long_name(number: usize) -> StrBytes {
    format!("{number:050}").into()
}

pub fn fill(client: &mut Client) -> Topic {
    let topic = client.create_topic(PARTITIONS, &[]);
    for (key_type, key) in [(0, OFFSETS_GROUP), (1, TRANSACTION)] {
        let find = FindCoordinatorRequest::default().with_key_type(key_type).with_key(key.into());
        eventually("a coordinator", || {
            (client.call_version(&find, 3).error_code == 0).then_some(())
        });
    }
    commit_offsets(client, &topic);
    join(client);
    join_as_consumer(client, &topic);
    join_as_sharer(client, &topic);
    let init = init_producer_id()
        .with_transactional_id(Some(TransactionalId(TRANSACTION.into())))
        .with_transaction_timeout_ms(60_000);
    eventually("a transactional id", || (client.call(&init).error_code == 0).then_some(()));
    for _ in 0..20 {
        let batch = sequenced(client.new_producer(), 0, 0, &["record"]);
        client.call(&produce(&topic, (0..PARTITIONS).map(|index| (index, batch.clone()))));
    }
    add_rules(client);
    topic
}

pub fn commit_offsets(client: &mut Client, topic: &Topic) {
    use offset_commit_request::*;
    let partition = |index| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_metadata(Some("m".repeat(4000).into()))
    };
    let offsets = OffsetCommitRequestTopic::default()
        .with_name(topic.name.clone())
        .with_partitions((0..PARTITIONS).map(partition).collect());
    let commit = OffsetCommitRequest::default()
        .with_group_id(GroupId(OFFSETS_GROUP.into()))
        .with_topics(vec![offsets]);
    eventually("the offsets are stored", || {
        (client.call(&commit).topics[0].partitions[0].error_code == 0).then_some(())
    });
}

fn join(client: &mut Client) {
    let protocol = join_group_request::JoinGroupRequestProtocol::default()
        .with_name("protocol".into())
        .with_metadata(Bytes::from(vec![0; 200_000]));
    let join = JoinGroupRequest::default()
        .with_group_id(GroupId(MEMBERS_GROUP.into()))
        .with_session_timeout_ms(1_800_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type("any".into())
        .with_protocols(vec![protocol]);
    let joined = client.call_version(&join, 3);
    let sync = SyncGroupRequest::default()
        .with_group_id(join.group_id)
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id);
    assert_eq!(client.call_version(&sync, 3).error_code, 0);
}

fn join_as_consumer(client: &mut Client, topic: &Topic) {
    let mut member = Consumer::new(&GroupId(CONSUMERS_GROUP.into()), "member", &[topic]);
    let names = member.next.subscribed_topic_names.as_mut().unwrap();
    names.extend((0..4000).map(|number| TopicName(long_name(number))));
    member.await_partitions(client, PARTITIONS as usize);
}

fn join_as_sharer(client: &mut Client, topic: &Topic) {
    let mut member = Member::new(&GroupId(SHARE_GROUP.into()), "member", topic);
    let names = member.beat.subscribed_topic_names.as_mut().unwrap();
    names.extend((0..4000).map(|number| TopicName(long_name(number))));
    member.await_partitions(client, PARTITIONS as usize);
}

fn add_rules(client: &mut Client) {
    let acl = |number| {
        create_acls_request::AclCreation::default()
            .with_resource_type(2)
            .with_resource_name(long_name(number))
            .with_resource_pattern_type(3)
            .with_principal("User:other".into())
            .with_host("*".into())
            .with_operation(3)
            .with_permission_type(3)
    };
    let acls = CreateAclsRequest::default().with_creations((0..500).map(acl).collect());
    assert_eq!(client.call(&acls).results[0].error_code, 0);

    let quota = |number| {
        use alter_client_quotas_request::*;
        let entity = EntityData::default()
            .with_entity_type("user".into())
            .with_entity_name(Some(long_name(number)));
        let rate = OpData::default().with_key("producer_byte_rate".into()).with_value(1e6);
        EntryData::default().with_entity(vec![entity]).with_ops(vec![rate])
    };
    let quotas = AlterClientQuotasRequest::default().with_entries((0..500).map(quota).collect());
    assert_eq!(client.call(&quotas).entries[0].error_code, 0);

    let user = |number| {
        alter_user_scram_credentials_request::ScramCredentialUpsertion::default()
            .with_name(long_name(number))
            .with_mechanism(1)
            .with_iterations(4096)
            .with_salt(Bytes::from_static(b"salt"))
            .with_salted_password(Bytes::from_static(&[7; 32]))
    };
    let users =
        AlterUserScramCredentialsRequest::default().with_upsertions((0..500).map(user).collect());
    assert_eq!(client.call(&users).results[0].error_code, 0);
}
