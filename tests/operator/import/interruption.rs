//! An import that does not get to its end.

use std::fs::{self, File};
use std::path::PathBuf;

use rustix::fs::{CWD, Mode, mkfifoat};
use tailrace_kit::{Server, eventually};

use super::rig::*;

/// An import that has copied most partitions, and waits to open the FIFO that is returned.
fn stalled(rig: &Rig) -> (Server, PathBuf) {
    let index = files(&rig.partition("profiles-0"), "index").remove(0);
    fs::remove_file(&index).unwrap();
    mkfifoat(CWD, &index, Mode::RWXU).unwrap();
    let import = Server::spawn(&mut rig.command(&[]));
    let reached = rig.data().join("tailrace.importing/profiles-0");
    eventually("the import gets there", || reached.exists().then_some(()));
    (import, index)
}

#[test]
fn killed_import_starts_no_broker_and_can_be_run_again() {
    let rig = Rig::new();
    let (mut import, fifo) = stalled(&rig);
    assert!(rig.run(&[]).2.contains("is in use by a broker or another import"));
    import.kill();
    fs::remove_file(fifo).unwrap();
    let refusal = rig.builder().listen("127.0.0.1:0").start().err().unwrap().to_string();
    assert!(refusal.contains("holds an import that did not finish"), "{refusal}");

    fs::write(rig.data().join("notes"), "not the import's").unwrap();
    rig.refuses(&[], "it holds notes");
    fs::remove_file(rig.data().join("notes")).unwrap();
    rig.import(&[]);
    // As if it had been killed just before its last step.
    fs::create_dir(rig.data().join("tailrace.importing")).unwrap();
    rig.import(&[]);
    let (_broker, mut client) = rig.start();
    assert_eq!(read(&mut client, "profiles", 0), numbered("profile", 4..7));
}

#[test]
fn kafka_that_starts_meanwhile_fails_the_import() {
    let rig = Rig::new();
    let (mut import, fifo) = stalled(&rig);
    File::create(rig.kafka("a/.lock")).unwrap();
    File::options().write(true).open(fifo).unwrap();
    assert_eq!(import.wait().code(), Some(1));
    assert!(import.stderr().contains("Kafka's files changed during the import"));
    assert!(tree(&rig.data()).is_empty());
}
