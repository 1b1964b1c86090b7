//! Loads the segments before the recovery point from the ends of their indexes, and rebuilds the
//! indexes that are wrong. It blocks.

use super::{Recovery, report, until_damage};
use crate::error::Result;
use crate::format::aborts::Aborts;
use crate::format::checkpoint::Checkpoint;
use crate::format::placement::Gaps;
use crate::format::producers::Producers;
use crate::format::segment::Segment;
use crate::types::Offset;

impl Recovery<'_> {
    pub(super) fn load_trusted(&mut self, checkpoint: &Checkpoint) -> Result<Vec<Segment>> {
        let mark = checkpoint.mark;
        let sealed = self.sizes.range(..mark.segment).map(|(&base, &size)| (base, size, None));
        let last = (mark.segment, mark.position, Some(checkpoint.index_entries));
        let (mut segments, mut carried) = (Vec::new(), None);
        for (base, size_bytes, counts) in Vec::from_iter(sealed.chain([last])) {
            let (end, producers) = (counts.map(|_| mark.offset), carried.take());
            let mut loaded = Segment::load(self.disk, self.dir, base, size_bytes, counts)?;
            let listed = self.expected.get(base).copied();
            let mut aborts = None;
            if let Some(listed) = &listed {
                loaded = loaded.and_then(|it| it.if_listed(listed));
                aborts = Aborts::load_listed(self.disk, self.dir, listed)?;
            } else if loaded.is_some() {
                aborts = self.load_aborts(base, end)?;
                loaded.take_if(|_| aborts.is_none());
            }
            let is_loaded = loaded.is_some();
            let (mut segment, may_have_marker) =
                loaded.map_or_else(|| self.reindex(base, size_bytes), |it| Ok((it, true)))?;
            // These go first, since it is the lack of the other indexes that has them done again
            // after a crash.
            if let Some(aborts) = aborts {
                segment.aborts = aborts;
            } else if may_have_marker || self.with_aborts.contains(&base) {
                (segment.aborts, carried) = self.rebuild_aborts(&segment, end, producers)?;
            }
            if !is_loaded {
                segment.replace_indexes(self.disk, self.dir)?;
            }
            segments.push(segment);
        }
        Ok(segments)
    }

    /// A segment with index entries made from its batches, and whether it may hold a marker. One
    /// that is damaged keeps its size and its newest timestamp.
    fn reindex(&mut self, base: Offset, size_bytes: u64) -> Result<(Segment, bool)> {
        let (mut segment, mut has_marker) = (Segment::empty(base), false);
        let mut scanner = self.scanner(base, 0, size_bytes)?;
        while let Some(header) = until_damage(scanner.next_header(), report)? {
            if !segment.can_index(header.last_offset()) {
                report(&scanner.damage("the offsets do not belong in this segment"));
                break;
            }
            segment.add(&header, self.index_interval_bytes);
            has_marker |= header.is_control();
        }
        let is_damaged = segment.size_bytes < size_bytes;
        if is_damaged {
            self.expected.suspects.insert(base);
            segment.gaps = Gaps::Unknown;
        }
        if let Some(listed) = self.expected.get(base) {
            segment.indexes.raise_max_timestamp(listed.max_timestamp);
        }
        Ok((Segment { size_bytes, ..segment }, has_marker || is_damaged))
    }

    /// It takes the producers at the segment's start if they are known, and returns those at its end.
    fn rebuild_aborts(
        &mut self,
        &Segment { base, size_bytes, .. }: &Segment,
        end: Option<Offset>,
        producers: Option<Producers>,
    ) -> Result<(Aborts, Option<Producers>)> {
        let rebuilt = self.replay().rebuild_aborts(base, size_bytes, producers);
        if let Some((aborts, producers)) = until_damage(rebuilt.map(Some), report)? {
            return Ok((aborts, Some(producers)));
        }
        self.expected.suspects.insert(base);
        let aborts = match self.expected.get(base) {
            Some(listed) => Aborts::lost(listed),
            // Past damage, the old file knows more.
            None => self.load_aborts(base, end)?.unwrap_or_else(Aborts::none),
        };
        Ok((aborts, None))
    }

    /// Of a sealed segment, or with `end` of the checkpoint's. `None` if they must be rebuilt.
    fn load_aborts(&self, base: Offset, end: Option<Offset>) -> Result<Option<Aborts>> {
        match end {
            _ if !self.with_aborts.contains(&base) => Ok(Some(Aborts::none())),
            None => Aborts::load(self.disk, self.dir, base),
            Some(end) => Aborts::load_before(self.disk, self.dir, base, end),
        }
    }
}
