//! Reads one connection's requests, and answers them in order.
//!
//! Produce requests overlap each other. Any other request runs alone, after those before it, so it
//! sees what they did. A throttled connection is not read for a time. On a SASL listener, no request
//! is served outside a live session.

use std::cell::OnceCell;
use std::ops::ControlFlow;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, ProduceRequest};
use tailrace_protocol::wire::Frame;
use tailrace_runtime::boxed;
use tokio::time::{Instant, sleep_until};

use super::close::Close;
use super::frames::Frames;
use super::in_flight::InFlight;
use super::login::{LoginError, log_in};
use super::shared::Shared;
use super::unauthenticated::{HandshakeSlot, revoked};
use super::users::Deleted;
use super::watchdog::{Awaiting, Watchdog};
use super::writer;
use crate::api::{self, Answering, Arrival, Client, Exchange, Outgoing, Reservation, Route};
use crate::observe::Stages;
use crate::quota::Stopwatch;
use crate::security::auth::Session;

/// How often a muted connection looks whether its quotas have changed.
const MUTE_RECHECK: Duration = Duration::from_secs(1);

/// How often a produce that waits for its quota looks whether others need its memory.
const HOLD_RECHECK: Duration = Duration::from_millis(100);

/// The least time between a connection's SASL exchanges, which no quota counts.
const LOGIN_GAP: Duration = Duration::from_millis(100);

/// A connection's state on a SASL listener.
pub struct Sasl<'a> {
    session: Session<'a>,
    /// When the last exchange succeeded.
    logged_in: Option<Instant>,
    /// Set by a SCRAM login.
    deleted: &'a OnceCell<Deleted>,
}

impl<'a> Sasl<'a> {
    pub fn new(session: Session<'a>, deleted: &'a OnceCell<Deleted>) -> Sasl<'a> {
        Sasl { session, logged_in: None, deleted }
    }
}

pub struct Requests<'a> {
    shared: &'a Shared,
    watchdog: &'a Watchdog<'a>,
    frames: Frames<'a>,
    client: Client,
    sasl: Option<Sasl<'a>>,
    /// Held until the first SASL exchange has succeeded.
    slot: Option<HandshakeSlot>,
    producing: InFlight,
}

