//! Fetch sessions (KIP-227): what a client wants and what it has been told, so that requests and
//! responses need only name what has changed.
//!
//! A session belongs to its connection, and so to one shard. A client that reconnects is told that
//! its session is gone, and starts another.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use tailrace_engine::local::Bounds;
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::replica::Floor;
use tailrace_runtime::{Charge, MemoryPool};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::choice::Choice;
use super::encode::PartitionAnswer;
use crate::api::fields::{TOPIC_IDS_SINCE, known_epoch, topic_ref};
use crate::catalog::{Catalog, TopicRef};
use crate::fetch::{Answer, Fetched, Handling, SessionWatch, Wanted, floor, plan, record_bytes};
use crate::replication::tags;

/// Clients use one. More make room by closing the least recently used.
const SESSIONS_PER_CONNECTION: usize = 4;

/// A session is closed when it names this many more partitions than the broker has.
const MAX_UNKNOWN_PARTITIONS: usize = 256;

/// What a partition takes in a session: its entry, its hash and index, and its place in a watch.
const ENTRY_BYTES: usize = size_of::<((TopicRef, i32), Entry)>() + 48;
/// What it takes besides while a fetch looks at it, waits for it and answers for it.
const FETCHING_BYTES: usize = 320;

/// A session up to this size is not charged. `max.incremental.fetch.session.cache.slots` bounds those.
const FREE_SESSION_BYTES: usize = 16 << 10;

/// The longest name of a topic that a request may hold.
const MAX_NAME_BYTES: usize = 512;

const NEW_SESSION: i32 = 0;
const NO_SESSION: i32 = -1;

/// The sessions of one connection, least recently used first.
#[derive(Default)]
pub struct Sessions(Vec<Session>);

/// The partitions of one fetch. It outlives the fetch if it has a slot.
#[derive(Default)]
pub struct Session {
    id: i32,
    next_epoch: i32,
    uses_topic_ids: bool,
    /// Whether its last fetch was a follower's.
    is_follower: bool,
    slot: Option<OwnedSemaphorePermit>,
    charge: Option<Charge>,
    /// Of the topics' names, or a little more.
    name_bytes: usize,
    /// In the order in which they get room in a response.
    partitions: IndexMap<(TopicRef, i32), Entry>,
    choice: Choice,
}

struct Entry {
    believed_epoch: Option<LeaderEpoch>,
    wanted: Wanted,
    /// `None` until the client has been told, and after an error.
    told: Option<(Bounds, Floor)>,
    gave_records: bool,
}

impl Sessions {
    /// Takes out the session that `request` starts or goes on with, brought up to date. One that has no
    /// room in `pool` ends with this fetch. A follower's has no pool.
    pub fn open(
        &mut self,
        request: FetchRequest,
        version: i16,
        (slots, pool): (&Arc<Semaphore>, Option<&MemoryPool>),
        partition_count: usize,
    ) -> Result<Session, ResponseError> {
        let uses_topic_ids = version >= TOPIC_IDS_SINCE;
        let known = self.0.iter().position(|session| session.id == request.session_id);
        let mut session = if let NEW_SESSION | NO_SESSION = request.session_epoch {
            drop(known.map(|at| self.0.remove(at)));
            let slot = (request.session_epoch == NEW_SESSION)
                .then(|| slots.clone().try_acquire_owned().ok())
                .flatten();
            Session { uses_topic_ids, slot, ..Session::default() }
        } else {
            let at = known.ok_or(ResponseError::FetchSessionIdNotFound)?;
            if self.0[at].next_epoch != request.session_epoch {
                return Err(ResponseError::InvalidFetchSessionEpoch);
            }
            if self.0[at].uses_topic_ids != uses_topic_ids {
                return Err(ResponseError::FetchSessionTopicIdError);
            }
            self.0.remove(at)
        };
        session.update(request, version);
        if session.partitions.len() > partition_count + MAX_UNKNOWN_PARTITIONS
            || pool.is_some_and(|pool| session.slot.is_some() && !session.find_room(pool))
        {
            session.slot = None;
        }
        Ok(session)
    }

