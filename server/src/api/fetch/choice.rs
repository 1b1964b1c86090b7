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
/// start, and keeps its memory tail in use. So a consumer may hear of such a move this much later.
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
    looked_at_all: Instant,
    states: Vec<State>,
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
        self.set(at, State::Due);
    }

    /// Notes that the client has been told of all that this one has.
    pub fn note_caught_up(&mut self, at: usize) {
        self.set(at, State::CaughtUp);
    }

    fn set(&mut self, at: usize, state: State) {
        self.skipping.iter_mut().for_each(|skipping| skipping.states[at] = state);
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
        self.skipping.take_if(|it| it.catalog.as_ptr() != Rc::as_ptr(catalog));
        let skipping = self.skipping.get_or_insert_with(|| Skipping {
            watch: SessionWatch::new(shard, count),
            catalog: Rc::downgrade(catalog),
            looked_at_all: now,
            states: vec![State::Due; count],
        });
        if now >= skipping.looked_at_all + LOOK_AT_QUIET_EVERY {
            skipping.looked_at_all = now;
            skipping.states.fill(State::Due);
        }
        Some(skipping.watch.clone())
    }

    /// Takes in each partition that is not quiet and not in this fetch yet, and returns those.
    pub fn choose(&mut self, count: usize) -> &[usize] {
        let before = self.chosen.len();
        let Some(Skipping { watch, states, .. }) = &mut self.skipping else {
            self.chosen.extend(before..count);
            return &self.chosen[before..];
        };
        watch.forget_news();
        for (at, state) in states.iter_mut().enumerate() {
            if *state == State::Due || *state == State::CaughtUp && !watch.is_watched(at) {
                *state = State::Chosen;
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
        if let Some(Skipping { states, .. }) = &mut self.skipping {
            for &at in &self.chosen {
                if states[at] == State::Chosen {
                    states[at] = State::Due;
                }
            }
        }
        self.chosen.clear();
    }
}
