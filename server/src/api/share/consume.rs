//! ShareFetch and ShareAcknowledge.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::InvalidShareSessionEpoch;
use kafka_protocol::messages::{
    GroupId, ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest,
    ShareFetchResponse,
};
use kafka_protocol::protocol::StrBytes;
use tailrace_config::DeliveryRules;
use tailrace_coordinator::Text;
use tailrace_coordinator::share::check_is_served;
use tailrace_engine::local::{Source, Visibility};
use tailrace_metadata::{Operation, PartitionKey, QuotaKind, Refusal, ResourceKind, TopicId};

use super::acks::Acks;
use super::encode::{Leaders, acknowledge_response, fetch_response};
use super::hurry::Hurry;
use super::read::{Found, Read};
use super::{bare, message_of};
use crate::api::client::Client;
use crate::api::context::ShardContext;
use crate::api::declaration::{Api, Handler, Profile, Route};
use crate::api::exchange::{Admitted, Answer, Answered, Wait, run};
use crate::api::fetch::{DISPLACED_PAUSE, Fetcher};
use crate::api::fields::invalid;
use crate::api::needs::{Needs, NeedsOf};
use crate::api::permit::Each;
use crate::api::reservation::MemoryKind;
use crate::api::response::Outgoing;
use crate::api::threads::FastPath;
use crate::fetch::FetchLimits;
use crate::observe::{RequestKind, Stages};
use crate::share::Session;

const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

const RECORD_LIMIT_MODE: i8 = 1;

/// Kafka's limit: a UUID as text.
const MAX_MEMBER_ID_BYTES: usize = 36;

/// What a partition takes while its request waits, and in the response.
const PARTITION_BYTES: usize = 640;

const READ_BOTH: Each =
    Each::of(&[(ResourceKind::Group, Operation::Read), (ResourceKind::Topic, Operation::Read)]);

fn group_name(id: &Option<GroupId>) -> &str {
    id.as_ref().map_or("", |id| id.as_str())
}

/// The group and the member.
fn identify(
    context: &ShardContext,
    group: &Option<GroupId>,
    member: &Option<StrBytes>,
) -> Result<(Text, Text), Refusal> {
    check_is_served(&context.shard.catalog().image)?;
    let (group, member) = (group_name(group), member.as_deref().unwrap_or_default());
    if group.is_empty() || !(1..=MAX_MEMBER_ID_BYTES).contains(&member.len()) {
        let message =
            format!("It needs a group id, and a member id of up to {MAX_MEMBER_ID_BYTES} bytes.");
        return Err(invalid(message));
    }
    Ok((group.into(), member.into()))
}

/// The session that a request in this epoch belongs to.
fn resume(
    context: &ShardContext,
    (group, member): (Text, Text),
    epoch: i32,
) -> Result<Arc<Session>, Refusal> {
    let session = context.node.share_sessions.find(group, member).map_err(bare)?;
    if epoch != CLOSING_EPOCH {
        session.advance(epoch).map_err(bare)?;
    }
    Ok(session)
}

fn rules_of(context: &ShardContext, group: &str) -> DeliveryRules {
    let config = &context.node.settings.broker().groups.share;
    config.delivery_rules(context.shard.catalog().image.group_configs(group))
}

impl Api for ShareAcknowledgeRequest {
    type Thread = FastPath;
    const PROFILE: Profile = Profile::new(1..=2, MemoryKind::Fetch);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Read, group_name(&request.group_id), |_, _, refusal| {
            refuse_acknowledge(bare(refusal.code))
        })
        .and_each(READ_BOTH)
    };
    const HANDLER: Handler<Self> = Route::Alone(|exchange| run(exchange, Wait::Long, acknowledge));
}

fn refuse_acknowledge(refusal: Refusal) -> ShareAcknowledgeResponse {
    ShareAcknowledgeResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(message_of(refusal))
}

