//! What sets a follower's fetch apart: who may make one, its share of the disk, and the leader's throttle.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use tailrace_config::keys::LEADER_REPLICATION_THROTTLED_RATE as THROTTLED_RATE;
use tailrace_metadata::{BrokerEpoch, NodeId, Operation};
use tailrace_runtime::IoOwner;

use crate::api::context::ShardContext;
use crate::api::permit::Permit;
use crate::catalog::{Catalog, TopicRef};
use crate::fetch::{Answer, ColdReader, FetchLimits, Follower, Handling, Item, record_bytes};
use crate::observe::RequestKind;
use crate::replication::Replication;
use crate::security::acl::Resource;

/// The broker that a fetch is from, or `None` for a consumer's.
///
/// Only a claim with a broker epoch counts, as every follower of ours makes. Some clients send a bare
/// replica id, and are served as consumers unless ACLs are on: then it has passed them as a follower's.
pub fn identify(
    request: &FetchRequest,
    (permit, listener): (&Permit, &str),
    context: &ShardContext,
    catalog: &Catalog,
) -> Result<Option<Follower>, ResponseError> {
    let (claim, shared) = (&request.replica_state, &context.shard.replication);
    let (node, epoch) = (NodeId(claim.replica_id.0), BrokerEpoch(claim.replica_epoch));
    if node.0.max(request.replica_id.0) < 0
        || !permit.access.allows(Operation::ClusterAction, Resource::CLUSTER)
        || (epoch.0 < 0 && context.node.authorizer.is_none())
    {
        return Ok(None);
    }
    let is_registered = catalog.image.status(node).is_some_and(|it| it.epoch == epoch);
    if !is_registered || listener != shared.listener {
        return Err(ResponseError::NotLeaderOrFollower);
    }
    Ok(Some(Follower { node, epoch }))
}

/// Whether `node` is outside the ISR of any of `items`.
pub fn is_behind(node: NodeId, items: &[Item], catalog: &Catalog) -> bool {
    let mut partitions = items.iter().flatten().filter_map(|it| catalog.image.partition(it.0.key));
    partitions.any(|it| !it.isr.contains(&node))
}

/// How one fetch of a follower is served.
pub struct Treatment {
    pub who: ColdReader,
    is_in_sync: bool,
    /// The rate, and the items that it applies to.
    throttled: Option<(u64, Vec<usize>)>,
}

impl Treatment {
    /// Holds back the throttled `items` while the throttle is in debt.
    pub fn apply(
        node: NodeId,
        (items, limits): (&mut [Item], &mut FetchLimits),
        shared: &Replication,
        catalog: &Catalog,
    ) -> Treatment {
        let (mut is_behind, mut throttled) = (false, Vec::new());
        for (at, (place, _)) in items.iter().enumerate().filter_map(|(at, it)| Some((at, it.ok()?)))
        {
            let Ok(topic) = catalog.topic(&TopicRef::Id(place.key.topic)) else { continue };
            if topic.meta.partition(place.key.index).is_some_and(|it| !it.isr.contains(&node)) {
                is_behind = true;
                throttled.extend(topic.throttled_leaders.has(place.key.index).then_some(at));
            }
        }
        let rate =
            (!throttled.is_empty()).then(|| catalog.settings.throttle(THROTTLED_RATE)).flatten();
        match rate.map(|rate| shared.leader_throttle.allowance(rate)) {
            Some(Err(wait)) => {
                limits.max_wait = limits.max_wait.min(wait);
                for &at in &throttled {
                    items[at].iter_mut().for_each(|(_, wanted)| wanted.handling = Handling::Held);
                }
            }
            Some(Ok(step_bytes)) => limits.max_bytes = limits.max_bytes.min(step_bytes),
            None => {}
        }
        // A replica that has just joined the ISR is still fetched with those that are behind, for a moment.
        let is_in_sync = !is_behind;
        let who = ColdReader { io_owner: IoOwner::follower(node.0, is_in_sync), pace: None };
        Treatment { who, is_in_sync, throttled: rate.map(|rate| (rate, throttled)) }
    }

    pub fn kind(&self) -> RequestKind {
        RequestKind::FollowerFetch { is_in_sync: self.is_in_sync }
    }

    pub fn charge(&self, shared: &Replication, answers: &[Answer]) {
        let Some((rate, throttled)) = &self.throttled else { return };
        let sizes = throttled.iter().map(|&at| record_bytes(&answers[at]));
        shared.leader_throttle.charge(*rate, sizes.sum());
    }
}
