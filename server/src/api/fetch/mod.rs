//! Fetch.

mod choice;
mod confirm;
mod encode;
mod follower;
mod session;

use std::time::{Duration, Instant};

use encode::Response;
use follower::Treatment;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use session::Session;
pub use session::Sessions;
use tailrace_engine::local::{Source, Visibility};
use tailrace_metadata::{Operation, QuotaKind};
use tailrace_protocol::wire::ThrottleField;

use super::context::ShardContext;
use super::declaration::{Api, Declaration, Route};
use super::exchange::{Admitted, Answer, Answered, Wait, run};
use super::fields::visibility;
use super::needs::{NONE, Needs, READ_TOPICS};
use super::permit::Permit;
use super::reservation::{MemoryKind, Reservation};
use super::response::{Hangup, Outgoing, ReplyTo};
use super::threads::FastPath;
use crate::catalog::TopicRef;
use crate::fetch::{Asking, ColdReader, ColdReads, FetchLimits, Fetched, Item, fetch};
use crate::observe::{RequestKind, Stages};
use crate::quota::FetchQuota;

/// The longest that a connection is not read after its fetch has given way to others. Without a
/// pause, those that do not fit together would displace each other as fast as they can ask.
const DISPLACED_PAUSE: Duration = Duration::from_millis(100);

/// Why the client's next request must wait.
enum Delay {
    None,
    /// `consumer_byte_rate` throttles it, and the response is empty.
    Quota(Duration),
    /// Its wait was cut short, because other fetches needed the memory.
    Memory(Duration),
}

/// The connection that a fetch came on.
pub struct Fetcher<'a> {
    pub sessions: &'a mut Sessions,
    pub quota: Option<&'a mut FetchQuota>,
    pub cold: &'a mut ColdReads,
    pub who: ColdReader,
    pub is_encrypted: bool,
    pub listener: &'a str,
    /// Set if the fetch is a follower's, to which no quota applies.
    pub is_exempt: &'a mut bool,
}

impl Api for FetchRequest {
    type Thread = FastPath;
    const DECLARATION: Declaration<Self> = Declaration {
        versions: 4..=18,
        memory: MemoryKind::Fetch,
        listing_bytes: |_, _| 0,
        throttle: ThrottleField::First { since: 0 },
        needs: |request| match request.replica_id.max(request.replica_state.replica_id).0 {
            0.. => Needs::each(NONE.or_cluster(Operation::ClusterAction)),
            _ => Needs::each(READ_TOPICS),
        },
        handler: Route::Alone(|exchange| run(exchange, Wait::Long, serve)),
    };
}

async fn serve(admitted: Admitted<'_>, request: FetchRequest) -> Answered {
    let Admitted { context, client, permit, to, memory, hurry } = admitted;
    let (mut out, mut for_bytes) = (Outgoing::default(), None);
    let fetcher = client.fetcher(context);
    match answer(context, fetcher, &permit, (to, request, memory), hurry, &mut out).await? {
        Delay::None => {}
        Delay::Quota(wait) => for_bytes = Some((QuotaKind::ConsumerByteRate, wait)),
        Delay::Memory(pause) => client.pause(pause),
    }
    Ok(Answer { out, for_bytes })
}

