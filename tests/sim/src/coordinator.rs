//! Transactional producers and their coordinator, which never forgets a decision. Each sends to any
//! broker that believes it leads, and again until it hears an answer.

use fastrand::Rng;

use crate::audit::{Audit, Situation};
use crate::content::{Content, TxnId};
use crate::setup::Setup;

pub struct Coordinator {
    pub rng: Rng,
    epoch: i32,
    /// Indexed by producer id.
    current: Vec<Transaction>,
}

struct Transaction {
    id: TxnId,
    /// Indexed by partition.
    parts: Vec<Part>,
    /// Its producer's last marker, of which a deposed coordinator may still send a copy.
    earlier_marker: Option<Content>,
}

#[derive(Clone, Copy, Default)]
struct Part {
    /// The next sequence number.
    sent: i32,
    acknowledged: i32,
    has_sent_marker: bool,
    has_marker: bool,
}

impl Part {
    fn needs_marker(&self) -> bool {
        self.sent > 0 && !self.has_marker
    }
}

impl Transaction {
    fn may_commit(&self) -> bool {
        self.parts.iter().all(|it| it.acknowledged == it.sent)
    }
}

impl Coordinator {
    pub fn new(setup: Setup, rng: Rng) -> Coordinator {
        let first = |producer_id| Transaction {
            id: TxnId { producer_id, epoch: 0 },
            parts: vec![Part::default(); setup.partitions],
            earlier_marker: None,
        };
        Coordinator { rng, epoch: 0, current: (0..setup.producers).map(first).collect() }
    }

    /// Takes in the acknowledgements, but for those that are lost on the way.
    pub fn hear(&mut self, lost_percent: u32, audit: &mut Audit) {
        for (partition, content) in std::mem::take(&mut audit.acknowledgements) {
            let (Content::Data { txn, .. } | Content::Marker { txn, .. }) = content else {
                continue;
            };
            // Scripts write transactions of their own.
            let Some(own) = self.current.iter_mut().find(|it| it.id == txn) else { continue };
            let part = &mut own.parts[partition];
            match content {
                _ if self.rng.u32(..100) < lost_percent => continue,
                Content::Data { sequence, .. } => {
                    part.acknowledged = part.acknowledged.max(sequence + 1);
                }
                _ => part.has_marker = true,
            }
            if let Some(marker) = content.marker()
                && !own.parts.iter().any(Part::needs_marker)
            {
                audit.count_if(marker.is_commit, Situation::TransactionCommitted);
                audit.count_if(!marker.is_commit, Situation::TransactionAborted);
                own.id.epoch += 1;
                own.parts.fill(Part::default());
                own.earlier_marker = Some(content);
            }
        }
    }

    /// What some producer, or the coordinator for it, now sends to `partition`.
    pub fn next_write(&mut self, partition: usize, audit: &mut Audit) -> Option<Content> {
        let producer = self.rng.usize(..self.current.len());
        let (own, rng) = (&mut self.current[producer], &mut self.rng);
        self.epoch += i32::from(rng.u8(..30) == 0);
        if rng.u8(..20) == 0 {
            return own.earlier_marker;
        }
        if own.parts.iter().any(Part::needs_marker) {
            match rng.u8(..20) {
                // A timeout, which waits for no acknowledgement.
                0 => audit.decide(own.id, false),
                1..12 if own.may_commit() => audit.decide(own.id, rng.u8(..4) > 0),
                _ => {}
            }
        }
        if audit.decisions.contains_key(&own.id) {
            return self.marker(producer, partition, audit);
        }
        let part = &mut own.parts[partition];
        if part.acknowledged == part.sent {
            part.sent += 1;
        }
        Some(Content::Data { txn: own.id, sequence: part.sent - 1 })
    }

    /// Decides each transaction that has written to `partition`, and returns the markers due there.
    pub fn finish(&mut self, partition: usize, audit: &mut Audit) -> Vec<Content> {
        for own in self.current.iter().filter(|it| it.parts[partition].needs_marker()) {
            audit.decide(own.id, own.may_commit());
        }
        (0..self.current.len()).filter_map(|at| self.marker(at, partition, audit)).collect()
    }

    pub fn has_finished(&self, partition: usize) -> bool {
        !self.current.iter().any(|it| it.parts[partition].needs_marker())
    }

    fn marker(&mut self, producer: usize, partition: usize, audit: &mut Audit) -> Option<Content> {
        let Transaction { id, parts, .. } = &mut self.current[producer];
        let part = Some(&mut parts[partition]).filter(|it| it.needs_marker())?;
        let is_retry = std::mem::replace(&mut part.has_sent_marker, true);
        audit.count_if(is_retry, Situation::MarkerRetried);
        let is_commit = audit.decisions[id];
        Some(Content::Marker { txn: *id, coordinator_epoch: self.epoch, is_commit })
    }
}
