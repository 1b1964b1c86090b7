//! How whoever queued a batch hears what became of it.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::error::{Error, Result};
use crate::log::state::Bounds;
use crate::types::Offset;

/// Where an appended batch is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Appended {
    /// The offset of its first record.
    pub base_offset: Offset,
    /// The offset of its last record.
    pub last_offset: Offset,
    /// Its largest timestamp.
    pub max_timestamp: i64,
    /// Whether this was a retry, and the offsets are those of the original.
    pub is_duplicate: bool,
}

/// The outcome of an append. Dropping it does not withdraw the batch.
pub struct Appending(oneshot::Receiver<Result<Appended>>);

impl Future for Appending {
    type Output = Result<Appended>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|sent| sent.unwrap_or(Err(Error::Closed)))
    }
}

/// A batch that is in its log.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    /// Where it is.
    pub appended: Appended,
    /// The log's offsets right after the write, before anything else could change them.
    pub bounds: Bounds,
    /// How long its write took, with the sync if one was due. Zero for a duplicate.
    pub disk_time: Duration,
}

/// Hears of many batches, without a channel or a wake-up for each.
pub trait Tally {
    /// Called once for each batch. It must not call back into the log.
    fn settle(&self, slot: usize, outcome: Result<Receipt>);
}

pub enum Outcome {
    Awaited(oneshot::Sender<Result<Appended>>),
    Tallied(Rc<dyn Tally>, usize),
}

impl Outcome {
    pub fn awaited() -> (Outcome, Appending) {
        let (sender, receiver) = oneshot::channel();
        (Outcome::Awaited(sender), Appending(receiver))
    }

    pub fn settle(self, result: Result<Receipt>) {
        match self {
            Outcome::Awaited(sender) => drop(sender.send(result.map(|it| it.appended))),
            Outcome::Tallied(tally, slot) => tally.settle(slot, result),
        }
    }
}
