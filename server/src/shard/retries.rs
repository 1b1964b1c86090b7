//! The idempotent batches that a shard has refused for now.
//!
//! A log lets a producer that it does not know start at any sequence number. So if the first batch is
//! refused and the one pipelined behind it is not, the first could never be stored. A batch that
//! follows a refused one therefore tells its log where the producer really starts.
//!
//! Nor is such a batch told that it is out of order. librdkafka takes that for a gap of its own making,
//! and sends all that is unanswered again in a new epoch, the batches that were stored too.

use std::cell::RefCell;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use lru::LruCache;
use tailrace_engine::BatchHeader;
use tailrace_engine::batch::{ValidBatch, sequence_precedes};

use crate::catalog::TopicRef;

/// Past this many, or this age, a refusal is forgotten. The retry may have gone to another broker.
const MAX_REFUSALS: usize = 10_000;
const REMEMBERED_FOR: Duration = Duration::from_secs(300);

/// A producer has at most five batches in flight.
const PIPELINED_BEHIND: u8 = 4;

pub struct Retries {
    /// By a hash of topic, partition, producer and epoch. A topic's name would pin its request.
    awaited: RefCell<LruCache<u64, Refused>>,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
struct Refused {
    sequence: i32,
    at: Instant,
    /// How many more batches may have left before the producer heard of it.
    behind: u8,
}

/// A batch's place among those of its producer.
#[derive(Clone, Copy)]
pub struct Turn {
    producer: (i64, i16),
    sequence: i32,
}

impl From<&BatchHeader> for Turn {
    fn from(header: &BatchHeader) -> Turn {
        let producer = (header.producer_id(), header.producer_epoch());
        Turn { producer, sequence: header.base_sequence() }
    }
}

impl Retries {
    pub fn new() -> Retries {
        Retries { awaited: RefCell::new(LruCache::unbounded()), hasher: RandomState::new() }
    }

    fn key(&self, topic: &TopicRef, index: i32, turn: Turn) -> u64 {
        self.hasher.hash_one((topic, index, turn.producer))
    }

    /// Notes a refusal, if the producer will send the batch again, so that none overtakes its retry.
    pub fn expect(&self, topic: &TopicRef, index: i32, turn: impl Into<Turn>, code: ResponseError) {
        let turn @ Turn { producer, sequence } = turn.into();
        // The header of a corrupt batch may be anyone's.
        let is_retried = code == ResponseError::ConcurrentTransactions
            || code.is_retriable() && code != ResponseError::CorruptMessage;
        if !is_retried || producer.0 < 0 || sequence < 0 {
            return;
        }
        let (key, mut awaited) = (self.key(topic, index, turn), self.awaited.borrow_mut());
        let earlier = awaited.peek(&key).filter(|it| {
            it.at.elapsed() < REMEMBERED_FOR && sequence_precedes(it.sequence, sequence)
        });
        let sequence = earlier.map_or(sequence, |it| it.sequence);
        awaited.put(key, Refused { sequence, at: Instant::now(), behind: PIPELINED_BEHIND });
        if awaited.len() > MAX_REFUSALS {
            awaited.pop_lru();
        }
    }

    /// Whether a batch that is out of order may have been pipelined behind one that was refused.
    pub fn excuses(&self, topic: &TopicRef, index: i32, turn: Turn) -> bool {
        let mut awaited = self.awaited.borrow_mut();
        let refused = awaited.peek_mut(&self.key(topic, index, turn));
        let refused =
            refused.filter(|it| it.behind > 0 && sequence_precedes(it.sequence, turn.sequence));
        refused.map(|it| it.behind -= 1).is_some()
    }

    /// Marks a batch on its way to the log if it follows one that was refused. `names` are those
    /// under which that may have been noted.
    pub fn place_in_line<const N: usize>(
        &self,
        names: impl FnOnce() -> [TopicRef; N],
        index: i32,
        batch: &mut ValidBatch,
    ) {
        let mut awaited = self.awaited.borrow_mut();
        if awaited.is_empty() || batch.header().producer_id() < 0 {
            return;
        }
        let now = Instant::now();
        while awaited.peek_lru().is_some_and(|(_, oldest)| now - oldest.at >= REMEMBERED_FOR) {
            awaited.pop_lru();
        }
        for topic in names() {
            let key = self.key(&topic, index, batch.header().into());
            match awaited.peek(&key).map(|it| it.sequence) {
                Some(refused) if sequence_precedes(refused, batch.header().base_sequence()) => {
                    batch.follow(refused);
                }
                // This is the retry. Whoever refuses it next notes that.
                Some(_) => _ = awaited.pop(&key),
                None => {}
            }
        }
    }
}
