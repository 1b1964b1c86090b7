//! Searches a segment's offset index or time index, of which the first part is in a file and the rest
//! in memory.

use std::rc::Rc;

use super::access::{Access, Page};
use crate::error::{Error, Result};
use crate::format::index::{Entry, Which};
use crate::resources::PAGE_BYTES;
use crate::types::Offset;

/// As many as fit in a page, of the larger kind.
const PAGE_ENTRIES: usize = PAGE_BYTES / Which::Times.entry_bytes();

/// The last entry for which `is_before` holds, and the first for which it does not. If the file has
/// been removed or cut short, they are the nearest that were seen.
pub async fn search(
    access: &Access<'_>,
    segment: Offset,
    which: Which,
    is_before: impl Fn(&Entry) -> bool,
) -> Result<(Option<Entry>, Option<Entry>)> {
    let count = access.state().list().get(segment)?.indexes.count(which);
    let mut index = Index { access, segment, which, last: None };
    let (mut low, mut high, mut before, mut after) = (0, count as usize, None, None);
    while low < high {
        let middle = low.midpoint(high);
        let entry = match index.held_entry(middle)? {
            None => index.read_entry(middle).await?,
            held => held,
        };
        match entry {
            Some(entry) if is_before(&entry) => (low, before) = (middle + 1, Some(entry)),
            Some(entry) => (high, after) = (middle, Some(entry)),
            None => break,
        }
    }
    Ok((before, after))
}

struct Index<'a> {
    access: &'a Access<'a>,
    segment: Offset,
    which: Which,
    /// The page that the search looked at before, and its number. Most steps stay on it.
    last: Option<(usize, Rc<[u8]>)>,
}

impl Index<'_> {
    fn page_of(&self, at: usize) -> Page {
        let (kind, entry_bytes) = (self.which.kind(), self.which.entry_bytes());
        let number = at / PAGE_ENTRIES;
        Page { segment: self.segment, kind, number, entries: PAGE_ENTRIES, entry_bytes }
    }

    fn on_last_page(&self, at: usize) -> Option<Entry> {
        let (_, bytes) = self.last.as_ref().filter(|it| it.0 == at / PAGE_ENTRIES)?;
        self.which.decode(bytes, at % PAGE_ENTRIES, self.segment)
    }

    fn held_entry(&mut self, at: usize) -> Result<Option<Entry>> {
        if let Some(entry) = self.on_last_page(at) {
            return Ok(Some(entry));
        }
        let list = self.access.state().list();
        let entries = list.get(self.segment)?.indexes.entries(self.which);
        if let Some(at) = at.checked_sub(entries.stored as usize) {
            return Ok(self.which.decode(&entries.pending, at, self.segment));
        }
        let page = self.page_of(at);
        self.last = self.access.cached_page(&page).map(|bytes| (page.number, bytes));
        Ok(self.on_last_page(at))
    }

    async fn read_entry(&self, at: usize) -> Result<Option<Entry>> {
        let stored =
            self.access.state().list().get(self.segment)?.indexes.entries(self.which).stored;
        match self.access.read_page(&self.page_of(at), stored as usize).await {
            Err(error) if error.is_not_found() || matches!(error, Error::Corrupt { .. }) => {
                Ok(None)
            }
            bytes => Ok(self.which.decode(&bytes?, at % PAGE_ENTRIES, self.segment)),
        }
    }
}
