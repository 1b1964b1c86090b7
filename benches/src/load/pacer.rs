//! An open-loop schedule: send times are fixed in advance, whatever the broker does.

use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::Result;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::unix::AsyncFd;

use super::traffic::now_ns;
use crate::sys::watch_readable;

/// Waits on a timerfd, because tokio's 1 ms tick would be most of the latency being measured.
#[derive(Debug)]
pub struct Pacer {
    timer: AsyncFd<OwnedFd>,
    due_ns: u64,
    interval_ns: u64,
}

impl Pacer {
    pub fn new(first_ns: u64, interval_ns: u64) -> Result<Self> {
        let flags = TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC;
        let timer = watch_readable(timerfd_create(TimerfdClockId::Monotonic, flags)?)?;
        Ok(Self { timer, due_ns: first_ns, interval_ns })
    }

    /// When the next send is due.
    pub fn due_ns(&self) -> u64 {
        self.due_ns
    }

    /// Waits for the next send and returns when it was due, however late that is. Cancel-safe.
    pub async fn tick(&mut self) -> Result<u64> {
        while let wait_ns @ 1.. = self.due_ns.saturating_sub(now_ns()) {
            let it_value = Duration::from_nanos(wait_ns).try_into()?;
            let once = Itimerspec { it_interval: Timespec::default(), it_value };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
            self.timer.readable().await?.clear_ready();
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
