//! Which partition uploads next. They go round, a segment each. It has no clock and does no I/O.

use std::collections::{HashMap, HashSet, VecDeque};

use tailrace_metadata::PartitionKey;
use tailrace_runtime::Backoff;
use tokio::time::Instant;

use super::error::UploadError;
use super::local::LedPartition;
use super::pauses::{Clearance, Pauses};

pub struct UploadQueue {
    /// None of them is uploading.
    waiting: VecDeque<LedPartition>,
    uploading: HashSet<PartitionKey>,
    /// The one upload of a topic that is failing.
    probe: Option<PartitionKey>,
    pauses: Pauses,
}

impl UploadQueue {
    pub fn new(backoff: Backoff) -> UploadQueue {
        let pauses = Pauses::new(backoff);
        UploadQueue { waiting: VecDeque::new(), uploading: HashSet::new(), probe: None, pauses }
    }

    pub fn is_uploading(&self, key: PartitionKey) -> bool {
        self.uploading.contains(&key)
    }

    pub fn is_probe(&self, key: PartitionKey) -> bool {
        self.probe == Some(key)
    }

    /// Takes all the partitions that have something to upload. Those that were waiting keep their order.
    pub fn refill(&mut self, mut due: Vec<LedPartition>) {
        let places: HashMap<_, _> = self.waiting.iter().map(|it| it.key).zip(0..).collect();
        self.pauses.retain(&due.iter().map(|it| it.key).collect());
        due.retain(|it| !self.is_uploading(it.key));
        due.sort_by_key(|it| places.get(&it.key).copied().unwrap_or(usize::MAX));
        self.waiting = due.into();
    }

    /// The next to upload, which counts as uploading until it is settled.
    pub fn start(&mut self, now: Instant) -> Option<LedPartition> {
        let clearances = || self.waiting.iter().map(|it| self.pauses.clearance(it.key, now));
        let may_probe = self.probe.is_none() && self.pauses.has_failing_topics();
        let probes = clearances().enumerate().filter_map(|(at, clearance)| match clearance {
            Clearance::Probe(due) => Some((due, at)),
            Clearance::Free | Clearance::Wait => None,
        });
        let probe = may_probe.then(|| probes.min()).flatten().map(|(_, at)| at);
        let at = probe.or_else(|| clearances().position(|it| it == Clearance::Free))?;
        let partition = self.waiting.remove(at)?;
        assert!(self.uploading.insert(partition.key), "{:?} uploads twice", partition.key);
        self.probe = self.probe.or(probe.map(|_| partition.key));
        Some(partition)
    }

    /// `outcome` says whether there was a segment to upload.
    pub fn settle(
        &mut self,
        partition: LedPartition,
        outcome: &Result<bool, UploadError>,
        now: Instant,
    ) {
        let key = partition.key;
        assert!(self.uploading.remove(&key), "{key:?} was not uploading");
        self.probe.take_if(|probe| *probe == key);
        match outcome {
            Ok(true) => {
                self.pauses.succeed(key);
                self.waiting.push_back(partition);
            }
            Ok(false) | Err(UploadError::Overtaken) => {}
            Err(UploadError::Log(_)) => self.pauses.fail_partition(key, now),
            Err(UploadError::Shared(_)) => self.pauses.fail_topic(key, now),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Duration;

    use tailrace_engine::LeaderEpoch;
    use tailrace_metadata::TopicId;
    use uuid::Uuid;

    use super::*;
    use crate::LedTopic;

    const SECOND: Duration = Duration::from_secs(1);

    /// One partition of each of these topics.
    fn due(topics: &[u128]) -> Vec<LedPartition> {
        let partition = |&topic| LedPartition {
            key: PartitionKey { topic: TopicId(Uuid::from_u128(topic)), index: 0 },
            epoch: LeaderEpoch(0),
            shard: 0,
            topic: Arc::new(LedTopic { name: String::new(), retention: None, awaits_upload: true }),
        };
        topics.iter().map(partition).collect()
    }

    fn start_all(queue: &mut UploadQueue, now: Instant) -> Vec<u128> {
        std::iter::from_fn(|| queue.start(now)).map(|it| it.key.topic.0.as_u128()).collect()
    }

    #[test]
    fn partitions_keep_their_order_across_looks_and_none_uploads_twice_at_once() {
        let (mut queue, now) = (UploadQueue::new(Backoff::new(SECOND, SECOND)), Instant::now());
        queue.refill(due(&[1, 2, 3]));
        let first = queue.start(now).unwrap();
        queue.settle(first, &Ok(true), now);
        queue.start(now).unwrap();
        queue.refill(due(&[4, 1, 2, 3]));
        assert_eq!(start_all(&mut queue, now), [3, 1, 4]);
    }

    #[test]
    fn failing_topics_have_one_upload_between_them() {
        let (mut queue, now) = (UploadQueue::new(Backoff::new(SECOND, SECOND)), Instant::now());
        queue.refill(due(&[1, 2]));
        while let Some(partition) = queue.start(now) {
            queue.settle(partition, &Err(UploadError::Shared("down".into())), now);
        }
        queue.refill(due(&[1, 2, 3]));
        assert_eq!(start_all(&mut queue, now + SECOND), [1, 3]);
        assert!(queue.is_probe(due(&[1])[0].key));
    }
}
