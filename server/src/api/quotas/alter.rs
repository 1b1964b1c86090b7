//! AlterClientQuotas. Each entity takes all of its changes or none.

use std::collections::{BTreeMap, HashSet};

use kafka_protocol::messages::alter_client_quotas_request::OpData;
use kafka_protocol::messages::alter_client_quotas_response::{EntityData, EntryData};
use kafka_protocol::messages::{AlterClientQuotasRequest, AlterClientQuotasResponse};
use kafka_protocol::protocol::StrBytes;
use tailrace_metadata::{
    Operation, QuotaChange, QuotaEntity, QuotaKind, QuotaName, QuotaValue, Refusal,
};

use super::{CLIENT_ID, IP, USER};
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::{DEFAULT_TIMEOUT_MS, code_and_message, invalid, once_each};
use crate::api::needs::{Needs, NeedsOf};
use crate::api::threads::{OnControl, infallible};

const MAX_NAME_BYTES: usize = 1024;

/// How far from a whole number a byte rate may be.
const TOLERANCE: f64 = 1e-6;

/// Names by entity type. As in Kafka, the last of a type counts.
type Parts = BTreeMap<StrBytes, Option<StrBytes>>;

impl Api for AlterClientQuotasRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=1);
    const NEEDS: NeedsOf<Self> = |_| Needs::cluster(Operation::AlterConfigs, refuse);
    const HANDLER: Handler<Self> = |call, request| infallible(alter(call.context, request));
}

fn refuse(
    request: AlterClientQuotasRequest,
    _: i16,
    refusal: Refusal,
) -> AlterClientQuotasResponse {
    let refused = EntryData::default()
        .with_error_code(refusal.code.code())
        .with_error_message(Some(refusal.message.into()));
    let entries = request.entries.into_iter().map(|entry| {
        let entity = entry.entity.into_iter().map(|it| {
            EntityData::default().with_entity_type(it.entity_type).with_entity_name(it.entity_name)
        });
        refused.clone().with_entity(entity.collect())
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

async fn alter(node: &Node, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let changes = request.entries.into_iter().map(|entry| {
        let parts = entry.entity.into_iter().map(|it| (it.entity_type, it.entity_name)).collect();
        let change = read_change(&parts, &entry.ops);
        (parts, change)
    });
    let plan = once_each(|| invalid("The request names this entity twice."), changes);
    let changes = plan.values().flatten().cloned().collect();
    let mut results = node.cluster.change_quotas(changes, request.validate_only).await.into_iter();
    let in_effect =
        if request.validate_only { Ok(()) } else { node.caught_up(DEFAULT_TIMEOUT_MS).await };

    let entries = plan.into_iter().map(|(parts, change)| {
        let entity = parts.into_iter().map(|(kind, name)| {
            EntityData::default().with_entity_type(kind).with_entity_name(name)
        });
        let outcome = change.and_then(|_| results.next().unwrap_or(Ok(()))).and(in_effect.clone());
        let (code, message) = code_and_message(outcome);
        EntryData::default()
            .with_entity(entity.collect())
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}

fn read_change(parts: &Parts, ops: &[OpData]) -> Result<QuotaChange, Refusal> {
    let entity = read_entity(parts)?;
    let (mut values, mut seen) = (BTreeMap::new(), HashSet::new());
    for op in ops {
        let key = op.key.as_str();
        if !seen.insert(key) {
            return Err(invalid(format!("The quota {key:.100} is changed twice.")));
        }
        match QuotaKind::ALL.into_iter().find(|kind| kind.key() == key) {
            Some(kind) if op.remove => _ = values.insert(kind, None),
            Some(kind) => _ = values.insert(kind, Some(read_value(kind, op.value)?)),
            None if op.remove => {}
            None => {
                let known = QuotaKind::ALL.map(QuotaKind::key).join(", ");
                return Err(invalid(format!(
                    "{key:.100} is not a quota here. These are: {known}."
                )));
            }
        }
    }
    Ok(QuotaChange { entity, values })
}

fn read_entity(parts: &Parts) -> Result<QuotaEntity, Refusal> {
    if parts.is_empty() {
        return Err(invalid("The entity names no user and no client-id."));
    }
    let mut entity = QuotaEntity { user: None, client_id: None };
    for (kind, name) in parts {
        let part = match kind.as_str() {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            IP => return Err(invalid("Quotas by ip are not supported. Use user or client-id.")),
            other => return Err(invalid(format!("{other:.100} is not a type of entity."))),
        };
        *part = Some(match name.as_deref() {
            None => QuotaName::Default,
            Some(name) if (1..=MAX_NAME_BYTES).contains(&name.len()) => {
                QuotaName::Named(name.into())
            }
            Some(_) => {
                return Err(invalid(format!("A {kind} must have 1 to {MAX_NAME_BYTES} bytes.")));
            }
        });
    }
    Ok(entity)
}

fn read_value(kind: QuotaKind, value: f64) -> Result<QuotaValue, Refusal> {
    let is_long = value <= i64::MAX as f64 && (value - value.round()).abs() <= TOLERANCE;
    match QuotaValue::new(value) {
        None => Err(invalid(format!("{} must be a finite number above 0.", kind.key()))),
        Some(value) if is_long || kind == QuotaKind::RequestPercentage => Ok(value),
        Some(_) => Err(invalid(format!("{} must be a whole number of 64 bits.", kind.key()))),
    }
}
