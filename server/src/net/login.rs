//! Takes a connection through SASL, within bounds of time and memory.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep, timeout};

use super::frames::{FrameError, Frames};
use super::writer;
use crate::api::{Hangup, Outgoing, SaslExchange, ShardContext};
use crate::auth::{Failure, Session};

/// How many failed logins one shard logs in a second.
const LINES_PER_SECOND: u32 = 10;

/// An exchange takes five at most. A stranger gets no more of the shard's time than this.
const MAX_FRAMES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(transparent)]
    Failed(#[from] Failure),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Hangup(#[from] Hangup),
    #[error("it did not authenticate within tailrace.handshake.timeout.ms")]
    TimedOut,
    #[error("it sent {MAX_FRAMES} requests without authenticating")]
    Endless,
    #[error("it left before it had authenticated")]
    Left,
}

impl From<io::Error> for LoginError {
    fn from(_: io::Error) -> LoginError {
        LoginError::Left
    }
}

/// Runs one exchange, and returns the principal. `first` is its first frame, if that has been read.
pub async fn log_in(
    context: &ShardContext,
    frames: &mut Frames<'_>,
    session: &mut Session<'_>,
    mut first: Option<Bytes>,
) -> Result<Arc<str>, LoginError> {
    frames.distrust(session.config.max_receive_bytes);
    let exchange = async {
        let mut exchange = SaslExchange::default();
        for _ in 0..MAX_FRAMES {
            let frame = match first.take() {
                Some(frame) => frame,
                None => frames.next().await?.ok_or(LoginError::Left)?,
            };
            let (out, failure) = exchange.answer(
                session,
                context.partitions.catalog().image.credentials(),
                frame,
            )?;
            if let Some(failure) = failure {
                return Ok(Err((out, failure)));
            }
            writer::write(frames.link, &context.partitions, out).await?;
            if let Some(principal) = session.principal() {
                return Ok(Ok(principal.clone()));
            }
        }
        Err(LoginError::Endless)
    };
    let within = context.node.settings.broker().handshake_timeout;
    match timeout(within, exchange).await.map_err(|_| LoginError::TimedOut)?? {
        Ok(principal) => {
            frames.trust();
            Ok(principal)
        }
        Err((out, failure)) => {
            sleep(session.config.failure_delay).await;
            let _ = timeout(within, send_last(context, frames, out)).await;
            Err(failure.into())
        }
    }
}

async fn send_last(context: &ShardContext, frames: &Frames<'_>, out: Outgoing) {
    if !out.is_empty() {
        let _ = writer::write(frames.link, &context.partitions, out).await;
    }
}

/// Keeps strangers from flooding the log.
#[derive(Default)]
pub struct LogLimit {
    /// When the current second began, and the lines in it.
    second: Cell<Option<(Instant, u32)>>,
    skipped: Cell<u64>,
}

impl LogLimit {
    /// If a line may be logged now, how many were not since the last.
    pub fn admit(&self, now: Instant) -> Option<u64> {
        let current = self.second.get().filter(|&(start, _)| now - start < Duration::from_secs(1));
        let (start, lines) = current.unwrap_or((now, 0));
        if lines == LINES_PER_SECOND {
            self.skipped.set(self.skipped.get() + 1);
            return None;
        }
        self.second.set(Some((start, lines + 1)));
        Some(self.skipped.take())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flood_is_cut_to_a_few_lines_and_counted() {
        let (limit, now) = (LogLimit::default(), Instant::now());
        assert_eq!((0..100).filter_map(|_| limit.admit(now)).count(), 10);
        assert_eq!(limit.admit(now + Duration::from_secs(1)), Some(90));
    }
}
