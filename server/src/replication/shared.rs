//! What all of a broker's shards share to replicate.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tailrace_config::{ReplicationConfig, Settings};
use tailrace_metadata::{Image, NodeId};
use tailrace_protocol::client::{Connection, Dialer, Limits};
use tailrace_quorum::Cluster;
use tailrace_runtime::{Belief, now_ms};
use tokio::sync::Notify;
use uuid::Uuid;

use crate::quota::ReplicationThrottle;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);

/// A follower whose next fetch is this late is sent no consumers. It gives its own up only later, or
/// the two would send them back and forth.
const FETCH_LATE_AFTER: Duration = Duration::from_millis(500);

pub struct Replication {
    pub node: NodeId,
    /// Tells this process's registration from any other with its `node.id`.
    pub incarnation: Uuid,
    pub config: ReplicationConfig,
    /// The listener on which brokers reach each other.
    pub listener: String,
    /// The way to it, or why there is none.
    dialer: Result<Dialer, String>,
    pub leader_throttle: ReplicationThrottle,
    pub(super) follower_throttle: ReplicationThrottle,
    /// Rung when a leader has something to ask of the controller.
    pub news: Notify,
    /// How many followers have left, and joined, the ISRs that this broker leads.
    pub isr_shrinks: AtomicU64,
    pub isr_expands: AtomicU64,
    /// The time of day, as most brokers have it.
    pub time: Arc<Belief>,
    /// By when each follower that serves consumers should have fetched again.
    fetches_due: Mutex<FxHashMap<NodeId, Instant>>,
    origin: Instant,
}

impl Replication {
    /// Notes that a fetch of `follower` has come, and may wait for `max_wait`.
    pub fn note_fetch(&self, follower: NodeId, max_wait: Duration) {
        let due = Instant::now() + max_wait + FETCH_LATE_AFTER;
        let mut all = self.fetches_due.lock().unwrap_or_else(PoisonError::into_inner);
        all.entry(follower).and_modify(|it| *it = due.max(*it)).or_insert(due);
    }

    /// Whether its fetches keep coming.
    pub fn is_fetching(&self, follower: NodeId) -> bool {
        let all = self.fetches_due.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(&follower).is_some_and(|&due| Instant::now() < due)
    }

    /// It blocks while it reads key stores. One voter may be all of its cluster, and so starts even if
    /// its settings give it no way to other brokers.
    pub fn new(settings: &Settings, incarnation: Uuid, cluster: &Cluster) -> Result<Self, String> {
        let (config, route) = (settings.broker(), &settings.broker().inter_broker);
        let mut limits = Limits::default();
        // One batch may be as large as the request that brought it, and comes on top of the rest.
        limits.max_frame_bytes +=
            config.socket_request_max_bytes + config.replication.response_max_bytes;
        limits.timeout = CONNECT_WITHIN;
        let dialer = match cluster.is_alone() {
            true => Err("this broker runs alone".to_owned()),
            false => Dialer::for_listener(settings, &route.listener, &route.mechanism)
                .map(|dialer| dialer.with_limits(limits))
                .map_err(|error| error.to_string()),
        };
        if let Err(why) = &dialer
            && cluster.voter_count() > 1
        {
            return Err(why.clone());
        }
        Ok(Replication {
            node: NodeId(config.node_id),
            incarnation,
            config: config.replication,
            listener: config.inter_broker.listener.clone(),
            dialer,
            leader_throttle: ReplicationThrottle::default(),
            follower_throttle: ReplicationThrottle::default(),
            news: Notify::new(),
            fetches_due: Mutex::default(),
            isr_shrinks: AtomicU64::new(0),
            isr_expands: AtomicU64::new(0),
            time: Arc::new(Belief::new(now_ms())),
            origin: Instant::now(),
        })
    }

    /// A connection to another broker.
    pub async fn dial(
        &self,
        image: &Image,
        node: NodeId,
        client_id: &str,
    ) -> Result<Connection, String> {
        let broker = image.broker(node).ok_or("it is not registered")?;
        let endpoint = broker.endpoints.iter().find(|it| it.listener == self.listener);
        let endpoint = endpoint.ok_or_else(|| format!("it has no listener {}", self.listener))?;
        let connected =
            self.dialer.clone()?.connect(&endpoint.host, endpoint.port, client_id).await;
        connected.map_err(|error| error.to_string())
    }

    /// The clock of the leaders' rules.
    pub(super) fn now(&self) -> Duration {
        self.origin.elapsed()
    }
}
