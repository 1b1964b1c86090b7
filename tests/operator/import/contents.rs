//! What a broker has after an import.

use std::fs;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, OffsetFetchRequest, TransactionalId};
use tailrace_kit::batches::{self, at, batch, damaged, sequenced};
use tailrace_kit::{eventually, outcome, requests, tailrace};

use super::rig::*;

#[test]
fn records_keep_their_offsets_and_topics_their_ids() {
    let rig = Rig::new();
    rig.import(&[]);
    assert!(tailrace().args(["log", "verify"]).arg(rig.data()).output().unwrap().status.success());
    for _life in 0..2 {
        let (broker, mut client) = rig.start();
        assert_eq!(read(&mut client, "archive", 0), numbered("archive 0", 0..4));
        assert_eq!(read(&mut client, "archive", 1), numbered("archive 1", 0..4));
        assert_eq!(read(&mut client, "audit", 0), numbered("audit", 2..4));
        assert_eq!(read(&mut client, "profiles", 0), numbered("profile", 4..7));
        assert_eq!(read(&mut client, "remade", 0), []);
        for name in ["archive", "remade", "__consumer_offsets"] {
            let path = rig.partition(&format!("{name}-0")).join("partition.metadata");
            let id = BASE64_URL_SAFE_NO_PAD.encode(topic(&mut client, name).id);
            assert!(fs::read_to_string(path).unwrap().contains(&id), "{name}");
        }
        let cluster_id = client.call(&requests::metadata(&[])).cluster_id;
        assert_eq!(cluster_id.as_deref(), Some("aW1wb3J0LWZpeHR1cmUtMQ"));
        broker.shutdown().unwrap();
    }
}

#[test]
fn groups_of_both_protocols_keep_their_offsets() {
    let rig = Rig::new();
    let report = rig.import(&[]);
    assert_eq!(report["groups"], 2);
    let (_broker, mut client) = rig.start();
    for name in ["billing", "modern"] {
        let group = OffsetFetchRequestGroup::default().with_group_id(GroupId(name.into()));
        let request = OffsetFetchRequest::default().with_groups(vec![group.with_topics(None)]);
        let mut group = eventually("the coordinator is ready", || {
            let group = client.call(&request).groups.remove(0);
            outcome(group.error_code, group).ok()
        });
        let mut found = Vec::from_iter(group.topics.remove(0).partitions.into_iter().map(|it| {
            let metadata = it.metadata.unwrap().to_string();
            (it.partition_index, it.committed_offset, it.committed_leader_epoch, metadata)
        }));
        found.sort();
        assert_eq!(found, [(0, 3, 0, "noted".into()), (1, 1, -1, String::new())], "{name}");
    }
    let listed = client.call(&ListGroupsRequest::default()).groups;
    assert_eq!(
        Vec::from_iter(listed.iter().map(|it| it.group_type.as_str())),
        ["classic", "consumer"]
    );
}

#[test]
fn aborted_transaction_stays_hidden_and_the_open_one_can_be_ended() {
    let rig = Rig::new();
    assert_warns(&rig.import(&[]), "\"orders-0: a transaction is open");
    let (_broker, mut client) = rig.start();
    let successor = requests::init_producer_id()
        .with_transactional_id(Some(TransactionalId("checkout".into())))
        .with_transaction_timeout_ms(60_000);
    eventually("the id has a new producer", || {
        outcome(client.call(&successor).error_code, ()).ok()
    });
    let orders = topic(&mut client, "orders");
    let mut aborted = Vec::new();
    // The first offset of each segment.
    for offset in [0, 4] {
        let fetch = requests::fetch(&orders, [(0, offset)]).with_isolation_level(1);
        let data = eventually("no transaction is open", || {
            client.fetch_partitions(&fetch).pop().filter(|it| it.last_stable_offset == 6)
        });
        aborted.extend(data.aborted_transactions.unwrap().iter().map(|it| it.first_offset));
    }
    aborted.dedup();
    assert_eq!(aborted, [2, 4]);
}

#[test]
fn epochs_and_producer_ids_start_above_those_in_the_metadata() {
    let rig = Rig::new();
    let report = rig.import(&[]);
    // Kafka's stop began an epoch, and it had taken one block of ids.
    assert_eq!(
        (&report["first_leader_epoch"], &report["first_producer_id"]),
        (&2.into(), &1000.into())
    );
    let (_broker, mut client) = rig.start();
    let (archive, producer) = (topic(&mut client, "archive"), client.new_producer());
    assert_eq!(producer, 1000);
    assert!(client.leader_epoch(&archive) >= 2);
    assert_eq!(client.produce(&archive, 0, sequenced(producer, 0, 0, &["archive 0 4"])), Ok(4));
    assert_eq!(read(&mut client, "archive", 0), numbered("archive 0", 0..5));
    let mut ended = client.call(&requests::end_of_epoch(&archive, 0, 0));
    assert_eq!(ended.topics.remove(0).partitions[0].end_offset, 4);
}

#[test]
fn epochs_and_producer_ids_start_above_those_in_the_records() {
    let (rig, id) = (Rig::new(), 5_000_000_000);
    let late =
        damaged(&sequenced(id, 0, 0, &["archive 0 4"]), at::BASE_OFFSET, &4i64.to_be_bytes());
    let late = damaged(&late, at::LEADER_EPOCH, &40i32.to_be_bytes());
    append(&segments(&rig.partition("archive-0"))[0], &late);
    rig.import(&[]);
    let (_broker, mut client) = rig.start();
    let archive = topic(&mut client, "archive");
    assert_eq!(client.new_producer(), id + 1);
    assert_eq!(
        client.produce(&archive, 0, sequenced(id, 0, 0, &["archive 0 4"])),
        Ok(4),
        "a retry"
    );
    assert_eq!(client.produce(&archive, 0, batch(&["new"])), Ok(5));
    let data = client.fetch(&archive, 0, 5).unwrap();
    assert!(batches::whole(&data)[0].header().leader_epoch().0 > 40);
}

#[test]
fn dry_run_gives_the_same_report_and_writes_nothing() {
    let rig = Rig::new();
    let foreseen = rig.import(&["--dry-run"]);
    assert!(!rig.data().exists());
    assert_eq!(rig.import(&[]), foreseen);
}

#[test]
fn report_lists_the_topics_and_says_how_to_start() {
    let (code, out, err) = Rig::new().run(&["--data-dir", "new data"]);
    assert_eq!(code, Some(0), "{err}");
    assert!(err.starts_with("copying __consumer_offsets-0: 0 B of "), "{err}");
    let row = out.lines().find(|it| it.starts_with("profiles ")).unwrap();
    assert!(row.ends_with("forever    yes"), "{out}");
    assert!(out.ends_with("tailrace serve --override node.id=7 --data-dir 'new data'\n"), "{out}");
}

#[test]
fn directory_that_the_metadata_does_not_know_is_named_and_left_out() {
    let rig = Rig::new();
    fs::create_dir(rig.kafka("a/stray-3")).unwrap();
    assert_warns(&rig.import(&[]), "\"kafka/a/stray-3: left out");
    assert!(!rig.data().join("stray-3").exists());
}
