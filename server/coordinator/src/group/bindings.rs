//! Which topic each name meant when offsets were committed for it.
//!
//! Records hold only the name, and a topic that is made anew must inherit no offset.

use std::collections::{HashMap, HashSet};

use tailrace_metadata::{Image, TopicId};

use crate::codec::Text;

/// The topic that each name meant.
pub type Bindings = HashMap<Text, Option<TopicId>>;

pub struct TopicBindings {
    bound: Bindings,
    /// Those whose offsets have been deleted by records that are not committed yet.
    leaving: Bindings,
}

fn id_of(image: &Image, name: &str) -> Option<TopicId> {
    image.topic(name).map(|it| it.id)
}

impl TopicBindings {
    /// For the `names` in a log. What was known before a reload goes before what the metadata says.
    pub fn new<'a>(
        names: impl Iterator<Item = &'a Text>,
        image: &Image,
        earlier: &Bindings,
    ) -> TopicBindings {
        let meant = |name: &Text| earlier.get(name).copied().unwrap_or_else(|| id_of(image, name));
        let bound = names.map(|name| (name.clone(), meant(name))).collect();
        TopicBindings { bound, leaving: Bindings::new() }
    }

    pub fn bind(&mut self, name: &Text, image: &Image) {
        self.bound.entry(name.clone()).or_insert_with(|| id_of(image, name));
    }

    /// Takes newer metadata, and returns the names whose topics have gone or been made anew.
    pub fn update(&mut self, image: &Image) -> HashSet<Text> {
        let gone = self.bound.extract_if(|name, id| id.is_none() || id_of(image, name) != *id);
        let gone: Bindings = gone.collect();
        let names = gone.keys().cloned().collect();
        self.leaving.extend(gone);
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
