//! Files that are altered or missing.

use std::os::unix::fs::FileExt;
use std::path::Path;

use kafka_protocol::ResponseError::{CorruptMessage, KafkaStorageError};
use tailrace_kit::batches::{batch, values, whole};
use tailrace_kit::requests::EARLIEST;
use tailrace_kit::{Backend, Client, Server, TestBroker, Topic, eventually, serve, tailrace};

use super::{Nodes, await_problem, files, health, run};
use crate::cluster::replication::tombstones;
use crate::tiering::{Store, await_marks, value};
use crate::transactions::calls::{Producer, Protocol};
use crate::transactions::reader::{await_stable, committed};

/// Three records fill a segment.
const SEGMENTS: (&str, &str) = ("segment.bytes", "1048576");
const RECORDS: i64 = 10;

/// No leader changes for a disk that other tests keep busy.
const PATIENT: &str = "tailrace.disk.stall.timeout.ms=5000";

fn start() -> Nodes {
    Nodes::start(
        Backend::Epoll,
        |own| vec![own],
        &[PATIENT, "leader.imbalance.check.interval.seconds=1"],
    )
}

fn filled_topic(nodes: &mut Nodes) -> Topic {
    let topic = nodes.create_topic(&[1, 2, 3], &[SEGMENTS]);
    (0..RECORDS).for_each(|number| nodes.write(&topic, &value(number)));
    topic
}

/// In the second record of the oldest segment.
fn flip_a_bit(dir: &Path) {
    let segment = std::fs::File::options().write(true).open(&files(dir, "log")[0]).unwrap();
    segment.write_all_at(b"!", 400_000).unwrap();
}

/// The numbers of the records, from a reader that checks each and tries again after an error.
#[track_caller]
fn read(mut leader: impl FnMut() -> Client, topic: &Topic) -> Vec<i64> {
    let (mut numbers, mut offset) = (Vec::new(), 0);
    while offset < RECORDS {
        let data = eventually("the records can be read", || {
            leader()
                .fetch(topic, 0, offset)
                .ok()
                .filter(|it| it.records.as_ref().is_some_and(|it| !it.is_empty()))
        });
        for found in values(&data) {
            assert!(
                found == value(*numbers.push_mut(found[..9].parse().unwrap())),
                "a record is altered"
            );
        }
        offset = whole(&data).last().unwrap().header().last_offset().0 + 1;
    }
    numbers
}

#[track_caller]
fn read_from_leader(nodes: &mut Nodes, topic: &Topic) -> Vec<i64> {
    let leader = || {
        let leader = nodes.await_state(topic, "it has a leader", |_, _| true);
        nodes.client(leader)
    };
    read(leader, topic)
}

#[track_caller]
fn await_repair(nodes: &mut Nodes, node: i32) {
    eventually("it is repaired", || {
        nodes.server(node).stderr().contains("is whole again").then_some(())
    });
    nodes.await_health();
}

#[test]
fn replica_whose_oldest_segment_has_gone_gets_it_back_and_leads_with_every_record() {
    let mut nodes = start();
    let topic = filled_topic(&mut nodes);
    nodes.stop(1);
    std::fs::remove_file(&files(&nodes.partition_dir(1, &topic), "log")[0]).unwrap();
    nodes.launch(&[1]);
    await_repair(&mut nodes, 1);
    nodes.await_state(&topic, "it leads again", |leader, _| leader == 1);
    assert_eq!(read_from_leader(&mut nodes, &topic), Vec::from_iter(0..RECORDS));
    assert_eq!(nodes.client(1).list_offset(&topic, 0, EARLIEST).unwrap().offset, 0);
}

#[test]
fn leader_does_not_serve_an_altered_record_and_is_repaired() {
    let mut nodes = start();
    let topic = filled_topic(&mut nodes);
    nodes.stop(1);
    flip_a_bit(&nodes.partition_dir(1, &topic));
    nodes.launch(&[1]);
    nodes.await_state(&topic, "it leads again", |leader, _| leader == 1);
    assert_eq!(read_from_leader(&mut nodes, &topic), Vec::from_iter(0..RECORDS));
    await_repair(&mut nodes, 1);
    nodes.stop(1);
    let segment =
        |node| std::fs::read(&files(&nodes.partition_dir(node, &topic), "log")[0]).unwrap();
    assert!(segment(1) == segment(2));
}

