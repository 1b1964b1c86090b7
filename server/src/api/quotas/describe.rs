//! DescribeClientQuotas.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};
use tailrace_metadata::{Operation, QuotaEntity, QuotaName, QuotaValues, Refusal};

use super::{CLIENT_ID, IP, USER};
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::invalid;
use crate::api::footprint;
use crate::api::needs::{Needs, NeedsOf};
use crate::api::threads::{OnControl, infallible};
use crate::catalog::Catalog;

const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

/// For each type that an entity must have, the name that it must have, if any.
type Filter<'a> = HashMap<&'a str, Option<QuotaName>>;

impl Api for DescribeClientQuotasRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=1);
    const NEEDS: NeedsOf<Self> =
        |_| Needs::cluster(Operation::DescribeConfigs, |_, _, refusal| refuse(refusal));
    const HANDLER: Handler<Self> = |call, request| infallible(describe(call.context, request));

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        footprint::listed(catalog.image.quotas().extent())
    }
}

fn refuse(refusal: Refusal) -> DescribeClientQuotasResponse {
    DescribeClientQuotasResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(Some(refusal.message.into()))
        .with_entries(None)
}

async fn describe(
    node: &Node,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let filter = match read_filter(&request.components) {
        Ok(filter) => filter,
        Err(refusal) => return refuse(refusal),
    };
    let is_wanted = |entity: &QuotaEntity| {
        let fits = |(kind, name): &(&str, &QuotaName)| {
            filter.get(kind).is_some_and(|wanted| wanted.as_ref().is_none_or(|it| it == *name))
        };
        parts(entity).filter(fits).count() == filter.len()
            && (!request.strict || parts(entity).count() == filter.len())
    };
    let image = node.cluster.images().borrow().clone();
    let entries = image.quotas().iter().filter(|(entity, _)| is_wanted(entity)).map(entry);
    DescribeClientQuotasResponse::default().with_entries(Some(entries.collect()))
}

fn read_filter(components: &[ComponentData]) -> Result<Filter<'_>, Refusal> {
    let mut filter = Filter::new();
    for component in components {
        let kind = component.entity_type.as_str();
        if kind.is_empty() || filter.contains_key(kind) {
            return Err(invalid("Each component must name a type of entity, and a different one."));
        }
        if ![USER, CLIENT_ID, IP].contains(&kind) {
            let message = format!("{kind:.100} is not a type of entity.");
            return Err(Refusal::new(ResponseError::UnsupportedVersion, message));
        }
        let name = match (component.match_type, component._match.as_deref()) {
            (MATCH_EXACT, Some(name)) => Some(QuotaName::Named(name.into())),
            (MATCH_DEFAULT, None) => Some(QuotaName::Default),
            (MATCH_ANY, None) => None,
            (MATCH_EXACT, None) => return Err(invalid("An exact match needs a name.")),
            (MATCH_DEFAULT | MATCH_ANY, _) => {
                return Err(invalid("Only an exact match has a name."));
            }
            (other, _) => return Err(invalid(format!("{other} is not a type of match."))),
        };
        filter.insert(kind, name);
    }
    if filter.contains_key(IP) && filter.len() > 1 {
        return Err(invalid("A filter on ip cannot also be on user or client-id."));
    }
    Ok(filter)
}

fn parts(entity: &QuotaEntity) -> impl Iterator<Item = (&'static str, &QuotaName)> {
    let parts = [(CLIENT_ID, &entity.client_id), (USER, &entity.user)];
    parts.into_iter().filter_map(|(kind, name)| Some((kind, name.as_ref()?)))
}

fn entry((entity, values): (&QuotaEntity, &QuotaValues)) -> EntryData {
    let entity = parts(entity).map(|(kind, name)| {
        EntityData::default().with_entity_type(kind.into()).with_entity_name(match name {
            QuotaName::Default => None,
            QuotaName::Named(name) => Some(name.to_string().into()),
        })
    });
    let values = values.iter().map(|(kind, value)| {
        ValueData::default().with_key(kind.key().into()).with_value(value.get())
    });
    EntryData::default().with_entity(entity.collect()).with_values(values.collect())
}
