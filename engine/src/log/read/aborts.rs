//! Finds the aborted transactions that a reader must skip. They stay in each segment's `.txnindex`,
//! and are read through the cache of index pages. A log with none from an offset on reads nothing.

use std::ops::Range;

use super::access::Access;
use super::index::{Index, search};
use crate::error::{Error, Result};
use crate::format::aborts::{Abort, Entry};
use crate::format::index::Which;
use crate::format::names::Kind;
use crate::log::state::LogState;
use crate::types::Offset;

/// The first segment with an abort marker from `offset` on, how many it has, and the last.
pub fn next_aborts(state: &LogState, offset: Offset) -> Option<(Offset, usize, Offset)> {
    let list = state.list();
    let segment = list.from(offset).iter().find(|it| it.aborts.last >= Some(offset))?;
    Some((segment.base, segment.aborts.count(), segment.aborts.last?))
}

/// [`aborts_in`], for those of `offsets` that lie before a position in a segment, or a few more.
pub async fn aborts_before(
    access: &Access<'_>,
    offsets: Range<Offset>,
    segment: Offset,
    position: u64,
) -> Result<Vec<Abort>> {
    let (_, after) =
        search(access, segment, Which::Offsets, |it| it.value < position as i64).await?;
    // Two entries, since one that is altered could end the search early and so hide an abort.
    let beyond = after.map_or(i64::MAX, |it| it.value);
    let (_, later) = search(access, segment, Which::Offsets, |it| it.value <= beyond).await?;
    let next = access.state().list().next_base(segment);
    let end = after
        .zip(later)
        .map(|(a, b)| a.offset.max(b.offset))
        .or(next)
        .map_or(offsets.end, |it| it.min(offsets.end));
    aborts_in(access, offsets.start..end).await
}

/// The aborted transactions that overlap `offsets`, which must be stable, by first offset.
pub async fn aborts_in(access: &Access<'_>, offsets: Range<Offset>) -> Result<Vec<Abort>> {
    let (mut found, mut from) = (Vec::new(), offsets.start);
    'segments: while let Some((segment, count, last)) = next_aborts(access.state(), from) {
        let (mut low, mut high) = (0, if segment >= from { 0 } else { count });
        while low < high {
            let middle = low.midpoint(high);
            match entry(access, segment, middle).await?.abort.last < from {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        for at in low..count {
            let Entry { abort, stable } = entry(access, segment, at).await?;
            found.extend(abort.overlaps(&offsets).then_some(abort));
            if stable >= offsets.end {
                break 'segments;
            }
            tokio::task::coop::consume_budget().await;
        }
        from = last.next();
    }
    found.sort_unstable_by_key(|it| it.first);
    Ok(found)
}

/// Unlike the other indexes this is no hint, so a fault in it fails the read.
async fn entry(access: &Access<'_>, segment: Offset, at: usize) -> Result<Entry> {
    Index::new(access, segment, Kind::Aborts).entry(at, Entry::decode).await?.ok_or_else(|| {
        let path = Kind::Aborts.path(access.segments().dir(), segment);
        let detail = "it does not have the aborted transactions that were written to it";
        Error::corrupt(&path, (at * Kind::Aborts.entry_bytes()) as u64, detail)
    })
}
