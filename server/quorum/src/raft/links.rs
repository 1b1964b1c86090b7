//! The connections to the other nodes of one cluster.
//!
//! A connection carries one exchange at a time, and each class of request has its own allowance of them,
//! so a small message never waits behind a large one. Dialling and exchanging outlive a caller that gives
//! up: Raft gives a heartbeat less time than a TLS handshake may take.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use kafka_protocol::ResponseError::UnsupportedVersion;
use tailrace_metadata::{FeatureLevel, Image, Refusal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio::time::{Instant, sleep};

use super::frame::{Frame, MAX_FRAME_BYTES};
use super::lock;
use super::messages::{Card, Fault, Request, Response};
use super::peers::{Opened, Peers};
use super::timing::TIMEOUT;
use super::types::RaftId;

const EXCHANGES_PER_CLASS: usize = 8;
/// The other end closes a connection that is idle for twice as long.
pub const MAX_IDLE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
enum RequestClass {
    Raft,
    Election,
    Heartbeat,
    Call,
    Write,
}

impl RequestClass {
    const COUNT: usize = 5;

    fn of(request: &Request) -> RequestClass {
        use tailrace_metadata::Call;
        match request {
            Request::Append(_) | Request::Install(_) | Request::Fetch(_) => RequestClass::Raft,
            Request::Vote { .. } | Request::HandOver { .. } => RequestClass::Election,
            Request::Call(Call::Heartbeat(_)) => RequestClass::Heartbeat,
            Request::Call(_) => RequestClass::Call,
            Request::Write(_)
            | Request::Barrier
            | Request::Describe
            | Request::RaiseLevel { .. } => RequestClass::Write,
        }
    }
}

#[derive(Clone)]
pub struct Links {
    peers: Arc<Peers>,
    cluster_id: Arc<str>,
    images: watch::Receiver<Arc<Image>>,
    pools: Arc<Mutex<HashMap<RaftId, Arc<Pool>>>>,
}

struct Pool {
    allowances: [Arc<Semaphore>; RequestClass::COUNT],
    /// Each with the time at which it is too old.
    idle: Mutex<Vec<(Opened, Instant)>>,
}

/// A connection on loan, on which nothing has been sent.
pub struct Line {
    /// Goes back to the pool when this is dropped. `None` during an exchange.
    opened: Option<Opened>,
    pool: Arc<Pool>,
    silence: Duration,
    cluster_level: FeatureLevel,
    _permit: OwnedSemaphorePermit,
}

impl Links {
    pub fn new(peers: Arc<Peers>, cluster_id: &str, images: watch::Receiver<Arc<Image>>) -> Links {
        Links { peers, cluster_id: cluster_id.into(), images, pools: Arc::default() }
    }

    pub async fn call(&self, to: RaftId, request: Request) -> io::Result<Response> {
        self.line(to, &request).await?.exchange(request).await
    }

    /// A connection from the allowance of the class of `request`.
    pub async fn line(&self, to: RaftId, request: &Request) -> io::Result<Line> {
        let pool = lock(&self.pools).entry(to).or_insert_with(Pool::new).clone();
        let permit =
            pool.allowances[RequestClass::of(request) as usize].clone().acquire_owned().await;
        let (_permit, silence) = (permit.map_err(io::Error::other)?, self.peers.timing.silence());
        let cluster_level = self.images.borrow().feature_level();
        let mut line = Line { opened: pool.take(), pool, silence, cluster_level, _permit };
        if line.opened.is_some() {
            return Ok(line);
        }
        let Some(address) = self.peers.address_of(to.node) else {
            let why = format!("node {} votes, but is not in controller.quorum.voters", to.node);
            self.peers.complaints.warn(why.clone());
            return Err(io::Error::other(why));
        };
        let Links { peers, cluster_id, .. } = self.clone();
        let dialling = tokio::spawn(async move {
            line.opened = Some(peers.open(&address, Some(&cluster_id), Some(to)).await?);
            Ok(line)
        });
        dialling.await?
    }
}

impl Pool {
    fn new() -> Arc<Pool> {
        let allowances = std::array::from_fn(|_| Arc::new(Semaphore::new(EXCHANGES_PER_CLASS)));
        Arc::new(Pool { allowances, idle: Mutex::default() })
    }

    fn take(&self) -> Option<Opened> {
        let (mut idle, now) = (lock(&self.idle), Instant::now());
        idle.retain(|(_, too_old_at)| now < *too_old_at);
        std::iter::from_fn(|| idle.pop()).find_map(|(mut it, _)| it.wire.is_open().then_some(it))
    }
}

impl Line {
    /// After an error, the peer may or may not have acted on `request`.
    ///
    /// Nothing is sent to a peer that is too old for the request or for the cluster.
    pub async fn exchange(mut self, request: Request) -> io::Result<Response> {
        let needed = request.level().max(self.cluster_level);
        if let Some(Opened { card: Card { id, supported_level, .. }, .. }) = &self.opened
            && *supported_level < needed
        {
            let message = format!(
                "This needs feature level {needed}, and node {} supports only level \
                 {supported_level}. Upgrade every node first.",
                id.node
            );
            return Ok(Response::Failed(Fault::Refused(Refusal::new(UnsupportedVersion, message))));
        }
        let (mut answer, answered) = oneshot::channel();
        tokio::spawn(async move {
            let grace = self.silence;
            let abandoned = async {
                answer.closed().await;
                sleep(grace).await;
            };
            let result = tokio::select! {
                result = self.run(request) => result,
                () = abandoned => return,
            };
            if result.is_err() {
                // Whatever broke this connection has likely broken the others.
                lock(&self.pool.idle).clear();
            }
            drop(self);
            let _ = answer.send(result);
        });
        answered.await.map_err(io::Error::other)?
    }

    async fn run(&mut self, request: Request) -> io::Result<Response> {
        // A write cannot be sent again, so it is given up only when another node leads.
        let wait = if matches!(request, Request::Write(_)) { TIMEOUT } else { self.silence };
        let mut opened = self.opened.take().ok_or(io::ErrorKind::NotConnected)?;
        opened.wire.send(Frame::encode(request).await?).await?;
        let frame = opened.wire.receive(wait, MAX_FRAME_BYTES).await?;
        self.opened = Some(opened);
        frame.decode().await
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        if let Some(opened) = self.opened.take() {
            let idle_until = Instant::now() + MAX_IDLE;
            let too_old_at = opened.renew_at.map_or(idle_until, |at| at.min(idle_until));
            lock(&self.pool.idle).push((opened, too_old_at));
        }
    }
}
