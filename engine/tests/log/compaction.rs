//! Compaction against a simple model, with crashes at any step.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tailrace_engine::format::verify;
use tailrace_engine::local::{Commit, LogContext, ShardLog, Upkeep};
use tailrace_engine::{
    BatchBuilder, Batches, CompactionConfig, Compression, LeaderEpoch, LogConfig, Result,
};
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tokio::time::sleep;

use crate::rig::{self, DIR, Rig, valid};

const START_MS: i64 = 1_800_000_000_000;
const TOMBSTONE_RETENTION: Duration = Duration::from_secs(1000);
const ROOMY_MAP_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    key: u8,
    value: Option<u8>,
    timestamp_ms: i64,
}

type KeyAndValue = (u8, Option<u8>);

/// Records by offset.
type Content = BTreeMap<i64, Entry>;

fn config() -> LogConfig {
    let (mut config, mut compaction) = (LogConfig::default(), CompactionConfig::default());
    compaction.tombstone_retention = TOMBSTONE_RETENTION;
    (config.segment_bytes, config.index_interval_bytes) = (500, 100);
    (config.segment_span, config.compaction) = (Duration::from_secs(100), Some(compaction));
    config
}

struct Compacted {
    context: Rc<LogContext>,
    log: Rc<ShardLog>,
}

impl Compacted {
    async fn open(rig: &Rig, config: LogConfig, now_ms: i64) -> Result<Compacted> {
        let context = rig.context();
        context.simulate_clock(now_ms);
        let log =
            ShardLog::open(&context, &rig.disk, Path::new(DIR), config, Commit::OnAppend).await?;
        Ok(Compacted { context, log })
    }

    async fn append(&self, records: &[KeyAndValue], codec: Compression) -> Content {
        let (mut batch, mut written) = (BatchBuilder::new().compression(codec), Content::new());
        for (offset, &(key, value)) in (self.log.bounds().end.0..).zip(records) {
            let timestamp_ms = self.context.now_ms() - i64::from(key);
            batch.push_with_headers(
                timestamp_ms,
                Some(&[key]),
                value.map(|it| [it; 9]).as_ref().map(|it| &it[..]),
                &[("h", Some(&[key]))],
            );
            written.insert(offset, Entry { key, value, timestamp_ms });
        }
        self.log.append(valid(batch.build().unwrap()), LeaderEpoch(0)).await.unwrap();
        written
    }

    /// Reads as a consumer does, and so fails if one could not reach the end.
    async fn content(&self) -> Result<Content> {
        let (mut content, mut next) = (Content::new(), 0);
        while next < self.log.bounds().end.0 {
            let bytes = rig::read(&self.log, next, 200).await?;
            assert!(!bytes.is_empty(), "a reader is stuck at {next}");
            for batch in Batches::new(&bytes).map(|batch| batch.unwrap()) {
                batch.verify_crc().unwrap();
                for record in batch.records().unwrap().iter().map(|record| record.unwrap()) {
                    let (key, value) = (record.key.unwrap(), record.value.map(|it| it[0]));
                    assert!(record.headers().eq([(&b"h"[..], Some(key))]));
                    content.insert(
                        record.offset.0,
                        Entry { key: key[0], value, timestamp_ms: record.timestamp },
                    );
                }
                assert!(batch.header().last_offset().0 >= next, "the offsets went back");
                next = batch.header().last_offset().0 + 1;
            }
        }
        Ok(content)
    }

    /// Lets the active segment grow old, and seals it.
    async fn seal(&self) {
        sleep(Duration::from_secs(101)).await;
        self.log.enforce_retention().await.unwrap();
        sleep(Duration::from_secs(1)).await;
    }
}

/// The model: the last record of each key.
fn latest(content: &Content) -> Content {
    let by_key: BTreeMap<u8, i64> =
        content.iter().map(|(&offset, entry)| (entry.key, offset)).collect();
    by_key.into_values().map(|offset| (offset, content[&offset].clone())).collect()
}

fn without_tombstones(mut content: Content) -> Content {
    content.retain(|_, entry| entry.value.is_some());
    content
}

/// What must hold at any moment, however far compaction has come.
fn assert_faithful(found: &Content, written: &Content, now_ms: i64) {
    assert!(
        found.iter().all(|(offset, entry)| written.get(offset) == Some(entry)),
        "a record changed"
    );
    assert_eq!(without_tombstones(latest(found)), without_tombstones(latest(written)));
    for (offset, entry) in latest(written) {
        let may_have_expired =
            now_ms - entry.timestamp_ms >= TOMBSTONE_RETENTION.as_millis() as i64;
        assert!(found.contains_key(&offset) || may_have_expired, "a tombstone went early");
    }
}

/// One life of the process: it appends, waits, and compacts until the machine stops.
#[derive(Clone, Debug)]
struct Life {
    batches: Vec<(Vec<KeyAndValue>, Compression)>,
    wait_s: u64,
    map_bytes: usize,
    stop_after_calls: u64,
    io_error: f64,
    power_cut: bool,
}

