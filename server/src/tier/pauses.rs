//! Which partitions may upload after failures. It has no clock and does no I/O.
//!
//! A failure counts against its own topic, since one topic's keys may be refused while the store is
//! well. Topics that are failing take turns at a single upload, so they neither crowd out the others
//! nor flood a store that is down. Once one of them gets through, each of the rest has a free turn.

use std::collections::{HashMap, HashSet};

use tailrace_config::RemoteConfig;
use tailrace_metadata::{PartitionKey, TopicId};
use tokio::time::Instant;

use super::backoff::Backoff;

/// Topics that have failed this often in a row also share one pause. That bounds the attempts, and so
/// the garbage, of an outage, however many topics there are.
const FAILURES_TO_SHARE: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Free,
    /// Its topic is failing, and has been due for another try since then.
    Probe(Instant),
    Wait,
}

#[derive(Default)]
struct Pause {
    backoff: Backoff,
    /// `None` for a topic that has a free turn, which lasts until it next fails.
    until: Option<Instant>,
    failures: u32,
}

#[derive(Default)]
pub struct Pauses {
    partitions: HashMap<PartitionKey, Pause>,
    topics: HashMap<TopicId, Pause>,
    shared: Pause,
}

impl Pause {
    fn extend(&mut self, config: &RemoteConfig, now: Instant) {
        self.until = Some(now + self.backoff.fail(config));
        self.failures = self.failures.saturating_add(1);
    }

    fn holds(&self, now: Instant) -> bool {
        self.until.is_some_and(|until| until > now)
    }
}

impl Pauses {
    pub fn turn(&self, key: PartitionKey, now: Instant) -> Turn {
        if self.partitions.get(&key).is_some_and(|pause| pause.holds(now)) {
            return Turn::Wait;
        }
        let Some(topic) = self.topics.get(&key.topic) else { return Turn::Free };
        let Some(due) = topic.until else { return Turn::Free };
        if topic.holds(now) || (topic.failures >= FAILURES_TO_SHARE && self.shared.holds(now)) {
            return Turn::Wait;
        }
        Turn::Probe(due)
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
        self.shared = Pause::default();
    }

    /// For what says nothing of other partitions.
    pub fn fail_partition(&mut self, key: PartitionKey, config: &RemoteConfig, now: Instant) {
        self.partitions.entry(key).or_default().extend(config, now);
    }

    pub fn fail_topic(&mut self, key: PartitionKey, config: &RemoteConfig, now: Instant) {
        self.fail_partition(key, config, now);
        let topic = self.topics.entry(key.topic).or_default();
        topic.extend(config, now);
        if topic.failures >= FAILURES_TO_SHARE {
            self.shared.extend(config, now);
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

    use tailrace_config::StoreConfig;
    use uuid::Uuid;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn config() -> RemoteConfig {
        RemoteConfig {
            store: StoreConfig::Directory("/store".into()),
            timeout: SECOND,
            task_interval: SECOND,
            backoff: SECOND,
            max_backoff: 30 * SECOND,
        }
    }

    fn key(topic: u128, index: i32) -> PartitionKey {
        PartitionKey { topic: TopicId(Uuid::from_u128(topic)), index }
    }

    #[test]
    fn topic_that_always_fails_delays_neither_a_sound_one_nor_one_that_failed_once() {
        let (mut pauses, now) = (Pauses::default(), Instant::now());
        (0..10).for_each(|index| pauses.fail_topic(key(1, index), &config(), now));
        assert_eq!(pauses.turn(key(1, 10), now + SECOND), Turn::Wait);
        assert_eq!(pauses.turn(key(2, 0), now), Turn::Free);
        pauses.fail_topic(key(2, 0), &config(), now);
        assert_eq!(pauses.turn(key(2, 0), now + SECOND), Turn::Probe(now + SECOND));
    }

    #[test]
    fn outage_costs_a_few_attempts_for_each_topic_and_a_success_ends_the_shared_pause() {
        let (mut pauses, mut now, mut attempts) = (Pauses::default(), Instant::now(), 0);
        let keys = Vec::from_iter((0..100).map(|topic| key(topic, 0)));
        for _ in 0..600 {
            now += SECOND;
            for &key in &keys {
                if pauses.turn(key, now) != Turn::Wait {
                    pauses.fail_topic(key, &config(), now);
                    attempts += 1;
                }
            }
        }
        assert!((300..=320).contains(&attempts), "{attempts}");
        pauses.succeed(keys[0]);
        assert_eq!(pauses.turn(keys[99], now), Turn::Free);
    }

    #[test]
    fn probe_that_succeeds_gives_every_failing_topic_one_free_turn() {
        let (mut pauses, start) = (Pauses::default(), Instant::now());
        for topic in (0..5).cycle().take(5 * 10) {
            pauses.fail_topic(key(topic, 0), &config(), start);
        }
        let now = start + 30 * SECOND;
        pauses.succeed(key(9, 0));
        assert!(matches!(pauses.turn(key(1, 0), now), Turn::Probe(_)));
        pauses.succeed(key(0, 0));
        assert!((1..5).all(|topic| pauses.turn(key(topic, 0), now) == Turn::Free));

        // One that still fails is back at its long pause, and takes no other's turn away.
        pauses.fail_topic(key(1, 0), &config(), now);
        assert_eq!(pauses.turn(key(2, 0), now), Turn::Free);
        pauses.succeed(key(2, 0));
        assert_eq!(pauses.turn(key(1, 1), now + 10 * SECOND), Turn::Wait);
    }
}
