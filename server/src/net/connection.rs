//! One connection, from its first request to its close.
//!
//! Requests are answered in order. Produce requests overlap each other. Any other request runs alone,
//! after those before it, so it sees what they did. A throttled connection is not read for a time.
//! On a SASL listener, no request is served outside a live session.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use kafka_protocol::messages::ApiKey;
use tailrace_protocol::wire::{self, Checked, Request, WireError};
use tailrace_runtime::boxed;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::close::Close;
use super::frames::Frames;
use super::link::Link;
use super::login::{LoginError, log_in};
use super::shared::Shared;
use super::strangers::{Pass, revoked};
use super::users::Deleted;
use super::watchdog::{Awaiting, Watchdog};
use super::writer;
use crate::api::{self, Client, Kind, Outgoing, Producing, Reservation, Unanswered};
use crate::observe::Stages;
use crate::security::auth::Session;

/// Produce requests that one connection has in flight. Beyond them it is not read.
const MAX_IN_FLIGHT: usize = 64;

/// Closing a socket with unread input resets it, and the client may lose its last responses. So
/// input is dropped until it pauses for the first time here, or for the second in all.
const LINGER: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));

/// How often a muted connection looks whether its quotas have changed.
const MUTE_RECHECK: Duration = Duration::from_secs(1);

/// How often a produce that waits for its quota looks whether others need its memory.
const HOLD_RECHECK: Duration = Duration::from_millis(100);

/// The least time between a connection's SASL exchanges, which no quota counts.
const LOGIN_GAP: Duration = Duration::from_millis(100);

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
    pub pass: Option<Pass>,
}

pub async fn serve(shared: &Shared, link: Link, peer: Peer) {
    let Peer { address: peer, listener, principal, pass } = peer;
    let (context, config) = (&shared.context, shared.context.node.settings.broker());
    let Some(own) = config.listeners.iter().find(|it| *it.name == *listener) else {
        return tracing::error!("closing the connection from {peer}: {listener} is no listener");
    };
    let _open = context.node.meters.open_connection();
    let watchdog =
        Watchdog::new(link.socket(), config.connections_max_idle, config.socket_stall_timeout);
    let frames = Frames::new(
        &link,
        &watchdog,
        &context.partitions.budget,
        &shared.spare,
        config.socket_request_max_bytes,
    );
    let deleted = OnceCell::new();
    let mut connection = Connection {
        shared,
        watchdog: &watchdog,
        frames,
        client: Client::new(listener, peer.ip(), principal, link.is_encrypted()),
        session: own.sasl.as_ref().map(Session::new),
        pass: pass.filter(|_| own.sasl.is_some()),
        logged_in: None,
        deleted: &deleted,
        producing: VecDeque::new(),
        uncharged_bytes: 0,
    };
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
        let stopwatch = connection.client.stopwatch().clone();
        let run = pin!(connection.run());
        tokio::select! {
            biased;
            result = stopwatch.watch(run) => result,
            awaiting = watchdog.expired() => Err(if awaiting == Awaiting::NextRequest { Close::Idle } else { Close::Stalled }),
            () = user_deleted => Err(Close::Deleted),
            never = wake_on_drain => never,
        }
    };
    // A client that lingers must not keep their memory.
    connection.producing.clear();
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
        let discard =
            async { while timeout(LINGER.0, connection.frames.discard()).await == Ok(true) {} };
        tokio::select! {
            _ = timeout(LINGER.1, discard) => {}
            () = revoked(&mut connection.pass) => {}
        }
    }
}

struct Connection<'a> {
    shared: &'a Shared,
    watchdog: &'a Watchdog<'a>,
    frames: Frames<'a>,
    client: Client,
    /// Set on a SASL listener.
    session: Option<Session<'a>>,
    /// Held until the first SASL exchange has succeeded.
    pass: Option<Pass>,
    /// When the last one did.
    logged_in: Option<Instant>,
    /// Set by a SCRAM login.
    deleted: &'a OnceCell<Deleted>,
    producing: InFlight,
    /// What those take of the memory that a connection has for free.
    uncharged_bytes: usize,
}

type InFlight = VecDeque<(Producing, Reservation)>;

