//! Keeps some of a directory's volume free, so that a full disk refuses appends and nothing else.
//!
//! Appends stop at a floor. That is no help if another process takes the space, so a ballast file
//! holds some more. It is given up only for a write that needs it, since that process may still be writing.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use super::filesystem::{Filesystem, OpenMode, Space};
use crate::error::{Error, Result};

pub const BALLAST: &str = "tailrace.ballast";
const MAX_BALLAST_BYTES: u64 = 16 << 20;

const MIN_METADATA_BYTES: u64 = 64 << 10;

/// The most that is written between two looks at the volume.
const MAX_ALLOWANCE_BYTES: u64 = 64 << 20;

pub struct Reserve {
    filesystem: Arc<dyn Filesystem>,
    dir: PathBuf,
    floor_bytes: u64,
    ballast_bytes: u64,
    /// What may be written before the next look.
    allowance_bytes: AtomicU64,
    /// The sum of the live [`Promise`]s.
    promised_bytes: Arc<AtomicU64>,
    /// Whether the ballast is there, once that is known. Held through a look.
    has_ballast: Mutex<Option<bool>>,
    /// Set by a refusal and cleared when there is room again, so that each is logged once.
    is_full: AtomicBool,
    has_room: AtomicBool,
}

/// Space for bytes that are acknowledged and that the filesystem has not seen yet.
pub struct Promise(Arc<AtomicU64>, u64);

impl Drop for Promise {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// The floor when none is set: a hundredth of the volume, from 4 MiB to 1 GiB, but at most an eighth.
pub fn default_reserve_bytes(total_bytes: u64) -> u64 {
    (total_bytes / 100).clamp(4 << 20, 1 << 30).min(total_bytes / 8)
}

impl Reserve {
    pub fn new(
        filesystem: Arc<dyn Filesystem>,
        dir: &Path,
        floor_bytes: Option<u64>,
    ) -> Result<Reserve> {
        let total_bytes = measure(&*filesystem, dir)?.total_bytes;
        let floor_bytes = floor_bytes.unwrap_or(default_reserve_bytes(total_bytes));
        Ok(Reserve {
            filesystem,
            dir: dir.to_owned(),
            floor_bytes,
            ballast_bytes: (floor_bytes / 2).min(MAX_BALLAST_BYTES),
            allowance_bytes: AtomicU64::new(0),
            promised_bytes: Arc::default(),
            has_ballast: Mutex::new(None),
            is_full: AtomicBool::new(false),
            has_room: AtomicBool::new(false),
        })
    }

    pub fn floor_bytes(&self) -> u64 {
        self.floor_bytes
    }

    pub fn promise(&self, bytes: u64) -> Promise {
        self.promised_bytes.fetch_add(bytes, Ordering::Relaxed);
        Promise(self.promised_bytes.clone(), bytes)
    }

    fn unpromised_bytes(&self, space: Space) -> u64 {
        space.usable_bytes.saturating_sub(self.promised_bytes.load(Ordering::Relaxed))
    }

    pub fn can_spare(&self, bytes: u64) -> Result<bool> {
        let needed_bytes = self.floor_bytes.saturating_add(self.ballast_bytes + 2 * bytes);
        Ok(self.unpromised_bytes(self.look(false)?) >= needed_bytes)
    }

    /// Whether this much can be written without another look. Does not block.
    pub fn spend(&self, bytes: u64) -> bool {
        let less = |allowance: u64| allowance.checked_sub(bytes);
        self.allowance_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less).is_ok()
    }

    /// Looks, and fails unless this much can be written. Privileged writes may go below the floor, but
    /// leave the last of the space to the metadata.
    pub fn admit(&self, bytes: u64, is_privileged: bool) -> Result<()> {
        let floor_bytes = if is_privileged { self.ballast_bytes / 4 } else { self.floor_bytes };
        if self.unpromised_bytes(self.look(is_privileged)?) < floor_bytes.saturating_add(bytes) {
            let error = Error::DiskFull(self.dir.clone());
            if !self.is_full.swap(true, Ordering::Relaxed) {
                tracing::error!(
                    "{error}; appends are refused until more than {} bytes are free",
                    self.floor_bytes
                );
            }
            return Err(error);
        }
        Ok(())
    }

    /// Call after the ballast has been removed other than by a look.
    pub fn forget_ballast(&self) {
        *self.has_ballast.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// Whether the last look found room above the floor. Does not block.
    pub fn has_room(&self) -> bool {
        self.has_room.load(Ordering::Relaxed)
    }

    /// Gives up the ballast if need be, and fails unless a write of metadata is sure to fit.
    pub fn make_room(&self) -> Result<()> {
        let needed_bytes = (self.ballast_bytes / 8).max(MIN_METADATA_BYTES);
        match self.look(true)?.usable_bytes {
            usable_bytes if usable_bytes < needed_bytes => Err(Error::DiskFull(self.dir.clone())),
            _ => Ok(()),
        }
    }

    /// Measures the volume, and makes the ballast, or with `may_release` gives it up, if that is due.
    pub fn look(&self, may_release: bool) -> Result<Space> {
        let filesystem = &*self.filesystem;
        let mut has_ballast = self.has_ballast.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut space, path) = (measure(filesystem, &self.dir)?, self.dir.join(BALLAST));
        let wanted = match space.usable_bytes {
            usable if may_release && usable < self.ballast_bytes / 2 => Some(false),
            usable if usable > self.floor_bytes.saturating_add(2 * self.ballast_bytes) => {
                Some(true)
            }
            _ => None,
        };
        if wanted.is_some() && wanted != *has_ballast {
            let make = || filesystem.open(&path, OpenMode::Create)?.allocate(self.ballast_bytes);
            let is_made = wanted == Some(true) && make().is_ok();
            *has_ballast = match is_made {
                true => Some(true),
                false => match filesystem.remove_file(&path) {
                    Err(error) if error.kind() != std::io::ErrorKind::NotFound => None,
                    _ => Some(false),
                },
            };
            space = measure(filesystem, &self.dir)?;
        }
        let has_room = space.usable_bytes > self.floor_bytes.saturating_add(self.ballast_bytes);
        self.has_room.store(has_room, Ordering::Relaxed);
        if has_room && self.is_full.swap(false, Ordering::Relaxed) {
            tracing::info!("the disk under {} has room again", self.dir.display());
        }
        // Half, because writes that were admitted may not have reached the filesystem yet.
        let headroom_bytes = self.unpromised_bytes(space).saturating_sub(self.floor_bytes) / 2;
        self.allowance_bytes.store(headroom_bytes.min(MAX_ALLOWANCE_BYTES), Ordering::Relaxed);
        Ok(space)
    }
}

fn measure(filesystem: &dyn Filesystem, dir: &Path) -> Result<Space> {
    filesystem.space(dir).map_err(|cause| Error::io("measure", dir, cause))
}
