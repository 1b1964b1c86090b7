//! Sends each request to its handler, on the thread where it belongs.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::context::{Caller, ShardContext};
use super::response::{Hangup, Outgoing, ReplyTo};
use super::{
    api_versions, configs, fetch, groups, logs, metadata, offsets, produce, producer_id, topics,
};
use crate::wire::Request;

/// How long a waiting group request has to be answered, once its connection is ending.
const LAST_ANSWER_WITHIN: Duration = Duration::from_millis(100);

/// What the broker remembers of one connection.
pub struct Client {
    /// The name of the listener that accepted it.
    listener: Arc<str>,
    host: IpAddr,
    sessions: fetch::Sessions,
}

impl Client {
    pub fn new(listener: Arc<str>, host: IpAddr) -> Client {
        Client { listener, host: host.to_canonical(), sessions: fetch::Sessions::default() }
    }
}

/// Answers one request. A request that waits, for records or for its group, stops when `hurry` finishes.
pub async fn answer(
    shard: &ShardContext,
    client: &mut Client,
    header: RequestHeader,
    request: Request,
    hurry: impl Future<Output = ()>,
) -> Result<Outgoing, Hangup> {
    let (node, listener) = (|| shard.node.clone(), || client.listener.clone());
    let to = ReplyTo::from(&header);
    let client_id = header.client_id.as_deref().unwrap_or_default().to_owned();
    // It is a slice of the frame, which must not stay in memory through a wait.
    drop(header);
    let caller = Caller { listener: listener(), client_id, host: client.host };
    let (mut out, version) = (Outgoing::default(), to.version);
    match request {
        Request::Produce(it) => {
            let mut producing = produce::start(shard, to, it).await;
            producing.ready().await;
            producing.finish(&mut out)?;
        }
        Request::Fetch(it) => {
            fetch::answer(shard, &mut client.sessions, to, it, hurry, &mut out).await?
        }
        Request::ListOffsets(it) => out.push(to, &offsets::list(shard, it, version).await)?,
        Request::OffsetForLeaderEpoch(it) => {
            out.push(to, &offsets::for_leader_epoch(shard, it).await)?
        }
        Request::DeleteRecords(it) => out.push(to, &logs::delete_records(shard, it).await)?,
        Request::DescribeLogDirs(it) => out.push(to, &logs::describe_dirs(shard, it).await)?,
        Request::ApiVersions(it) => out.push(to, &api_versions::answer(&it, version))?,
        Request::Metadata(it) => {
            out = off_shard(shard, to, metadata::topics(node(), listener(), it, version)).await?
        }
        Request::DescribeCluster(it) => {
            out.push(to, &metadata::cluster(&shard.partitions.catalog(), &client.listener, &it))?
        }
        Request::CreateTopics(it) => out = off_shard(shard, to, topics::create(node(), it)).await?,
        Request::DeleteTopics(it) => out = off_shard(shard, to, topics::delete(node(), it)).await?,
        Request::InitProducerId(it) => {
            out = off_shard(shard, to, producer_id::init(node(), it)).await?
        }
        Request::JoinGroup(_) | Request::SyncGroup(_) => {
            let mut task = shard.node.control.spawn(groups::answer(node(), caller, to, request));
            let given_up = async {
                hurry.await;
                tokio::time::sleep(LAST_ANSWER_WITHIN).await;
            };
            tokio::select! {
                biased;
                answered = &mut task => out = answered??,
                () = given_up => task.abort(),
            }
        }
        Request::FindCoordinator(_)
        | Request::Heartbeat(_)
        | Request::LeaveGroup(_)
        | Request::OffsetCommit(_)
        | Request::OffsetFetch(_)
        | Request::OffsetDelete(_)
        | Request::ListGroups(_)
        | Request::DescribeGroups(_)
        | Request::DeleteGroups(_) => {
            out = shard.node.control.spawn(groups::answer(node(), caller, to, request)).await??
        }
        Request::DescribeConfigs(it) => {
            out = off_shard(shard, to, configs::describe(node(), it, version)).await?
        }
        Request::AlterConfigs(it) => {
            out = off_shard(shard, to, configs::alter(node(), it, version)).await?
        }
        Request::IncrementalAlterConfigs(it) => {
            out = off_shard(shard, to, configs::alter_incrementally(node(), it, version)).await?
        }
        Request::ListConfigResources(it) => {
            out = off_shard(shard, to, configs::list_resources(node(), it, version)).await?
        }
        Request::CreatePartitions(it) => {
            out = off_shard(shard, to, topics::create_partitions(node(), it, version)).await?
        }
        Request::DescribeTopicPartitions(it) => {
            out = off_shard(shard, to, metadata::describe_partitions(node(), it, version)).await?
        }
    }
    Ok(out)
}

/// Runs a handler, and encodes its response, on the control runtime.
async fn off_shard<R: Encodable + HeaderVersion>(
    shard: &ShardContext,
    to: ReplyTo,
    handler: impl Future<Output = R> + Send + 'static,
) -> Result<Outgoing, Hangup> {
    let task = shard.node.control.spawn(async move {
        let mut out = Outgoing::default();
        out.push(to, &handler.await).map(|()| out)
    });
    task.await?
}
