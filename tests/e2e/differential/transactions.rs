//! Scripts for what a transaction holds, and for describing it.

use kafka_protocol::messages::*;
use tailrace_kit::Topic;
use tailrace_kit::batches::{sequenced, whole};
use tailrace_kit::requests::{self, LATEST};

use super::endings::{named, producer};
use super::groups::{self, enter, join, sync};
use super::side::{Side, text};
use crate::acls::table::offsets;
use crate::transactions::calls::*;
use crate::transactions::reader::contents;

/// Who may send a request in the name of `good`, which is past epoch 0.
fn strangers(side: &Side, good: &Producer) -> [(&'static str, Producer); 5] {
    [
        ("unknown", Producer { name: TransactionalId(side.name("unknown").0), ..good.clone() }),
        ("nameless", Producer { name: TransactionalId::default(), ..good.clone() }),
        ("impostor", good.impostor()),
        ("earlier epoch", good.in_epoch(good.epoch - 1)),
        ("later epoch", good.in_epoch(good.epoch + 1)),
    ]
}

/// One in epoch 1.
fn second(side: &mut Side, name: &str, protocol: Protocol) -> Producer {
    producer(side, name, protocol).successor(&mut side.client)
}

pub fn transaction_partitions(side: &mut Side) {
    await_coordinator(&mut side.client);
    let (topic, missing) = (side.topic("added", 3, &[]), side.missing_topic());
    let internal = Topic { name: requests::name("__transaction_state"), ..Topic::unknown() };
    for version in side.versions::<AddPartitionsToTxnRequest>() {
        let good = second(side, &format!("adds {version}"), Protocol::V1);
        for (label, who) in strangers(side, &good) {
            side.ask_in(label, version, &who.add_request(&topic, &[0], version));
        }
        side.ask_in("missing topic", version, &good.add_request(&missing, &[0], version));
        side.ask_in("missing partition", version, &good.add_request(&topic, &[0, 9], version));
        if version < 4 {
            side.ask_in("internal", version, &good.add_request(&internal, &[0], version));
        }
        side.ask_in("good", version, &good.add_request(&topic, &[0], version));
        side.ask_in("again", version, &good.add_request(&topic, &[0], version));
        if version >= 4 {
            let mut verify = good.add_request(&topic, &[0, 1], version);
            verify.transactions[0].verify_only = true;
            side.ask_in("verify", version, &verify);
        }
        side.ask(&format!("after {version}"), &good.describe_request());
    }
}

pub fn transaction_writes(side: &mut Side) {
    await_coordinator(&mut side.client);
    for version in side.versions::<ProduceRequest>() {
        let topic = side.topic(&format!("written{version}"), 2, &[]);
        let mut good = second(side, &format!("writes {version}"), Protocol::V1);
        let request = good.produce_request(&topic, 1, "a");
        side.ask_in("no id", version, &request.clone().with_transactional_id(None));
        side.ask_in("not added", version, &request);
        good.add(&mut side.client, &topic, 0).unwrap();
        side.ask_in("added", version, &good.produce_request(&topic, 0, "a"));
        good.sequences.insert((topic.id, 0), 1);
        side.ask_in(
            "outside",
            version,
            &requests::produce(&topic, [(0, sequenced(good.id, good.epoch, 1, &["a"]))]),
        );
        side.ask_in(
            "earlier epoch of an open one",
            version,
            &good.in_epoch(0).produce_request(&topic, 0, "a"),
        );
        let fresh = side.topic(&format!("fresh{version}"), 5, &[]);
        for (partition, (label, who)) in (0..).zip(strangers(side, &good)) {
            side.ask_in(label, version, &who.produce_request(&fresh, partition, "a"));
        }
        let mut midway = second(side, &format!("midway {version}"), Protocol::V1);
        midway.add(&mut side.client, &topic, 0).unwrap();
        midway.sequences.insert((topic.id, 0), 5);
        side.ask_in("first is midway", version, &midway.produce_request(&topic, 0, "a"));
    }
}

/// Markers have the broker's time in them, so records are compared by epoch and content.
fn read(side: &mut Side, label: &str, topic: &Topic, offset: i64) {
    for level in [0, 1] {
        let label = format!("{label} from {offset} at level {level}");
        for version in [4, 12, 18] {
            let request = requests::fetch(topic, [(0, offset)]).with_isolation_level(level);
            side.ask_tidied(&label, version, &request, |_, response| {
                let data = &mut response.responses[0].partitions[0];
                let epochs =
                    Vec::from_iter(whole(data).iter().map(|it| it.header().producer_epoch()));
                data.records = Some(format!("{:?} {epochs:?}", contents(data)).into());
            });
        }
        side.ask(
            &format!("end of {label}"),
            &requests::list_offsets(topic, 0, LATEST).with_isolation_level(level),
        );
    }
}

pub fn transaction_reads(side: &mut Side) {
    await_coordinator(&mut side.client);
    let (topic, missing) = (side.topic("read", 1, &[]), side.missing_topic());
    let [mut older, mut newer] = PROTOCOLS.map(|it| second(side, &format!("reads {it:?}"), it));
    let describe = |side: &mut Side, label| {
        side.ask_tidied(label, 0, &producers_request(&topic, &[0, 9]), |_, response| {
            response.topics[0]
                .partitions
                .iter_mut()
                .for_each(|it| it.active_producers.sort_by_key(|it| it.producer_id));
        });
    };
    describe(side, "no producers");
    for producer in [&mut older, &mut newer] {
        for is_commit in [ABORT, COMMIT] {
            producer.write(&mut side.client, &topic, 0, "ended");
            producer.finish(&mut side.client, is_commit);
        }
    }
    older.write(&mut side.client, &topic, 0, "open");
    for offset in [0, 2, 8, 9] {
        read(side, "open", &topic, offset);
    }
    describe(side, "producers");
    side.ask("producers of missing", &producers_request(&missing, &[0]));

    let abort = |who: &Producer| who.marker_request(&topic.name, 0, ABORT);
    side.sweep("marker of missing topic", 0, &older.marker_request(&missing.name, 0, ABORT));
    side.ask("marker of missing partition", &older.marker_request(&topic.name, 9, ABORT));
    side.ask("marker of earlier epoch", &abort(&older.in_epoch(0)));
    let mut later = abort(&older);
    later.markers[0].coordinator_epoch = 5;
    side.ask("marker", &later);
    side.ask("marker of earlier coordinator", &abort(&older));
    side.ask("marker again", &later);
    side.ask("marker of a stranger", &abort(&older.impostor()));
    read(side, "marked", &topic, 8);
    describe(side, "marked producers");
}

fn positions(side: &mut Side, label: &str, group: &GroupId, topic: &Topic) {
    for (version, needs_stable) in [(7, false), (7, true), (9, true)] {
        for (what, wanted) in [("one", Some(&topic.name)), ("all", None)] {
            let request = offsets(group, wanted, version).with_require_stable(needs_stable);
            side.ask_in(&format!("{label} {what} {needs_stable}"), version, &request);
        }
    }
}

pub fn transaction_offsets(side: &mut Side) {
    await_coordinator(&mut side.client);
    groups::await_coordinator(side);
    let (topic, missing) = (side.topic("consumed", 1, &[]), side.missing_topic());
    let (good, group) = (second(side, "adds group", Protocol::V1), side.group("added"));
    for (label, who) in strangers(side, &good).into_iter().chain([("good", good.clone())]) {
        side.sweep(&format!("add {label}"), 0, &who.add_group_request(&group));
    }
    for version in side.versions::<TxnOffsetCommitRequest>() {
        let (mut good, group) = (
            second(side, &format!("stages {version}"), Protocol::V1),
            side.group(&format!("g{version}")),
        );
        for (label, who) in strangers(side, &good) {
            side.ask_in(label, version, &who.offset_request(&group, &topic, 1));
        }
        side.ask_in("not added", version, &good.offset_request(&group, &topic, 2));
        good.add_group(&mut side.client, &group).unwrap();
        side.ask_in("missing topic", version, &good.offset_request(&group, &missing, 3));
        let mut long = good.offset_request(&group, &topic, 4);
        long.topics[0].partitions[0].committed_metadata = Some(text(&"x".repeat(4097)));
        side.ask_in("long note", version, &long);
        side.ask_in("good", version, &good.offset_request(&group, &topic, 5));
        positions(side, &format!("open {version}"), &group, &topic);
        good.finish(&mut side.client, version % 2 == 0);
        positions(side, &format!("ended {version}"), &group, &topic);
    }

    let plain = good.offset_request(&group, &topic, 6);
    let from = |generation, member: &str| {
        plain.clone().with_generation_id_or_member_epoch(generation).with_member_id(text(member))
    };
    side.sweep("generation of an unknown group", 3, &from(3, "nobody"));
    let member = enter(side, "member", 9, join(&group, "", &["a"]));
    side.sweep("before sync", 3, &from(1, &member));
    side.ask("sync", &sync(&group, 1, &member, &[&member]));
    side.sweep("member", 3, &from(1, &member));
    side.sweep("old generation", 3, &from(0, &member));
    side.sweep("stranger", 3, &from(1, "nobody"));
    side.sweep("outsider", 0, &plain);
}

pub fn transaction_listings(side: &mut Side) {
    await_coordinator(&mut side.client);
    let topic = side.topic("listed", 1, &[]);
    let [empty, mut open, mut committed, mut aborted] =
        ["empty", "open", "committed", "aborted"].map(|it| producer(side, it, Protocol::V2));
    for producer in [&mut open, &mut committed, &mut aborted] {
        producer.write(&mut side.client, &topic, 0, "a");
    }
    committed.finish(&mut side.client, COMMIT);
    aborted.finish(&mut side.client, ABORT);
    let ids = [&empty, &open, &committed, &aborted, &named(side, "unknown", Protocol::V2)]
        .map(|it| it.name.clone());
    let ids = ids.into_iter().chain([TransactionalId::default()]).collect();
    side.ask("describe", &DescribeTransactionsRequest::default().with_transactional_ids(ids));

    let all = ListTransactionsRequest::default;
    let states =
        |names: &[&str]| all().with_state_filters(names.iter().map(|it| text(it)).collect());
    let like = |pattern| all().with_transactional_id_pattern(Some(text(pattern)));
    for (label, oldest, request) in [
        ("all", 0, all()),
        ("states", 0, states(&["Ongoing", "Empty", "Dead", "PrepareEpochFence"])),
        ("unknown state", 0, states(&["ongoing"])),
        ("producers", 0, all().with_producer_id_filters(vec![open.id.into(), (-5).into()])),
        ("old", 1, all().with_duration_filter(3_600_000)),
        ("pattern", 2, like(".*-(open|abort)")),
        ("empty pattern", 2, like("")),
        ("bad pattern", 2, like("(")),
    ] {
        for version in side.versions::<ListTransactionsRequest>().filter(|&it| it >= oldest) {
            side.ask_tidied(label, version, &request, |side, response| {
                response.transaction_states.retain(|it| side.owns(&it.transactional_id));
            });
        }
    }
}
