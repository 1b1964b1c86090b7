//! What happens without a request: timeouts, expiry, and the end of a deleted topic's offsets.

use super::book::{Bindings, Entry, GroupTable, TopicIds};
use crate::group::classic::Subscriptions;
use crate::group::model::{Committed, State};
use crate::group::step::Step;

impl GroupTable {
    /// When [`GroupTable::tick`] is next due. A table with no groups never is.
    pub fn wake_ms(&self) -> Option<i64> {
        let expiry_ms = (self.size_bytes() > 0).then_some(self.next_expiry_ms);
        self.wakes.first().map(|(wake_ms, _)| *wake_ms).into_iter().chain(expiry_ms).min()
    }

    pub fn tick(&mut self, step: &mut Step) {
        let due = self.wakes.iter().take_while(|(wake_ms, _)| *wake_ms <= step.now_ms);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            self.change(&id, step, |entry, step| entry.group.tick(step));
        }
        if self.next_expiry_ms <= step.now_ms {
            self.next_expiry_ms = step.after(step.rules.retention_check_ms);
            self.parties.forget_idle(step.wall_ms);
            for id in self.ids() {
                if self.change(&id, step, expire) == Some(true) {
                    self.erase(&id, step);
                }
            }
        }
    }

    /// Takes newer metadata, and deletes the offsets of topics that have gone or been made anew.
    pub fn see_topics(&mut self, topic_ids: TopicIds, step: &mut Step) {
        let gone = self.committed_topics.extract_if(|it, id| id.is_none() || topic_ids(it) != *id);
        let gone: Bindings = gone.collect();
        self.topic_ids = topic_ids;
        if gone.is_empty() {
            return;
        }
        for id in self.ids() {
            self.change(&id, step, |entry, step| {
                step.records.extend(entry.offsets.remove_if(|topic, _| gone.contains_key(topic)));
            });
        }
        self.leaving_topics.extend(gone);
    }
}

/// Deletes the offsets that have expired, and says whether nothing is left of the group.
fn expire(Entry { group, offsets }: &mut Entry, step: &mut Step) -> bool {
    let subscriptions = group.subscriptions();
    if let (State::Empty, _) | (State::Stable, Subscriptions::Known(_)) =
        (group.state(), &subscriptions)
    {
        let (wall_ms, retention_ms) = (step.wall_ms, step.rules.retention_ms);
        let has_expired = |topic: &str, it: Option<&Committed>| {
            let Some(it) = it else { return false };
            let since_ms = group.emptied_at_ms().unwrap_or(i64::MIN).max(it.committed_at_ms);
            let expires_at_ms = it.expires_at_ms.unwrap_or(since_ms.saturating_add(retention_ms));
            expires_at_ms <= wall_ms && !subscriptions.include(topic)
        };
        step.records.extend(offsets.remove_if(has_expired));
    }
    group.is_deserted() && offsets.is_empty()
}