    /// Puts a session back for the next fetch. Returns its id, or 0 if it has ended.
    pub fn keep(&mut self, mut session: Session) -> i32 {
        if session.slot.is_none() || session.partitions.is_empty() {
            return 0;
        }
        while session.id == 0 || self.0.iter().any(|other| other.id == session.id) {
            session.id = fastrand::i32(1..);
        }
        session.choice.end();
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        if self.0.len() == SESSIONS_PER_CONNECTION {
            self.0.remove(0);
        }
        self.0.push_mut(session).id
    }
}

impl Session {
    /// Whether the client has yet to be told of it.
    pub fn is_new(&self) -> bool {
        self.id == 0
    }

    fn size_bytes(&self) -> usize {
        self.partitions.capacity() * ENTRY_BYTES + self.name_bytes
    }

    fn find_room(&mut self, pool: &MemoryPool) -> bool {
        // Only a session that is kept leaves watches behind, and any of its partitions may fall quiet.
        let size_bytes = self.size_bytes() + self.partitions.len() * SessionWatch::PARTITION_BYTES;
        match &mut self.charge {
            None if size_bytes <= FREE_SESSION_BYTES => true,
            None => {
                self.charge = pool.try_charge(size_bytes);
                self.charge.is_some()
            }
            Some(charge) => charge.try_resize(size_bytes),
        }
    }

    /// What a fetch of it takes that the pool of sessions does not count.
    pub fn fetch_bytes(&self) -> usize {
        let own_bytes = if self.slot.is_some() { 0 } else { self.size_bytes() };
        own_bytes + self.partitions.len() * FETCHING_BYTES
    }

