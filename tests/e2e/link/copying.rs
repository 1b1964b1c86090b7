//! What arrives, and what a linked topic refuses.

use kafka_protocol::ResponseError::PolicyViolation;
use kafka_protocol::messages::GroupId;
use kafka_protocol::messages::alter_share_group_offsets_request::*;
use kafka_protocol::messages::describe_share_group_offsets_request::*;
use tailrace_engine::Compression;
use tailrace_kit::batches::{CODECS, at, batch, compressed, edited, now_ms, of_size, timed};
use tailrace_kit::requests::{EARLIEST, name};
use tailrace_kit::{Backend, eventually, on_both_backends};

use super::rig::{Side, await_same, contents, pair, twin, write};
use crate::groups::calls::Group;
use crate::storage::compaction::{self, keyed};
use crate::storage::delete_records::delete;
use crate::storage::set_on_topic;
use crate::tiering::{self, Store, TIERED};
use crate::transactions::calls::{ABORT, COMMIT, Producer, Protocol};
use crate::transactions::reader::{await_stable, committed, position};

on_both_backends!(records_keep_their_offsets_through_trims_and_restarts, history_is_tiered_here);

fn records_keep_their_offsets_through_trims_and_restarts(backend: Backend) {
    let (mut old, mut new) = pair(backend);
    let topic = old.client.create_topic(2, &[]);
    for codec in CODECS {
        old.client.produce(&topic, 0, compressed(codec, &["a", "b", "c"])).unwrap();
    }
    // The start lies inside a batch. The other partition has an offset and no records.
    assert_eq!(delete(&mut old.client, &topic, 0, 4), Ok(4));
    old.client.produce(&topic, 1, batch(&["a", "b"])).unwrap();
    assert_eq!(delete(&mut old.client, &topic, 1, 2), Ok(2));
    new.follow(&old);
    let copy = await_same(&mut old.client, &mut new.client, &topic, 0);
    await_same(&mut old.client, &mut new.client, &topic, 1);
    let (start, end, batches) = contents(&mut new.client, &copy, 0).unwrap();
    assert_eq!((start, end, batches.len()), (4, 15, 4));

    let mut new = new.restart(backend);
    write(&mut old.client, &topic, &["d"]);
    assert_eq!(delete(&mut old.client, &topic, 0, 9), Ok(9));
    await_same(&mut old.client, &mut new.client, &topic, 0);

    let mut old = old.restart(backend);
    write(&mut old.client, &topic, &["e"]);
    new.operator.ok(&format!("link set old --from {}", old.address()));
    await_same(&mut old.client, &mut new.client, &topic, 0);
    assert_eq!(new.client.end_offset(&copy, 0), 17);
}

#[test]
fn gaps_of_compaction_stay_and_it_goes_on_here() {
    let (mut old, mut new) = pair(Backend::Epoll);
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "100"), ("min.cleanable.dirty.ratio", "0")];
    let topic = old.client.create_topic(1, &settings);
    let put = |old: &mut Side, records: &[(&str, Option<&str>)]| {
        old.client.produce(&topic, 0, keyed(Compression::Lz4, records)).unwrap();
    };
    let until = |side: &mut Side, expected: &[&str]| {
        let topic = twin(&mut side.client, &topic);
        eventually(&format!("it holds {expected:?}"), || {
            (compaction::contents(&mut side.client, &topic) == expected).then_some(())
        });
    };
    put(&mut old, &[("a", Some("1"))]);
    put(&mut old, &[("a", Some("2")), ("b", Some("1")), ("c", Some("1"))]);
    put(&mut old, &[("a", Some("3")), ("c", None)]);
    until(&mut old, &["2 b=1", "4 a=3", "5 c=null"]);
    new.follow(&old);
    until(&mut new, &["2 b=1", "4 a=3", "5 c=null"]);
    put(&mut old, &[("b", Some("2"))]);
    until(&mut new, &["4 a=3", "5 c=null", "6 b=2"]);
}

#[test]
fn read_committed_sees_the_same_on_both_sides() {
    let (mut old, mut new) = pair(Backend::Epoll);
    let (client, topic) = (&mut old.client, name("paid"));
    let topic = client.create_named(&topic, 1, &[]);
    let [mut first, mut second] =
        [Protocol::V1, Protocol::V2].map(|it| Producer::start(client, it));
    first.write(client, &topic, 0, "kept");
    second.write(client, &topic, 0, "dropped");
    first.finish(client, COMMIT);
    second.finish(client, ABORT);
    second.write(client, &topic, 0, "open");
    write(client, &topic, &["plain"]);
    new.operator.follow(old.broker.address());
    let copy = await_same(client, &mut new.client, &topic, 0);
    assert_eq!(committed(&mut new.client, &copy, 0, 0), ["kept"]);

    second.finish(client, COMMIT);
    await_stable(&mut new.client, &copy, 7);
    assert_eq!(committed(&mut new.client, &copy, 0, 0), ["kept", "open", "plain"]);
}

