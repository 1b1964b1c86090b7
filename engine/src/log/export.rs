//! A log's side of tiering: what is due for upload, and a sealed segment as the bytes of an object.

use std::path::Path;

use bytes::Bytes;
use tailrace_runtime::{BlockingPool, Disk, IoOwner};

use super::flush::Flusher;
use super::read::{Access, aborts_in, find_checked};
use super::recover::Replay;
use super::state::LogState;
use crate::batch::BatchHeader;
use crate::error::{Error, Result};
use crate::format::placement::{Placement, Walk};
use crate::format::{CHUNK_BYTES, Chunk, ChunkIndex, History, Layout, Section};
use crate::types::{LeaderEpoch, Offset};

/// What a log holds from some offset on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    /// The segments that could be uploaded now.
    pub segments: usize,
    /// Their size.
    pub size_bytes: u64,
    /// When the first of them was last written.
    pub since_ms: Option<i64>,
    /// The size of all the segments that lie wholly after the offset, the active one too.
    pub later_bytes: u64,
}

/// A sealed segment, or the rest of one, being read in the scheduler's lowest class.
pub struct Export {
    /// The first offset that it stands for.
    pub start: Offset,
    /// The offset after its last.
    pub end: Offset,
    /// The epoch that wrote its last offset.
    pub last_epoch: Option<LeaderEpoch>,
    /// What retention counts from.
    pub newest_ms: i64,
    disk: Disk,
    /// `None` once a read has failed or been dropped.
    cursor: Option<Cursor>,
    index: ChunkIndex,
    history: History,
}

struct Cursor {
    walk: Walk,
    /// The batch that the walk is at, if the last chunk had no room for it.
    held: Option<BatchHeader>,
    left_bytes: u64,
    due: Offset,
}

pub fn backlog(state: &LogState, flusher: &Flusher, from: Offset) -> Backlog {
    let (limit, list, mut backlog) = (flusher.settled_end(), state.list(), Backlog::default());
    let from = from.max(list.start());
    for (segment, end) in list.with_ends().filter(|it| it.1 > from) {
        backlog.later_bytes += if segment.base >= from { segment.size_bytes } else { 0 };
        if end <= limit && segment.size_bytes > 0 {
            backlog.segments += 1;
            backlog.size_bytes += segment.size_bytes;
            backlog.since_ms.get_or_insert(segment.written_ms);
        }
    }
    backlog
}

impl Export {
    /// Of the segment that holds `from`, if it is due.
    pub(crate) async fn begin(
        state: &LogState,
        flusher: &Flusher,
        from: Offset,
    ) -> Result<Option<Export>> {
        let (access, disk) = (Access::cold(state, IoOwner::BACKGROUND), state.segments().disk());
        let start = from.max(state.list().start());
        let Some(first) = find_checked(&access, start).await? else { return Ok(None) };
        let (size_bytes, newest_ms) =
            state.list().get(first.segment).map(|it| (it.size_bytes, it.newest_ms()))?;
        let next = state.list().next_base(first.segment);
        // Only then can the object's index list every aborted transaction that overlaps it.
        let Some(end) = next.filter(|&it| it <= flusher.settled_end()) else {
            return Ok(None);
        };
        let mut epochs = state.epochs().clone();
        epochs.truncate_from(end);
        let aborts = aborts_in(&access, start..end).await?;
        let (last_epoch, now_ms) = (epochs.at(Offset(end.0 - 1)), state.now_ms());
        let placement = Placement::of(state.list().get(first.segment)?, end, &state.epochs());
        let open = move |disk: &Disk, dir: &Path| {
            let walk = Walk::open(disk, dir, placement, first.position..size_bytes)?;
            // When rolls outpace the disk, the snapshot there is missing.
            Ok((walk, History::of(&Replay { disk, dir, now_ms }.producers_at(end)?, &epochs)))
        };
        let (walk, history) = state.segments().run(BlockingPool::Upload, open).await?;
        let (left_bytes, due) = (size_bytes - first.position, first.header.base_offset());
        Ok(Some(Export {
            start,
            end,
            last_epoch,
            newest_ms,
            disk: disk.clone(),
            cursor: Some(Cursor { walk, held: None, left_bytes, due }),
            index: ChunkIndex { chunks: Vec::new(), aborts },
            history,
        }))
    }

    /// The next chunk, with every batch checked. It can be awaited on any runtime.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let mut cursor = self.cursor.take().ok_or(Error::Closed)?;
        let position = self.index.size_bytes();
        let read = move |_: &Disk| Ok::<_, Error>((cursor.read_chunk(position)?, cursor));
        let (read, cursor) = self.disk.run(BlockingPool::Upload, read).await?;
        self.cursor = Some(cursor);
        Ok(read.map(|(chunk, bytes)| {
            self.index.chunks.push(chunk);
            bytes
        }))
    }

    /// The largest timestamp of the chunks so far, or -1.
    pub fn max_timestamp(&self) -> i64 {
        self.index.chunks.iter().map(|it| it.max_timestamp).max().unwrap_or(-1)
    }

    /// The bytes that follow the last chunk, and how to find them.
    pub fn close(&self) -> (Layout, Bytes) {
        Layout::close(self.index.size_bytes(), self.index.encode(), &self.history)
    }
}

impl Cursor {
    fn read_chunk(&mut self, position: u64) -> Result<Option<(Chunk, Bytes)>> {
        let mut bytes = Vec::with_capacity(self.left_bytes.min(CHUNK_BYTES as u64) as usize);
        let mut max_timestamp = -1;
        while let Some(header) =
            self.held.take().map_or_else(|| self.walk.next_header(), |it| Ok(Some(it)))?
        {
            if !bytes.is_empty() && bytes.len() + header.size_bytes() > CHUNK_BYTES {
                self.held = Some(header);
                break;
            }
            self.walk.scanner.with_verified(|batch| {
                bytes.extend_from_slice(batch.as_bytes());
                Ok(())
            })?;
            self.due = header.last_offset().next();
            max_timestamp = header.max_timestamp().max(max_timestamp);
        }
        self.left_bytes -= bytes.len() as u64;
        let (section, last_offset) = (Section::of(position, &bytes), Offset(self.due.0 - 1));
        Ok((!bytes.is_empty())
            .then(|| (Chunk { section, last_offset, max_timestamp }, bytes.into())))
    }
}
