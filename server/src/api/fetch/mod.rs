//! Fetch.

mod choice;
mod confirm;
mod encode;
mod follower;
mod leadership;
mod rack;
mod repair;
mod session;
mod vouch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use encode::Response;
use follower::Treatment;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
pub use leadership::Leadership;
use rack::RackReader;
use session::Session;
pub use session::Sessions;
use tailrace_engine::local::{Source, Visibility};
use tailrace_metadata::{Operation, QuotaKind};
use vouch::Claim;

use super::declaration::{Api, Handler, Profile, Route};
use super::exchange::{Admitted, Answer, Answered, Wait, run};
use super::fields::visibility;
use super::needs::{NONE, Needs, NeedsOf, READ_TOPICS};
use super::reservation::MemoryKind;
use super::response::Outgoing;
use super::threads::FastPath;
use crate::catalog::{TopicEntry, TopicRef};
use crate::fetch::{Asking, ColdReader, ColdReads, FetchLimits, Item, fetch, plan, record_bytes};
use crate::observe::{RequestKind, Stages};
use crate::quota::FetchQuota;
use crate::repair::RepairFetch;

/// The longest that a connection is not read after its fetch has given way to others. Without a
/// pause, those that do not fit together would displace each other as fast as they can ask.
pub const DISPLACED_PAUSE: Duration = Duration::from_millis(100);

/// The connection that a fetch came on.
pub struct Fetcher<'a> {
    pub sessions: &'a mut Sessions,
    pub quota: Option<&'a mut FetchQuota>,
    pub cold: &'a mut ColdReads,
    pub is_behind: &'a mut bool,
    pub who: ColdReader,
    pub is_encrypted: bool,
    pub listener: &'a str,
    /// Set if the fetch is a follower's, to which no quota applies.
    pub is_exempt: &'a mut bool,
}

impl Api for FetchRequest {
    type Thread = FastPath;
    const PROFILE: Profile = Profile::new(4..=18, MemoryKind::Fetch);
    const NEEDS: NeedsOf<Self> =
        |request| match request.replica_id.max(request.replica_state.replica_id).0 {
            0.. => Needs::each(NONE.or_cluster(Operation::ClusterAction)),
            _ => Needs::each(READ_TOPICS),
        };
    const HANDLER: Handler<Self> = Route::Alone(|exchange| run(exchange, Wait::Long, serve));
}

