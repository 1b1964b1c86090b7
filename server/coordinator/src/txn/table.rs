//! The transactional ids of one partition of `__transaction_state`, with their deadlines and memory.
//!
//! A table changes at once, and notes which ids have. If their records cannot be written it is ahead of
//! its log, and must be thrown away.

use std::collections::{BTreeSet, HashMap};

use kafka_protocol::ResponseError::{CoordinatorNotAvailable, InvalidRequest};

use super::transaction::{Objection, State, Transaction};
use crate::codec::Text;
use crate::machine::Context;

/// Estimates of what each takes, in memory and at most in a record.
const ID_BYTES: usize = 256;
const PARTITION_BYTES: usize = 32;

/// New ids leave this much for the transactions of those that there are.
const RESERVED_BYTES: usize = 16 << 20;

/// The most deadlines that one step deals with, which bounds its write.
const DEADLINES_PER_STEP: usize = 1024;

type Deadlines = BTreeSet<(i64, Text)>;

pub struct TransactionTable {
    entries: HashMap<Text, Transaction>,
    /// One for each open transaction, by the wall clock.
    timeouts: Deadlines,
    /// One for each id that has no transaction, by the time that has surely come.
    expiries: Deadlines,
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

/// Whether an id may change so. Above all, a decision is final, and stays until its markers are written.
fn is_legal(old: Option<&Transaction>, new: Option<&Transaction>) -> bool {
    // An epoch starts again only with a new producer id.
    let lowers_epoch = old.zip(new).is_some_and(|(old, new)| {
        new.producer.epoch < old.producer.epoch && new.producer.epoch != 0
    });
    let may_follow = match (old.map(|it| it.state), new.map(|it| it.state)) {
        (None, new) => new == Some(State::Empty),
        (Some(State::Ongoing), new) => matches!(new, Some(State::Ongoing | State::Ending { .. })),
        (Some(State::Ending { is_commit }), new) => new == Some(State::Ended { is_commit }),
        (Some(State::Empty | State::Ended { .. }), new) => {
            !matches!(new, Some(State::Ending { is_commit: true } | State::Ended { .. }))
        }
    };
    may_follow && !lowers_epoch
}

impl TransactionTable {
    pub fn new(expiration_ms: i64) -> TransactionTable {
        let (entries, timeouts, expiries, changed) = Default::default();
        TransactionTable { entries, timeouts, expiries, expiration_ms, size_bytes: 0, changed }
    }

    pub fn size_bytes(&self) -> usize {
        assert_eq!(self.entries.is_empty(), self.size_bytes == 0, "transactions were miscounted");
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
            self.size_bytes = self.size_bytes.strict_sub(cost_bytes(&id, &old));
            let deadline_ms = old.deadline_ms(self.expiration_ms);
            let was_listed =
                deadline_ms.is_none_or(|it| self.deadlines_of(&old).remove(&(it, id.clone())));
            assert!(was_listed, "the deadline of {id:?} was lost");
        }
        if let Some(new) = transaction {
            self.size_bytes += cost_bytes(&id, &new);
            let deadline = new.deadline_ms(self.expiration_ms).map(|it| (it, id.clone()));
            self.deadlines_of(&new).extend(deadline);
            self.entries.insert(id, new);
        }
    }

    fn deadlines_of(&mut self, transaction: &Transaction) -> &mut Deadlines {
        if transaction.state == State::Ongoing { &mut self.timeouts } else { &mut self.expiries }
    }

    /// Each kind of deadline, with the time that it goes by.
    fn deadlines(&self, context: Context) -> impl Iterator<Item = (&Deadlines, i64)> {
        [(&self.timeouts, context.wall_ms), (&self.expiries, context.sure_ms())].into_iter()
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
            if growth_bytes > 0 && record_bytes(id, new) > context.max_write_bytes {
                return Err(InvalidRequest.into());
            }
            if old.is_none() && context.room_bytes < RESERVED_BYTES {
                return Err(CoordinatorNotAvailable.into());
            }
            context.room_bytes =
                context.room_bytes.checked_sub(growth_bytes).ok_or(CoordinatorNotAvailable)?;
            new.updated_ms = context.wall_ms;
        }
        assert!(is_legal(old, new.as_ref()), "{id:?} cannot go from {old:?} to {new:?}");
        self.put(id.clone(), new);
        self.changed.insert(id.clone());
        result
    }

    /// Has an id's record written again as it is, unless its markers are on their way.
    pub fn touch(&mut self, id: &Text) {
        if self.entries.get(id).is_some_and(|it| !matches!(it.state, State::Ending { .. })) {
            self.changed.insert(id.clone());
        }
    }

    /// How soon [`TransactionTable::tick`] is next due.
    pub fn sleep_ms(&self, context: Context) -> Option<i64> {
        let left = |(all, now_ms): (&Deadlines, i64)| Some(all.first()?.0.saturating_sub(now_ms));
        self.deadlines(context).filter_map(left).min()
    }

    /// Forgets the ids that have expired, and aborts the transactions that have timed out. Returns those.
    pub fn tick(&mut self, context: &mut Context) -> Vec<Text> {
        let due = self
            .deadlines(*context)
            .flat_map(|(all, now_ms)| all.iter().take_while(move |it| it.0 <= now_ms));
        let mut due = Vec::from_iter(due.take(DEADLINES_PER_STEP).map(|it| it.1.clone()));
        due.retain(|id| {
            let expire = |entry: &mut Option<Transaction>| {
                entry.take_if(|it| it.state != State::Ongoing);
                Ok(entry.as_mut().map(|it| it.abort(true)).is_some())
            };
            self.change(id, context, expire) == Ok(true)
        });
        due
    }

    pub fn has_changed(&self) -> bool {
        !self.changed.is_empty()
    }

    /// The ids whose records are due.
    pub fn take_changed(&mut self) -> BTreeSet<Text> {
        std::mem::take(&mut self.changed)
    }
}
