//! Fetch.

mod encode;
mod session;

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
pub use session::Sessions;
use tailrace_engine::internal::Source;

use super::context::ShardContext;
use super::fields::visibility;
use super::response::{Hangup, Outgoing, ReplyTo};
use crate::partition::{FetchLimits, Fetched, TopicRef};
use encode::Response;

pub async fn answer(
    shard: &ShardContext,
    sessions: &mut Sessions,
    to: ReplyTo,
    request: FetchRequest,
    hurry: impl Future<Output = ()>,
    out: &mut Outgoing,
) -> Result<(), Hangup> {
    let config = shard.node.settings.broker();
    let limits = FetchLimits {
        min_bytes: request.min_bytes.try_into().unwrap_or(0),
        max_bytes: request.max_bytes.try_into().unwrap_or(0).min(config.fetch_max_bytes),
        max_wait: Duration::from_millis(request.max_wait_ms.try_into().unwrap_or(0))
            .min(config.connections_max_idle),
        visibility: visibility(request.isolation_level),
    };
    let mut response = Response {
        error: None,
        session_id: 0,
        visibility: limits.visibility,
        partitions: Vec::new(),
    };
    let catalog = shard.partitions.catalog();
    // The request is dropped here, so that its memory is not held through the wait.
    let mut session = match sessions.open(
        request,
        to.version,
        &shard.node.session_slots,
        catalog.partition_count,
    ) {
        Ok(session) => session,
        Err(code) => return Response { error: Some(code), ..response }.encode(to, out),
    };

    let mut last: Option<(&TopicRef, Result<_, ResponseError>)> = None;
    let items = session.wanted().map(|(topic, index, believed, wanted)| {
        let entry = last
            .filter(|(known, _)| *known == topic)
            .map_or_else(|| catalog.topic(topic), |it| it.1);
        last = Some((topic, entry));
        Ok((entry?.place(index, believed)?, wanted))
    });
    let items: Vec<_> = items.collect();
    let answers = shard.partitions.fetch(&items, limits, hurry).await;
    for answer in &answers {
        if let Ok(Fetched::Records(plan)) = answer
            && matches!(plan.source, Source::Memory(_))
        {
            shard.partitions.io.counters().copied_bytes.add(plan.source.size_bytes() as u64);
        }
    }
    response.partitions = session.report(answers);
    response.session_id = sessions.keep(session);
    response.encode(to, out)
}
