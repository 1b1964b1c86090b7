use std::fs;

use tempfile::tempdir;

use super::identity::UNFINISHED_NAME;
use super::*;
use crate::tests::start_alone;

const NODE: NodeId = NodeId(1);

fn open_all(root: &Path, names: &[&str]) -> Result<DataDirs, DataDirError> {
    DataDirs::open(&names.iter().map(|name| root.join(name)).collect::<Vec<_>>(), NODE)
}

/// Starts as a broker would, and says which of the directories are in service.
async fn start(root: &Path, names: &[&str]) -> Vec<bool> {
    let mut dirs = open_all(root, names).unwrap();
    create_store(&dirs).await;
    dirs.record().unwrap();
    dirs.all().iter().map(|dir| dir.fault.is_none()).collect()
}

async fn create_store(dir: &DataDirs) {
    let store = dir.store_dir();
    let cluster = start_alone(&store, NODE, dir.directory_id(), dir.cluster_id()).await;
    cluster.unwrap().shutdown().await.unwrap();
}

fn assert_refused_untouched(path: &Path, node: NodeId, reason: &str) {
    let contents = || {
        let paths = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
        let mut files: Vec<_> = paths.map(|path| (fs::read(&path).ok(), path)).collect();
        files.sort();
        files
    };
    let before = contents();
    let message = DataDirs::open(&[path.to_owned()], node).unwrap_err().to_string();
    assert!(message.contains(reason) && message.contains(path.to_str().unwrap()), "{message}");
    assert_eq!(message.lines().count(), 1);
    assert_eq!(contents(), before);
}

#[test]
fn new_directory_keeps_its_identity() {
    let root = tempdir().unwrap();
    let ids = |name| {
        let dir = open_all(root.path(), &[name]).unwrap();
        (dir.cluster_id().to_owned(), dir.directory_id())
    };
    assert_eq!(ids("a/b/c"), ids("a/b/c"));
    assert_ne!(ids("a/b/c"), ids("d"));
}

#[test]
fn version_1_identity_is_read_among_strangers() {
    let root = tempdir().unwrap();
    fs::create_dir(root.path().join("lost+found")).unwrap();
    fs::write(root.path().join("notes.txt"), "kept").unwrap();
    let text = "format.version=1\nnode.id=1\ncluster.id=BAAAAAAAAAAAAAAAAAAAAA\n\
                    directory.id=AAAAAAAAAAAAAAAAAAAAAQ\nformed=false\n";
    fs::write(root.path().join(IDENTITY_NAME), text).unwrap();
    let dir = open_all(root.path(), &[""]).unwrap();
    assert_eq!((dir.cluster_id(), dir.directory_id().as_u128()), ("BAAAAAAAAAAAAAAAAAAAAA", 1));
    assert_eq!(fs::read(root.path().join("notes.txt")).unwrap(), b"kept");
}

#[test]
fn directory_is_locked_until_dropped() {
    let root = tempdir().unwrap();
    let held = open_all(root.path(), &[""]).unwrap();
    assert_refused_untouched(root.path(), NODE, "is locked");
    drop(held);
    open_all(root.path(), &[""]).unwrap();
}

#[test]
fn another_nodes_directory_is_refused() {
    let root = tempdir().unwrap();
    open_all(root.path(), &[""]).unwrap();
    assert_refused_untouched(root.path(), NodeId(2), "belongs to node 1, but node.id is 2");
}

#[test]
fn kafkas_newer_and_damaged_directories_are_refused() {
    for (name, text, reason) in [
        ("meta.properties", "version=1\n", "Apache Kafka"),
        ("__cluster_metadata-0", "", "Apache Kafka"),
        (IDENTITY_NAME, "format.version=4\n", "format version 4"),
        (IDENTITY_NAME, "format.version=1\nnode.id=1\ncluster.id=?\n", "cluster.id"),
        (IDENTITY_NAME, "", "damaged"),
    ] {
        let root = tempdir().unwrap();
        fs::write(root.path().join(name), text).unwrap();
        assert_refused_untouched(root.path(), NODE, reason);
    }
}

#[tokio::test]
async fn first_start_carries_on_after_a_crash_at_each_step() {
    let root = tempdir().unwrap();
    let open = || open_all(root.path(), &[""]).unwrap();
    fs::write(root.path().join(UNFINISHED_NAME), "format.ver").unwrap();
    assert!(open().record().is_err());
    create_store(&open()).await;
    let mut dir = open();
    create_store(&dir).await;
    dir.record().unwrap();
    drop(dir);
    assert!(open().home.identity.formed);
}

#[tokio::test]
async fn directory_that_lost_its_store_or_its_identity_is_refused() {
    for (lost, reason) in
        [("metadata/raft.redb", "lost its metadata store"), (IDENTITY_NAME, "restore that file")]
    {
        let root = tempdir().unwrap();
        let mut dir = open_all(root.path(), &[""]).unwrap();
        create_store(&dir).await;
        dir.record().unwrap();
        drop(dir);
        fs::remove_file(root.path().join(lost)).unwrap();
        assert_refused_untouched(root.path(), NODE, reason);
    }
}

