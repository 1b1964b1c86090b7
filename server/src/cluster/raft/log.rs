//! The Raft log and vote, kept in the [`Store`].
//!
//! The commit index is not stored: a node learns it again from the first entry of a new term.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use redb::ReadableTable;

use super::records::Record;
use super::store::{LOG, PURGED, STATE, Store, VOTE, get, put};
use super::types::{Entry, LogId, Types, Vote};

#[derive(Clone)]
pub struct Log(pub Store);

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let bounds = (range.start_bound().cloned(), range.end_bound().cloned());
        self.0
            .read(move |transaction| {
                let log = transaction.open_table(LOG)?;
                log.range(bounds)?.map(|row| Ok(Entry::decode(row?.1.value())?)).collect()
            })
            .await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        self.0.read(|transaction| get(&transaction.open_table(STATE)?, VOTE)).await
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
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
        let vote = *vote;
        self.0.write(move |transaction| put(transaction, VOTE, &vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<Entry> = entries.into_iter().collect();
        self.0
            .write(move |transaction| {
                let mut log = transaction.open_table(LOG)?;
                for entry in entries {
                    log.insert(entry.log_id.index, entry.encode()?.as_slice())?;
                }
                Ok(())
            })
            .await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last_kept: Option<LogId>) -> io::Result<()> {
        let first = last_kept.map_or(0, |id| id.index + 1);
        self.0
            .write(move |transaction| {
                Ok(transaction.open_table(LOG)?.retain_in(first.., |_, _| false)?)
            })
            .await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.0
            .write(move |transaction| {
                transaction.open_table(LOG)?.retain_in(..=last.index, |_, _| false)?;
                put(transaction, PURGED, &last)
            })
            .await
    }
}
