//! A member's next step from the partitions that it has towards its target.
//!
//! It first gives up what it is not to keep. Only then does it enter the assignment's epoch, and take
//! each new partition once no other member holds it. So no partition ever has two readers.

use std::collections::BTreeMap;

use tailrace_metadata::{Image, PartitionKey};

use super::members::{Member, Members};
use super::model::{Current, MemberState, Partitions};

pub struct Reconciliation<'a> {
    pub members: &'a Members,
    pub member: &'a Member,
    pub image: &'a Image,
    pub assignment_epoch: i32,
    /// What the member says that it reads, if it does.
    pub owned: Option<&'a Partitions>,
    /// Whether it has just changed its subscription, which its target may not reflect yet.
    pub has_resubscribed: bool,
}

type Held = BTreeMap<PartitionKey, i32>;

impl Reconciliation<'_> {
    /// `None` if the member stays as it is.
    pub fn next(&self) -> Option<Current> {
        let current = &self.member.current;
        let must_stay = match current.state {
            MemberState::Stable => current.epoch == self.assignment_epoch,
            MemberState::Unrevoked => self.may_own_any(&current.revoking),
            MemberState::Unreleased => false,
        };
        let next = match must_stay {
            true if self.has_resubscribed => self.drop_unsubscribed()?,
            true => return None,
            false => self.advance(),
        };
        let is_same = (next.epoch, next.state) == (current.epoch, current.state)
            && next.assigned == current.assigned
            && next.revoking == current.revoking;
        (!is_same).then_some(next)
    }

    fn may_own_any(&self, partitions: &Held) -> bool {
        !partitions.is_empty()
            && self.owned.is_none_or(|owned| partitions.keys().any(|key| owned.contains(key)))
    }

    fn is_subscribed(&self, key: &PartitionKey) -> bool {
        let topic = self.image.topic_by_id(key.topic);
        topic.is_some_and(|it| self.members.topics().is_read_by(&self.member.metadata, &it.name))
    }

    /// What the member keeps of its assigned partitions, and the rest.
    fn split(&self, keeps: impl Fn(&PartitionKey) -> bool) -> (Held, Held) {
        let assigned = self.member.current.assigned.iter().map(|(&key, &epoch)| (key, epoch));
        assigned.partition(|(key, _)| keeps(key))
    }

    fn revoke(&self, assigned: Held, revoking: Held) -> Current {
        let epoch = self.member.current.epoch;
        Current { epoch, previous_epoch: epoch, state: MemberState::Unrevoked, assigned, revoking }
    }

    fn drop_unsubscribed(&self) -> Option<Current> {
        let current = &self.member.current;
        let (assigned, mut revoking) = self.split(|key| self.is_subscribed(key));
        if revoking.is_empty() {
            return None;
        }
        revoking.extend(&current.revoking);
        Some(match self.may_own_any(&revoking) {
            true => self.revoke(assigned, revoking),
            false => Current { previous_epoch: current.epoch, assigned, ..current.clone() },
        })
    }

    fn advance(&self) -> Current {
        let Member { current, target, .. } = self.member;
        let (mut assigned, revoking) =
            self.split(|key| target.contains(key) && self.is_subscribed(key));
        if self.may_own_any(&revoking) {
            return self.revoke(assigned, revoking);
        }
        let (epoch, mut state) = (self.assignment_epoch, MemberState::Stable);
        let wanted = target.iter().filter(|key| !current.assigned.contains_key(key));
        for key in wanted.filter(|key| self.is_subscribed(key)) {
            match self.members.is_held_by_another(key, current) {
                true => state = MemberState::Unreleased,
                false => _ = assigned.insert(*key, epoch),
            }
        }
        Current { epoch, previous_epoch: current.epoch, state, assigned, revoking: Held::new() }
    }
}
