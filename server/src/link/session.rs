//! One broker's dealings with the source of one running link, apart from the copying of records.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tailrace_metadata::{Link, LinkSource};
use tailrace_report::link::{GroupsCopied, Progress};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::source::{Asked, Layout, Source};
use super::{Links, lock};
use crate::quota::ReplicationThrottle;

/// The least time between two rounds of offsets, or of topics and rights.
const ROUND_EVERY: Duration = Duration::from_secs(2);

/// A large source is asked less often: a round takes at most one part in this many of the time.
const REST_FACTOR: u32 = 10;

/// The least and the most between two looks at the source's leaders.
const LAYOUT_EVERY: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(10));

/// The rate of copying is that of so many of the last seconds.
const RATE_SECONDS: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Work {
    Layout,
    Offsets,
    Metadata,
}

pub struct Session {
    id: u64,
    name: String,
    cluster: String,
    pub way: LinkSource,
    pub source: Arc<Source>,
    /// For all of this broker's shards.
    pub throttle: ReplicationThrottle,
    layout: Mutex<Option<Arc<Layout>>>,
    layout_is_wanted: Notify,
    copied_bytes: AtomicU64,
    rate_bytes: AtomicU64,
    problems: Mutex<BTreeMap<Work, String>>,
    groups: Mutex<Option<GroupsCopied>>,
    /// Held through a round of offsets, so that an earlier round never writes after a later one.
    pub offsets_turn: tokio::sync::Mutex<()>,
}

impl Session {
    pub async fn new(link: &Link) -> Asked<Session> {
        Ok(Session {
            id: link.id,
            name: link.name.clone(),
            cluster: link.cluster.clone(),
            way: link.source.clone(),
            source: Arc::new(Source::new(&link.name, &link.source).await?),
            throttle: ReplicationThrottle::default(),
            layout: Mutex::default(),
            layout_is_wanted: Notify::new(),
            copied_bytes: AtomicU64::new(0),
            rate_bytes: AtomicU64::new(0),
            problems: Mutex::default(),
            groups: Mutex::default(),
            offsets_turn: Default::default(),
        })
    }

    pub fn layout(&self) -> Option<Arc<Layout>> {
        lock(&self.layout).clone()
    }

    /// Has the layout asked for soon.
    pub fn doubt_layout(&self) {
        self.layout_is_wanted.notify_one();
    }

    pub fn note_copied(&self, bytes: usize) {
        self.copied_bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub fn copied_bytes(&self) -> u64 {
        self.copied_bytes.load(Relaxed)
    }

    /// It has no partitions.
    pub fn progress(&self) -> Progress {
        Progress {
            partitions: Vec::new(),
            rate_bytes: self.rate_bytes.load(Relaxed),
            problems: lock(&self.problems).values().cloned().collect(),
            groups: lock(&self.groups).clone(),
        }
    }

    /// Never finishes.
    pub async fn run(self: Arc<Self>, links: Arc<Links>) {
        tokio::join!(
            self.follow_layout(&links),
            self.follow_offsets(&links),
            self.follow_metadata(&links),
            self.measure()
        );
    }

    /// Logs a failure when it begins or changes.
    fn note(&self, work: Work, failure: Option<String>) {
        let mut problems = lock(&self.problems);
        match failure {
            Some(why) if problems.values().any(|it| *it == why) => {}
            Some(why) => {
                tracing::warn!("link {}: {why}", self.name);
                problems.insert(work, why);
            }
            None => _ = problems.remove(&work),
        }
    }

    async fn follow_layout(&self, links: &Links) {
        loop {
            let (started, asked) =
                (Instant::now(), self.source.layout(Some(&self.cluster), false).await);
            self.note(Work::Layout, asked.as_ref().err().cloned());
            if let Ok(layout) = asked {
                *lock(&self.layout) = Some(Arc::new(layout));
                links.sessions.send_modify(|_| ());
            }
            sleep(started.elapsed().clamp(LAYOUT_EVERY.0, ROUND_EVERY)).await;
            let _ = timeout(LAYOUT_EVERY.1, self.layout_is_wanted.notified()).await;
        }
    }

    async fn follow_offsets(&self, links: &Links) {
        loop {
            let (started, copied) = (Instant::now(), links.copy_offsets(self.id).await);
            let failure =
                copied.as_ref().map_or_else(|why| Some(why.clone()), |it| it.failure.clone());
            if let Ok(copied) = copied {
                *lock(&self.groups) = Some(copied);
            }
            rest(started, failure.is_some()).await;
            self.note(
                Work::Offsets,
                failure.filter(|_| !lock(&self.problems).contains_key(&Work::Layout)),
            );
        }
    }

    /// The active broker with the lowest id does it. Two that do it at once do no harm.
    async fn follow_metadata(&self, links: &Links) {
        loop {
            let (started, image) = (Instant::now(), links.image());
            let first = image.brokers().map(|it| it.id).find(|&it| image.is_active(it));
            let failure = match image.link(self.id).filter(|_| first == Some(links.node)) {
                Some(link) => links.follow_metadata(link, &self.source).await.err(),
                None => None,
            };
            self.note(Work::Metadata, failure.clone());
            rest(started, failure.is_some()).await;
        }
    }

    async fn measure(&self) {
        let mut totals = [0; RATE_SECONDS];
        for second in 0_usize.. {
            sleep(Duration::from_secs(1)).await;
            let now = self.copied_bytes();
            let before = std::mem::replace(&mut totals[second % RATE_SECONDS], now);
            self.rate_bytes.store((now - before) / RATE_SECONDS.min(second + 1) as u64, Relaxed);
        }
    }
}

/// A round that fails has mostly waited, and costs the source little.
async fn rest(started: Instant, has_failed: bool) {
    let earned = if has_failed { Duration::ZERO } else { started.elapsed() * REST_FACTOR };
    sleep(earned.clamp(ROUND_EVERY, 30 * ROUND_EVERY)).await;
}
