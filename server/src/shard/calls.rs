//! Asks the owners of a request's partitions: one call to each, and the answers in the request's order.

use std::rc::Rc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError;
use tailrace_runtime::{Reply, ShardHandle};
use tokio::sync::oneshot;

use super::Shard;
use crate::catalog::Place;

/// For a task that is on no shard: runs `start` on all of them at once. `None` if one has stopped.
pub async fn on_every_shard<T: Send + 'static, F: Future<Output = T> + 'static>(
    shards: &ShardHandle<Shard>,
    start: impl FnOnce(Rc<Shard>) -> F + Clone + Send + 'static,
) -> Option<Vec<T>> {
    let runs = Vec::from_iter((0..shards.shard_count()).map(|to| shards.run(to, start.clone())));
    join_all(runs).await.into_iter().map(Result::ok).collect()
}

/// One answer for each item, in order. Each owner runs `ask` on its items one by one, and yields as it goes.
pub async fn ask_each<I: Send + 'static, O: Send + 'static>(
    shard: &Rc<Shard>,
    items: impl IntoIterator<Item = Result<(Place, I), ResponseError>>,
    ask: impl AsyncFn(&Shard, Place, I) -> Result<O, ResponseError> + Clone + Send + 'static,
) -> Answers<O> {
    let start = move |owner: Rc<Shard>, share: Vec<(Place, I)>| async move {
        let mut answers = Vec::with_capacity(share.len());
        for (place, item) in share {
            answers.push(ask(&owner, place, item).await);
            tokio::task::coop::consume_budget().await;
        }
        answers
    };
    scatter(shard, items, start).await
}

/// Hands each owner its share of `items`, in order, and starts the task that `start` returns
/// there. The task gives one answer for each item.
pub async fn scatter<I, O, F>(
    shard: &Rc<Shard>,
    items: impl IntoIterator<Item = Result<(Place, I), ResponseError>>,
    start: impl FnOnce(Rc<Shard>, Vec<(Place, I)>) -> F + Clone + Send + 'static,
) -> Answers<O>
where
    I: Send + 'static,
    O: Send + 'static,
    F: Future<Output = Answers<O>> + 'static,
{
    share_out(shard, items, move |owner, share, reply| {
        let (task, router) = (start(owner.clone(), share), owner.router.clone());
        tokio::task::spawn_local(async move { router.reply(reply, task.await) });
    })
    .await
    .collect()
    .await
}

/// As [`scatter`], for a short `job` that sees to the reply itself. It does not wait for the answers.
pub async fn share_out<I: Send + 'static, O: Send + 'static>(
    shard: &Rc<Shard>,
    items: impl IntoIterator<Item = Result<(Place, I), ResponseError>>,
    job: impl FnOnce(&Rc<Shard>, Vec<(Place, I)>, Reply<Answers<O>>) + Clone + Send + 'static,
) -> Gathering<O> {
    let items = items.into_iter();
    let even_share = items.size_hint().0.div_ceil(shard.router.shard_count());
    let mut shares: Vec<(usize, Vec<(Place, I)>)> = Vec::new();
    let mut file = |(place, item): (Place, I)| {
        let share = shares.iter().position(|&(to, _)| to == place.shard).unwrap_or(shares.len());
        if share == shares.len() {
            shares.push((place.shard, Vec::with_capacity(even_share)));
        }
        shares[share].1.push((place, item));
        share
    };
    let mut slots = Vec::with_capacity(items.size_hint().0);
    slots.extend(items.map(|item| item.map(&mut file)));
    let mut calls = Vec::with_capacity(shares.len());
    for (to, share) in shares {
        shard.router.room(to).await;
        let job = job.clone();
        let call = shard.router.call(shard, to, move |owner, reply| job(owner, share, reply));
        calls.push(Call::Waiting(call));
    }
    Gathering { slots, calls }
}

/// An owner's answer to each item of its share.
pub type Answers<O> = Vec<Result<O, ResponseError>>;

/// The answers to a [`share_out`].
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
