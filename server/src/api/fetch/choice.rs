//! Which of a session's partitions a fetch looks at, by their indexes.
//!
//! A partition is *quiet* while its consumer has all that there is, and knows so. A fetch leaves
//! those out, so its cost follows the partitions that have news.

use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::catalog::Catalog;
use crate::fetch::SessionWatch;

/// How often a quiet partition is looked at all the same. That finds where retention has moved its
/// start, and keeps its memory tail in use.
const LOOK_AT_QUIET_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Choice {
    /// Without one, every partition is chosen.
    watch: Option<Watch>,
    /// In the order of the fetch's items.
    chosen: Vec<usize>,
    /// False until a fetch has begun since the last reset. Sentries would be wasted on a session that
    /// changes with every fetch.
    is_settled: bool,
}

/// Holds for one order of the partitions, and for one catalog, which has their leaders and ACLs.
struct Watch {
    lookout: Arc<SessionWatch>,
    catalog: Weak<Catalog>,
    looked_at_all: Instant,
    standings: Vec<Standing>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Due,
    Chosen,
    /// It is quiet for as long as its sentry has not reported.
    CaughtUp,
}

impl Choice {
    /// Call when partitions come, go or change places.
    pub fn reset(&mut self) {
        *self = Choice::default();
    }

    /// Has the next fetch look at this one.
    pub fn make_due(&mut self, at: usize) {
        self.set(at, Standing::Due);
    }

    /// Notes that the client has been told of all that this one has.
    pub fn note_caught_up(&mut self, at: usize) {
        self.set(at, Standing::CaughtUp);
    }

    fn set(&mut self, at: usize, standing: Standing) {
        self.watch.iter_mut().for_each(|watch| watch.standings[at] = standing);
    }

    /// Has this fetch pass over the quiet ones among `count` partitions, unless they have just changed.
    pub fn watch(
        &mut self,
        count: usize,
        (shard, catalog): (usize, &Rc<Catalog>),
        now: Instant,
    ) -> Option<Arc<SessionWatch>> {
        if !std::mem::replace(&mut self.is_settled, true) {
            return None;
        }
        self.watch.take_if(|it| it.catalog.as_ptr() != Rc::as_ptr(catalog));
        let watch = self.watch.get_or_insert_with(|| Watch {
            lookout: SessionWatch::new(shard, count),
            catalog: Rc::downgrade(catalog),
            looked_at_all: now,
            standings: vec![Standing::Due; count],
        });
        if now >= watch.looked_at_all + LOOK_AT_QUIET_EVERY {
            watch.looked_at_all = now;
            watch.standings.fill(Standing::Due);
        }
        Some(watch.lookout.clone())
    }

    /// Takes in each partition that is not quiet and not in this fetch yet, and returns those.
    pub fn choose(&mut self, count: usize) -> &[usize] {
        let before = self.chosen.len();
        let Some(Watch { lookout, standings, .. }) = &mut self.watch else {
            self.chosen.extend(before..count);
            return &self.chosen[before..];
        };
        lookout.forget_news();
        for (at, standing) in standings.iter_mut().enumerate() {
            if *standing == Standing::Due
                || *standing == Standing::CaughtUp && !lookout.is_watched(at)
            {
                *standing = Standing::Chosen;
                self.chosen.push(at);
            }
        }
        &self.chosen[before..]
    }

    pub fn chosen(&self) -> &[usize] {
        &self.chosen
    }

    /// Ends a fetch. Those that it chose and did not find caught up are due again.
    pub fn end(&mut self) {
        if let Some(Watch { standings, .. }) = &mut self.watch {
            for &at in &self.chosen {
                if standings[at] == Standing::Chosen {
                    standings[at] = Standing::Due;
                }
            }
        }
        self.chosen.clear();
    }
}
