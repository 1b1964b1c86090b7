//! The acknowledgements in a ShareFetch or a ShareAcknowledge, from the wire to their windows.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{self, InvalidRecordState, InvalidRequest};
use tailrace_config::DeliveryRules;
use tailrace_coordinator::share::{AckType, Acknowledgement, Keyed};
use tailrace_metadata::PartitionKey;
use tokio::time::Instant;

use super::hurry::Hurry;
use crate::api::context::ShardContext;
use crate::api::permit::Permit;
use crate::catalog::TopicRef;
use crate::share::{Receipt, Session};

/// A first offset, a last, and a type for all of them or for each.
pub type WireBatch<'a> = (i64, i64, &'a [i8]);

/// What a request says of each partition, in order of offset.
pub struct Acks {
    partitions: BTreeMap<PartitionKey, Result<Vec<Acknowledgement>, ResponseError>>,
    may_renew: bool,
}

impl Acks {
    /// `may_renew` is the request's word that it has renewals.
    pub fn new(may_renew: bool) -> Acks {
        Acks { partitions: BTreeMap::new(), may_renew }
    }

    pub fn is_empty(&self) -> bool {
        self.partitions.is_empty()
    }

    pub fn add<'a>(&mut self, key: PartitionKey, mut batches: impl Iterator<Item = WireBatch<'a>>) {
        let entry = self.partitions.entry(key).or_insert(Ok(Vec::new()));
        if let Ok(acks) = entry
            && batches.try_for_each(|batch| read(batch, self.may_renew, acks)).is_none()
        {
            *entry = Err(InvalidRequest);
        }
    }

    /// Changes the windows, and does not wait.
    pub fn hand_in(
        self,
        context: &ShardContext,
        permit: &Permit,
        session: &Session,
        rules: &DeliveryRules,
    ) -> HandedIn {
        let catalog = context.shard.catalog();
        let hand_in = |key: PartitionKey, acks: Result<Vec<Acknowledgement>, ResponseError>| {
            let place = permit.topic(&catalog, &TopicRef::Id(key.topic))?.place(key.index, None)?;
            let acks = acks?;
            if acks.is_empty() {
                return Ok(None);
            }
            let partition = context.node.share_partitions.find(&session.group, place);
            partition
                .ok_or(InvalidRecordState)?
                .acknowledge(&session.member, &acks, rules)
                .map(Some)
        };
        HandedIn {
            receipts: self
                .partitions
                .into_iter()
                .map(|(key, acks)| (key, hand_in(key, acks)))
                .collect(),
            deadline: Instant::now() + context.node.settings.broker().share_state.write_timeout,
        }
    }
}

/// Adds a batch to `acks`, unless it is malformed or out of order.
fn read(
    (first, last, types): WireBatch<'_>,
    may_renew: bool,
    acks: &mut Vec<Acknowledgement>,
) -> Option<()> {
    let (earliest, end) = (acks.last().map_or(0, |it| it.offsets.end), last.checked_add(1)?);
    if !(earliest..end).contains(&first) || ![1, end - first].contains(&(types.len() as i64)) {
        return None;
    }
    let mut at = first;
    for run in types.chunk_by(|a, b| a == b) {
        let kind = match run[0] {
            0 => AckType::Gap,
            1 => AckType::Accept,
            2 => AckType::Release,
            3 => AckType::Reject,
            4 if may_renew => AckType::Renew,
            _ => return None,
        };
        let offsets = at..if types.len() == 1 { end } else { at + run.len() as i64 };
        at = offsets.end;
        acks.push(Acknowledgement { offsets, kind });
    }
    Some(())
}

/// Acknowledgements that must not be answered yet.
pub struct HandedIn {
    receipts: Keyed<Result<Option<Receipt>, ResponseError>>,
    deadline: Instant,
}

impl HandedIn {
    pub fn len(&self) -> usize {
        self.receipts.len()
    }

    /// In order of partition. Success means that it is durable.
    pub async fn outcomes(self, hurry: &mut Hurry<'_>) -> Keyed<Result<(), ResponseError>> {
        let mut outcomes = Vec::with_capacity(self.receipts.len());
        for (key, receipt) in self.receipts {
            let outcome = match receipt {
                Ok(Some(receipt)) => hurry.stored(receipt, self.deadline).await,
                other => other.map(drop),
            };
            outcomes.push((key, outcome));
        }
        outcomes
    }
}
