//! Client quotas as they are stored: who has which. The `quota` module enforces them.

use std::collections::BTreeMap;
use std::fmt;

use imbl::OrdMap;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use super::error::Refusal;

/// How many entities may have quotas.
pub const MAX_QUOTA_ENTITIES: usize = 20_000;

/// How many bytes their names may have together. One response lists them all.
pub const MAX_QUOTA_NAME_BYTES: usize = 4 << 20;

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

impl QuotaEntity {
    fn name_bytes(&self) -> usize {
        let sizes = [&self.user, &self.client_id].map(|part| match part {
            Some(QuotaName::Named(name)) => name.len(),
            _ => 0,
        });
        sizes.iter().sum()
    }
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [("user", &self.user), ("client id", &self.client_id)];
        let parts = parts.into_iter().filter_map(|(kind, name)| match name.as_ref()? {
            QuotaName::Default => Some(format!("the default {kind}")),
            QuotaName::Named(name) => Some(format!("{kind} {name:?}")),
        });
        f.write_str(&Vec::from_iter(parts).join(" with "))
    }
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
pub struct Quotas {
    entities: OrdMap<QuotaEntity, QuotaValues>,
    /// Of all entities together.
    name_bytes: usize,
}

impl Quotas {
    /// How many entities have quotas, and the bytes of their names.
    pub fn extent(&self) -> (usize, usize) {
        (self.entities.len(), self.name_bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.entities.is_empty()
    }

    pub fn get(&self, entity: &QuotaEntity) -> Option<&QuotaValues> {
        self.entities.get(entity)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&QuotaEntity, &QuotaValues)> {
        self.entities.iter()
    }

    pub fn apply(
        &mut self,
        change: QuotaChange,
        entity_limit: usize,
        name_bytes_limit: Option<usize>,
    ) -> Result<(), Refusal> {
        let known = self.entities.get(&change.entity);
        let mut values = known.cloned().unwrap_or_default();
        for (kind, value) in change.values {
            match value {
                Some(value) => values.insert(kind, value),
                None => values.remove(&kind),
            };
        }
        let (is_known, name_bytes) = (known.is_some(), change.entity.name_bytes());
        let refuse = |message| Err(Refusal::new(ResponseError::PolicyViolation, message));
        if values.is_empty() {
            if self.entities.remove(&change.entity).is_some() {
                self.name_bytes -= name_bytes;
            }
            return Ok(());
        }
        if !is_known {
            if self.entities.len() >= entity_limit {
                return refuse(format!("At most {entity_limit} entities may have quotas."));
            }
            if let Some(limit) = name_bytes_limit.filter(|&it| self.name_bytes + name_bytes > it) {
                return refuse(format!("The names with quotas may have {limit} bytes in all."));
            }
            self.name_bytes += name_bytes;
        }
        self.entities.insert(change.entity, values);
        Ok(())
    }
}

impl FromIterator<(QuotaEntity, QuotaValues)> for Quotas {
    fn from_iter<I: IntoIterator<Item = (QuotaEntity, QuotaValues)>>(entities: I) -> Quotas {
        let entities: OrdMap<QuotaEntity, QuotaValues> = entities.into_iter().collect();
        Quotas { name_bytes: entities.keys().map(QuotaEntity::name_bytes).sum(), entities }
    }
}
