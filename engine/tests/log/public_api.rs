//! The engine as a library, on a real filesystem and both back ends.

use futures_executor::block_on;
use futures_util::future::{join, join_all};
use tailrace_engine::local::{Commit, ShardLog};
use tailrace_engine::{Backend, BatchError, Engine, Error, LeaderEpoch, LogConfig, Offset};

use crate::rig::{RECORDS_PER_BATCH, identify, nth_batch, small_segments, valid};

#[test]
fn records_are_there_after_a_restart() {
    for backend in [Backend::Auto, Backend::Epoll] {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path().join("made/on/demand-0");
        let engine = Engine::builder().backend(backend).start().unwrap();
        block_on(async {
            let log = engine.open_log(&dir, small_segments()).await.unwrap();
            let appended = join_all((0..20).map(|number| log.append(nth_batch(0, number)))).await;
            assert!(
                appended.into_iter().map(|it| it.unwrap().base_offset.0).eq((0..40).step_by(2))
            );
        });
        engine.shutdown().unwrap();

        let engine = Engine::builder().backend(backend).start().unwrap();
        block_on(async {
            let log = engine.open_log(&dir, small_segments()).await.unwrap();
            assert_eq!(log.offsets().await.unwrap(), Offset(0)..Offset(40));
            for number in 0..20 {
                let bytes = log.read(Offset(number * RECORDS_PER_BATCH + 1), 1).await.unwrap();
                assert!(identify(&bytes).iter().map(|it| it.number).eq([number]));
            }
            assert_eq!(log.find_time(0).await.unwrap().unwrap().offset, Offset(0));
            assert_eq!(log.find_time(i64::MAX).await.unwrap(), None);
        });
    }
}

#[tokio::test]
async fn waiter_is_woken_by_an_append_and_by_a_close() {
    let (dir, engine) = (tempfile::tempdir().unwrap(), Engine::builder().start().unwrap());
    let log = engine.open_log(dir.path(), LogConfig::default()).await.unwrap();
    let (waited, appended) = join(log.wait_for(Offset(1)), log.append(nth_batch(0, 0))).await;
    assert!(waited.is_ok() && appended.is_ok());
    let (waited, closed) = join(log.wait_for(Offset(2)), log.close()).await;
    assert!(matches!((waited, closed), (Err(Error::Closed), Ok(()))));
    engine.shutdown().unwrap();
}

#[tokio::test]
async fn misuse_gets_a_clear_error() {
    let (dir, engine) = (tempfile::tempdir().unwrap(), Engine::builder().start().unwrap());
    let open = || engine.open_log(dir.path(), LogConfig::default());
    let log = open().await.unwrap();
    assert!(matches!(open().await, Err(Error::InUse(_))));
    assert!(matches!(log.append("junk".into()).await, Err(Error::Batch(BatchError::Truncated))));
    log.close().await.unwrap();
    assert!(matches!(log.flush().await, Err(Error::Closed)));
    let log = open().await.unwrap();
    drop(engine);
    assert!(matches!(log.offsets().await, Err(Error::Closed)));
    assert!(matches!(Engine::builder().memory_bytes(1).start(), Err(Error::Setup(_))));
}

#[test]
fn thousands_of_appends_in_flight_keep_their_order() {
    let (dir, engine) = (tempfile::tempdir().unwrap(), Engine::builder().start().unwrap());
    block_on(async {
        let log = engine.open_log(dir.path(), LogConfig::default()).await.unwrap();
        let appended = join_all((0..5000).map(|number| log.append(nth_batch(0, number)))).await;
        assert!(
            appended.into_iter().map(|it| it.unwrap().base_offset.0).eq((0..10_000).step_by(2))
        );
    });
}

#[test]
fn read_stops_before_a_damaged_batch_and_fails_at_it() {
    let (dir, engine) = (tempfile::tempdir().unwrap(), Engine::builder().start().unwrap());
    block_on(async {
        let log = engine.open_log(dir.path(), LogConfig::default()).await.unwrap();
        join_all((0..2).map(|number| log.append(nth_batch(0, number)))).await;
        // A file's time moves in ticks.
        std::thread::sleep(std::time::Duration::from_millis(20));
        let path = dir.path().join("00000000000000000000.log");
        let mut content = std::fs::read(&path).unwrap();
        *content.last_mut().unwrap() ^= 1;
        std::fs::write(path, content).unwrap();

        assert_eq!(identify(&log.read(Offset(0), 1 << 20).await.unwrap()).len(), 1);
        let damaged = log.read(Offset(RECORDS_PER_BATCH), 1 << 20).await;
        assert!(matches!(damaged, Err(Error::Corrupt { .. })));
    });
}

#[tokio::test]
async fn call_on_a_logs_shard_can_truncate_scrub_and_discard_it() {
    let (dir, engine) = (tempfile::tempdir().unwrap(), Engine::builder().start().unwrap());
    let log = engine.open_log(dir.path(), LogConfig::default()).await.unwrap();
    join_all((0..3).map(|number| log.append(nth_batch(0, number)))).await;
    log.on_shard(async |log| log.truncate_to(Offset(2)).await).await.unwrap().unwrap();
    assert_eq!(log.offsets().await.unwrap(), Offset(0)..Offset(2));
    let scrub = log.on_shard(async |log| {
        log.scrub(u64::MAX).await;
        log.context().counters().scrubbed_bytes.get()
    });
    assert_eq!(scrub.await.unwrap(), nth_batch(0, 0).len() as u64);

    log.on_shard(async |log| log.discard().await).await.unwrap();
    assert!(matches!(log.flush().await, Err(Error::Closed)));
    engine.shutdown().unwrap();
}

#[tokio::test]
async fn log_opened_on_a_chosen_shard_is_one_that_the_engine_can_open() {
    let (dir, engine) = (tempfile::tempdir().unwrap(), Engine::builder().start().unwrap());
    let disk = engine.disk(dir.path().join("logs")).await.unwrap();
    let path = dir.path().join("logs/events-0");
    let write = engine.on_shard(engine.shard_count() - 1, async move |context| {
        let log = ShardLog::open(&context, &disk, &path, LogConfig::default(), Commit::OnAppend);
        let log = log.await?;
        log.append(valid(nth_batch(0, 0)), LeaderEpoch(0)).await?;
        log.close().await.map(|()| path)
    });
    let log = engine.open_log(write.await.unwrap().unwrap(), LogConfig::default()).await.unwrap();
    assert_eq!(log.offsets().await.unwrap(), Offset(0)..Offset(2));
    let missing = engine.on_shard(engine.shard_count(), async |_| ()).await;
    assert!(matches!(missing, Err(Error::Setup(_))));
}
