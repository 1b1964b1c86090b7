//! Which topic each name meant when offsets were committed for it.
//!
//! Records hold only the name, and a topic that is made anew must inherit no offset.

use std::collections::{HashMap, HashSet};

use tailrace_metadata::TopicId;

use crate::codec::Text;

/// Looks a topic up in one version of the cluster's metadata.
pub type TopicIds = Box<dyn Fn(&str) -> Option<TopicId> + Send>;

/// The topic that each name meant.
pub type Bindings = HashMap<Text, Option<TopicId>>;

pub struct TopicBindings {
    topic_ids: TopicIds,
    bound: Bindings,
    /// Those whose offsets have been deleted by records that are not committed yet.
    leaving: Bindings,
}

impl TopicBindings {
    /// For the `names` in a log. What was known before a reload goes before what the metadata says.
    pub fn new<'a>(
        names: impl Iterator<Item = &'a Text>,
        topic_ids: TopicIds,
        earlier: &Bindings,
    ) -> TopicBindings {
        let id_of = |name: &Text| earlier.get(name).copied().unwrap_or_else(|| topic_ids(name));
        let bound = names.map(|name| (name.clone(), id_of(name))).collect();
        TopicBindings { topic_ids, bound, leaving: Bindings::new() }
    }

    pub fn exists(&self, name: &str) -> bool {
        (self.topic_ids)(name).is_some()
    }

    pub fn bind(&mut self, name: &Text) {
        self.bound.entry(name.clone()).or_insert_with(|| (self.topic_ids)(name));
    }

    /// Takes newer metadata, and returns the names whose topics have gone or been made anew.
    pub fn update(&mut self, topic_ids: TopicIds) -> HashSet<Text> {
        let gone = self.bound.extract_if(|name, id| id.is_none() || topic_ids(name) != *id);
        let gone: Bindings = gone.collect();
        let names = gone.keys().cloned().collect();
        self.leaving.extend(gone);
        self.topic_ids = topic_ids;
        names
    }

    /// Notes that every record so far is committed.
    pub fn confirm(&mut self) {
        self.leaving.clear();
    }

    /// What the names in the log mean, however much of the last write has reached it.
    pub fn into_bindings(mut self) -> Bindings {
        self.bound.extend(self.leaving);
        self.bound
    }
}
