//! Reads a segment's indexes, of which the first part is in a file and the rest in memory.

use std::ops::Range;
use std::rc::Rc;

use super::access::Access;
use crate::error::{Error, Result};
use crate::format::aborts::PAGE_ENTRIES;
use crate::format::index::{Entry, Which, sum_of};
use crate::format::names::Kind;
use crate::format::placement::Placement;
use crate::resources::PAGE_BYTES;
use crate::types::Offset;

/// A page has this many entries, or as many as fit.
const MAX_PAGE_ENTRIES: usize = 256;

/// Other tasks get a turn each time this many have been loaded.
const ENTRIES_AT_ONCE: usize = 4096;

const _: () = assert!(PAGE_ENTRIES == PAGE_BYTES / Kind::Aborts.entry_bytes());

/// The last entry for which `is_before` holds, and the first for which it does not. If the file has
/// been removed or cut short, they are the nearest that were seen.
pub async fn search(
    access: &Access<'_>,
    segment: Offset,
    which: Which,
    is_before: impl Fn(&Entry) -> bool,
) -> Result<(Option<Entry>, Option<Entry>)> {
    bisect(access, segment, which, is_before).await.map(|(_, around)| around)
}

/// What the batches that start within `positions` of a segment are held against.
pub async fn placement(
    access: &Access<'_>,
    segment: Offset,
    positions: Range<u64>,
) -> Result<Placement> {
    let (state, which) = (access.state(), Which::Offsets);
    let (mut placement, count) = {
        let list = state.list();
        let (it, end) = (list.get(segment)?, list.next_base(segment).unwrap_or(list.end().offset));
        (Placement::of(it, end, &state.epochs()), it.indexes.count(which) as usize)
    };
    if !placement.needs_index() {
        return Ok(placement);
    }
    let is_before = |it: &Entry| it.value < positions.start as i64;
    let (first, _) = Box::pin(bisect(access, segment, which, is_before)).await?;
    let mut index = Index::new(access, segment, which.kind());
    for at in first..count {
        match index.entry(at, |bytes, at| which.decode(bytes, at, segment)).await {
            Ok(Some(entry)) if entry.value >= positions.end as i64 => break,
            Ok(Some(entry)) => placement.entries.push_back(entry),
            Ok(None) | Err(Error::Corrupt { .. }) => {
                let path = which.kind().path(access.segments().dir(), segment);
                return Err(Error::doubt(&path, format!("it lacks entry {at}")));
            }
            Err(error) => return Err(error),
        }
        if (at - first) % ENTRIES_AT_ONCE == ENTRIES_AT_ONCE - 1 {
            tokio::task::yield_now().await;
        }
    }
    Ok(placement)
}

/// As [`search`], with how many entries are before.
async fn bisect(
    access: &Access<'_>,
    segment: Offset,
    which: Which,
    is_before: impl Fn(&Entry) -> bool,
) -> Result<(usize, (Option<Entry>, Option<Entry>))> {
    let count = access.state().list().get(segment)?.indexes.count(which);
    let mut index = Index::new(access, segment, which.kind());
    let (mut low, mut high, mut before, mut after) = (0, count as usize, None, None);
    while low < high {
        let middle = low.midpoint(high);
        match index.entry(middle, |bytes, at| which.decode(bytes, at, segment)).await {
            Ok(Some(entry)) if is_before(&entry) => (low, before) = (middle + 1, Some(entry)),
            Ok(Some(entry)) => (high, after) = (middle, Some(entry)),
            Ok(None) | Err(Error::Corrupt { .. }) => break,
            Err(error) if error.is_not_found() => break,
            Err(error) => return Err(error),
        }
    }
    Ok((low, (before, after)))
}

/// One index, read through the shard's cache of pages.
pub struct Index<'a> {
    access: &'a Access<'a>,
    segment: Offset,
    kind: Kind,
    /// The page that was looked at before, and its number. Most steps of a search stay on it.
    last: Option<(usize, Rc<[u8]>)>,
}

impl<'a> Index<'a> {
    pub fn new(access: &'a Access<'a>, segment: Offset, kind: Kind) -> Index<'a> {
        Index { access, segment, kind, last: None }
    }

    /// Entry number `at`, if `decode` finds it plausible.
    pub async fn entry<T>(
        &mut self,
        at: usize,
        decode: impl Fn(&[u8], usize) -> Option<T>,
    ) -> Result<Option<T>> {
        let (segments, entry_bytes) = (self.access.segments(), self.kind.entry_bytes());
        let page_entries = MAX_PAGE_ENTRIES.min(PAGE_BYTES / entry_bytes);
        let (number, within) = (at / page_entries, at % page_entries);
        let on_last = self.last.as_ref().filter(|it| it.0 == number);
        if let Some(entry) = on_last.and_then(|it| decode(&it.1, within)) {
            return Ok(Some(entry));
        }
        let (stored, sum) = {
            let list = segments.list();
            let segment = list.get(self.segment)?;
            let mut all = segment.index_entries().into_iter();
            let entries = all.find(|it| it.kind == self.kind).expect("the kind is an index's");
            match at.checked_sub(entries.stored as usize) {
                Some(at) => return Ok(decode(&entries.pending, at)),
                None if self.kind == Kind::Aborts && segment.aborts.are_lost() => return Ok(None),
                None => (entries.stored as usize, segment.aborts.page_sums.get(number).copied()),
            }
        };
        let pages = &segments.resources().index_pages;
        let key = (segments.file_key(self.segment, self.kind), number);
        // A cached page may be from when the file was shorter.
        let page = match pages.get(&key).filter(|page| decode(page, within).is_some()) {
            Some(page) => page,
            None => {
                let first = at - within;
                let position = (first * entry_bytes) as u64;
                let size_bytes = (stored - first).min(page_entries) * entry_bytes;
                let bytes = self.access.peek(self.segment, self.kind, position, size_bytes).await?;
                if self.kind == Kind::Aborts && Some(sum_of(self.kind, first as u32, &bytes)) != sum
                {
                    return Ok(None);
                }
                let page = Rc::<[u8]>::from(&bytes[..]);
                // Mid-swap, the name may have led to the next edition, but this key ends with the swap.
                pages.put(key, page.clone());
                page
            }
        };
        Ok(decode(&self.last.insert((number, page)).1, within))
    }
}
