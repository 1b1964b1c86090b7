//! Takes the scan past damage in what was synced after the checkpoint. It blocks.
//!
//! The damage stays, and becomes a hole. Only a log that has no other copy notes how far it is synced.
//! A replica ends at the damage, since copying the rest again also tells how its transactions ended.

use tailrace_runtime::OpenMode;

use super::{Recovery, next_sound, until_damage};
use crate::batch::{BatchHeader, HEADER_BYTES, Marker};
use crate::error::Result;
use crate::format::names::Kind;
use crate::format::segment::Segment;
use crate::types::{Mark, Offset};

const SEARCH_STEP_BYTES: u64 = 1 << 20;

impl Recovery<'_> {
    /// If the scan has stopped at `end` in what was `synced`, moves both past the damage and returns true.
    pub(super) fn pass_damage(
        &mut self,
        segment: &mut Segment,
        end: &mut Mark,
        synced: Mark,
    ) -> Result<bool> {
        let file_bytes = self.sizes[&segment.base];
        let next = self.sizes.range(segment.base.next()..).next();
        let mut limit = match next.filter(|it| *it.0 <= synced.segment) {
            Some((&offset, _)) => Mark { offset, position: file_bytes, ..*end },
            None => synced,
        };
        if end.offset > limit.offset || end.offset == limit.offset && end.position >= limit.position
        {
            return Ok(false);
        }
        // A hole has at least a byte, which is no batch.
        limit.position = limit.position.max(end.position + 1);
        if file_bytes < limit.position {
            let path = Kind::Log.path(self.dir, segment.base);
            self.disk.open(&path, OpenMode::Write)?.cut_to(limit.position)?;
            self.sizes.insert(segment.base, limit.position);
        }
        let mut scanner = self.scanner(segment.base, end.position, limit.position)?;
        let claimed = until_damage(scanner.next_header(), |_| ())?;
        let sound = self.find_sound(segment, *end, claimed, limit)?;
        let lone = claimed.filter(|it| end.position + it.size_bytes() as u64 == sound.position);
        self.abort_what_may_have_ended(segment, *end, sound, lone)?;
        self.expected.suspects.insert(segment.base);
        self.scanned_bytes += sound.position - end.position;
        (segment.size_bytes, *end) = (sound.position, sound);
        Ok(true)
    }

    /// The first sound batch after the damage at `from`, or else `limit`.
    fn find_sound(
        &self,
        segment: &Segment,
        from: Mark,
        claimed: Option<BatchHeader>,
        limit: Mark,
    ) -> Result<Mark> {
        let start_in = |bytes: &[u8], position| {
            let offset = BatchHeader::parse(bytes).ok()?.base_offset();
            (from.offset < offset && offset < limit.offset).then_some(Mark {
                offset,
                position,
                ..from
            })
        };
        let file = self.disk.open(&Kind::Log.path(self.dir, segment.base), OpenMode::Read)?;
        let read = |position: u64, most_bytes: u64| {
            let mut bytes = vec![0; (limit.position - position).min(most_bytes) as usize];
            file.read_exact_at(&mut bytes, position).map(|()| bytes)
        };
        if let Some(position) = claimed.map(|it| from.position + it.size_bytes() as u64)
            && let Some(start) = start_in(&read(position, HEADER_BYTES as u64)?, position)
            && self.sound_until(segment, start, limit)? > start
        {
            return Ok(start);
        }
        // A record's value may hold batches too, but no run of them reaches the limit.
        let mut next = from.position + 1;
        while next < limit.position {
            let (first, window) = (next, read(next, SEARCH_STEP_BYTES + HEADER_BYTES as u64)?);
            while next < limit.position.min(first + SEARCH_STEP_BYTES) {
                let start = start_in(&window[(next - first) as usize..], next);
                let reached = start.map(|it| self.sound_until(segment, it, limit)).transpose()?;
                if let Some(start) = start.filter(|_| reached == Some(limit)) {
                    return Ok(start);
                }
                next = reached.map_or(0, |it| it.position).max(next + 1);
            }
        }
        Ok(limit)
    }

    /// How far sound batches follow each other from `at`.
    fn sound_until(&self, segment: &Segment, mut at: Mark, limit: Mark) -> Result<Mark> {
        let mut scanner = self.scanner(segment.base, at.position, limit.position)?;
        while let Some(header) =
            until_damage(next_sound(&mut scanner, segment, at.offset, false), |_| ())?
        {
            at.position += header.size_bytes() as u64;
            at.offset = header.last_offset().next();
        }
        Ok(at)
    }

    /// An abort that is lost must not let its producer's next marker commit those records. `lone` is
    /// what the damage says of itself, if it is one batch.
    fn abort_what_may_have_ended(
        &mut self,
        segment: &mut Segment,
        from: Mark,
        to: Mark,
        lone: Option<BatchHeader>,
    ) -> Result<()> {
        // No one byte changes both.
        let is_plain = lone.is_some_and(|it| !it.is_control() && it.producer_id() < 0);
        if is_plain || from.offset == to.offset {
            return Ok(());
        }
        let open = self.producers.iter().filter(|it| it.1.transaction.is_some());
        let mut markers = Vec::from_iter(open.map(|(producer_id, it)| Marker {
            producer_id,
            producer_epoch: it.epoch,
            coordinator_epoch: it.coordinator_epoch.unwrap_or(0),
            is_commit: false,
        }));
        markers.sort_by_key(|it| it.producer_id);
        let named =
            markers.iter().find(|it| Some(it.producer_id) == lone.map(|it| it.producer_id()));
        let markers = named.map_or(&markers[..], std::slice::from_ref);
        for (offset, marker) in (from.offset.0..).zip(markers) {
            let mut header = BatchHeader::parse(&marker.build(self.now_ms)?)?;
            if lone.is_some_and(|it| it.size_bytes() != header.size_bytes()) {
                break;
            }
            header.set_base_offset(Offset(offset.min(to.offset.0 - 1)));
            let abort = self.producers.apply(&header, Some(*marker), self.now_ms);
            abort.into_iter().for_each(|it| segment.aborts.add(it));
        }
        Ok(())
    }
}
