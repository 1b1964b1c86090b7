//! A fetch by which a broker asks for records that it has lost. Any replica answers, in whatever role.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use tailrace_engine::LeaderEpoch;
use tailrace_engine::local::{Bounds, ReadRequest, Visibility};
use tailrace_metadata::replica::repair::{Lack, Wish};
use tailrace_metadata::replica::{EpochEnd, Floor, Mismatch};
use tailrace_runtime::IoOwner;

use super::encode::{PartitionAnswer, Response};
use super::follower;
use crate::api::exchange::{Admitted, Answered};
use crate::api::response::Outgoing;
use crate::catalog::{Place, TopicRef};
use crate::fetch::{Answer, Fetched};
use crate::repair::RepairFetch;
use crate::shard::{Shard, ask_each};

pub async fn serve(admitted: Admitted<'_>, request: &FetchRequest, fetch: RepairFetch) -> Answered {
    let RepairFetch { key, wish } = fetch;
    let Admitted { context, client, permit, to, .. } = admitted;
    let (catalog, fetcher) = (context.shard.catalog(), client.fetcher(context));
    let peer = follower::identify(request, (&permit, fetcher.listener), context, &catalog);
    let peer = peer.and_then(|it| it.ok_or(ResponseError::ClusterAuthorizationFailed));
    *fetcher.is_exempt = peer.is_ok();
    let (topic, index) = (TopicRef::Id(key.topic), key.index);
    let owner = peer.map(|it| IoOwner::follower(it.node.0, false));
    let item = owner.and_then(|owner| {
        let place = catalog.topic(&topic)?.replica(index);
        Ok((place.ok_or(ResponseError::NotLeaderOrFollower)?, (wish, owner)))
    });
    let answer = ask_each(&context.shard, [item], read).await.remove(0);
    let mut out = Outgoing::default();
    out.io_owner = owner.ok();
    let partitions = vec![PartitionAnswer { topic, index, answer }];
    Response { error: None, session_id: 0, visibility: Visibility::LogEnd, partitions }
        .encode(to, &mut out)?;
    Ok(out.into())
}

async fn read(shard: &Shard, place: Place, (wish, owner): (Wish, IoOwner)) -> Answer {
    let replica = shard.replicas.get(place.key)?;
    let log = &replica.log;
    let check = || replica.look(|_, own| wish.check(&log.holes(), own));
    if let Err(lack) = check() {
        return refusal(lack, log.bounds());
    }
    let request = ReadRequest::new(wish.from, RepairFetch::STEP_BYTES);
    let plan =
        log.read_cold(ReadRequest { visibility: Visibility::LogEnd, ..request }, owner).await;
    if let Err(lack) = check() {
        return refusal(lack, log.bounds());
    }
    Ok(Fetched::Records(plan.map_err(|error| shard.replicas.refuse(&error))?, Floor::default()))
}

fn refusal(lack: Lack, bounds: Bounds) -> Answer {
    match lack {
        Lack::StartsAt(earliest) => {
            Ok(Fetched::Mismatch(Mismatch::OutOfRange, Bounds { earliest, ..bounds }))
        }
        Lack::DamagedUntil(end) => {
            let resume = EpochEnd { epoch: LeaderEpoch(0), end };
            Ok(Fetched::Mismatch(Mismatch::Diverged(resume), bounds))
        }
        Lack::Differs => Err(ResponseError::OffsetNotAvailable),
    }
}
