//! `tailrace.synced`: how far a log was synced past its checkpoint. docs/reference/formats.md has the layout.
//!
//! It lets recovery tell damage from a torn end. It is written after the sync that it tells of, and is
//! not synced itself: if it is lost or old, it only says less. It goes, durably, before a log is cut.

use std::path::Path;

use bytes::{Buf, BufMut};
use tailrace_runtime::{Disk, OpenMode};

use super::envelope::Envelope;
use super::names;
use crate::error::{Error, Result};
use crate::types::{Mark, Offset};

const FILE: Envelope = Envelope { what: "synced mark", magic: b"TRSY", version: 1 };

pub fn write(disk: &Disk, dir: &Path, mark: Mark) -> Result<()> {
    let bytes = FILE.seal(|bytes| {
        bytes.put_i64(mark.offset.0);
        bytes.put_i64(mark.segment.0);
        bytes.put_u64(mark.position);
    });
    Ok(disk.open(&dir.join(names::SYNCED), OpenMode::Create)?.write_all_at(&bytes, 0)?)
}

/// `None` if the file is missing or torn.
pub fn read(disk: &Disk, dir: &Path) -> Result<Option<Mark>> {
    let decode = |mut body: &[u8]| {
        let (offset, segment) = (body.try_get_i64().ok()?, body.try_get_i64().ok()?);
        let position = body.try_get_u64().ok()?;
        Some(Mark { offset: Offset(offset), segment: Offset(segment), position })
    };
    match FILE.read(disk, &dir.join(names::SYNCED), decode) {
        Err(Error::Corrupt { .. }) => Ok(None),
        other => other,
    }
}

/// Durably.
pub fn remove(disk: &Disk, dir: &Path) -> Result<()> {
    let path = dir.join(names::SYNCED);
    if disk.read_file(&path)?.is_some() {
        disk.remove_file(&path)?;
        disk.sync_dir(dir)?;
    }
    Ok(())
}
