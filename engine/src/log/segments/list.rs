//! A log's segments and its two ends, as plain data. Every change keeps them in order.

use std::collections::BTreeMap;
use std::ops::Range;

use super::damage::{Damage, Damaged};
use crate::batch::BatchHeader;
use crate::error::{Error, Result};
use crate::format::aborts;
use crate::format::names::Kind;
use crate::format::segment::Segment;
use crate::types::{Mark, Offset};

pub struct SegmentList {
    /// By rising base offset, and never empty. The last is the active one.
    segments: Vec<Segment>,
    /// From the first segment's base offset to `end`.
    start: Offset,
    /// After the last visible batch, which is where the active segment ends.
    end: Mark,
    /// Of the segments that compaction has given new files.
    editions: BTreeMap<Offset, u32>,
    /// Of those in which the scrubber has found any.
    damage: BTreeMap<Offset, Damage>,
    /// What the disk would not give the scrubber. Reads still try, since that may pass.
    unreadable: BTreeMap<Offset, Damage>,
}

impl SegmentList {
    pub fn new(segments: Vec<Segment>, start: Offset, end: Mark) -> SegmentList {
        let (editions, damage, unreadable) = Default::default();
        let list = SegmentList { segments, start, end, editions, damage, unreadable };
        list.assert_in_order();
        list
    }

    fn assert_in_order(&self) {
        let (first, active) = (self.segments[0].base, self.active());
        assert!(first <= self.start && self.start <= self.end.offset, "the start is in the log");
        assert_eq!((active.base, active.size_bytes), (self.end.segment, self.end.position));
        assert!(active.base <= self.end.offset, "the end is in the active segment");
        debug_assert!(self.segments.is_sorted_by(|a, b| a.base < b.base));
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn end(&self) -> Mark {
        self.end
    }

    pub fn all(&self) -> &[Segment] {
        &self.segments
    }

    pub fn active(&self) -> &Segment {
        &self.segments[self.segments.len() - 1]
    }

    /// The segment that would hold `offset`, and those after it.
    pub fn from(&self, offset: Offset) -> &[Segment] {
        &self.segments[self.segments.partition_point(|it| it.base <= offset).saturating_sub(1)..]
    }

    /// The base offset of the segment after the one at `base`.
    pub fn next_base(&self, base: Offset) -> Option<Offset> {
        self.from(base).get(1).map(|next| next.base)
    }

    /// Each segment, with the offset where the next begins or the log ends.
    pub fn with_ends(&self) -> impl Iterator<Item = (&Segment, Offset)> {
        let ends = self.segments[1..].iter().map(|next| next.base).chain([self.end.offset]);
        self.segments.iter().zip(ends)
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size_bytes).sum()
    }

    pub fn index_of(&self, base: Offset) -> Option<usize> {
        self.segments.binary_search_by_key(&base, |it| it.base).ok()
    }

    /// Fails if the segment has gone since the caller last looked.
    pub fn get(&self, base: Offset) -> Result<&Segment> {
        self.index_of(base).map(|at| &self.segments[at]).ok_or_else(|| self.out_of_range(base))
    }

    /// One that has gone has an edition that no file ever had.
    pub fn edition(&self, base: Offset) -> u32 {
        self.index_of(base).map_or(u32::MAX, |_| self.editions.get(&base).copied().unwrap_or(0))
    }

    pub fn damage(&self, base: Offset) -> &Damage {
        static NONE: Damage = Damage::NONE;
        self.damage.get(&base).unwrap_or(&NONE)
    }

    /// The segments with known damage.
    pub fn damaged(&self) -> Vec<Offset> {
        self.damage.keys().copied().collect()
    }

    pub fn with_unreadable(&self) -> impl Iterator<Item = Offset> {
        self.unreadable.keys().copied()
    }

    /// What is damaged or unreadable in one segment.
    pub fn holes_in(&self, base: Offset) -> impl Iterator<Item = &Damaged> {
        [&self.damage, &self.unreadable]
            .into_iter()
            .filter_map(move |it| it.get(&base))
            .flat_map(Damage::all)
    }

