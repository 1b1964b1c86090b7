//! One connection to a broker of the source, with one fetch in flight for some of a shard's copiers.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::OffsetOutOfRange;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tailrace_metadata::replica::Position;
use tailrace_metadata::{PartitionKey, TopicId};
use tailrace_protocol::client::{ClientError, Connection};
use tailrace_runtime::Backoff;
use tokio::sync::Notify;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{Instant, sleep, timeout_at};

use super::copier::Copier;
use crate::link::session::Session;
use crate::link::source::{Address, Asked, EARLIEST, explain, offsets_request};
use crate::replication::FetchSession;
use crate::shard::Shard;

/// The first version that finds where two logs part, which Kafka 2.8 has, and the first with topic ids.
const OLDEST_VERSION: i16 = 12;
const TOPIC_IDS_SINCE: i16 = 13;

/// How long a fetch waits for records. The second is for when a copier will soon have something to ask.
const MAX_WAIT: (Duration, Duration) = (Duration::from_millis(500), Duration::from_millis(20));

/// How long the next fetch waits for the writes of the last. Those that take longer sit it out.
const SLOW_AFTER: Duration = Duration::from_millis(50);

const PAUSES: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));

/// What a feed's copiers have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    pub link: u64,
    /// Tells the link's session from its earlier ones.
    pub session: usize,
    pub leader: Address,
    /// Whether they are far behind, and so are held to the link's rate.
    pub is_history: bool,
}

pub struct Feed {
    shard: Rc<Shard>,
    route: Route,
    session: Arc<Session>,
    copiers: RefCell<HashMap<PartitionKey, Rc<Copier>>>,
    /// Those that may have something else to ask than they last did.
    due: RefCell<BTreeSet<PartitionKey>>,
    changed: Notify,
    /// The most that it fetches at once.
    pub response_bytes: Cell<usize>,
    /// How many answers are being written, and the size of the responses that they keep in memory.
    writing: Cell<usize>,
    held_bytes: Cell<usize>,
    /// When the last fetch that was answered was sent.
    pub answered_at: Cell<Option<Instant>>,
    pub problem: RefCell<Option<String>>,
    task: Cell<Option<AbortHandle>>,
}

/// The source's names and ids of the topics that a connection has asked for, with their ids here.
#[derive(Default)]
struct Names {
    there: HashMap<TopicId, (String, TopicId)>,
    by_name: HashMap<String, TopicId>,
    by_id: HashMap<TopicId, TopicId>,
}

impl Feed {
    pub fn start(shard: &Rc<Shard>, route: Route, session: Arc<Session>) -> Rc<Feed> {
        let (copiers, due, changed, response_bytes, writing, held_bytes) = Default::default();
        let (answered_at, problem, task) = Default::default();
        let feed = Rc::new(Feed {
            shard: shard.clone(),
            route,
            session,
            copiers,
            due,
            changed,
            response_bytes,
            writing,
            held_bytes,
            answered_at,
            problem,
            task,
        });
        feed.task.set(Some(spawn_local(feed.clone().run()).abort_handle()));
        feed
    }

    /// Writes that have begun go on.
    pub fn stop(&self) {
        self.task.take().inspect(AbortHandle::abort);
    }

    pub fn is_empty(&self) -> bool {
        self.copiers.borrow().is_empty()
    }

    /// For one that it has already, this is a second look at what it has to ask.
    pub fn add(&self, copier: &Rc<Copier>) {
        let known = self.copiers.borrow_mut().insert(copier.place.key, copier.clone());
        let is_new = known.is_none_or(|it| !Rc::ptr_eq(&it, copier));
        if is_new {
            copier.recheck();
        }
        if copier.take_news() || is_new {
            self.make_due(copier.place.key);
        }
    }

    pub fn remove(&self, key: PartitionKey) {
        self.copiers.borrow_mut().remove(&key);
        self.make_due(key);
    }

    fn make_due(&self, key: PartitionKey) {
        self.due.borrow_mut().insert(key);
        self.changed.notify_one();
    }

