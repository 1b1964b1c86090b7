//! When a batch is acknowledged, and the queue of those who wait for that.

use std::collections::VecDeque;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_engine::Offset;
use tailrace_engine::local::Bounds;

use super::driver::{Action, Driver, Waiter};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// Once it is written.
    Leader,
    /// Once it is committed, if that takes no longer than this.
    All(Duration),
}

impl Acks {
    /// Whether a batch that ends at `end` has yet to be committed for its answer. `written` are the
    /// bounds just after its write. They are not a later role's, since none begins with a write queued.
    pub fn must_wait(self, end: Offset, written: Bounds) -> bool {
        matches!(self, Acks::All(_)) && written.high_watermark < end
    }
}

/// Who waits for the high watermark to reach which offset, lowest first.
pub struct Waiters<W>(VecDeque<(Offset, W)>);

impl<W: Waiter> Waiters<W> {
    pub fn new() -> Waiters<W> {
        Waiters(VecDeque::new())
    }

    pub fn add(&mut self, offset: Offset, waiter: W) {
        while self.0.pop_front_if(|(_, first)| first.has_given_up()).is_some() {}
        self.0.insert(self.0.partition_point(|(other, _)| *other <= offset), (offset, waiter));
    }

    /// Answers those whose records are committed.
    pub fn release(&mut self, driver: &mut impl Driver<W>) {
        let committed = driver.bounds().high_watermark;
        while let Some((_, waiter)) = self.0.pop_front_if(|(offset, _)| *offset <= committed) {
            driver.act(Action::Answer(waiter, Ok(())));
        }
        debug_assert!(self.0.iter().all(|(offset, _)| *offset > committed), "waiters are in order");
    }

    pub fn refuse(&mut self, code: ResponseError, driver: &mut impl Driver<W>) {
        for (_, waiter) in self.0.drain(..) {
            driver.act(Action::Answer(waiter, Err(code)));
        }
    }
}
