//! The requests about share groups. A group never changes to or from that kind.

use kafka_protocol::ResponseError::GroupIdNotFound;
use tailrace_metadata::{PartitionKey, Refusal, TopicId};

use super::GroupTable;
use crate::codec::Text;
use crate::group::consumer::{HeartbeatAnswer, no_room};
use crate::group::membership::Membership;
use crate::group::share::{ShareDescription, ShareGroup, ShareHeartbeat, StateWork};
use crate::group::step::Step;
use crate::share::check_is_served;

fn not_found(id: &str) -> Refusal {
    Refusal::new(GroupIdNotFound, format!("There is no share group {id:.255}."))
}

impl GroupTable {
    fn share(&self, id: &str) -> Result<&ShareGroup, Refusal> {
        match self.groups.get(id).map(|entry| &entry.membership) {
            Some(Membership::Share(group)) => Ok(group),
            _ => Err(not_found(id)),
        }
    }

    fn change_share<T>(
        &mut self,
        id: &str,
        step: &mut Step,
        change: impl FnOnce(&mut ShareGroup, &mut Step) -> T,
    ) -> Result<T, Refusal> {
        let changed = self.groups.change(id, step, |entry, step| match &mut entry.membership {
            Membership::Share(group) => Some(change(group, step)),
            _ => None,
        });
        changed.flatten().ok_or_else(|| not_found(id))
    }

    fn create_share(
        &mut self,
        mut group: ShareGroup,
        id: &str,
        step: &mut Step,
    ) -> Result<(), Refusal> {
        self.create(id, step).map_err(|_| no_room())?;
        self.groups.change(id, step, |entry, step| {
            group.open(step);
            entry.membership = Membership::Share(group);
        });
        Ok(())
    }

    pub fn share_heartbeat(
        &mut self,
        id: &str,
        beat: &ShareHeartbeat,
        step: &mut Step,
    ) -> Result<HeartbeatAnswer, Refusal> {
        check_is_served(&step.image)?;
        beat.validate(id)?;
        if beat.is_join() && self.groups.get(id).is_none() {
            let group = ShareGroup::new(id.into());
            group.admit(beat, step)?;
            self.create_share(group, id, step)?;
        } else {
            self.share(id)?.admit(beat, step)?;
        }
        self.change_share(id, step, |group, step| group.heartbeat(beat, step))
    }

    pub fn describe_share(&self, id: &str, step: &Step) -> Result<ShareDescription, Refusal> {
        Ok(self.share(id)?.describe(step))
    }

    /// The partitions in which a group has a state. One that does not exist has none.
    pub fn share_partitions(&self, id: &str) -> Result<Vec<PartitionKey>, Refusal> {
        self.groups.get(id).map_or(Ok(Vec::new()), |_| Ok(self.share(id)?.partitions()))
    }

    /// The same for every share group.
    pub(in crate::group) fn all_share_partitions(&self) -> Vec<(Text, Vec<PartitionKey>)> {
        let of_group = self.groups.iter().filter_map(|entry| match &entry.membership {
            Membership::Share(group) => Some((entry.id().clone(), group.partitions())),
            _ => None,
        });
        of_group.collect()
    }

    /// Makes the group if need be, and lists partitions whose states the caller is about to replace.
    pub fn prepare_share_reset(
        &mut self,
        id: &str,
        partitions: &[PartitionKey],
        step: &mut Step,
    ) -> Result<(), Refusal> {
        check_is_served(&step.image)?;
        if self.groups.get(id).is_none() {
            self.create_share(ShareGroup::new(id.into()), id, step)?;
        }
        self.change_share(id, step, |group, step| group.prepare_reset(partitions, step))?
    }

    /// Begins to delete a group's states in these topics, or in all. Returns those in which it has any.
    pub(in crate::group) fn begin_deleting_states(
        &mut self,
        id: &str,
        topics: Option<Vec<TopicId>>,
        step: &mut Step,
    ) -> Result<Vec<TopicId>, Refusal> {
        self.change_share(id, step, |group, step| group.begin_deleting(topics, step))?
    }

    /// False while a share group of this id waits for the share coordinators.
    pub(in crate::group) fn are_states_settled(&self, id: &str) -> bool {
        self.share(id).ok().is_none_or(ShareGroup::is_settled)
    }

    pub(in crate::group) fn end_state_work(
        &mut self,
        id: &str,
        work: &StateWork,
        has_succeeded: bool,
        step: &mut Step,
    ) {
        let ended =
            self.change_share(id, step, |group, step| group.end_work(work, has_succeeded, step));
        ended.expect("a group stays until its work has ended");
    }

    /// Has share groups forget the topics that have been deleted.
    pub(super) fn see_share_topics(&mut self, step: &mut Step) {
        let shares = self.groups.iter().filter(|it| matches!(it.membership, Membership::Share(_)));
        for id in Vec::from_iter(shares.map(|entry| entry.id().clone())) {
            self.change_share(&id, step, ShareGroup::see_topics).expect("it has just been found");
        }
    }
}
