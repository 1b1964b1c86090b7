//! What the broker remembers of one connection: who is on it, its sessions and its quotas.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::RequestHeader;
use tailrace_metadata::QuotaKind;
use tailrace_runtime::IoOwner;
use tokio::time::Instant;

use super::context::{Caller, ShardContext};
use super::fetch::{Fetcher, Sessions};
use super::response::Hangup;
use crate::fetch::{ColdReader, ColdReads, Pace};
use crate::observe::ThrottleKind;
use crate::quota::{ClientQuotas, Stopwatch, Terms};
use crate::share::{Session, SessionOwner};

/// The principal of a connection that has not authenticated.
const ANONYMOUS: &str = "ANONYMOUS";

pub struct Client {
    caller: Caller,

    is_encrypted: bool,
    sessions: Sessions,
    /// Those that it has opened, which end with it.
    share_sessions: Vec<SessionOwner>,
    cold: ColdReads,
    /// Whether its last fetch found records without waiting.
    is_behind: bool,
    /// Made from `caller` and `quotas` when it is first needed.
    pace: Option<(IoOwner, Rc<Pace>)>,
    quotas: ClientQuotas,
    /// The version of the metadata that `quotas` come from. Whatever changes `caller` must clear it.
    quotas_version: Option<u64>,
    stopwatch: Rc<Stopwatch>,
    muted_until: Option<Instant>,
    /// Whether the request in progress is a follower's fetch.
    is_exempt: bool,
    /// Whether the last one was.
    is_follower: bool,
}

impl Client {
    /// `principal` is the one that a TLS certificate gave.
    pub fn new(
        listener: Arc<str>,
        host: IpAddr,
        principal: Option<Arc<str>>,
        is_encrypted: bool,
    ) -> Client {
        let (principal, host) =
            (principal.unwrap_or_else(|| ANONYMOUS.into()), host.to_canonical());
        Client {
            is_encrypted,
            caller: Caller { listener, principal, client_id: Arc::default(), host },

            sessions: Sessions::default(),
            share_sessions: Vec::new(),
            cold: ColdReads::default(),
            is_behind: false,
            pace: None,
            quotas: ClientQuotas::default(),
            quotas_version: None,
            stopwatch: Rc::default(),
            muted_until: None,
            is_exempt: false,
            is_follower: false,
        }
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn is_follower(&self) -> bool {
        self.is_follower
    }

    /// Reads no request for this long, or for as long as a quota says if that is longer.
    pub(super) fn pause(&mut self, pause: Duration) {
        self.muted_until = self.muted_until.max(Some(Instant::now() + pause));
    }

    /// Makes it the user that SASL has proven, with that user's quotas from its next request on.
    pub fn authenticate(&mut self, principal: Arc<str>) {
        if self.caller.principal != principal {
            (self.caller.principal, self.quotas_version, self.pace) = (principal, None, None);
        }
    }

    /// The connection's task must run under it.
    pub fn stopwatch(&self) -> &Rc<Stopwatch> {
        &self.stopwatch
    }

    /// Has a share session end with the connection.
    pub(super) fn own(&mut self, owner: SessionOwner) -> Arc<Session> {
        self.share_sessions.retain(|it| it.session.is_open());
        let session = owner.session.clone();
        self.share_sessions.push(owner);
        session
    }

    /// Ends its share sessions now, since a connection may linger before it closes.
    pub fn end_share_sessions(&mut self) {
        self.share_sessions.clear();
    }

    pub(super) fn fetcher(&mut self, context: &ShardContext) -> Fetcher<'_> {
        let (io_owner, pace) = self.pace(context).clone();
        let (sessions, cold, quota) =
            (&mut self.sessions, &mut self.cold, self.quotas.fetch.as_mut());
        Fetcher {
            sessions,
            quota,
            cold,
            is_behind: &mut self.is_behind,
            who: ColdReader { io_owner, pace: Some(pace) },
            is_encrypted: self.is_encrypted,
            listener: &self.caller.listener,
            is_exempt: &mut self.is_exempt,
        }
    }

    fn pace(&mut self, context: &ShardContext) -> &(IoOwner, Rc<Pace>) {
        self.pace.get_or_insert_with(|| {
            let (quota, meters) = (self.quotas.cold.clone(), context.node.meters.clone());
            if meters.clients.claim_settling() {
                let meters = meters.clone();
                context.node.control.spawn(async move { meters.clients.settle() });
            }
            let Caller { principal, client_id, .. } = self.caller.clone();
            (self.caller.io_owner(), Rc::new(Pace::new(principal, client_id, quota, meters)))
        })
    }

