//! An open-loop schedule: send times are fixed in advance, whatever the broker does.

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use anyhow::Result;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::unix::AsyncFd;

use super::traffic::now_ns;
use crate::sys::watch_readable;

/// Waits on a timerfd, because tokio's 1 ms tick would be most of the latency being measured.
#[derive(Debug)]
pub struct Pacer {
    timer: TimerFd,
    expired: AsyncFd<OwnedFd>,
    due_ns: u64,
    interval_ns: u64,
}

impl Pacer {
    pub fn new(first_ns: u64, interval_ns: u64) -> Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        let expired = watch_readable(timer.as_fd().try_clone_to_owned()?)?;
        Ok(Self { timer, expired, due_ns: first_ns, interval_ns })
    }

    /// When the next send is due.
    pub fn due_ns(&self) -> u64 {
        self.due_ns
    }

    /// Waits for the next send and returns when it was due, however late that is. Cancel-safe.
    pub async fn tick(&mut self) -> Result<u64> {
        while let wait_ns @ 1.. = self.due_ns.saturating_sub(now_ns()) {
            let expiration = Expiration::OneShot(Duration::from_nanos(wait_ns).into());
            self.timer.set(expiration, TimerSetTimeFlags::empty())?;
            self.expired.readable().await?.clear_ready();
        }
        let due_ns = self.due_ns;
        self.due_ns += self.interval_ns;
        Ok(due_ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn stall_does_not_move_the_schedule_and_no_tick_is_early() {
        let first_ns = now_ns();
        let mut pacer = Pacer::new(first_ns, 1_000_000).unwrap();
        std::thread::sleep(Duration::from_millis(5));
        for n in 0..10 {
            let due_ns = pacer.tick().await.unwrap();
            assert_eq!(due_ns, first_ns + n * 1_000_000);
            assert!(now_ns() >= due_ns);
        }
    }
}
