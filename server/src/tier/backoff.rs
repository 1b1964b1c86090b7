//! Pauses that double with each failure in a row.

use std::time::Duration;

use tailrace_config::RemoteConfig;

#[derive(Clone, Copy, Default)]
pub struct Backoff(Duration);

impl Backoff {
    /// The next pause.
    pub fn fail(&mut self, config: &RemoteConfig) -> Duration {
        self.0 = self.0.saturating_mul(2).max(config.backoff).min(config.max_backoff);
        self.0
    }
}
