//! What requests are answered with: per broker and per shard.

use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use tailrace_config::Settings;
use tailrace_coordinator::group::{Coordinator, Matcher};
use tailrace_coordinator::txn;
use tailrace_metadata::{NodeId, PartitionMeta, Refusal};
use tailrace_quorum::Cluster;
use tailrace_runtime::{IoOwner, ShardHandle};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Semaphore, watch};

use super::fetch::Leadership;
use super::reservation::{OversizeSlots, RequestMemory};
use crate::catalog::Catalog;
use crate::coordinators::{self, Coordinators};
use crate::link::Links;
use crate::observe::{Meters, Timings};
use crate::produce::BatchChecker;
use crate::quota::Budgets;
use crate::replication::Replication;
use crate::security::acl::{Access, Authorizer};
use crate::shard::Shard;
use crate::share::{self, SharePartitions, StateClient};

/// The least and the most that a change of metadata is given to reach the shards.
const APPLY_WITHIN_MS: (i32, i32) = (1_000, 120_000);

/// A follower needs up to three for each of its shards.
const FOLLOWER_SESSIONS: usize = 1 << 16;

/// What every thread of one broker shares.
pub struct Node {
    /// As they were at start-up. The catalog has the dynamic values too.
    pub settings: Arc<Settings>,
    pub cluster: Cluster,
    /// `None` if ACLs are off.
    pub authorizer: Option<Arc<Authorizer>>,
    pub catalogs: watch::Receiver<Catalog>,
    pub groups: Arc<Coordinator>,
    pub matcher: Matcher,
    pub transactions: txn::Coordinator,
    pub share_states: Arc<StateClient>,
    pub share_partitions: Arc<SharePartitions>,
    pub share_sessions: Arc<share::Sessions>,
    pub leadership: Leadership,
    pub links: Arc<Links>,
    pub shards: ShardHandle<Shard>,
    /// Runs the requests that touch no log.
    pub control: Handle,
    pub session_slots: Arc<Semaphore>,
    /// Apart, so that consumers cannot take the fetch sessions that followers need.
    pub follower_slots: Arc<Semaphore>,
    pub budgets: Arc<Budgets>,
    pub meters: Arc<Meters>,
    /// One for each large batch that may be decompressed at once, off the shards.
    bulk_slots: Arc<Semaphore>,
    oversize_slots: OversizeSlots,
    /// Held through each call that a client's request makes to the controller, so that few are ever
    /// ahead of a heartbeat.
    pub controller_slot: Mutex<()>,
}

impl Node {
    /// Must be called on the control runtime.
    pub fn new(
        settings: Arc<Settings>,
        cluster: Cluster,
        catalogs: watch::Receiver<Catalog>,
        shards: ShardHandle<Shard>,
        replication: Arc<Replication>,
        meters: Arc<Meters>,
    ) -> Node {
        let session_slots = Arc::new(Semaphore::new(settings.broker().fetch_session_slots));
        let bulk_slots = Arc::new(Semaphore::new(shards.shard_count()));
        let leadership = Leadership::new(replication.clone(), cluster.clone());
        let Coordinators { groups, transactions, share_states } = coordinators::start(
            &settings,
            cluster.clone(),
            catalogs.clone(),
            shards.clone(),
            replication.clone(),
        );
        let links = Links::new(
            cluster.clone(),
            catalogs.clone(),
            shards.clone(),
            (groups.clone(), share_states.clone()),
            replication,
        );
        let share_partitions =
            Arc::new(SharePartitions::new(share_states.clone(), catalogs.clone(), shards.clone()));
        let share_sessions = Arc::new(share::Sessions::new(
            settings.broker().max_share_sessions,
            share_partitions.clone(),
        ));
        let budgets = Arc::new(Budgets::new(Instant::now(), settings.broker().quota_burst));
        let control = Handle::current();
        let authorizer = settings.authorizer().map(Authorizer::new).map(Arc::new);
        Node {
            settings,
            cluster,
            authorizer,
            catalogs,
            groups,
            matcher: Matcher::default(),
            transactions,
            share_states,
            share_partitions,
            share_sessions,
            leadership,
            links: Arc::new(links),
            shards,
            control,
            session_slots,
            follower_slots: Arc::new(Semaphore::new(FOLLOWER_SESSIONS)),
            budgets,
            meters,
            bulk_slots,
            oversize_slots: OversizeSlots::default(),
            controller_slot: Mutex::default(),
        }
    }

    /// The catalog to name leaders from. The shards act on a new leader or ISR before the catalog has
    /// it: they refuse some writes, and acknowledge those that waited. A client that then asks must
    /// not hear of the old leaders, so the catalog is given a second to follow.
    pub async fn settled_catalog(&self) -> Catalog {
        self.cluster.await_failover().await;
        let shown = self.catalogs.borrow().image.clone();
        let latest = self.cluster.images().borrow().clone();
        let this_node = Some(NodeId(self.settings.broker().node_id));
        let has_moved = |(key, old): (_, &PartitionMeta)| {
            latest.partition(key).is_some_and(|new| {
                (new.leader, new.leader_epoch) != (old.leader, old.leader_epoch)
                    || new.leader == this_node && new.isr != old.isr
            })
        };
        if shown.version() < latest.version() && shown.topics().any(|it| it.keyed().any(has_moved))
        {
            let _ = self.caught_up(1000).await;
        }
        self.catalogs.borrow().clone()
    }

    /// Waits until the shards have acted on every change committed so far.
    pub async fn caught_up(&self, timeout_ms: i32) -> Result<(), Refusal> {
        let (version, mut catalogs) =
            (self.cluster.images().borrow().version(), self.catalogs.clone());
        let applied = catalogs.wait_for(|catalog| catalog.image.version() >= version);
        let timeout =
            Duration::from_millis(timeout_ms.clamp(APPLY_WITHIN_MS.0, APPLY_WITHIN_MS.1) as u64);
        match tokio::time::timeout(timeout, applied).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(Refusal::new(
                ResponseError::RequestTimedOut,
                "The change is committed, but not yet in effect.",
            )),
        }
    }
}

/// Who sent a request.
#[derive(Clone, Debug)]
pub struct Caller {
    /// The name of the listener that accepted the connection.
    pub listener: Arc<str>,
    /// The user's name, without `User:`.
    pub principal: Arc<str>,
    pub client_id: Arc<str>,
    pub host: IpAddr,
}

impl Caller {
    /// Whose share of a disk its reads take.
    pub fn io_owner(&self) -> IoOwner {
        IoOwner::client(&self.principal, self.host, &self.client_id)
    }
}

/// What the connections of one shard share.
pub struct ShardContext {
    pub node: Arc<Node>,
    pub shard: Rc<Shard>,
    pub checker: BatchChecker,
    pub timings: Arc<Timings>,
    pub memory: RequestMemory,
}

impl ShardContext {
    pub fn new(node: Arc<Node>, shard: Rc<Shard>) -> ShardContext {
        let checker =
            BatchChecker::new(shard.clone(), node.control.clone(), node.bulk_slots.clone());
        let timings = node.meters.timings(shard.id()).clone();
        let memory = RequestMemory::new(&shard.budget, &node.oversize_slots);
        ShardContext { node, shard, checker, timings, memory }
    }

    /// What a user may do from this address, by the ACLs now in effect.
    pub(super) fn access(&self, user: &Arc<str>, host: IpAddr) -> Access {
        match &self.node.authorizer {
            None => Access::FULL,
            Some(authorizer) => authorizer.access(&self.shard.catalog().image, user, host),
        }
    }
}
