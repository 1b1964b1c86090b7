//! Sends each request to its handler, on the thread where it belongs.

use std::time::Duration;

use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion};
use tailrace_metadata::QuotaKind;
use tailrace_protocol::wire::Request;
use tokio::task::{JoinError, JoinHandle};

use super::client::Client;
use super::context::ShardContext;
use super::permit::Permit;
use super::reservation::Reservation;
use super::response::{Hangup, Outgoing, ReplyTo, Unanswered};
use super::{
    acls, api_versions, configs, control, credentials, denied, fetch, footprint, groups, logs,
    metadata, needs, offsets, produce, producer_id, quotas, replica_dirs, sasl, topics,
    transactions,
};
use crate::quota::timed;

/// How long a waiting group request has to be answered, once its connection is ending.
const LAST_ANSWER_WITHIN: Duration = Duration::from_millis(100);

type Answered = Result<Outgoing, Unanswered>;

/// Answers one request. A request that waits, for records or for its group, stops when `hurry` finishes.
pub async fn answer(
    shard: &ShardContext,
    client: &mut Client,
    (header, request): (RequestHeader, Request),
    mut memory: Reservation,
    hurry: impl Future<Output = ()>,
) -> Answered {
    let (to, key) = (ReplyTo::from(&header), header.request_api_key);
    // It is a slice of the frame, which must not stay in memory through a wait.
    drop(header);
    let caller = client.caller();
    let (mut out, for_bytes) =
        match needs::admit(shard.access(&caller.principal, caller.host), &request) {
            Ok(permit) => {
                memory.try_grow(footprint::of_listing(&request, &shard.partitions.catalog()))?;
                handle(shard, client, permit, (to, request), &mut memory, hurry).await?
            }
            Err(code) => {
                let work = async move { Ok(denied::answer(to, request, code)?) };
                (collect(client, spawn(shard, client, work).await)?, None)
            }
        };
    out.hold(memory);
    let throttle_time_ms = client.charge(shard, for_bytes);
    if throttle_time_ms > 0
        && let Ok(key) = ApiKey::try_from(key)
    {
        out.set_throttle_time(key, to.version, throttle_time_ms);
    }
    Ok(out)
}

