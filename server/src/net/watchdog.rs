//! A connection's one timer. Moving a deadline costs no more than reading the clock.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

/// What the connection is waiting for its client to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaiting {
    /// The broker has the next move.
    Nothing,
    NextRequest,
    RestOfRequest,
    RoomToSend,
}

pub struct Watchdog {
    max_idle: Duration,
    max_stall: Duration,
    awaiting: Cell<Awaiting>,
    since: Cell<Instant>,
}

impl Watchdog {
    pub fn new(max_idle: Duration, max_stall: Duration) -> Watchdog {
        let (awaiting, since) = (Cell::new(Awaiting::NextRequest), Cell::new(Instant::now()));
        Watchdog { max_idle, max_stall, awaiting, since }
    }

    /// Starts the clock for `awaiting`, unless it is running already.
    pub fn expect(&self, awaiting: Awaiting) {
        if self.awaiting.replace(awaiting) != awaiting && awaiting != Awaiting::Nothing {
            self.since.set(Instant::now());
        }
    }

    /// Finishes when the client has taken too long, with what it failed to do.
    pub async fn expired(&self) -> Awaiting {
        loop {
            let left = match self.awaiting.get() {
                Awaiting::Nothing => Duration::MAX,
                Awaiting::NextRequest => self.max_idle.saturating_sub(self.since.get().elapsed()),
                _ => self.max_stall.saturating_sub(self.since.get().elapsed()),
            };
            if left.is_zero() {
                return self.awaiting.get();
            }
            // No deadline that is set during this sleep can fall before its end.
            tokio::time::sleep(left.min(self.max_idle).min(self.max_stall)).await;
        }
    }
}
