//! The journal as an operator meets it: what a crash leaves, what the settings choose, and its faults.

mod commands;
mod faults;
mod reading;
mod restarts;
mod settings;

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use tailrace_engine::format::journal::{Contents, inspect};
use tailrace_kit::batches::batch;
use tailrace_kit::http::Metrics;
use tailrace_kit::{Backend, Client, Server, Topic, eventually, tailrace};
use tailrace_runtime::Disk;
use tempfile::TempDir;

const PARTITIONS: i32 = 2;
const FIRST_SEGMENT: &str = "00000000000000000000.log";

/// How many records of each partition only a journal has, after a crash.
const JOURNALED: usize = 10;

fn journal_appends(http: SocketAddr) -> f64 {
    Metrics::scrape(http).sum("tailrace_journal_appends_total", &[])
}

/// Calls `append` until one goes to a journal, which is made only once it is wanted.
fn await_journal(http: SocketAddr, mut append: impl FnMut()) {
    let before = journal_appends(http);
    eventually("an append goes to the journal", || {
        append();
        (journal_appends(http) > before).then_some(())
    });
}

fn journals(dir: &Path) -> Vec<Contents> {
    inspect(&Disk::real(&[]), dir).unwrap()
}

/// A topic, and what each of its partitions has acknowledged.
struct Written {
    topic: Topic,
    values: [Vec<String>; PARTITIONS as usize],
}

impl Written {
    fn new(client: &mut Client, settings: &[(&str, &str)]) -> Written {
        Written { topic: client.create_topic(PARTITIONS, settings), values: Default::default() }
    }

    fn append(&mut self, client: &mut Client, partition: i32) {
        let values = &mut self.values[partition as usize];
        let value = format!("record {} of {partition}", values.len());
        let offset = client.produce(&self.topic, partition, batch(&[&value]));
        assert_eq!(offset, Ok(values.len() as i64));
        values.push(value);
    }

    fn append_to_journals(&mut self, client: &mut Client, http: SocketAddr) {
        for partition in 0..PARTITIONS {
            await_journal(http, || self.append(client, partition));
            (1..JOURNALED).for_each(|_| self.append(client, partition));
        }
    }

    #[track_caller]
    fn assert_kept(&self, client: &mut Client) {
        for (partition, values) in (0..).zip(&self.values) {
            assert_eq!(&client.read_all(&self.topic, partition), values);
        }
    }
}

/// A broker's data directories.
struct Node {
    backend: Backend,
    dirs: Vec<PathBuf>,
    _root: TempDir,
}

impl Node {
    fn new(backend: Backend, dir_count: usize) -> Node {
        let root = tempfile::tempdir().unwrap();
        let dirs = (0..dir_count).map(|index| root.path().join(format!("dir{index}"))).collect();
        Node { backend, dirs, _root: root }
    }

    fn start(&self, settings: &[&str]) -> Server {
        let dirs = Vec::from_iter(self.dirs.iter().map(|dir| dir.to_str().unwrap()));
        let own = [
            &format!("log.dirs={}", dirs.join(",")),
            &format!("tailrace.io.backend={}", self.backend.name()),
            "tailrace.http.listener=127.0.0.1:0",
        ];
        let overrides = own.iter().chain(settings).map(|it| format!("--override={it}"));
        Server::spawn(tailrace().args(["serve", "--listen", "127.0.0.1:0"]).args(overrides))
    }

    /// Writes to a new topic, and crashes.
    fn crash(&self) -> Written {
        let mut server = self.start(&[]);
        let mut written = Written::new(&mut server.client(), &[]);
        self.crash_again(server, &mut written);
        written
    }

    /// Kills the broker after some writes, and takes from the segments all that a power cut might.
    fn crash_again(&self, mut server: Server, written: &mut Written) {
        written.append_to_journals(&mut server.client(), server.http_address());
        server.kill();
        let logs = self.dirs.iter().flat_map(|dir| journals(dir)).flat_map(|it| it.logs);
        let logs = Vec::from_iter(logs);
        assert_eq!(logs.len(), PARTITIONS as usize);
        for log in logs {
            assert_eq!(log.writes.len(), JOURNALED);
            let segment = File::options().write(true).open(log.dir.join(FIRST_SEGMENT)).unwrap();
            segment.set_len(log.writes[0].position).unwrap();
        }
    }
}

/// Spoils the fourth of a partition's records in its journal, and returns that record's offset.
fn damage_journal(dir: &Path, topic: &Topic, partition: i32) -> usize {
    let damage = |journal: Contents| {
        let log = journal.logs.iter().find(|log| log.dir == topic.directory(dir, partition))?;
        let file = File::options().write(true).open(&journal.path).unwrap();
        file.write_all_at(b"damage", log.writes[3].stored_at.start).unwrap();
        Some(log.writes[3].offsets.start.0 as usize)
    };
    journals(dir).into_iter().find_map(damage).expect("a journal holds the partition")
}

/// What `tailrace log` printed.
#[derive(Debug)]
struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

fn log_command(arguments: &[&str], path: &Path) -> Ran {
    let output = tailrace().arg("log").args(arguments).arg(path).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Ran { code: output.status.code().unwrap(), stdout, stderr }
}

/// Requires that no journal is left in `dir`, and that its segments hold all that was written.
#[track_caller]
fn assert_complete(dir: &Path, written: &Written) {
    assert!(journals(dir).is_empty());
    let (ran, records) = (log_command(&["verify"], dir), written.values.concat().len());
    assert!(ran.stdout.contains(&format!(" {records} records")), "{ran:?}");
    assert_eq!((ran.code, &*ran.stderr), (0, ""));
}
