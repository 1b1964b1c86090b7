//! The part of a scrape that shards, coordinators and other brokers have to answer.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_coordinator::group::Lags;
use tailrace_runtime::ShardHandle;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use crate::observe::http::lags::group_lags;
use crate::observe::status::Phase;
use crate::partition::{self, Census, FollowerLags, topic_bytes};
use crate::shard::Shard;

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// `None` stands for an answer that did not come.
#[derive(Default)]
pub struct Survey {
    /// For each shard, how far back the memory tail and the page cache reach.
    pub spans: Vec<[Option<Duration>; 2]>,
    pub lags: Option<Lags>,
    pub followers: Option<FollowerLags>,
    pub census: Option<Census>,
    pub oldest_transaction: Option<Duration>,
    pub topic_bytes: Option<BTreeMap<String, u64>>,
}

impl Survey {
    pub fn is_complete(&self) -> bool {
        self.spans.iter().flatten().all(Option::is_some)
            && self.followers.is_some()
            && self.oldest_transaction.is_some()
            && self.topic_bytes.is_some()
            && self.lags.as_ref().is_some_and(|lags| !lags.is_partial)
    }
}

pub struct Surveyor {
    /// One for each shard. A probe of the page cache holds it until it ends, so that probes do not
    /// pile up behind a disk that hangs.
    probing: Vec<Arc<Semaphore>>,
}

impl Surveyor {
    pub fn new(shard_count: usize) -> Surveyor {
        Surveyor { probing: (0..shard_count).map(|_| Arc::new(Semaphore::new(1))).collect() }
    }

    pub async fn survey(&self, phase: &Phase) -> Survey {
        let Some(shards) = phase.shards.as_ref().map(|it| &it.handle) else {
            return Survey::default();
        };
        let deadline = Instant::now() + ANSWER_WITHIN;
        let spans = (0..shards.shard_count()).map(|shard| self.spans(shards, shard, deadline));
        let lags = group_lags(phase);
        let followers = async { timeout_at(deadline, follower_lags(shards)).await.ok()? };
        let census = async { Some(Census::of(&phase.catalog()?).await) };
        let sizes = async { timeout_at(deadline, topic_bytes(shards)).await.ok()? };
        let oldest = async { timeout_at(deadline, oldest_transaction(shards)).await.ok()? };
        let (spans, lags, followers, census, topic_bytes, oldest_transaction) =
            tokio::join!(join_all(spans), lags, followers, census, sizes, oldest);
        Survey { spans, lags, followers, census, topic_bytes, oldest_transaction }
    }

    async fn spans(
        &self,
        shards: &ShardHandle<Shard>,
        shard: usize,
        deadline: Instant,
    ) -> [Option<Duration>; 2] {
        let tail = shards.run(shard, async |it| it.logs.tail_span());
        let page_cache = async {
            let permit = self.probing[shard].clone().acquire_owned().await;
            let probe = async move |it: Rc<Shard>| {
                let _permit = permit;
                partition::page_cache_span(&it.replicas).await
            };
            shards.run(shard, probe).await.ok()?
        };
        let (tail, page_cache) =
            tokio::join!(timeout_at(deadline, tail), timeout_at(deadline, page_cache));
        [tail.ok().and_then(Result::ok), page_cache.ok().flatten()]
    }
}

async fn follower_lags(shards: &ShardHandle<Shard>) -> Option<FollowerLags> {
    let mut all = FollowerLags::default();
    for shard in 0..shards.shard_count() {
        all.merge(shards.run(shard, async |it| partition::follower_lags(&it).await).await.ok()?);
    }
    Some(all)
}

async fn oldest_transaction(shards: &ShardHandle<Shard>) -> Option<Duration> {
    let mut oldest = Duration::ZERO;
    for shard in 0..shards.shard_count() {
        oldest = oldest.max(
            shards
                .run(shard, async |it| partition::oldest_transaction(&it.replicas).await)
                .await
                .ok()?,
        );
    }
    Some(oldest)
}
