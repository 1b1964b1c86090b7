//! DescribeProducers, DescribeTransactions and ListTransactions.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, TopicResponse, {self as producers},
};
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::*;
use regex_lite::RegexBuilder;
use tailrace_coordinator::txn::{State, Transaction};
use tailrace_engine::local::ProducerState;
use tailrace_metadata::{Operation, ResourceKind};
use tailrace_runtime::now_ms;

use crate::api::context::{Node, ShardContext};
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::footprint;
use crate::api::needs::{Needs, NeedsOf, READ_TOPICS};
use crate::api::permit::{Each, Permit};
use crate::api::reservation::Reservation;
use crate::api::response::Unanswered;
use crate::api::threads::{OnControl, OnShard};
use crate::catalog::TopicRef;
use crate::partition;
use crate::security::acl::Resource;

const DESCRIBE_EACH: Each = Each::of(&[
    (ResourceKind::TransactionalId, Operation::Describe),
    (ResourceKind::Topic, Operation::Describe),
]);

/// States that Kafka has and never stores.
const UNSEEN_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

/// As it is sent, and compiled.
const MAX_PATTERN_BYTES: (usize, usize) = (1 << 10, 1 << 16);

/// Other tasks get a turn each time this much has been matched.
const YIELD_AFTER_BYTES: usize = 4 << 10;

/// A producer, or a transaction's partition, as it is read, put in a response and encoded.
const ENTRY_BYTES: usize = 256;

impl Api for DescribeProducersRequest {
    type Thread = OnShard;
    const PROFILE: Profile = Profile::admin(0..=0);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(READ_TOPICS);
    const HANDLER: Handler<Self> = |call, request| {
        Box::pin(describe_producers(call.context, call.permit, request, call.memory))
    };
}

async fn describe_producers(
    context: &ShardContext,
    permit: &Permit,
    request: DescribeProducersRequest,
    memory: &mut Reservation,
) -> Result<DescribeProducersResponse, Unanswered> {
    // A partition that is named twice is answered once, so a small request cannot make a large response.
    let mut asked: IndexMap<TopicName, IndexSet<i32>> = IndexMap::new();
    request
        .topics
        .into_iter()
        .for_each(|it| asked.entry(it.name).or_default().extend(it.partition_indexes));
    let catalog = context.shard.catalog();
    let places = asked.iter().flat_map(|(name, indexes)| {
        let entry = permit.topic(&catalog, &TopicRef::Name(name.0.clone()));
        indexes
            .iter()
            .map(move |&index| entry?.replica(index).map_or_else(|| entry?.place(index, None), Ok))
    });
    // One at a time, since nothing is reserved for a partition until its producers are counted.
    let mut answers = Vec::new();
    for place in Vec::from_iter(places) {
        let answer = partition::producers(&context.shard, vec![place]).await;
        memory.try_grow(answer.iter().flatten().map(Vec::len).sum::<usize>() * ENTRY_BYTES)?;
        answers.extend(answer);
        tokio::task::coop::consume_budget().await;
    }
    let mut answers = answers.into_iter();
    let topics = asked.into_iter().map(|(name, indexes)| {
        let partitions = indexes.into_iter().zip(&mut answers).map(|(index, answer)| {
            let response = PartitionResponse::default().with_partition_index(index);
            match answer {
                Ok(all) => response.with_active_producers(all.into_iter().map(producer).collect()),
                Err(code) => response.with_error_code(code.code()),
            }
        });
        TopicResponse::default().with_name(name).with_partitions(partitions.collect())
    });
    Ok(DescribeProducersResponse::default().with_topics(topics.collect()))
}

fn producer(it: ProducerState) -> producers::ProducerState {
    producers::ProducerState::default()
        .with_producer_id(ProducerId(it.id))
        .with_producer_epoch(it.epoch.into())
        .with_last_sequence(it.last_sequence.unwrap_or(-1))
        .with_last_timestamp(it.last_timestamp)
        .with_coordinator_epoch(it.coordinator_epoch.unwrap_or(-1))
        .with_current_txn_start_offset(it.transaction.map_or(-1, |it| it.0))
}

impl Api for DescribeTransactionsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=0);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(DESCRIBE_EACH);
    const HANDLER: Handler<Self> =
        |call, request| Box::pin(describe(call.context, call.permit, request, call.memory));
}

