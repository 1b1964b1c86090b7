//! How whoever queued a batch hears what became of it.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::sync::oneshot;

use super::state::Appended;
use crate::error::{Error, Result};
use crate::read::Bounds;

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
