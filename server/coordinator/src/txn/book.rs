//! The transactional ids of one partition of `__transaction_state`, with their deadlines and memory.
//!
//! A book changes at once, and notes which ids have. If their records cannot be written it is ahead of
//! its log, and must be thrown away.

use std::collections::{BTreeSet, HashMap};

use kafka_protocol::ResponseError::{CoordinatorNotAvailable, InvalidRequest};

use super::transaction::{Objection, State, Transaction};
use crate::codec::Text;

/// Estimates of what each takes, in memory and at most in a record.
const ID_BYTES: usize = 256;
const PARTITION_BYTES: usize = 32;

/// New ids leave this much for the transactions of those that there are.
const RESERVED_BYTES: usize = 16 << 20;

/// The most deadlines that one step deals with, which bounds its write.
const DEADLINES_PER_TURN: usize = 1024;

/// All that a book knows of the world.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    pub now_ms: i64,
    /// The largest record.
    pub max_record_bytes: usize,
    /// How much more may be kept in memory.
    pub room_bytes: usize,
}

pub struct Book {
    entries: HashMap<Text, Transaction>,
    deadlines: BTreeSet<(i64, Text)>,
    expiration_ms: i64,
    size_bytes: usize,
    changed: BTreeSet<Text>,
}

fn cost_bytes(id: &str, transaction: &Transaction) -> usize {
    record_bytes(id, transaction) + transaction.partitions.len() * PARTITION_BYTES
}

/// At least what its record takes.
fn record_bytes(id: &str, transaction: &Transaction) -> usize {
    let mut last = None;
    let topics = transaction.partitions.iter().filter(|it| last.replace(&it.0) != Some(&it.0));
    let names_bytes: usize = topics.map(|it| it.0.len() + 8).sum();
    ID_BYTES + id.len() + 4 * transaction.partitions.len() + names_bytes
}

impl Book {
    pub fn new(expiration_ms: i64) -> Book {
        let (entries, deadlines, changed) = Default::default();
        Book { entries, deadlines, expiration_ms, size_bytes: 0, changed }
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn get(&self, id: &str) -> Option<&Transaction> {
        self.entries.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Transaction)> {
        self.entries.iter()
    }

    /// Takes in what the log says of an id.
    pub fn put(&mut self, id: Text, transaction: Option<Transaction>) {
        if let Some(old) = self.entries.remove(&id) {
            self.size_bytes -= cost_bytes(&id, &old);
            old.deadline_ms(self.expiration_ms).map(|it| self.deadlines.remove(&(it, id.clone())));
        }
        if let Some(new) = transaction {
            self.size_bytes += cost_bytes(&id, &new);
            self.deadlines.extend(new.deadline_ms(self.expiration_ms).map(|it| (it, id.clone())));
            self.entries.insert(id, new);
        }
    }

    /// The one way to change an id. Even a change that ends in an objection is kept.
    pub fn change<T>(
        &mut self,
        id: &Text,
        context: &mut Context,
        change: impl FnOnce(&mut Option<Transaction>) -> Result<T, Objection>,
    ) -> Result<T, Objection> {
        let old = self.entries.get(id);
        let mut new = old.cloned();
        let result = change(&mut new);
        if new.as_ref() == old {
            return result;
        }
        if let Some(new) = &mut new {
            let growth_bytes =
                cost_bytes(id, new).saturating_sub(old.map_or(0, |it| cost_bytes(id, it)));
            if growth_bytes > 0 && record_bytes(id, new) > context.max_record_bytes {
                return Err(InvalidRequest.into());
            }
            if old.is_none() && context.room_bytes < RESERVED_BYTES {
                return Err(CoordinatorNotAvailable.into());
            }
            context.room_bytes =
                context.room_bytes.checked_sub(growth_bytes).ok_or(CoordinatorNotAvailable)?;
            new.updated_ms = context.now_ms;
        }
        self.put(id.clone(), new);
        self.changed.insert(id.clone());
        result
    }

    /// When [`Book::tick`] is next due.
    pub fn wake_ms(&self) -> Option<i64> {
        self.deadlines.first().map(|it| it.0)
    }

    /// Forgets the ids that have expired, and aborts the transactions that have timed out. Returns those.
    pub fn tick(&mut self, context: &mut Context) -> Vec<Text> {
        let due = self.deadlines.iter().take_while(|it| it.0 <= context.now_ms);
        let mut due = Vec::from_iter(due.take(DEADLINES_PER_TURN).map(|it| it.1.clone()));
        due.retain(|id| {
            let expire = |entry: &mut Option<Transaction>| {
                entry.take_if(|it| it.state != State::Ongoing);
                Ok(entry.as_mut().map(|it| it.abort(true)).is_some())
            };
            self.change(id, context, expire) == Ok(true)
        });
        due
    }

    /// The ids whose records are due.
    pub fn take_changed(&mut self) -> BTreeSet<Text> {
        std::mem::take(&mut self.changed)
    }
}
