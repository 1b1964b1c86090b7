//! ConsumerGroupHeartbeat, by which a member joins, stays, learns its partitions and leaves.
//!
//! It is first admitted, which changes nothing, and then acted on, which cannot fail.

use kafka_protocol::ResponseError::{self, *};
use tailrace_config::ConsumerGroupConfig;
use tailrace_metadata::Refusal;

use super::members::{Member, unassigned_bytes};
use super::model::{
    ConsumerHeartbeat, Current, HeartbeatAnswer, Matches, MemberMetadata, MemberState, Partitions,
    Unmatched,
};
use super::reconcile::Reconciliation;
use super::record::ConsumerRecord;
use super::{ConsumerGroup, no_room};
use crate::codec::Text;
use crate::group::classic::MAX_MEMBERS;
use crate::group::model::Identity;
use crate::group::step::Step;

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
/// A static member has gone, and its partitions wait for it until its session ends.
const AWAY_EPOCH: i32 = -2;

/// A member that waits for partitions asks at least this often, since nobody reads them meanwhile.
pub const WAITING_INTERVAL_MS: i32 = 500;

/// A request that the group has accepted from a member, of either protocol.
pub struct Admitted {
    pub(super) member_id: Text,
    /// The id of the static member whose place it takes.
    pub(super) replaces: Option<Text>,
    /// As it is to be.
    pub(super) metadata: MemberMetadata,
    /// What its expression has just been found to match.
    pub(super) matches: Option<Matches>,
}

impl ConsumerHeartbeat {
    pub fn is_join(&self) -> bool {
        self.epoch == JOIN_EPOCH
    }

    /// Finds what is wrong with it in any group.
    pub fn validate(&self, group: &str, config: &ConsumerGroupConfig) -> Result<(), Refusal> {
        let is_blank = |text: Option<&str>| text.is_some_and(|it| it.trim().is_empty());
        let Identity { member_id, instance_id } = &self.identity;
        let flaws = [
            (is_blank(Some(member_id)), "The member id is empty."),
            (is_blank(Some(group)), "The group id is empty."),
            (is_blank(instance_id.as_deref()), "The instance id is empty."),
            (is_blank(self.rack_id.as_deref()), "The rack id is empty."),
            (self.epoch < AWAY_EPOCH, "The member epoch is below -2."),
            (self.epoch == AWAY_EPOCH && instance_id.is_none(), "Epoch -2 needs an instance id."),
            (
                self.is_join() && self.rebalance_timeout_ms.is_none(),
                "A member that joins must give its rebalance timeout.",
            ),
            (
                self.is_join() && self.owned.as_ref().is_none_or(|it| !it.is_empty()),
                "A member that joins must give an empty list of partitions.",
            ),
            (
                self.is_join() && self.topics.is_none() && self.pattern.is_none(),
                "A member that joins must give topics or a regular expression.",
            ),
        ];
        if let Some((_, message)) = flaws.into_iter().find(|(is_there, _)| *is_there) {
            return Err(Refusal::new(InvalidRequest, message));
        }
        let offered = config.assignors.iter().map(|it| it.name());
        match self.assignor.as_deref() {
            Some(asked) if !offered.clone().any(|name| name == asked) => {
                let offered = Vec::from_iter(offered).join(", ");
                let message = format!("There is no assignor {asked:.100}. There are: {offered}.");
                Err(Refusal::new(UnsupportedAssignor, message))
            }
            _ => Ok(()),
        }
    }

    fn applied_to(&self, old: MemberMetadata) -> MemberMetadata {
        MemberMetadata {
            instance_id: self.identity.instance_id.clone().or(old.instance_id),
            rack_id: self.rack_id.clone().or(old.rack_id),
            client_id: self.client_id.clone(),
            client_host: self.client_host.clone(),
            topics: self.topics.clone().unwrap_or(old.topics),
            pattern: self.pattern.clone().or(old.pattern).filter(|it| !it.is_empty()),
            rebalance_timeout_ms: self.rebalance_timeout_ms.unwrap_or(old.rebalance_timeout_ms),
            assignor: self.assignor.clone().or(old.assignor),
            classic: None,
        }
    }

    /// The matches that it brings for the expression of `member`.
    fn matches_for(&self, member: &MemberMetadata) -> Option<&Matches> {
        let (pattern, matches) = self.matches.as_ref()?;
        (member.pattern.as_ref() == Some(pattern)).then_some(matches)
    }

    /// A client that may have missed an answer sends all its fields.
    fn is_full(&self) -> bool {
        self.rebalance_timeout_ms.is_some()
            && (self.topics.is_some() || self.pattern.is_some())
            && self.owned.is_some()
    }
}

fn unknown(code: ResponseError, who: &Identity) -> Refusal {
    let message = match code {
        FencedInstanceId => "Another process has taken this instance id.".to_owned(),
        _ => format!("The group has no member {:.255}.", who.member_id),
    };
    Refusal::new(code, message)
}

