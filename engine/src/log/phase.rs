//! Keeps logs that grow evenly from all doing their chores at once.

use std::hash::BuildHasher;
use std::path::Path;

use rustc_hash::FxBuildHasher;

use crate::types::Offset;

/// A number that is steady for one log, and differs between logs.
#[derive(Clone, Copy)]
pub struct Phase(u64);

impl Phase {
    pub fn of(dir: &Path) -> Phase {
        Phase(FxBuildHasher.hash_one(dir.as_os_str()))
    }

    /// A number below `range` that is steady for the segment at `base`.
    pub fn spread(self, base: Offset, range: i64) -> i64 {
        if range <= 0 { 0 } else { (FxBuildHasher.hash_one((self.0, base)) % range as u64) as i64 }
    }

    /// Whether a write between these positions passes one of this log's steps.
    pub fn passes_step(self, step_bytes: u64, from: u64, to: u64) -> bool {
        let shift = self.0 % step_bytes;
        (from + shift) / step_bytes != (to + shift) / step_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_that_grow_evenly_start_writeback_at_different_writes() {
        const STEP_BYTES: u64 = 1 << 20;
        const WRITE_BYTES: u64 = STEP_BYTES / 64;
        let starting = |write: u64| {
            let (from, to) = (write * WRITE_BYTES, (write + 1) * WRITE_BYTES);
            let phases = (0..16).map(|it| Phase::of(format!("data/t-{it}").as_ref()));
            phases.filter(|phase| phase.passes_step(STEP_BYTES, from, to)).count()
        };
        let counts = Vec::from_iter((0..128).map(starting));
        assert_eq!(counts.iter().sum::<usize>(), 32);
        assert!(counts.iter().all(|&count| count <= 3), "{counts:?}");
    }
}
