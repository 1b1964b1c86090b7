//! A fetch's dealings with its owners: it asks them, waits, and brings their answers up to date.
//!
//! | The fetch's partitions | Crossings between shards, if it waits |
//! |---|---|
//! | All on one other shard | Two: the ask, and the answer with the plans |
//! | On several | An ask and an answer for each, and then one wake with the plans |
//! | All quiet in a session | The wake with the plan |
//!
//! After a wake, another owner is asked again only if its answers no longer hold. A reader that was
//! behind leaves no watches, so its first wait over several owners asks each of them twice.

use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError::UnknownServerError;
use tailrace_runtime::Reply;

use super::hot;
use super::request::{Answer, Asked, FetchLimits, Fetched, Item, is_news, missing_bytes};
use super::watch::{SessionWatch, Waiter, Wake};
use crate::shard::{Shard, scatter};

/// The latest answers to one fetch.
pub struct Round<'a> {
    shard: &'a Rc<Shard>,
    limits: FetchLimits,
    /// One for each item, in order.
    pub answers: Vec<Answer>,
    /// The session's, or else the one for the coming wait.
    watch: Option<Arc<SessionWatch>>,
    /// Whether every owner has been told that the fetch may wait on these answers.
    may_wait: bool,
}

impl<'a> Round<'a> {
    pub fn new(
        shard: &'a Rc<Shard>,
        limits: FetchLimits,
        watch: Option<Arc<SessionWatch>>,
    ) -> Self {
        Round { shard, limits, answers: Vec::new(), watch, may_wait: false }
    }

    /// If not, it must ask again first.
    pub fn may_wait(&self) -> bool {
        self.may_wait
    }

    /// Asks every owner. None waits for a disk or for records.
    pub async fn ask(&mut self, items: &[Item], may_wait: bool) {
        self.answers = Vec::new();
        self.watch.take_if(|it| !it.is_lasting());
        self.may_wait = may_wait || self.watch.is_some();
        self.answers = self.gather(items).await;
    }

    async fn gather(&mut self, items: &[Item]) -> Vec<Answer> {
        let (shard, limits) = (self.shard, self.limits);
        let new_watch = || SessionWatch::for_one_wait(shard);
        if self.is_local(items) {
            let share = items.iter().flatten();
            let answers = hot::read(shard, share.clone(), limits).await;
            if self.watch.is_some() || self.may_wait && !suffices(share.clone(), &answers, limits) {
                let watch = self.watch.get_or_insert_with(new_watch);
                watch.watch(shard, share, &answers, limits.visibility);
            }
            return answers;
        }
        if self.may_wait {
            self.watch.get_or_insert_with(new_watch);
        }
        let watch = self.watch.clone();
        let ask = move |owner: Rc<Shard>, share: Vec<Asked>| async move {
            answer(&owner, &share, limits, watch.as_ref()).await
        };
        scatter(shard, items.iter().copied(), ask).await
    }

    /// Whether the fetch's own shard owns them all.
    pub fn is_local(&self, items: &[Item]) -> bool {
        are_on(items, self.shard.id())
    }

    /// The other shard that owns all that could end the fetch's wait, if one does.
    pub fn sole_owner(&self, items: &[Item]) -> Option<usize> {
        let owner = items.first()?.ok()?.0.shard;
        let is_sole = owner != self.shard.id()
            && are_on(items, owner)
            && !self.watch.as_ref().is_some_and(|it| it.has_quiet(items.len()));
        is_sole.then_some(owner)
    }

    /// Asks the sole owner, which can tell by itself if there is too little, and then keeps its answer
    /// back until there is more or `enough` finishes. True if it did.
    pub async fn ask_and_wait(
        &mut self,
        to: usize,
        items: &[Item],
        enough: impl Future<Output = ()>,
    ) -> bool {
        let (shard, limits) = (self.shard, self.limits);
        let watch = self.watch.get_or_insert_with(|| SessionWatch::for_one_wait(shard)).clone();
        let (asked, for_owner) = (all_asked(items), watch.clone());
        shard.router.room(to).await;
        let mut call = shard.router.call(shard, to, move |owner, reply| {
            let waiter = Waiter { reply, asked, limits };
            tokio::task::spawn_local(answer_or_wait(owner.clone(), waiter, for_owner));
        });
        let wake = tokio::select! {
            biased;
            wake = &mut call => wake,
            () = enough => {
                shard.router.room(to).await;
                shard.router.call(shard, to, move |owner, _: Reply<()>| watch.interrupt(owner));
                call.await
            }
        };
        let Wake { asked, answers } = wake.unwrap_or_default();
        (self.answers, self.may_wait) = (answers, asked.is_empty());
        // A shard that has stopped gives no answer.
        self.answers.resize_with(items.len(), || Err(UnknownServerError));
        !asked.is_empty()
    }

