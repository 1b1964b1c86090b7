//! A connection's one timer. Moving a deadline costs no more than reading the clock.

use std::cell::Cell;
use std::time::Duration;

use tailrace_runtime::Socket;
use tokio::time::Instant;

/// A request or response that moves less than this in the time allowed has stalled.
pub const PROGRESS_BYTES: u64 = 64 << 10;

/// What the connection is waiting for its client to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Awaiting {
    /// The broker has the next move.
    Nothing,
    NextRequest,
    RestOfRequest,
    RoomToSend,
}

pub struct Watchdog<'a> {
    socket: &'a Socket,
    max_idle: Duration,
    max_stall: Duration,
    awaiting: Cell<Awaiting>,
    /// When the clock was started, and how much the socket had moved by then.
    since: Cell<(Instant, u64)>,
}

impl<'a> Watchdog<'a> {
    pub fn new(socket: &'a Socket, max_idle: Duration, max_stall: Duration) -> Watchdog<'a> {
        let (awaiting, since) = (Cell::new(Awaiting::NextRequest), Cell::new((Instant::now(), 0)));
        Watchdog { socket, max_idle, max_stall, awaiting, since }
    }

    /// Starts the clock for `awaiting`, unless it is running already.
    pub fn expect(&self, awaiting: Awaiting) {
        if self.awaiting.replace(awaiting) != awaiting && awaiting != Awaiting::Nothing {
            self.restart();
        }
    }

    fn restart(&self) {
        self.since.set((Instant::now(), self.socket.moved_bytes()));
    }

    /// Finishes when the client has taken too long, with what it failed to do.
    pub async fn expired(&self) -> Awaiting {
        loop {
            let left = match self.awaiting.get() {
                Awaiting::Nothing => Duration::MAX,
                Awaiting::NextRequest => self.max_idle.saturating_sub(self.since.get().0.elapsed()),
                _ => self.max_stall.saturating_sub(self.since.get().0.elapsed()),
            };
            if left.is_zero() {
                if self.socket.moved_bytes() < self.since.get().1 + PROGRESS_BYTES {
                    return self.awaiting.get();
                }
                self.restart();
                continue;
            }
            // No deadline that is set during this sleep can fall before its end.
            tokio::time::sleep(left.min(self.max_idle).min(self.max_stall)).await;
        }
    }
}

/// The time allowed for that progress while memory is short.
pub const SCARCE_STALL: Duration = Duration::from_secs(2);