fn check_epoch(beat: &ConsumerHeartbeat, current: &Current) -> Result<(), Refusal> {
    let reads_only_its_own = || {
        beat.owned.as_ref().is_some_and(|it| it.iter().all(|it| current.assigned.contains_key(it)))
    };
    let has_missed_an_answer = beat.epoch == current.previous_epoch && beat.epoch < current.epoch;
    if beat.epoch == current.epoch || (has_missed_an_answer && reads_only_its_own()) {
        return Ok(());
    }
    let message = format!(
        "The member's epoch is {}, not {}. It must give up its partitions and join again.",
        current.epoch, beat.epoch
    );
    Err(Refusal::new(FencedMemberEpoch, message))
}

/// What members of both protocols go through.
impl ConsumerGroup {
    pub(super) fn check_seat(&self, who: &Identity, step: &Step) -> Result<(), Refusal> {
        let seats = step.config.consumer.max_size.min(MAX_MEMBERS);
        let is_known = self.members.current_id(who).is_some();
        if self.members.len() < seats || is_known || self.members.get(&who.member_id).is_some() {
            return Ok(());
        }
        Err(Refusal::new(GroupMaxSizeReached, format!("A group can have {seats} members.")))
    }

    /// The member as it is before the request, unless it is new.
    fn known(&self, admitted: &Admitted) -> Option<&Member> {
        self.members.get(admitted.replaces.as_ref().unwrap_or(&admitted.member_id))
    }

    pub(super) fn check_size(&self, admitted: &Admitted, step: &Step) -> Result<(), Refusal> {
        let Admitted { member_id, metadata, matches, .. } = admitted;
        let old = self.known(admitted).map(|it| &it.metadata);
        let mut growth_bytes = 0;
        if old != Some(metadata) {
            let record = ConsumerRecord::Metadata(member_id.clone(), Some(metadata.clone()));
            if self.record(record).size_bytes() > step.context.max_write_bytes {
                let message =
                    "The subscription is larger than max.message.bytes of __consumer_offsets.";
                return Err(Refusal::new(UnknownServerError, message));
            }
            let old_bytes = old.map_or(0, |it| unassigned_bytes(member_id, it));
            growth_bytes += unassigned_bytes(member_id, metadata).saturating_sub(old_bytes);
        }
        if let Some(pattern) = &metadata.pattern {
            let topics = self.members.topics();
            let is_newcomer = old.is_none_or(|it| it.pattern != metadata.pattern);
            let known = topics.matches(pattern).map(|it| &it.topics);
            if is_newcomer || matches.as_ref().is_some_and(|it| known != Some(&it.topics)) {
                growth_bytes += topics.growth_bytes(pattern, matches.as_ref());
            }
        }
        if growth_bytes > step.context.room_bytes { Err(no_room()) } else { Ok(()) }
    }

    /// Takes the member in as it now is, and moves it a step towards its target. Whether that changed
    /// its assigned partitions.
    pub(super) fn update(
        &mut self,
        admitted: Admitted,
        owned: Option<&Partitions>,
        step: &mut Step,
    ) -> bool {
        let old = self.known(&admitted).map(|it| it.metadata.clone());
        let Admitted { member_id: id, replaces, metadata, matches } = admitted;
        let was_member = old.is_some();
        let old = old.unwrap_or_default();
        let has_resubscribed = old.topics != metadata.topics || old.pattern != metadata.pattern;
        let old_assignor = (old.assignor != metadata.assignor).then(|| self.assignor(step));
        let pattern = metadata.pattern.clone();
        if let Some(old_id) = replaces {
            self.members.replace(&old_id, &id, step);
        }
        match was_member {
            true => self.members.set_metadata(&id, metadata, step),
            false => self.members.add(&id, metadata, step),
        }
        let has_other_matches = pattern.zip(matches).is_some_and(|(pattern, matches)| {
            self.members.set_matches(&id, &pattern, &matches, step)
        });
        let has_other_assignor = old_assignor.is_some_and(|old| old != self.assignor(step));
        self.review(has_resubscribed || has_other_matches || has_other_assignor, step);
        self.assign(step);
        self.members.renew(&id, step);

        let member = self.members.get(&id).expect("it has just been found or added");
        let reconciliation = Reconciliation {
            members: &self.members,
            member,
            image: &step.image,
            assignment_epoch: self.assignment_epoch,
            owned,
            has_resubscribed,
        };
        let Some(next) = reconciliation.next() else { return false };
        let has_other_partitions = !next.assigned.keys().eq(member.current.assigned.keys());
        self.members.set_current(&id, next, step);
        has_other_partitions
    }
}

