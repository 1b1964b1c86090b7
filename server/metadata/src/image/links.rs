//! How a change of a link changes the image.

use std::sync::Arc;

use kafka_protocol::ResponseError::{self, InvalidRequest, PolicyViolation, ResourceNotFound};
use tailrace_engine::LeaderEpoch;

use super::Image;
use crate::error::Refusal;
use crate::links::{
    Course, LINKED_PRODUCER_IDS, Link, LinkChange, LinkEdit, LinkState, MAX_LINKS, TopicLink,
    is_local_setting,
};
use crate::model::{PartitionKey, PartitionMeta, Topic, TopicId};
use crate::quotas::{QuotaChange, QuotaKind};

impl Image {
    /// In order of id.
    pub fn links(&self) -> impl ExactSizeIterator<Item = &Arc<Link>> {
        self.links.values()
    }

    pub fn link(&self, id: u64) -> Option<&Arc<Link>> {
        self.links.get(&id)
    }

    pub fn link_named(&self, name: &str) -> Result<&Arc<Link>, Refusal> {
        let absent = || Refusal::new(ResourceNotFound, format!("There is no link {name:.100}."));
        self.links().find(|it| it.name == name).ok_or_else(absent)
    }

    /// The topics that follow through a link, in order of name.
    pub fn following(&self, link: u64) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics().filter(move |topic| topic.following().is_some_and(|it| it.link == link))
    }

    /// Whether a producer id was set aside before the cluster's first link, and must not be given out.
    pub fn has_retired(&self, producer_id: i64) -> bool {
        let first = *LINKED_PRODUCER_IDS.start();
        producer_id < first && first <= self.next_producer_id
    }

    pub(crate) fn change_link(&mut self, change: LinkChange) -> Result<(), Refusal> {
        let (id, edit) = match change {
            LinkChange::Create { link, first_producer_id } => {
                return self.create_link(*link, first_producer_id);
            }
            LinkChange::Of(id, edit) => (id, edit),
        };
        let gone = || Refusal::new(ResourceNotFound, "The link has been deleted.");
        let mut link = self.links.remove(&id).ok_or_else(gone)?;
        let is_deletion = edit == LinkEdit::Delete;
        let outcome = self.edit_link(Arc::make_mut(&mut link), edit);
        if !(is_deletion && outcome.is_ok()) {
            self.links.insert(id, link);
        }
        outcome
    }

    fn create_link(&mut self, link: Link, first_producer_id: i64) -> Result<(), Refusal> {
        if self.link_named(&link.name).is_ok() {
            return Err(Refusal::new(InvalidRequest, format!("Link {} exists.", link.name)));
        } else if self.links.len() >= MAX_LINKS {
            let message = format!("A cluster can have {MAX_LINKS} links.");
            return Err(Refusal::new(PolicyViolation, message));
        }
        if self.next_producer_id < *LINKED_PRODUCER_IDS.start() {
            self.next_producer_id = first_producer_id;
        }
        self.links.insert(self.version, Arc::new(Link { id: self.version, ..link }));
        Ok(())
    }

    fn edit_link(&mut self, link: &mut Link, edit: LinkEdit) -> Result<(), Refusal> {
        use LinkEdit::*;
        let is_operators = matches!(
            edit,
            SetSource(_) | SetRate(_) | SetPaused(_) | SkipDeleted | Delete | Promote { .. }
        );
        let refuse =
            |what| Err(Refusal::new(InvalidRequest, format!("Link {} {what}.", link.name)));
        match link.state {
            LinkState::Promoted if edit != Delete => return refuse("has been promoted"),
            LinkState::Paused if !is_operators => return refuse("is paused"),
            _ => {}
        }
        match edit {
            SetSource(source) => link.source = source,
            SetRate(rate) => link.rate = rate,
            SetPaused(true) => link.state = LinkState::Paused,
            SetPaused(false) => link.state = LinkState::Running,
            SkipDeleted => self.skip_deleted(link.id)?,
            Delete if self.following(link.id).next().is_some() => {
                return refuse(
                    "has topics that are not promoted. Promote them, or give --with-topics",
                );
            }
            Delete => {}
            Promote { topics, ends } => self.promote(link, &topics, ends)?,
            AddTopic { mut topic, partition_limit } => {
                let floor = topic.link.as_ref().map(|it| it.epoch_floor);
                topic.partitions.iter_mut().for_each(|it| start_at(it, floor));
                self.create(topic, partition_limit)?;
            }
            TurnTopic(id, following) => self.turn(id, following)?,
            Grow { mut growth, partition_limit } => {
                let floor = self.followed(link.id, growth.topic)?.1.epoch_floor;
                growth.partitions.iter_mut().for_each(|it| start_at(it, Some(floor)));
                self.grow(growth, partition_limit)?;
            }
            Configure(id, followed) => {
                let (mut topic, following) = self.followed(link.id, id)?;
                topic.configs.retain(|key, _| is_local_setting(key));
                topic.configs.extend(followed);
                self.put_linked(topic, following);
            }
            RaiseFloor(id, floor) => {
                let (mut topic, mut following) = self.followed(link.id, id)?;
                following.epoch_floor = following.epoch_floor.max(floor);
                self.renew_epochs(&mut topic.partitions, following.epoch_floor);
                self.put_linked(topic, following);
            }
            SetCourse(key, epoch, course) => self.set_course(link.id, (key, epoch), course)?,
            AddAcl { acl, count_limit, bytes_limit } => {
                let is_here = self.acls.contains(&acl);
                self.acls.add(acl.clone(), count_limit, bytes_limit)?;
                link.acls.extend((!is_here || link.turns_round).then_some(acl));
            }
            RemoveAcl(acl) if link.acls.remove(&acl) => self.acls.remove(&acl),
            RemoveAcl(_) => {}
            SetQuota { entity, .. }
                if self.quotas.get(&entity).is_some() && !link.may_set_quotas(&entity) => {}
            SetQuota { entity, values, entity_limit, name_bytes_limit } => {
                // A source that is Kafka has no word on cold reads.
                let kinds = QuotaKind::ALL.into_iter();
                let kinds =
                    kinds.filter(|it| *it != QuotaKind::ColdByteRate || values.contains_key(it));
                let all = kinds.map(|kind| (kind, values.get(&kind).copied())).collect();
                let change = QuotaChange { entity: entity.clone(), values: all };
                self.quotas.apply(change, entity_limit, Some(name_bytes_limit))?;
                _ = if values.is_empty() {
                    link.quotas.remove(&entity)
                } else {
                    link.quotas.insert(entity)
                };
            }
        }
        Ok(())
    }

    /// A copy of a topic that follows through this link, and of how it does.
    fn followed(&self, link: u64, id: TopicId) -> Result<(Topic, TopicLink), Refusal> {
        let topic = self.existing(id)?;
        match topic.following().filter(|it| it.link == link) {
            Some(following) => Ok((Topic::clone(&topic), following.clone())),
            None => Err(Refusal::new(InvalidRequest, format!("{} is not linked.", topic.name))),
        }
    }

    fn put_linked(&mut self, topic: Topic, link: TopicLink) {
        self.put(Topic { link: Some(Box::new(link)), ..topic });
    }

    /// Has their leaders begin anew. It counts as a decision, so the controller cannot undo it with one
    /// that it had planned before.
    fn renew_epochs(&mut self, partitions: &mut [PartitionMeta], floor: LeaderEpoch) {
        self.decisions += 1;
        for partition in partitions {
            partition.leader_epoch =
                floor.max(LeaderEpoch(partition.leader_epoch.0.saturating_add(1)));
            partition.version += 1;
        }
    }

    fn turn(&mut self, id: TopicId, mut following: TopicLink) -> Result<(), Refusal> {
        let mut topic = Topic::clone(&*self.existing(id)?);
        if topic.following().is_some() {
            return Err(Refusal::new(InvalidRequest, format!("{} is linked.", topic.name)));
        }
        following.courses = topic.keyed().map(|(key, _)| (key.index, Course::Parting)).collect();
        self.renew_epochs(&mut topic.partitions, following.epoch_floor);
        self.put_linked(topic, following);
        Ok(())
    }

    fn set_course(
        &mut self,
        link: u64,
        (key, epoch): (PartitionKey, LeaderEpoch),
        course: Option<Course>,
    ) -> Result<(), Refusal> {
        let (mut topic, mut following) = self.followed(link, key.topic)?;
        if topic.partition(key.index).is_none_or(|it| it.leader_epoch != epoch) {
            return Err(Refusal::new(ResponseError::FencedLeaderEpoch, "Another leads it now."));
        }
        let before = match course {
            Some(course) => following.courses.insert(key.index, course),
            None => following.courses.remove(&key.index),
        };
        if before == Some(Course::Parting) {
            let at = key.index as usize;
            self.renew_epochs(&mut topic.partitions[at..=at], following.epoch_floor);
        }
        self.put_linked(topic, following);
        Ok(())
    }

    fn skip_deleted(&mut self, link: u64) -> Result<(), Refusal> {
        for id in Vec::from_iter(self.following(link).map(|it| it.id)) {
            let (topic, mut following) = self.followed(link, id)?;
            for course in following.courses.values_mut() {
                if let Course::Overtaken { end, .. } = *course {
                    *course = Course::Skips { end };
                }
            }
            self.put_linked(topic, following);
        }
        Ok(())
    }

    fn promote(&mut self, link: &mut Link, ids: &[TopicId], ends: bool) -> Result<(), Refusal> {
        let topics: Result<Vec<_>, _> = ids.iter().map(|&id| self.followed(link.id, id)).collect();
        let topics = topics?;
        if ends && self.following(link.id).count() != ids.len() {
            return Err(Refusal::new(InvalidRequest, "The link has taken a new topic meanwhile."));
        }
        for (mut topic, mut following) in topics {
            following.is_promoted = true;
            // A replica that was away when the link was turned round has yet to be cut.
            following.courses.retain(|_, course| matches!(course, Course::Parted { .. }));
            self.renew_epochs(&mut topic.partitions, following.epoch_floor);
            self.put_linked(topic, following);
        }
        if ends {
            (link.state, link.source.access) = (LinkState::Promoted, Default::default());
            (link.acls, link.quotas) = Default::default();
        }
        Ok(())
    }
}

fn start_at(partition: &mut PartitionMeta, floor: Option<LeaderEpoch>) {
    partition.leader_epoch = floor.unwrap_or(partition.leader_epoch);
}
