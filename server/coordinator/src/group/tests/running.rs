use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use tailrace_engine::{Batch, Offset};
use tailrace_metadata::TopicId;
use tokio::sync::{mpsc, oneshot};

use super::rig::{GROUP, RULES, newcomer, offset, usual_topics};
use crate::group::desk::{self, Job};
use crate::group::runner::{Host, Memory, Metadata, Runner};
use crate::group::step::Rules;

type Answer<T> = oneshot::Receiver<Result<T, ResponseError>>;

/// An append, whose fate the test decides.
struct Write {
    batches: Vec<Bytes>,
    outcome: oneshot::Sender<Result<(), ResponseError>>,
}

struct Log {
    stored: Arc<Mutex<Vec<Bytes>>>,
    writes: mpsc::UnboundedSender<Write>,
    /// Reads wait while a test holds this.
    reading: Arc<tokio::sync::Mutex<()>>,
    /// Raising it deletes every topic and makes it anew.
    version: Arc<AtomicU64>,
}

impl Host for Log {
    async fn append(&self, batches: Vec<Bytes>) -> Result<(), ResponseError> {
        let (outcome, decided) = oneshot::channel();
        let _ = self.writes.send(Write { batches, outcome });
        decided.await.unwrap_or(Err(KafkaStorageError))
    }

    async fn read(&self, offset: Offset, _: usize) -> Result<Bytes, ResponseError> {
        let _reading = self.reading.lock().await;
        let reaches = |it: &&Bytes| Batch::parse(it).unwrap().header().last_offset() >= offset;
        Ok(self.stored.lock().unwrap().iter().find(reaches).cloned().unwrap_or_default())
    }

    fn metadata(&self) -> Metadata {
        let (version, usual) = (self.version.load(Relaxed), usual_topics());
        let made_anew = move |id: TopicId| {
            TopicId(uuid::Uuid::from_u128(id.0.as_u128() ^ (u128::from(version) << 64)))
        };
        Metadata {
            version,
            max_batch_bytes: 1 << 20,
            topic_ids: Box::new(move |name| usual(name).map(made_anew)),
        }
    }
}

struct Bench {
    jobs: mpsc::Sender<Job>,
    writes: mpsc::UnboundedReceiver<Write>,
    stored: Arc<Mutex<Vec<Bytes>>>,
    reading: Arc<tokio::sync::Mutex<()>>,
    memory: Arc<Memory>,
    version: Arc<AtomicU64>,
    task: tokio::task::JoinHandle<()>,
}

impl Bench {
    fn start(commit_timeout: Duration) -> Bench {
        let ((jobs, queue), (sender, writes)) = (mpsc::channel(64), mpsc::unbounded_channel());
        let version = Arc::<AtomicU64>::default();
        let host = Log {
            stored: Arc::default(),
            writes: sender,
            reading: Arc::default(),
            version: version.clone(),
        };
        let (stored, reading) = (host.stored.clone(), host.reading.clone());
        let memory = Arc::new(Memory { limit_bytes: 1 << 20, used_bytes: 0.into() });
        let rules = Rules { initial_delay_ms: 600_000, ..RULES };
        let runner = Runner {
            host,
            partition: 0,
            rules,
            commit_timeout,
            memory: memory.clone(),
            jobs: queue,
        };
        Bench { jobs, writes, stored, reading, memory, version, task: tokio::spawn(runner.run()) }
    }

    fn submit<T>(&self, (job, answer): (Job, T)) -> T {
        assert!(self.jobs.try_send(job).is_ok());
        answer
    }

    fn commit(&self, value: i64) -> Answer<()> {
        self.submit(desk::call(move |it, step| it.commit(GROUP, &offset("read", value), step)?[0]))
    }

    fn fetch(&self) -> Answer<Option<i64>> {
        self.submit(desk::call(|table, _| {
            Ok(table.fetch(GROUP, None).first().and_then(|it| Some(it.1[0].1.as_ref()?.offset)))
        }))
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

    async fn next_write(&mut self) -> Write {
        tokio::time::timeout(PATIENCE, self.writes.recv()).await.unwrap().unwrap()
    }

    fn store(&self, write: Write, outcome: Result<(), ResponseError>) {
        let mut stored = self.stored.lock().unwrap();
        let base_offset = 100 * stored.len() as i64;
        stored.push([&base_offset.to_be_bytes(), &write.batches[0][8..]].concat().into());
        write.outcome.send(outcome).unwrap();
    }
}

const PATIENCE: Duration = Duration::from_secs(60);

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
    let join = bench.submit(desk::join(GROUP.into(), newcomer()));
    let write = bench.next_write().await;
    bench.store(write, Ok(()));
    assert!(bench.memory.used_bytes.load(Relaxed) > 0);
    drop(bench.jobs);
    assert_eq!(join.await, Ok(Err(NotCoordinator.into())));
    bench.task.await.unwrap();
    assert_eq!(bench.memory.used_bytes.load(Relaxed), 0);
}

#[tokio::test]
async fn topic_made_anew_inherits_no_offset_even_if_the_tombstone_fails_once() {
    let mut bench = Bench::start(PATIENCE);
    let commit = bench.commit(5000);
    let write = bench.next_write().await;
    bench.store(write, Ok(()));
    assert_eq!(commit.await, Ok(Ok(())));

    bench.version.store(1, Relaxed);
    drop(bench.fetch());
    drop(bench.next_write().await);
    let tombstone = bench.next_write().await;
    bench.store(tombstone, Ok(()));
    assert_eq!(bench.fetch_when_loaded().await, None);
}
