//! The Raft log and vote, kept in the [`Store`].
//!
//! The commit index is not stored: a node learns it again from the first entry of a new term.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use redb::ReadableTable;

use super::records::Record;
use super::store::{LOG, PURGED, STATE, Store, VOTE, get};
use super::types::{Entry, LogId, Types, Vote};
use super::unsynced::Batch;

/// A batch for another node ends with the entry that takes it past this.
const BATCH_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Log(pub Store);

impl Log {
    async fn read(
        &self,
        range: (Bound<u64>, Bound<u64>),
        limit_bytes: usize,
    ) -> io::Result<Vec<Entry>> {
        // Taken first, because an entry leaves the queue only after it has reached the store.
        let Batch { entries: mut unsynced, purged, .. } = self.0.unsynced.within(&range);
        let is_purged = move |index| purged.is_some_and(|last| index <= last.index);
        unsynced.retain(|entry| !is_purged(entry.log_id.index));
        // These are replicated and applied even while the disk hangs.
        if unsynced.first().is_some_and(|first| range.0 == Bound::Included(first.log_id.index)) {
            return take(&unsynced, limit_bytes);
        }
        self.0
            .read(move |transaction| {
                let (mut entries, mut size_bytes) = (Vec::new(), 0);
                for row in transaction.open_table(LOG)?.range(range)? {
                    let (index, bytes) = row?;
                    if is_purged(index.value()) {
                        continue;
                    }
                    entries.push(Entry::decode(bytes.value())?);
                    size_bytes += bytes.value().len();
                    if size_bytes >= limit_bytes {
                        return Ok(entries);
                    }
                }
                let last = entries.last().map(|it| it.log_id.index);
                unsynced.retain(|it| Some(it.log_id.index) > last);
                entries.extend(take(&unsynced, limit_bytes - size_bytes)?);
                Ok(entries)
            })
            .await
    }
}

/// The first of them, up to the one that takes their size to the limit.
fn take(entries: &[Arc<Entry>], limit_bytes: usize) -> io::Result<Vec<Entry>> {
    let (mut taken, mut size_bytes) = (Vec::new(), 0);
    for entry in entries {
        taken.push(Entry::clone(entry));
        // With no limit there is no need to measure them.
        size_bytes += if limit_bytes <= BATCH_BYTES { entry.encode()?.len() } else { 0 };
        if size_bytes >= limit_bytes {
            break;
        }
    }
    Ok(taken)
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.read((range.start_bound().cloned(), range.end_bound().cloned()), usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read((Bound::Included(start), Bound::Excluded(end)), BATCH_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        match self.0.unsynced.vote() {
            None => self.0.read(|transaction| get(&transaction.open_table(STATE)?, VOTE)).await,
            vote => Ok(vote),
        }
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        self.0.settle().await;
        self.0
            .read(|transaction| {
                let last_purged_log_id = get(&transaction.open_table(STATE)?, PURGED)?;
                let last_log_id = match transaction.open_table(LOG)?.last()? {
                    Some((_, bytes)) => Some(Entry::decode(bytes.value())?.log_id),
                    None => last_purged_log_id,
                };
                Ok(LogState { last_purged_log_id, last_log_id })
            })
            .await
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.0.unsynced.check()?;
        if self.0.unsynced.push_vote(*vote) {
            self.0.settle_soon();
        }
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        self.0.unsynced.push(entries, flushed);
        self.0.settle_soon();
        Ok(())
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        self.0.settle().await;
        let first = last_kept.map_or(0, |id| id.index + 1);
        self.0
            .write(move |transaction| {
                Ok(transaction.open_table(LOG)?.retain_in(first.., |_, _| false)?)
            })
            .await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.0.unsynced.push_purge(last);
        self.0.settle_soon();
        Ok(())
    }
}
