//! One read's way to a log's files: telling what is cached from what is not, and what it does then.

use std::io;
use std::rc::Rc;

use bytes::Bytes;
use tailrace_runtime::{BlockingPool, File, FileRange, IoOwner, Residency};

use crate::error::{Error, Result};
use crate::format::names::Kind;
use crate::log::segments::Segments;
use crate::log::state::LogState;
use crate::types::Offset;

/// `cachestat` takes up to about 100 µs for this much.
const PROBE_BYTES: usize = 8 << 20;

/// See the module.
pub struct Access<'a> {
    state: &'a LogState,
    /// In whose share it takes the cold lane, if it may.
    owner: Option<IoOwner>,
}

impl<'a> Access<'a> {
    /// For a read that fails where it needs the disk: see [`Error::would_block`].
    pub fn hot(state: &'a LogState) -> Access<'a> {
        Access { state, owner: None }
    }

    /// For one that takes the cold lane.
    pub fn cold(state: &'a LogState, owner: IoOwner) -> Access<'a> {
        Access { state, owner: Some(owner) }
    }

    pub fn state(&self) -> &'a LogState {
        self.state
    }

    pub fn segments(&self) -> &'a Rc<Segments> {
        self.state.segments()
    }

    /// In whose share `file` is read from the disk.
    pub fn owner_for(&self, file: &File) -> Result<IoOwner> {
        self.owner.ok_or_else(|| Error::io("read", file.path(), io::ErrorKind::WouldBlock.into()))
    }

    /// A segment's log file, once it holds the bytes before `end`.
    pub async fn log_file(&self, segment: Offset, end: u64) -> Result<File> {
        let segments = self.segments();
        if self.owner.is_none()
            && segments.is_unwritten(segment, end)
            && !Box::pin(segments.write_out_promptly()).await
        {
            return Err(Error::io(
                "read",
                &segments.path(segment),
                io::ErrorKind::WouldBlock.into(),
            ));
        }
        segments.file_through(segment, end, BlockingPool::Read).await
    }

    /// Whether all of a range of a segment is cached, or must be taken to be.
    pub async fn is_cached(&self, segment: Offset, range: &FileRange) -> bool {
        for done in (0..range.size_bytes).step_by(PROBE_BYTES) {
            if done > 0 {
                tokio::task::yield_now().await;
            }
            let len = PROBE_BYTES.min(range.size_bytes - done);
            match range.file.residency(range.position + done as u64, len) {
                Residency::Cached => {}
                Residency::Cold => return false,
                Residency::Unknown => return self.segments().is_recent(segment, range.position),
            }
        }
        true
    }

    /// A few KiB of one of a segment's files, on the way to a batch.
    pub async fn peek(
        &self,
        segment: Offset,
        kind: Kind,
        position: u64,
        size_bytes: usize,
    ) -> Result<Bytes> {
        let segments = self.segments();
        let file = match kind {
            Kind::Log => self.log_file(segment, position + size_bytes as u64).await?,
            _ => segments.file(segment, kind, BlockingPool::Read).await?,
        };
        let mut buffer = vec![0; size_bytes];
        if size_bytes == 0 || file.read_resident(&mut buffer, position) {
            return Ok(buffer.into());
        }
        let is_cached = match file.residency(position, size_bytes) {
            Residency::Unknown => {
                segments.is_recent(segment, if kind == Kind::Log { position } else { u64::MAX })
            }
            known => known == Residency::Cached,
        };
        let (io, disk) = (&segments.resources().io, segments.disk());
        Ok(match is_cached {
            true => io.read(disk, &file, position, size_bytes).await?.into(),
            false => {
                io.read_uncached(disk, &file, self.owner_for(&file)?, position, size_bytes).await?
            }
        })
    }
}
