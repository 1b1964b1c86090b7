//! Sends each request to its handler, on the thread where it belongs.

use std::sync::Arc;

use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::context::ShardContext;
use super::response::{Hangup, Outgoing, ReplyTo};
use super::{api_versions, fetch, metadata, offsets, produce, producer_id, topics};
use crate::wire::Request;

/// What the broker remembers of one connection.
pub struct Client {
    /// The name of the listener that accepted it.
    listener: Arc<str>,
    sessions: fetch::Sessions,
}

impl Client {
    pub fn new(listener: Arc<str>) -> Client {
        Client { listener, sessions: fetch::Sessions::default() }
    }
}

/// Answers one request. A request that is waiting for records stops when `hurry` finishes.
pub async fn answer(
    shard: &ShardContext,
    client: &mut Client,
    to: ReplyTo,
    request: Request,
    hurry: impl Future<Output = ()>,
) -> Result<Outgoing, Hangup> {
    let (node, listener) = (|| shard.node.clone(), || client.listener.clone());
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
    task.await.unwrap_or_else(|error| Err(Hangup(format!("a request failed: {error}"))))
}
