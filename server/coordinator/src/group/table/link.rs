//! Offsets that a link copies from its source. They never replace one that a client has committed here.

use kafka_protocol::ResponseError;

use super::GroupTable;
use crate::group::membership::Membership;
use crate::group::model::{COPIED_EPOCH, Commit, OffsetToCommit, State};
use crate::group::step::Step;

/// A copy is written again after this long, so that it does not expire while the source has it.
const RENEW_AFTER_MS: i64 = 3_600_000;

impl GroupTable {
    /// Stores those of `offsets` that are for topics of this link. Returns false if it leaves one out
    /// because the group is, or has been, in use here.
    pub fn copy_offsets(
        &mut self,
        id: &str,
        (link, mut offsets): (u64, Vec<OffsetToCommit>),
        step: &mut Step,
    ) -> Result<bool, ResponseError> {
        let entry = self.groups.get(id);
        if entry.is_some_and(|it| {
            it.membership.state() != State::Empty || matches!(it.membership, Membership::Share(_))
        }) {
            return Ok(false);
        }
        let mut is_whole = true;
        offsets.retain_mut(|new| {
            new.leader_epoch = Some(COPIED_EPOCH);
            let following = step.image.topic(&new.topic).and_then(|it| it.following());
            let Some(following) = following.filter(|it| it.link == link) else { return false };
            match entry.and_then(|it| it.offsets.get(&new.topic, new.partition)) {
                None => true,
                Some(old) if old.leader_epoch == new.leader_epoch => {
                    (old.offset, &old.metadata) != (new.offset, &new.metadata)
                        || step.context.wall_ms - old.committed_at_ms > RENEW_AFTER_MS
                }
                // From before the link was turned round.
                Some(old) if old.committed_at_ms < following.since_ms => true,
                Some(_) => {
                    is_whole = false;
                    false
                }
            }
        });
        if !offsets.is_empty() {
            let commit = Commit {
                identity: Default::default(),
                generation: None,
                predates_member_epochs: false,
                producer: None,
                retention_ms: None,
                offsets,
            };
            self.commit(id, &commit, step)?.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(is_whole)
    }
}
