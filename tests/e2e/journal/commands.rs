//! `tailrace log verify`, `dump` and `replay` on what a crash left.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tailrace_kit::Backend;

use super::{
    FIRST_SEGMENT, JOURNALED, Node, Written, assert_complete, damage_journal, log_command,
};
use crate::log_verify::fingerprint;

/// The exit status, and each batch's one value, with whether it came from a journal.
fn dump(path: &Path) -> (i32, Vec<(String, bool)>) {
    let ran = log_command(&["dump", "--json"], path);
    let batches = ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let brief = |it: Value| {
        (it["records"][0]["value"].as_str().unwrap().to_owned(), it["journal"].is_string())
    };
    (ran.code, batches.map(brief).collect())
}

/// `values`, of which the last `journaled` are from a journal.
fn marked(values: &[String], journaled: usize) -> Vec<(String, bool)> {
    values.iter().cloned().zip((0..).map(|index| index >= values.len() - journaled)).collect()
}

#[test]
fn verify_says_what_is_still_in_the_journal_and_changes_nothing() {
    let node = Node::new(Backend::Epoll, 1);
    let (Written { topic, values }, dir) = (node.crash(), &node.dirs[0]);
    let (partition, before) = (topic.directory(dir, 0), fingerprint(dir));
    let offsets =
        format!("offsets {} to {} are in", values[0].len() - JOURNALED, values[0].len() - 1);
    let paths = [(dir.clone(), 2), (partition.clone(), 1), (partition.join(FIRST_SEGMENT), 1)];
    for (path, logs) in &paths {
        let ran = log_command(&["verify"], path);
        let held = Vec::from_iter(ran.stdout.lines().filter(|it| it.contains("tailrace.journal.")));
        assert_eq!((ran.code, held.len()), (0, *logs), "{ran:?}");
        assert!(held.iter().any(|it| it.contains("-0: ") && it.contains(&offsets)), "{ran:?}");
        assert!(ran.stderr.contains(&format!("tailrace log replay {}`", dir.display())), "{ran:?}");
    }
    assert!(fingerprint(dir) == before, "verify changed the directory");

    damage_journal(dir, &topic, 0);
    for (path, _) in &paths {
        let ran = log_command(&["verify"], path);
        assert!(ran.code == 1 && ran.stderr.contains("--skip-damage"), "{ran:?}");
    }
}

#[test]
fn dump_gives_each_batch_once_from_the_segment_or_else_the_journal() {
    let node = Node::new(Backend::Epoll, 1);
    let (Written { topic, values }, dir) = (node.crash(), &node.dirs[0]);
    let partition = topic.directory(dir, 0);
    let (segment, before) = (partition.join(FIRST_SEGMENT), fingerprint(dir));
    assert_eq!(dump(&segment), (0, marked(&values[0], JOURNALED)));
    assert_eq!(dump(&partition), dump(&segment));
    let (code, mut all) = dump(dir);
    let mut journaled = Vec::from_iter(values.iter().flat_map(|it| marked(it, JOURNALED)));
    journaled.retain(|(_, is_journaled)| *is_journaled);
    all.sort();
    journaled.sort();
    assert_eq!((code, all), (0, journaled));
    assert!(fingerprint(dir) == before, "dump changed the directory");

    // As if the crash had come once the segment had all but a byte.
    let journals = Vec::from_iter(
        super::journals(dir).into_iter().map(|it| (fs::read(&it.path).unwrap(), it.path)),
    );
    assert_eq!(log_command(&["replay"], dir).code, 0);
    journals.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    assert_eq!(dump(&segment), (0, marked(&values[0], 0)));
    let file = fs::File::options().write(true).open(&segment).unwrap();
    file.set_len(file.metadata().unwrap().len() - 1).unwrap();
    assert_eq!(dump(&segment), (1, marked(&values[0], 1)));
}

#[test]
fn replay_completes_the_segments_but_not_under_a_running_broker() {
    let node = Node::new(Backend::Epoll, 1);
    let (written, dir) = (node.crash(), &node.dirs[0]);
    let ran = log_command(&["replay"], &written.topic.directory(dir, 0));
    assert!(ran.code == 1 && ran.stderr.contains("give its data directory"), "{ran:?}");

    let ran = log_command(&["replay"], dir);
    assert!(ran.code == 0 && ran.stdout.contains(" 2 logs"), "{ran:?}");
    assert_complete(dir, &written);
    assert!(log_command(&["replay"], dir).stdout.starts_with("0 journals"));

    let mut server = node.start(&[]);
    written.assert_kept(&mut server.client());
    let ran = log_command(&["replay", "--skip-damage"], dir);
    assert!(ran.code == 1 && ran.stderr.contains("stop its broker"), "{ran:?}");
    assert!(log_command(&["verify"], dir).stderr.contains("a broker is running"));
}