    /// The same in all of them from the start on, each with its segment.
    pub fn holes(&self) -> impl Iterator<Item = (Offset, &Damaged)> {
        let segments = self.damage.iter().chain(&self.unreadable);
        let all =
            segments.flat_map(|(&base, damage)| damage.all().iter().map(move |it| (base, it)));
        all.filter(|(_, it)| it.offsets.end > self.start)
    }

    /// The known damage that holds any of `offsets`, and its segment.
    pub fn damage_among(&self, offsets: Range<Offset>) -> Option<(Offset, &Damaged)> {
        let overlaps =
            |it: &&Damaged| it.offsets.start.max(offsets.start) < it.offsets.end.min(offsets.end);
        self.damage
            .iter()
            .find_map(|(&base, damage)| Some((base, damage.all().iter().find(overlaps)?)))
    }

    pub fn out_of_range(&self, offset: Offset) -> Error {
        Error::OffsetOutOfRange { offset, start: self.start, end: self.end.offset }
    }

    fn active_mut(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a log has an active segment")
    }

    /// Takes in a batch that has been written at the end, and the transaction that it aborts.
    pub fn append(
        &mut self,
        header: &BatchHeader,
        abort: Option<aborts::Entry>,
        index_interval_bytes: u32,
        now_ms: i64,
    ) {
        assert!(self.end.offset <= header.base_offset(), "offsets only rise");
        let active = self.active_mut();
        assert!(active.can_index(header.last_offset()), "the batch belongs in this segment");
        if active.size_bytes == 0 {
            active.opened_ms = now_ms;
        }
        active.written_ms = now_ms;
        active.add(header, index_interval_bytes);
        if let Some(abort) = abort {
            active.aborts.add(abort);
        }
        self.end.position = active.size_bytes;
        self.end.offset = header.last_offset().next();
    }

    /// Seals the active segment, and starts an empty one at the end.
    pub fn roll(&mut self) {
        assert!(self.end.segment < self.end.offset, "an empty segment is not rolled");
        self.close_time_index();
        self.segments.push(Segment::empty(self.end.offset));
        self.end = Mark::start_of(self.end.offset);
    }

    /// Of the active segment.
    pub fn close_time_index(&mut self) {
        self.active_mut().indexes.close_time_index();
    }

    pub fn raise_start(&mut self, offset: Offset) {
        self.start = self.start.max(offset);
        self.assert_in_order();
    }

    /// Takes the oldest sealed segments out, or puts one in the place of any that are neighbours.
    pub(super) fn replace(&mut self, range: Range<usize>, with: Option<Segment>) {
        assert!(range.end < self.segments.len(), "the active segment stays");
        let first = self.segments[range.start].base;
        let edition = with.as_ref().map(|_| (first, self.edition(first) + 1));
        assert!(with.as_ref().map_or(range.start == 0, |it| it.base == first), "no hole is left");
        for removed in self.segments.splice(range, with) {
            self.editions.remove(&removed.base);
            self.damage.remove(&removed.base);
            self.unreadable.remove(&removed.base);
        }
        self.editions.extend(edition);
        self.raise_start(self.segments[0].base);
    }

    /// Notes that the first `bytes` of an index's pending entries are in its file.
    pub fn note_stored(&mut self, base: Offset, kind: Kind, bytes: usize) {
        if let Some(at) = self.index_of(base) {
            self.segments[at].note_stored(kind, bytes);
        }
    }

    pub fn set_unreadable(&mut self, base: Offset, unreadable: Damage) {
        self.unreadable.remove(&base);
        if !unreadable.all().is_empty() && self.index_of(base).is_some() {
            self.unreadable.insert(base, unreadable);
        }
    }

    pub(super) fn note_damage(&mut self, base: Offset, damaged: Damaged) {
        if self.index_of(base).is_some() {
            self.damage.entry(base).or_default().add(damaged);
        }
    }
}