    async fn run(self: Rc<Self>) {
        let mut backoff = PAUSES;
        loop {
            let answered_at = self.answered_at.get();
            let Err(why) = self.serve().await;
            let failed_at = Instant::now();
            if self.answered_at.get() != answered_at {
                backoff.reset();
            }
            self.problem.replace(Some(why));
            // It goes on only with a newer layout, which shows if a topic has been made anew meanwhile.
            while self.session.layout().is_none_or(|it| it.asked_at < failed_at) {
                self.session.doubt_layout();
                sleep(backoff.fail()).await;
            }
        }
    }

    /// One connection's life.
    async fn serve(self: &Rc<Self>) -> Asked<std::convert::Infallible> {
        let blame = |error: ClientError| explain(&self.route.leader, &error);
        let mut connection = self.session.source.connect(&self.route.leader).await?;
        let version = connection.versions::<FetchRequest>().map_err(blame)?.max;
        if version < OLDEST_VERSION {
            return Err("a link needs Kafka 2.8 or later".to_owned());
        }
        let (mut fetches, mut names) = (FetchSession::default(), Names::default());
        self.copiers.borrow().values().for_each(|it| it.recheck());
        self.due.borrow_mut().extend(self.copiers.borrow().keys());
        loop {
            let max_bytes = self.await_room().await;
            for key in self.due.take() {
                let copier = self.copiers.borrow().get(&key).cloned();
                copier.iter().for_each(|it| names.note(it));
                fetches.want(key, copier.and_then(|it| it.position()));
            }
            if fetches.is_empty() {
                self.changed.notified().await;
                continue;
            }
            let max_wait = if self.writing.get() > 0 { MAX_WAIT.1 } else { MAX_WAIT.0 };
            let mut request = fetches.request(max_bytes as i32).with_max_bytes(max_bytes as i32);
            (request.max_wait_ms, request.min_bytes) = (max_wait.as_millis() as i32, 1);
            names.translate(&mut request);
            let asked_at = Instant::now();
            let response = connection.call_version(&request, version).await.map_err(blame)?;
            fetches
                .take_in(&response)
                .map_err(|code| format!("the source answers a fetch with {code}"))?;
            self.answered_at.set(Some(asked_at));
            self.problem.take();
            let answers = self.match_up(response, &fetches, (&names, version));
            let starts = self.starts(&mut connection, &answers).await.map_err(blame)?;
            self.write(answers, &starts).await;
        }
    }

    /// Returns how much the next fetch may take, once the rate and the memory allow one.
    async fn await_room(&self) -> usize {
        loop {
            let most_bytes = self.response_bytes.get().max(1);
            let allowance =
                self.rate().map_or(Ok(most_bytes), |it| self.session.throttle.allowance(it));
            match allowance {
                _ if self.held_bytes.get() > most_bytes => self.changed.notified().await,
                Ok(allowed_bytes) => return allowed_bytes.min(most_bytes),
                // The rate may change meanwhile.
                Err(wait) => sleep(wait.min(MAX_WAIT.0)).await,
            }
        }
    }

    fn rate(&self) -> Option<u64> {
        self.route
            .is_history
            .then(|| Some(self.shard.catalog().image.link(self.route.link)?.rate))?
    }

    /// The answers that are still wanted, each with its copier and what that asked.
    fn match_up(
        &self,
        response: FetchResponse,
        fetches: &FetchSession,
        (names, version): (&Names, i16),
    ) -> Vec<(Rc<Copier>, Position, PartitionData)> {
        let (mut answers, mut size_bytes) = (Vec::new(), 0);
        for topic in response.responses {
            let id = match version {
                ..TOPIC_IDS_SINCE => names.by_name.get(topic.topic.as_str()),
                _ => names.by_id.get(&TopicId(topic.topic_id)),
            };
            for data in topic.partitions {
                size_bytes += data.records.as_ref().map_or(0, |it| it.len());
                let Some(key) =
                    id.map(|&topic| PartitionKey { topic, index: data.partition_index })
                else {
                    continue;
                };
                let copier = self.copiers.borrow().get(&key).cloned();
                self.due.borrow_mut().insert(key);
                let asked = copier.zip(fetches.asked(key));
                answers.extend(
                    asked
                        .filter(|(it, asked)| it.is_at(*asked))
                        .map(|(it, asked)| (it, asked, data)),
                );
            }
        }
        self.rate().inspect(|&rate| self.session.throttle.charge(rate, size_bytes));
        answers
    }

