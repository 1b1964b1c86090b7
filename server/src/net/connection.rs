//! One connection's life: what it is given, whatever ends it, and how it is closed.

use std::cell::OnceCell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tailrace_protocol::oauth::Validator;
use tokio::time::{sleep, timeout};

use super::close::Close;
use super::frames::Frames;
use super::link::Link;
use super::login::LoginError;
use super::requests::{Requests, Sasl};
use super::shared::Shared;
use super::unauthenticated::{HandshakeSlot, revoked};
use super::watchdog::{Awaiting, Watchdog};
use crate::api::Client;
use crate::security::auth::Session;

/// Closing a socket with unread input resets it, and the client may lose its last responses. So
/// input is dropped until it pauses for the first time here, or for the second in all.
const LINGER: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

/// How long the requests in progress have, once their user is deleted.
const DELETED_GRACE: Duration = Duration::from_secs(1);

/// Who is at the other end, as far as is known before the first request.
pub struct Peer {
    pub address: SocketAddr,
    /// The name of the listener that accepted it.
    pub listener: Arc<str>,
    /// From its certificate.
    pub principal: Option<Arc<str>>,
    /// Set on a listener with TLS or SASL.
    pub slot: Option<HandshakeSlot>,
    /// Set on a listener with OAUTHBEARER.
    pub validator: Option<Arc<Validator>>,
}

pub async fn serve(shared: &Shared, link: Link, peer: Peer) {
    let Peer { address: peer, listener, principal, slot, validator } = peer;
    let (context, config) = (&shared.context, shared.context.node.settings.broker());
    let Some(own) = config.listeners.iter().find(|it| *it.name == *listener) else {
        return tracing::error!("closing the connection from {peer}: {listener} is no listener");
    };
    let _open = context.node.meters.open_connection();
    let watchdog =
        Watchdog::new(link.socket(), config.connections_max_idle, config.socket_stall_timeout);
    let deleted = OnceCell::new();
    // None of these may be borrowed before it is moved, or the future would hold room for it twice.
    let frames = Frames::new(
        &link,
        &watchdog,
        &context.shard.budget,
        &shared.spare,
        config.socket_request_max_bytes,
    );
    let client = Client::new(listener, peer.ip(), principal, link.is_encrypted());
    let sasl = own.sasl.as_ref().map(|config| Sasl::new(Session::new(config, validator), &deleted));
    // Without SASL, the client has finished its handshake already.
    let slot = slot.filter(|_| own.sasl.is_some());
    let mut requests = Requests::new(shared, &watchdog, frames, client, sasl, slot);
    let user_deleted = async {
        // No waker is needed for this: the login is polled just before, by the same task.
        let login = poll_fn(|_| deleted.get().map_or(Poll::Pending, Poll::Ready));
        login.await.wait().await;
        // For the answer to a user who has deleted itself. No further request is served meanwhile.
        sleep(DELETED_GRACE).await;
    };
    let wake_on_drain = async {
        shared.draining.notified().await;
        std::future::pending().await
    };
    let result = {
        let stopwatch = requests.stopwatch().clone();
        let run = pin!(requests.run());
        tokio::select! {
            biased;
            result = stopwatch.watch(run) => result,
            awaiting = watchdog.expired() => Err(if awaiting == Awaiting::NextRequest { Close::Idle } else { Close::Stalled }),
            () = user_deleted => Err(Close::Deleted),
            never = wake_on_drain => never,
        }
    };
    let (frames, slot) = requests.end();
    let is_displaced = matches!(result, Err(Close::Login(LoginError::Displaced)));
    match result {
        Err(reason @ Close::Login(_)) if !reason.is_routine() => {
            shared.failed_logins.warn(format_args!("closing the connection from {peer}: {reason}"))
        }
        Err(reason) if !reason.is_routine() => {
            tracing::warn!("closing the connection from {peer}: {reason}")
        }
        Err(reason) => tracing::debug!("closing the connection from {peer}: {reason}"),
        Ok(()) => {}
    }
    if link.finish().is_ok() && !is_displaced {
        let discard = async { while timeout(LINGER.0, frames.discard()).await == Ok(true) {} };
        tokio::select! {
            _ = timeout(LINGER.1, discard) => {}
            () = revoked(slot) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every idle connection holds one.
    #[test]
    fn future_of_a_connection_is_small() {
        fn size_of_future<'a, F>(_: fn(&'a Shared, Link, Peer) -> F) -> usize {
            size_of::<F>()
        }
        let size_bytes = size_of_future(serve);
        assert!(size_bytes <= 5 << 10, "{size_bytes}");
    }
}
