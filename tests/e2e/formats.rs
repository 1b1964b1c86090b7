//! A data directory of each format version opens, whole. The directories are never regenerated.

use std::path::{Path, PathBuf};
use std::process::Command;

use kafka_protocol::ResponseError;
use tailrace_kit::batches::{batch, of_size};
use tailrace_kit::{Client, Topic, requests, tailrace};
use tailrace_server::Broker;
use tempfile::TempDir;

use crate::link::rig::Operator;
use crate::transactions::reader::position;

pub fn copy_of(name: &str) -> (TempDir, PathBuf) {
    let scratch = tempfile::tempdir().unwrap();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("data").join(name);
    let dir = scratch.path().join("data");
    assert!(Command::new("cp").arg("-r").args([&stored, &dir]).status().unwrap().success());
    (scratch, dir)
}

/// The topic that each directory has.
pub fn events(client: &mut Client) -> Topic {
    let name = requests::name("events");
    Topic { id: client.describe(&name).unwrap().topic_id, name }
}

/// It was stopped cleanly once, and then killed with one record past its checkpoint.
#[test]
fn version_1_opens_with_its_records_settings_and_producer_ids() {
    let (_scratch, dir) = copy_of("version-1");
    let broker = Broker::builder().data_dir(&dir).listen("127.0.0.1:0").start().unwrap();
    let mut client = Client::connect(&broker.bootstrap_servers());
    let topic = events(&mut client);

    let mut expected: Vec<_> = (1..=6).map(|number| format!("synced {number}")).collect();
    expected.push("past the checkpoint".into());
    assert_eq!(client.read_all(&topic, 0), expected);
    assert_eq!(client.read_all(&topic, 1), ["other"]);
    assert_eq!(client.leader_epoch(&topic), 2);
    assert!(client.new_producer() > 1000, "a producer id in the log was given out again");
    assert_eq!(client.produce(&topic, 0, of_size(5001)), Err(ResponseError::MessageTooLarge));
    assert_eq!(client.produce(&topic, 0, batch(&["new"])), Ok(7));
    broker.shutdown().unwrap();
}

/// The only voter of a cluster wrote it, with the controller's decisions and an ACL in its metadata.
#[test]
fn voters_directory_opens_with_its_records_and_acls() {
    let (_scratch, dir) = copy_of("voter-1");
    let broker = (Broker::builder().data_dir(&dir).listen("127.0.0.1:0"))
        .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .set("super.users", "User:ANONYMOUS");
    let broker = broker.start().unwrap();
    let mut client = Client::connect(&broker.bootstrap_servers());
    let topic = events(&mut client);

    assert_eq!(client.read_all(&topic, 0), ["stored"]);
    // One epoch began with the hand-over at its stop, and one with this start.
    assert_eq!(client.leader_epoch(&topic), 2);
    assert_eq!(crate::acls::rig::count(&mut client), 1);
    broker.shutdown().unwrap();
}

/// It was killed with the first record of partition 0 in its segment, and the others only in a journal.
/// Most of the zeros at the end of that file were cut off.
#[test]
fn version_3_opens_with_the_records_of_its_journal() {
    let (_scratch, dir) = copy_of("version-3");
    for partition in ["events-0", "events-1"] {
        let segment = std::fs::read(dir.join(partition).join("00000000000000000000.log"));
        assert!(!String::from_utf8_lossy(&segment.unwrap()).contains("journaled"));
    }
    let broker = Broker::builder().data_dir(&dir).listen("127.0.0.1:0").start().unwrap();
    let mut client = Client::connect(&broker.bootstrap_servers());
    let topic = events(&mut client);

    assert_eq!(client.read_all(&topic, 0), ["in the segment", "journaled 1", "journaled 2"]);
    assert_eq!(client.read_all(&topic, 1), ["journaled other"]);
    assert_eq!(client.produce(&topic, 0, batch(&["new"])), Ok(3));
    broker.shutdown().unwrap();
}

/// It was stopped cleanly.
#[test]
fn manifest_1_is_held_against_the_files() {
    for lacks_segment in [false, true] {
        let (_scratch, dir) = copy_of("manifest-1");
        let verified = tailrace().args(["log", "verify"]).arg(dir.join("events-0")).output();
        assert!(verified.unwrap().status.success());
        if lacks_segment {
            std::fs::remove_file(dir.join("events-0/00000000000000000000.log")).unwrap();
        }
        let broker = Broker::builder().data_dir(&dir).listen("127.0.0.1:0").start().unwrap();
        let mut client = Client::connect(&broker.bootstrap_servers());
        let topic = events(&mut client);
        match lacks_segment {
            true => {
                assert_eq!(client.fetch(&topic, 0, 0).err(), Some(ResponseError::CorruptMessage))
            }
            false => assert_eq!(client.read_all(&topic, 0), ["first", "second"]),
        }
        assert_eq!(client.produce(&topic, 0, batch(&["new"])), Ok(2));
        broker.shutdown().unwrap();
    }
}

/// Its link was turned round, and then paused.
#[test]
fn link_1_opens_with_its_links_and_what_they_brought() {
    let (_scratch, dir) = copy_of("link-1");
    let broker = (Broker::builder().data_dir(&dir).listen("127.0.0.1:0"))
        .set("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
        .set("super.users", "User:ANONYMOUS");
    let broker = broker.start().unwrap();
    let mut client = Client::connect(&broker.bootstrap_servers());
    let topic = events(&mut client);

    assert_eq!(client.read_all(&topic, 0), ["shared", "after"]);
    assert_eq!(client.produce(&topic, 0, batch(&["new"])), Err(ResponseError::PolicyViolation));
    assert_eq!(crate::acls::rig::count(&mut client), 1);
    let links = Operator(broker.bootstrap_servers()).json("link list");
    assert_eq!((&links[0]["state"], &links[0]["linked_topics"]), (&"paused".into(), &1.into()));
    assert_eq!(position(&mut client, &requests::name("readers").0.into(), &topic, false), Ok(2));
    broker.shutdown().unwrap();
}