async fn serve(admitted: Admitted<'_>, request: FetchRequest) -> Answered {
    if let Some(fetch) = RepairFetch::of(&request) {
        return Box::pin(repair::serve(admitted, &request, fetch)).await;
    }
    if let Some(claim) = Claim::of(&request) {
        return Box::pin(vouch::serve(admitted, &request, claim)).await;
    }
    let Admitted { context, client, permit, to, memory, hurry } = admitted;
    let Fetcher { sessions, quota, cold, is_behind, who, is_encrypted, listener, is_exempt } =
        client.fetcher(context);
    let started = Instant::now();
    let config = context.node.settings.broker();
    let (catalog, replication) = (context.shard.catalog(), &context.shard.replication);
    let identified = follower::identify(&request, (&permit, listener), context, &catalog);
    let follower = identified.unwrap_or(None);
    *is_exempt = follower.is_some();
    let (mut quota, slots, pool) = match follower {
        Some(_) => (None, &context.node.follower_slots, None),
        None => (quota, &context.node.session_slots, Some(&context.shard.budget.sessions)),
    };
    let mut limits = FetchLimits {
        min_bytes: request.min_bytes.try_into().unwrap_or(0),
        max_bytes: request.max_bytes.try_into().unwrap_or(0).min(config.fetch_max_bytes),
        max_wait: Duration::from_millis(request.max_wait_ms.try_into().unwrap_or(0))
            .min(config.connections_max_idle),
        visibility: follower.map_or(visibility(request.isolation_level), |_| Visibility::LogEnd),
        will_copy: is_encrypted,
        follower,
    };
    let visibility = limits.visibility;
    let empty = Response { error: None, session_id: 0, visibility, partitions: Vec::new() };
    let mut out = Outgoing::default();
    let respond = |response: Response, mut out, throttled: Option<Duration>| -> Answered {
        response.encode(to, &mut out)?;
        Ok(Answer { out, for_bytes: throttled.map(|wait| (QuotaKind::ConsumerByteRate, wait)) })
    };
    let reader = RackReader::new(&request.rack_id, listener, (&catalog, replication))
        .filter(|_| follower.is_none());
    let is_prompted = follower.is_some_and(|it| rack::serves_consumers(&catalog, it.node));
    if let Some(follower) = follower.filter(|_| is_prompted) {
        replication.note_fetch(follower.node, limits.max_wait);
    }
    // The request is dropped here, so that its memory is not held through the wait.
    let opened = sessions.open(request, to.version, (slots, pool), catalog.partition_count);
    let mut session = match opened {
        Ok(session) => session,
        Err(code) => return respond(Response { error: Some(code), ..empty }, out, None),
    };
    match follower {
        Some(_) => memory.release(),
        None => memory.resize(session.fetch_bytes()).await,
    }
    match quota.as_mut().map(|quota| quota.admit(Instant::now())) {
        Some(Err(wait)) => return respond(throttled(sessions, session, empty), out, Some(wait)),
        Some(Ok(max_bytes)) => limits.max_bytes = limits.max_bytes.min(max_bytes),
        None => {}
    }

    // A session's watch does not count bytes.
    let may_skip = identified.is_ok() && limits.min_bytes <= 1;
    let home = (context.shard.id(), &catalog);
    let mut watch = session.begin(home, (may_skip, follower.is_some()), started);
    let choose = |session: &mut Session, items: &mut Vec<Item>| {
        let mut last: Option<(&TopicRef, Result<&Arc<TopicEntry>, ResponseError>)> = None;
        session.choose(is_prompted, |topic, index, believed, wanted| {
            let entry = last
                .filter(|(known, _)| *known == topic)
                .map_or_else(|| permit.topic(&catalog, topic), |it| it.1);
            last = Some((topic, entry));
            let item = entry.and_then(|entry| match &reader {
                Some(reader) => reader.item(entry, (index, believed), wanted),
                None => Ok((entry.place(index, believed)?, wanted)),
            });
            items.push(item.and_then(|item| identified.map(|_| item)));
        });
    };
    let mut items = Vec::new();
    choose(&mut session, &mut items);
    // Each fetch from outside the ISR may be the one that joins it, or be throttled.
    if watch.is_some() && follower.is_some_and(|it| follower::is_behind(it.node, &items, &catalog))
    {
        (watch, items) = (None, Vec::new());
        session.stop_skipping();
        choose(&mut session, &mut items);
    }
    let treatment = follower
        .map(|it| Treatment::apply(it.node, (&mut items, &mut limits), replication, &catalog));
    let add_woken = |items: &mut Vec<Item>| choose(&mut session, items);
    let who = treatment.as_ref().map_or(&who, |it| &it.who);
    let asking = Asking { items: &mut items, watch: watch.as_ref(), add_woken, is_behind };
    let mut is_displaced = false;
    let hurry = async {
        tokio::select! {
            biased;
            () = hurry => {}
            () = memory.wanted() => is_displaced = true,
        }
    };
    let (mut answers, waits) = fetch(&context.shard, asking, limits, (cold, who), hurry).await;
    treatment.iter().for_each(|it| it.charge(replication, &answers));
    reader.iter().for_each(|it| it.defer_to_leaders(&items, &mut answers));
    if follower.is_none() && answers.iter().any(confirm::is_out_of_range) {
        Box::pin(confirm::confirm(&context.node, &items, &mut answers)).await;
    }
    // The wait may have outlasted the caller's rights.
    if let Some(permit) = permit.renewed(&context.shard.catalog().image) {
        for (topic, answer) in session.chosen_topics().zip(&mut answers).filter(|it| it.1.is_ok()) {
            if let Err(code) = permit.topic(&catalog, topic) {
                *answer = Err(code);
            }
        }
    }
    let queue = started.elapsed().saturating_sub(waits.disk + waits.wait);
    let kind = treatment.as_ref().map_or(RequestKind::ConsumerFetch, Treatment::kind);
    out.time(kind, Stages { queue, ..waits });
    out.io_owner = Some(who.io_owner);
    let size_bytes = answers.iter().map(record_bytes).sum();
    let sources = answers.iter().filter_map(plan).map(|plan| &plan.source);
    if let Some(quota) = quota {
        // Cold records are sent whatever the debt, since they would have to be read and charged again.
        if sources.clone().any(Source::is_cold) {
            quota.charge(Instant::now(), size_bytes);
        } else if let Err(wait) = quota.settle(Instant::now(), size_bytes) {
            return respond(throttled(sessions, session, empty), out, Some(wait));
        }
    }
    for source in sources.filter(|it| matches!(it, Source::Memory(_))) {
        let (counters, bytes) = (context.shard.io.counters(), source.size_bytes() as u64);
        counters.memory_bytes.add(bytes);
        counters.copied_bytes.add(bytes);
    }
    let partitions = session.report(answers);
    let session_id = sessions.keep(session);
    if is_displaced && size_bytes == 0 {
        client.pause(DISPLACED_PAUSE.min(limits.max_wait.saturating_sub(waits.wait)));
    }
    respond(Response { session_id, partitions, ..empty }, out, None)
}

/// The client is told nothing, so the session moves on only by its epoch. A new one is not kept,
/// since clients take an empty answer to a full fetch to mean that they have none.
fn throttled(sessions: &mut Sessions, session: Session, empty: Response) -> Response {
    Response { session_id: if session.is_new() { 0 } else { sessions.keep(session) }, ..empty }
}
