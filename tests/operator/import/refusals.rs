//! Sources and targets that an import will not take.

use std::fs::{self, File};

use rustix::fs::{FlockOperation, fcntl_lock};

use super::rig::*;

#[test]
fn running_kafka_is_refused() {
    let rig = Rig::new();
    // As the JVM locks it.
    let lock = File::create(rig.kafka("b/.lock")).unwrap();
    fcntl_lock(&lock, FlockOperation::LockExclusive).unwrap();
    // Not through the rig, which would release the lock by reading the file.
    let output = rig.command(&[]).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(said, "error: Kafka is still running in kafka/b; stop it first\n");
    assert!(!output.status.success() && !rig.data().exists());
    drop(lock);
    rig.import(&[]);
}

#[test]
fn every_directory_of_the_node_must_be_given() {
    let mut rig = Rig::new();
    for (from, reason) in [
        (&["a", "b"][..], "no directory holds __cluster_metadata-0"),
        (&["a", "metadata"], "is in none of the directories"),
        (&["a", "b", "metadata", "secured"], "more than one directory holds"),
        (&["."], "has no meta.properties"),
        (&["absent"], "cannot open kafka/absent"),
    ] {
        rig.from = from.into();
        rig.refuses(&[], reason);
    }
}

#[test]
fn directory_or_file_of_another_node_is_refused() {
    let rig = Rig::new();
    fs::write(rig.kafka("server.properties"), "node.id=8").unwrap();
    rig.refuses(&CONFIG, "is for node 8, but the data is node 7's");
    rig.add_to_config("\nlog.retention.hours=long");
    rig.refuses(&CONFIG, "server.properties:2: log.retention.hours must be");
    let identity = rig.kafka("b/meta.properties");
    fs::write(&identity, fs::read_to_string(&identity).unwrap().replace("id=7\n", "id=8\n"))
        .unwrap();
    rig.refuses(&[], "belong to different Kafka nodes");
    fs::write(&identity, "version=0\nbroker.id=7\n").unwrap();
    rig.refuses(&[], "ZooKeeper");
}

#[test]
fn node_of_a_cluster_is_refused() {
    let (rig, [register, unregister], other) = (Rig::new(), [0, 1], 8i32.to_be_bytes());
    rig.add_metadata(register, &[&other]);
    rig.refuses(&[], "node 7 is one of a cluster, whose other nodes are 8");
    rig.add_metadata(unregister, &[&other, &[0; 8]]);
    rig.import(&["--dry-run"]);
}

#[test]
fn metadata_that_cannot_be_read_whole_is_refused() {
    type Harm = fn(&Rig);
    fn log(rig: &Rig) -> std::path::PathBuf {
        segments(&rig.kafka(METADATA_LOG)).remove(0)
    }
    fn snapshot(rig: &Rig) -> std::path::PathBuf {
        files(&rig.kafka(METADATA_LOG), "checkpoint").pop().unwrap()
    }
    let harms: [(Harm, &str); 6] = [
        (|rig| rig.add_metadata(99, &[]), "it has type 99"),
        (|rig| flip_last_byte(&log(rig)), ".log is damaged at byte"),
        (|rig| fs::remove_file(log(rig)).unwrap(), "has no segment"),
        (|rig| flip_last_byte(&snapshot(rig)), ".checkpoint is damaged at byte"),
        (|rig| edit(&snapshot(rig), Vec::clear), "has lost its end"),
        (
            |rig| {
                fs::rename(log(rig), log(rig).with_file_name(format!("{:020}.log", 9000))).unwrap()
            },
            "up to 9000 are missing",
        ),
    ];
    for (harm, reason) in harms {
        let rig = Rig::new();
        harm(&rig);
        rig.refuses(&[], reason);
    }
}

#[test]
fn snapshots_and_the_log_give_the_same_metadata() {
    let rig = Rig::new();
    let (expected, snapshots) =
        (rig.import(&["--dry-run"]), files(&rig.kafka(METADATA_LOG), "checkpoint"));
    assert!(snapshots.len() > 1);
    for snapshot in snapshots.iter().rev() {
        fs::remove_file(snapshot).unwrap();
        assert_eq!(rig.import(&["--dry-run"]), expected);
    }
}

#[test]
fn damage_after_a_clean_stop_is_refused() {
    let rig = Rig::new();
    flip_last_byte(&segments(&rig.partition("orders-0")).pop().unwrap());
    rig.refuses(&[], "orders-0/00000000000000000004.log is damaged at byte 0");
    fs::write(rig.kafka("a/log-start-offset-checkpoint"), "0\n2\naudit 0 2\n").unwrap();
    rig.refuses(&[], "log-start-offset-checkpoint is damaged");
}

#[test]
fn target_must_be_empty_and_outside_the_source() {
    let rig = Rig::new();
    rig.refuses(&["--data-dir", "kafka/a"], "is within Kafka's kafka/a");
    rig.refuses(&["--data-dir", "kafka/b/new/deeper"], "is within Kafka's kafka/b");
    rig.refuses(&["--data-dir", "new/../kafka/b/new"], "does not exist");
    fs::create_dir_all(rig.data().join("lost+found")).unwrap();
    fs::create_dir(rig.data().join("archive-0")).unwrap();
    rig.refuses(&[], "data is not empty: it holds archive-0");

    fs::remove_dir(rig.data().join("archive-0")).unwrap();
    rig.import(&[]);
    rig.refuses(&[], "data is not empty");
    let _running = rig.start();
    assert!(rig.run(&[]).2.contains("data is in use by a broker"));
}