async fn acknowledge(admitted: Admitted<'_>, request: ShareAcknowledgeRequest) -> Answered {
    let Admitted { context, client, permit, to, memory, hurry } = admitted;
    let epoch = request.share_session_epoch;
    let session =
        identify(context, &request.group_id, &request.member_id).and_then(|who| match epoch {
            OPENING_EPOCH => Err(bare(InvalidShareSessionEpoch)),
            _ => resume(context, who, epoch),
        });
    let session = match session {
        Ok(session) => session,
        Err(refusal) => return Ok(Outgoing::of(to, &refuse_acknowledge(refusal))?.into()),
    };
    let mut acks = Acks::new(request.is_renew_ack);
    for topic in &request.topics {
        for partition in &topic.partitions {
            let key =
                PartitionKey { topic: TopicId(topic.topic_id), index: partition.partition_index };
            let batches = partition.acknowledgement_batches.iter();
            acks.add(
                key,
                batches.map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..])),
            );
        }
    }
    drop(request);
    let rules = rules_of(context, &session.group);
    let handed_in = acks.hand_in(context, &permit, &session, &rules);
    if epoch == CLOSING_EPOCH {
        context.node.share_sessions.close(&session);
    }
    memory.resize(handed_in.len() * PARTITION_BYTES).await;
    let outcomes = handed_in.outcomes(&mut Hurry::new(hurry)).await;
    let catalog = context.shard.catalog();
    let leaders = Leaders::new(&catalog, &client.caller().listener);
    Ok(Outgoing::of(to, &acknowledge_response(outcomes, rules.lock_duration_ms, leaders))?.into())
}

impl Api for ShareFetchRequest {
    type Thread = FastPath;
    const PROFILE: Profile = Profile::new(1..=2, MemoryKind::Fetch);
    const NEEDS: NeedsOf<Self> = |request| {
        Needs::group(Operation::Read, group_name(&request.group_id), |_, _, refusal| {
            refuse_fetch(bare(refusal.code))
        })
        .and_each(READ_BOTH)
    };
    const HANDLER: Handler<Self> = Route::Alone(|exchange| run(exchange, Wait::Long, fetch));
}

fn refuse_fetch(refusal: Refusal) -> ShareFetchResponse {
    ShareFetchResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(message_of(refusal))
}

/// Opens or resumes the request's session, and brings its partitions up to date.
fn enter(
    context: &ShardContext,
    client: &mut Client,
    request: &ShareFetchRequest,
) -> Result<(Arc<Session>, Acks), Refusal> {
    let (group, member) = identify(context, &request.group_id, &request.member_id)?;
    let amounts = [request.max_wait_ms, request.min_bytes, request.max_bytes, request.max_records];
    if request.is_renew_ack && amounts != [0; 4] {
        return Err(invalid("A request that renews locks cannot also fetch."));
    }
    if !(0..=RECORD_LIMIT_MODE).contains(&request.share_acquire_mode) {
        return Err(invalid("The acquire mode is not known."));
    }
    let named = request.topics.iter().flat_map(|topic| {
        let key = |index| PartitionKey { topic: TopicId(topic.topic_id), index };
        topic
            .partitions
            .iter()
            .map(move |it| (key(it.partition_index), &it.acknowledgement_batches))
    });
    let mut acks = Acks::new(request.is_renew_ack);
    for (key, batches) in named.clone().filter(|(_, batches)| !batches.is_empty()) {
        acks.add(
            key,
            batches.iter().map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..])),
        );
    }
    let (sessions, catalog) = (&context.node.share_sessions, context.shard.catalog());
    let session = match request.share_session_epoch {
        OPENING_EPOCH if !acks.is_empty() => {
            return Err(invalid("A request that opens a session cannot acknowledge."));
        }
        OPENING_EPOCH => {
            client.own(sessions.open(group, member, &context.shard.budget.sessions).map_err(bare)?)
        }
        CLOSING_EPOCH => return Ok((resume(context, (group, member), CLOSING_EPOCH)?, acks)),
        epoch => resume(context, (group, member), epoch)?,
    };
    let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
        topic.partitions.iter().map(|&index| PartitionKey { topic: TopicId(topic.topic_id), index })
    });
    let added = session.update(named.map(|(key, _)| key), forgotten);
    for key in added.inspect_err(|_| sessions.close(&session)).map_err(bare)? {
        let place = catalog.entry(key.topic).and_then(|entry| entry.place(key.index, None).ok());
        if let Some(known) =
            place.and_then(|it| context.node.share_partitions.find(&session.group, it))
        {
            known.check_soon();
        }
    }
    Ok((session, acks))
}

