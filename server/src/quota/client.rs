//! The quotas of one connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_metadata::QuotaKind;
use tokio::runtime::Handle;
use tokio::task::JoinError;

use super::cold::ColdQuota;
use super::fetch::FetchQuota;
use super::limit::Limit;
use super::precedence::Terms;
use super::produce::ProduceQuota;
use super::table::{Budgets, SWEEP_EVERY};

/// The default has none.
#[derive(Default)]
pub struct ClientQuotas {
    terms: Terms,
    /// How many of the budgets are shared with strangers, and when to ask again for their own.
    overflow: Option<(usize, Instant)>,
    produce: Option<ProduceQuota>,
    request: Option<Limit>,
    pub fetch: Option<FetchQuota>,
    pub cold: ColdQuota,
}

impl ClientQuotas {
    /// Whether `adopt` is due even for the same terms.
    pub fn is_stale(&self) -> bool {
        self.overflow.is_some_and(|(_, retry_at)| retry_at <= Instant::now())
    }

    /// Takes on `terms`, and returns whether they or their budgets are new. Budgets are looked up on
    /// `control`.
    pub async fn adopt(
        &mut self,
        now: Instant,
        terms: Terms,
        budgets: &Arc<Budgets>,
        control: &Handle,
    ) -> Result<bool, JoinError> {
        if terms == self.terms && self.overflow.is_none_or(|(_, retry_at)| now < retry_at) {
            return Ok(false);
        }
        let (wanted, budgets) = (terms.clone(), budgets.clone());
        let look_up = async move { wanted.0.map(|it| Some(budgets.limit(now, &it?))) };
        let mut limits = control.spawn(look_up).await?;
        let count = limits.iter().flatten().filter(|limit| limit.is_overflow).count();
        let overflow = (count > 0).then_some((count, now + SWEEP_EVERY));
        if terms == self.terms && self.overflow.is_some_and(|(before, _)| before == count) {
            self.overflow = overflow;
            return Ok(false);
        }
        let mut take = |kind: QuotaKind| limits[kind as usize].take();
        *self = ClientQuotas {
            terms,
            overflow,
            produce: take(QuotaKind::ProducerByteRate).map(ProduceQuota::new),
            request: take(QuotaKind::RequestPercentage),
            fetch: take(QuotaKind::ConsumerByteRate).map(FetchQuota::new),
            cold: ColdQuota::new(take(QuotaKind::ColdByteRate)),
        };
        Ok(true)
    }

    pub fn limits_time(&self) -> bool {
        self.request.is_some()
    }

    /// How long a produce request must wait before it is stored.
    pub fn admit_produce(&mut self, size_bytes: usize) -> Duration {
        let quota = self.produce.as_mut();
        quota.map_or(Duration::ZERO, |it| it.admit(Instant::now(), size_bytes as u64))
    }

    /// Charges a produce request, and returns how long the client must wait.
    pub fn charge_produce(&mut self, size_bytes: usize) -> Duration {
        let quota = self.produce.as_mut();
        quota.map_or(Duration::ZERO, |it| it.settle(Instant::now(), size_bytes as u64))
    }

    /// Charges time spent on requests, and returns how long the client must wait.
    pub fn charge_time(&self, spent: Duration) -> Duration {
        let limit = self.request.as_ref();
        limit.map_or(Duration::ZERO, |it| it.charge(Instant::now(), spent.as_nanos() as u64).after)
    }
}
