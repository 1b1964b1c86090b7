//! The quotas of one connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::task::JoinError;

use super::cold::ColdQuota;
use super::fetch::FetchQuota;
use super::limit::Limit;
use super::precedence::Terms;
use super::table::Budgets;
use crate::cluster::QuotaKind;

/// The default has none.
#[derive(Default)]
pub struct ClientQuotas {
    terms: Terms,
    produce: Option<Limit>,
    request: Option<Limit>,
    pub fetch: Option<FetchQuota>,
    pub cold: ColdQuota,
}

impl ClientQuotas {
    /// Takes on `terms`, and returns whether they are new. Budgets are looked up on `control`.
    pub async fn adopt(
        &mut self,
        terms: Terms,
        budgets: &Arc<Budgets>,
        control: &Handle,
    ) -> Result<bool, JoinError> {
        if terms == self.terms {
            return Ok(false);
        }
        let (wanted, budgets) = (terms.clone(), budgets.clone());
        let look_up = async move { wanted.0.map(|it| Some(budgets.limit(Instant::now(), &it?))) };
        let mut limits = control.spawn(look_up).await?;
        let mut take = |kind: QuotaKind| limits[kind as usize].take();
        *self = ClientQuotas {
            terms,
            produce: take(QuotaKind::ProducerByteRate),
            request: take(QuotaKind::RequestPercentage),
            fetch: take(QuotaKind::ConsumerByteRate).map(FetchQuota::new),
            cold: ColdQuota(take(QuotaKind::ColdByteRate)),
        };
        Ok(true)
    }

    pub fn limits_time(&self) -> bool {
        self.request.is_some()
    }

    /// Charges a produce request, and returns how long the client must wait.
    pub fn charge_produce(&self, size_bytes: usize) -> Duration {
        charge(&self.produce, size_bytes as u64)
    }

    /// Charges time spent on requests, and returns how long the client must wait.
    pub fn charge_time(&self, spent: Duration) -> Duration {
        charge(&self.request, spent.as_nanos() as u64)
    }
}

fn charge(limit: &Option<Limit>, amount: u64) -> Duration {
    limit.as_ref().map_or(Duration::ZERO, |limit| limit.charge(Instant::now(), amount).after)
}