async fn describe(
    node: &Node,
    permit: &Permit,
    request: DescribeTransactionsRequest,
    memory: &mut Reservation,
) -> Result<DescribeTransactionsResponse, Unanswered> {
    let mut states = Vec::new();
    for id in IndexSet::<_>::from_iter(request.transactional_ids) {
        let found = async {
            permit.check(Resource::transactional_id(&id))?;
            node.transactions.describe(&id).await
        };
        let found = found.await;
        memory.try_grow(found.as_ref().map_or(0, |it| it.partitions.len()) * ENTRY_BYTES)?;
        let state = found.map_or_else(
            |code| TransactionState::default().with_error_code(code.code()),
            |it| state(permit, it),
        );
        states.push(state.with_transactional_id(id));
    }
    Ok(DescribeTransactionsResponse::default().with_transaction_states(states))
}

fn state(permit: &Permit, transaction: Transaction) -> TransactionState {
    let partitions = Vec::from_iter(transaction.partitions);
    let shown = partitions
        .chunk_by(|a, b| a.0 == b.0)
        .filter(|run| permit.shows(Resource::topic(&run[0].0)));
    let topics = shown.map(|run| {
        TopicData::default()
            .with_topic(TopicName(run[0].0.to_string().into()))
            .with_partitions(run.iter().map(|it| it.1).collect())
    });
    TransactionState::default()
        .with_transaction_state(transaction.state.name().into())
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.started_ms.unwrap_or(-1))
        .with_producer_id(ProducerId(transaction.producer.id))
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.collect())
}

impl Api for ListTransactionsRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=2);
    const NEEDS: NeedsOf<Self> = |_| Needs::each(DESCRIBE_EACH);
    const HANDLER: Handler<Self> = |call, request| {
        Box::pin(async move {
            call.memory.try_grow(footprint::listed(call.context.transactions.extent().await))?;
            Ok(list(call.context, call.permit, request).await)
        })
    };
}

async fn list(
    node: &Node,
    permit: &Permit,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let ListTransactionsRequest {
        mut state_filters,
        duration_filter,
        transactional_id_pattern,
        ..
    } = request;
    let response = ListTransactionsResponse::default();
    let compile =
        |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES.1).build();
    if transactional_id_pattern.as_ref().is_some_and(|it| it.len() > MAX_PATTERN_BYTES.0) {
        return response.with_error_code(ResponseError::InvalidRegularExpression.code());
    }
    // By itself first, so that it cannot close the group round it.
    let pattern = transactional_id_pattern
        .filter(|it| !it.is_empty())
        .map(|it| compile(&it).and_then(|_| compile(&format!("^(?:{it})$"))));
    let Ok(pattern) = pattern.transpose() else {
        return response.with_error_code(ResponseError::InvalidRegularExpression.code());
    };
    let states = State::ALL.map(|state| {
        state_filters.is_empty() || state_filters.iter().any(|it| it.as_str() == state.name())
    });
    let producers: HashSet<i64> = request.producer_id_filters.iter().map(|it| it.0).collect();
    let now_ms = now_ms();
    let picked = node.transactions.list(move |id, it| {
        let is_wanted = states[it.state.number()]
            && (producers.is_empty() || producers.contains(&it.producer.id))
            && (duration_filter < 0 || now_ms - it.started_ms.unwrap_or(-1) > duration_filter);
        is_wanted.then(|| (id.clone(), it.producer.id, it.state))
    });
    let mut picked = match picked.await {
        Ok(picked) => picked,
        Err(code) => return response.with_error_code(code.code()),
    };
    picked.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let (mut listed, mut unyielded_bytes) = (Vec::new(), 0);
    for (id, producer_id, state) in picked {
        unyielded_bytes += id.len();
        if unyielded_bytes >= YIELD_AFTER_BYTES {
            unyielded_bytes = 0;
            tokio::task::yield_now().await;
        }
        if permit.shows(Resource::transactional_id(&id))
            && pattern.as_ref().is_none_or(|it| it.is_match(&id))
        {
            let entry = list_transactions_response::TransactionState::default()
                .with_transactional_id(TransactionalId(id.to_string().into()))
                .with_producer_id(ProducerId(producer_id))
                .with_transaction_state(state.name().into());
            listed.push(entry);
        }
    }
    state_filters.retain(|it| {
        !State::ALL.map(State::name).iter().chain(&UNSEEN_STATES).any(|name| *name == it.as_str())
    });
    response.with_transaction_states(listed).with_unknown_state_filters(state_filters)
}
