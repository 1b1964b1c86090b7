//! Makes sure that a produce's transactional batches belong to an open transaction (KIP-890). One that
//! did not would begin a transaction which no coordinator ever ends.

use kafka_protocol::ResponseError::{
    *, {self},
};
use tailrace_coordinator::txn::Producer;
use tailrace_engine::batch::{Check, ValidBatch};
use tailrace_engine::{BatchHeader, Offset};
use tailrace_metadata::{Operation, ResourceKind};

use crate::api::context::ShardContext;
use crate::api::fields::{MAX_VERIFICATIONS, abortable};
use crate::api::permit::{Each, Permit};
use crate::catalog::{Place, TopicRef};
use crate::partition::{self, Probe};
use crate::security::acl::Resource;

const ABORTABLE_SINCE: i16 = 11;

/// From here on a client sends no AddPartitionsToTxn.
const ADDS_SINCE: i16 = 12;

/// What every client retries, and takes to mean that nothing was written.
const TRY_AGAIN: ResponseError = NotEnoughReplicas;

type Checked = Result<(Place, ValidBatch), ResponseError>;

/// What a produce with a transactional batch needs too.
const TRANSACT: Each = Each::of(&[(ResourceKind::TransactionalId, Operation::Write)]);

/// Turns the transactional ones among `batches` into errors, or has their logs refuse them if the
/// transaction ends before they are written.
pub async fn verify(
    context: &ShardContext,
    permit: &Permit,
    (id, version): (Option<&str>, i16),
    batches: &mut [Checked],
) {
    let allowed = id.filter(|id| permit.to(TRANSACT).check(Resource::transactional_id(id)).is_ok());
    let Some(id) = allowed else { return batches.fill(Err(TransactionalIdAuthorizationFailed)) };
    let (mut producer, mut pending) = (None, Vec::new());
    for (at, checked) in batches.iter_mut().enumerate() {
        let Ok((place, batch)) = checked else { continue };
        let (place, header) = (*place, *batch.header());
        let own = Producer { id: header.producer_id(), epoch: header.producer_epoch() };
        if header.is_transactional() && *producer.get_or_insert(own) == own {
            // With where its log ended before it was last verified.
            pending.push((at, place, header, None::<Offset>));
        } else if header.is_transactional() {
            *checked = Err(InvalidProducerIdMapping);
        }
    }
    let refuse = |place: Place, header: &BatchHeader, code| {
        context.shard.retries.expect(&TopicRef::Id(place.key.topic), place.key.index, header, code);
        Err(code)
    };
    let (Some(producer), has_own_epoch) = (producer, version >= ADDS_SINCE) else { return };
    for round in 0.. {
        let probes = partition::probe(
            &context.shard,
            pending.iter().map(|it| (it.1, it.2)).collect(),
            !has_own_epoch,
        );
        let mut probes = probes.await.into_iter();
        pending.retain_mut(|(at, place, header, since)| {
            batches[*at] = match probes.next().unwrap_or(Err(TRY_AGAIN)) {
                Ok(Probe { is_open, last_marker, end }) if is_open || last_marker < *since => {
                    let check = Check::Transaction { since: end, has_own_epoch };
                    std::mem::replace(&mut batches[*at], Err(TRY_AGAIN))
                        .map(|it| (it.0, it.1.checked_as(check)))
                }
                Ok(Probe { end, .. }) if round < MAX_VERIFICATIONS => {
                    *since = Some(end);
                    return true;
                }
                other => refuse(*place, header, other.err().unwrap_or(TRY_AGAIN)),
            };
            false
        });
        if pending.is_empty() {
            return;
        }
        let (image, node, id) =
            (context.shard.catalog().image.clone(), context.node.clone(), id.to_owned());
        let name =
            |place: Place| image.topic_by_id(place.key.topic).map_or("", |it| &it.name).into();
        let partitions = pending.iter().map(|it| (name(it.1), it.1.key.index)).collect();
        let enlist =
            async move { node.transactions.enlist(&id, producer, partitions, has_own_epoch).await };
        let mut outcomes = context.node.control.spawn(enlist).await.unwrap_or_default().into_iter();
        pending.retain(|&(at, place, header, _)| {
            let outcome = outcomes.next().unwrap_or(Err(TRY_AGAIN));
            outcome
                .map_err(|code| batches[at] = refuse(place, &header, explain(code, version)))
                .is_ok()
        });
    }
}

fn explain(code: ResponseError, version: i16) -> ResponseError {
    match code {
        ConcurrentTransactions if version >= ADDS_SINCE => code,
        ConcurrentTransactions
        | NotCoordinator
        | CoordinatorNotAvailable
        | CoordinatorLoadInProgress => TRY_AGAIN,
        code => abortable(code, version >= ABORTABLE_SINCE),
    }
}
