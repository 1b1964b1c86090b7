use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kafka_protocol::ResponseError::*;
use tailrace_config::GroupConfig;
use tailrace_engine::Batch;
use tailrace_metadata::{FeatureLevel, Image};

use super::rig::{CONFIG, GROUP, image, newcomer, offset};
use crate::group::machine::{GroupMachine, Setup};
use crate::tests::{Answer, Bench, PATIENCE};

/// Each version deletes every topic and makes it anew.
fn topics_at(version: u64) -> Arc<Image> {
    image(FeatureLevel::NEWEST, version, &[("read", 1 + u128::from(version), 1)])
}

impl Bench<GroupMachine> {
    fn start(commit_timeout: Duration) -> Self {
        Bench::start_at(commit_timeout, Arc::default())
    }

    fn start_at(commit_timeout: Duration, version: Arc<AtomicU64>) -> Self {
        let setup = Setup {
            config: Arc::new(|| GroupConfig {
                initial_rebalance_delay: Duration::from_secs(600),
                ..CONFIG
            }),
            image: Arc::new(move || topics_at(version.load(Relaxed))),
            state_worker: Arc::new(|_, work, _| unreachable!("no share group asks for {work:?}")),
            bindings: Default::default(),
        };
        Bench::new(setup, commit_timeout)
    }

    fn commit(&self, value: i64) -> Answer<()> {
        self.submit(move |machine: &mut GroupMachine| {
            machine.table.commit(GROUP, &offset("read", value), &mut machine.step)?[0]
        })
    }

    fn fetch(&self) -> Answer<Option<i64>> {
        self.submit(|machine: &mut GroupMachine| {
            let found = machine.table.fetch(GROUP, None);
            Ok(found.first().and_then(|it| Some(it.1[0].1.as_ref()?.offset)))
        })
    }

    async fn fetch_when_loaded(&self) -> Option<i64> {
        for _ in 0..10_000 {
            match self.fetch().await.unwrap() {
                Ok(found) => return found,
                Err(_) => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
        panic!("the groups were never loaded");
    }
}

#[tokio::test]
async fn nothing_is_answered_before_its_write_and_commits_that_wait_share_the_next() {
    let mut bench = Bench::start(PATIENCE);
    let (mut first, mut fetch) = (bench.commit(1), bench.fetch());
    let write = bench.next_write().await;
    let later: Vec<_> = (2..=20).map(|value| bench.commit(value)).collect();
    assert!(first.try_recv().is_err() && fetch.try_recv().is_err());
    bench.store(write, Ok(()));
    assert_eq!((first.await, fetch.await), (Ok(Ok(())), Ok(Ok(Some(1)))));
    let write = bench.next_write().await;
    assert_eq!(Batch::parse(&write.batches[0]).unwrap().header().record_count(), 19);
    bench.store(write, Ok(()));
    for answer in later {
        assert_eq!(answer.await, Ok(Ok(())));
    }
}

#[tokio::test]
async fn after_a_failed_write_only_what_the_log_holds_is_shown() {
    let mut bench = Bench::start(PATIENCE);
    for (value, is_stored, shown) in [(1, true, 1), (2, false, 1), (3, true, 3)] {
        let (commit, fetch) = (bench.commit(value), bench.fetch());
        let write = bench.next_write().await;
        if is_stored {
            bench.store(write, Err(KafkaStorageError))
        } else {
            drop(write)
        }
        assert_eq!((commit.await, fetch.await), (Ok(Err(NotCoordinator)), Ok(Err(NotCoordinator))));
        assert_eq!(bench.fetch_when_loaded().await, Some(shown));
    }
}

#[tokio::test]
async fn stuck_write_times_out_and_is_not_missed_if_it_lands() {
    let mut bench = Bench::start(Duration::from_millis(10));
    let commit = bench.commit(1);
    let write = bench.next_write().await;
    assert_eq!(commit.await, Ok(Err(CoordinatorNotAvailable)));
    assert_eq!(bench.fetch().await, Ok(Err(CoordinatorNotAvailable)));
    bench.store(write, Ok(()));
    assert_eq!(bench.fetch_when_loaded().await, Some(1));
}

#[tokio::test]
async fn long_load_tells_clients_to_try_again() {
    let bench = Bench::start(PATIENCE);
    let reading = bench.reading.try_lock().unwrap();
    assert_eq!(bench.fetch().await, Ok(Err(CoordinatorLoadInProgress)));
    drop(reading);
    assert_eq!(bench.fetch_when_loaded().await, None);
}

#[tokio::test]
async fn stopping_answers_a_waiting_join_and_returns_the_memory() {
    let mut bench = Bench::start(PATIENCE);
    let join = bench.submit(|machine| Ok(machine.join(GROUP, &newcomer())));
    let write = bench.next_write().await;
    bench.store(write, Ok(()));
    let join = join.await.unwrap().unwrap();
    assert!(bench.limits.used_bytes() > 0);
    drop(bench.jobs);
    assert_eq!(join.await, Ok(Err(NotCoordinator.into())));
    bench.task.await.unwrap();
    assert_eq!(bench.limits.used_bytes(), 0);
}

#[tokio::test]
async fn topic_made_anew_inherits_no_offset_even_if_the_tombstone_fails_once() {
    let version = Arc::<AtomicU64>::default();
    let mut bench = Bench::start_at(PATIENCE, version.clone());
    let commit = bench.commit(5000);
    let write = bench.next_write().await;
    bench.store(write, Ok(()));
    assert_eq!(commit.await, Ok(Ok(())));

    version.store(1, Relaxed);
    drop(bench.fetch());
    drop(bench.next_write().await);
    let tombstone = bench.next_write().await;
    bench.store(tombstone, Ok(()));
    assert_eq!(bench.fetch_when_loaded().await, None);
}