impl Connection<'_> {
    async fn run(&mut self) -> Result<(), Close> {
        Box::pin(self.authenticate(None)).await?;
        let result = self.read_requests().await;
        // Requests that came before a bad one are still answered.
        if matches!(result, Ok(()) | Err(Close::Frame(_) | Close::Wire(_) | Close::Expired)) {
            self.answer_all_produces().await?;
        }
        result
    }

    /// Runs a SASL exchange, if the listener has SASL. `first` is the handshake of a later one.
    async fn authenticate(&mut self, first: Option<Bytes>) -> Result<(), Close> {
        let Some(session) = &mut self.session else { return Ok(()) };
        self.watchdog.expect(Awaiting::Nothing);
        let exchange = async {
            if let Some(last) = self.logged_in {
                sleep_until(last + LOGIN_GAP).await;
            }
            log_in(&self.shared.context, &mut self.frames, session, first).await
        };
        let principal = tokio::select! {
            biased;
            () = self.shared.drained() => Err(LoginError::Left),
            () = revoked(&mut self.pass) => Err(LoginError::Displaced),
            result = exchange => result,
        };
        self.client.authenticate(principal?);
        if let Some(user) = session.scram_user() {
            let catalog = self.shared.context.partitions.catalog();
            self.deleted.get_or_init(|| self.shared.users.enter(user, &catalog.image));
        }
        (self.pass, self.logged_in) = (None, Some(Instant::now()));
        Ok(())
    }

    async fn read_requests(&mut self) -> Result<(), Close> {
        loop {
            if self.client.is_muted() && Box::pin(self.sit_out_mute()).await?.is_break() {
                return Ok(());
            }
            let (is_idle, has_room) =
                (self.producing.is_empty(), self.producing.len() < MAX_IN_FLIGHT);
            self.watchdog.expect(if is_idle { Awaiting::NextRequest } else { Awaiting::Nothing });
            tokio::select! {
                biased;
                () = self.shared.drained() => return Ok(()),
                () = oldest_ready(&mut self.producing) => self.answer_ready_produces().await?,
                frame = self.frames.next(), if has_room => match frame? {
                    Some(frame) => self.handle(frame).await?,
                    None => return Ok(()),
                },
            }
        }
    }

    /// Reads no request until the mute is over, but answers those in flight. It is neither idling
    /// nor stalling. Breaks if the connection is to end instead.
    async fn sit_out_mute(&mut self) -> Result<ControlFlow<()>, Close> {
        self.watchdog.expect(Awaiting::Nothing);
        while let Some(until) = self.client.muted_until(&self.shared.context).await? {
            tokio::select! {
                biased;
                () = self.shared.drained() => return Ok(ControlFlow::Break(())),
                () = oldest_ready(&mut self.producing) => self.answer_ready_produces().await?,
                () = self.frames.closed() => return Ok(ControlFlow::Break(())),
                () = sleep_until(until.min(Instant::now() + MUTE_RECHECK)) => {}
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Keeps a produce request unstored until the mute or the broker ends. The request holds memory,
    /// so it gives way to those who need that. A client that leaves without its answer will retry.
    async fn hold_produce(
        &mut self,
        wants_answer: bool,
        memory: &Reservation,
    ) -> Result<(), Close> {
        self.answer_all_produces().await?;
        let budget = &self.shared.context.partitions.budget;
        while let Some(until) = self.client.muted_until(&self.shared.context).await? {
            tokio::select! {
                biased;
                () = self.shared.drained() => break,
                () = self.frames.closed(), if wants_answer => return Err(Close::Left),
                () = sleep_until(until.min(Instant::now() + HOLD_RECHECK)) => {}
            }
            let is_scarce = budget.large_requests.has_waiter()
                || budget.small_appends.has_waiter()
                || memory.is_wanted();
            if is_scarce && Instant::now() < until {
                return Err(Close::InTheWay);
            }
        }
        Ok(())
    }

    async fn handle(&mut self, frame: Bytes) -> Result<(), Close> {
        if let Some(session) = &self.session {
            if frame.starts_with(&(ApiKey::SaslHandshake as i16).to_be_bytes()) {
                self.answer_all_produces().await?;
                return Box::pin(self.authenticate(Some(frame))).await;
            }
            if !session.is_live(std::time::Instant::now) {
                return Err(Close::Expired);
            }
            self.check_user()?;
        }
        let checked = match wire::check(frame) {
            Ok(checked) => checked,
            Err(WireError::UnsupportedVersion {
                api_key: ApiKey::ApiVersions,
                correlation_id,
                ..
            }) => {
                self.answer_all_produces().await?;
                return self.send(api::answer_too_new_api_versions(correlation_id)?).await;
            }
            Err(error) => return Err(error.into()),
        };
        if checked.api_key() == ApiKey::Produce {
            return self.start_produce(checked).await;
        }
        self.answer_all_produces().await?;
        let is_fetch = checked.api_key() == ApiKey::Fetch;
        let response = self.answer(checked).await?;
        // It may have waited, and be answered with what was written after the deletion.
        if is_fetch {
            self.check_user()?;
        }
        self.frames.is_follower = self.client.is_follower();
        self.send(response).await
    }

    async fn start_produce(&mut self, checked: Checked) -> Result<(), Close> {
        let (context, size_bytes) = (&self.shared.context, checked.size_bytes());
        let mut memory = self.open_reservation(ApiKey::Produce);
        if memory.try_grow(api::footprint(&checked)).is_err() {
            // Its own produces may hold what it is about to wait for.
            Box::pin(self.answer_all_produces()).await?;
            memory = self.open_reservation(ApiKey::Produce);
            memory.grow(api::footprint(&checked)).await;
        }
        let (header, Request::Produce(request)) = checked.decode()? else {
            unreachable!("a frame decodes to a request of its own API")
        };
        self.client.identify(context, &header).await?;
        if !self.client.admit_produce(context, size_bytes) {
            Box::pin(self.hold_produce(request.acks != 0, &memory)).await?;
        }
        let mut producing =
            api::start_produce(context, self.client.caller(), (&header).into(), request).await;
        drop(header);
        producing.throttle_time_ms = self.client.charge_produce(context, size_bytes);
        if memory.try_grow(producing.listing_bytes()).is_err() {
            Box::pin(self.answer_all_produces()).await?;
            memory.grow(producing.listing_bytes()).await;
        }
        self.uncharged_bytes += memory.uncharged_bytes();
        self.producing.push_back((producing, memory));
        Ok(())
    }

    /// Runs any other request, again if it outgrows its memory.
    async fn answer(&mut self, mut checked: Checked) -> Result<Outgoing, Close> {
        let (context, key) = (&self.shared.context, checked.api_key());
        // These never start again, and their frames must not stay in memory through their waits.
        let may_wait_long = matches!(key, ApiKey::Fetch | ApiKey::JoinGroup | ApiKey::SyncGroup);
        let mut memory = self.open_reservation(key);
        loop {
            memory.grow(api::footprint(&checked)).await;
            let spare = (!may_wait_long).then(|| checked.clone());
            let (header, request) = checked.decode()?;
            self.client.identify(context, &header).await?;
            let hurry = async {
                tokio::select! {
                    biased;
                    () = self.shared.drained() => {}
                    () = self.frames.closed() => {}
                }
            };
            let answer =
                || api::answer(context, &mut self.client, (header, request), memory, hurry);
            match boxed(answer).await {
                Ok(response) => return Ok(response),
                Err(Unanswered::Hangup(hangup)) => return Err(hangup.into()),
                Err(Unanswered::Outgrown(outgrown)) => {
                    checked = spare.expect("a request that may wait long does not start again");
                    memory = self.open_reservation(key);
                    Box::pin(memory.make_room(outgrown)).await;
                }
            }
        }
    }

    fn check_user(&self) -> Result<(), Close> {
        let Some(deleted) = self.deleted.get() else { return Ok(()) };
        self.shared.close_deleted_users();
        if deleted.initialized() { Err(Close::Deleted) } else { Ok(()) }
    }

    /// What a follower's fetches take is bounded by its replicas, and they must not wait behind consumers.
    fn open_reservation(&self, key: ApiKey) -> Reservation {
        let kind = Kind::of(key as i16);
        let free_bytes = match kind {
            Kind::Fetch if self.client.is_follower() => usize::MAX,
            _ => kind.free_bytes().saturating_sub(self.uncharged_bytes),
        };
        self.shared.context.memory.open(kind, free_bytes)
    }

    async fn answer_all_produces(&mut self) -> Result<(), Close> {
        self.watchdog.expect(Awaiting::Nothing);
        while !self.producing.is_empty() {
            oldest_ready(&mut self.producing).await;
            self.answer_ready_produces().await?;
        }
        Ok(())
    }

    /// Sends, in one write, the responses that are ready and have none unready before them.
    async fn answer_ready_produces(&mut self) -> Result<(), Close> {
        let (mut out, mut result) = (Outgoing::default(), Ok(()));
        while result.is_ok()
            && let Some((done, memory)) =
                self.producing.pop_front_if(|(it, _)| it.ready().now_or_never().is_some())
        {
            self.uncharged_bytes -= memory.uncharged_bytes();
            out.hold(memory);
            result = done.finish(&mut out);
        }
        self.send(out).await?;
        Ok(result?)
    }

    async fn send(&mut self, mut out: Outgoing) -> Result<(), Close> {
        let (context, timed, mut send) = (&self.shared.context, out.take_timed(), Duration::ZERO);
        if !out.is_empty() {
            let started = Instant::now();
            let link = self.frames.link;
            if !writer::try_write(link, &mut out).map_err(Close::Send)? {
                self.watchdog.expect(Awaiting::RoomToSend);
                boxed(|| writer::write(link, &context.partitions, out))
                    .await
                    .map_err(Close::Send)?;
            }
            self.watchdog.expect(Awaiting::Nothing);
            send = started.elapsed();
            // Pipelined requests that need no waiting must not keep the shard to themselves.
            tokio::task::coop::consume_budget().await;
        }
        for (kind, stages) in timed {
            context.timings.record(kind, Stages { send, ..stages });
        }
        Ok(())
    }
}

async fn oldest_ready(producing: &mut InFlight) {
    match producing.front_mut() {
        Some((oldest, _)) => oldest.ready().await,
        None => std::future::pending().await,
    }
}
