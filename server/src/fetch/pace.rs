//! A client as its cold reads see it: its `cold_byte_rate`, and the count of what it reads.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::observe::{ClientMeter, Meters, ThrottleKind};
use crate::quota::ColdQuota;

pub struct Pace {
    principal: Arc<str>,
    client_id: Arc<str>,
    quota: ColdQuota,
    meters: Arc<Meters>,
    /// Most clients never need one.
    meter: OnceCell<ClientMeter>,
}

impl Pace {
    pub fn new(
        principal: Arc<str>,
        client_id: Arc<str>,
        quota: ColdQuota,
        meters: Arc<Meters>,
    ) -> Pace {
        Pace { principal, client_id, quota, meters, meter: OnceCell::new() }
    }

    pub fn meter(&self) -> &ClientMeter {
        self.meter.get_or_init(|| self.meters.clients.of(&self.principal, &self.client_id))
    }

    /// The most that one response should take.
    pub(super) fn step_bytes(&self) -> usize {
        self.quota.step_bytes()
    }
}

/// One read's charge, which is corrected to `read_bytes` however the read ends.
pub(super) struct Charge {
    pace: Option<Rc<Pace>>,
    reserved_bytes: usize,
    pub read_bytes: usize,
    pub started: Instant,
    /// How long the read must wait.
    pub delay: Duration,
}

impl Charge {
    pub fn new(pace: Option<Rc<Pace>>, reserved_bytes: usize) -> Charge {
        let delay = pace.as_ref().map_or(Duration::ZERO, |it| it.quota.reserve(reserved_bytes));
        Charge { pace, reserved_bytes, read_bytes: 0, started: Instant::now(), delay }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Some(pace) = &self.pace else { return };
        match self.reserved_bytes.checked_sub(self.read_bytes) {
            Some(unread_bytes) => pace.quota.refund(unread_bytes),
            // One batch was larger. The next read waits for it.
            None => _ = pace.quota.reserve(self.read_bytes - self.reserved_bytes),
        }
        pace.meter().add_cold_bytes(self.read_bytes as u64);
        pace.meter().add_throttle(ThrottleKind::Cold, self.delay.min(self.started.elapsed()));
    }
}
