//! The task behind a feed: it keeps a connection to the leader, and one fetch in flight on it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use kafka_protocol::messages::fetch_request::ReplicaState;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{BrokerId, FetchRequest, FetchResponse};
use rustc_hash::FxHashMap;
use tailrace_config::keys::FOLLOWER_REPLICATION_THROTTLED_RATE as THROTTLED_RATE;
use tailrace_engine::Offset;
use tailrace_engine::batch::ValidBatch;
use tailrace_metadata::replica::{FetchClass, Origin, Position, Reaction};
use tailrace_metadata::{NodeId, PartitionKey, TopicId};
use tailrace_protocol::client::Connection;
use tailrace_tiering::Remote;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout_at};

use super::choice::{BUSY_RECHECK, Choice};
use super::copy::{self, Setback};
use super::disks::Disks;
use super::feed::{Feed, Member, Retry};
use super::session::Session;
use crate::catalog::CurrentCatalog;
use crate::replica::Replica;
use crate::replication::shared::Replication;

/// The first version that carries the follower's broker epoch.
const FETCH_VERSION: i16 = 15;

/// A fetch that is still waiting this long after its feed has changed is given up with its connection,
/// so that a new member does not keep producers waiting for the rest of `replica.fetch.wait.max.ms`.
const GIVE_UP_AFTER: Duration = Duration::from_millis(20);

/// A follower whose leader's answer is this late sends its consumers there.
const OUT_OF_TOUCH_AFTER: Duration = Duration::from_secs(1);

/// What a partition takes in a response, apart from its records.
const ANSWER_BYTES: usize = 64;

type Failure = Box<dyn std::error::Error>;

/// One shard's feeds.
pub struct Feeds {
    feeds: RefCell<FxHashMap<(NodeId, FetchClass), Rc<Feed>>>,
    replication: Arc<Replication>,
    catalog: CurrentCatalog,
    remote: Arc<Remote>,
    disks: Disks,
}

impl Feeds {
    /// `budget_bytes` is for what they have all fetched and not yet written.
    pub fn new(
        replication: Arc<Replication>,
        catalog: CurrentCatalog,
        remote: Arc<Remote>,
        budget_bytes: usize,
    ) -> Feeds {
        Feeds {
            feeds: RefCell::default(),
            replication,
            catalog,
            remote,
            disks: Disks::new(budget_bytes),
        }
    }

    /// Takes a replica out of the feed of its origin `before`, and puts it in that of its present one.
    pub fn move_follower(
        self: &Rc<Self>,
        key: PartitionKey,
        replica: &Rc<Replica>,
        before: Option<Origin>,
    ) {
        let (now, mut feeds) = (replica.origin(), self.feeds.borrow_mut());
        if now == before {
            return;
        }
        if let Some(feed) = before.and_then(|it| feeds.get(&(it.leader, it.class))) {
            feed.members.borrow_mut().swap_remove(&key);
            feed.make_due(key);
            if feed.members.borrow().is_empty() {
                feed.changed.notify_one();
            }
        }
        let Some(Origin { leader, class, .. }) = now else { return };
        let feed = feeds.entry((leader, class)).or_insert_with(|| {
            let (members, due, task) = Default::default();
            let (changed, answered_at) = (Notify::new(), Instant::now().into());
            let feed = Rc::new(Feed { leader, class, members, due, changed, answered_at, task });
            let fetcher = Fetcher { all: self.clone(), feed: feed.clone() };
            feed.task.set(Some(spawn_local(fetcher.run()).abort_handle()));
            feed
        });
        let member = Member {
            replica: replica.clone(),
            retry: Retry::new(self.replication.config.max_backoff),
            is_cutting: false.into(),
        };
        self.disks.add(replica.dir);
        feed.members.borrow_mut().insert(key, Rc::new(member));
        feed.make_due(key);
        feed.changed.notify_one();
    }

    /// Whether that leader's answers keep coming.
    pub fn is_in_touch(&self, origin: Origin) -> bool {
        let limit = self.replication.config.fetch_wait + OUT_OF_TOUCH_AFTER;
        let feeds = self.feeds.borrow();
        feeds
            .get(&(origin.leader, origin.class))
            .is_some_and(|it| it.answered_at.get().elapsed() < limit)
    }