#[test]
fn altered_time_index_makes_retention_delete_nothing() {
    let mut nodes = start();
    nodes.settings.push("log.retention.check.interval.ms=50".into());
    let topic = filled_topic(&mut nodes);
    nodes.stop(1);
    // The newest timestamp of the oldest segment goes back by 35 years.
    let path = &files(&nodes.partition_dir(1, &topic), "timeindex")[0];
    let mut index = std::fs::read(path).unwrap();
    let last = index.len() - 12;
    index[last + 2] ^= 1;
    std::fs::write(path, index).unwrap();
    nodes.launch(&[1]);
    nodes.await_state(&topic, "it leads again", |leader, isr| leader == 1 && isr.len() == 3);
    // Retention has had its turn once it has emptied another topic twice.
    let brief = nodes.create_topic(&[1], &[("retention.ms", "1")]);
    for end in 1..=2 {
        nodes.write(&brief, "brief");
        eventually("retention has run", || {
            (nodes.client(1).list_offset(&brief, 0, EARLIEST).ok()?.offset == end).then_some(())
        });
    }
    assert_eq!(read_from_leader(&mut nodes, &topic), Vec::from_iter(0..RECORDS));
}

#[test]
fn replica_that_missed_a_tombstone_does_not_bring_the_key_back() {
    let upkeep = ["log.retention.check.interval.ms=50", "log.cleaner.backoff.ms=50"];
    let prompt = [PATIENT, "leader.imbalance.check.interval.seconds=1", upkeep[0], upkeep[1]];
    let mut nodes = Nodes::start(Backend::Epoll, |own| vec![own], &prompt);
    let topic = nodes.create_topic(&[1, 2, 3], &tombstones::COMPACTED);
    let await_held = |nodes: &mut Nodes, expected: &[&str]| {
        eventually(&format!("the leader has {expected:?}"), || {
            let leader = nodes.await_state(&topic, "it has a leader", |_, _| true);
            let mut client = nodes.client(leader);
            let (mut stored, mut offset) = (Vec::new(), 0);
            loop {
                let data = client.fetch(&topic, 0, offset).ok()?;
                let Some(last) = whole(&data).pop() else { break };
                offset = last.header().last_offset().0 + 1;
                stored.extend_from_slice(data.records.as_deref()?);
            }
            (tombstones::held(&stored)? == expected).then_some(())
        })
    };
    nodes.write_batch(&topic, tombstones::keyed("a", Some("1")));
    nodes.stop(1);
    nodes.write_batch(&topic, tombstones::keyed("a", None));
    for value in ["1", "2", "3"] {
        nodes.write_batch(&topic, tombstones::keyed("b", Some(value)));
        await_held(&mut nodes, &["a=null", &format!("b={value}")]);
    }
    nodes.launch(&[1]);
    nodes.await_state(&topic, "it leads again", |leader, _| leader == 1);
    await_held(&mut nodes, &["b=3"]);
}

#[test]
fn lone_broker_with_a_short_transaction_index_shows_no_aborted_record() {
    let dir = tempfile::tempdir().unwrap();
    let few = "--override=transaction.state.log.num.partitions=1";
    let start = || Server::spawn(serve(dir.path(), Backend::Epoll).arg(few));
    let mut server = start();
    let client = &mut server.client();
    let topic = client.create_topic(1, &[]);
    let mut producer = Producer::start(client, Protocol::V2);
    for (value, is_commit) in [("aborted", false); 10].into_iter().chain([("kept", true)]) {
        producer.write(client, &topic, 0, value);
        producer.finish(client, is_commit);
    }
    server.stop();
    let partition = topic.directory(dir.path(), 0);
    let index = std::fs::File::options().write(true).open(&files(&partition, "txnindex")[0]);
    index.unwrap().set_len(34).unwrap();
    let verified = tailrace().args(["log", "verify"]).arg(&partition).output().unwrap();
    let report = String::from_utf8_lossy(&verified.stderr);
    assert!(!verified.status.success() && report.contains(".txnindex"), "{verified:?}");

    server = start();
    await_stable(&mut server.client(), &topic, 22);
    assert_eq!(committed(&mut server.client(), &topic, 0, 0), ["kept"]);
}

