//! [`Hurry`]: the end of a connection, for a request that waits more than once.

use std::pin::Pin;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable};
use tokio::time::{Instant, timeout_at};

use crate::share::Receipt;

/// How long a write is still waited for, once the connection is ending.
const LAST_WRITE_WITHIN: Duration = Duration::from_millis(500);

pub struct Hurry<'a> {
    ending: Pin<&'a mut dyn Future<Output = ()>>,
    since: Option<Instant>,
}

impl<'a> Hurry<'a> {
    pub fn new(ending: Pin<&'a mut dyn Future<Output = ()>>) -> Hurry<'a> {
        Hurry { ending, since: None }
    }

    pub fn has_begun(&self) -> bool {
        self.since.is_some()
    }

    /// Finishes when the connection is ending, and says since when.
    pub async fn begun(&mut self) -> Instant {
        if self.since.is_none() {
            self.ending.as_mut().await;
        }
        *self.since.get_or_insert_with(Instant::now)
    }

    /// Waits for a change to be stored, until `deadline` at most.
    pub async fn stored(
        &mut self,
        receipt: Receipt,
        deadline: Instant,
    ) -> Result<(), ResponseError> {
        let given_up =
            async { tokio::time::sleep_until(self.begun().await + LAST_WRITE_WITHIN).await };
        tokio::select! {
            biased;
            stored = timeout_at(deadline, receipt.stored()) => stored.unwrap_or(Err(CoordinatorNotAvailable)),
            () = given_up => Err(CoordinatorNotAvailable),
        }
    }
}