/// Also returns how long a quota on bytes throttles the client.
async fn handle(
    shard: &ShardContext,
    client: &mut Client,
    permit: Permit,
    (to, request): (ReplyTo, Request),
    memory: &mut Reservation,
    hurry: impl Future<Output = ()>,
) -> Result<(Outgoing, Option<(QuotaKind, Duration)>), Unanswered> {
    let (node, caller) = (|| shard.node.clone(), client.caller());
    let (mut out, version, mut for_bytes) = (Outgoing::default(), to.version, None);
    match request {
        Request::Produce(it) => {
            let mut producing = produce::start(shard, &permit, to, it).await;
            producing.ready().await;
            producing.finish(&mut out)?;
        }
        Request::Fetch(it) => {
            let fetcher = client.fetcher(shard);
            let asked = (to, it, memory);
            match fetch::answer(shard, fetcher, &permit, asked, hurry, &mut out).await? {
                fetch::Delay::None => {}
                fetch::Delay::Quota(wait) => for_bytes = Some((QuotaKind::ConsumerByteRate, wait)),
                fetch::Delay::Memory(pause) => client.pause(pause),
            }
        }
        Request::ListOffsets(it) => {
            out.push(to, &offsets::list(shard, &permit, caller, it, version).await)?
        }
        Request::OffsetForLeaderEpoch(it) => {
            out.push(to, &offsets::for_leader_epoch(shard, &permit, it).await)?
        }
        Request::DeleteRecords(it) => {
            out.push(to, &logs::delete_records(shard, &permit, it).await)?
        }
        Request::DescribeLogDirs(it) => {
            out.push(to, &logs::describe_dirs(shard, &permit, it).await)?
        }
        Request::AlterReplicaLogDirs(it) => out.push(to, &replica_dirs::alter(shard, it).await)?,
        Request::ApiVersions(it) => out.push(to, &api_versions::answer(&it, version))?,
        Request::Metadata(it) => {
            out = off_shard(
                shard,
                client,
                to,
                metadata::topics(node(), permit, caller.listener.clone(), it, version),
            )
            .await?
        }
        Request::DescribeCluster(it) => out.push(
            to,
            &metadata::cluster(&shard.partitions.catalog(), &permit, &caller.listener, &it),
        )?,
        Request::CreateTopics(it) => {
            out = off_shard(shard, client, to, topics::create(node(), permit, it)).await?
        }
        Request::DeleteTopics(it) => {
            out = off_shard(shard, client, to, topics::delete(node(), permit, it)).await?
        }
        Request::InitProducerId(it) => {
            out =
                off_shard(shard, client, to, producer_id::init(node(), permit, it, version)).await?
        }
        Request::JoinGroup(_) | Request::SyncGroup(_) => {
            let work = groups::answer(node(), permit, caller.clone(), to, request, memory.take());
            let mut task = spawn(shard, client, work);
            let given_up = async {
                hurry.await;
                tokio::time::sleep(LAST_ANSWER_WITHIN).await;
            };
            tokio::select! {
                biased;
                joined = &mut task => out = collect(client, joined)?,
                () = given_up => task.abort(),
            }
        }
        Request::FindCoordinator(_)
        | Request::Heartbeat(_)
        | Request::LeaveGroup(_)
        | Request::OffsetCommit(_)
        | Request::TxnOffsetCommit(_)
        | Request::OffsetFetch(_)
        | Request::OffsetDelete(_)
        | Request::ListGroups(_)
        | Request::DescribeGroups(_)
        | Request::DeleteGroups(_) => {
            let work = groups::answer(node(), permit, caller.clone(), to, request, memory.take());
            out = collect(client, spawn(shard, client, work).await)?
        }
        Request::DescribeProducers(it) => {
            out.push(to, &transactions::describe_producers(shard, &permit, it, memory).await?)?
        }
        Request::AddPartitionsToTxn(_)
        | Request::AddOffsetsToTxn(_)
        | Request::EndTxn(_)
        | Request::WriteTxnMarkers(_)
        | Request::DescribeTransactions(_)
        | Request::ListTransactions(_) => {
            let work = transactions::answer(node(), permit, to, request, memory.take());
            out = collect(client, spawn(shard, client, work).await)?
        }
        Request::DescribeConfigs(it) => {
            let (node, mut memory) = (node(), memory.take());
            let work = async move {
                let response = configs::describe(node, permit, it, &mut memory).await?;
                let mut out = Outgoing::of(to, &response)?;
                out.hold(memory);
                Ok(out)
            };
            out = collect(client, spawn(shard, client, work).await)?
        }
        Request::AlterConfigs(it) => {
            out = off_shard(shard, client, to, configs::alter(node(), permit, it, version)).await?
        }
        Request::IncrementalAlterConfigs(it) => {
            out = off_shard(
                shard,
                client,
                to,
                configs::alter_incrementally(node(), permit, it, version),
            )
            .await?
        }
        Request::ListConfigResources(it) => {
            out = off_shard(shard, client, to, configs::list_resources(node(), permit, it, version))
                .await?
        }
        Request::CreatePartitions(it) => {
            out =
                off_shard(shard, client, to, topics::create_partitions(node(), permit, it, version))
                    .await?
        }
        Request::DescribeTopicPartitions(it) => {
            out = off_shard(
                shard,
                client,
                to,
                metadata::describe_partitions(node(), permit, it, version),
            )
            .await?
        }
        Request::DescribeClientQuotas(it) => {
            out = off_shard(shard, client, to, quotas::describe(node(), it)).await?
        }
        Request::SaslHandshake(_) => out.push(to, &sasl::needless_handshake())?,
        Request::SaslAuthenticate(_) => out.push(to, &sasl::needless_authenticate())?,
        Request::DescribeUserScramCredentials(it) => {
            out = off_shard(shard, client, to, credentials::describe(node(), it)).await?
        }
        Request::AlterUserScramCredentials(it) => {
            out = off_shard(shard, client, to, credentials::alter(node(), it)).await?
        }
        Request::AlterClientQuotas(it) => {
            out = off_shard(shard, client, to, quotas::alter(node(), it)).await?
        }
        Request::DescribeAcls(it) => {
            out = off_shard(shard, client, to, acls::describe(node(), it)).await?
        }
        Request::CreateAcls(it) => {
            out = off_shard(shard, client, to, acls::create(node(), it)).await?
        }
        Request::DeleteAcls(it) => {
            out = off_shard(shard, client, to, acls::delete(node(), it)).await?
        }
        Request::ElectLeaders(it) => {
            out = off_shard(shard, client, to, control::elect(node(), it, version)).await?
        }
        Request::AlterPartitionReassignments(it) => {
            out = off_shard(shard, client, to, control::reassign(node(), it)).await?
        }
        Request::ListPartitionReassignments(it) => {
            out = off_shard(shard, client, to, control::list_moves(node(), it)).await?
        }
        Request::DescribeQuorum(it) => {
            out =
                off_shard(shard, client, to, control::describe_quorum(node(), it, version)).await?
        }
        Request::UnregisterBroker(it) => {
            out = off_shard(shard, client, to, control::unregister(node(), it)).await?
        }
    }
    Ok((out, for_bytes))
}

/// Runs a handler, and encodes its response, on the control runtime. The future that it returns
/// does not hold the handler's, which is large, and would be copied for every fetch.
fn off_shard<R: Encodable + HeaderVersion>(
    shard: &ShardContext,
    client: &Client,
    to: ReplyTo,
    handler: impl Future<Output = R> + Send + 'static,
) -> impl Future<Output = Answered> {
    let task = spawn(shard, client, async move { Ok(Outgoing::of(to, &handler.await)?) });
    async move { collect(client, task.await) }
}

/// Starts `work` on the control runtime. [`collect`] adds the time that it took to the client's.
fn spawn(
    shard: &ShardContext,
    client: &Client,
    work: impl Future<Output = Answered> + Send + 'static,
) -> JoinHandle<(Answered, Duration)> {
    shard.node.control.spawn(timed(client.stopwatch().is_on(), work))
}

fn collect(client: &Client, joined: Result<(Answered, Duration), JoinError>) -> Answered {
    let (answered, spent) = joined.map_err(Hangup::from)?;
    client.stopwatch().add(spent);
    answered
}
