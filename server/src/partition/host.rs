//! One shard's logs, and its way to the logs of the others.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use rustc_hash::FxHashMap;
use tailrace_engine::Error;
use tailrace_engine::local::LogContext;
use tailrace_metadata::NodeId;
use tailrace_runtime::{Io, Reply, Router, ShardParts};
use tokio::sync::oneshot;

use super::append::Retries;
use super::catalog::{Catalog, PartitionKey, Place};
use super::follow::feed::Feed;
use super::log_dirs::LogDirs;
use super::refusal::code_for;
use super::replica::{FetchClass, Replica};
use super::replication::Replication;
use crate::budget::Budget;
use crate::remote::Remote;

/// A failing disk fails every request, and one line in this time says so well enough.
const REPORT_EVERY: Duration = Duration::from_secs(5);

pub struct Partitions {
    pub io: Io,
    pub dirs: LogDirs,
    pub budget: Budget,
    pub replication: Arc<Replication>,
    pub(super) remote: Arc<Remote>,
    pub(super) router: Rc<Router<Partitions>>,
    pub(super) context: Rc<LogContext>,
    pub(super) catalog: RefCell<Rc<Catalog>>,
    /// The logs that this shard owns. `None` is one that could not be opened.
    pub(super) logs: RefCell<FxHashMap<PartitionKey, Option<Rc<Replica>>>>,
    /// Those among them that the controller may need to hear of.
    pub(super) reviewed: RefCell<FxHashMap<PartitionKey, Rc<Replica>>>,
    pub(super) feeds: RefCell<FxHashMap<(NodeId, FetchClass), Rc<Feed>>>,
    pub(super) retries: Retries,
    last_report: Cell<Option<Instant>>,
}

impl Partitions {
    pub fn new(
        parts: ShardParts<Partitions>,
        budget: Budget,
        dirs: LogDirs,
        catalog: Catalog,
        replication: Arc<Replication>,
        remote: Arc<Remote>,
    ) -> Partitions {
        Partitions {
            replication,
            remote,
            feeds: RefCell::default(),
            context: LogContext::new(parts.io.clone(), &budget.logs, parts.max_open_files),
            io: parts.io,
            dirs,
            budget,
            router: parts.router,
            catalog: RefCell::new(Rc::new(catalog)),
            logs: RefCell::default(),
            reviewed: RefCell::default(),
            retries: Retries::new(),
            last_report: Cell::new(None),
        }
    }

    /// This shard's number.
    pub fn shard(&self) -> usize {
        self.router.id()
    }

    pub fn catalog(&self) -> Rc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub(super) fn replica(&self, key: PartitionKey) -> Result<Rc<Replica>, ResponseError> {
        let logs = self.logs.borrow();
        let replica = logs.get(&key).ok_or(ResponseError::UnknownTopicOrPartition)?;
        replica.clone().ok_or(ResponseError::KafkaStorageError)
    }

    /// The replica, if it still leads in the epoch that the asking shard knew of.
    pub(super) fn leader(&self, place: Place) -> Result<Rc<Replica>, ResponseError> {
        let replica = self.replica(place.key).map_err(|code| match code {
            ResponseError::UnknownTopicOrPartition
                if self.catalog().topics.contains_key(&place.key.topic) =>
            {
                ResponseError::NotLeaderOrFollower
            }
            code => code,
        })?;
        replica.leading(place.epoch, |_| ()).map(|()| replica)
    }

    /// A copy of the list, for a task that yields.
    pub(super) fn open_replicas(&self) -> Vec<(PartitionKey, Rc<Replica>)> {
        let logs = self.logs.borrow();
        logs.iter().filter_map(|(key, replica)| Some((*key, replica.clone()?))).collect()
    }

    /// The code to answer with. A fault of ours, unlike one of the client's, is also logged.
    pub(super) fn refuse(&self, error: &Error) -> ResponseError {
        let is_ours = matches!(error, Error::Io { .. } | Error::Corrupt { .. });
        if is_ours && self.last_report.get().is_none_or(|at| at.elapsed() >= REPORT_EVERY) {
            self.last_report.set(Some(Instant::now()));
            tracing::error!("{error}");
        }
        code_for(error)
    }

