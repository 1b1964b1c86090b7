//! A log's reads that may need the disk: telling hot from cold, and taking the cold lane.

use std::io;

use bytes::Bytes;
use tailrace_runtime::{BlockingPool, File, FileRange, IoOwner, OpenMode, Residency};

use super::locate::Found;
use super::names::Kind;
use super::scan::PLAUSIBLE_BATCH_BYTES;
use super::state::ShardLog;
use crate::batch::{BatchHeader, HEADER_BYTES};
use crate::error::{Error, Result};
use crate::read::Staged;
use crate::types::Offset;

/// `cachestat` takes up to about 100 µs for this much.
const PROBE_BYTES: usize = 8 << 20;

/// Direct reads slow the appends to their file, so they wait until it has had none for this long.
const SETTLED_AFTER_MS: i64 = 5_000;

/// How many staged headers are looked at before other tasks get a turn.
const HEADERS_AT_ONCE: usize = 2048;

/// What a read does when it needs the disk.
#[derive(Clone, Copy)]
pub enum ReadMode {
    /// It fails with [`needs_disk`].
    None,
    /// It takes the cold lane.
    Waits(IoOwner),
}

pub fn needs_disk(file: &File) -> Error {
    Error::io("read", file.path(), io::ErrorKind::WouldBlock.into())
}

impl ShardLog {
    /// Whether all of a range of a segment is cached, or must be taken to be.
    pub(super) async fn is_hot(&self, segment: Offset, range: &FileRange) -> bool {
        for done in (0..range.size_bytes).step_by(PROBE_BYTES) {
            if done > 0 {
                tokio::task::yield_now().await;
            }
            let len = PROBE_BYTES.min(range.size_bytes - done);
            match range.file.residency(range.position + done as u64, len) {
                Residency::Cached => {}
                Residency::Cold => return false,
                Residency::Unknown => return self.is_recent(segment, range.position),
            }
        }
        true
    }

    fn is_recent(&self, segment: Offset, position: u64) -> bool {
        let start = self.recent.start(self.context.now_ms());
        start.is_some_and(|start| (segment, position) >= (start.segment, start.position))
    }

    /// A few KiB of one of a segment's files, on the way to a batch.
    pub(super) async fn peek(
        &self,
        (segment, kind): (Offset, Kind),
        position: u64,
        size_bytes: usize,
        patience: ReadMode,
    ) -> Result<Bytes> {
        let (io, file) = (&self.context.io, self.file(segment, kind, BlockingPool::Read).await?);
        let mut buffer = vec![0; size_bytes];
        if size_bytes == 0 || file.read_resident(&mut buffer, position) {
            return Ok(buffer.into());
        }
        let is_hot = match file.residency(position, size_bytes) {
            Residency::Unknown => {
                self.is_recent(segment, if kind == Kind::Log { position } else { u64::MAX })
            }
            known => known == Residency::Cached,
        };
        match patience {
            _ if is_hot => Ok(io.read(&self.disk, &file, position, size_bytes).await?.into()),
            ReadMode::None => Err(needs_disk(&file)),
            ReadMode::Waits(reader) => {
                Ok(io.read_uncached(&self.disk, &file, reader, position, size_bytes).await?)
            }
        }
    }

