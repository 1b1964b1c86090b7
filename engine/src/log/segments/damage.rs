//! The ranges of one segment that are known to be damaged, and so are not served.

use std::ops::Range;

use crate::types::Offset;

/// Past this many, the last range grows to take in each new one.
const MAX_RANGES: usize = 64;

/// All that lies between two sound batches, or between one and an end of the segment.
#[derive(Clone, Debug)]
pub struct Damaged {
    pub positions: Range<u64>,
    pub offsets: Range<Offset>,
}

/// In order.
#[derive(Clone, Debug, Default)]
pub struct Damage(Vec<Damaged>);

impl Damage {
    pub const NONE: Damage = Damage(Vec::new());

    pub fn add(&mut self, new: Damaged) {
        // Two looks at the segment may run at once.
        if self.after(new.positions.start).is_some_and(|it| it.positions.start < new.positions.end)
        {
            return;
        }
        let at = self.0.partition_point(|it| it.positions.start < new.positions.start);
        self.0.insert(at, new);
        if self.0.len() > MAX_RANGES
            && let Some(last) = self.0.pop()
        {
            let merged = &mut self.0[MAX_RANGES - 1];
            (merged.positions.end, merged.offsets.end) = (last.positions.end, last.offsets.end);
        }
    }

    pub fn all(&self) -> &[Damaged] {
        &self.0
    }

    /// The first that ends after `position`.
    pub fn after(&self, position: u64) -> Option<&Damaged> {
        self.0.iter().find(|it| it.positions.end > position)
    }

    /// Where a walk to `offset` can start and meet no known damage.
    pub fn clear_from(&self, offset: Offset) -> u64 {
        self.0.iter().rfind(|it| it.offsets.end <= offset).map_or(0, |it| it.positions.end)
    }
}