fn life() -> impl Strategy<Value = Life> {
    let record = (0..24u8, prop::option::weighted(0.75, any::<u8>()));
    let codec =
        prop::sample::select(&[Compression::None, Compression::None, Compression::Snappy][..]);
    let batches = prop::collection::vec((prop::collection::vec(record, 1..5), codec), 0..16);
    let map_bytes = prop::sample::select(&[0, 400, ROOMY_MAP_BYTES][..]);
    (
        batches,
        0..900u64,
        map_bytes,
        0..220u64,
        prop::sample::select(&[0.0, 0.0, 0.02][..]),
        any::<bool>(),
    )
        .prop_map(|(batches, wait_s, map_bytes, stop_after_calls, io_error, power_cut)| Life {
            batches,
            wait_s,
            map_bytes,
            stop_after_calls,
            io_error,
            power_cut,
        })
}

fn live(seed: u64, lives: &[Life]) {
    let (disk, mut written, mut now_ms) = (rig::formatted(seed), Content::new(), START_MS);
    let start = || Rig::recover(disk.simulated(), seed % 2 == 1);
    for life in lives {
        // Recovery can be interrupted too.
        disk.set_faults(Faults {
            stop_after_calls: Some(life.stop_after_calls % 16),
            ..Faults::default()
        });
        if let Ok(rig) = start() {
            drop(rig::run(Compacted::open(&rig, config(), now_ms)));
        }
        disk.set_faults(Faults::default());
        let rig = start().unwrap();
        rig::run(async {
            let it = Compacted::open(&rig, config(), now_ms).await.unwrap();
            assert_faithful(&it.content().await.unwrap(), &written, now_ms);
            assert!(verify(&rig.disk, Path::new(DIR)).unwrap().problems.is_empty());
            for (records, codec) in &life.batches {
                written.extend(it.append(records, *codec).await);
            }
            sleep(Duration::from_secs(life.wait_s)).await;
            now_ms = it.context.now_ms();
            disk.set_faults(Faults {
                stop_after_calls: Some(life.stop_after_calls),
                io_error: life.io_error,
                ..Faults::default()
            });
            let _ = it.log.compact(life.map_bytes).await.and(it.log.compact(life.map_bytes).await);
        });
        if life.power_cut {
            disk.power_cut();
        }
    }

    disk.set_faults(Faults::default());
    let rig = start().unwrap();
    rig::run(async {
        let it = Compacted::open(&rig, config(), now_ms).await.unwrap();
        it.seal().await;
        let read_throughout = async {
            for _ in 0..3 {
                let found = it.content().await.unwrap();
                assert_faithful(&found, &written, it.context.now_ms());
            }
        };
        join(it.log.compact(ROOMY_MAP_BYTES), read_throughout).await.0.unwrap();
        let found = it.content().await.unwrap();
        assert_faithful(&found, &written, it.context.now_ms());
        assert_eq!(found, latest(&found), "a superseded record is left");
        sleep(TOMBSTONE_RETENTION).await;
        assert_eq!(
            it.log.compaction_need().is_some(),
            found.values().any(|entry| entry.value.is_none())
        );
        it.log.compact(ROOMY_MAP_BYTES).await.unwrap();
        assert_eq!(it.content().await.unwrap(), without_tombstones(latest(&written)));
        assert_eq!(it.log.compaction_need(), None);
        assert!(verify(&rig.disk, Path::new(DIR)).unwrap().problems.is_empty());
    });
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Default::default()
    })]

    #[test]
    fn compaction_agrees_with_the_model_through_crashes(seed: u64, lives in prop::collection::vec(life(), 1..6)) {
        live(seed, &lives);
    }
}

fn with_upkeep(
    test: impl AsyncFnOnce(&Compacted),
    configure: impl FnOnce(&mut LogConfig, &mut CompactionConfig),
) {
    let (rig, mut config) = (Rig::new(FaultyDisk::new(1).simulated()), config());
    let mut compaction = config.compaction.take().unwrap();
    configure(&mut config, &mut compaction);
    config.compaction = Some(compaction);
    rig::run(async {
        let it = Compacted::open(&rig, config, START_MS).await.unwrap();
        let interval = Duration::from_secs(10);
        // Room for seven keys.
        it.context.start_upkeep(Upkeep {
            check_interval: interval,
            cleaner_backoff: interval,
            cleaner_map_bytes: 0,
        });
        test(&it).await;
    });
}

async fn offsets_after(it: &Compacted, wait_s: u64) -> Vec<i64> {
    sleep(Duration::from_secs(wait_s)).await;
    it.content().await.unwrap().into_keys().collect()
}

#[test]
fn map_that_is_too_small_gets_there_in_several_passes() {
    let test = async |it: &Compacted| {
        for value in 0..3 {
            it.append(
                &(0..40).map(|key| (key, Some(value))).collect::<Vec<_>>(),
                Compression::Zstd,
            )
            .await;
        }
        assert!(offsets_after(it, 200).await.into_iter().eq(80..120));
    };
    with_upkeep(test, |_, compaction| compaction.min_dirty_ratio = 0.0);
}

