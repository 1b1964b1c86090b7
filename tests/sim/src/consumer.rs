//! A consumer of one partition, which sends its position and the epoch of its last record (KIP-320).

use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::replica::{Log as _, check_reader, cut_at};

use crate::audit::{Audit, Breach, Situation};
use crate::log::Log;
use crate::records::Record;
use crate::replica::{Outside, Replica};
use crate::setup::Flaw;

pub struct Consumer {
    partition: usize,
    /// What it has read since it last had to skip.
    pub seen: Log,
    /// It never goes back to a leader of an earlier epoch.
    leader_epoch: Option<LeaderEpoch>,
    /// The last answer to ListOffsets.
    latest: Offset,
}

impl Consumer {
    pub fn new(partition: usize) -> Consumer {
        Consumer { partition, seen: Log::default(), leader_epoch: None, latest: Offset(0) }
    }

    pub fn poll(&mut self, replica: &mut Replica, outside: &mut Outside) {
        let Some(leader) = replica.leading().filter(|it| Some(it.epoch()) >= self.leader_epoch)
        else {
            return;
        };
        self.leader_epoch = Some(leader.epoch());
        let is_established = leader.is_established(replica.log.bounds());
        let (log, audit) = (&mut replica.log, &mut *outside.audit);
        let (partition, bounds, may_lose) =
            (self.partition, log.bounds(), audit.setup.allows_unclean);
        if is_established {
            let (old, new) = (self.latest, bounds.high_watermark);
            let detail = format_args!("t-{partition}: from {old} to {new}");
            audit.require(may_lose || new >= old, Breach::WatermarkWentBack, detail);
            self.latest = new;
        }
        let position = self.seen.end();
        let last = self.seen.last_epoch().filter(|_| !audit.setup.has(Flaw::ConsumerIgnoresEpochs));
        let cut = match check_reader(position, last, log) {
            Ok(Some(parting)) => Some(cut_at(parting, &self.seen)),
            Ok(None) if position <= bounds.end => None,
            Ok(None) | Err(_) => Some(Offset(0)),
        };
        let (read, held) = (&self.seen.records, &log.records);
        let detail = format_args!("t-{partition}: read {read:?}, and the leader has {held:?}");
        if let Some(offset) = cut {
            audit.require(may_lose, Breach::Loss, detail);
            audit.count_if(true, Situation::ConsumerSawTruncation);
            return match offset < self.seen.start() {
                true => self.seen.restart_at(offset, None),
                false => self.seen.truncate_to(offset),
            };
        }
        audit.require(held.extends(read), Breach::UnnoticedTruncation, detail);
        if let Some(segments) = outside.latest.segments(partition) {
            for record in outside.store.read(segments, position.max(bounds.earliest), bounds.start)
            {
                audit.count_if(true, Situation::ConsumerReadRemote);
                self.skip_to(record.offset, audit);
                self.keep(record);
            }
        }
        self.skip_to(bounds.start, audit);
        let until = log.damage.read(self.seen.end()..bounds.high_watermark);
        held.read(self.seen.end(), until).for_each(|it| self.keep(it));
        let committed = &audit.partitions[partition].committed;
        let is_committed = may_lose || committed.extends(&self.seen.records);
        let detail =
            format_args!("t-{partition}: read {:?}, which is not committed", self.seen.records);
        audit.require(is_committed, Breach::Loss, detail);
    }

    fn keep(&mut self, record: Record) {
        self.seen.records.push(record);
    }

    /// Passes over records that are no longer kept.
    fn skip_to(&mut self, offset: Offset, audit: &mut Audit) {
        if offset > self.seen.end() {
            let has_expired = audit.partitions[self.partition].has_expired(offset);
            let detail =
                format_args!("t-{}: nothing from {} to {offset}", self.partition, self.seen.end());
            audit.require(has_expired, Breach::Loss, detail);
            self.seen.restart_at(offset, None);
        }
    }
}