    /// Hands each owner its share of `items`, in order, and starts the task that `start` returns
    /// there. The task gives one answer for each item.
    pub(super) async fn scatter<I, O, F>(
        self: &Rc<Self>,
        items: impl IntoIterator<Item = Result<(Place, I), ResponseError>>,
        start: impl FnOnce(Rc<Partitions>, Vec<(Place, I)>) -> F + Clone + Send + 'static,
    ) -> Gathering<O>
    where
        I: Send + 'static,
        O: Send + 'static,
        F: Future<Output = Answers<O>> + 'static,
    {
        self.share_out(items, move |owner, share, reply| {
            let (task, router) = (start(owner.clone(), share), owner.router.clone());
            tokio::task::spawn_local(async move { router.reply(reply, task.await) });
        })
        .await
    }

    /// As [`Partitions::scatter`], for a short `job` that sees to the reply itself.
    pub(super) async fn share_out<I: Send + 'static, O: Send + 'static>(
        self: &Rc<Self>,
        items: impl IntoIterator<Item = Result<(Place, I), ResponseError>>,
        job: impl FnOnce(&Rc<Partitions>, Vec<(Place, I)>, Reply<Answers<O>>) + Clone + Send + 'static,
    ) -> Gathering<O> {
        let items = items.into_iter();
        let even_share = items.size_hint().0.div_ceil(self.router.shard_count());
        let mut shares: Vec<(usize, Vec<(Place, I)>)> = Vec::new();
        let mut file = |(place, item): (Place, I)| {
            let share =
                shares.iter().position(|&(shard, _)| shard == place.shard).unwrap_or(shares.len());
            if share == shares.len() {
                shares.push((place.shard, Vec::with_capacity(even_share)));
            }
            shares[share].1.push((place, item));
            share
        };
        let mut slots = Vec::with_capacity(items.size_hint().0);
        slots.extend(items.map(|item| item.map(&mut file)));
        let mut calls = Vec::with_capacity(shares.len());
        for (shard, share) in shares {
            self.router.room(shard).await;
            let job = job.clone();
            let call = self.router.call(self, shard, move |owner, reply| job(owner, share, reply));
            calls.push(Call::Waiting(call));
        }
        Gathering { slots, calls }
    }
}

/// An owner's answer to each item of its share.
pub(super) type Answers<O> = Vec<Result<O, ResponseError>>;

/// The answers to a [`Partitions::scatter`].
pub struct Gathering<O> {
    /// For each item, the call that carries it, or why none does.
    slots: Vec<Result<usize, ResponseError>>,
    calls: Vec<Call<Result<O, ResponseError>>>,
}

enum Call<T> {
    Waiting(oneshot::Receiver<Vec<T>>),
    Answered(std::vec::IntoIter<T>),
}

impl<O> Gathering<O> {
    /// Its items, and then those of `later`.
    pub fn chain(mut self, later: Gathering<O>) -> Gathering<O> {
        let calls_before = self.calls.len();
        self.slots.extend(later.slots.into_iter().map(|slot| slot.map(|call| calls_before + call)));
        self.calls.extend(later.calls);
        self
    }

    /// Waits for every owner. It may be dropped and called again.
    pub async fn ready(&mut self) {
        for call in &mut self.calls {
            if let Call::Waiting(answers) = call {
                *call = Call::Answered(answers.await.unwrap_or_default().into_iter());
            }
        }
    }

    /// The answers, in the order of the items, once [`Gathering::ready`] has finished.
    pub fn answers(mut self) -> impl Iterator<Item = Result<O, ResponseError>> {
        self.slots.into_iter().map(move |slot| match &mut self.calls[slot?] {
            Call::Answered(answers) => {
                answers.next().unwrap_or(Err(ResponseError::UnknownServerError))
            }
            Call::Waiting(_) => Err(ResponseError::UnknownServerError),
        })
    }

    pub async fn collect(mut self) -> Vec<Result<O, ResponseError>> {
        self.ready().await;
        self.answers().collect()
    }
}
