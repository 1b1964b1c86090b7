//! Bounded waits on conditions.

use std::time::{Duration, Instant};

/// How long anything may take before a test gives up. It is no measure of speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `probe` until it gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
