//! A start replays the journals, and a clean stop leaves none.

use std::fs;

use kafka_protocol::ResponseError::KafkaStorageError;
use tailrace_kit::{Backend, on_both_backends};
use tailrace_runtime::choose_cores;

use super::{Node, Written, assert_complete, damage_journal, journals, log_command};
use crate::log_verify::fingerprint;

on_both_backends!(
    start_replays_the_journals_of_any_number_of_shards,
    clean_stop_leaves_complete_segments_and_no_journal,
);

fn start_replays_the_journals_of_any_number_of_shards(backend: Backend) {
    let node = Node::new(backend, 1);
    let mut written = node.crash();

    let mut server = node.start(&[&format!("tailrace.cores={}", choose_cores(None).unwrap()[0])]);
    written.assert_kept(&mut server.client());
    node.crash_again(server, &mut written);
    assert_eq!(journals(&node.dirs[0]).len(), 1);

    let mut server = node.start(&[]);
    written.assert_kept(&mut server.client());
    server.stop();
    assert_complete(&node.dirs[0], &written);
}

fn clean_stop_leaves_complete_segments_and_no_journal(backend: Backend) {
    let node = Node::new(backend, 1);
    let mut server = node.start(&[]);
    let mut written = Written::new(&mut server.client(), &[]);
    written.append_to_journals(&mut server.client(), server.http_address());
    server.stop();
    assert_complete(&node.dirs[0], &written);
}

#[test]
fn buffered_broker_replays_what_a_synced_one_left() {
    let node = Node::new(Backend::Epoll, 1);
    let written = node.crash();
    written.assert_kept(&mut node.start(&["tailrace.durability=buffered"]).client());
}

#[test]
fn partition_that_was_moved_after_a_crash_gets_its_records() {
    let node = Node::new(Backend::Epoll, 2);
    let written = node.crash();
    let [to, from] = [0, 1].map(|dir| written.topic.directory(&node.dirs[dir], 1));
    fs::rename(from, to).unwrap();

    let ran = log_command(&["replay"], &node.dirs[1]);
    assert!(ran.code == 1 && ran.stderr.contains("start the broker"), "{ran:?}");
    written.assert_kept(&mut node.start(&[]).client());
}

#[test]
fn damaged_journal_stops_a_broker_with_one_directory_until_it_is_given_up() {
    let node = Node::new(Backend::Epoll, 1);
    let (mut written, dir) = (node.crash(), &node.dirs[0]);
    let damaged = damage_journal(dir, &written.topic, 0);
    let files = || {
        let mut files = fingerprint(dir);
        files.retain(|path, _| path.to_str().unwrap().contains("tailrace.journal"));
        (files, fingerprint(&written.topic.directory(dir, 0)))
    };
    let before = files();

    let mut server = node.start(&[]);
    assert_eq!(server.wait().code(), Some(1));
    let way_out = format!("`tailrace log replay {} --skip-damage`", dir.display());
    assert!(server.stderr().contains(&way_out), "{}", server.stderr());
    let ran = log_command(&["replay"], dir);
    assert!(ran.code == 1 && ran.stderr.contains("--skip-damage"), "{ran:?}");
    assert!(files() == before, "a refusal changed the files");

    let ran = log_command(&["replay", "--skip-damage"], dir);
    assert!(
        ran.code == 0 && ran.stderr.contains(&format!("so offsets {} to", damaged + 1)),
        "{ran:?}"
    );
    written.values[0].truncate(damaged);
    written.assert_kept(&mut node.start(&[]).client());
}

#[test]
fn damaged_journal_takes_only_its_own_directory_offline() {
    let node = Node::new(Backend::Epoll, 2);
    let written = node.crash();
    damage_journal(&node.dirs[1], &written.topic, 1);

    let mut server = node.start(&[]);
    let mut client = server.client();
    assert_eq!(client.read_all(&written.topic, 0), written.values[0]);
    assert_eq!(client.fetch(&written.topic, 1, 0).err(), Some(KafkaStorageError));
    let way_out = format!("`tailrace log replay {} --skip-damage`", node.dirs[1].display());
    assert!(server.stderr().contains(&way_out), "{}", server.stderr());
    server.stop();
    assert!(!journals(&node.dirs[1]).is_empty());
    assert!(!written.topic.directory(&node.dirs[0], 1).exists());
}
