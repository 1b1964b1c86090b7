//! Transactions in a log that is put together from replicas which have compacted, or lost, different parts.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tailrace_engine::batch::ValidBatch;
use tailrace_engine::local::{Commit, ReadRequest, ShardLog, Visibility};
use tailrace_engine::{BatchBuilder, Batches, CompactionConfig, LeaderEpoch, LogConfig, Offset};
use tailrace_runtime::{IoOwner, OpenMode};
use tokio::time::sleep;

use crate::rig::{self, DIR, Rig, valid};
use crate::transactions::marker;

const PRODUCER: i64 = 7;

struct Replica {
    rig: Rig,
    log: Rc<ShardLog>,
}

impl Replica {
    async fn new() -> Replica {
        let (mut config, mut compaction) = (LogConfig::default(), CompactionConfig::default());
        compaction.tombstone_retention = Duration::from_secs(1);
        (config.segment_span, config.compaction) = (Duration::from_secs(100), Some(compaction));
        // So that a pass joins no segments.
        config.retention = Some(Duration::from_hours(1000));
        let rig = Rig::new(rig::formatted(0).simulated());
        let context = rig.context();
        context.simulate_clock(1000);
        let log = ShardLog::open(&context, &rig.disk, Path::new(DIR), config, Commit::OnAppend);
        Replica { log: log.await.unwrap(), rig }
    }

    /// With an `epoch` it is part of a transaction.
    async fn put(&self, key: u8, epoch: Option<i16>) {
        self.put_as(PRODUCER, key, epoch).await;
    }

    async fn put_as(&self, producer: i64, key: u8, epoch: Option<i16>) {
        let mut builder = match epoch {
            Some(epoch) => BatchBuilder::new().producer(producer, epoch, 0).transactional(false),
            None => BatchBuilder::new(),
        };
        builder.push(1000, Some(&[key]), Some(b"value"));
        self.log.append(valid(builder.build().unwrap()), LeaderEpoch(0)).await.unwrap();
    }

    async fn end(&self, epoch: i16, is_commit: bool) {
        self.end_as(PRODUCER, epoch, is_commit).await;
    }

    async fn end_as(&self, producer: i64, epoch: i16, is_commit: bool) {
        self.log.append(marker(producer, epoch + 1, is_commit), LeaderEpoch(0)).await.unwrap();
    }

    async fn seal(&self) {
        sleep(Duration::from_secs(120)).await;
        self.log.enforce_retention().await.unwrap();
        sleep(Duration::from_secs(1)).await;
    }

    async fn compact(&self) {
        self.seal().await;
        self.log.compact(1 << 16).await.unwrap();
    }

    async fn batch_at(&self, offset: Offset) -> ValidBatch {
        ValidBatch::take_replicated(&mut rig::read(&self.log, offset.0, 1).await.unwrap()).unwrap()
    }

    async fn copy(&self, from: &Replica, until: i64) {
        while self.log.bounds().end.0 < until {
            self.log.append_as_follower(from.batch_at(self.log.bounds().end).await).await.unwrap();
        }
    }

    /// Damages these batches of the first segment, by their numbers.
    async fn spoil(&self, numbers: &[usize]) {
        let path = Path::new(DIR).join("00000000000000000000.log");
        let (content, mut position) = (self.rig.disk.read_file(&path).unwrap().unwrap(), 0);
        let file = self.rig.disk.open(&path, OpenMode::Write).unwrap();
        for (number, batch) in Batches::new(&content).enumerate() {
            if numbers.contains(&number) {
                file.write_all_at(b"!!", position + 62).unwrap();
            }
            position += batch.unwrap().as_bytes().len() as u64;
        }
        self.log.scrub(u64::MAX).await;
    }

    /// Of its first hole.
    async fn repair(&self, from: &Replica) -> bool {
        let mut patch = self.log.patch(&self.log.holes()[0]).unwrap();
        while !patch.wanted().is_empty() {
            patch.add(&[from.batch_at(patch.wanted().start).await]).await.unwrap();
        }
        patch.finish().await.unwrap()
    }

