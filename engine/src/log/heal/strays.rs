//! Finds the batches that a repair must leave out, though another replica has them.
//!
//! A log that was copied from a compacted one never saw the records that had gone, so its aborted
//! transactions do not cover them. From a replica that is less compacted they would come back as committed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tailrace_runtime::File;

use super::markers::Around;
use crate::batch::{BatchHeader, HEADER_BYTES, Marker};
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
}

/// Those that are not taken.
pub struct Strays {
    left_out: Spans,
    /// They stay lost for as long as other damage hides how they ended.
    undecided: Spans,
}

fn covers(spans: &Spans, producer_id: i64, offset: Offset) -> bool {
    let next = spans.range((producer_id, offset)..).next();
    next.is_some_and(|(&(id, _), &first)| id == producer_id && first <= offset)
}

impl Taken {
    pub fn note(&mut self, header: &BatchHeader, body: &[u8]) {
        let (id, offset) = (header.producer_id(), header.base_offset());
        if header.is_control() {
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

    /// With `is_as_it_was`, the batches are taken for those that the hole held.
    pub async fn strays(mut self, around: Around<'_>, is_as_it_was: bool) -> Result<Strays> {
        let end = around.hole.offsets.end;
        let mut trailing =
            Spans::from_iter(self.open.iter().map(|(&id, &first)| ((id, end), first)));
        for spans in [&mut trailing, &mut self.broken_off] {
            let now = around.parts.state.producers();
            let open_from = |id| now.get(id).and_then(|it| it.transaction);
            spans.retain(|&(id, _), first| open_from(id).is_none_or(|it| it > *first));
        }
        let known = around.aborts().await?.unwrap_or_default().into_iter();
        let known = Spans::from_iter(known.map(|it| ((it.producer_id, it.last), it.first)));
        for spans in [&mut trailing, &mut self.broken_off] {
            self.aborted.extend(spans.extract_if(.., |&(id, _), first| covers(&known, id, *first)));
        }
        let endings = around.next_endings(trailing.keys().map(|it| it.0).collect()).await?;
        for (key, first) in trailing {
            match endings.is_commit.get(&key.0) {
                Some(true) => None,
                None if endings.damage.is_some() => self.broken_off.insert(key, first),
                Some(false) | None => self.aborted.insert(key, first),
            };
        }
        if is_as_it_was {
            self.broken_off.clear();
        }
        Ok(Strays { left_out: self.aborted, undecided: self.broken_off })
    }
}

impl Strays {
    pub fn are_decided(&self) -> bool {
        self.undecided.is_empty()
    }

    /// Takes them, and the batches at `needless`, out of this part of `file`. Returns where that then ends, and whether it has a sound
    /// batch left. It blocks.
    pub fn remove_from(
        &self,
        file: &File,
        part: Range<u64>,
        needless: &BTreeSet<Offset>,
    ) -> Result<(u64, bool)> {
        let mut scanner = Scanner::new(file.clone(), part.start, part.end).whole();
        let (mut end, mut kept, mut has_sound) = (part.start, Vec::new(), false);
        loop {
            let header = scanner.next_header()?;
            if header.is_none() || kept.len() >= WRITE_BYTES {
                file.write_all_at(&kept, end)?;
                end += std::mem::take(&mut kept).len() as u64;
            }
            let Some(mut header) = header else {
                return Ok(file.sync().map(|()| (end, has_sound))?);
            };
            let is_data = header.is_transactional() && !header.is_control();
            let is_in =
                |spans| is_data && covers(spans, header.producer_id(), header.base_offset());
            if is_in(&self.undecided) {
                header.spoil(HEADER_BYTES as u64);
                kept.extend_from_slice(header.as_bytes());
            } else if !is_in(&self.left_out) && !needless.contains(&header.base_offset()) {
                let batch = scanner.batch()?;
                has_sound = has_sound || batch.verify_crc().is_ok();
                kept.extend_from_slice(batch.as_bytes());
            }
        }
    }
}
