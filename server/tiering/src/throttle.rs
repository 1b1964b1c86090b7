//! A limit on the bytes that go to the store, or come from it. Callers queue, and a new rate
//! applies to those who are waiting too.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

/// How much of the rate is saved up while nothing moves, as between requests.
const BURST: Duration = Duration::from_millis(250);

const RECHECK: Duration = Duration::from_millis(100);

pub struct Throttle {
    /// In bytes a second. 0 is no limit.
    rate: AtomicU64,
    /// What has been taken and not yet paid for, and when that was so.
    debt: Mutex<(f64, Instant)>,
}

impl Default for Throttle {
    fn default() -> Throttle {
        Throttle { rate: AtomicU64::new(0), debt: Mutex::new((0.0, Instant::now())) }
    }
}

impl Throttle {
    pub fn set(&self, rate: Option<u64>) {
        self.rate.store(rate.unwrap_or(0), Relaxed);
    }

    pub fn rate(&self) -> Option<u64> {
        Some(self.rate.load(Relaxed)).filter(|&it| it > 0)
    }

    /// Waits until all that was taken before is paid for.
    pub async fn take(&self, bytes: usize) {
        let (debt_bytes, at) = &mut *self.debt.lock().await;
        while let Some(rate) = self.rate().map(|it| it as f64) {
            let paid_bytes = rate * std::mem::replace(at, Instant::now()).elapsed().as_secs_f64();
            *debt_bytes = (*debt_bytes - paid_bytes).max(-rate * BURST.as_secs_f64());
            if *debt_bytes <= 0.0 {
                *debt_bytes += bytes as f64;
                return;
            }
            sleep(
                Duration::from_secs_f64(*debt_bytes / rate)
                    .clamp(Duration::from_millis(1), RECHECK),
            )
            .await;
        }
        *debt_bytes = 0.0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn rate_holds_and_a_new_one_frees_a_waiter() {
        let (throttle, started) = (Throttle::default(), Instant::now());
        throttle.set(Some(1000));
        for _ in 0..21 {
            throttle.take(500).await;
        }
        assert!((9.9..10.1).contains(&started.elapsed().as_secs_f64()), "{:?}", started.elapsed());

        throttle.take(1_000_000).await;
        let raise = async {
            sleep(Duration::from_secs(1)).await;
            throttle.set(Some(1_000_000));
        };
        let started = Instant::now();
        tokio::join!(throttle.take(1), raise);
        assert!((1.8..2.2).contains(&started.elapsed().as_secs_f64()), "{:?}", started.elapsed());
    }
}
