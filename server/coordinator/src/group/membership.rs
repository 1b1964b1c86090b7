//! [`Membership`]: a group's members, of whichever kind.

use std::ops::{Deref, DerefMut};

use super::classic::ClassicGroup;
use super::consumer::ConsumerGroup;
use super::kind::GroupKind;
use super::share::ShareGroup;
use super::step::Step;

/// What all kinds have in common is reached through [`GroupKind`], and a request of one protocol
/// matches on its variant.
pub enum Membership {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
    Share(ShareGroup),
}

impl Membership {
    /// Makes it a group of another kind, which keeps the offsets. The caller writes the new records.
    pub fn replace(&mut self, new: Membership, step: &mut Step) {
        step.records.extend(self.tombstones());
        *self = new;
    }

    /// Follows every change: a consumer group with only classic members left becomes classic.
    pub fn settle(&mut self, step: &mut Step) {
        if let Membership::Consumer(group) = self
            && let Some(downgrade) = group.take_downgrade(step)
        {
            step.keep_together();
            step.records.extend(group.tombstones());
            *self = Membership::Classic(ClassicGroup::adopt(downgrade, step));
        }
    }
}

impl Deref for Membership {
    type Target = dyn GroupKind;

    fn deref(&self) -> &Self::Target {
        match self {
            Membership::Classic(group) => group,
            Membership::Consumer(group) => group,
            Membership::Share(group) => group,
        }
    }
}

impl DerefMut for Membership {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Membership::Classic(group) => group,
            Membership::Consumer(group) => group,
            Membership::Share(group) => group,
        }
    }
}
