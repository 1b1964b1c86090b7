//! How a consumer group takes over the members of a classic group, and hands them back.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError::GroupIdNotFound;
use tailrace_config::keys::{GROUP_CONSUMER_MAX_SIZE, GROUP_CONSUMER_MIGRATION_POLICY};
use tailrace_metadata::{Image, Refusal};

use super::embedded::{Assignment, Subscription, encode_assignment};
use super::members::Member;
use super::model::{ClassicMetadata, Current, MemberMetadata, MemberState, Stamp};
use super::stored::StoredConsumerGroup;
use super::{ConsumerGroup, PROTOCOL_TYPE};
use crate::codec::Text;
use crate::group::classic::{HandedMember, Handover};
use crate::group::kind::GroupKind;
use crate::group::model::{Identity, MemberSummary, State};
use crate::group::record::Record;
use crate::group::step::Step;

impl ConsumerGroup {
    /// Each member keeps its partitions, and its generation as its epoch. Nothing is written.
    pub fn upgrade(old: Handover, step: &Step) -> Result<ConsumerGroup, Refusal> {
        let refuse = |why: &str| {
            let message = format!("Classic group {:.255} cannot be upgraded: {why}.", old.id);
            Refusal::new(GroupIdNotFound, message)
        };
        let config = &step.config.consumer;
        if !config.allows_upgrade {
            return Err(refuse(&format!("{GROUP_CONSUMER_MIGRATION_POLICY} does not allow it")));
        }
        if old.protocol_type.as_ref() != Some(&PROTOCOL_TYPE) {
            return Err(refuse("its members are not consumers"));
        }
        if old.members.len() > config.max_size {
            return Err(refuse(&format!("it has more members than {GROUP_CONSUMER_MAX_SIZE}")));
        }
        // With no hash of its topics, it gets a new assignment at once.
        let stamp = Some(Stamp { epoch: old.generation, detail: 0 });
        let mut stored =
            StoredConsumerGroup { epoch: stamp, assignment: stamp, ..Default::default() };
        for member in &old.members {
            let Member { metadata, current, target, .. } =
                convert(member, &old, &step.image).map_err(refuse)?;
            let id = &member.summary.identity.member_id;
            stored.metadata.insert(id.clone(), metadata);
            stored.currents.insert(id.clone(), current);
            stored.targets.insert(id.clone(), target);
        }
        Ok(ConsumerGroup::restore(old.id.clone(), stored))
    }

    /// The members, if the last of the consumer protocol has just gone and they can be a classic group.
    pub fn take_downgrade(&mut self, step: &Step) -> Option<Handover> {
        if !std::mem::take(&mut self.may_downgrade)
            || !self.members.are_all_classic()
            || !step.config.consumer.allows_downgrade
            || self.members.len() > step.config.max_size
        {
            return None;
        }
        let (_, first) = self.members.iter().next()?;
        let mut names =
            first.metadata.classic.iter().flat_map(|it| &it.protocols).map(|it| &it.name);
        let protocol = names.find(|name| self.all_classic_members_support(name))?;
        let members = self.members.iter().map(|(id, it)| hand(id, it, protocol, &step.image));
        let handover = Handover {
            id: self.id.clone(),
            protocol_type: Some(PROTOCOL_TYPE.clone()),
            protocol: Some(protocol.clone()),
            generation: self.assignment_epoch,
            is_stable: self.state() == State::Stable,
            members: members.collect::<Option<_>>()?,
        };
        // A classic group is one record. One that is too large for that goes on as it is.
        let record = Record::Group { group: self.id.clone(), value: Some(handover.stored(0)) };
        (record.size_bytes() <= step.context.max_write_bytes).then_some(handover)
    }
}

fn convert(member: &HandedMember, group: &Handover, image: &Image) -> Result<Member, &'static str> {
    const MALFORMED: &str = "a member's subscription or assignment cannot be read";
    let HandedMember { summary, protocols } = member;
    let subscription = Subscription::decode(&summary.metadata, image).map_err(|_| MALFORMED)?;
    let mut partitions = match &summary.assignment[..] {
        [] => Default::default(),
        bytes => match Assignment::decode(bytes, image).map_err(|_| MALFORMED)? {
            Assignment { has_user_data: true, .. } => return Err("it has an assignor of its own"),
            Assignment { partitions, .. } => partitions,
        },
    };
    if !group.is_stable {
        // A cooperative member reads on through a rebalance, whatever has become of its assignment.
        partitions.extend(&subscription.owned);
    }
    // Between a cooperative rebalance's two rounds, it still reads what the first has taken from it.
    let revoking = subscription.owned.difference(&partitions).map(|&key| (key, group.generation));
    let revoking = BTreeMap::from_iter(revoking);
    let metadata = MemberMetadata {
        instance_id: summary.identity.instance_id.clone(),
        rack_id: subscription.rack_id,
        client_id: summary.client_id.clone(),
        client_host: summary.client_host.clone(),
        topics: Arc::new(subscription.topics),
        pattern: None,
        rebalance_timeout_ms: summary.rebalance_timeout_ms,
        assignor: None,
        classic: Some(ClassicMetadata {
            session_timeout_ms: summary.session_timeout_ms,
            protocols: protocols.clone(),
        }),
    };
    let current = Current {
        epoch: group.generation,
        previous_epoch: group.generation,
        state: if revoking.is_empty() { MemberState::Stable } else { MemberState::Unrevoked },
        assigned: partitions.iter().map(|&key| (key, group.generation)).collect(),
        revoking,
    };
    Ok(Member::new(metadata, current, partitions))
}

/// `None` unless it is a classic member that supports the protocol.
fn hand(id: &Text, member: &Member, protocol: &Text, image: &Image) -> Option<HandedMember> {
    let Member { metadata, current, .. } = member;
    let ClassicMetadata { session_timeout_ms, protocols } = metadata.classic.clone()?;
    let subscription = protocols.iter().find(|it| it.name == *protocol)?.metadata.clone();
    let summary = MemberSummary {
        identity: Identity { member_id: id.clone(), instance_id: metadata.instance_id.clone() },
        client_id: metadata.client_id.clone(),
        client_host: metadata.client_host.clone(),
        rebalance_timeout_ms: metadata.rebalance_timeout_ms,
        session_timeout_ms,
        assignment: encode_assignment(current.assigned.keys(), &subscription, image),
        metadata: subscription,
    };
    Some(HandedMember { summary, protocols })
}
