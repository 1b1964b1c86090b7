//! The bytes that may leave unread: those that this process has lately written, or checked.
//!
//! Trust ends after a while, since a page can leave the cache and come back altered from the disk. It
//! ends at once if a file's time shows that another program has written to it.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use tailrace_runtime::File;

use super::recent::Recent;
use crate::types::{Mark, Offset};

/// Bytes are trusted for at most twice this long.
const PERIOD_MS: i64 = 30_000;

/// One for each reader that is at a place of its own. Forgetting one costs another check.
const MAX_CHECKED: usize = 64;

/// A write hides another program's from the file's time. One that follows the last within this does not
/// look first, which would slow small writes.
const LOOK_AFTER: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Vouched {
    written: Recent<PERIOD_MS, { u64::MAX }>,
    checked: RefCell<VecDeque<Checked>>,
    /// By segment: a later time on its file is another program's. `None` during a write of ours.
    ours_until: RefCell<BTreeMap<Offset, Option<SystemTime>>>,
}

struct Checked {
    segment: Offset,
    positions: Range<u64>,
    since_ms: i64,
}

impl Vouched {
    pub fn note_write(&self, now_ms: i64, start: Mark) {
        self.written.note_write(now_ms, start, 0);
    }

    /// Call before the others, for the segment's `file`.
    pub fn look_at(&self, segment: Offset, file: &File) {
        let Some(modified) = file.modified() else { return };
        let mut all = self.ours_until.borrow_mut();
        if let Some(until) = all.entry(segment).or_insert(Some(modified))
            && modified > *until
        {
            *until = modified;
            self.clear();
        }
    }

    pub fn note_file_writing(&self, segment: Offset, file: &File) {
        let until = self.ours_until.borrow().get(&segment).copied().flatten();
        if until.is_some_and(|it| it.elapsed().is_ok_and(|it| it >= LOOK_AFTER)) {
            self.look_at(segment, file);
        }
        self.ours_until.borrow_mut().insert(segment, None);
    }

    pub fn note_file_written(&self, segment: Offset) {
        self.ours_until.borrow_mut().insert(segment, Some(SystemTime::now()));
    }

    pub fn note_checked(&self, now_ms: i64, segment: Offset, positions: Range<u64>) {
        let mut new = Checked { segment, positions, since_ms: now_ms };
        let mut all = self.checked.borrow_mut();
        all.retain(|old| {
            let (theirs, ours) = (&old.positions, &mut new.positions);
            let touches =
                old.segment == segment && theirs.start <= ours.end && ours.start <= theirs.end;
            if touches && old.is_fresh(now_ms) {
                *ours = ours.start.min(theirs.start)..ours.end.max(theirs.end);
                new.since_ms = new.since_ms.min(old.since_ms);
            }
            !touches && old.is_fresh(now_ms)
        });
        all.truncate(MAX_CHECKED - 1);
        all.push_front(new);
    }

    pub fn covers(&self, now_ms: i64, segment: Offset, positions: &Range<u64>) -> bool {
        let written = self.written.start(now_ms);
        let holds = |it: &Checked| {
            it.segment == segment
                && it.positions.start <= positions.start
                && positions.end <= it.positions.end
                && it.is_fresh(now_ms)
        };
        written.is_some_and(|it| (segment, positions.start) >= (it.segment, it.position))
            || self.checked.borrow().iter().any(holds)
    }

    /// Call when files have been replaced, or one has proved to be damaged.
    pub fn clear(&self) {
        self.written.clear();
        self.checked.take();
    }

    /// Call when segments have new files, in which the old positions mean nothing.
    pub fn forget_checked_before(&self, end: Offset) {
        self.checked.borrow_mut().retain(|it| it.segment >= end);
        self.ours_until.borrow_mut().retain(|&segment, _| segment >= end);
    }
}

impl Checked {
    fn is_fresh(&self, now_ms: i64) -> bool {
        (0..2 * PERIOD_MS).contains(&(now_ms - self.since_ms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_are_joined_and_trusted_no_longer_than_the_older() {
        let (vouched, segment) = (Vouched::default(), Offset(7));
        vouched.note_checked(0, segment, 0..10);
        vouched.note_checked(5, segment, 20..30);
        assert!(!vouched.covers(9, segment, &(0..30)));
        vouched.note_checked(9, segment, 10..20);
        assert!(vouched.covers(9, segment, &(0..30)));
        assert!(!vouched.covers(9, Offset(8), &(0..30)));
        assert!(!vouched.covers(2 * PERIOD_MS, segment, &(20..30)));
    }
}
