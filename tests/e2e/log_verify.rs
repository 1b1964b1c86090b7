//! `tailrace log verify` finds damage, and never writes.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tailrace_kit::batches::of_size;
use tailrace_kit::{Backend, Server, serve, tailrace};
use tempfile::TempDir;

/// The data directory of a stopped broker, and its one partition, which has three segments.
fn written() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let mut server = Server::spawn(&mut serve(directory.path(), Backend::Epoll));
    let mut client = server.client();
    let topic = client.create_topic(1, &[("segment.bytes", "1048576")]);
    for _ in 0..25 {
        client.produce(&topic, 0, of_size(100_000)).unwrap();
    }
    server.stop();
    let partition = topic.directory(directory.path(), 0);
    (directory, partition)
}

/// When each file and directory was last changed, and each file's CRC.
pub fn fingerprint(path: &Path) -> BTreeMap<PathBuf, (SystemTime, u32)> {
    let modified = path.metadata().unwrap().modified().unwrap();
    if path.is_file() {
        return BTreeMap::from([(
            path.into(),
            (modified, crc32c::crc32c(&fs::read(path).unwrap())),
        )]);
    }
    let children =
        fs::read_dir(path).unwrap().flat_map(|entry| fingerprint(&entry.unwrap().path()));
    children.chain([(path.into(), (modified, 0))]).collect()
}

/// Ok if the directory is sound, or else what was printed.
fn verify(directory: &Path) -> Result<(), String> {
    let before = fingerprint(directory);
    let output = tailrace().args(["log", "verify"]).arg(directory).output().unwrap();
    assert!(fingerprint(directory) == before, "verify changed the directory");
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(matches!(output.status.code(), Some(0..=2)), "{printed}");
    if output.status.success() { Ok(()) } else { Err(printed) }
}

#[test]
fn damage_fails_and_names_the_file() {
    type Damage = fn(&mut Vec<u8>);
    let (directory, partition) = written();
    let cases: [(&str, &str, Damage); 8] = [
        ("a flipped value", "00000000000000000000.log", |bytes| bytes[150_000] ^= 1),
        ("a flipped last byte", "00000000000000000020.log", |bytes| bytes[499_999] ^= 1),
        ("an offset out of order", "00000000000000000010.log", |bytes| bytes[100_007] = 3),
        ("a huge length", "00000000000000000010.log", |bytes| bytes[8] = 0x7f),
        ("a cut batch", "00000000000000000000.log", |bytes| bytes.truncate(999_999)),
        ("a position inside a batch", "00000000000000000000.index", |bytes| bytes[7] ^= 1),
        ("a wrong offset", "00000000000000000010.index", |bytes| bytes[3] ^= 0x40),
        ("a wrong time", "00000000000000000000.timeindex", |bytes| bytes[3] ^= 1),
    ];
    for (fault, name, damage) in cases {
        let sound = fs::read(partition.join(name)).unwrap();
        let mut bytes = sound.clone();
        damage(&mut bytes);
        fs::write(partition.join(name), bytes).unwrap();
        for root in [directory.path(), &partition] {
            let printed = verify(root).expect_err(fault);
            assert!(printed.contains(name), "{fault}: {printed}");
        }
        fs::write(partition.join(name), sound).unwrap();
        assert_eq!(verify(directory.path()), Ok(()));
    }
}

#[test]
fn missing_index_is_not_rebuilt() {
    let (directory, partition) = written();
    let index = partition.join("00000000000000000000.index");
    fs::remove_file(&index).unwrap();
    assert_eq!(verify(directory.path()), Ok(()));
    assert!(!index.exists());
}

#[test]
fn missing_directory_fails_and_is_not_created() {
    let directory = tempfile::tempdir().unwrap();
    let missing = directory.path().join("missing");
    let output = tailrace().args(["log", "verify"]).arg(&missing).output().unwrap();
    assert!(!output.status.success() && !missing.exists());
    assert!(String::from_utf8_lossy(&output.stderr).contains(missing.to_str().unwrap()));
}