impl<'a> Requests<'a> {
    pub fn new(
        shared: &'a Shared,
        watchdog: &'a Watchdog<'a>,
        frames: Frames<'a>,
        client: Client,
        sasl: Option<Sasl<'a>>,
        slot: Option<HandshakeSlot>,
    ) -> Requests<'a> {
        Requests { shared, watchdog, frames, client, sasl, slot, producing: InFlight::default() }
    }

    /// [`Requests::run`] must run under it.
    pub fn stopwatch(&self) -> &Rc<Stopwatch> {
        self.client.stopwatch()
    }

    /// Drops the requests in flight, whose memory a client that lingers must not keep. Returns what
    /// the close still needs.
    pub fn end(&mut self) -> (&mut Frames<'a>, &mut Option<HandshakeSlot>) {
        self.producing = InFlight::default();
        self.client.end_share_sessions();
        (&mut self.frames, &mut self.slot)
    }

    pub async fn run(&mut self) -> Result<(), Close> {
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
        let Some(Sasl { session, logged_in, deleted }) = &mut self.sasl else { return Ok(()) };
        self.watchdog.expect(Awaiting::Nothing);
        let exchange = async {
            if let Some(last) = *logged_in {
                sleep_until(last + LOGIN_GAP).await;
            }
            log_in(&self.shared.context, &mut self.frames, session, first).await
        };
        let principal = tokio::select! {
            biased;
            () = self.shared.drained() => Err(LoginError::Left),
            () = revoked(&mut self.slot) => Err(LoginError::Displaced),
            result = exchange => result,
        };
        self.client.authenticate(principal?);
        if let Some(user) = session.scram_user() {
            let catalog = self.shared.context.shard.catalog();
            deleted.get_or_init(|| self.shared.users.enter(user, &catalog.image));
        }
        (self.slot, *logged_in) = (None, Some(Instant::now()));
        Ok(())
    }

    async fn read_requests(&mut self) -> Result<(), Close> {
        loop {
            if self.client.is_muted() && Box::pin(self.sit_out_mute()).await?.is_break() {
                return Ok(());
            }
            let (is_idle, has_room) = (self.producing.is_empty(), self.producing.has_room());
            self.watchdog.expect(if is_idle { Awaiting::NextRequest } else { Awaiting::Nothing });
            tokio::select! {
                biased;
                () = self.shared.drained() => return Ok(()),
                () = self.producing.oldest_ready() => self.answer_ready_produces().await?,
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
                () = self.producing.oldest_ready() => self.answer_ready_produces().await?,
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
        let budget = &self.shared.context.shard.budget;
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
        if let Some(Sasl { session, .. }) = &self.sasl {
            if frame.starts_with(&(ApiKey::SaslHandshake as i16).to_be_bytes()) {
                self.answer_all_produces().await?;
                return Box::pin(self.authenticate(Some(frame))).await;
            }
            if !session.is_live(std::time::Instant::now) {
                return Err(Close::Expired);
            }
            self.check_user()?;
        }
        let response = match Arrival::of(frame)? {
            Arrival::Request(frame, Route::Pipelined) => return self.start_produce(frame).await,
            Arrival::Request(frame, Route::Alone(answer)) => self.run_alone(frame, answer).await?,
            Arrival::TooNewApiVersions { correlation_id } => {
                self.answer_all_produces().await?;
                api::answer_too_new_api_versions(correlation_id)?
            }
        };
        self.send(response).await
    }

    async fn start_produce(&mut self, frame: Frame) -> Result<(), Close> {
        let (context, size_bytes) = (&self.shared.context, frame.size_bytes());
        let mut memory = self.producing.open_reservation(context);
        let (header, request) = match api::try_decode::<ProduceRequest>(&frame, &mut memory) {
            Ok(decoded) => decoded?,
            Err(_) => {
                // Its own produces may hold what it is about to wait for.
                Box::pin(self.answer_all_produces()).await?;
                memory = self.producing.open_reservation(context);
                Box::pin(api::decode(&frame, &mut memory)).await?
            }
        };
        let to = (&frame).into();
        drop(frame);
        self.client.identify(context, &header).await?;
        drop(header);
        if !self.client.admit_produce(context, size_bytes) {
            Box::pin(self.hold_produce(request.acks != 0, &memory)).await?;
        }
        let mut producing = api::start_produce(context, self.client.caller(), to, request).await;
        producing.throttle_time_ms = self.client.charge_produce(context, size_bytes);
        if memory.try_grow(producing.listing_bytes()).is_err() {
            Box::pin(self.answer_all_produces()).await?;
            memory.grow(producing.listing_bytes()).await;
        }
        self.producing.push(producing, memory);
        Ok(())
    }

    async fn run_alone(
        &mut self,
        frame: Frame,
        answer: fn(Exchange<'_>) -> Answering<'_>,
    ) -> Result<Outgoing, Close> {
        self.answer_all_produces().await?;
        let is_fetch = matches!(frame.api_key, ApiKey::Fetch | ApiKey::ShareFetch);
        let response = {
            let hurry = pin!(async {
                tokio::select! {
                    biased;
                    () = self.shared.drained() => {}
                    () = self.frames.closed() => {}
                }
            });
            let (context, client) = (&self.shared.context, &mut self.client);
            answer(Exchange { context, client, frame, hurry }).await?
        };
        // It may have waited, and be answered with what was written after the deletion.
        if is_fetch {
            self.check_user()?;
        }
        self.frames.is_follower = self.client.is_follower();
        Ok(response)
    }

    fn check_user(&self) -> Result<(), Close> {
        let Some(deleted) = self.sasl.as_ref().and_then(|sasl| sasl.deleted.get()) else {
            return Ok(());
        };
        self.shared.close_deleted_users();
        if deleted.initialized() { Err(Close::Deleted) } else { Ok(()) }
    }

    async fn answer_all_produces(&mut self) -> Result<(), Close> {
        self.watchdog.expect(Awaiting::Nothing);
        while !self.producing.is_empty() {
            self.producing.oldest_ready().await;
            self.answer_ready_produces().await?;
        }
        Ok(())
    }

    /// Sends, in one write, the responses that are ready and have none unready before them.
    async fn answer_ready_produces(&mut self) -> Result<(), Close> {
        let mut out = Outgoing::default();
        let result = self.producing.finish_ready(&mut out);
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
                boxed(|| writer::write(link, &context.shard, out)).await.map_err(Close::Send)?;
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
