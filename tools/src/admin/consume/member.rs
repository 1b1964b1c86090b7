//! Membership of a classic consumer group, with the `range` assignor that every client has.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kafka_protocol::ResponseError::{
    IllegalGeneration, MemberIdRequired, RebalanceInProgress, UnknownMemberId,
};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use crate::admin::group::{commits, protocol};
use crate::admin::layout::{GLANCE, Layout, Partition};
use crate::admin::offsets::Offsets;
use crate::admin::refusal::{check, code_of};
use crate::admin::session::{Session, To, text};

const SESSION_MS: i32 = 45_000;
const REBALANCE_MS: i32 = 60_000;
/// A join waits for the slowest member, and Java's consumer may take five minutes.
const JOIN_WITHIN: Duration = Duration::from_secs(300);
/// Between heartbeats, and between commits.
const BEAT: Duration = Duration::from_secs(1);

pub struct Member {
    pub group: String,
    topics: Vec<String>,
    id: StrBytes,
    generation: i32,
    last_beat: Instant,
    committed: Offsets,
}

fn is_rebalance(error: &anyhow::Error) -> bool {
    matches!(
        code_of(error),
        Some(RebalanceInProgress | IllegalGeneration | UnknownMemberId | MemberIdRequired)
    )
}

impl Member {
    pub fn new(group: &str, topics: &[String]) -> Member {
        Member {
            group: group.to_owned(),
            topics: topics.to_vec(),
            id: StrBytes::default(),
            generation: -1,
            last_beat: Instant::now(),
            committed: Offsets::new(),
        }
    }

    fn group_id(&self) -> GroupId {
        GroupId(text(&self.group))
    }

    /// Returns this member's partitions.
    pub fn join(&mut self, session: &mut Session) -> Result<Vec<Partition>> {
        let start = Instant::now();
        self.committed.clear();
        loop {
            match session.retry(|session| self.try_join(session)) {
                Err(error) if is_rebalance(&error) && start.elapsed() < JOIN_WITHIN => {
                    if code_of(&error) == Some(UnknownMemberId) {
                        self.id = StrBytes::default();
                    }
                    session.waiter.pause(Duration::from_millis(10))?;
                }
                outcome => {
                    return outcome.with_context(|| format!("cannot join group {}", self.group));
                }
            }
        }
    }

    fn try_join(&mut self, session: &mut Session) -> Result<Vec<Partition>> {
        let range = JoinGroupRequestProtocol::default()
            .with_name(text("range"))
            .with_metadata(protocol::subscription(&self.topics)?);
        let request = JoinGroupRequest::default()
            .with_group_id(self.group_id())
            .with_session_timeout_ms(SESSION_MS)
            .with_rebalance_timeout_ms(REBALANCE_MS)
            .with_member_id(self.id.clone())
            .with_protocol_type(text(protocol::CONSUMER))
            .with_protocols(vec![range]);
        let joined = session.call_held(To::Coordinator(&self.group), &request, JOIN_WITHIN)?;
        if !joined.member_id.is_empty() {
            self.id = joined.member_id;
        }
        check(joined.error_code)?;
        self.generation = joined.generation_id;
        let request = SyncGroupRequest::default()
            .with_group_id(self.group_id())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_protocol_type(joined.protocol_type)
            .with_protocol_name(joined.protocol_name)
            .with_assignments(assign(session, &joined.members)?);
        let synced = session.call_held(To::Coordinator(&self.group), &request, JOIN_WITHIN)?;
        check(synced.error_code)?;
        Ok(protocol::assigned(&synced.assignment).unwrap_or_default())
    }

    /// Commits and sends a heartbeat, if they are due. False if this member must join again.
    pub fn keep_up(&mut self, session: &mut Session, written: &Offsets) -> Result<bool> {
        if self.last_beat.elapsed() < BEAT {
            return Ok(true);
        }
        self.last_beat = Instant::now();
        self.commit(session, written)?;
        let request = HeartbeatRequest::default()
            .with_group_id(self.group_id())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone());
        match session.ask(To::Coordinator(&self.group), &request, |it| check(it.error_code)) {
            Err(error) if is_rebalance(&error) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    pub fn commit(&mut self, session: &mut Session, written: &Offsets) -> Result<()> {
        if written.is_empty() || *written == self.committed {
            return Ok(());
        }
        match commits::store(session, &self.group, (self.id.clone(), self.generation), written) {
            Err(error) if is_rebalance(&error) => {
                session
                    .warn("the group moved on before a commit, so some records will be read again");
            }
            outcome => outcome?,
        }
        self.committed.clone_from(written);
        Ok(())
    }

    pub fn leave(&mut self, session: &mut Session, written: &Offsets) -> Result<()> {
        let committed = self.commit(session, written);
        if !self.id.is_empty() {
            let request = LeaveGroupRequest::default()
                .with_group_id(self.group_id())
                .with_member_id(self.id.clone());
            // Failing that, the session expires.
            let _ = session.retry_within(GLANCE, |it| {
                check(it.call(To::Coordinator(&self.group), &request)?.error_code)
            });
        }
        committed
    }
}

/// Gives each topic's subscribers a run of its partitions. Only the leader is told of any members.
fn assign(
    session: &mut Session,
    members: &[JoinGroupResponseMember],
) -> Result<Vec<SyncGroupRequestAssignment>> {
    let mut subscribers = BTreeMap::<String, BTreeSet<&StrBytes>>::new();
    for member in members {
        for topic in protocol::subscribed(&member.metadata).unwrap_or_default() {
            subscribers.entry(topic).or_default().insert(&member.member_id);
        }
    }
    let layout = Layout::existing(session, Some(&Vec::from_iter(subscribers.keys().cloned())))?;
    let mut shares = BTreeMap::<&StrBytes, Vec<Partition>>::new();
    for (topic, ids) in &subscribers {
        let mut indexes = 0..layout.0.get(topic).map_or(0, |it| it.partitions.len()) as i32;
        for (served, id) in ids.iter().enumerate() {
            let share = indexes.len().div_ceil(ids.len() - served);
            let share = indexes.by_ref().take(share).map(|index| Partition::new(topic, index));
            shares.entry(id).or_default().extend(share);
        }
    }
    let assignment = |member: &JoinGroupResponseMember| {
        let share = protocol::assignment(&shares.remove(&member.member_id).unwrap_or_default())?;
        Ok(SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(share))
    };
    members.iter().map(assignment).collect()
}
