//! Finds the batches that a repair must leave out, though another replica has them.
//!
//! A log that was copied from a compacted one never saw the records that had gone, so its aborted
//! transactions do not cover them. From a replica that is less compacted they would come back as committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tailrace_runtime::File;

use super::markers::Around;
use crate::batch::{BatchHeader, Marker};
use crate::error::Result;
use crate::format::Scanner;
use crate::types::Offset;

const WRITE_BYTES: usize = 1 << 20;

/// The first offset of each transaction, by its producer and an offset after its last batch.
type Spans = BTreeMap<(i64, Offset), Offset>;

/// The transactions of the batches that a patch has taken.
#[derive(Default)]
pub struct Taken {
    open: BTreeMap<i64, Offset>,
    aborted: Spans,
    /// Those whose markers may be in a part that is still lost.
    broken_off: Spans,
    with_marker: BTreeSet<i64>,
}

/// Those that are left out.
pub struct Strays(Spans);

impl Taken {
    pub fn note(&mut self, header: &BatchHeader, body: &[u8]) {
        let (id, offset) = (header.producer_id(), header.base_offset());
        if header.is_control() {
            self.with_marker.insert(id);
            if let Some(first) = self.open.remove(&id)
                && Marker::of(header, body).is_some_and(|it| !it.is_commit)
            {
                self.aborted.insert((id, offset), first);
            }
        } else if header.is_transactional() {
            self.open.entry(id).or_insert(offset);
        }
    }

    pub fn note_lost_from(&mut self, offset: Offset) {
        let open = std::mem::take(&mut self.open).into_iter();
        self.broken_off.extend(open.map(|(id, first)| ((id, offset), first)));
    }

    pub fn has_marker(&self, producer_id: i64) -> bool {
        self.with_marker.contains(&producer_id)
    }

    /// `None` if other damage hides how one of them ended.
    pub async fn strays(mut self, around: Around<'_>) -> Result<Option<Strays>> {
        let end = around.hole.offsets.end;
        let mut trailing =
            Spans::from_iter(self.open.iter().map(|(&id, &first)| ((id, end), first)));
        for spans in [&mut trailing, &mut self.broken_off] {
            let now = around.parts.state.producers();
            let open_from = |id| now.get(id).and_then(|it| it.transaction);
            spans.retain(|&(id, _), first| open_from(id).is_none_or(|it| it > *first));
        }
        let known = around.aborts().await?.unwrap_or_default().into_iter();
        let known = Strays(known.map(|it| ((it.producer_id, it.last), it.first)).collect());
        for spans in [&mut trailing, &mut self.broken_off, &mut self.aborted] {
            spans.retain(|&(id, _), first| !known.cover(id, *first));
        }
        let endings = around.next_endings(trailing.keys().map(|it| it.0).collect()).await?;
        if endings.damage.is_some() || !self.broken_off.is_empty() {
            return Ok(None);
        }
        trailing.retain(|(id, _), _| endings.is_commit.get(id) != Some(&true));
        self.aborted.append(&mut trailing);
        Ok(Some(Strays(self.aborted)))
    }
}

impl Strays {
    fn cover(&self, producer_id: i64, offset: Offset) -> bool {
        let next = self.0.range((producer_id, offset)..).next();
        next.is_some_and(|(&(id, _), &first)| id == producer_id && first <= offset)
    }

    /// Takes them out of this part of `file`, and returns where that then ends. It blocks.
    pub fn remove_from(&self, file: &File, part: Range<u64>) -> Result<u64> {
        if self.0.is_empty() {
            return Ok(part.end);
        }
        let mut scanner = Scanner::new(file.clone(), part.start, part.end).whole();
        let (mut end, mut kept) = (part.start, Vec::new());
        loop {
            let header = scanner.next_header()?;
            if header.is_none() || kept.len() >= WRITE_BYTES {
                file.write_all_at(&kept, end)?;
                end += std::mem::take(&mut kept).len() as u64;
            }
            let Some(header) = header else { return Ok(file.sync().map(|()| end)?) };
            let is_data = header.is_transactional() && !header.is_control();
            if !is_data || !self.cover(header.producer_id(), header.base_offset()) {
                kept.extend_from_slice(scanner.batch()?.as_bytes());
            }
        }
    }
}
