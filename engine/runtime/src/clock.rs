//! The wall clock, and how far it can be believed.
//!
//! A clock that is wrong can be put right, but what it has deleted is gone. So deletion goes by the
//! earlier of the clock and what the clock should read, given an earlier reading and the time since.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

/// A clock may be off by this much, which is more than NTP leaves.
const TOLERANCE_MS: i64 = 10_000;

/// With nobody to ask, a clock that has jumped is believed once it has stayed there this long.
const BELIEVE_AFTER: Duration = Duration::from_hours(1);

/// Milliseconds since the Unix epoch.
pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// What some clock read at an instant.
#[derive(Clone, Copy)]
pub struct Reading(i64, Instant);

impl Reading {
    pub fn new(now_ms: i64) -> Reading {
        Reading(now_ms, Instant::now())
    }

    /// What it reads now, unless it has jumped.
    pub fn ms(self) -> i64 {
        self.0.saturating_add(self.1.elapsed().as_millis() as i64)
    }
}

/// The time of day, twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Time {
    /// The best guess, for what is stored.
    pub wall_ms: i64,
    /// A time that has surely come, for what is deleted.
    pub sure_ms: i64,
}

/// What this machine's clock should read.
pub struct Belief(Mutex<State>);

struct State {
    source: Source,
    off_since: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Source {
    Own(Reading),
    /// Other machines, which outweigh this one for any time. `None` until they have said.
    Agreed(Option<Reading>),
}

impl Belief {
    pub fn new(clock_ms: i64) -> Belief {
        Belief(Mutex::new(State { source: Source::Own(Reading::new(clock_ms)), off_since: None }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes this machine's word for the time, unless it goes by others.
    pub fn reset(&self, clock_ms: i64) {
        if let Source::Own(reading) = &mut self.state().source {
            *reading = Reading::new(clock_ms);
        }
    }

    /// Goes by other machines from here on. With `None`, no time is sure until they have said.
    pub fn agree(&self, now_ms: Option<i64>) {
        self.state().source = Source::Agreed(now_ms.map(Reading::new));
    }

    /// The time, given what this machine's clock reads.
    pub fn time(&self, clock_ms: i64) -> Time {
        let state = &mut *self.state();
        let believed_ms = match state.source {
            Source::Agreed(None) => return Time { wall_ms: clock_ms, sure_ms: 0 },
            Source::Own(reading) | Source::Agreed(Some(reading)) => reading.ms(),
        };
        let ahead_ms = clock_ms.saturating_sub(believed_ms);
        state.off_since = (ahead_ms.saturating_abs() > TOLERANCE_MS).then(|| {
            state.off_since.unwrap_or_else(|| {
                let seconds = ahead_ms / 1000;
                tracing::warn!(
                    "this machine's clock is off by {seconds:+} s, and deletes nothing early"
                );
                Instant::now()
            })
        });
        let (wall_ms, sure_ms) = match (&mut state.source, state.off_since) {
            (Source::Agreed(_), Some(_)) => (believed_ms, believed_ms),
            (Source::Agreed(_), None) => (clock_ms, clock_ms),
            (Source::Own(_), Some(since)) if since.elapsed() < BELIEVE_AFTER => {
                (clock_ms.max(believed_ms), clock_ms.min(believed_ms))
            }
            (Source::Own(reading), _) => {
                (*reading, state.off_since) = (Reading::new(clock_ms), None);
                (clock_ms, clock_ms)
            }
        };
        Time { wall_ms, sure_ms }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const MONTH_MS: i64 = 30 * 86_400_000;
    const HALF_MS: i64 = BELIEVE_AFTER.as_millis() as i64 / 2;

    fn both(ms: i64) -> Time {
        Time { wall_ms: ms, sure_ms: ms }
    }

    #[tokio::test(start_paused = true)]
    async fn jump_ahead_is_believed_only_once_it_has_lasted() {
        let belief = Belief::new(1000);
        assert_eq!(belief.time(MONTH_MS), Time { wall_ms: MONTH_MS, sure_ms: 1000 });
        advance(BELIEVE_AFTER / 2).await;
        assert_eq!(belief.time(1000 + HALF_MS), both(1000 + HALF_MS));

        assert_eq!(belief.time(MONTH_MS).sure_ms, 1000 + HALF_MS);
        advance(BELIEVE_AFTER / 2).await;
        assert_eq!(belief.time(MONTH_MS + HALF_MS).sure_ms, 1000 + 2 * HALF_MS);
        advance(BELIEVE_AFTER / 2).await;
        assert_eq!(belief.time(MONTH_MS + 2 * HALF_MS), both(MONTH_MS + 2 * HALF_MS));
    }

    #[tokio::test(start_paused = true)]
    async fn brief_jump_back_leaves_no_old_stamp() {
        let belief = Belief::new(MONTH_MS);
        assert_eq!(belief.time(1000), Time { wall_ms: MONTH_MS, sure_ms: 1000 });
        assert_eq!(belief.time(MONTH_MS), both(MONTH_MS));
    }

    #[tokio::test(start_paused = true)]
    async fn clock_that_is_far_from_the_others_is_never_believed() {
        let belief = Belief::new(2 * MONTH_MS);
        belief.agree(None);
        assert_eq!(belief.time(2 * MONTH_MS).sure_ms, 0);
        belief.agree(Some(MONTH_MS));
        assert_eq!(belief.time(2 * MONTH_MS), both(MONTH_MS));
        advance(2 * BELIEVE_AFTER).await;
        let agreed_ms = MONTH_MS + 4 * HALF_MS;
        assert_eq!([3 * MONTH_MS, 0].map(|it| belief.time(it)), [both(agreed_ms); 2]);
        assert_eq!(belief.time(agreed_ms + 500), both(agreed_ms + 500));
    }
}
