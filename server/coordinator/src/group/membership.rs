//! [`Membership`]: the list of the kinds of group.

use std::ops::{Deref, DerefMut};

use super::classic::ClassicGroup;
use super::kind::GroupKind;
use super::record::StoredGroup;
use crate::codec::Text;

/// A group's members. What all kinds have in common is reached through [`GroupKind`], and a request of
/// one protocol matches on its variant.
pub enum Membership {
    Classic(ClassicGroup),
}

impl Membership {
    /// That of a group with nothing but offsets, which Kafka counts as classic.
    pub fn none(id: Text) -> Membership {
        Membership::Classic(ClassicGroup::restore(id, StoredGroup::default()))
    }
}

impl Deref for Membership {
    type Target = dyn GroupKind;

    fn deref(&self) -> &Self::Target {
        match self {
            Membership::Classic(group) => group,
        }
    }
}

impl DerefMut for Membership {
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Membership::Classic(group) => group,
        }
    }
}
