//! Transactions in one log: what a `read_committed` reader sees, through all that can happen to it.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tailrace_engine::batch::{Check, HEADER_BYTES, Marker, ValidBatch};
use tailrace_engine::format::{Abort, ChunkIndex, History};
use tailrace_engine::local::{Commit, ReadRequest, ShardLog, Untimely, Visibility};
use tailrace_engine::{
    BatchBuilder, Batches, CompactionConfig, Error, LeaderEpoch, LogConfig, Offset,
};
use tailrace_faulty_disk::FaultyDisk;
use tailrace_runtime::IoOwner;

use crate::rig::{self, DIR, Rig, valid};

const EPOCH: LeaderEpoch = LeaderEpoch(0);
const PRODUCERS: usize = 4;
const DAY: Duration = Duration::from_hours(24);

fn marker_from(
    coordinator_epoch: i32,
    producer_id: i64,
    producer_epoch: i16,
    is_commit: bool,
) -> ValidBatch {
    let marker = Marker { producer_id, producer_epoch, coordinator_epoch, is_commit };
    ValidBatch::take_replicated(&mut marker.build(1).unwrap()).unwrap()
}

pub fn marker(producer_id: i64, producer_epoch: i16, is_commit: bool) -> ValidBatch {
    marker_from(0, producer_id, producer_epoch, is_commit)
}

fn record(producer: i64, epoch: i16, sequence: i32, key: u8) -> ValidBatch {
    let mut builder = BatchBuilder::new().producer(producer, epoch, sequence).transactional(false);
    builder.push(1, Some(&[key]), Some(b"value"));
    valid(builder.build().unwrap())
}

#[derive(Clone, Copy)]
enum Step {
    Record(u8),
    End(bool),
}

/// What was appended at each offset, and by whom.
#[derive(Default)]
struct Model(Vec<(i64, Step)>);

impl Model {
    async fn append(&mut self, log: &Rc<ShardLog>, producer: i64, step: Step) {
        let sequence = self
            .0
            .iter()
            .filter(|it| matches!(it, (id, Step::Record(_)) if *id == producer))
            .count();
        let batch = match step {
            Step::Record(key) => record(producer, 0, sequence as i32, key),
            Step::End(is_commit) => marker(producer, 0, is_commit),
        };
        assert_eq!(log.append(batch, EPOCH).await.unwrap().base_offset.0, self.0.len() as i64);
        self.0.push((producer, step));
    }

    async fn go_on(&mut self, log: &Rc<ShardLog>, rng: &mut fastrand::Rng, count: usize) {
        for _ in 0..count {
            // The first producer's transactions span segments.
            let producer = rng.usize(..PRODUCERS) as i64;
            let ends = rng.u8(..if producer == 0 { 12 } else { 3 }) == 0;
            self.append(
                log,
                producer,
                if ends { Step::End(rng.bool()) } else { Step::Record(rng.u8(..12)) },
            )
            .await;
        }
    }

    /// The key of each record that a reader should see.
    fn committed(&self) -> BTreeMap<i64, u8> {
        let mut committed = BTreeMap::new();
        for (at, &(producer, step)) in self.0.iter().enumerate() {
            let Step::Record(key) = step else { continue };
            match self.0[at..].iter().find(|it| matches!(it, (id, Step::End(_)) if *id == producer))
            {
                None => break,
                Some((_, Step::End(true))) => _ = committed.insert(at as i64, key),
                Some(_) => {}
            }
        }
        committed
    }
}