    /// Waits until the partitions may have grown by `missing_bytes` since the answers.
    pub async fn wait(&mut self, items: &[Item], missing_bytes: u64) -> Wake {
        assert!(self.may_wait, "a fetch waits on answers that nobody watches");
        // Too few records to answer with must not pin their memory and files through the wait.
        for answer in self.answers.iter_mut().filter(|it| is_news(it)) {
            *answer = Err(UnknownServerError);
        }
        let Some(watch) = self.watch.clone() else { return std::future::pending().await };
        let (shard, asked, limits) = (self.shard, all_asked(items), self.limits);
        let wake = shard.router.call(shard, shard.id(), move |here, reply| {
            watch.wait(here, Waiter { reply, asked, limits }, missing_bytes);
        });
        wake.await.unwrap_or_default()
    }

    /// Call after [`Round::wait`], however that ended. `items` may have grown since.
    pub async fn end_wait(&mut self, items: &[Item], wake: Option<Wake>) {
        self.watch.iter().for_each(|it| it.end_wait());
        let Some((wake, watch)) = wake.zip(self.watch.as_ref()) else {
            return self.ask(items, false).await;
        };
        self.answers.resize_with(items.len(), || Err(UnknownServerError));
        let mut fresh = wake.asked.into_iter().zip(wake.answers).peekable();
        let (mut stale, mut places) = (Vec::new(), Vec::new());
        for (at, (item, answer)) in items.iter().zip(&mut self.answers).enumerate() {
            // A session may have asked for another offset since it left its watch.
            if let Some((_, new)) = fresh.next_if(|(asked, _)| item.is_ok_and(|it| it.1 == asked.1))
            {
                *answer = new;
            } else if !matches!(answer, Ok(Fetched::Records(..)))
                || !item.is_ok_and(|it| watch.is_unchanged(&it))
            {
                stale.push(*item);
                places.push(at);
            }
        }
        drop(fresh);
        self.watch.take_if(|it| !it.is_lasting());
        self.may_wait = false;
        for (at, new) in places.into_iter().zip(self.gather(&stale).await) {
            self.answers[at] = new;
        }
    }
}

fn are_on(items: &[Item], shard: usize) -> bool {
    items.iter().all(|item| item.is_ok_and(|(place, _)| place.shard == shard))
}

fn all_asked(items: &[Item]) -> Vec<Asked> {
    let mut asked = Vec::with_capacity(items.len());
    asked.extend(items.iter().flatten());
    asked
}

/// Whether one owner's answers are enough to end the fetch, whatever the others have.
fn suffices<'a>(
    share: impl Iterator<Item = &'a Asked>,
    answers: &[Answer],
    limits: FetchLimits,
) -> bool {
    answers.iter().any(is_news) && missing_bytes(share.map(Some), answers, limits) == 0
}

/// On an owner: answers for its share, and watches it if the fetch may have to wait.
async fn answer(
    owner: &Rc<Shard>,
    share: &[Asked],
    limits: FetchLimits,
    watch: Option<&Arc<SessionWatch>>,
) -> Vec<Answer> {
    let answers = hot::read(owner, share.iter(), limits).await;
    if let Some(watch) =
        watch.filter(|it| it.is_lasting() || !suffices(share.iter(), &answers, limits))
    {
        watch.watch(owner, share.iter(), &answers, limits.visibility);
    }
    answers
}

/// On a sole owner. An answer that it gives at once names no partitions, unlike a wake.
async fn answer_or_wait(owner: Rc<Shard>, waiter: Waiter, watch: Arc<SessionWatch>) {
    let answers = answer(&owner, &waiter.asked, waiter.limits, Some(&watch)).await;
    let missing_bytes = missing_bytes(waiter.asked.iter().map(Some), &answers, waiter.limits);
    // It is the fetch that starts the reads of cold partitions.
    if missing_bytes == 0 || answers.iter().any(|it| matches!(it, Ok(Fetched::Cold(..)))) {
        return owner.router.reply(waiter.reply, Wake { asked: Vec::new(), answers });
    }
    watch.wait(&owner, waiter, missing_bytes);
}
