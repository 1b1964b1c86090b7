//! The engine as a library is durable by default, on a real filesystem and both back ends.

use std::fs;
use std::path::Path;

use futures_executor::block_on;
use futures_util::future::join_all;
use tailrace_engine::format::journal::inspect;
use tailrace_engine::format::verify;
use tailrace_engine::{Backend, Engine, Error, Log, LogConfig, Offset};
use tailrace_runtime::Disk;

use super::shard::{Files, batch, files_under, identify};

const LOGS: usize = 4;

async fn open_logs(engine: &Engine, root: &Path) -> Vec<Log> {
    let open =
        |number| engine.open_log(root.join(format!("logs/log-{number}")), LogConfig::default());
    join_all((0..LOGS).map(open)).await.into_iter().map(Result::unwrap).collect()
}

async fn append_to_all(logs: &[Log]) {
    for log in logs {
        let end = log.offsets().await.unwrap().end;
        log.append(batch(end.0 as u64, 500)).await.unwrap();
    }
}

/// Leaves `root` as a power cut would that took all which the segments had not synced. Returns how
/// many records each log had acknowledged.
fn crash(backend: Backend, root: &Path, journal_dir: &Path) -> usize {
    let disk = Disk::real(&[]);
    let engine = Engine::builder().backend(backend).journal_dir(journal_dir).start().unwrap();
    let (files, count) = block_on(async {
        let logs = open_logs(&engine, root).await;
        let journaled =
            || inspect(&disk, journal_dir).unwrap().iter().map(|it| it.logs.len()).sum::<usize>();
        while journaled() < LOGS {
            append_to_all(&logs).await;
        }
        join_all(logs.iter().map(Log::flush)).await.into_iter().for_each(Result::unwrap);
        let mut files: Files = files_under(&disk, root);
        for _ in 0..10 {
            append_to_all(&logs).await;
        }
        for path in inspect(&disk, journal_dir).unwrap().into_iter().map(|it| it.path) {
            files.insert(path.clone(), fs::read(path).unwrap());
        }
        (files, logs[0].offsets().await.unwrap().end.0 as usize)
    });
    engine.shutdown().unwrap();
    for path in files_under(&disk, root).keys() {
        fs::remove_file(path).unwrap();
    }
    files.iter().for_each(|(path, content)| fs::write(path, content).unwrap());
    assert_eq!(verify(&disk, root).unwrap().records as usize, LOGS * (count - 10));
    count
}

#[test]
fn crashed_logs_lose_nothing_whichever_journal_the_next_engine_has() {
    for (backend, before, after) in [
        (Backend::Auto, "logs", Some("logs")),
        (Backend::Epoll, "journal", Some("journal")),
        (Backend::Auto, "journal", Some("another")),
        (Backend::Auto, "journal", None),
        (Backend::Epoll, "logs", None),
    ] {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path();
        let count = crash(backend, root, &root.join(before));
        let builder = Engine::builder().backend(backend);
        let builder = after.into_iter().fold(builder, |it, name| it.journal_dir(root.join(name)));
        let engine = builder.start().unwrap();
        block_on(async {
            let logs = open_logs(&engine, root).await;
            append_to_all(&logs).await;
            for log in logs {
                let (records, _) = identify(&log.read(Offset(0), 64 << 20).await.unwrap());
                assert!(records.into_values().eq(0..=count as u64), "{before}, then {after:?}");
            }
        });
        engine.shutdown().unwrap();
        let verified = verify(&Disk::real(&[]), root).unwrap();
        assert!(verified.journaled.is_empty() && verified.problems.is_empty(), "{verified:?}");
        assert_eq!(verified.records as usize, LOGS * (count + 1));
    }
}

#[test]
fn engine_with_no_journal_syncs_each_append() {
    for backend in [Backend::Auto, Backend::Epoll] {
        let dir = tempfile::tempdir().unwrap();
        let engine = Engine::builder().backend(backend).start().unwrap();
        block_on(async {
            let log =
                engine.open_log(dir.path().join("log-0"), LogConfig::default()).await.unwrap();
            for number in 1..=5 {
                log.append(batch(number, 100)).await.unwrap();
                let syncs = log.on_shard(async |log| log.context().counters().syncs.get());
                assert_eq!(syncs.await.unwrap(), number);
            }
        });
        assert!(inspect(&Disk::real(&[]), dir.path()).unwrap().is_empty());
    }
}

#[test]
fn two_engines_cannot_share_a_journal_directory() {
    let dir = tempfile::tempdir().unwrap();
    let start = || Engine::builder().journal_dir(dir.path()).start();
    let first = start().unwrap();
    assert!(matches!(start(), Err(Error::InUse(_))));
    first.shutdown().unwrap();
    start().unwrap();
}
