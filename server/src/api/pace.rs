//! A client as the cold lane sees it: its `cold_byte_rate`, and the count of what it reads.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use super::context::Caller;
use crate::fetch::Pace;
use crate::observe::{ClientMeter, Meters, ThrottleKind};
use crate::quota::ColdQuota;

pub struct ClientPace {
    caller: Caller,
    quota: ColdQuota,
    meters: Arc<Meters>,
    /// Most clients never need one.
    meter: OnceCell<ClientMeter>,
}

impl ClientPace {
    pub fn new(caller: Caller, quota: ColdQuota, meters: Arc<Meters>) -> ClientPace {
        ClientPace { caller, quota, meters, meter: OnceCell::new() }
    }

    pub fn meter(&self) -> &ClientMeter {
        let Caller { principal, client_id, .. } = &self.caller;
        self.meter.get_or_init(|| self.meters.clients.of(principal, client_id))
    }
}

impl Pace for ClientPace {
    fn step_bytes(&self) -> usize {
        self.quota.step_bytes()
    }

    fn reserve(&self, bytes: usize) -> Duration {
        self.quota.reserve(bytes)
    }

    fn settle(&self, reserved_bytes: usize, read_bytes: usize, waited: Duration) {
        match reserved_bytes.checked_sub(read_bytes) {
            Some(unread_bytes) => self.quota.refund(unread_bytes),
            // One batch was larger. The next read waits for it.
            None => _ = self.quota.reserve(read_bytes - reserved_bytes),
        }
        self.meter().add_cold_bytes(read_bytes as u64);
        self.meter().add_throttle(ThrottleKind::Cold, waited);
    }
}