    pub fn stop(&self) {
        self.feeds
            .take()
            .into_values()
            .filter_map(|feed| feed.task.take())
            .for_each(|it| it.abort());
    }
}

struct Fetcher {
    all: Rc<Feeds>,
    feed: Rc<Feed>,
}

impl Fetcher {
    async fn run(self) {
        let (feed, retry) = (&self.feed, Retry::new(self.all.replication.config.max_backoff));
        while !feed.members.borrow().is_empty() {
            let Err(failure) = self.serve(&retry).await else { continue };
            if retry.fail() {
                tracing::warn!("cannot fetch from broker {}: {failure}", feed.leader);
            }
            if let Some(until) = retry.until(Instant::now()) {
                let _ = timeout_at(until, feed.changed.notified()).await;
            }
        }
        self.all.feeds.borrow_mut().remove(&(feed.leader, feed.class));
    }

    /// One connection's life.
    async fn serve(&self, retry: &Retry) -> Result<(), Failure> {
        let (feed, mut session) = (&self.feed, Session::default());
        let emptied = async {
            while !feed.members.borrow().is_empty() {
                feed.changed.notified().await;
            }
        };
        let mut connection = tokio::select! {
            connection = self.connect() => connection?,
            () = emptied => return Ok(()),
        };
        let mut choice = Choice::new(feed);
        while !feed.members.borrow().is_empty() {
            feed.changed.notified().now_or_never();
            let request = match self.next_request(&mut session, &mut choice) {
                Ok(request) => request,
                Err(until) => {
                    let _ = timeout_at(until, feed.changed.notified()).await;
                    continue;
                }
            };
            let given_up = feed.changed.notified().then(|()| sleep(GIVE_UP_AFTER));
            let response = tokio::select! {
                biased;
                response = connection.call_version(&request, FETCH_VERSION) => response?,
                () = given_up => break,
            };
            session.take_in(&response)?;
            retry.succeed();
            feed.answered_at.set(Instant::now());
            self.copy(&session, response).await;
        }
        Ok(())
    }

    async fn connect(&self) -> Result<Connection, Failure> {
        let (shared, catalog) = (&self.all.replication, self.all.catalog.get());
        let name = format!("broker-{}-fetcher", shared.node);
        let mut connection = shared.dial(&catalog.image, self.feed.leader, &name).await?;
        connection.set_timeout(shared.config.socket_timeout + shared.config.fetch_wait);
        Ok(connection)
    }

    /// The next fetch, or when to try again.
    fn next_request(
        &self,
        session: &mut Session,
        choice: &mut Choice,
    ) -> Result<FetchRequest, Instant> {
        let (shared, catalog, now) =
            (&self.all.replication, self.all.catalog.get(), Instant::now());
        let epoch = catalog.own_epoch.ok_or(now + BUSY_RECHECK)?;
        let mut wake = now + shared.config.fetch_wait;
        let share_bytes = self.all.disks.response_bytes(self.all.feeds.borrow().len());
        let mut max_bytes = shared.config.response_max_bytes.min(share_bytes);
        if let Some(rate) = self.throttle() {
            let allowance = shared.follower_throttle.allowance(rate);
            max_bytes = max_bytes.min(allowance.map_err(|wait| wake.min(now + wait))?);
        }
        let backed_up = self.all.disks.backed_up(self.is_in_sync());
        if let Some(until) = choice.update((&self.feed, session), backed_up, now) {
            wake = wake.min(until);
        }
        if session.is_empty() {
            return Err(wake);
        }
        let follower = ReplicaState::default()
            .with_replica_id(BrokerId(shared.node.0))
            .with_replica_epoch(epoch.0);
        Ok(session
            .request(shared.config.partition_max_bytes)
            .with_replica_state(follower)
            .with_max_wait_ms((wake - now).as_millis().max(1) as i32)
            .with_min_bytes(shared.config.fetch_min_bytes)
            .with_max_bytes(max_bytes as i32))
    }

    fn is_in_sync(&self) -> bool {
        self.feed.class == FetchClass::InSync
    }

