//! Takes a connection through SASL, within bounds of time and memory.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use tailrace_metadata::NodeId;
use tokio::time::{sleep, timeout};

use super::frames::{FrameError, Frames};
use super::writer;
use crate::api::{Hangup, Outgoing, SaslExchange, ShardContext};
use crate::security::auth::{Failure, Session};

/// An exchange takes five at most. No unauthenticated client gets more of the shard's time.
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
    #[error("it sent {0} without authenticating, and this listener needs SASL")]
    TooEarly(String),
    #[error(
        "it had yet to authenticate, and others needed its place; see tailrace.handshake.max.connections"
    )]
    Displaced,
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
        let node = NodeId(context.node.settings.broker().node_id);
        let (mut exchange, mut is_bare) = (SaslExchange::new(node), false);
        for _ in 0..MAX_FRAMES {
            let frame = match first.take() {
                Some(frame) => frame,
                None => frames.next().await?.ok_or(LoginError::Left)?,
            };
            is_bare = is_bare || screen(&frame)?;
            let (out, failure) = {
                let image = &context.shard.catalog().image;
                // Boxed, or every idle connection would have room for it.
                Box::pin(exchange.answer(session, image.credentials(), image, frame)).await?
            };
            if let Some(failure) = failure {
                return Ok(Err((out, failure)));
            }
            writer::write(frames.link, &context.shard, out).await?;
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
        let _ = writer::write(frames.link, &context.shard, out).await;
    }
}

/// Refuses, by its header alone, a request that is no part of an exchange. Returns whether bare
/// SASL messages will follow it.
fn screen(frame: &[u8]) -> Result<bool, LoginError> {
    let Some(&[k0, k1, version @ ..]) = frame.first_chunk::<4>() else { return Ok(false) };
    let key = i16::from_be_bytes([k0, k1]);
    match ApiKey::try_from(key) {
        Ok(ApiKey::SaslHandshake) => Ok(version == [0, 0]),
        Ok(ApiKey::ApiVersions | ApiKey::SaslAuthenticate) => Ok(false),
        Ok(other) => Err(LoginError::TooEarly(format!("{other:?}"))),
        Err(_) => Err(LoginError::TooEarly(format!("API {key}"))),
    }
}