    /// Call before each request. It takes the request's client id, and the quotas that go with it.
    pub async fn identify(
        &mut self,
        context: &ShardContext,
        header: &RequestHeader,
    ) -> Result<(), Hangup> {
        let client_id = header.client_id.as_deref().unwrap_or_default();
        if *self.caller.client_id != *client_id {
            (self.caller.client_id, self.quotas_version) = (client_id.into(), None);
            self.pace = None;
        }

        self.follow_quotas(context).await
    }

    async fn follow_quotas(&mut self, context: &ShardContext) -> Result<(), Hangup> {
        let terms = {
            let catalog = context.shard.catalog();
            let version = catalog.image.version();
            if self.quotas_version.replace(version) == Some(version) && !self.quotas.is_stale() {
                return Ok(());
            }
            let Caller { principal, client_id, .. } = &self.caller;
            Terms::of(
                catalog.image.quotas(),
                catalog.settings.cold_byte_rate(),
                principal,
                client_id,
            )
        };
        let (now, node) = (Instant::now().into_std(), &context.node);
        if Box::pin(self.quotas.adopt(now, terms, &node.budgets, &node.control)).await? {
            self.pace = None;
            self.stopwatch.switch(self.quotas.limits_time());
            // Reads that wait for the old quota are begun again.
            (self.muted_until, self.cold) = (None, ColdReads::default());
        }
        Ok(())
    }

    /// Whether a produce request may be stored now. If not, it may when the mute is over.
    pub fn admit_produce(&mut self, context: &ShardContext, size_bytes: usize) -> bool {
        let wait = self.quotas.admit_produce(size_bytes);
        if !wait.is_zero() {
            self.throttle(context, QuotaKind::ProducerByteRate, wait);
        }
        wait.is_zero()
    }

    /// Charges a produce request of this size. Returns the response's `throttle_time_ms`.
    pub fn charge_produce(&mut self, context: &ShardContext, size_bytes: usize) -> i32 {
        let wait = self.quotas.charge_produce(size_bytes);
        self.charge(context, Some((QuotaKind::ProducerByteRate, wait)))
    }

    /// Ends a request: charges the time that it took, and throttles the client for the longer of
    /// that wait and the one for its bytes. Returns the response's `throttle_time_ms`.
    pub(super) fn charge(
        &mut self,
        context: &ShardContext,
        for_bytes: Option<(QuotaKind, Duration)>,
    ) -> i32 {
        let spent = self.stopwatch.lap();
        self.is_follower = std::mem::take(&mut self.is_exempt);
        if self.is_follower {
            return 0;
        }
        let for_time = self.quotas.charge_time(spent);
        let longer = for_bytes.filter(|(_, wait)| *wait >= for_time);
        let (kind, wait) = longer.unwrap_or((QuotaKind::RequestPercentage, for_time));
        if wait.is_zero() { 0 } else { self.throttle(context, kind, wait) }
    }

    /// Every throttle is applied here. The mute starts before the response is sent and is no longer
    /// than the time given in it, so a client that waits as told is not delayed again.
    fn throttle(&mut self, context: &ShardContext, kind: QuotaKind, wait: Duration) -> i32 {
        tracing::debug!("throttling {:?} for {wait:?} by {}", self.caller, kind.key());
        let metered = match kind {
            QuotaKind::ProducerByteRate => ThrottleKind::Produce,
            QuotaKind::ConsumerByteRate => ThrottleKind::Fetch,
            QuotaKind::RequestPercentage => ThrottleKind::Request,
            QuotaKind::ColdByteRate => ThrottleKind::Cold,
        };
        self.pace(context).1.meter().add_throttle(metered, wait);
        self.muted_until = Some(Instant::now() + wait);
        wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX)
    }

    pub fn is_muted(&self) -> bool {
        self.muted_until.is_some()
    }

    /// Until when no request may be read. A change of the client's quotas ends the mute.
    pub async fn muted_until(&mut self, context: &ShardContext) -> Result<Option<Instant>, Hangup> {
        self.follow_quotas(context).await?;
        self.muted_until.take_if(|until| *until <= Instant::now());
        Ok(self.muted_until)
    }
}