    fn throttle(&self) -> Option<u64> {
        let is_throttled = self.feed.class == FetchClass::Throttled;
        is_throttled.then(|| self.all.catalog.get().settings.throttle(THROTTLED_RATE)).flatten()
    }

    /// Checks every partition's records, and then writes them all at once.
    async fn copy(&self, session: &Session, response: FetchResponse) {
        let (mut checked, mut unyielded_bytes, mut record_bytes) = (Vec::new(), 0, 0);
        for topic in response.responses {
            for mut answer in topic.partitions {
                let key =
                    PartitionKey { topic: TopicId(topic.topic_id), index: answer.partition_index };
                let member = self.feed.members.borrow().get(&key).cloned();
                let Some((member, asked)) = member.zip(session.asked(key)) else { continue };
                let records = answer.records.take().unwrap_or_default();
                record_bytes += records.len();
                let batches = copy::check(records, asked, &mut unyielded_bytes).await;
                checked.push((key, member, asked, answer, batches));
            }
        }
        if let Some(rate) = self.throttle() {
            self.all.replication.follower_throttle.charge(rate, record_bytes);
        }
        let response_bytes = record_bytes + checked.len() * ANSWER_BYTES;
        let mut by_disk: BTreeMap<usize, Vec<_>> = BTreeMap::new();
        for (key, member, asked, answer, batches) in checked {
            self.feed.make_due(key);
            match self.react((key, &member), asked, &answer, batches) {
                Ok(Some(append)) if append.batches.is_empty() => append.write().await,
                Ok(Some(append)) => by_disk.entry(member.replica.dir).or_default().push(append),
                Ok(None) => {}
                Err(setback) => settle(&member, Err(setback)),
            }
        }
        let writes = by_disk.into_iter().map(|(dir, appends)| {
            (dir, spawn_local(join_all(appends.into_iter().map(Append::write)).map(drop)))
        });
        self.all.disks.await_writes(self.is_in_sync(), writes.collect(), response_bytes).await;
    }

    /// Returns what is to be written, or begins a cut.
    fn react(
        &self,
        (key, member): (PartitionKey, &Rc<Member>),
        asked: Position,
        data: &PartitionData,
        batches: Result<Vec<ValidBatch>, Setback>,
    ) -> Result<Option<Append>, Setback> {
        let (replica, batches) = (&member.replica, batches?);
        let answer = copy::decode(data, &batches)?;
        match replica.drive(|machine, log| machine.on_answer(asked, answer, log)) {
            None => member.retry.succeed(),
            Some(Reaction::Append { restart_at }) => {
                return Ok(Some(Append { member: member.clone(), restart_at, batches }));
            }
            Some(Reaction::Cut(cut)) => {
                let replica = replica.clone();
                start_cut(member, async move { copy::cut(&replica, cut, None).await });
            }
            Some(Reaction::FindRestartPoint(least)) => {
                let (replica, remote) = (replica.clone(), self.all.remote.clone());
                start_cut(member, async move {
                    copy::restart_after_remote((key, &replica), &remote, asked, least).await
                });
            }
        }
        Ok(None)
    }
}

/// A change that has begun, and so must be written.
struct Append {
    member: Rc<Member>,
    restart_at: Option<Offset>,
    batches: Vec<ValidBatch>,
}

impl Append {
    async fn write(self) {
        let Append { member, restart_at, batches } = self;
        settle(&member, copy::append(&member.replica, restart_at, batches).await);
    }
}

/// The other members do not wait for it.
fn start_cut(member: &Rc<Member>, cut: impl Future<Output = Result<(), Setback>> + 'static) {
    let member = member.clone();
    member.is_cutting.set(true);
    spawn_local(async move {
        settle(&member, cut.await);
        member.is_cutting.set(false);
    });
}

fn settle(member: &Member, outcome: Result<(), Setback>) {
    match outcome {
        Ok(()) => member.retry.succeed(),
        Err(setback) if member.retry.fail() => {
            tracing::warn!("{} cannot follow its leader: {setback}", member.replica.name);
        }
        Err(_) => {}
    }
}
