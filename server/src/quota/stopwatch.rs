//! Measures work for `request_percentage`: the time inside `poll`, and not the waits between.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

/// The working time of one task. While it is off, it reads no clock.
#[derive(Default)]
pub struct Stopwatch {
    is_on: Cell<bool>,
    /// The start of the part of this poll that is not yet in `spent`.
    since: Cell<Option<Instant>>,
    spent: Cell<Duration>,
}

impl Stopwatch {
    /// Runs `work`, from inside which the other methods are called.
    pub fn watch<F: Future>(&self, mut work: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            self.start();
            let poll = work.as_mut().poll(context);
            self.stop();
            poll
        })
    }

    /// It counts from zero again.
    pub fn switch(&self, is_on: bool) {
        self.is_on.set(is_on);
        self.spent.take();
        self.start();
    }

    pub fn is_on(&self) -> bool {
        self.is_on.get()
    }

    /// Adds work that another task did.
    pub fn add(&self, spent: Duration) {
        self.spent.update(|it| it + spent);
    }

    /// The time since the last call.
    pub fn lap(&self) -> Duration {
        self.stop();
        self.start();
        self.spent.take()
    }

    fn start(&self) {
        self.since.set(self.is_on.get().then(Instant::now));
    }

    fn stop(&self) {
        if let Some(since) = self.since.take() {
            self.add(since.elapsed());
        }
    }
}

/// The output of `work` and, if `is_on`, its working time.
pub async fn timed<T>(is_on: bool, work: impl Future<Output = T>) -> (T, Duration) {
    let (mut work, mut spent) = (pin!(work), Duration::ZERO);
    let output = poll_fn(|context| {
        let since = is_on.then(Instant::now);
        let poll = work.as_mut().poll(context);
        spent += since.map_or(Duration::ZERO, |since| since.elapsed());
        poll
    })
    .await;
    (output, spent)
}
