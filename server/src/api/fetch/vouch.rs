//! A fetch by which a leader asks a follower whether it still follows, and the follower's answer.
//!
//! The replica answers, and not the catalog, which hears of a new leader only after the replica has
//! begun to fetch from it. An older release takes this for an ordinary fetch, and refuses it.

use kafka_protocol::ResponseError::{self, ClusterAuthorizationFailed, NotLeaderOrFollower};
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tailrace_engine::LeaderEpoch;
use tailrace_engine::local::Visibility;
use tailrace_metadata::replica::Floor;
use tailrace_metadata::{BrokerEpoch, NodeId, PartitionKey};

use super::encode::{PartitionAnswer, Response};
use super::follower;
use crate::api::exchange::{Admitted, Answered};
use crate::api::response::Outgoing;
use crate::catalog::{Place, TopicRef};
use crate::fetch::{Answer, Fetched};
use crate::replication::MarkedFetch;
use crate::shard::{Shard, ask_each};

const MARK: MarkedFetch = MarkedFetch("tailrace.vouch");

/// The first that carries the asker's broker epoch.
pub const VERSION: i16 = 15;

/// That the asker leads this partition in this epoch.
#[derive(Clone, Copy)]
pub struct Claim {
    pub key: PartitionKey,
    pub epoch: LeaderEpoch,
}

impl Claim {
    pub fn of(request: &FetchRequest) -> Option<Claim> {
        let (key, partition) = MARK.partition(request)?;
        Some(Claim { key, epoch: LeaderEpoch(partition.current_leader_epoch) })
    }

    pub fn request(self, node: NodeId, epoch: BrokerEpoch) -> FetchRequest {
        let partition = FetchPartition::default().with_current_leader_epoch(self.epoch.0);
        MARK.request((node, epoch), self.key, partition)
    }
}

pub fn is_vouched(response: &FetchResponse) -> bool {
    let partition = response.responses.first().and_then(|topic| topic.partitions.first());
    partition.is_some_and(|it| it.error_code == 0)
}

pub async fn serve(admitted: Admitted<'_>, request: &FetchRequest, claim: Claim) -> Answered {
    let Admitted { context, client, permit, to, .. } = admitted;
    let (catalog, fetcher) = (context.shard.catalog(), client.fetcher(context));
    let peer = follower::identify(request, (&permit, fetcher.listener), context, &catalog);
    let peer = peer.and_then(|it| it.ok_or(ClusterAuthorizationFailed));
    *fetcher.is_exempt = peer.is_ok();
    let (topic, index) = (TopicRef::Id(claim.key.topic), claim.key.index);
    let item = peer.and_then(|_| -> Result<_, ResponseError> {
        Ok((catalog.topic(&topic)?.replica(index).ok_or(NotLeaderOrFollower)?, claim.epoch))
    });
    let answer = ask_each(&context.shard, [item], vouch).await.remove(0);
    let partitions = vec![PartitionAnswer { topic, index, answer }];
    let mut out = Outgoing::default();
    Response { error: None, session_id: 0, visibility: Visibility::LogEnd, partitions }
        .encode(to, &mut out)?;
    Ok(out.into())
}

async fn vouch(shard: &Shard, place: Place, epoch: LeaderEpoch) -> Answer {
    let replica = shard.replicas.get(place.key)?;
    replica.origin().filter(|it| it.epoch == epoch).ok_or(NotLeaderOrFollower)?;
    Ok(Fetched::Cold(replica.log.bounds(), Floor::default()))
}