impl ConsumerGroup {
    pub fn admit(&self, beat: &ConsumerHeartbeat, step: &Step) -> Result<Admitted, Refusal> {
        let who = &beat.identity;
        let mut replaces = None;
        if beat.is_join() {
            self.check_seat(who, step)?;
            replaces = self.members.current_id(who).filter(|&id| *id != who.member_id).cloned();
            if let Some(old_id) = &replaces {
                self.check_is_released(old_id, who)?;
            }
        } else {
            let member = self.members.find(who).map_err(|code| unknown(code, who))?;
            if beat.epoch < JOIN_EPOCH {
                let metadata = member.metadata.clone();
                return Ok(Admitted {
                    member_id: who.member_id.clone(),
                    replaces,
                    metadata,
                    matches: None,
                });
            }
            check_epoch(beat, &member.current)?;
        }
        let old = self.members.get(replaces.as_ref().unwrap_or(&who.member_id));
        let metadata = beat.applied_to(old.map(|it| it.metadata.clone()).unwrap_or_default());
        let matches = beat.matches_for(&metadata).cloned();
        let mut admitted =
            Admitted { member_id: who.member_id.clone(), replaces, metadata, matches };
        if let Err(refusal) = self.check_size(&admitted, step) {
            // Where there is no room for more topics, the member carries on with those that it has.
            let pattern = admitted.metadata.pattern.as_ref();
            pattern.and_then(|it| self.members.topics().matches(it)).ok_or(refusal)?;
            admitted.matches = None;
            self.check_size(&admitted, step)?;
        }
        Ok(admitted)
    }

    /// A classic member cannot say that it is away, so its place can always be taken.
    fn check_is_released(&self, old_id: &str, who: &Identity) -> Result<(), Refusal> {
        let old = self.members.get(old_id).expect("an instance is a member");
        if old.current.epoch != AWAY_EPOCH && old.metadata.classic.is_none() {
            let message = format!(
                "Member {old_id:.255} has this instance id, until it leaves or its session ends."
            );
            return Err(Refusal::new(UnreleasedInstanceId, message));
        }
        if self.members.get(&who.member_id).is_some() {
            return Err(Refusal::new(InvalidRequest, "Another member has this member id."));
        }
        Ok(())
    }

    /// The member's expression, if that must be matched before the heartbeat is acted on.
    ///
    /// Members may have different rights. So that the topics do not go back and forth, the one that
    /// matched an expression last does so again for as long as it has that expression.
    pub fn unmatched(
        &self,
        Admitted { member_id, metadata, .. }: &Admitted,
        beat: &ConsumerHeartbeat,
        step: &Step,
    ) -> Option<Unmatched> {
        let pattern = metadata.pattern.as_ref()?;
        if beat.epoch < JOIN_EPOCH || beat.matches_for(metadata).is_some() {
            return None;
        }
        let is_turn = |last: &Text| {
            let stays = |it: &Member| {
                it.metadata.pattern == metadata.pattern && it.current.epoch != AWAY_EPOCH
            };
            last == member_id || !self.members.get(last).is_some_and(stays)
        };
        let topics = self.members.topics();
        let old_matches = topics.matches(pattern);
        let is_stale = || topics.is_stale(pattern, &step.image, step.context.now_ms, is_turn);
        (old_matches.is_none() || (beat.may_rematch && is_stale())).then(|| Unmatched {
            pattern: pattern.clone(),
            image: step.image.clone(),
            wall_ms: step.context.wall_ms,
            old_matches: old_matches.cloned(),
        })
    }

    pub fn heartbeat(
        &mut self,
        admitted: Admitted,
        beat: &ConsumerHeartbeat,
        step: &mut Step,
    ) -> HeartbeatAnswer {
        let member_id = admitted.member_id.clone();
        if beat.epoch < JOIN_EPOCH {
            match beat.epoch {
                LEAVE_EPOCH => self.remove(std::slice::from_ref(&member_id), "left", step),
                _ => self.keep_place(&member_id, step),
            }
            return HeartbeatAnswer {
                member_id,
                epoch: beat.epoch,
                interval_ms: 0,
                assignment: None,
            };
        }
        let has_other_partitions = self.update(admitted, beat.owned.as_deref(), step);
        let has_acknowledged = self.members.acknowledge(&member_id, beat.owned.as_deref());
        let current = &self.members.get(&member_id).expect("it has just been updated").current;
        let mut interval_ms =
            step.config.consumer.heartbeat_interval_ms(step.settings_of(&self.id));
        if current.state == MemberState::Unreleased || self.assignment_epoch != self.epoch {
            interval_ms = interval_ms.min(WAITING_INTERVAL_MS);
        }
        // librdkafka does not ask again for an answer that has timed out, so once is not enough.
        let must_tell = has_other_partitions || !has_acknowledged || beat.is_full();
        let assignment = must_tell.then(|| current.assigned.keys().copied().collect());
        HeartbeatAnswer { member_id, epoch: current.epoch, interval_ms, assignment }
    }

    /// Its next process starts from epoch 0, and so has had its partitions since then.
    fn keep_place(&mut self, member_id: &str, step: &mut Step) {
        let old = &self.members.get(member_id).expect("it has been admitted").current;
        let away = Current {
            epoch: AWAY_EPOCH,
            assigned: old.assigned.keys().map(|&key| (key, JOIN_EPOCH)).collect(),
            revoking: Default::default(),
            ..*old
        };
        self.members.set_current(member_id, away, step);
    }
}