/// Reads as Kafka's consumer does, and also counts the batches that have a record.
async fn consume(
    log: &ShardLog,
    mut offset: Offset,
    max_bytes: usize,
) -> (BTreeMap<i64, u8>, usize) {
    let (mut seen, mut count) = (BTreeMap::new(), 0);
    while offset < log.bounds().last_stable {
        let visibility = Visibility::LastStable;
        let request =
            ReadRequest { offset, max_bytes, at_least_one: true, will_copy: false, visibility };
        let plan = log.read_cold(request, IoOwner::EMBEDDER).await.unwrap();
        assert!(plan.aborts.is_sorted_by_key(|it| it.first));
        let (mut aborts, mut aborting) = (plan.aborts.into_iter().peekable(), HashSet::new());
        for batch in Batches::new(&log.load(plan.source).await.unwrap()) {
            let (batch, header) = batch.map(|it| (it, *it.header())).unwrap();
            aborting.extend(
                std::iter::from_fn(|| aborts.next_if(|it| it.first <= header.last_offset()))
                    .map(|it| it.producer_id),
            );
            if Marker::of(&header, &batch.as_bytes()[HEADER_BYTES..])
                .is_some_and(|it| !it.is_commit)
            {
                aborting.remove(&header.producer_id());
            } else if !header.is_control() && !aborting.contains(&header.producer_id()) {
                let records = batch.records().unwrap();
                seen.extend(
                    records.iter().map(Result::unwrap).map(|it| (it.offset.0, it.key.unwrap()[0])),
                );
            }
            (offset, count) = (header.last_offset().next(), count + header.record_count() as usize);
        }
    }
    (seen, count)
}

async fn check(log: &ShardLog, model: &Model, rng: &mut fastrand::Rng) {
    for from in [0, rng.i64(0..=model.0.len() as i64)] {
        assert_eq!(
            consume(log, Offset(from), rng.usize(1..900)).await.0,
            model.committed().split_off(&from)
        );
    }
}

fn config() -> LogConfig {
    let mut config = LogConfig::default();
    (config.segment_bytes, config.index_interval_bytes) = (1500, 200);
    config
}

fn remove_files(rig: &Rig, extensions: &[&str]) {
    for entry in rig.disk.list(Path::new(DIR)).unwrap() {
        if extensions.iter().any(|it| entry.name.ends_with(it)) {
            rig.disk.remove_file(&Path::new(DIR).join(entry.name)).unwrap();
        }
    }
}

#[test]
fn reader_sees_just_what_was_committed_through_power_cuts_truncation_and_lost_indexes() {
    for seed in 0..20 {
        let (disk, mut rng, mut model) =
            (rig::formatted(seed), fastrand::Rng::with_seed(seed), Model::default());
        for _ in 0..4 {
            let rig = Rig::recover(disk.simulated(), seed % 2 == 1).unwrap();
            if rng.u8(..4) == 0 && !model.0.is_empty() {
                remove_files(
                    &rig,
                    &[".index", ".txnindex", if rng.bool() { ".snapshot" } else { ".timeindex" }],
                );
            }
            rig::run(async {
                let log = rig.open(&config()).await.unwrap();
                check(&log, &model, &mut rng).await;
                model.go_on(&log, &mut rng, 60).await;
                if rng.bool() {
                    model.0.truncate(model.0.len() - rng.usize(..40));
                    log.truncate_to(Offset(model.0.len() as i64)).await.unwrap();
                    model.go_on(&log, &mut rng, 10).await;
                }
                check(&log, &model, &mut rng).await;
                if rng.bool() {
                    log.close().await.unwrap();
                }
            });
            disk.power_cut();
        }
    }
}

#[test]
fn compaction_keeps_each_keys_last_committed_record_and_in_the_end_nothing_else() {
    for seed in 0..10 {
        let (disk, mut rng, mut model) =
            (rig::formatted(seed), fastrand::Rng::with_seed(seed), Model::default());
        let mut config = config();
        config.compaction = Some(CompactionConfig::default());
        config.producer_expiration = 100 * DAY;
        for day in 0..6 {
            let rig = Rig::recover(disk.simulated(), seed % 2 == 1).unwrap();
            rig::run(async {
                let context = rig.context();
                context.simulate_clock(1_800_000_000_000 + 2 * day * DAY.as_millis() as i64);
                let log = ShardLog::open(
                    &context,
                    &rig.disk,
                    Path::new(DIR),
                    config.clone(),
                    Commit::OnAppend,
                )
                .await
                .unwrap();
                if day < 3 {
                    model.go_on(&log, &mut rng, 80).await;
                }
                for producer in (0..PRODUCERS as i64).filter(|_| day == 3) {
                    model.append(&log, producer, Step::End(rng.bool())).await;
                }
                tokio::time::sleep(8 * DAY).await;
                log.enforce_retention().await.unwrap();
                log.compact(1 << 20).await.unwrap();

                let ((seen, count), committed) =
                    (consume(&log, Offset(0), 400).await, model.committed());
                let latest = |all: &BTreeMap<i64, u8>| {
                    BTreeMap::from_iter(all.iter().map(|(at, key)| (*key, *at)))
                };
                assert!(
                    seen.keys().all(|it| committed.contains_key(it)),
                    "an aborted record was read"
                );
                assert_eq!(latest(&seen), latest(&committed));
                // What stays beside those is the marker of each, and of each producer's last batch.
                assert!(
                    day < 5
                        || (seen.len() == latest(&seen).len()
                            && count <= 2 * seen.len() + PRODUCERS)
                );
                log.close().await.unwrap();
            });
            if rng.bool() {
                remove_files(&rig, &[".index", ".txnindex"]);
            }
        }
    }
}

