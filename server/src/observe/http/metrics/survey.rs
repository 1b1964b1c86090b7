//! The part of a scrape that shards, coordinators and other brokers have to answer.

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
use crate::partition::{self, Census, LogTotals};
use crate::shard::Shard;

const ANSWER_WITHIN: Duration = Duration::from_secs(2);

/// `None` stands for an answer that did not come.
#[derive(Default)]
pub struct Survey {
    /// For each shard, how far back the memory tail and the page cache reach.
    pub spans: Vec<[Option<Duration>; 2]>,
    pub lags: Option<Lags>,
    pub totals: Option<LogTotals>,
    pub census: Option<Census>,
}

impl Survey {
    pub fn is_complete(&self) -> bool {
        self.spans.iter().flatten().all(Option::is_some)
            && self.totals.is_some()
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
        let totals = async { timeout_at(deadline, LogTotals::of(shards)).await.ok()? };
        let census = async { Some(Census::of(&phase.catalog()?).await) };
        let (spans, lags, totals, census) = tokio::join!(join_all(spans), lags, totals, census);
        Survey { spans, lags, totals, census }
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