async fn answer(
    context: &ShardContext,
    fetcher: Fetcher<'_>,
    permit: &Permit,
    (to, request, memory): (ReplyTo, FetchRequest, &mut Reservation),
    hurry: impl Future<Output = ()>,
    out: &mut Outgoing,
) -> Result<Delay, Hangup> {
    let Fetcher { sessions, quota, cold, who, is_encrypted, listener, is_exempt } = fetcher;
    let started = Instant::now();
    let config = context.node.settings.broker();
    let (catalog, replication) = (context.shard.catalog(), &context.shard.replication);
    let identified = follower::identify(&request, (permit, listener), context, &catalog);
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
    let mut response = Response {
        error: None,
        session_id: 0,
        visibility: limits.visibility,
        partitions: Vec::new(),
    };
    // The request is dropped here, so that its memory is not held through the wait.
    let mut session =
        match sessions.open(request, to.version, (slots, pool), catalog.partition_count) {
            Ok(session) => session,
            Err(code) => {
                return Response { error: Some(code), ..response }
                    .encode(to, out)
                    .map(|()| Delay::None);
            }
        };
    match follower {
        Some(_) => memory.release(),
        None => memory.resize(session.fetch_bytes()).await,
    }
    match quota.as_mut().map(|quota| quota.admit(Instant::now())) {
        Some(Err(wait)) => {
            return throttled(sessions, session, response)
                .encode(to, out)
                .map(|()| Delay::Quota(wait));
        }
        Some(Ok(max_bytes)) => limits.max_bytes = limits.max_bytes.min(max_bytes),
        None => {}
    }

    // A follower's fetch is news in itself, and a sentry does not count bytes.
    let may_skip = matches!(identified, Ok(None)) && limits.min_bytes <= 1;
    let lookout = session.begin((context.shard.id(), &catalog), may_skip, started);
    let mut add_woken = |items: &mut Vec<Item>| {
        let mut last: Option<(&TopicRef, Result<_, ResponseError>)> = None;
        session.choose(|topic, index, believed, wanted| {
            let entry = last
                .filter(|(known, _)| *known == topic)
                .map_or_else(|| permit.topic(&catalog, topic), |it| it.1);
            last = Some((topic, entry));
            let place = entry.and_then(|it| it.place(index, believed));
            items.push(place.and_then(|place| identified.map(|_| (place, wanted))));
        });
    };
    let mut items = Vec::new();
    add_woken(&mut items);
    let treatment = follower
        .map(|it| Treatment::apply(it.node, (&mut items, &mut limits), replication, &catalog));
    let who = treatment.as_ref().map_or(&who, |it| &it.who);
    let asking = Asking { items: &mut items, watch: lookout.as_ref(), add_woken };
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
    let (disk, wait) = (waits.disk, waits.records);
    let queue = started.elapsed().saturating_sub(disk + wait);
    let kind = treatment.as_ref().map_or(RequestKind::ConsumerFetch, Treatment::kind);
    out.time(kind, Stages { queue, disk, wait, send: Duration::ZERO });
    out.io_owner = Some(who.reader);
    if let Some(Err(wait)) = quota.map(|it| settle(it, &answers)) {
        return throttled(sessions, session, response).encode(to, out).map(|()| Delay::Quota(wait));
    }
    for answer in &answers {
        if let Ok(Fetched::Records(plan)) = answer
            && matches!(plan.source, Source::Memory(_))
        {
            let (counters, bytes) = (context.shard.io.counters(), plan.source.size_bytes() as u64);
            counters.memory_bytes.add(bytes);
            counters.copied_bytes.add(bytes);
        }
    }
    let delay = match is_displaced && record_bytes(&answers) == 0 {
        true => Delay::Memory(DISPLACED_PAUSE.min(limits.max_wait.saturating_sub(wait))),
        false => Delay::None,
    };
    response.partitions = session.report(answers);
    response.session_id = sessions.keep(session);
    response.encode(to, out).map(|()| delay)
}

/// Cold records are sent whatever the debt, since they would have to be read and charged again.
fn settle(
    quota: &mut FetchQuota,
    answers: &[Result<Fetched, ResponseError>],
) -> Result<(), Duration> {
    let is_staged = |answer: &Result<Fetched, ResponseError>| matches!(answer, Ok(Fetched::Records(plan)) if plan.source.is_cold());
    if answers.iter().any(is_staged) {
        quota.charge(Instant::now(), record_bytes(answers));
        return Ok(());
    }
    quota.settle(Instant::now(), record_bytes(answers))
}

fn record_bytes(answers: &[Result<Fetched, ResponseError>]) -> usize {
    let sizes = answers.iter().map(|answer| match answer {
        Ok(Fetched::Records(plan)) => plan.source.size_bytes(),
        _ => 0,
    });
    sizes.sum()
}

/// The client is told nothing, so the session moves on only by its epoch. A new one is not kept,
/// since clients take an empty answer to a full fetch to mean that they have none.
fn throttled(sessions: &mut Sessions, session: Session, empty: Response) -> Response {
    Response { session_id: if session.is_new() { 0 } else { sessions.keep(session) }, ..empty }
}
