//! Sends a request again, until the store answers it or its time is up.

use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tailrace_runtime::Backoff;
use tokio::time::{Instant, sleep, sleep_until};

use super::backend::Answer;
use super::error::{Failure, StoreError};

/// The pauses after failures. Up to half is taken off each, at random.
const PAUSES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));

/// How long silence lasts before another try starts, which doubles with each that is unanswered.
const FIRST_SILENCE: Duration = Duration::from_secs(1);
const MAX_SILENCE: Duration = Duration::from_secs(4);

const MAX_TRIES_AT_ONCE: usize = 8;

/// When a request may be sent again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RepeatIf {
    /// Once it is known not to have been carried out.
    Refused,
    /// Once it has failed for a reason that may pass.
    Failed,
    /// Also while it is unanswered. The earlier try goes on, so a store that is only slow succeeds.
    Silent,
}

impl RepeatIf {
    fn follows(self, failure: Failure) -> bool {
        failure == Failure::Busy || (failure == Failure::Interrupted && self != RepeatIf::Refused)
    }
}

/// When the time is up, the error is the last try's, if any has failed.
pub async fn retry<'a, T>(
    repeat: RepeatIf,
    timeout: Duration,
    mut send: impl FnMut() -> Answer<'a, T>,
) -> Result<T, StoreError> {
    let most = if repeat == RepeatIf::Silent { MAX_TRIES_AT_ONCE } else { 1 };
    let mut deadline = pin!(sleep(timeout));
    let mut tries = FuturesUnordered::from_iter([send()]);
    let mut next_try = Instant::now() + FIRST_SILENCE;
    let mut pauses = PAUSES;
    let mut last_error = None;
    loop {
        tokio::select! {
            biased;
            Some(result) = tries.next() => match result {
                Err(error) if repeat.follows(error.kind) => {
                    last_error = Some(error);
                    next_try = Instant::now() + pauses.fail().mul_f64(1.0 - fastrand::f64() / 2.0);
                }
                result => return result,
            },
            () = &mut deadline => {
                let late = || StoreError::other(format!("timed out after {timeout:?}"));
                return Err(last_error.unwrap_or_else(late));
            }
            () = sleep_until(next_try), if tries.len() < most => {
                next_try = Instant::now() + MAX_SILENCE.min(FIRST_SILENCE * (1 << tries.len()));
                tries.push(send());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    /// Each try ends in the same way, after the same time. Returns how many there were.
    async fn run(
        repeat: RepeatIf,
        delay: Duration,
        failure: Option<Failure>,
    ) -> (Result<(), String>, usize) {
        let mut tries = 0;
        let result = retry(repeat, TIMEOUT, || {
            tries += 1;
            Box::pin(async move {
                sleep(delay).await;
                failure.map_or(Ok(()), |kind| Err(StoreError::new(kind, "no")))
            })
        });
        (result.await.map_err(|error| error.reason), tries)
    }

    #[tokio::test(start_paused = true)]
    async fn busy_store_is_asked_for_all_the_time_there_is_and_its_answer_is_the_error() {
        let started = Instant::now();
        let (result, tries) = run(RepeatIf::Refused, Duration::ZERO, Some(Failure::Busy)).await;
        assert_eq!((result, started.elapsed()), (Err("no".into()), TIMEOUT));
        assert!((15..40).contains(&tries), "{tries}");
    }

    #[tokio::test(start_paused = true)]
    async fn refusal_is_final_and_so_is_doubt_about_what_must_not_happen_twice() {
        assert_eq!(run(RepeatIf::Silent, Duration::ZERO, Some(Failure::Denied)).await.1, 1);
        assert_eq!(run(RepeatIf::Refused, Duration::ZERO, Some(Failure::Interrupted)).await.1, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn slow_answer_is_still_taken_and_the_tries_beside_it_are_bounded() {
        let slow = TIMEOUT - Duration::from_millis(500);
        assert_eq!(run(RepeatIf::Silent, slow, None).await, (Ok(()), MAX_TRIES_AT_ONCE));
        let timed_out = Err("timed out after 30s".into());
        assert_eq!(run(RepeatIf::Failed, 2 * TIMEOUT, None).await, (timed_out, 1));
    }
}
