//! The markers that a repair puts back where the other copy lacks them, having compacted them away or
//! given them up.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::markers::{Around, Commits};
use crate::batch::{BatchHeader, Marker};
use crate::error::Result;
use crate::types::Offset;

/// See the module.
pub struct Owed {
    /// Each goes where it was.
    aborts: BTreeMap<Offset, Marker>,
    /// Each goes in the first gap. They are looked for once there is one.
    commits: Option<Commits>,
    /// The producers for which the other copy has had a marker.
    with_marker: BTreeSet<i64>,
    /// Where commits were put, by producer, until its next marker.
    early: BTreeMap<i64, Offset>,
    /// Those of them that the real commit has followed. Compaction would keep them in its place.
    pub needless: BTreeSet<Offset>,
}

impl Owed {
    pub async fn of(around: Around<'_>) -> Result<Owed> {
        let (commits, with_marker, early, needless) = Default::default();
        Ok(Owed { aborts: around.lost_aborts().await?, commits, with_marker, early, needless })
    }

    /// Notes a marker that is about to be taken, so that no gap before it is spent on its producer.
    pub fn note_marker(&mut self, header: &BatchHeader, body: &[u8]) {
        self.with_marker.insert(header.producer_id());
        let is_commit = Marker::of(header, body).is_some_and(|it| it.is_commit);
        self.needless.extend(self.early.remove(&header.producer_id()).filter(|_| is_commit));
    }

    /// What goes in a `gap` of the other copy.
    pub async fn fill(
        &mut self,
        around: Around<'_>,
        gap: Range<Offset>,
    ) -> Result<BTreeMap<Offset, Marker>> {
        if gap.is_empty() {
            return Ok(BTreeMap::new());
        }
        let mut placed =
            BTreeMap::from_iter(self.aborts.range(gap.clone()).map(|(&at, &it)| (at, it)));
        let commits = match &mut self.commits {
            Some(commits) => commits,
            unknown => unknown.insert(around.needed_commits().await?),
        };
        commits.sure.retain(|it| !self.with_marker.contains(&it.producer_id));
        let mut offsets = (gap.start.0..gap.end.0).map(Offset);
        while let Some(offset) = offsets.find(|it| !placed.contains_key(it))
            && let Some(marker) = commits.sure.pop()
        {
            self.early.insert(marker.producer_id, offset);
            placed.insert(offset, marker);
        }
        Ok(placed)
    }

    /// The abort that was where the other copy has this batch, unless that is it.
    pub fn in_place_of(&self, header: &BatchHeader, body: &[u8]) -> Option<Marker> {
        let own = self.aborts.get(&header.base_offset())?;
        let is_own = |it: Marker| it.producer_id == own.producer_id && !it.is_commit;
        (!Marker::of(header, body).is_some_and(is_own)).then_some(*own)
    }

    /// Whether a gap may have held a commit, and other damage hides whether it did.
    pub fn is_in_doubt(&self) -> bool {
        let mut hidden = self.commits.iter().flat_map(|it| &it.hidden);
        hidden.any(|it| !self.with_marker.contains(it))
    }
}