async fn fetch(admitted: Admitted<'_>, request: ShareFetchRequest) -> Answered {
    let Admitted { context, client, permit, to, memory, hurry } = admitted;
    let (started, mut hurry) = (Instant::now(), Hurry::new(hurry));
    let (session, acks) = match enter(context, client, &request) {
        Ok(entered) => entered,
        Err(refusal) => return Ok(Outgoing::of(to, &refuse_fetch(refusal))?.into()),
    };
    let rules = rules_of(context, &session.group);
    let handed_in = acks.hand_in(context, &permit, &session, &rules);
    if request.share_session_epoch == CLOSING_EPOCH {
        context.node.share_sessions.close(&session);
    }

    let Fetcher { mut quota, cold, is_behind, who, listener, .. } = client.fetcher(context);
    let config = context.node.settings.broker();
    let mut limits = FetchLimits {
        min_bytes: request.min_bytes.try_into().unwrap_or(0),
        max_bytes: request.max_bytes.try_into().unwrap_or(0).min(config.fetch_max_bytes),
        max_wait: Duration::from_millis(request.max_wait_ms.try_into().unwrap_or(0))
            .min(config.connections_max_idle),
        visibility: if rules.reads_committed {
            Visibility::LastStable
        } else {
            Visibility::HighWatermark
        },
        // The headers of batches in the page cache would take a copy.
        will_copy: true,
        follower: None,
    };
    let (max_records, is_strict) =
        (i64::from(request.max_records), request.share_acquire_mode == RECORD_LIMIT_MODE);
    drop(request);
    let keys = session.partitions();
    memory.resize((keys.len() + handed_in.len()) * PARTITION_BYTES).await;

    let (mut found, mut throttled) = (Found::default(), None);
    if max_records > 0 && limits.max_bytes > 0 && !keys.is_empty() {
        match quota.as_mut().map_or(Ok(usize::MAX), |quota| quota.admit(Instant::now())) {
            Ok(max_bytes) => {
                limits.max_bytes = limits.max_bytes.min(max_bytes);
                let (session, who, hurry) = (&*session, &who, &mut hurry);
                let read = Read {
                    context,
                    permit,
                    session,
                    rules,
                    limits,
                    max_records,
                    is_strict,
                    cold,
                    who,
                    is_behind,
                    memory,
                    hurry,
                };
                found = read.run(&keys).await;
                // Records that are locked are sent whatever the debt.
                quota
                    .into_iter()
                    .for_each(|quota| quota.charge(Instant::now(), bytes_of(&found, |_| true)));
            }
            Err(wait) => throttled = Some((QuotaKind::ConsumerByteRate, wait)),
        }
    }
    let (counters, copied_bytes) =
        (context.shard.io.counters(), bytes_of(&found, |it| matches!(it, Source::Memory(_))));
    counters.memory_bytes.add(copied_bytes as u64);
    counters.copied_bytes.add(copied_bytes as u64);

    let Found { partitions, mut waits, is_displaced } = found;
    let storing = Instant::now();
    let acknowledged = handed_in.outcomes(&mut hurry).await;
    waits.wait += storing.elapsed();
    let mut out = Outgoing::default();
    let queue = started.elapsed().saturating_sub(waits.disk + waits.wait);
    out.time(RequestKind::ConsumerFetch, Stages { queue, ..waits });
    out.io_owner = Some(who.io_owner);
    let (catalog, gives_way) = (context.shard.catalog(), is_displaced && partitions.is_empty());
    let leaders = Leaders::new(&catalog, listener);
    fetch_response(to, acknowledged, partitions, rules.lock_duration_ms, leaders, &mut out)?;
    if gives_way {
        client.pause(DISPLACED_PAUSE.min(limits.max_wait.saturating_sub(waits.wait)));
    }
    Ok(Answer { out, for_bytes: throttled })
}

fn bytes_of(found: &Found, counts: impl Fn(&Source) -> bool) -> usize {
    let sources = found.partitions.iter().filter_map(|(_, it)| Some(&it.as_ref().ok()?.source));
    sources.filter(|source| counts(source)).map(Source::size_bytes).sum()
}
