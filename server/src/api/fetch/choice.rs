//! Which of a session's partitions a fetch looks at, by their indexes.
//!
//! A partition is *quiet* while its reader has all that there is, and knows so. A fetch leaves
//! those out, so its cost follows the partitions that have news.

use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::catalog::Catalog;
use crate::fetch::SessionWatch;
use crate::replication::Sweep;

/// How often a consumer's quiet partition is looked at all the same. That finds where retention has moved
/// its start, and keeps its memory tail in use. So a consumer may hear of such a move this much later.
const LOOK_AT_QUIET_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Choice {
    /// Without one, every partition is chosen.
    skipping: Option<Skipping>,
    /// In the order of the fetch's items.
    chosen: Vec<usize>,
    /// False until a fetch has begun since the last reset. Watches would be wasted on a session that
    /// changes with every fetch.
    is_settled: bool,
}

/// Holds for one order of the partitions, and for one catalog, which has their leaders and ACLs.
struct Skipping {
    watch: Arc<SessionWatch>,
    catalog: Weak<Catalog>,
    sweep: Sweep,
    states: Vec<State>,
    /// Those whose state is that.
    due: Vec<usize>,
}

impl Skipping {
    fn make_due(&mut self, at: usize) {
        if self.states[at] == State::CaughtUp {
            self.states[at] = State::Due;
            self.due.push(at);
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Due,
    Chosen,
    /// It is quiet for as long as its watch has not reported.
    CaughtUp,
}

impl Choice {
    /// Call when partitions come, go or change places.
    pub fn reset(&mut self) {
        *self = Choice::default();
    }

    /// Has the next fetch look at this one.
    pub fn make_due(&mut self, at: usize) {
        self.skipping.iter_mut().for_each(|skipping| skipping.make_due(at));
    }

    /// Notes that the client has been told of all that this one has.
    pub fn note_caught_up(&mut self, at: usize) {
        // If its watch has reported during this fetch, that news has been taken already.
        if let Some(skipping) = self.skipping.as_mut().filter(|it| it.watch.is_watched(at)) {
            skipping.states[at] = State::CaughtUp;
        }
    }

    /// Has this fetch pass over the quiet ones among `count` partitions, unless they have just changed.
    pub fn watch(
        &mut self,
        (count, is_follower): (usize, bool),
        (shard, catalog): (usize, &Rc<Catalog>),
        now: Instant,
    ) -> Option<Arc<SessionWatch>> {
        if !std::mem::replace(&mut self.is_settled, true) {
            return None;
        }
        self.skipping.take_if(|it| it.catalog.as_ptr() != Rc::as_ptr(catalog));
        let skipping = self.skipping.get_or_insert_with(|| Skipping {
            watch: SessionWatch::new(shard, count),
            catalog: Rc::downgrade(catalog),
            // A follower's session has all that two brokers share, and producers wait for its fetches.
            sweep: match is_follower {
                true => Sweep::gradual(now),
                false => Sweep::every(LOOK_AT_QUIET_EVERY, now),
            },
            states: vec![State::Due; count],
            due: (0..count).collect(),
        });
        skipping.sweep.advance(now, count).for_each(|at| skipping.make_due(at));
        Some(skipping.watch.clone())
    }

    /// Takes in each partition that is not quiet and not in this fetch yet, and returns those.
    pub fn choose(&mut self, count: usize) -> &[usize] {
        let before = self.chosen.len();
        let Some(skipping) = &mut self.skipping else {
            self.chosen.extend(before..count);
            return &self.chosen[before..];
        };
        for at in skipping.watch.take_news() {
            if !skipping.watch.is_watched(at) {
                skipping.make_due(at);
            }
        }
        skipping.due.sort_unstable();
        skipping.due.iter().for_each(|&at| skipping.states[at] = State::Chosen);
        self.chosen.append(&mut skipping.due);
        &self.chosen[before..]
    }

    pub fn chosen(&self) -> &[usize] {
        &self.chosen
    }

    /// Ends a fetch. Those that it chose and did not find caught up are due again.
    pub fn end(&mut self) {
        if let Some(Skipping { states, due, .. }) = &mut self.skipping {
            for &at in &self.chosen {
                if states[at] == State::Chosen {
                    states[at] = State::Due;
                    due.push(at);
                }
            }
        }
        self.chosen.clear();
    }
}