    /// The offsets of the records that a `read_committed` reader gets.
    async fn committed(&self) -> Vec<i64> {
        let (mut all, mut next) = (Vec::new(), Offset(0));
        assert_eq!(self.log.bounds().last_stable, self.log.bounds().end, "a transaction hangs");
        while next < self.log.bounds().end {
            let request =
                ReadRequest { visibility: Visibility::LastStable, ..ReadRequest::new(next, 1) };
            let aborts = self.log.read_cold(request, IoOwner::EMBEDDER).await.unwrap().aborts;
            let header = *self.batch_at(next).await.header();
            let mut own = aborts.iter().filter(|it| it.producer_id == header.producer_id());
            let is_aborted = header.is_transactional()
                && own.any(|it| (it.first..it.last).contains(&header.base_offset()));
            if header.record_count() > 0 && !header.is_control() && !is_aborted {
                all.push(header.base_offset().0);
            }
            next = header.last_offset().next();
        }
        all
    }
}

async fn replicas() -> (Replica, Replica, Replica) {
    (Replica::new().await, Replica::new().await, Replica::new().await)
}

#[test]
fn repair_from_a_less_compacted_replica_brings_back_no_aborted_record() {
    for has_marker_yet in [true, false] {
        rig::run(async {
            let (leader, donor, copy) = replicas().await;
            leader.put(1, Some(0)).await;
            leader.put(2, None).await;
            leader.end(0, false).await;
            leader.put(3, None).await;
            donor.copy(&leader, 4).await;
            leader.compact().await;
            copy.copy(&leader, 2).await;
            copy.seal().await;
            copy.copy(&leader, if has_marker_yet { 4 } else { 2 }).await;
            copy.spoil(&[0]).await;
            assert!(copy.repair(&donor).await);
            copy.copy(&leader, 4).await;
            assert_eq!(copy.committed().await, [1, 3]);
        });
    }
}

#[test]
fn repair_keeps_a_committed_record_and_waits_while_other_damage_hides_its_marker() {
    rig::run(async {
        let (log, donor, _) = replicas().await;
        log.put(1, None).await;
        log.put(2, Some(0)).await;
        log.put(1, None).await;
        log.end(0, true).await;
        log.put(3, None).await;
        donor.copy(&log, 5).await;
        log.compact().await;
        log.spoil(&[0, 2]).await;
        assert!(log.repair(&donor).await && !log.repair(&donor).await);
        assert_eq!(log.log.holes(), [Offset(1)..Offset(2), Offset(3)..Offset(4)]);
        let mut patch = log.log.patch(&log.log.holes()[1]).unwrap();
        patch.add(&[donor.batch_at(Offset(3)).await]).await.unwrap();
        assert!(patch.finish().await.unwrap() && log.repair(&donor).await);
        assert_eq!(log.committed().await, [0, 1, 2, 4]);
    });
}

#[test]
fn commit_that_the_donor_has_compacted_away_is_made_again() {
    rig::run(async {
        let (log, donor, copy) = replicas().await;
        log.put(1, Some(0)).await;
        log.end(0, true).await;
        log.put(1, None).await;
        donor.copy(&log, 3).await;
        donor.compact().await;
        donor.compact().await;
        assert_eq!(donor.batch_at(Offset(0)).await.header().base_offset(), Offset(2));
        log.spoil(&[1]).await;
        assert!(log.repair(&donor).await);
        copy.copy(&log, 3).await;
        assert_eq!(copy.committed().await, [0, 2]);
    });
}

#[test]
fn follower_that_ends_in_a_hole_which_is_given_up_gets_each_abort() {
    rig::run(async {
        let (leader, follower, _) = replicas().await;
        leader.put(1, Some(0)).await;
        leader.end(0, true).await;
        leader.put(2, Some(1)).await;
        follower.copy(&leader, 3).await;
        leader.end(1, false).await;
        leader.put(3, Some(2)).await;
        leader.end(2, true).await;
        leader.spoil(&[1, 2, 3]).await;
        while let Some(hole) = leader.log.holes().first() {
            leader.log.patch(hole).unwrap().give_up().await.unwrap();
        }
        follower.copy(&leader, leader.log.bounds().end.0).await;
        assert_eq!(follower.committed().await, leader.committed().await);
        assert!(!follower.committed().await.contains(&2));
    });
}

