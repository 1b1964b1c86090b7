//! Warnings about peers, which try again several times a second.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const QUIET: Duration = Duration::from_secs(60);
const MAX_LINES: usize = 64;

/// Logs each line at most once a minute, and a bounded number of different ones.
#[derive(Default)]
pub struct Complaints(Mutex<HashMap<String, Instant>>);

impl Complaints {
    pub fn log(&self, line: String) {
        let mut recent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        recent.retain(|_, logged| logged.elapsed() < QUIET);
        if recent.len() < MAX_LINES && !recent.contains_key(&line) {
            tracing::warn!("{line}");
            recent.insert(line, Instant::now());
        }
    }
}
