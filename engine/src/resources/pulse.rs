//! Tells for how long a shard's oldest append to one disk has been waiting. An append reads no clock
//! for it: whoever wants to know looks at even intervals.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tailrace_runtime::Disk;

/// What one look at a disk's appends has found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Beat {
    /// For how many intervals between looks one write has been in progress.
    pub stuck_for: u32,
    /// Whether any has been in progress since the last look.
    pub was_busy: bool,
}

#[derive(Default)]
pub struct Pulse {
    /// The writes in progress. New ones count at `newer`, which changes once the others have ended.
    writes: [Cell<u32>; 2],
    newer: Cell<usize>,
    stuck_for: Cell<u32>,
    has_begun: Cell<bool>,
    pub is_refusing: Cell<bool>,
}

/// One write, until it is dropped.
pub struct Writing<'a>(&'a Cell<u32>);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.0.update(|count| count - 1);
    }
}

impl Pulse {
    pub fn begin(&self) -> Writing<'_> {
        let count = &self.writes[self.newer.get()];
        count.update(|count| count + 1);
        self.has_begun.set(true);
        Writing(count)
    }

    pub fn look(&self) -> Beat {
        let older = 1 - self.newer.get();
        if self.writes[older].get() == 0 {
            self.newer.set(older);
            self.stuck_for.set(0);
        } else {
            self.stuck_for.update(|looks| looks.saturating_add(1));
        }
        let was_busy = self.has_begun.take() || self.stuck_for.get() > 0;
        Beat { stuck_for: self.stuck_for.get(), was_busy }
    }
}

/// By [`Disk::id`].
#[derive(Default)]
pub struct Pulses(RefCell<Vec<(usize, Rc<Pulse>)>>);

impl Pulses {
    pub fn of(&self, disk: &Disk) -> Rc<Pulse> {
        let mut all = self.0.borrow_mut();
        let known = all.iter().find(|(id, _)| *id == disk.id()).map(|it| it.1.clone());
        known.unwrap_or_else(|| all.push_mut((disk.id(), Rc::default())).1.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_write_that_lasts_counts_however_many_pass_it() {
        let pulse = Pulse::default();
        let mut last = pulse.begin();
        for _ in 0..5 {
            assert_eq!(pulse.look().stuck_for, 0);
            last = pulse.begin();
        }
        for looks in 0..5 {
            assert_eq!(pulse.look().stuck_for, looks);
            drop(pulse.begin());
        }
        drop(last);
        assert_eq!(pulse.look().stuck_for, 0);
        assert!(!pulse.look().was_busy);
    }
}