#[test]
fn late_batches_and_markers_are_refused() {
    let rig = Rig::new(FaultyDisk::new(1).simulated());
    rig::run(async {
        let log = rig.open(&LogConfig::default()).await.unwrap();
        let append =
            async |batch: ValidBatch, check| log.append(batch.checked_as(check), EPOCH).await;
        let verified = |since| Check::Transaction { since: Offset(since), has_own_epoch: true };
        let (raising, keeping) =
            (Check::Marker { raises_epoch: true }, Check::Marker { raises_epoch: false });
        assert!(matches!(
            append(record(1, 0, 5, 0), verified(0)).await,
            Err(Error::OutOfOrderSequence { .. })
        ));
        append(record(1, 0, 0, 0), verified(0)).await.unwrap();
        let outside = append(valid(rig::nth_batch(1, 0)), Check::Sequence).await;
        assert!(matches!(outside, Err(Error::Transaction(Untimely::Outside))));

        append(marker_from(3, 1, 0, false), keeping).await.unwrap();
        assert!(matches!(
            append(record(1, 0, 1, 0), verified(1)).await,
            Err(Error::Transaction(Untimely::Overtaken))
        ));
        append(record(1, 0, 1, 0), verified(2)).await.unwrap();
        let deposed = append(marker_from(2, 1, 0, true), keeping).await;
        assert!(matches!(deposed, Err(Error::Transaction(Untimely::StaleCoordinator))));

        append(marker_from(3, 1, 1, true), raising).await.unwrap();
        assert!(matches!(
            append(record(1, 0, 2, 0), verified(4)).await,
            Err(Error::StaleProducerEpoch { .. })
        ));
        append(record(1, 1, 0, 0), verified(4)).await.unwrap();
        assert!(matches!(
            append(marker_from(3, 1, 1, true), raising).await,
            Err(Error::StaleProducerEpoch { .. })
        ));
        assert_eq!(log.bounds().last_stable, Offset(4));
    });
}

#[test]
fn log_that_goes_on_from_an_export_has_its_open_transaction_only_if_the_marker_will_come() {
    let rig = Rig::new(rig::formatted(1).simulated());
    rig::run(async {
        let (log, mut model) = (rig.open(&config()).await.unwrap(), Model::default());
        for step in [Step::Record(0); 30].into_iter().chain([Step::End(false)]) {
            model.append(&log, 1, step).await;
        }
        log.enforce_retention().await.unwrap();
        let mut export = log.export(Offset(0)).await.unwrap().unwrap();
        while export.next_chunk().await.unwrap().is_some() {}
        let (layout, tail) = export.close();
        let (index, rest) = tail.split_at(layout.index.size_bytes as usize);
        assert_eq!(
            ChunkIndex::decode(index).unwrap().aborts,
            [Abort { producer_id: 1, first: Offset(0), last: Offset(30) }]
        );
        let history = History::decode(&rest[..layout.history.size_bytes as usize]).unwrap();
        for (history, open) in
            [(history.clone(), Some(Offset(0))), (history.without_open_transactions(), None)]
        {
            log.restart_with(export.end, Some(history)).await.unwrap();
            assert_eq!(log.producer(1).unwrap().transaction, open);
        }
    });
}
