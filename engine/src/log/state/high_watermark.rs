//! The high watermark. It moves to the end of a write, and those ends are kept in memory, so moving
//! it reads no file.

use std::collections::VecDeque;

use crate::types::{Mark, Offset};

/// How many writes above the high watermark are told apart. Later ones count as one.
const MAX_UNCOMMITTED_WRITES: usize = 1024;

/// What moves the high watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    /// Each append does: there is no other replica to wait for.
    OnAppend,
    /// Only [`commit_through`](crate::local::ShardLog::commit_through) does.
    ByCaller,
}

pub struct HighWatermark {
    mark: Mark,
    /// Where the writes above it begin, in order.
    uncommitted: VecDeque<Mark>,
}

impl HighWatermark {
    pub fn at(mark: Mark) -> HighWatermark {
        HighWatermark { mark, uncommitted: VecDeque::new() }
    }

    pub fn mark(&self) -> Mark {
        self.mark
    }

    pub fn note_uncommitted(&mut self, start: Mark) {
        assert!(self.uncommitted.back().is_none_or(|&last| last < start), "writes come in order");
        self.uncommitted.truncate(MAX_UNCOMMITTED_WRITES - 1);
        self.uncommitted.push_back(start);
    }

    /// Returns how many bytes it has passed, or `u64::MAX` if it has left its segment.
    pub fn raise_to(&mut self, mark: Mark) -> u64 {
        let previous = self.mark;
        self.mark = previous.max(mark);
        match mark.segment == previous.segment {
            true => self.mark.position - previous.position,
            false => u64::MAX,
        }
    }

    /// The last end of a write up to `offset`, in a log that ends at `end`, if that is still to be
    /// committed. Those before it are forgotten.
    pub fn take_through(&mut self, offset: Offset, end: Mark) -> Option<Mark> {
        let below = self.uncommitted.partition_point(|it| it.offset <= offset);
        let last_below = self.uncommitted.drain(..below).next_back();
        let mark = if end.offset <= offset { end } else { last_below? };
        (mark.offset > self.mark.offset).then_some(mark)
    }
}