#[test]
fn damaged_replica_waits_for_the_sound_copy_that_is_away() {
    let mut nodes = start();
    let topic = nodes.create_topic(&[1, 3], &[SEGMENTS]);
    (0..RECORDS).for_each(|number| nodes.write(&topic, &value(number)));
    nodes.stop(1);
    std::fs::remove_file(&files(&nodes.partition_dir(1, &topic), "log")[1]).unwrap();
    // It has nowhere to put the copy, until the other is away.
    let obstacle = nodes.partition_dir(1, &topic).join("tailrace.patch.tmp");
    std::fs::create_dir(&obstacle).unwrap();
    nodes.launch(&[1]);
    nodes.await_state(&topic, "it is in sync, and the sound one leads", |leader, isr| {
        leader == 3 && isr == [1, 3]
    });
    nodes.stop(3);
    std::fs::remove_dir(obstacle).unwrap();

    eventually("it says what it waits for", || {
        nodes
            .await_problem("replica-damaged")
            .contains("offsets 3 to 5, and its repair waits for broker 3")
            .then_some(())
    });
    assert_eq!(nodes.metric(1, "tailrace_damaged_offsets"), 3.0);
    nodes.await_state(&topic, "it leads for want of another", |leader, _| leader == 1);
    eventually("it refuses the hole", || {
        (nodes.client(1).fetch(&topic, 0, 3).err() == Some(KafkaStorageError)).then_some(())
    });
    nodes.launch(&[3]);
    await_repair(&mut nodes, 1);
    assert_eq!(read_from_leader(&mut nodes, &topic), Vec::from_iter(0..RECORDS));
}

#[test]
fn record_with_no_sound_copy_is_named_and_can_be_given_up_on_every_replica() {
    let mut nodes = start();
    let topic = filled_topic(&mut nodes);
    nodes.settings.push("tailrace.scrub.interval.ms=200".into());
    for node in 1..=3 {
        nodes.await_health();
        nodes.stop(node);
        flip_a_bit(&nodes.partition_dir(node, &topic));
        // The next start finds it at once, so none may come before all are damaged.
        nodes.settings.push("tailrace.scrub.bytes.per.second=0".into());
        nodes.launch(&[node]);
        nodes.settings.pop();
    }
    for node in 1..=3 {
        nodes.await_state(&topic, "all are in sync", |_, isr| isr.len() == 3);
        nodes.stop(node);
        nodes.launch(&[node]);
    }
    let way_out = format!("cluster give-up {} 0", *topic.name);
    let detail = nodes.await_problem("records-lost");
    assert!(detail.contains("offsets 1 to 1") && detail.contains(&way_out), "{detail}");
    eventually("it is given up", || {
        run(&nodes.server(2).address(), &format!("{way_out} --yes")).status.success().then_some(())
    });
    nodes.await_health();
    assert_eq!(
        read_from_leader(&mut nodes, &topic),
        Vec::from_iter((0..RECORDS).filter(|&it| it != 1))
    );
}

#[test]
fn partition_whose_directory_has_gone_after_a_clean_stop_does_not_lead() {
    let mut nodes = start();
    let topic = nodes.create_topic(&[1, 3], &[("min.insync.replicas", "2")]);
    nodes.write(&topic, "kept");
    nodes.stop(3);
    nodes.stop(1);
    std::fs::remove_dir_all(nodes.partition_dir(1, &topic)).unwrap();
    nodes.launch(&[1]);
    nodes.launch(&[3]);
    let leader = nodes.await_state(&topic, "both are in sync", |_, isr| isr == [1, 3]);
    eventually("the record is there", || {
        (nodes.client(leader).fetch(&topic, 0, 0).is_ok_and(|it| values(&it) == ["kept"]))
            .then_some(())
    });
}

