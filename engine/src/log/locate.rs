//! Finds batches: in the memory tail if they are there, else through the indexes and a few headers.
//!
//! An index is only a hint. What it says of a batch's start is checked against the batch, and one
//! that is missing or wrong costs a longer walk.

use std::rc::Rc;

use bytes::Bytes;
use tailrace_runtime::{IoOwner, boxed};

use super::cold::ReadMode;
use super::context::PAGE_ENTRIES;
use super::index::{Entry, Which};
use super::names::Kind;
use super::state::ShardLog;
use crate::batch::{BatchError, BatchHeader, HEADER_BYTES};
use crate::error::{Error, Result};
use crate::types::{Mark, Offset};

/// One read of this size holds every header between two entries of a default index.
const WALK_BYTES: usize = 4096 + 2 * HEADER_BYTES;

const WINDOWS_AT_ONCE: usize = 32;

/// A read this large ends at an index entry, which may leave a few KiB of its limit unused but takes
/// no look at the log.
const END_BY_INDEX_BYTES: u64 = 64 << 10;

/// A batch and where it starts.
#[derive(Clone, Copy)]
pub struct Found {
    pub segment: Offset,
    pub position: u64,
    pub header: BatchHeader,
}

impl Found {
    pub fn end_position(&self) -> u64 {
        self.position + self.header.size_bytes() as u64
    }
}

impl ShardLog {
    pub(super) fn is_in_rewrite(&self, offset: Offset) -> bool {
        self.rewriting_below.get().is_some_and(|end| offset < end)
    }

    /// Runs `look`, which reads from `offset` on, and again if the files were changed under it.
    pub(super) async fn stable<T, F: Future<Output = Result<T>>>(
        &self,
        offset: Offset,
        look: impl Fn() -> F,
    ) -> Result<T> {
        let is_in_rewrite = || self.is_in_rewrite(offset);
        loop {
            while is_in_rewrite() {
                drop(self.rewriting.lock().await);
            }
            self.check()?;
            let generation = self.generation.get();
            let result = look().await;
            if generation == self.generation.get() && !is_in_rewrite() {
                return self.check().and(result);
            }
        }
    }

    /// The last batch boundary at or before `offset`.
    pub(super) async fn mark_at(&self, offset: Offset) -> Result<Mark> {
        self.mark_with(offset, ReadMode::Waits(IoOwner::CATCH_UP)).await
    }

    pub(super) async fn mark_with(&self, offset: Offset, patience: ReadMode) -> Result<Mark> {
        let (end, high_watermark) = {
            let state = self.state.borrow();
            (state.end, state.high_watermark)
        };
        if offset >= end.offset {
            return Ok(end);
        }
        if offset == high_watermark.offset {
            return Ok(high_watermark);
        }
        Ok(self.find(offset, patience).await?.map_or(end, |Found { segment, position, header }| {
            Mark { segment, position, offset: header.base_offset() }
        }))
    }

    /// The first batch that reaches `offset`.
    pub(super) async fn find(&self, offset: Offset, patience: ReadMode) -> Result<Option<Found>> {
        match self.tail.find(offset) {
            Some((segment, position, header)) => Ok(Some(Found { segment, position, header })),
            None => boxed(|| self.find_in_files(offset, patience)).await,
        }
    }

    async fn find_in_files(&self, offset: Offset, patience: ReadMode) -> Result<Option<Found>> {
        let mut next = self.state.borrow().segments_from(offset).first().map(|it| it.base);
        while let Some(segment) = next {
            if let Some(found) = self.find_in_segment(segment, offset, patience).await? {
                return Ok(Some(found));
            }
            next = self.state.borrow().segments_from(segment).get(1).map(|it| it.base);
        }
        Ok(None)
    }

    async fn find_in_segment(
        &self,
        segment: Offset,
        offset: Offset,
        patience: ReadMode,
    ) -> Result<Option<Found>> {
        if let Some((position, header)) =
            self.context.resumes.get(&(self.file_key(segment, Kind::Log), offset))
        {
            return Ok(Some(Found { segment, position, header }));
        }
        let (before, reaching) =
            self.search(segment, Which::Offsets, patience, |it| it.offset < offset).await?;
        // Large reads end at an entry, so a reader that goes on from one is found here.
        if let Some(found) = self.indexed_batch(segment, reaching, patience).await?
            && (found.header.base_offset()..=found.header.last_offset()).contains(&offset)
        {
            return Ok(Some(found));
        }
        let from =
            self.indexed_batch(segment, before, patience).await?.map_or(0, |found| found.position);
        let from = from.max(self.state.borrow().segment(segment)?.damage.clear_from(offset));
        self.walk(segment, from, patience, |found| found.header.last_offset() >= offset).await
    }

    /// The batch that an offset index entry points to, if the entry is right.
    async fn indexed_batch(
        &self,
        segment: Offset,
        entry: Option<Entry>,
        patience: ReadMode,
    ) -> Result<Option<Found>> {
        let Some(entry) = entry.filter(|it| it.value > 0) else { return Ok(None) };
        match self.walk(segment, entry.value as u64, patience, |_| true).await {
            Err(Error::Corrupt { .. }) => Ok(None),
            found => {
                Ok(found?.filter(|it| (segment..=entry.offset).contains(&it.header.base_offset())))
            }
        }
    }

