//! The idempotent batches that a shard has refused for now, before they reached their logs.
//!
//! A log lets a producer that it does not know start at any sequence number. So if the first batch is
//! refused and the one pipelined behind it is not, the first could never be stored. A batch that
//! follows a refused one therefore tells its log where the producer really starts.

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

pub struct Retries {
    /// By a hash of topic, partition, producer and epoch. A topic's name would pin its request.
    awaited: RefCell<LruCache<u64, Refused>>,
    hasher: RandomState,
}

#[derive(Clone, Copy)]
struct Refused {
    sequence: i32,
    at: Instant,
}

impl Retries {
    pub fn new() -> Retries {
        Retries { awaited: RefCell::new(LruCache::unbounded()), hasher: RandomState::new() }
    }

    fn key(&self, topic: &TopicRef, index: i32, header: &BatchHeader) -> u64 {
        self.hasher.hash_one((topic, index, header.producer_id(), header.producer_epoch()))
    }

    /// Notes a refusal, if the producer will send the batch again, so that none overtakes its retry.
    pub fn expect(&self, topic: &TopicRef, index: i32, header: &BatchHeader, code: ResponseError) {
        let sequence = header.base_sequence();
        // The header of a corrupt batch may be anyone's.
        let is_retried = code == ResponseError::ConcurrentTransactions
            || code.is_retriable() && code != ResponseError::CorruptMessage;
        if !is_retried || header.producer_id() < 0 || sequence < 0 {
            return;
        }
        let (key, mut awaited) = (self.key(topic, index, header), self.awaited.borrow_mut());
        let earlier = awaited.peek(&key).filter(|it| {
            it.at.elapsed() < REMEMBERED_FOR && sequence_precedes(it.sequence, sequence)
        });
        let sequence = earlier.map_or(sequence, |it| it.sequence);
        awaited.put(key, Refused { sequence, at: Instant::now() });
        if awaited.len() > MAX_REFUSALS {
            awaited.pop_lru();
        }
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
            let key = self.key(&topic, index, batch.header());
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
