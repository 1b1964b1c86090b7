//! Carries work from one shard to another.
//!
//! Jobs collect in an outbox for each peer and cross once per loop turn, as one message, in the order
//! posted. New work waits for [`Router::room`]. Replies do not, since each one answers work that
//! was admitted, so no shard ever has to stop draining its mailbox.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, oneshot};

use super::mailbox::Mailbox;
use crate::io::{Io, WakeFd};

/// How many jobs may wait in one outbox before new work for that peer is held back.
const CREDITS: usize = 256;

/// Messages that one mailbox holds.
const MAILBOX_MESSAGES: usize = 256;

/// Work for a shard whose state is an `S`. It runs between tasks, so it must be short.
pub type Job<S> = Box<dyn FnOnce(&Rc<S>) + Send>;

/// The receiving end of one shard.
pub(super) struct Inbox<S> {
    mailbox: Mailbox<Vec<Job<S>>>,
    bell: WakeFd,
}

impl<S> Inbox<S> {
    pub fn new() -> std::io::Result<Inbox<S>> {
        Ok(Inbox { mailbox: Mailbox::new(MAILBOX_MESSAGES), bell: WakeFd::new()? })
    }

    pub async fn serve(&self, state: &Rc<S>) -> std::io::Result<()> {
        let wakes = self.bell.watch()?;
        loop {
            while let Some(jobs) = self.mailbox.receive_or_sleep() {
                for job in jobs {
                    job(state);
                    tokio::task::coop::consume_budget().await;
                }
            }
            wakes.next().await?;
        }
    }
}

/// One shard's way to the others.
pub struct Router<S> {
    id: usize,
    inboxes: Arc<[Inbox<S>]>,
    outboxes: Vec<RefCell<Vec<Job<S>>>>,
    posted: Notify,
    sent: Notify,
    io: Io,
}

/// The way back to the shard that made a [`Router::call`].
pub struct Reply<T> {
    origin: usize,
    sender: oneshot::Sender<T>,
}

impl<T> Reply<T> {
    /// Whether the caller still wants the answer.
    pub fn is_awaited(&self) -> bool {
        !self.sender.is_closed()
    }

    /// Finishes once it does not.
    pub async fn abandoned(&mut self) {
        self.sender.closed().await;
    }
}

impl<S: 'static> Router<S> {
    pub(super) fn new(id: usize, inboxes: Arc<[Inbox<S>]>, io: Io) -> Router<S> {
        let outboxes = inboxes.iter().map(|_| RefCell::default()).collect();
        Router { id, inboxes, outboxes, posted: Notify::new(), sent: Notify::new(), io }
    }

    /// This shard's number.
    pub fn id(&self) -> usize {
        self.id
    }

    /// How many shards there are.
    pub fn shard_count(&self) -> usize {
        self.outboxes.len()
    }

    /// Waits until `shard` may be given new work.
    pub async fn room(&self, shard: usize) {
        while self.outboxes[shard].borrow().len() >= CREDITS {
            self.sent.notified().await;
        }
    }

    fn post(&self, shard: usize, job: impl FnOnce(&Rc<S>) + Send + 'static) {
        let mut outbox = self.outboxes[shard].borrow_mut();
        if outbox.is_empty() {
            self.posted.notify_one();
        }
        outbox.push(Box::new(job));
        self.io.counters().crossings.add(1);
    }

    /// Has `shard` run `job`, in the order of these calls. The job answers through [`Router::reply`],
    /// now or later. If `shard` is this one, whose state is `here`, the job runs at once.
    pub fn call<T: Send + 'static>(
        &self,
        here: &Rc<S>,
        shard: usize,
        job: impl FnOnce(&Rc<S>, Reply<T>) + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, answer) = oneshot::channel();
        let reply = Reply { origin: self.id, sender };
        if shard == self.id {
            job(here, reply);
        } else {
            self.post(shard, move |state| job(state, reply));
        }
        answer
    }

    /// Answers a call. The caller is woken by its own thread, which takes no lock.
    pub fn reply<T: Send + 'static>(&self, reply: Reply<T>, value: T) {
        self.nudge(reply.origin, move || drop(reply.sender.send(value)));
    }

    /// Has `shard` run `wake`. Like a reply it waits for no room, so it must answer admitted work.
    pub fn nudge(&self, shard: usize, wake: impl FnOnce() + Send + 'static) {
        if shard == self.id { wake() } else { self.post(shard, move |_| wake()) }
    }

    pub(super) async fn send_outboxes(&self) {
        loop {
            self.posted.notified().await;
            while !self.send_once() {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
    }

    /// False if a mailbox was full.
    fn send_once(&self) -> bool {
        let mut all_sent = true;
        for (outbox, inbox) in self.outboxes.iter().zip(&*self.inboxes) {
            if !outbox.borrow().is_empty()
                && let Err(jobs) = inbox.mailbox.send(outbox.take(), || inbox.bell.wake())
            {
                outbox.replace(jobs);
                all_sent = false;
            }
        }
        self.sent.notify_waiters();
        all_sent
    }
}
