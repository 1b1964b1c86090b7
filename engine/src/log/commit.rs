//! The high watermark, and those who wait for it or for the end of the log.

use std::rc::Rc;

use super::state::{Commit, ShardLog};
use super::watchers::Watcher;
use crate::read::Visibility;
use crate::types::{Mark, Offset};

/// How many writes above the high watermark are told apart. Later ones count as one.
const MAX_UNCOMMITTED_WRITES: usize = 1024;

impl ShardLog {
    /// Tells `watcher` of every move from `seen` of the high watermark, or of the end of the log if it
    /// may read that far, until it stops waiting.
    pub fn watch(&self, visibility: Visibility, seen: Offset, watcher: Rc<dyn Watcher>) {
        let (now, watchers) = match visibility {
            Visibility::LogEnd => (self.bounds().end, &self.end_watchers),
            _ => (self.bounds().high_watermark, &self.watchers),
        };
        if now != seen || self.check().is_err() {
            watcher.grew(u64::MAX);
        }
        watchers.add(watcher);
    }

    /// Has every watcher look again.
    pub fn wake_watchers(&self) {
        self.watchers.tell(u64::MAX);
        self.end_watchers.tell(u64::MAX);
    }

    /// Changes what moves the high watermark. [`Commit::OnAppend`] commits all that is written.
    pub fn set_commit(&self, commit: Commit) {
        self.commit.set(commit);
        if commit == Commit::OnAppend {
            self.commit_through(Offset(i64::MAX));
        }
    }

    /// Raises the high watermark to `offset`, or to the end of the last write below it. That takes
    /// no look at a file.
    pub fn commit_through(&self, offset: Offset) {
        let (previous, mark) = {
            let mut state = self.state.borrow_mut();
            let below = state.uncommitted.partition_point(|it| it.offset <= offset);
            let last_below = state.uncommitted.drain(..below).next_back();
            (state.high_watermark, Some(state.end).filter(|it| it.offset <= offset).or(last_below))
        };
        if let Some(mark) = mark.filter(|it| it.offset > previous.offset) {
            let is_same = mark.segment == previous.segment;
            let grown_bytes = if is_same { mark.position - previous.position } else { u64::MAX };
            self.set_high_watermark(mark, grown_bytes);
        }
    }

    /// Takes in the write that began at `start`, and now ends the log.
    pub(super) fn note_appended(&self, start: Mark, end: Mark) {
        let grown_bytes = end.position - start.position;
        if self.commit.get() == Commit::OnAppend {
            self.set_high_watermark(end, grown_bytes);
        } else {
            let uncommitted = &mut self.state.borrow_mut().uncommitted;
            uncommitted.truncate(MAX_UNCOMMITTED_WRITES - 1);
            uncommitted.push_back(start);
        }
        self.end_watchers.tell(grown_bytes);
    }

    pub(super) fn set_high_watermark(&self, mark: Mark, grown_bytes: u64) {
        {
            let mut state = self.state.borrow_mut();
            state.high_watermark = mark;

            state.producers.commit_through(mark.offset);
        }
        self.watchers.tell(grown_bytes);
    }
}
