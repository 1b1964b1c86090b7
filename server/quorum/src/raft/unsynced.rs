//! Entries, a vote and a purge that Raft has asked for, and that are not yet on the disk.
//!
//! Raft goes on meanwhile, so a slow or hung disk stops no heartbeat, and the node still learns who leads
//! and what is committed. An entry counts as held only once it is synced.
//!
//! Raft takes a vote, and all that came before it, to be durable at once. So whatever tells a peer of a
//! vote, or of entries that are held, must first wait for [`Unsynced::votes_synced`].

use std::io;
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use openraft::storage::IOFlushed;
use tokio::sync::watch;
use tokio::time::Instant;

use super::lock;
use super::types::{Entry, LogId, Types, Vote};

#[derive(Default)]
pub struct Unsynced {
    queue: Mutex<Queue>,
    writing: tokio::sync::Mutex<()>,
    synced: watch::Sender<Synced>,
}

/// What one transaction writes.
#[derive(Clone, Default)]
pub struct Batch {
    pub vote: Option<Vote>,
    /// In order, up to the end of the log.
    pub entries: Vec<Arc<Entry>>,
    pub purged: Option<LogId>,
}

#[derive(Default)]
struct Queue {
    /// Each part stays until it can be read from the store.
    batch: Batch,
    waiting: Vec<IOFlushed<Types>>,
    /// Whether a flush is due that has yet to take the batch.
    is_claimed: bool,
    last_vote: Option<Vote>,
    /// How many votes have needed a sync.
    votes: u64,
    /// Of the last write, if Raft was not waiting for it.
    failure: Option<io::Error>,
}

#[derive(Clone, Copy, Default)]
struct Synced {
    votes: u64,
    last_vote_at: Option<Instant>,
}

impl Unsynced {
    pub fn push(&self, entries: impl IntoIterator<Item = Entry>, flushed: IOFlushed<Types>) {
        let mut queue = lock(&self.queue);
        queue.batch.entries.extend(entries.into_iter().map(Arc::new));
        queue.waiting.push(flushed);
    }

    /// Returns whether it needs a sync of its own. That a candidate has won promises nothing more than
    /// the vote for it did, and is written with its first entry.
    pub fn push_vote(&self, vote: Vote) -> bool {
        let mut queue = lock(&self.queue);
        let last = queue.last_vote.replace(vote);
        let is_new = last.is_none_or(|last| last.leader_id != vote.leader_id);
        queue.batch.vote = Some(vote);
        queue.votes += u64::from(is_new);
        is_new
    }

    pub fn push_purge(&self, last: LogId) {
        lock(&self.queue).batch.purged = Some(last);
    }

    /// The last that was pushed, synced or not.
    pub fn vote(&self) -> Option<Vote> {
        lock(&self.queue).last_vote
    }

    /// For when the stored vote is changed while Raft does not run.
    pub fn forget_vote(&self) {
        lock(&self.queue).last_vote = None;
    }

    pub fn entry_count(&self) -> usize {
        lock(&self.queue).batch.entries.len()
    }

    /// What is queued, with only the entries in `range`.
    pub fn within(&self, range: &impl RangeBounds<u64>) -> Batch {
        let Batch { vote, entries, purged } = &lock(&self.queue).batch;
        let entries = entries.iter().filter(|entry| range.contains(&entry.log_id.index));
        Batch { vote: *vote, entries: entries.cloned().collect(), purged: *purged }
    }

    /// Waits for every vote so far, and all that was queued before it. The caller bounds the time.
    pub async fn votes_synced(&self) {
        let votes = lock(&self.queue).votes;
        let _ = self.synced.subscribe().wait_for(|synced| synced.votes >= votes).await;
    }

    /// Whether a vote in an open election is being synced, or has been within `lately`.
    pub fn is_voting(&self, lately: Duration) -> bool {
        let synced = *self.synced.borrow();
        let queue = lock(&self.queue);
        let is_recent = synced.last_vote_at.is_some_and(|at| at.elapsed() < lately);
        queue.failure.is_none()
            && queue.last_vote.is_some_and(|vote| !vote.committed)
            && (synced.votes < queue.votes || is_recent)
    }

    /// Fails if the last write did.
    pub fn check(&self) -> io::Result<()> {
        lock(&self.queue).failure.as_ref().map_or(Ok(()), |error| Err(copy(error)))
    }

    /// Whether the caller must see to a flush. If not, one that is due will take what it has pushed.
    pub fn claim_flush(&self) -> bool {
        !std::mem::replace(&mut lock(&self.queue).is_claimed, true)
    }

    /// Writes all that is queued at once. What fails stays queued, so the log never has a gap.
    pub async fn flush(&self, write: impl AsyncFnOnce(Batch) -> io::Result<()>) {
        let _turn = self.writing.lock().await;
        let (batch, waiting, votes) = {
            let mut queue = lock(&self.queue);
            queue.is_claimed = false;
            (queue.batch.clone(), std::mem::take(&mut queue.waiting), queue.votes)
        };
        let Batch { vote, purged, .. } = batch;
        let count = batch.entries.len();
        let is_empty = count == 0 && vote.is_none() && purged.is_none();
        let written = if is_empty { Ok(()) } else { write(batch).await };
        match &written {
            Ok(()) => {
                let mut queue = lock(&self.queue);
                queue.batch.entries.drain(..count);
                queue.batch.vote.take_if(|queued| Some(*queued) == vote);
                queue.batch.purged.take_if(|queued| Some(*queued) == purged);
                queue.failure = None;
                drop(queue);
                if self.synced.borrow().votes < votes {
                    self.synced.send_replace(Synced { votes, last_vote_at: Some(Instant::now()) });
                }
            }
            // Raft hears of it with the next entry or vote, and stops.
            Err(error) if waiting.is_empty() => {
                tracing::error!("cannot write metadata: {error}");
                lock(&self.queue).failure = Some(copy(error));
            }
            Err(_) => {}
        }
        for flushed in waiting {
            flushed.io_completed(written.as_ref().map_err(copy).copied());
        }
    }
}

fn copy(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}