    fn update(&mut self, request: FetchRequest, version: i16) {
        if self.is_new() {
            self.partitions
                .reserve_exact(request.topics.iter().map(|it| it.partitions.len()).sum());
        }
        for topic in &request.topics {
            let count_before = self.partitions.len();
            let named = topic_ref(&topic.topic, topic.topic_id, version);
            for partition in &topic.partitions {
                let believed_epoch = known_epoch(partition.current_leader_epoch);
                let wanted = Wanted {
                    offset: Offset(partition.fetch_offset),
                    max_bytes: partition.partition_max_bytes.try_into().unwrap_or(0),
                    last_epoch: known_epoch(partition.last_fetched_epoch),
                    log_start: Offset(partition.log_start_offset),
                    compacted: tags::compacted(&partition.unknown_tagged_fields),
                    handling: Handling::Plain,
                    slot: 0,
                };
                let new = Entry { believed_epoch, wanted, told: None, gave_records: false };
                match self.partitions.insert_full((named.clone(), partition.partition), new) {
                    (at, Some(known)) => {
                        // A follower forgets its floor with its leader's epoch.
                        let has_forgotten =
                            self.is_follower && known.believed_epoch != believed_epoch;
                        let told = known.told.filter(|_| !has_forgotten);
                        self.partitions[at] = Entry { believed_epoch, wanted, told, ..known };
                        self.choice.make_due(at);
                    }
                    (_, None) => self.choice.reset(),
                }
            }
            if self.partitions.len() > count_before {
                self.name_bytes += topic.topic.len();
            }
        }
        if self.id != 0 && !request.forgotten_topics_data.is_empty() {
            let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
                let named = topic_ref(&topic.topic, topic.topic_id, version);
                topic.partitions.iter().map(move |&index| (named.clone(), index))
            });
            let forgotten: std::collections::HashSet<_> = forgotten.collect();
            self.partitions.retain(|key, _| !forgotten.contains(key));
            self.name_bytes = self.name_bytes.min(self.partitions.len() * MAX_NAME_BYTES);
            self.choice.reset();
        }
    }

    /// Begins a fetch. With `may_skip`, it may pass over the quiet partitions, and then has a watch.
    pub fn begin(
        &mut self,
        home: (usize, &Rc<Catalog>),
        (may_skip, is_follower): (bool, bool),
        now: Instant,
    ) -> Option<Arc<SessionWatch>> {
        // The two kinds of reader watch for different things.
        if std::mem::replace(&mut self.is_follower, is_follower) != is_follower {
            self.choice.reset();
        }
        if !may_skip || self.partitions.is_empty() {
            self.choice.reset();
            return None;
        }
        self.choice.watch((self.partitions.len(), is_follower), home, now)
    }

    /// Takes back what this fetch has chosen, and has it choose every partition, with no watch.
    pub fn stop_skipping(&mut self) {
        self.choice.reset();
    }

    /// Takes into the fetch each partition that is not quiet and not in it yet. `take` gets it with
    /// the leader epoch that the client believes in. With `is_prompted`, a high watermark that it has
    /// not been told is news.
    pub fn choose<'a>(
        &'a mut self,
        is_prompted: bool,
        mut take: impl FnMut(&'a TopicRef, i32, Option<LeaderEpoch>, Wanted),
    ) {
        for &slot in self.choice.choose(self.partitions.len()) {
            let Some(((topic, index), entry)) = self.partitions.get_index(slot) else { continue };
            let handling = match entry.told {
                // Without a slot it forgets what it was told, and would never wait.
                _ if !is_prompted || self.slot.is_none() => Handling::Plain,
                told => Handling::Knows(told.map_or(Offset(0), |(it, _)| it.high_watermark)),
            };
            take(topic, *index, entry.believed_epoch, Wanted { slot, handling, ..entry.wanted });
        }
    }

    /// The topic of each chosen partition.
    pub fn chosen_topics(&self) -> impl Iterator<Item = &TopicRef> {
        self.choice.chosen().iter().filter_map(|&at| Some(&self.partitions.get_index(at)?.0.0))
    }

    /// Takes one answer for each chosen partition, and keeps those that the client needs to hear.
    pub fn report(&mut self, answers: Vec<Answer>) -> Vec<PartitionAnswer> {
        let (mut news, mut is_any_left) = (Vec::new(), false);
        for (item, answer) in answers.into_iter().enumerate() {
            let at = self.choice.chosen()[item];
            let Some(((topic, index), entry)) = self.partitions.get_index_mut(at) else { continue };
            let (plan, size_bytes) = (plan(&answer), record_bytes(&answer));
            let end = |it: Bounds| if self.is_follower { it.end } else { it.high_watermark };
            if plan.is_some_and(|it| entry.wanted.offset >= end(it.bounds)) {
                self.choice.note_caught_up(at);
            }
            entry.gave_records = size_bytes > 0;
            // A new order costs a look at every partition, so a follower's waits until one gets nothing.
            is_any_left |= plan.is_none_or(|it| it.available_bytes > size_bytes as u64)
                && !(self.is_follower && entry.gave_records);
            let bounds = match answer {
                Ok(Fetched::Cold(bounds, _)) => Some(bounds),
                _ => plan.map(|it| it.bounds),
            };
            // A consumer is not told where the log ends, or where its local part starts.
            let bounds =
                bounds.map(|it| Bounds { start: it.earliest, end: it.high_watermark, ..it });
            let told = bounds.map(|it| (it, floor(&answer)));
            if std::mem::replace(&mut entry.told, told) != told
                || told.is_none()
                || entry.gave_records
            {
                news.push(PartitionAnswer { topic: topic.clone(), index: *index, answer });
            }
        }
        // Those that had room go to the back, so that partitions take turns when there is too little.
        if self.slot.is_some()
            && is_any_left
            && !self.partitions.values().is_sorted_by_key(|entry| entry.gave_records)
        {
            self.partitions.sort_by_key(|_, entry| entry.gave_records);
            self.choice.reset();
        }
        news
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

    use super::*;

    #[test]
    fn session_is_kept_only_if_its_watches_have_room_too() {
        const COUNT: usize = 1000;
        let is_kept = |bytes_each: usize| {
            let partitions =
                (0..COUNT as i32).map(|it| FetchPartition::default().with_partition(it));
            let topic = FetchTopic::default().with_partitions(partitions.collect());
            let request = FetchRequest::default().with_session_epoch(0).with_topics(vec![topic]);
            let (slots, pool) = (Arc::new(Semaphore::new(1)), MemoryPool::new(COUNT * bytes_each));
            let mut sessions = Sessions::default();
            let session = sessions.open(request, 12, (&slots, Some(&pool)), COUNT).unwrap();
            sessions.keep(session) != 0
        };
        assert!(is_kept(ENTRY_BYTES + SessionWatch::PARTITION_BYTES));
        assert!(!is_kept(ENTRY_BYTES + SessionWatch::PARTITION_BYTES - 1));
    }
}