    /// The last batch boundary at or before `limit`, which lies inside the segment and at or after
    /// the end of `first`.
    pub(super) async fn boundary_before(
        &self,
        first: &Found,
        limit: u64,
        patience: ReadMode,
    ) -> Result<u64> {
        if let Some(position) = self.tail.batch_start(first.segment, limit) {
            return Ok(position);
        }
        if limit - first.position >= END_BY_INDEX_BYTES {
            let (entry, _) = self
                .search(first.segment, Which::Offsets, patience, |it| it.value <= limit as i64)
                .await?;
            if let Some(entry) = entry.filter(|it| it.value >= first.end_position() as i64) {
                return Ok(entry.value as u64);
            }
        }
        let mut boundary = first.end_position();
        let cut = |found: &Found| {
            boundary = found.position;
            found.end_position() > limit
        };
        match self.walk(first.segment, first.end_position(), patience, cut).await {
            // The batches before the damage can still be served.
            Ok(_) | Err(Error::Corrupt { .. }) => Ok(boundary),
            Err(error) => Err(error),
        }
    }

    /// The first batch from `position` on for which `stop` is true.
    pub(super) async fn walk(
        &self,
        segment: Offset,
        mut position: u64,
        patience: ReadMode,
        mut stop: impl FnMut(&Found) -> bool,
    ) -> Result<Option<Found>> {
        let size_bytes = self.state.borrow().segment(segment)?.size_bytes;
        let (mut window, mut window_position, mut windows) = (Bytes::new(), position, 0);
        while position < size_bytes {
            if position + HEADER_BYTES as u64 > window_position + window.len() as u64 {
                let len = (size_bytes - position).min(WALK_BYTES as u64) as usize;
                window = self.peek((segment, Kind::Log), position, len, patience).await?;
                window_position = position;
                // A read of cached pages does not wait, and a walk with no index can be long.
                windows += 1;
                if windows % WINDOWS_AT_ONCE == 0 {
                    tokio::task::yield_now().await;
                }
            }
            let damage =
                |error| Error::corrupt(&Kind::Log.path(&self.dir, segment), position, error);
            let header = BatchHeader::parse(&window[(position - window_position) as usize..])
                .map_err(damage)?;
            let found = Found { segment, position, header };
            if found.end_position() > size_bytes {
                return Err(damage(BatchError::Truncated));
            }
            if stop(&found) {
                return Ok(Some(found));
            }
            position = found.end_position();
        }
        Ok(None)
    }

    /// The last entry for which `is_before` holds, and the first for which it does not.
    pub(super) async fn search(
        &self,
        segment: Offset,
        which: Which,
        patience: ReadMode,
        is_before: impl Fn(&Entry) -> bool,
    ) -> Result<(Option<Entry>, Option<Entry>)> {
        let (mut low, mut high) =
            (0, self.state.borrow().segment(segment)?.indexes.count(which) as usize);
        let (mut before, mut after, mut page) = (None, None, None);
        while low < high {
            let middle = low.midpoint(high);
            let entry = match self.held_entry(segment, which, middle, &mut page)? {
                Some(entry) => entry,
                None => match self.read_entry(segment, which, middle, patience).await? {
                    Some(entry) => entry,
                    None => break,
                },
            };
            if is_before(&entry) {
                (low, before) = (middle + 1, Some(entry));
            } else {
                (high, after) = (middle, Some(entry));
            }
        }
        Ok((before, after))
    }

    /// `last` is the page that the search looked at before, and its number. Most steps stay on it.
    fn held_entry(
        &self,
        segment: Offset,
        which: Which,
        at: usize,
        last: &mut Option<(usize, Rc<[u8]>)>,
    ) -> Result<Option<Entry>> {
        let (number, within) = (at / PAGE_ENTRIES, at % PAGE_ENTRIES);
        let on_last = last.as_ref().filter(|it| it.0 == number);
        if let Some(entry) = on_last.and_then(|it| which.decode(&it.1, within, segment)) {
            return Ok(Some(entry));
        }
        let state = self.state.borrow();
        let entries = state.segment(segment)?.indexes.entries(which);
        if let Some(at) = at.checked_sub(entries.stored as usize) {
            return Ok(which.decode(&entries.pending, at, segment));
        }
        let key = (self.file_key(segment, which.kind()), number);
        *last = self.context.index_pages.get(&key).map(|page| (number, page));
        Ok(last.as_ref().and_then(|it| which.decode(&it.1, within, segment)))
    }

    /// `None` if the index file has been removed or cut short.
    async fn read_entry(
        &self,
        segment: Offset,
        which: Which,
        at: usize,
        patience: ReadMode,
    ) -> Result<Option<Entry>> {
        let key = (self.file_key(segment, which.kind()), at / PAGE_ENTRIES);
        let stored = self.state.borrow().segment(segment)?.indexes.entries(which).stored as usize;
        let first = at - at % PAGE_ENTRIES;
        let size_bytes = stored.saturating_sub(first).min(PAGE_ENTRIES) * which.entry_bytes();
        let position = (first * which.entry_bytes()) as u64;
        let read = self.peek((segment, which.kind()), position, size_bytes, patience);
        let page: Rc<[u8]> = match read.await {
            Err(error) if error.is_not_found() || matches!(error, Error::Corrupt { .. }) => {
                return Ok(None);
            }
            page => page?[..].into(),
        };
        // Mid-swap, the name may have led to the next edition, but this key ends with the swap.
        self.context.index_pages.put(key, page.clone());
        Ok(which.decode(&page, at % PAGE_ENTRIES, segment))
    }
}
