//! Copies records, on the shards that lead their partitions.
//!
//! Each linked partition has a `copier`, which judges the source's answers and writes them. A `feed` fetches
//! for all of a shard's copiers that have the same leader at the source, with history apart from the tail.
//! This task deals them out, and says how they are doing.

mod abort;
mod aside;
mod batches;
mod copier;
mod feed;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use abort::Aborts;
use copier::Copier;
use feed::{Feed, Route};
use tailrace_metadata::PartitionKey;
use tokio::task::coop::consume_budget;
use tokio::time::sleep;

use super::{Links, lock};
use crate::shard::Shard;

/// How often copiers are looked at, while there are any.
const REVIEW_EVERY: Duration = Duration::from_millis(250);

/// What a shard's feeds may each fetch at once is this much over their number, within the next two.
const SHARD_BYTES: usize = 32 << 20;
const RESPONSE_BYTES: (usize, usize) = (256 << 10, 4 << 20);

struct Dealer {
    shard: Rc<Shard>,
    links: Arc<Links>,
    /// Each with the feed that it is in.
    copiers: HashMap<PartitionKey, (Rc<Copier>, Option<Route>)>,
    feeds: HashMap<Route, Rc<Feed>>,
    aborts: Aborts,
}

/// Finishes when the links stop.
pub async fn run(shard: Rc<Shard>, links: Arc<Links>) {
    let (mut catalogs, mut sessions) = (links.catalogs.clone(), links.sessions.subscribe());
    let (copiers, feeds, aborts) = Default::default();
    let mut dealer = Dealer { shard, links: links.clone(), copiers, feeds, aborts };
    let deal = async {
        loop {
            let is_busy = dealer.deal().await;
            tokio::select! {
                Ok(()) = catalogs.changed() => {}
                Ok(()) = sessions.changed() => {}
                () = sleep(REVIEW_EVERY), if is_busy => {}
                else => return,
            }
        }
    };
    tokio::select! {
        () = links.stopped() => {}
        () = deal => {}
    }
    dealer.feeds.values().for_each(|feed| feed.stop());
}

impl Dealer {
    /// Returns whether it must be called again though nothing changes.
    async fn deal(&mut self) -> bool {
        let (catalog, mut before) = (self.shard.catalog(), std::mem::take(&mut self.copiers));
        let (mut progress, mut is_busy) = (Vec::new(), false);
        self.aborts.keep_led(&self.shard);
        for topic in catalog.entries() {
            let Some(origin) = &topic.meta.link else { continue };
            let (link, session) =
                (catalog.image.link(origin.link), self.links.session(origin.link));
            for place in topic.places().filter(|it| it.shard == self.shard.id()) {
                consume_budget().await;
                let Ok(replica) = self.shard.replicas.leader(place) else {
                    is_busy = true;
                    continue;
                };
                let Some(link) = link.filter(|_| !origin.is_promoted) else {
                    self.aborts.start(&self.shard, (place, replica), origin.epoch_floor);
                    continue;
                };
                let (mut known, mut route) = before.remove(&place.key).unzip();
                known.take_if(|it| it.place.epoch != place.epoch);
                let copier = known.unwrap_or_else(|| {
                    Rc::new(Copier::new(&self.shard, &self.links, (place, replica), topic, link))
                });
                let wanted = copier.review(topic, session.as_ref());
                if let Some(old) = route.take().flatten().filter(|it| Some(it) != wanted.as_ref()) {
                    self.feeds[&old].remove(place.key);
                }
                if let Some((route, session)) = wanted.as_ref().zip(session.as_ref()) {
                    let start = || Feed::start(&self.shard, route.clone(), session.clone());
                    self.feeds.entry(route.clone()).or_insert_with(start).add(&copier);
                }
                progress
                    .push((link.id, copier.progress(wanted.as_ref().map(|it| &*self.feeds[it]))));
                self.copiers.insert(place.key, (copier, wanted));
            }
        }
        for (key, (_, route)) in before {
            route.iter().for_each(|route| self.feeds[route].remove(key));
        }
        self.feeds.extract_if(|_, feed| feed.is_empty()).for_each(|(_, feed)| feed.stop());
        let response_bytes =
            (SHARD_BYTES / self.feeds.len().max(1)).clamp(RESPONSE_BYTES.0, RESPONSE_BYTES.1);
        self.feeds.values().for_each(|feed| feed.response_bytes.set(response_bytes));
        lock(&self.links.progress)[self.shard.id()] = progress;
        is_busy || !self.copiers.is_empty()
    }
}
