//! Which partitions may upload after failures. It has no clock and does no I/O.
//!
//! A failure counts against its own topic, since one topic's keys may be refused while the store is
//! well. Topics that are failing share a single upload, so they neither crowd out the others
//! nor flood a store that is down. Once one of them gets through, each of the rest has a free try.

use std::collections::{HashMap, HashSet};

use tailrace_metadata::{PartitionKey, TopicId};
use tailrace_runtime::Backoff;
use tokio::time::Instant;

/// Topics that have failed this often in a row also share one pause. That bounds the attempts, and so
/// the garbage, of an outage, however many topics there are.
const FAILURES_TO_SHARE: u32 = 3;

/// Whether a partition may upload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clearance {
    Free,
    /// Its topic is failing, and has been due for another try since then.
    Probe(Instant),
    Wait,
}

#[derive(Clone, Copy)]
struct Pause {
    backoff: Backoff,
    /// `None` for a topic that has a free try, which lasts until it next fails.
    until: Option<Instant>,
    failures: u32,
}

pub struct Pauses {
    partitions: HashMap<PartitionKey, Pause>,
    topics: HashMap<TopicId, Pause>,
    shared: Pause,
    /// What each of those starts as.
    fresh: Pause,
}

impl Pause {
    fn extend(&mut self, now: Instant) {
        self.until = Some(now + self.backoff.fail());
        self.failures = self.failures.saturating_add(1);
    }

    fn holds(&self, now: Instant) -> bool {
        self.until.is_some_and(|until| until > now)
    }
}

impl Pauses {
    pub fn new(backoff: Backoff) -> Pauses {
        let fresh = Pause { backoff, until: None, failures: 0 };
        Pauses { partitions: HashMap::new(), topics: HashMap::new(), shared: fresh, fresh }
    }

    pub fn clearance(&self, key: PartitionKey, now: Instant) -> Clearance {
        if self.partitions.get(&key).is_some_and(|pause| pause.holds(now)) {
            return Clearance::Wait;
        }
        let Some(topic) = self.topics.get(&key.topic) else { return Clearance::Free };
        let Some(due) = topic.until else { return Clearance::Free };
        if topic.holds(now) || (topic.failures >= FAILURES_TO_SHARE && self.shared.holds(now)) {
            return Clearance::Wait;
        }
        Clearance::Probe(due)
    }

    pub fn has_failing_topics(&self) -> bool {
        !self.topics.is_empty()
    }

    pub fn succeed(&mut self, key: PartitionKey) {
        self.partitions.remove(&key);
        // A topic that was not paused says nothing new of the store.
        if self.topics.remove(&key.topic).is_some_and(|pause| pause.until.is_some()) {
            self.topics.values_mut().for_each(|pause| pause.until = None);
        }
        self.shared = self.fresh;
    }

    /// For what says nothing of other partitions.
    pub fn fail_partition(&mut self, key: PartitionKey, now: Instant) {
        self.partitions.entry(key).or_insert(self.fresh).extend(now);
    }

    pub fn fail_topic(&mut self, key: PartitionKey, now: Instant) {
        self.fail_partition(key, now);
        let topic = self.topics.entry(key.topic).or_insert(self.fresh);
        topic.extend(now);
        if topic.failures >= FAILURES_TO_SHARE {
            self.shared.extend(now);
        }
    }

    /// Forgets all but the partitions that have something to upload.
    pub fn retain(&mut self, waiting: &HashSet<PartitionKey>) {
        let topics: HashSet<_> = waiting.iter().map(|key| key.topic).collect();
        self.partitions.retain(|key, _| waiting.contains(key));
        self.topics.retain(|topic, _| topics.contains(topic));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use uuid::Uuid;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const BACKOFF: Backoff = Backoff::new(SECOND, Duration::from_secs(30));

    fn key(topic: u128, index: i32) -> PartitionKey {
        PartitionKey { topic: TopicId(Uuid::from_u128(topic)), index }
    }

    #[test]
    fn topic_that_always_fails_delays_neither_a_sound_one_nor_one_that_failed_once() {
        let (mut pauses, now) = (Pauses::new(BACKOFF), Instant::now());
        (0..10).for_each(|index| pauses.fail_topic(key(1, index), now));
        assert_eq!(pauses.clearance(key(1, 10), now + SECOND), Clearance::Wait);
        assert_eq!(pauses.clearance(key(2, 0), now), Clearance::Free);
        pauses.fail_topic(key(2, 0), now);
        assert_eq!(pauses.clearance(key(2, 0), now + SECOND), Clearance::Probe(now + SECOND));
    }

    #[test]
    fn outage_costs_a_few_attempts_for_each_topic_and_a_success_ends_the_shared_pause() {
        let (mut pauses, mut now, mut attempts) = (Pauses::new(BACKOFF), Instant::now(), 0);
        let keys = Vec::from_iter((0..100).map(|topic| key(topic, 0)));
        for _ in 0..600 {
            now += SECOND;
            for &key in &keys {
                if pauses.clearance(key, now) != Clearance::Wait {
                    pauses.fail_topic(key, now);
                    attempts += 1;
                }
            }
        }
        assert!((300..=320).contains(&attempts), "{attempts}");
        pauses.succeed(keys[0]);
        assert_eq!(pauses.clearance(keys[99], now), Clearance::Free);
    }

    #[test]
    fn probe_that_succeeds_gives_every_failing_topic_one_free_try() {
        let (mut pauses, start) = (Pauses::new(BACKOFF), Instant::now());
        for topic in (0..5).cycle().take(5 * 10) {
            pauses.fail_topic(key(topic, 0), start);
        }
        let now = start + 30 * SECOND;
        pauses.succeed(key(9, 0));
        assert!(matches!(pauses.clearance(key(1, 0), now), Clearance::Probe(_)));
        pauses.succeed(key(0, 0));
        assert!((1..5).all(|topic| pauses.clearance(key(topic, 0), now) == Clearance::Free));

        // One that still fails is back at its long pause, and takes no other's try away.
        pauses.fail_topic(key(1, 0), now);
        assert_eq!(pauses.clearance(key(2, 0), now), Clearance::Free);
        pauses.succeed(key(2, 0));
        assert_eq!(pauses.clearance(key(1, 1), now + 10 * SECOND), Clearance::Wait);
    }
}