    /// Reads a range that begins with a whole batch, and keeps the whole batches in it. It notes where
    /// the next one is, so that a reader who goes on needs no look-up.
    pub(super) async fn stage(
        &self,
        segment: Offset,
        mut range: FileRange,
        reader: IoOwner,
        generation: u64,
    ) -> Result<Staged> {
        // The positions are of other files, and the caller will plan again.
        if generation != self.generation.get() {
            return Err(Error::Closed);
        }
        let (key, wanted_bytes) = (self.file_key(segment, Kind::Log), range.size_bytes);
        let left_bytes =
            self.state.borrow().segment(segment)?.size_bytes.saturating_sub(range.position);
        range.size_bytes = (wanted_bytes + HEADER_BYTES).min(left_bytes as usize).max(wanted_bytes);
        range.is_cold = true;
        let direct = self.direct_file(segment).await;
        let context = &self.context;
        let pieces =
            context.cold.stage((&context.io, &self.disk), reader, &range, direct.as_ref()).await?;

        let (mut headers, mut whole_bytes, mut next_offset) = (Headers::new(&pieces), 0, None);
        for count in 1.. {
            let Some(header) = headers.next() else { break };
            if whole_bytes + header.size_bytes() > wanted_bytes {
                if let Some(offset) = next_offset.filter(|&it| it <= header.base_offset())
                    && (whole_bytes + header.size_bytes()) as u64 <= left_bytes
                {
                    context
                        .resumes
                        .put((key, offset), (range.position + whole_bytes as u64, header));
                }
                break;
            }
            whole_bytes += header.size_bytes();
            next_offset = Some(Offset(header.last_offset().0.saturating_add(1)));
            if count % HEADERS_AT_ONCE == 0 {
                tokio::task::yield_now().await;
            }
        }
        if whole_bytes == 0 {
            return Err(Error::corrupt(range.file.path(), range.position, "no batch starts here"));
        }
        let mut staged = Staged { pieces, range, next_offset };
        staged.truncate(whole_bytes);
        Ok(Staged { next_offset, ..staged })
    }

    /// Fails if a batch is huge and no other follows it, since a damaged length must not size a read.
    pub(super) async fn check_length(
        &self,
        batch: &Found,
        stop: u64,
        patience: ReadMode,
    ) -> Result<()> {
        let end = batch.end_position();
        if batch.header.size_bytes() <= PLAUSIBLE_BATCH_BYTES || end == stop {
            return Ok(());
        }
        let is_next = |next: Found| next.header.base_offset() > batch.header.last_offset();
        if Box::pin(self.walk(batch.segment, end, patience, |_| true)).await?.is_some_and(is_next) {
            return Ok(());
        }
        let path = Kind::Log.path(&self.dir, batch.segment);
        Err(Error::corrupt(&path, batch.position, "the batch's length is wrong"))
    }

    /// A handle for direct reads, if the segment is not being written and its filesystem has them.
    async fn direct_file(&self, segment: Offset) -> Option<File> {
        {
            let state = self.state.borrow();
            let idle_ms = self.context.now_ms() - state.active().written_ms;
            if segment == state.active().base && idle_ms < SETTLED_AFTER_MS {
                return None;
            }
        }
        let key = self.file_key(segment, Kind::Log);
        if let Some(known) = self.context.direct_files.get(&key) {
            return known;
        }
        let (path, generation) = (Kind::Log.path(&self.dir, segment), self.generation.get());
        let file = match self
            .disk
            .run(BlockingPool::Read, move |it| it.open(&path, OpenMode::Direct))
            .await
        {
            Ok(file) => Some(file),
            Err(tailrace_runtime::Error::Io { cause, .. })
                if cause.kind() == io::ErrorKind::InvalidInput =>
            {
                None
            }
            Err(_) => return None,
        };
        if self.may_cache(segment, generation) {
            self.context.direct_files.put(key, file.clone());
        }
        file
    }
}

/// The headers of the batches in some pieces, as far as they make sense.
struct Headers<'a> {
    pieces: &'a [Bytes],
    /// Where the next one is, from the start of the first piece.
    at: usize,
}

impl Headers<'_> {
    fn new(pieces: &[Bytes]) -> Headers<'_> {
        Headers { pieces, at: 0 }
    }

    fn next(&mut self) -> Option<BatchHeader> {
        while self.at >= self.pieces.first()?.len() {
            (self.at, self.pieces) = (self.at - self.pieces[0].len(), &self.pieces[1..]);
        }
        let (here, later) = (&self.pieces[0][self.at..], &self.pieces[1..]);
        let header = if here.len() >= HEADER_BYTES {
            BatchHeader::parse(here)
        } else {
            let bytes = here.iter().chain(later.iter().flatten()).take(HEADER_BYTES);
            BatchHeader::parse(&bytes.copied().collect::<Vec<u8>>())
        };
        header.ok().inspect(|header| self.at += header.size_bytes())
    }
}