#[test]
fn new_topics_partitions_and_settings_follow() {
    let (mut old, mut new) = pair(Backend::Epoll);
    new.operator.ok(&format!("link create old --from {} --topics orders.*", old.address()));
    let other = old.client.create_named(&name("my-orders"), 1, &[]);
    let topic = old.client.create_named(&name("orders-eu"), 1, &[("max.message.bytes", "5000")]);
    twin(&mut new.client, &topic);
    assert_eq!(new.setting(&topic, "max.message.bytes"), "5000");

    new.operator.ok("config set --topic orders-eu tailrace.durability=buffered");
    old.operator.ok("topic add-partitions orders-eu --total 3");
    old.client.produce(&topic, 2, batch(&["late"])).unwrap();
    set_on_topic(&mut old.client, &topic, "retention.ms", "123456789");
    await_same(&mut old.client, &mut new.client, &topic, 2);
    eventually("the setting follows", || {
        (new.setting(&topic, "retention.ms") == "123456789").then_some(())
    });
    assert_eq!(new.setting(&topic, "tailrace.durability"), "buffered");
    assert!(new.client.describe(&other.name).is_err());
}

#[test]
fn nothing_goes_sooner_than_at_the_source() {
    let mut old = Side::start(Backend::Epoll, &[("log.retention.ms", "-1")]);
    let mut new = Side::start(Backend::Epoll, &[("log.retention.ms", "1000")]);
    let topic = old.client.create_topic(1, &[]);
    let own = new.client.create_topic(1, &[]);
    old.client.produce(&topic, 0, timed(Compression::None, &[5, 6])).unwrap();
    new.follow(&old);
    let copy = await_same(&mut old.client, &mut new.client, &topic, 0);
    new.operator.ok("link promote old");

    // Once retention has taken a record of the same age, it has passed these by.
    new.client.produce(&own, 0, timed(Compression::None, &[5])).unwrap();
    eventually("retention has run", || {
        (new.client.list_offset(&own, 0, EARLIEST).ok()?.offset == 1).then_some(())
    });
    assert_eq!(contents(&mut new.client, &copy, 0), contents(&mut old.client, &topic, 0));
    assert_eq!(new.setting(&copy, "retention.ms"), "-1");
}

#[test]
fn only_the_source_changes_a_linked_topic() {
    let (mut old, mut new) = pair(Backend::Epoll);
    let topic = old.client.create_named(&name("orders"), 1, &[]);
    write(&mut old.client, &topic, &["a"]);
    new.follow(&old);
    let copy = await_same(&mut old.client, &mut new.client, &topic, 0);
    assert_eq!(new.client.produce(&copy, 0, batch(&["b"])), Err(PolicyViolation));
    assert_eq!(delete(&mut new.client, &copy, 0, 1), Err(PolicyViolation));
    let mut producer = Producer::start(&mut new.client, Protocol::V2);
    assert_eq!(producer.produce(&mut new.client, &copy, 0, "b"), Err(PolicyViolation));
    for line in
        ["topic add-partitions orders --total 2", "config set --topic orders retention.ms=1"]
    {
        new.operator.fails(line, "link");
    }
    assert_eq!(new.client.read_all(&copy, 0), ["a"]);

    new.operator.fails("link delete old --yes", "promot");
    new.operator.ok("link delete old --with-topics --yes");
    assert!(new.client.describe(&copy.name).is_err());
    assert_eq!(new.operator.json("link list"), serde_json::json!([]));
    assert_eq!(old.client.read_all(&topic, 0), ["a"]);
}

#[test]
fn offsets_follow_but_not_past_the_records_nor_over_a_group_that_is_used_here() {
    let (mut old, mut new) = pair(Backend::Epoll);
    let topic = old.client.create_topic(1, &[]);
    write(&mut old.client, &topic, &["a", "b", "c"]);
    let [mut idle, mut moved] = [(); 2].map(|()| Group::new(&old.broker));
    idle.commit(&topic, 1).unwrap();
    moved.commit(&topic, 1).unwrap();
    new.follow(&old);
    let copy = twin(&mut new.client, &topic);
    let mut until = |group: &Group, offset| {
        eventually(&format!("the group is at {offset}"), || {
            (position(&mut new.client, &group.id, &copy, false) == Ok(offset)).then_some(())
        });
    };
    until(&idle, 1);
    until(&moved, 1);
    assert_eq!(Group::at(&new.broker, &idle.id).offsets()[0].2, "note");

    Group::at(&new.broker, &moved.id).commit(&copy, 2).unwrap();
    moved.commit(&topic, 0).unwrap();
    idle.commit(&topic, 1000).unwrap();
    until(&idle, 3);
    new.operator.await_line("left_out", &moved.id);
    until(&moved, 2);
}

