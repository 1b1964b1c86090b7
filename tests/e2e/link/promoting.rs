//! Making linked topics writable.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka_protocol::ResponseError::PolicyViolation;
use tailrace_kit::batches::{batch, sequenced};
use tailrace_kit::requests::{self, name};
use tailrace_kit::{Backend, on_both_backends};

use super::rig::{await_same, pair, twin, write};
use crate::groups::calls::Group;
use crate::transactions::calls::{COMMIT, Producer, Protocol};
use crate::transactions::reader::{await_stable, committed, position};

on_both_backends!(promotion_brings_the_last_offsets_and_aborts_what_is_open);

fn promotion_brings_the_last_offsets_and_aborts_what_is_open(backend: Backend) {
    let (mut old, mut new) = pair(backend);
    let topic = old.client.create_topic(1, &[]);
    new.follow(&old);
    let mut producer = Producer::start(&mut old.client, Protocol::V2);
    producer.write(&mut old.client, &topic, 0, "kept");
    producer.finish(&mut old.client, COMMIT);
    producer.write(&mut old.client, &topic, 0, "open");
    let mut group = Group::new(&old.broker);
    group.commit(&topic, 2).unwrap();

    let promotion = new.operator.json("link promote old");
    assert_eq!(promotion["promoted"][0], topic.name.as_str());
    assert!(promotion["warnings"].to_string().contains("-0 are aborted"), "{promotion}");
    let copy = twin(&mut new.client, &topic);
    assert_eq!(position(&mut new.client, &group.id, &copy, true), Ok(2));
    await_stable(&mut new.client, &copy, 4);
    let mut successor = producer.successor(&mut new.client);
    assert_eq!(successor.write(&mut new.client, &copy, 0, "here"), 4);
    successor.finish(&mut new.client, COMMIT);

    // Nothing more comes from the source, even after a restart.
    producer.finish(&mut old.client, COMMIT);
    let mut new = new.restart(backend);
    await_stable(&mut new.client, &copy, 6);
    assert_eq!(committed(&mut new.client, &copy, 0, 0), ["kept", "here"]);
    assert_eq!(new.operator.status()["state"], "promoted");
    new.operator.ok("link delete old --with-topics --yes");
    assert_eq!(new.client.produce(&copy, 0, batch(&["still"])), Ok(6));
}

#[test]
fn promotion_names_what_still_uses_the_source() {
    let (mut old, mut new) = pair(Backend::Epoll);
    let [busy, read, quiet] =
        ["busy", "read", "quiet"].map(|it| old.client.create_named(&name(it), 1, &[]));
    let mut group = Group::new(&old.broker);
    group.commit(&read, 0).unwrap();
    group.subscribe(&read);
    let member = group.form();
    new.follow(&old);
    let (is_done, mut writer) = (AtomicBool::new(false), old.broker.client());
    let output = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                write(&mut writer, &busy, &["a"]);
                group.heartbeat(&member, 1).unwrap();
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        let outputs = ["--timeout 5s", "--topics quiet"]
            .map(|flags| new.operator.run(&format!("link promote old {flags}")));
        is_done.store(true, Relaxed);
        outputs
    });
    let complaint = String::from_utf8_lossy(&output[0].stderr);
    assert!(complaint.contains("busy-0 is written at the source"), "{output:?}");
    assert!(complaint.contains(&format!("group {} reads read", *group.id)), "{complaint}");
    assert!(!output[0].status.success() && output[1].status.success(), "{output:?}");

    let busy_copy = await_same(&mut old.client, &mut new.client, &busy, 0);
    assert_eq!(new.client.produce(&busy_copy, 0, batch(&["b"])), Err(PolicyViolation));
    let quiet_copy = twin(&mut new.client, &quiet);
    assert_eq!(new.client.produce(&quiet_copy, 0, batch(&["b"])), Ok(0));

    group.leave(&member, 5).unwrap();
    new.operator.ok("link promote old");
    write(&mut new.client, &busy_copy, &["b"]);
}

#[test]
fn client_that_moves_over_is_not_confused_by_epochs_or_producer_ids() {
    let (mut old, mut new) = pair(Backend::Epoll);
    // Each cluster has given out the same id.
    let (theirs, ours) = (old.client.new_producer(), new.client.new_producer());
    assert_eq!(theirs, ours);
    let topic = old.client.create_topic(1, &[]);
    for _ in 0..2 {
        old = old.restart(Backend::Epoll);
    }
    old.client.produce(&topic, 0, sequenced(theirs, 0, 0, &["theirs"])).unwrap();
    let epoch = old.client.leader_epoch(&topic);
    new.follow(&old);
    new.operator.ok("link promote old");

    let copy = twin(&mut new.client, &topic);
    assert_eq!(new.client.produce(&copy, 0, sequenced(ours, 0, 0, &["ours"])), Ok(1));
    assert_eq!(new.client.read_all(&copy, 0), ["theirs", "ours"]);
    // A consumer that last read in the source's epoch is not told of a truncation.
    assert!(new.client.leader_epoch(&copy) > epoch);
    let found = new.client.call(&requests::end_of_epoch(&copy, 0, epoch)).topics.remove(0);
    assert_eq!((found.partitions[0].leader_epoch, found.partitions[0].end_offset), (epoch, 1));
}
