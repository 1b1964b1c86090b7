//! A classic group as the table sees it: its offsets' rules, its deadlines and its invariants.

use std::collections::HashSet;

use kafka_protocol::ResponseError;

use super::group::{ClassicGroup, GROUP_OVERHEAD_BYTES, INVITATION_BYTES};
use super::member::{Member, NEVER};
use crate::codec::subscribed_topics;
use crate::group::kind::{GroupKind, Subscriptions};
use crate::group::model::{Identity, Listing, State};
use crate::group::record::Record;
use crate::group::step::Step;

impl GroupKind for ClassicGroup {
    fn state(&self) -> State {
        self.state
    }

    fn is_deserted(&self) -> bool {
        self.state == State::Empty && self.invited.is_empty()
    }

    fn emptied_at_ms(&self) -> Option<i64> {
        self.state_changed_at_ms
            .filter(|_| self.state == State::Empty && self.protocol_type.is_some())
    }

    fn wake_ms(&self) -> Option<i64> {
        Some(self.wake_ms).filter(|&it| it != NEVER)
    }

    fn size_bytes(&self) -> usize {
        let names_bytes = self.id.len() + self.protocol_type.as_deref().map_or(0, str::len);
        let invited_bytes = self.invited.len() * INVITATION_BYTES;
        GROUP_OVERHEAD_BYTES + names_bytes + self.members_bytes + invited_bytes
    }

    fn subscriptions(&self) -> Subscriptions {
        if self.protocol_type.as_deref() != Some("consumer") {
            return Subscriptions::NotConsumers;
        }
        let mut topics = HashSet::new();
        for member in self.members.values() {
            let metadata = self.protocol.as_deref().and_then(|it| member.metadata(it));
            match metadata.map(|it| subscribed_topics(it)) {
                Some(Ok(subscribed)) => topics.extend(subscribed),
                _ => return Subscriptions::Unknown,
            }
        }
        Subscriptions::Known(topics)
    }

    fn listing(&self) -> Listing {
        let protocol_type = self.protocol_type.clone();
        Listing { id: self.id.clone(), state: self.state, protocol_type }
    }

    /// A member's commit counts as a heartbeat.
    fn allow_commit(
        &mut self,
        who: &Identity,
        generation: Option<i32>,
        step: &Step,
    ) -> Result<(), ResponseError> {
        if generation.is_none() && self.state == State::Empty {
            return Ok(());
        }
        let index = self.find_in(who, generation.unwrap_or(-1))?;
        if self.state == State::CompletingRebalance {
            return Err(ResponseError::RebalanceInProgress);
        }
        self.members[index].renew(&mut self.wake_ms, step);
        Ok(())
    }

    fn allow_staging(&self, who: &Identity, generation: Option<i32>) -> Result<(), ResponseError> {
        match generation {
            None if self.state == State::Empty || *who == Identity::default() => Ok(()),
            _ => self.find_in(who, generation.unwrap_or(-1)).map(drop),
        }
    }

    /// Each member gets a whole session to find its coordinator.
    fn resume(&mut self, step: &mut Step) {
        self.members.values_mut().for_each(|member| member.renew(&mut self.wake_ms, step));
        if self.members.len() > step.rules.max_members {
            self.rebalance(step);
        }
    }

    fn tick(&mut self, step: &mut Step) {
        let now_ms = step.now_ms;
        self.invited.retain(|_, lapses_ms| *lapses_ms > now_ms);
        self.invited.shrink_to(2 * self.invited.len());
        for member in self.members.values_mut().filter(|it| it.expires_ms <= now_ms && !it.is_new) {
            // It cannot send heartbeats while it waits for us. Our answer renews its session.
            if member.joining.is_some() || member.syncing.is_some() {
                member.expires_ms = NEVER;
            }
        }
        if self.evict(|it| it.expires_ms <= now_ms, "timed out", step) {
            self.rebalance(step);
        }
        self.complete_if_all_joined(step);
        if self.phase_ends_ms <= now_ms {
            self.end_phase(step);
        }
        let sessions = self.members.values().map(|it| it.expires_ms);
        self.wake_ms =
            sessions.chain(self.invited.values().copied()).fold(self.phase_ends_ms, i64::min);
    }

    fn tombstones(&self) -> Vec<Record> {
        vec![Record::Group { group: self.id.clone(), value: None }]
    }

    fn assert_invariants(&self) {
        let ClassicGroup { id, state, members, .. } = self;
        let is_sound = match state {
            State::PreparingRebalance => true,
            _ if self.gathering.is_some() => false,
            State::Empty => members.is_empty(),
            // A stable group may be as a record had it. This one has come through a rebalance.
            State::CompletingRebalance => {
                self.protocol.is_some()
                    && self.leader.as_ref().is_some_and(|leader| members.contains_key(leader))
            }
            State::Stable => !members.is_empty(),
        };
        assert!(is_sound, "group {id:?} cannot be {state:?} with {} member(s)", members.len());
        debug_assert_eq!(
            self.members_bytes,
            members.values().map(Member::size_bytes).sum::<usize>()
        );
        debug_assert!(self.instances.values().all(|member_id| members.contains_key(member_id)));
        debug_assert!(members.values().all(|member| {
            (member.joining.is_none() || *state == State::PreparingRebalance)
                && (member.syncing.is_none() || *state == State::CompletingRebalance)
                && self.wake_ms <= member.expires_ms.min(self.phase_ends_ms)
        }));
    }
}
