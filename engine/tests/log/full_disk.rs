//! A full disk refuses appends and nothing else.

use std::path::Path;
use std::rc::Rc;

use tailrace_engine::local::{Commit, ShardLog};
use tailrace_engine::{Batch, BatchBuilder, Error, LeaderEpoch, Offset, Result};
use tailrace_faulty_disk::{Faults, FaultyDisk};
use tailrace_runtime::OpenMode;

use crate::rig::{self, RECORDS_PER_BATCH, Rig, nth_batch, small_segments, valid};

const FLOOR_BYTES: u64 = 20_000;

fn resize(disk: &FaultyDisk, capacity_bytes: u64) {
    disk.set_faults(Faults { capacity_bytes: Some(capacity_bytes), ..Faults::default() });
}

/// An ordinary log, and one that may use the reserve, as that of committed offsets does.
async fn start(disk: &FaultyDisk) -> (Rig, Rc<ShardLog>, Rc<ShardLog>) {
    let (rig, mut config) = (Rig::new(disk.simulated()), small_segments());
    rig.disk.create_dir(Path::new("/data")).unwrap();
    rig.disk.keep_reserve(Path::new("/data"), Some(FLOOR_BYTES)).unwrap();
    let log = rig.open(&config).await.unwrap();
    config.uses_reserve = true;
    let privileged = ShardLog::open(
        &rig.context(),
        &rig.disk,
        Path::new("/data/offsets-0"),
        config,
        Commit::OnAppend,
    )
    .await;
    (rig, log, privileged.unwrap())
}

async fn append(log: &Rc<ShardLog>) -> Result<()> {
    let number = log.bounds().end.0 / RECORDS_PER_BATCH;
    log.append(valid(nth_batch(0, number)), LeaderEpoch(0)).await.map(drop)
}

async fn append_until_refused(log: &Rc<ShardLog>) -> Error {
    for _ in 0..5000 {
        if let Err(error) = append(log).await {
            return error;
        }
    }
    panic!("the disk never filled")
}

#[test]
fn appends_stop_at_the_floor_and_resume_when_the_volume_grows() {
    let disk = FaultyDisk::new(1);
    resize(&disk, 100_000);
    let end = rig::run(async {
        let (rig, log, privileged) = start(&disk).await;
        assert!(matches!(append_until_refused(&log).await, Error::DiskFull(_)));
        let usable_bytes = rig.disk.refresh_space().unwrap().usable_bytes;
        assert!(usable_bytes.abs_diff(FLOOR_BYTES) < 3000, "{usable_bytes} bytes are left");
        append(&privileged).await.unwrap();
        log.close().await.unwrap();
        log.bounds().end.0
    });
    rig::run(async {
        let (_rig, log, _) = start(&disk).await;
        assert_eq!(rig::read_all(&log).await.unwrap().len() as i64 * RECORDS_PER_BATCH, end);
        assert!(matches!(append_until_refused(&log).await, Error::DiskFull(_)));
        resize(&disk, 200_000);
        append(&log).await.unwrap();
    });
}

#[test]
fn ballast_keeps_all_but_appends_working_when_another_process_fills_the_disk() {
    let disk = FaultyDisk::new(1);
    resize(&disk, 100_000);
    let has_ballast =
        |rig: &Rig| rig.disk.open(Path::new("/data/tailrace.ballast"), OpenMode::Read).is_ok();
    rig::run(async {
        let (rig, log, privileged) = start(&disk).await;
        for _ in 0..200 {
            append(&log).await.unwrap();
        }
        log.flush().await.unwrap();
        assert!(has_ballast(&rig));
        let filler = vec![0; rig.disk.refresh_space().unwrap().usable_bytes as usize];
        rig.disk.replace_file(Path::new("/data/filler"), &filler).unwrap();

        append(&privileged).await.unwrap();
        assert!(!has_ballast(&rig));
        assert!(matches!(append(&log).await, Err(Error::DiskFull(_))));
    });
    rig::run(async {
        let (rig, log, privileged) = start(&disk).await;
        assert_eq!(rig::read_all(&log).await.unwrap().len(), 200);
        assert!(matches!(append_until_refused(&privileged).await, Error::DiskFull(_)));
        assert!(
            rig.disk.refresh_space().unwrap().usable_bytes > 0,
            "some is left for the metadata"
        );

        let mut config = small_segments();
        config.retention_bytes = Some(0);
        log.reconfigure(config);
        log.enforce_retention().await.unwrap();
        assert_eq!(log.bounds().start, Offset(400));
        append(&log).await.unwrap();
        rig.disk.remove_file(Path::new("/data/filler")).unwrap();
        append(&privileged).await.unwrap();
        assert!(has_ballast(&rig));
    });
}

#[test]
fn small_batch_does_not_overtake_a_large_one_that_found_no_room() {
    let disk = FaultyDisk::new(1);
    resize(&disk, 100_000);
    rig::run(async {
        let (_rig, log, _) = start(&disk).await;
        let append = async |size_bytes| {
            let mut batch = BatchBuilder::new();
            batch.push(1, None, Some(&vec![0; size_bytes]));
            log.append(valid(batch.build().unwrap()), LeaderEpoch(0)).await
        };
        for size_bytes in [90_000, 10, 10] {
            assert!(matches!(append(size_bytes).await, Err(Error::DiskFull(_))), "{size_bytes}");
        }
        resize(&disk, 150_000);
        for size_bytes in [90_000, 10] {
            append(size_bytes).await.unwrap();
        }
    });
}

#[test]
fn refusal_of_a_producers_second_batch_does_not_shut_out_its_first() {
    let disk = FaultyDisk::new(1);
    resize(&disk, 100_000);
    rig::run(async {
        let (_rig, log, _) = start(&disk).await;
        let append =
            |producer, number| log.append(valid(nth_batch(producer, number)), LeaderEpoch(0));
        for (producer, number) in [(1, 1), (2, 1), (2, 0)] {
            log.expect_retry(Batch::parse(&nth_batch(producer, number)).unwrap().header());
        }
        assert!(matches!(append(2, 1).await, Err(Error::OutOfOrderSequence { .. })));
        for (producer, number) in [(1, 0), (1, 1), (2, 0), (2, 1)] {
            append(producer, number).await.unwrap();
        }
    });
}