#[test]
fn lone_broker_names_its_lost_offsets_after_every_restart_until_they_are_given_up() {
    let dir = tempfile::tempdir().unwrap();
    let start = || Server::spawn(&mut serve(dir.path(), Backend::Epoll));
    let mut server = start();
    let mut client = server.client();
    let topic = client.create_topic(1, &[SEGMENTS]);
    (0..RECORDS)
        .for_each(|number| _ = client.produce(&topic, 0, batch(&[&value(number)])).unwrap());
    server.stop();
    flip_a_bit(&topic.directory(dir.path(), 0));

    server = start();
    assert_eq!(values(&server.client().fetch(&topic, 0, 0).unwrap()).len(), 1);
    assert_eq!(server.client().fetch(&topic, 0, 1).err(), Some(CorruptMessage));
    await_problem(&server.address(), "records-lost");
    server.stop();
    server = start();
    let address = server.address();
    assert!(await_problem(&address, "records-lost").contains("offsets 1 to 1"));

    let give_up = format!("cluster give-up {} --yes", *topic.name);
    eventually("it is given up", || run(&address, &give_up).status.success().then_some(()));
    eventually("it is healthy", || (health(&address)["healthy"] == true).then_some(()));
    assert_eq!(
        read(|| Client::connect(&address), &topic),
        Vec::from_iter((0..RECORDS).filter(|&it| it != 1))
    );
}

#[test]
fn lone_broker_repairs_from_the_remote_store() {
    let store = Store::new();
    let settings = [store.settings(), vec![("tailrace.scrub.interval.ms", "50")]].concat();
    let broker = TestBroker::embedded(Backend::Epoll, &settings);
    let mut client = broker.client();
    let topic = client.create_topic(1, &[SEGMENTS, ("remote.storage.enable", "true")]);
    (0..RECORDS)
        .for_each(|number| _ = client.produce(&topic, 0, batch(&[&value(number)])).unwrap());
    await_marks(&mut client, &topic, [0, 0, 8]);
    let dir = broker.partition_dir(&topic, 0);
    let segment = || std::fs::read(&files(&dir, "log")[0]).unwrap();
    let sound = segment();
    flip_a_bit(&dir);
    eventually("it is repaired", || (segment() == sound).then_some(()));
    assert_eq!(read(|| broker.client(), &topic), Vec::from_iter(0..RECORDS));
}

/// Kills node 1 once its journal holds records of a new topic, and damages that.
fn crash_with_a_damaged_journal(nodes: &mut Nodes, replicas: &[i32]) -> Topic {
    let topic = nodes.create_topic(replicas, &[]);
    let root = nodes.dirs[0][0].clone();
    let journals = || {
        let paths = std::fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|it| it.to_str().unwrap().contains("tailrace.journal."))
    };
    eventually("a journal holds a record", || {
        nodes.write(&topic, "journaled");
        let has_it = |bytes: Vec<u8>| bytes.windows(9).any(|it| it == b"journaled");
        journals().any(|path| std::fs::read(path).is_ok_and(has_it)).then_some(())
    });
    nodes.server(1).kill();
    journals().for_each(|path| std::fs::write(path, "damaged").unwrap());
    topic
}

#[test]
fn node_with_a_damaged_journal_copies_its_records_from_the_others() {
    let mut nodes = start();
    let topic = crash_with_a_damaged_journal(&mut nodes, &[1, 2, 3]);
    let leader = nodes.await_state(&topic, "the others go on alone", |_, isr| isr == [2, 3]);
    nodes.write(&topic, "after");
    let written = nodes.client(leader).read_all(&topic, 0);
    nodes.launch(&[1]);
    nodes.await_state(&topic, "it leads again", |leader, _| leader == 1);
    nodes.write(&topic, "last");
    assert_eq!(nodes.client(1).read_all(&topic, 0)[..written.len()], written);
}

#[test]
fn node_whose_damaged_journal_may_have_had_the_only_copy_does_not_start() {
    let mut nodes = start();
    crash_with_a_damaged_journal(&mut nodes, &[1]);
    nodes.spawn(1);
    assert!(!nodes.server(1).wait().success());
    assert!(nodes.server(1).stderr().contains("--skip-damage"));
}
