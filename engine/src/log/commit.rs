//! The high watermark, and those who wait for it.

use std::rc::Rc;

use super::state::{ShardLog, Watcher};
use crate::error::Result;
use crate::types::{Mark, Offset};

impl ShardLog {
    /// Tells `watcher` of every move of the high watermark from `seen`, until it stops waiting.
    pub fn watch(&self, seen: Offset, watcher: Rc<dyn Watcher>) {
        if self.bounds().high_watermark != seen || self.check().is_err() {
            watcher.grew(u64::MAX);
        }
        let mut watchers = self.watchers.borrow_mut();
        if watchers.len() == watchers.capacity() {
            watchers.retain(|it| it.is_waiting());
            // Room for as many again keeps the cost of this sweep constant per watcher.
            let live = watchers.len();
            watchers.reserve(live);
        }
        watchers.push(watcher);
    }

    /// Raises the high watermark to `offset`, or to the batch boundary or log end below it.
    pub async fn commit_through(&self, offset: Offset) -> Result<()> {
        let mark = self.stable(offset, || self.mark_at(offset)).await?;
        let previous = self.state.borrow().high_watermark;
        if mark.offset > previous.offset {
            let same_segment = mark.segment == previous.segment;
            self.set_high_watermark(
                mark,
                if same_segment { mark.position - previous.position } else { u64::MAX },
            );
        }
        Ok(())
    }

    pub(super) fn set_high_watermark(&self, mark: Mark, grown_bytes: u64) {
        {
            let mut state = self.state.borrow_mut();
            state.high_watermark = mark;
            state.shown = state.shown.max(mark.offset);
            state.producers.commit_through(mark.offset);
        }
        self.tell_watchers(grown_bytes);
    }

    pub(super) fn tell_watchers(&self, grown_bytes: u64) {
        self.watchers.borrow_mut().retain(|watcher| {
            watcher.grew(grown_bytes);
            watcher.is_waiting()
        });
    }
}