#[test]
fn commit_that_is_given_up_does_not_end_the_next_transaction_of_a_follower() {
    rig::run(async {
        let (leader, follower, _) = replicas().await;
        leader.put(1, Some(0)).await;
        leader.end(0, true).await;
        leader.put(2, Some(1)).await;
        follower.copy(&leader, 3).await;
        leader.put(3, None).await;
        leader.end(1, false).await;
        leader.spoil(&[1, 2, 3]).await;
        while let Some(hole) = leader.log.holes().first() {
            leader.log.patch(hole).unwrap().give_up().await.unwrap();
        }
        follower.copy(&leader, 5).await;
        assert_eq!((leader.committed().await, follower.committed().await), (vec![0], vec![0]));
    });
}

#[test]
fn hole_is_given_up_behind_one_that_lies_before_the_start() {
    rig::run(async {
        let log = Replica::new().await;
        for key in 0..4 {
            log.put(key, None).await;
        }
        log.spoil(&[0, 2]).await;
        log.log.delete_before(Offset(1)).await.unwrap();
        log.log.patch(&log.log.holes()[0]).unwrap().give_up().await.unwrap();
        assert_eq!(log.log.holes(), []);
    });
}

#[test]
fn repair_puts_back_an_abort_that_the_donor_has_lost() {
    rig::run(async {
        let (log, leader, donor) = replicas().await;
        leader.put(1, Some(0)).await;
        leader.put(2, None).await;
        leader.end(0, false).await;
        leader.put(3, Some(1)).await;
        leader.end(1, true).await;
        log.copy(&leader, 5).await;
        leader.compact().await;
        donor.copy(&leader, 5).await;
        donor.spoil(&[1]).await;
        donor.log.patch(&donor.log.holes()[0]).unwrap().give_up().await.unwrap();
        log.spoil(&[2]).await;
        assert!(log.repair(&donor).await);
        assert_eq!(log.committed().await, [1, 3]);
    });
}

#[test]
fn commit_that_the_donor_lacks_goes_before_the_abort_of_the_next_transaction() {
    rig::run(async {
        let (log, donor, _) = replicas().await;
        log.put(1, Some(0)).await;
        log.end(0, true).await;
        log.put(2, Some(1)).await;
        donor.copy(&log, 3).await;
        log.end(1, false).await;
        log.seal().await;
        log.put(3, Some(2)).await;
        log.end(2, true).await;
        log.spoil(&[1, 2, 3]).await;
        assert_eq!(log.log.holes(), [Offset(1)..Offset(4)]);
        let mut patch = log.log.patch(&log.log.holes()[0]).unwrap();
        patch.add(&[donor.batch_at(Offset(2)).await, log.batch_at(Offset(4)).await]).await.unwrap();
        assert!(patch.finish().await.unwrap());
        assert_eq!(log.committed().await, [0, 4]);
    });
}

#[test]
fn commit_before_an_abort_is_given_a_place_in_a_crowded_hole() {
    rig::run(async {
        let log = Replica::new().await;
        for producer in [1, 2, PRODUCER] {
            log.put_as(producer, producer as u8, Some(0)).await;
        }
        log.end(0, true).await;
        log.put(8, Some(1)).await;
        log.end(1, false).await;
        log.seal().await;
        log.put(9, Some(2)).await;
        for (producer, epoch) in [(1, 0), (2, 0), (PRODUCER, 2)] {
            log.end_as(producer, epoch, true).await;
        }
        log.spoil(&[3, 4, 5]).await;
        log.log.patch(&log.log.holes()[0]).unwrap().give_up().await.unwrap();
        assert_eq!(log.committed().await, [0, 1, 2, 6]);
    });
}

#[test]
fn without_the_index_a_sure_abort_gets_the_only_place_and_a_doubt_is_refused() {
    for writes_again in [false, true] {
        rig::run(async {
            let log = Replica::new().await;
            log.put_as(1, 1, Some(0)).await;
            log.put(2, Some(0)).await;
            log.end(0, false).await;
            log.end_as(1, 0, true).await;
            if writes_again {
                log.put(3, Some(1)).await;
                log.end(1, true).await;
            }
            log.seal().await;
            log.put(4, None).await;
            log.rig
                .disk
                .remove_file(&Path::new(DIR).join("00000000000000000000.txnindex"))
                .unwrap();
            log.spoil(&[2]).await;
            let hole = log.log.holes().into_iter().find(|it| it.contains(&Offset(2))).unwrap();
            match log.log.patch(&hole).unwrap().give_up().await {
                Ok(()) => assert!(!log.committed().await.contains(&1)),
                Err(error) => {
                    assert!(writes_again && error.to_string().contains("delete"), "{error}")
                }
            }
        });
    }
}