#[tokio::test]
async fn lone_directory_stays_in_version_1_until_another_joins() {
    let root = tempdir().unwrap();
    let version = |name| {
        fs::read_to_string(root.path().join(name).join(IDENTITY_NAME)).unwrap()[..16].to_owned()
    };
    start(root.path(), &["a"]).await;
    assert_eq!(version("a"), "format.version=1");
    assert_eq!(start(root.path(), &["b", "a"]).await, [true, true]);
    assert_eq!([version("a"), version("b")], ["format.version=2"; 2]);
    assert!(!root.path().join("b/metadata").exists());
}

#[tokio::test]
async fn directory_is_in_version_3_for_as_long_as_it_may_hold_a_journal() {
    let root = tempdir().unwrap();
    let [a, b] = ["a", "b"].map(|name| root.path().join(name));
    let identity = |dir: &Path| fs::read_to_string(dir.join(IDENTITY_NAME)).unwrap();
    start(root.path(), &["a"]).await;
    let alone = identity(&a);
    allow_journals(&a).unwrap();
    assert_eq!(identity(&a), alone.replace("version=1", "version=3"));
    disallow_journals(&a).unwrap();
    assert_eq!(identity(&a), alone);

    // After a crash, a start that writes the identity anew comes before the journal's replay.
    allow_journals(&a).unwrap();
    fs::write(a.join("tailrace.journal.0"), "records").unwrap();
    start(root.path(), &["a", "b"]).await;
    allow_journals(&b).unwrap();
    let versions = || [&a, &b].map(|dir| identity(dir)[..16].to_owned());
    [&a, &b].into_iter().for_each(|dir| disallow_journals(dir).unwrap());
    assert_eq!(versions(), ["format.version=3", "format.version=2"]);
    fs::rename(a.join("tailrace.journal.0"), a.join("tailrace.replay-due.0")).unwrap();
    disallow_journals(&a).unwrap();
    assert_eq!(versions()[0], "format.version=3");
    fs::remove_file(a.join("tailrace.replay-due.0")).unwrap();
    disallow_journals(&a).unwrap();
    assert_eq!(versions(), ["format.version=2"; 2]);
}

#[test]
fn version_is_found_in_an_identity_that_was_edited() {
    let root = tempdir().unwrap();
    let text = "# format.version=1\r\nnode.id=1\r\nformat.version=1\r\nformed=false\r\n\
                cluster.id=BAAAAAAAAAAAAAAAAAAAAA\r\ndirectory.id=AAAAAAAAAAAAAAAAAAAAAQ\r\n";
    let path = root.path().join(IDENTITY_NAME);
    fs::write(&path, text).unwrap();
    allow_journals(root.path()).unwrap();
    let expected = text.replace("\nformat.version=1", "\nformat.version=3");
    assert_eq!(fs::read_to_string(path).unwrap(), expected);
}

#[tokio::test]
async fn directory_that_is_gone_emptied_or_damaged_is_offline_and_untouched() {
    let root = tempdir().unwrap();
    let (b, both) = (root.path().join("b"), ["a", "b"]);
    start(root.path(), &both).await;
    fs::rename(&b, root.path().join("moved")).unwrap();
    assert_eq!(start(root.path(), &both).await, [true, false]);
    assert!(!b.exists());
    fs::create_dir(&b).unwrap();
    assert_eq!(start(root.path(), &both).await, [true, false]);
    assert_eq!(fs::read_dir(&b).unwrap().count(), 0);
    fs::write(b.join(IDENTITY_NAME), "?").unwrap();
    assert_eq!(start(root.path(), &both).await, [true, false]);
    // Leaving it out of log.dirs does not say that its records may go.
    assert_eq!(start(root.path(), &["a"]).await, [true, false]);
    assert_eq!(start(root.path(), &["a", "moved"]).await, [true, true]);
}

#[tokio::test]
async fn no_second_store_is_made_while_the_first_may_be_out_of_reach() {
    let root = tempdir().unwrap();
    start(root.path(), &["a", "b"]).await;
    fs::rename(root.path().join("a"), root.path().join("moved")).unwrap();
    let refusal = |names| open_all(root.path(), names).unwrap_err().to_string();
    assert!(refusal(&["a", "b"]).contains("metadata store"));
    fs::write(root.path().join("file"), "").unwrap();
    assert!(refusal(&["a", "file"]).contains("file cannot be"));
    assert!(!root.path().join("a").exists());
}

#[tokio::test]
async fn directories_of_another_broker_and_copies_are_refused() {
    let root = tempdir().unwrap();
    start(root.path(), &["a", "b"]).await;
    start(root.path(), &["c", "d"]).await;
    fs::create_dir(root.path().join("copy")).unwrap();
    fs::copy(
        root.path().join("b").join(IDENTITY_NAME),
        root.path().join("copy").join(IDENTITY_NAME),
    )
    .unwrap();
    let refusal = |names| open_all(root.path(), names).unwrap_err().to_string();
    assert!(refusal(&["a", "c"]).contains("another broker"));
    assert!(refusal(&["a", "d"]).contains("another broker"));
    assert!(refusal(&["a", "b", "copy"]).contains("is a copy of"));
}
