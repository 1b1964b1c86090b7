//! Holds what a log's directory has against what its manifest lists. It blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use tailrace_runtime::{Disk, OpenMode};

use super::report;
use crate::error::{Error, Result};
use crate::format::checkpoint::Checkpoint;
use crate::format::manifest::{Listed, Manifest};
use crate::format::names::Kind;
use crate::types::Offset;

/// What the log should hold.
#[derive(Default)]
pub struct Expected {
    listed: BTreeMap<Offset, Listed>,
    /// The segments that may be damaged, and must be read before the log is used.
    pub suspects: BTreeSet<Offset>,
}

impl Expected {
    pub fn of(manifest: Option<&Manifest>, checkpoint: Option<&Checkpoint>) -> Expected {
        let Some((manifest, checkpoint)) = manifest.zip(checkpoint) else {
            return Expected::default();
        };
        let listed = manifest.sealed(checkpoint).chain(manifest.open(checkpoint));
        Expected {
            listed: listed.map(|it| (it.base, *it)).collect(),
            suspects: manifest.damaged.iter().copied().collect(),
        }
    }

    pub fn get(&self, base: Offset) -> Option<&Listed> {
        self.listed.get(&base).filter(|it| it.size_bytes > 0)
    }

    /// Compares the `sizes` of the files with those of the listed segments before `open`.
    pub fn restore_sealed(
        &mut self,
        place: (&Disk, &Path),
        sizes: &mut BTreeMap<Offset, u64>,
        open: Offset,
    ) -> Result<()> {
        let sealed = self.listed.range(..open).map(|(&base, it)| (base, it.size_bytes));
        for (base, size_bytes) in Vec::from_iter(sealed) {
            if sizes.get(&base) != Some(&size_bytes) {
                self.restore(place, sizes, base, size_bytes)?;
            }
        }
        Ok(())
    }

    /// Gives a segment a file, and counts the bytes that it lacks. A read then fails there, where it
    /// would otherwise pass on to the next segment.
    pub fn restore(
        &mut self,
        (disk, dir): (&Disk, &Path),
        sizes: &mut BTreeMap<Offset, u64>,
        base: Offset,
        size_bytes: u64,
    ) -> Result<()> {
        let (path, found) = (Kind::Log.path(dir, base), sizes.get(&base).copied());
        let detail = match found {
            None => "it is missing".to_owned(),
            Some(_) => format!("{size_bytes} bytes were synced"),
        };
        report(&Error::corrupt(&path, found.unwrap_or(0).min(size_bytes), detail));
        if found.is_none() || found < Some(size_bytes) && !self.suspects.contains(&base) {
            // A byte that is no batch, so that the file shows its loss even if the manifest goes.
            disk.open(&path, OpenMode::Create)?.cut_to(found.unwrap_or(0) + 1)?;
        }
        sizes.insert(base, found.unwrap_or(0).max(size_bytes));
        self.suspects.insert(base);
        Ok(())
    }
}
