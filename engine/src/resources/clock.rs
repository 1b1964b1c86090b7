//! A shard's time of day, and the time by which it deletes records.

use std::cell::Cell;

use tailrace_runtime::{Belief, Reading};

pub struct Clock {
    simulated: Cell<Option<Reading>>,
    belief: Belief,
}

impl Clock {
    pub fn new() -> Clock {
        Clock { simulated: Cell::new(None), belief: Belief::new(tailrace_runtime::now_ms()) }
    }

    pub fn simulate(&self, now_ms: i64) {
        self.simulated.set(Some(Reading::new(now_ms)));
        self.belief.reset(now_ms);
    }

    /// With `None`, no time is sure until there is one.
    pub fn agree(&self, now_ms: Option<i64>) {
        self.belief.agree(now_ms);
    }

    pub fn now_ms(&self) -> i64 {
        self.simulated.get().map_or_else(tailrace_runtime::now_ms, Reading::ms)
    }

    /// A time that has surely come.
    pub fn sure_ms(&self) -> i64 {
        self.belief.time(self.now_ms()).sure_ms
    }
}
