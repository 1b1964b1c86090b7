//! The time of day, which a simulation can take over.

use std::cell::Cell;

use tokio::time::Instant;

use crate::types::millis;

#[derive(Default)]
pub struct Clock {
    /// What it read at some instant.
    simulated: Cell<Option<(i64, Instant)>>,
}

impl Clock {
    pub fn simulate(&self, now_ms: i64) {
        self.simulated.set(Some((now_ms, Instant::now())));
    }

    pub fn now_ms(&self) -> i64 {
        let simulated = self.simulated.get().map(|(start_ms, at)| start_ms + millis(at.elapsed()));
        simulated.unwrap_or_else(tailrace_runtime::now_ms)
    }
}