#[test]
fn nothing_younger_than_the_least_lag_is_removed() {
    let test = async |it: &Compacted| {
        it.append(&[(1, Some(1)), (1, Some(2))], Compression::None).await;
        assert_eq!(offsets_after(it, 490).await, [0, 1]);
        assert_eq!(offsets_after(it, 30).await, [1]);
    };
    with_upkeep(test, |_, compaction| compaction.min_lag = Duration::from_secs(500));
}

#[test]
fn greatest_lag_rolls_and_cleans_a_log_that_is_hardly_dirty() {
    let test = async |it: &Compacted| {
        it.append(&[(1, Some(1)), (1, Some(2))], Compression::None).await;
        assert_eq!(offsets_after(it, 490).await, [0, 1]);
        assert_eq!(offsets_after(it, 40).await, [1]);
    };
    with_upkeep(test, |config, compaction| {
        config.segment_span = Duration::from_hours(24);
        (compaction.max_lag, compaction.min_dirty_ratio) = (Some(Duration::from_secs(500)), 2.0);
    });
}

#[test]
fn tombstone_goes_by_itself_and_the_last_batch_stays_empty() {
    let test = async |it: &Compacted| {
        it.append(&[(1, Some(1))], Compression::None).await;
        it.append(&[(1, None)], Compression::Gzip).await;
        assert_eq!(offsets_after(it, 1000).await, [1]);
        assert!(offsets_after(it, 200).await.is_empty());
        let bytes = rig::read(&it.log, 0, 1000).await.unwrap();
        let headers = Batches::new(&bytes).map(|batch| *batch.unwrap().header());
        assert!(headers.map(|it| (it.last_offset().0, it.record_count())).eq([(1, 0)]));
    };
    with_upkeep(test, |_, _| {});
}

#[test]
fn compact_and_delete_also_expires_the_latest_value() {
    let test = async |it: &Compacted| {
        it.append(&[(1, Some(1)), (1, Some(2))], Compression::None).await;
        assert_eq!(offsets_after(it, 200).await, [1]);
        sleep(Duration::from_secs(400)).await;
        assert_eq!(it.log.bounds().start, it.log.bounds().end);
    };
    with_upkeep(test, |config, _| config.retention = Some(Duration::from_secs(500)));
}

#[test]
fn leaving_out_a_sync_of_the_swap_breaks_the_model() {
    let fails = |seed: u64, synced| {
        let disk = rig::formatted(seed);
        let written = rig::run(async {
            let it =
                Compacted::open(&Rig::new(disk.simulated()), config(), START_MS).await.unwrap();
            let mut written = Content::new();
            for key in 0..40 {
                written.extend(
                    it.append(&[(key * u8::from(key % 4 == 0), Some(key))], Compression::None)
                        .await,
                );
            }
            it.seal().await;
            disk.set_faults(Faults { skip_syncs_of: synced, ..Faults::default() });
            it.log.compact(ROOMY_MAP_BYTES).await.unwrap();
            it.log.compact(ROOMY_MAP_BYTES).await.unwrap();
            written
        });
        disk.power_cut();
        let check = async {
            let it =
                Compacted::open(&Rig::new(disk.simulated()), config(), START_MS).await.unwrap();
            assert_faithful(&it.content().await.unwrap(), &written, START_MS);
        };
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| rig::run(check))).is_err()
    };
    assert!(!(0..50).any(|seed| fails(seed, None)));
    assert!((0..50).any(|seed| fails(seed, Some(".log.tmp"))));
    assert!((0..50).any(|seed| fails(seed, Some("/log-0"))));
}

#[test]
fn segment_with_nothing_to_remove_needs_no_space() {
    let disk = FaultyDisk::new(1);
    let rig = Rig::new(disk.simulated());
    rig::run(async {
        let it = Compacted::open(&rig, config(), START_MS).await.unwrap();
        it.append(&[(1, Some(1)), (2, Some(1))], Compression::None).await;
        it.seal().await;
        disk.set_faults(Faults { capacity_bytes: Some(100_000), ..Faults::default() });
        rig.disk.keep_reserve(Path::new("/data"), Some(100_000)).unwrap();
        assert!(it.log.compaction_need().is_some());
        it.log.compact(ROOMY_MAP_BYTES).await.unwrap();
        assert_eq!(it.log.compaction_need(), None);
    });
}

#[test]
fn roll_whose_checkpoint_failed_does_not_stop_compaction() {
    let disk = FaultyDisk::new(1);
    let rig = Rig::new(disk.simulated());
    rig::run(async {
        let it = Compacted::open(&rig, config(), START_MS).await.unwrap();
        it.append(&[(1, Some(1)), (1, Some(2))], Compression::None).await;
        sleep(Duration::from_secs(101)).await;
        disk.set_faults(Faults { capacity_bytes: Some(0), ..Faults::default() });
        assert!(it.log.enforce_retention().await.is_err());
        sleep(Duration::from_secs(1)).await;
        disk.set_faults(Faults::default());
        assert_eq!(it.log.compaction_need(), None);
        it.log.enforce_retention().await.unwrap();
        assert_eq!(it.log.compaction_need(), Some(1.0));
    });
}
