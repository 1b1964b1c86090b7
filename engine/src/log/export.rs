//! A log's side of tiering: what is due for upload, and a sealed segment as the bytes of an object.

use bytes::Bytes;
use tailrace_runtime::{BlockingPool, Disk, IoOwner, OpenMode};

use super::cold::ReadMode;
use super::names::Kind;
use super::producers::{Producer, Producers};
use super::replay::Replay;
use super::scan::Scanner;
use super::snapshot;
use super::state::ShardLog;
use crate::batch::BatchHeader;
use crate::error::{Error, Result};
use crate::tier::{CHUNK_BYTES, Chunk, ChunkIndex, History, Layout, Section, Tiered};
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
    scanner: Scanner,
    /// The batch that the scanner is at, if the last chunk had no room for it.
    held: Option<BatchHeader>,
    left_bytes: u64,
    due: Offset,
}

impl ShardLog {
    /// Says how much of the partition is in the remote store.
    pub fn set_tiered(&self, tiered: Option<Tiered>) {
        self.tiered.set(tiered);
    }

    /// What was last said of that.
    pub fn tiered(&self) -> Option<Tiered> {
        self.tiered.get()
    }

    /// Whether this log's records before `end` are those of a log whose last one had `last_epoch`.
    pub fn agrees_with(&self, end: Offset, last_epoch: Option<LeaderEpoch>) -> bool {
        end <= self.bounds().end && self.epoch_at(Offset(end.0 - 1)) == last_epoch
    }

    /// Segments that end here or before are decided, and have their producer snapshot.
    fn export_limit(&self) -> Offset {
        self.bounds().last_stable.min(self.state.borrow().checkpoint.mark.segment)
    }

    /// What it holds from `from` on.
    pub fn backlog(&self, from: Offset) -> Backlog {
        let (limit, state, mut backlog) =
            (self.export_limit(), self.state.borrow(), Backlog::default());
        let from = from.max(state.start);
        for (segment, end) in state.segments_with_ends().filter(|it| it.1 > from) {
            backlog.later_bytes += if segment.base >= from { segment.size_bytes } else { 0 };
            if end <= limit && segment.size_bytes > 0 {
                backlog.segments += 1;
                backlog.size_bytes += segment.size_bytes;
                backlog.since_ms.get_or_insert(segment.written_ms);
            }
        }
        backlog
    }

    /// From `from`, or the start of the log, to the end of that segment, if it is due for upload.
    /// Replicas roll at different offsets, so `from` may lie inside one.
    pub async fn export(&self, from: Offset) -> Result<Option<Export>> {
        self.stable(from, async || {
            let start = from.max(self.bounds().start);
            let Some(first) = self.find(start, ReadMode::Waits(IoOwner::BACKGROUND)).await? else {
                return Ok(None);
            };
            let (end, size_bytes, newest_ms, mut epochs) = {
                let state = self.state.borrow();
                let segment = state.segment(first.segment)?;
                let next = state.segments_from(first.segment).get(1).map(|it| it.base);
                let Some(end) = next.filter(|&it| it <= self.export_limit()) else {
                    return Ok(None);
                };
                (end, segment.size_bytes, segment.newest_ms(), state.epochs.clone())
            };
            epochs.truncate_from(end);
            let aborts = self.aborts_in(start..end, ReadMode::Waits(IoOwner::BACKGROUND)).await?;
            let (dir, now_ms) = (self.dir.clone(), self.context.now_ms());
            let open = move |disk: &Disk| {
                let file = disk.open(&Kind::Log.path(&dir, first.segment), OpenMode::Read)?;
                // When rolls outpace the disk, the snapshot there is missing.
                Ok::<_, Error>((
                    file,
                    snapshot::encode(&Replay { disk, dir: &dir, now_ms }.producers_at(end)?),
                ))
            };
            let (file, producers) = self.disk.run(BlockingPool::Upload, open).await?;
            let scanner =
                Scanner::cold(&self.disk, IoOwner::BACKGROUND, file, first.position, size_bytes);
            let (left_bytes, due) = (size_bytes - first.position, first.header.base_offset());
            Ok(Some(Export {
                start,
                end,
                last_epoch: epochs.at(Offset(end.0 - 1)),
                newest_ms,
                disk: self.disk.clone(),
                cursor: Some(Cursor { scanner, held: None, left_bytes, due }),
                index: ChunkIndex { chunks: Vec::new(), aborts },
                history: History { epochs: epochs.encode().into_bytes(), producers },
            }))
        })
        .await
    }
}

impl History {
    /// For a log that will never see the markers. Only decided transactions are uploaded, and the
    /// remote indexes list those that were aborted.
    #[must_use]
    pub fn without_open_transactions(self) -> History {
        let mut settled = Producers::default();
        for (id, producer) in snapshot::decode(&self.producers, 0).iter().flat_map(Producers::iter)
        {
            settled.insert(id, Producer { transaction: None, ..*producer });
        }
        History { producers: snapshot::encode(&settled), ..self }
    }
}

impl Export {
    /// The next chunk, with every batch checked. It can be awaited on any runtime.
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        let mut cursor = self.cursor.take().ok_or(Error::Closed)?;
        let (position, end) = (self.index.size_bytes(), self.end);
        let read = move |_: &Disk| Ok::<_, Error>((cursor.read_chunk(position, end)?, cursor));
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
    fn read_chunk(&mut self, position: u64, end: Offset) -> Result<Option<(Chunk, Bytes)>> {
        let mut bytes = Vec::with_capacity(self.left_bytes.min(CHUNK_BYTES as u64) as usize);
        let mut max_timestamp = -1;
        while let Some(header) =
            self.held.take().map_or_else(|| self.scanner.next_header(), |it| Ok(Some(it)))?
        {
            if !bytes.is_empty() && bytes.len() + header.size_bytes() > CHUNK_BYTES {
                self.held = Some(header);
                break;
            }
            // A batch's checksum does not cover its offset.
            if header.base_offset() < self.due || header.last_offset() >= end {
                return Err(self.scanner.damage("the offsets are out of order"));
            }
            self.scanner.with_verified(|batch| {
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
