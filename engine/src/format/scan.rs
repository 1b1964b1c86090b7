//! Walks the batches of a segment file. It blocks.

use std::path::Path;

use tailrace_runtime::{Disk, File, IoOwner};

use crate::batch::{Batch, BatchError, BatchHeader, HEADER_BYTES, Marker};
use crate::error::{Error, Result};

/// Reads start small, for a look at one header, and double up to this.
const MAX_READ_AHEAD_BYTES: usize = 1 << 20;

/// A length above this is checked before it sizes an allocation.
pub const PLAUSIBLE_BATCH_BYTES: usize = 4 << 20;

/// A place in a segment file. It never reads, or allocates for, more than the file has.
pub struct Scanner {
    file: File,
    /// Set if it reads through the cold lane.
    cold_lane: Option<(Disk, IoOwner)>,
    end: u64,
    /// Where the current batch starts and ends.
    position: u64,
    next: u64,
    window: Vec<u8>,
    window_position: u64,
    read_ahead_bytes: usize,
}

impl Scanner {
    /// Starts before the batch at `from`, and stops at `end`.
    pub fn new(file: File, from: u64, end: u64) -> Scanner {
        Scanner {
            file,
            cold_lane: None,
            end,
            position: from,
            next: from,
            window: Vec::new(),
            window_position: 0,
            read_ahead_bytes: 4096,
        }
    }

    /// For a caller that will read every batch: reads start at their largest.
    pub(crate) fn whole(self) -> Scanner {
        Scanner { read_ahead_bytes: MAX_READ_AHEAD_BYTES, ..self }
    }

    /// As [`Scanner::new`], through the cold lane.
    pub(crate) fn cold(disk: &Disk, owner: IoOwner, file: File, from: u64, end: u64) -> Scanner {
        Scanner { cold_lane: Some((disk.clone(), owner)), ..Scanner::new(file, from, end) }
    }

    /// Where the current batch starts, or the damage, or the end.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub(crate) fn path(&self) -> &Path {
        self.file.path()
    }

    /// An error for the current position.
    pub fn damage(&self, detail: impl ToString) -> Error {
        Error::corrupt(self.file.path(), self.position, detail)
    }

    /// Moves to the next batch. Only its framing is checked.
    pub fn next_header(&mut self) -> Result<Option<BatchHeader>> {
        self.position = self.next;
        let remaining = self.end.saturating_sub(self.position);
        if remaining == 0 {
            return Ok(None);
        }
        let len = remaining.min(HEADER_BYTES as u64) as usize;
        self.fill(len)?;
        let header = BatchHeader::parse(self.held(len)).map_err(|error| self.damage(error))?;
        if header.size_bytes() as u64 > remaining {
            return Err(self.damage(BatchError::Truncated));
        }
        self.next = self.position + header.size_bytes() as u64;
        Ok(Some(header))
    }

    /// The current batch, whose checksum is not checked here.
    pub fn batch(&mut self) -> Result<Batch<'_>> {
        let len = (self.next - self.position) as usize;
        self.fill(len)?;
        Batch::parse(self.held(len)).map_err(|error| self.damage(error))
    }

    /// Calls `read` on the current batch once its checksum has passed. Any failure is damage.
    pub fn with_verified<T>(
        &mut self,
        read: impl FnOnce(Batch<'_>) -> Result<T, BatchError>,
    ) -> Result<T> {
        if self.next - self.position > PLAUSIBLE_BATCH_BYTES as u64 {
            self.verify_in_parts()?;
        }
        let batch = self.batch()?;
        let result = batch.verify_crc().and_then(|()| read(batch));
        result.map_err(|error| self.damage(error))
    }

    /// The marker in the current batch, whose header this is.
    pub(crate) fn marker(&mut self, header: &BatchHeader) -> Result<Option<Marker>> {
        match header.is_control() {
            true => self
                .with_verified(|batch| Ok(Marker::of(header, &batch.as_bytes()[HEADER_BYTES..]))),
            false => Ok(None),
        }
    }

    fn verify_in_parts(&mut self) -> Result<()> {
        self.fill(HEADER_BYTES)?;
        let header = BatchHeader::parse(self.held(HEADER_BYTES)).map_err(|it| self.damage(it))?;
        let (mut crc, mut part) = (header.start_crc(), Vec::new());
        let body = self.position + HEADER_BYTES as u64..self.next;
        for position in body.step_by(MAX_READ_AHEAD_BYTES) {
            part.resize(MAX_READ_AHEAD_BYTES.min((self.next - position) as usize), 0);
            self.read(&mut part, position)?;
            crc.update(&part);
        }
        header.check_crc(crc.finalize() as u32).map_err(|error| self.damage(error))
    }

    fn read(&self, buffer: &mut [u8], position: u64) -> Result<()> {
        match &self.cold_lane {
            Some((disk, owner)) => Ok(disk.read_cold(&self.file, *owner, buffer, position)?),
            None => Ok(self.file.read_exact_at(buffer, position)?),
        }
    }

    fn held(&self, len: usize) -> &[u8] {
        &self.window[(self.position - self.window_position) as usize..][..len]
    }

    fn fill(&mut self, len: usize) -> Result<()> {
        if self.position + len as u64 > self.window_position + self.window.len() as u64 {
            let ahead = (self.end - self.position).min(self.read_ahead_bytes as u64) as usize;
            self.read_ahead_bytes = (2 * self.read_ahead_bytes).min(MAX_READ_AHEAD_BYTES);
            let mut window = std::mem::take(&mut self.window);
            window.resize(len.max(ahead), 0);
            self.read(&mut window, self.position)?;
            (self.window, self.window_position) = (window, self.position);
        }
        Ok(())
    }
}
