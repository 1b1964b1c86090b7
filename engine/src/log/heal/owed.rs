//! The markers that a repair puts back where the other copy lacks them, having compacted them away or
//! given them up.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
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
    /// For each producer, its first marker in the hole so far and whether that is a commit. For an abort
    /// that this log knows of, the offset is where the transaction began.
    first_markers: BTreeMap<i64, (Offset, bool)>,
    /// Where commits were put, by producer, until its next marker.
    early: BTreeMap<i64, Offset>,
    /// Those of them that the real commit has followed. Compaction would keep them in its place.
    pub needless: BTreeSet<Offset>,
}

impl Owed {
    pub async fn of(around: Around<'_>) -> Result<Owed> {
        let (aborts, (commits, early, needless)) =
            (around.lost_aborts().await?, Default::default());
        let known = around.aborts().await?.unwrap_or_default();
        let first_markers =
            known.iter().rev().map(|it| (it.producer_id, (it.first, false))).collect();
        Ok(Owed { aborts, commits, first_markers, early, needless })
    }

    /// Notes a marker that is about to be taken. A commit saves its producer a gap.
    pub fn note_marker(&mut self, header: &BatchHeader, body: &[u8]) {
        let is_commit = Marker::of(header, body).is_some_and(|it| it.is_commit);
        let this = (header.base_offset(), is_commit);
        let first = self.first_markers.entry(header.producer_id()).or_insert(this);
        *first = this.min(*first);
        self.needless.extend(self.early.remove(&header.producer_id()).filter(|_| first.1));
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
        // An abort ends a later transaction, so the commit must come before it.
        let first = |it: &Marker| self.first_markers.get(&it.producer_id).copied();
        commits.sure.sort_by_key(|it| Reverse(first(it).map_or(Offset(i64::MAX), |it| it.0)));
        for offset in (gap.start.0..gap.end.0).map(Offset) {
            commits
                .sure
                .retain(|it| first(it).is_none_or(|(at, is_commit)| !is_commit && offset < at));
            if let Entry::Vacant(free) = placed.entry(offset) {
                let Some(marker) = commits.sure.pop() else { break };
                self.early.insert(marker.producer_id, offset);
                free.insert(marker);
            }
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
        hidden.any(|it| !self.first_markers.contains_key(it))
    }
}
