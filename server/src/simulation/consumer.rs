//! A consumer that sends its position and the epoch of its last record (KIP-320).

use tailrace_engine::{LeaderEpoch, Offset};

use super::broker::Broker;
use super::ledger::{Breach, Ledger, Situation};
use super::log::Log;
use super::setup::Flaw;
use crate::replica::divergence::{cut_at, detect};

#[derive(Default)]
pub struct Consumer {
    pub seen: Log,
    /// It never goes back to a leader of an earlier epoch.
    leader_epoch: Option<LeaderEpoch>,
    /// The last answer to ListOffsets.
    latest: usize,
}

impl Consumer {
    pub fn poll(&mut self, broker: &Broker, ledger: &mut Ledger) {
        let Some((epoch, rules)) = broker.leading() else { return };
        if Some(epoch) < self.leader_epoch {
            return;
        }
        self.leader_epoch = Some(epoch);
        let (log, may_lose) = (&broker.log, ledger.setup.allows_unclean);
        if rules.is_established(log.bounds()) {
            let (old, new) = (self.latest, log.high_watermark);
            let detail = format_args!("from {old} to {new}");
            ledger.require(may_lose || new >= old, Breach::WatermarkWentBack, detail);
            self.latest = new;
        }
        let position = self.seen.end();
        let last =
            self.seen.last_epoch().filter(|_| !ledger.setup.has(Flaw::ConsumerIgnoresEpochs));
        let parting = match last {
            Some(last) => log.end_of(last).and_then(|own| detect(last, position, own)),
            None => (position > log.end()).then_some((epoch, Offset(0))),
        };
        let detail =
            format_args!("read {:?}, and the leader has {:?}", self.seen.values, log.values);
        if let Some(parting) = parting {
            ledger.require(may_lose, Breach::Loss, detail);
            ledger.count_if(true, Situation::ConsumerSawTruncation);
            return self.seen.truncate_to(cut_at(parting, |it| self.seen.end_of(it)));
        }
        let agrees = log.values.starts_with(&self.seen.values);
        ledger.require(agrees, Breach::UnnoticedTruncation, detail);
        log.read(position, log.bounds().high_watermark).for_each(|it| self.seen.append(it));
    }
}
