//! A run of records, with the engine's own record of their epochs. Each record's value is unique.

use std::fmt;

use tailrace_engine::format::Epochs;
use tailrace_engine::{LeaderEpoch, Offset};

use crate::content::Content;

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub offset: Offset,
    pub epoch: LeaderEpoch,
    pub value: u32,
    pub content: Content,
}

#[derive(Clone, Default)]
pub struct Records {
    start: usize,
    pub values: Vec<u32>,
    contents: Vec<Content>,
    /// They may begin before `start`.
    pub epochs: Epochs,
}

impl Records {
    pub fn empty_at(start: Offset, epochs: Epochs) -> Records {
        Records { start: start.0 as usize, epochs, ..Records::default() }
    }

    pub fn start(&self) -> Offset {
        Offset(self.start as i64)
    }

    pub fn end(&self) -> Offset {
        Offset((self.start + self.values.len()) as i64)
    }

    pub fn push(&mut self, Record { offset, epoch, value, content }: Record) {
        assert_eq!(offset, self.end(), "a record goes at the end");
        self.epochs.assign(epoch, offset);
        self.values.push(value);
        self.contents.push(content);
    }

    pub fn value(&self, offset: Offset) -> Option<u32> {
        self.values.get((offset.0 as usize).checked_sub(self.start)?).copied()
    }

    pub fn content(&self, offset: Offset) -> Option<Content> {
        self.contents.get((offset.0 as usize).checked_sub(self.start)?).copied()
    }

    /// The value stays, so that the audit can still compare whole logs.
    pub fn replace(&mut self, offset: Offset, content: Content) {
        self.contents[offset.0 as usize - self.start] = content;
    }

    pub fn read(&self, from: Offset, until: Offset) -> impl Iterator<Item = Record> {
        (from.0..until.0).map(Offset).map(|offset| Record {
            offset,
            epoch: self.epochs.at(offset).expect("every record has an epoch"),
            value: self.values[offset.0 as usize - self.start],
            content: self.contents[offset.0 as usize - self.start],
        })
    }

    pub fn truncate_to(&mut self, offset: Offset) {
        self.values.truncate((offset.0 as usize).saturating_sub(self.start));
        self.contents.truncate(self.values.len());
        self.epochs.truncate_from(self.end());
    }

    pub fn drop_before(&mut self, offset: Offset) {
        let count = (offset.0 as usize).saturating_sub(self.start);
        self.values.drain(..count);
        self.contents.drain(..count);
        self.start += count;
    }

    /// Whether they have the same values wherever both have one below `until`.
    pub fn agrees_below(&self, until: Offset, other: &Records) -> bool {
        let (from, until) =
            (self.start.max(other.start), until.min(self.end()).min(other.end()).0 as usize);
        from >= until
            || self.values[from - self.start..until - self.start]
                == other.values[from - other.start..until - other.start]
    }

    /// Whether it has all of `other`, but for what lies before its own start.
    pub fn extends(&self, other: &Records) -> bool {
        self.end() >= other.end() && self.agrees_below(other.end(), other)
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} from {}", self.values, self.start)
    }
}
