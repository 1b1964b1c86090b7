//! The groups by id, with their deadlines in order and a count of their memory.

use std::collections::{BTreeSet, HashMap};

use kafka_protocol::ResponseError;

use super::entry::Entry;
use super::step::Step;
use crate::codec::Text;

pub struct GroupIndex {
    entries: HashMap<Text, Entry>,
    /// One for each group that has a deadline.
    wakes: BTreeSet<(i64, Text)>,
    /// The sum over `entries`.
    size_bytes: usize,
}

impl GroupIndex {
    /// Takes over the groups that a log held, and starts their deadlines.
    pub fn open(entries: HashMap<Text, Entry>, step: &mut Step) -> GroupIndex {
        let size_bytes = entries.values().map(Entry::size_bytes).sum();
        let mut index = GroupIndex { entries, wakes: BTreeSet::new(), size_bytes };
        for id in index.ids() {
            index.change(&id, step, |entry, step| entry.membership.resume(step));
        }
        index
    }

    pub fn size_bytes(&self) -> usize {
        let is_sound = !self.is_empty() || (self.size_bytes == 0 && self.wakes.is_empty());
        assert!(is_sound, "groups that have gone are still counted");
        self.size_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, id: &str) -> Option<&Entry> {
        self.entries.get(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn ids(&self) -> Vec<Text> {
        self.entries.keys().cloned().collect()
    }

    /// The earliest deadline.
    pub fn wake_ms(&self) -> Option<i64> {
        self.wakes.first().map(|(wake_ms, _)| *wake_ms)
    }

    /// The groups that have a deadline at `now_ms` or before.
    pub fn due(&self, now_ms: i64) -> Vec<Text> {
        let due = self.wakes.iter().take_while(|(wake_ms, _)| *wake_ms <= now_ms);
        due.map(|(_, id)| id.clone()).collect()
    }

    /// The one way to change an entry. `None` if there is no such group.
    pub fn change<T>(
        &mut self,
        id: &str,
        step: &mut Step,
        change: impl FnOnce(&mut Entry, &mut Step) -> T,
    ) -> Option<T> {
        let entry = self.entries.get_mut(id)?;
        let (old_bytes, old_wake) = (entry.size_bytes(), entry.membership.wake_ms());
        let result = change(entry, step);
        entry.membership.settle(step);
        entry.membership.assert_invariants();
        let (new_bytes, new_wake) = (entry.size_bytes(), entry.membership.wake_ms());
        self.size_bytes = self.size_bytes.strict_sub(old_bytes) + new_bytes;
        step.context.room_bytes =
            step.context.room_bytes.saturating_sub(new_bytes.saturating_sub(old_bytes));
        if old_wake != new_wake {
            let key = |wake_ms| (wake_ms, entry.id().clone());
            let was_listed = old_wake.is_none_or(|wake_ms| self.wakes.remove(&key(wake_ms)));
            assert!(was_listed, "the deadline of group {id:?} was lost");
            self.wakes.extend(new_wake.map(key));
        }
        Some(result)
    }

    /// Adds a group that is not there yet, if there is room.
    pub fn create(&mut self, id: &str, step: &mut Step) -> Result<(), ResponseError> {
        let entry = Entry::new(id.into());
        let room_bytes = step.context.room_bytes.checked_sub(entry.size_bytes());
        step.context.room_bytes = room_bytes.ok_or(ResponseError::CoordinatorNotAvailable)?;
        self.size_bytes += entry.size_bytes();
        let replaced = self.entries.insert(entry.id().clone(), entry);
        assert!(replaced.is_none(), "group {id:?} was created twice");
        Ok(())
    }

    /// Deletes a group that is there and has no members.
    pub fn erase(&mut self, id: &str, step: &mut Step) {
        let (id, entry) = self.entries.remove_entry(id).expect("the caller has found the group");
        self.size_bytes = self.size_bytes.strict_sub(entry.size_bytes());
        if let Some(wake_ms) = entry.membership.wake_ms() {
            self.wakes.remove(&(wake_ms, id));
        }
        entry.erase(step);
    }
}
