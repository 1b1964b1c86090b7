//! The groups by id, with an index of their deadlines and a count of their memory.

use std::collections::{BTreeSet, HashMap};

use kafka_protocol::ResponseError;
use tailrace_metadata::TopicId;

use crate::group::classic::Group;
use crate::group::model::Text;
use crate::group::offsets::Offsets;
use crate::group::parties::Parties;
use crate::group::record::{Record, StoredGroup};
use crate::group::step::Step;

/// Looks a topic up in one version of the cluster's metadata.
pub type TopicIds = Box<dyn Fn(&str) -> Option<TopicId> + Send>;

/// The topic that each name meant.
pub type Bindings = HashMap<Text, Option<TopicId>>;

pub struct Entry {
    pub group: Group,
    pub offsets: Offsets,
}

impl Entry {
    pub fn new(id: Text) -> Entry {
        let group = Group::restore(id.clone(), StoredGroup::default());
        Entry { group, offsets: Offsets::new(id) }
    }

    fn size_bytes(&self) -> usize {
        self.group.size_bytes() + self.offsets.size_bytes()
    }
}

pub struct GroupTable {
    pub(super) entries: HashMap<Text, Entry>,
    pub(super) parties: Parties,
    pub(super) wakes: BTreeSet<(i64, Text)>,
    pub(super) next_expiry_ms: i64,
    pub(super) topic_ids: TopicIds,
    /// Which topic each name meant when offsets were committed for it. Records hold only the name.
    pub(super) committed_topics: Bindings,
    /// Those whose offsets have been deleted by records that are not committed yet.
    pub(super) leaving_topics: Bindings,
    size_bytes: usize,
}

impl GroupTable {
    /// Takes over what a log held. Offsets of topics that are gone go at [`GroupTable::see_topics`].
    pub fn open(
        (entries, parties): (HashMap<Text, Entry>, Parties),
        topic_ids: TopicIds,
        step: &mut Step,
    ) -> GroupTable {
        let topics = entries.values().flat_map(|entry| entry.offsets.topics());
        let mut table = GroupTable {
            committed_topics: topics.map(|topic| (topic.clone(), topic_ids(topic))).collect(),
            size_bytes: entries.values().map(Entry::size_bytes).sum(),
            entries,
            parties,
            wakes: BTreeSet::new(),
            leaving_topics: Bindings::new(),
            next_expiry_ms: step.after(step.rules.retention_check_ms),
            topic_ids,
        };
        for id in table.ids() {
            table.change(&id, step, |entry, step| entry.group.resume(step));
        }
        table
    }

    /// What the names in the log mean, however much of the last write has reached it.
    pub fn bindings(&self) -> Bindings {
        self.committed_topics
            .iter()
            .chain(&self.leaving_topics)
            .map(|(name, id)| (name.clone(), *id))
            .collect()
    }

    /// Takes the bindings from before a reload, so that a topic made anew meanwhile inherits nothing.
    pub fn rebind(&mut self, earlier: &Bindings) {
        for (name, id) in &mut self.committed_topics {
            *id = earlier.get(name).copied().unwrap_or(*id);
        }
    }

    /// Notes that every record so far is committed.
    pub fn confirm(&mut self) {
        self.leaving_topics.clear();
    }

    /// An estimate of the memory that it holds.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes + self.parties.size_bytes()
    }

    pub fn ids(&self) -> Vec<Text> {
        self.entries.keys().cloned().collect()
    }

    /// The one way to change an entry. `None` if there is no such group.
    pub(super) fn change<T>(
        &mut self,
        id: &str,
        step: &mut Step,
        change: impl FnOnce(&mut Entry, &mut Step) -> T,
    ) -> Option<T> {
        let entry = self.entries.get_mut(id)?;
        let (old_bytes, old_wake) = (entry.size_bytes(), entry.group.wake_ms());
        let result = change(entry, step);
        let (new_bytes, new_wake) = (entry.size_bytes(), entry.group.wake_ms());
        self.size_bytes = self.size_bytes - old_bytes + new_bytes;
        step.room_bytes = step.room_bytes.saturating_sub(new_bytes.saturating_sub(old_bytes));
        if old_wake != new_wake {
            let key = |wake_ms| (wake_ms, entry.group.id().clone());
            if let Some(wake_ms) = old_wake {
                self.wakes.remove(&key(wake_ms));
            }
            self.wakes.extend(new_wake.map(key));
        }
        Some(result)
    }

    /// Adds a group that is not there yet.
    pub(super) fn create(&mut self, id: &str, step: &mut Step) -> Result<(), ResponseError> {
        let entry = Entry::new(id.into());
        let room_bytes = step.room_bytes.checked_sub(entry.size_bytes());
        step.room_bytes = room_bytes.ok_or(ResponseError::CoordinatorNotAvailable)?;
        self.size_bytes += entry.size_bytes();
        if self.entries.is_empty() {
            self.next_expiry_ms = step.after(step.rules.retention_check_ms);
        }
        self.entries.insert(entry.group.id().clone(), entry);
        Ok(())
    }

    /// Deletes a group that has no members, and its offsets.
    pub(super) fn erase(&mut self, id: &str, step: &mut Step) {
        let Some((group, mut entry)) = self.entries.remove_entry(id) else { return };
        self.size_bytes -= entry.size_bytes();
        if let Some(wake_ms) = entry.group.wake_ms() {
            self.wakes.remove(&(wake_ms, group.clone()));
        }
        step.records.extend(entry.offsets.remove_if(|_, _| true));
        step.records.push(Record::Group { group, value: None });
    }
}