    /// Where the source's partitions start, of those that it finds out of range. Kafka does not say.
    async fn starts(
        &self,
        connection: &mut Connection,
        answers: &[(Rc<Copier>, Position, PartitionData)],
    ) -> Result<HashMap<(String, i32), i64>, ClientError> {
        let astray = answers.iter().filter(|it| it.2.error_code == OffsetOutOfRange.code());
        let asked = Vec::from_iter(
            astray.map(|(it, asked, _)| (&*it.name, it.place.key.index, asked.leader_epoch)),
        );
        let mut starts = HashMap::new();
        if !asked.is_empty() {
            for topic in connection.call(&offsets_request(&asked, EARLIEST)).await?.topics {
                let listed = topic.partitions.iter().filter(|it| it.error_code == 0);
                starts.extend(
                    listed.map(|it| ((topic.name.to_string(), it.partition_index), it.offset)),
                );
            }
        }
        Ok(starts)
    }

    /// Each answer is dealt with in a task of its own, so that a slow one holds up no other.
    async fn write(
        self: &Rc<Self>,
        answers: Vec<(Rc<Copier>, Position, PartitionData)>,
        starts: &HashMap<(String, i32), i64>,
    ) {
        let size_bytes: usize =
            answers.iter().flat_map(|it| &it.2.records).map(|it| it.len()).sum();
        let held = Rc::new(Held(self.clone(), size_bytes));
        self.held_bytes.update(|it| it + size_bytes);
        let mut tasks = Vec::new();
        for (copier, asked, mut data) in answers {
            if data.error_code == OffsetOutOfRange.code() {
                let start = starts.get(&(copier.name.clone(), copier.place.key.index));
                data.log_start_offset = start.copied().unwrap_or(-1);
            }
            let Some(work) = copier.begin(asked, data, (&self.session, self.route.is_history))
            else {
                continue;
            };
            let held = held.clone();
            self.writing.update(|it| it + 1);
            tasks.push(spawn_local(async move {
                work.await;
                held.0.writing.update(|it| it - 1);
                held.0.make_due(copier.place.key);
            }));
        }
        drop(held);
        let deadline = Instant::now() + SLOW_AFTER;
        for task in tasks {
            let _ = timeout_at(deadline, task).await;
        }
    }
}

/// Counts a response against its feed until the last of its answers has been written.
struct Held(Rc<Feed>, usize);

impl Drop for Held {
    fn drop(&mut self) {
        self.0.held_bytes.update(|it| it - self.1);
        self.0.changed.notify_one();
    }
}

impl Names {
    fn note(&mut self, copier: &Copier) {
        let own = copier.place.key.topic;
        self.there.entry(own).or_insert_with(|| {
            self.by_name.insert(copier.name.clone(), own);
            self.by_id.insert(copier.source, own);
            (copier.name.clone(), copier.source)
        });
    }

    /// Makes a follower's request for topics here a consumer's for those of the source.
    fn translate(&self, request: &mut FetchRequest) {
        let there = |id| {
            let (name, id) = &self.there[&TopicId(id)];
            (kafka_protocol::messages::TopicName(name.clone().into()), id.0)
        };
        for topic in &mut request.topics {
            (topic.topic, topic.topic_id) = there(topic.topic_id);
        }
        for topic in &mut request.forgotten_topics_data {
            (topic.topic, topic.topic_id) = there(topic.topic_id);
        }
    }
}