#[test]
fn share_group_starts_where_it_did() {
    let (mut old, mut new) = pair(Backend::Epoll);
    let topic = old.client.create_topic(1, &[]);
    write(&mut old.client, &topic, &["a", "b", "c"]);
    let group = GroupId("workers".into());
    let start_at = |old: &mut Side, offset| {
        let partition = AlterShareGroupOffsetsRequestPartition::default().with_start_offset(offset);
        let topic =
            AlterShareGroupOffsetsRequestTopic::default().with_topic_name(topic.name.clone());
        let request = AlterShareGroupOffsetsRequest::default()
            .with_group_id(group.clone())
            .with_topics(vec![topic.with_partitions(vec![partition])]);
        assert_eq!(Group::at(&old.broker, &group).client.call(&request).error_code, 0);
    };
    start_at(&mut old, 1);
    new.follow(&old);
    await_same(&mut old.client, &mut new.client, &topic, 0);
    start_at(&mut old, 2);
    new.operator.ok("link promote old");
    let asked =
        DescribeShareGroupOffsetsRequestGroup::default().with_group_id(group).with_topics(None);
    let described =
        new.client.call(&DescribeShareGroupOffsetsRequest::default().with_groups(vec![asked]));
    assert_eq!(described.groups[0].topics[0].partitions[0].start_offset, 2);
}

#[test]
fn history_is_held_to_the_rate_and_the_tail_is_not() {
    let (mut old, mut new) = pair(Backend::Epoll);
    let (history, live) = (old.client.create_topic(1, &[]), old.client.create_topic(1, &[]));
    for _ in 0..20 {
        let batch = edited(
            &of_size(100_000),
            at::MAX_TIMESTAMP - 8,
            &[(now_ms() - 3_600_000).to_be_bytes(); 2].concat(),
        );
        old.client.produce(&history, 0, batch).unwrap();
    }
    let create = format!("link create old --from {} --rate 1000", old.address());
    let plan = new.operator.json(&format!("{create} --dry-run"));
    assert_eq!((&plan["lag_records"], &plan["lag_bytes"]), (&20.into(), &2_000_000.into()));
    assert_eq!((&plan["state"], &plan["time_left_ms"]), (&"planned".into(), &2_000_000.into()));
    assert_eq!(new.operator.json("link list"), serde_json::json!([]));
    assert!(new.client.describe(&history.name).is_err());

    new.operator.ok(&create);
    let copy = twin(&mut new.client, &history);
    eventually("the history begins", || (new.client.end_offset(&copy, 0) > 0).then_some(()));
    for _ in 0..3 {
        old.client.produce(&live, 0, of_size(100_000)).unwrap();
        await_same(&mut old.client, &mut new.client, &live, 0);
    }
    // At that rate a batch takes 100 s, which is more than the test may wait.
    assert!(new.client.end_offset(&copy, 0) < 5);
    let lag = || new.broker.metrics().find("tailrace_link_lag_records", &[("link", "old")]);
    eventually("the lag is a metric", || lag().filter(|&it| it > 15.0));
    new.operator.fails("link promote old --timeout 1s", "lags by");

    new.operator.ok("link set old --rate 100MB");
    await_same(&mut old.client, &mut new.client, &history, 0);
    eventually("the lag is gone", || lag().filter(|&it| it == 0.0));
    assert_eq!(new.operator.status()["progress_percent"], 100.0);
}

fn history_is_tiered_here(backend: Backend) {
    let (theirs, ours) = (Store::new(), Store::new());
    let mut old = Side::start(backend, &theirs.settings());
    let mut new = Side::start(backend, &ours.settings());
    let topic = old.client.create_topic(1, &TIERED);
    (0..10).for_each(|it| write(&mut old.client, &topic, &[&tiering::value(it)]));
    tiering::await_marks(&mut old.client, &topic, [0, 9, 8]);
    new.follow(&old);
    let copy = await_same(&mut old.client, &mut new.client, &topic, 0);
    tiering::await_marks(&mut new.client, &copy, [0, 9, 8]);

    assert_eq!(delete(&mut old.client, &topic, 0, 4), Ok(4));
    await_same(&mut old.client, &mut new.client, &topic, 0);
    new.operator.ok("link promote old");
    (10..13).for_each(|it| write(&mut new.client, &copy, &[&tiering::value(it)]));
    tiering::await_marks(&mut new.client, &copy, [4, 12, 11]);
    assert_eq!(contents(&mut new.client, &copy, 0).unwrap().2.len(), 9);
}
