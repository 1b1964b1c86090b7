//! Client quotas as they are stored: who has which. The `quota` module enforces them.

use std::collections::BTreeMap;

use imbl::OrdMap;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::error::Refusal;

/// How many entities may have quotas.
pub const MAX_QUOTA_ENTITIES: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuotaKind {
    ProducerByteRate,
    ConsumerByteRate,
    RequestPercentage,
    ColdByteRate,
}

impl QuotaKind {
    /// A kind as a number is its place here.
    pub const ALL: [QuotaKind; 4] = [
        QuotaKind::ProducerByteRate,
        QuotaKind::ConsumerByteRate,
        QuotaKind::RequestPercentage,
        QuotaKind::ColdByteRate,
    ];

    /// Its name in requests.
    pub fn key(self) -> &'static str {
        match self {
            QuotaKind::ProducerByteRate => "producer_byte_rate",
            QuotaKind::ConsumerByteRate => "consumer_byte_rate",
            QuotaKind::RequestPercentage => "request_percentage",
            QuotaKind::ColdByteRate => "cold_byte_rate",
        }
    }
}

/// A finite number above zero, as its bits. It is stored as decimal text, which reads back exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct QuotaValue(u64);

impl QuotaValue {
    pub fn new(value: f64) -> Option<QuotaValue> {
        (value.is_finite() && value > 0.0).then(|| QuotaValue(value.to_bits()))
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

impl From<QuotaValue> for String {
    fn from(value: QuotaValue) -> String {
        value.get().to_string()
    }
}

impl TryFrom<String> for QuotaValue {
    type Error = String;

    fn try_from(text: String) -> Result<QuotaValue, String> {
        text.parse().ok().and_then(QuotaValue::new).ok_or_else(|| format!("{text:?} is no quota"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QuotaName {
    /// Every name that has no quota of its own.
    Default,
    Named(String),
}

/// Who a quota is for. At least one part is set.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QuotaEntity {
    pub user: Option<QuotaName>,
    pub client_id: Option<QuotaName>,
}

/// Sets some of an entity's quotas, and removes those that are `None`. The others stay.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QuotaChange {
    pub entity: QuotaEntity,
    pub values: BTreeMap<QuotaKind, Option<QuotaValue>>,
}

/// One entity's quotas.
pub type QuotaValues = BTreeMap<QuotaKind, QuotaValue>;

/// Every entity's quotas. None has an empty set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quotas(OrdMap<QuotaEntity, QuotaValues>);

impl Quotas {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, entity: &QuotaEntity) -> Option<&QuotaValues> {
        self.0.get(entity)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&QuotaEntity, &QuotaValues)> {
        self.0.iter()
    }

    pub(super) fn apply(
        &mut self,
        change: QuotaChange,
        entity_limit: usize,
    ) -> Result<(), Refusal> {
        let known = self.0.get(&change.entity);
        let mut values = known.cloned().unwrap_or_default();
        for (kind, value) in change.values {
            match value {
                Some(value) => values.insert(kind, value),
                None => values.remove(&kind),
            };
        }
        if values.is_empty() {
            self.0.remove(&change.entity);
        } else if known.is_some() || self.0.len() < entity_limit {
            self.0.insert(change.entity, values);
        } else {
            let message = format!("At most {entity_limit} entities may have quotas.");
            return Err(Refusal::new(ResponseError::PolicyViolation, message));
        }
        Ok(())
    }
}

impl FromIterator<(QuotaEntity, QuotaValues)> for Quotas {
    fn from_iter<I: IntoIterator<Item = (QuotaEntity, QuotaValues)>>(entities: I) -> Quotas {
        Quotas(entities.into_iter().collect())
    }
}
