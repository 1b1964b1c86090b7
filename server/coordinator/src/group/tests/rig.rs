//! A table with one group in it, a clock to move, and the log that it has written.

use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use tailrace_config::{Assignor, ConsumerGroupConfig, GroupConfig, GroupNumber, ShareGroupConfig};
use tailrace_engine::{BatchError, Batches};
use tailrace_metadata::{Command, FeatureLevel, Image, NodeId, PartitionMeta, Topic, TopicId};
use uuid::Uuid;

use crate::codec::{pack, put_text};
use crate::group::bindings::Bindings;
use crate::group::model::*;
use crate::group::record::Record;
use crate::group::replay::Replay;
use crate::group::step::{Step, Ticket};
use crate::group::table::GroupTable;
use crate::machine::Context;

pub const GROUP: &str = "group";
pub const SESSION_MS: i64 = 10_000;
pub const REBALANCE_MS: i64 = 60_000;
pub const INITIAL_DELAY_MS: i64 = 3_000;
pub const RETENTION_MS: i64 = 1_000_000;

pub const CONFIG: GroupConfig = GroupConfig {
    min_session_timeout: Duration::from_secs(6),
    max_session_timeout: Duration::from_secs(1_800),
    initial_rebalance_delay: Duration::from_millis(INITIAL_DELAY_MS as u64),
    offsets_retention: Duration::from_millis(RETENTION_MS as u64),
    offsets_retention_check_interval: Duration::from_secs(1),
    commit_timeout: Duration::from_secs(5),
    max_size: usize::MAX,
    offset_metadata_max_bytes: 10,
    offsets_partitions: 1,
    offsets_replication_factor: 1,
    offsets_segment_bytes: 1 << 20,
    consumer: ConsumerGroupConfig {
        is_enabled: true,
        assignors: &[Assignor::Uniform, Assignor::Range],
        max_size: usize::MAX,
        allows_upgrade: true,
        allows_downgrade: true,
        assignment_interval: GroupNumber { default: 0, allowed: 0..=15_000 },
        heartbeat_interval: GroupNumber { default: 3_000, allowed: 1_000..=15_000 },
        session_timeout: GroupNumber { default: SESSION_MS as i32, allowed: 5_000..=60_000 },
    },
    share: ShareGroupConfig {
        max_size: 8,
        delivery_limit: GroupNumber { default: 5, allowed: 2..=10 },
        heartbeat_interval: GroupNumber { default: 3_000, allowed: 1_000..=15_000 },
        max_locks: GroupNumber { default: 2_000, allowed: 100..=4_000 },
        lock_duration: GroupNumber { default: 30_000, allowed: 15_000..=60_000 },
        session_timeout: GroupNumber { default: SESSION_MS as i32, allowed: 5_000..=60_000 },
    },
};

/// Time zero, with no limit on sizes.
pub const START: Context = Context {
    now_ms: 0,
    wall_ms: 0,
    doubt_ms: 0,
    max_write_bytes: usize::MAX,
    room_bytes: usize::MAX,
};

pub const PARTITIONS: i32 = 6;

pub fn topic_id(number: u128) -> TopicId {
    TopicId(Uuid::from_u128(number))
}

/// Metadata in this `version` or a later one, with topics by name, id and number of partitions.
pub fn image(level: FeatureLevel, version: u64, known: &[(&str, u128, i32)]) -> Arc<Image> {
    let topic = |&(name, id, partitions): &(&str, u128, i32)| Topic {
        link: None,
        name: name.into(),
        id: topic_id(id),
        configs: Default::default(),
        partitions: vec![PartitionMeta::new(vec![NodeId(1)], vec![NodeId(1)]); partitions as usize],
    };
    let mut state = tailrace_metadata::State::default();
    let topics = known.iter().map(topic).collect();
    state.apply(Command::CreateTopics { topics, partition_limit: usize::MAX });
    (0..=version).for_each(|_| _ = state.apply(Command::RaiseFeatureLevel(level)));
    Arc::new(state.image)
}

/// Topics by name and id.
pub fn topics(known: &[(&str, u128)]) -> Arc<Image> {
    let known = Vec::from_iter(known.iter().map(|&(name, id)| (name, id, PARTITIONS)));
    image(FeatureLevel::NEWEST, 0, &known)
}

pub fn usual_topics() -> Arc<Image> {
    topics(&[("read", 1), ("other", 2)])
}

/// A consumer's protocol, subscribed to the topic `read`.
pub fn protocol(name: &str, user_data: &[u8]) -> Protocol {
    let mut metadata = vec![0, 0, 0, 0, 0, 1];
    put_text(&mut metadata, "read");
    metadata.put_slice(user_data);
    Protocol { name: name.into(), metadata: metadata.into() }
}

pub fn newcomer() -> Join {
    Join {
        identity: Identity::default(),
        client_id: "client".into(),
        client_host: "/127.0.0.1".into(),
        session_timeout_ms: SESSION_MS as i32,
        rebalance_timeout_ms: REBALANCE_MS as i32,
        protocol_type: "consumer".into(),
        protocols: vec![protocol("range", b"")],
        nonce: Uuid::new_v4(),
        can_retry_with_id: false,
        can_skip_assignment: true,
    }
}

pub fn instance(name: &str) -> Join {
    let identity = Identity { member_id: "".into(), instance_id: Some(name.into()) };
    Join { identity, can_retry_with_id: true, ..newcomer() }
}

pub fn again(who: &Identity) -> Join {
    Join { identity: who.clone(), ..newcomer() }
}

pub fn offset(topic: &str, offset: i64) -> Commit {
    let (topic, metadata) = (topic.into(), "note".into());
    let offset = OffsetToCommit { topic, partition: 0, offset, leader_epoch: Some(7), metadata };
    Commit { offsets: vec![offset], ..Commit::default() }
}

impl Replay {
    /// Takes whole batches.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), BatchError> {
        Batches::new(bytes).try_for_each(|it| it.and_then(|it| it.verify_crc().and(self.take(it))))
    }
}

pub struct Rig {
    pub table: GroupTable,
    /// Its records are never taken, so they are the log.
    pub step: Step,
    tickets_issued: u64,
}

impl Rig {
    pub fn new() -> Rig {
        let mut step = Step::new(CONFIG, usual_topics(), START);
        Rig {
            table: GroupTable::open(Default::default(), &Bindings::new(), &mut step),
            step,
            tickets_issued: 0,
        }
    }

    /// A group in generation 1, whose first member leads. Each is assigned its own id.
    pub fn stable<const N: usize>(joins: [Join; N]) -> (Rig, [Identity; N]) {
        let mut rig = Rig::new();
        let tickets = joins.map(|join| (rig.join(&join), join.identity));
        rig.wait(2 * INITIAL_DELAY_MS);
        let members = tickets.map(|(ticket, who)| Identity {
            member_id: rig.joined(ticket).unwrap().unwrap().member_id,
            ..who
        });
        for who in &members {
            let ticket = rig.sync(who, 1, &members);
            assert_eq!(rig.synced(ticket), Some(Ok(part_of(who))));
        }
        (rig, members)
    }

    /// Moves the clock, and ticks only when the table asks for it.
    pub fn wait(&mut self, ms: i64) {
        let until_ms = self.step.context.now_ms + ms;
        while let Some(wake_ms) = self.table.wake_ms().filter(|&it| it <= until_ms) {
            (self.step.context.now_ms, self.step.context.wall_ms) = (wake_ms, wake_ms);
            self.table.tick(&mut self.step);
        }
        (self.step.context.now_ms, self.step.context.wall_ms) = (until_ms, until_ms);
    }

    /// [`Rig::wait`], while `who` sends heartbeats.
    pub fn wait_alive(&mut self, ms: i64, who: &Identity, generation: i32) {
        for step_ms in (0..ms).step_by(1000) {
            let _ = self.heartbeat(who, generation);
            self.wait((ms - step_ms).min(1000));
        }
    }

    /// Replaces the table with what its log holds.
    pub fn restart(&mut self) {
        let mut replay = Replay::default();
        let context = Context { max_write_bytes: 1000, ..START };
        for batch in pack(self.step.records.iter().map(Record::encode), context) {
            replay.feed(&batch.unwrap()).unwrap();
        }
        assert_eq!(replay.skipped, None);
        self.table = GroupTable::open(replay, &Bindings::new(), &mut self.step);
    }

    pub fn see(&mut self, image: Arc<Image>) {
        self.step.image = image;
        self.table.see_topics(&mut self.step);
    }

    pub fn ticket(&mut self) -> Ticket {
        self.tickets_issued += 1;
        Ticket(self.tickets_issued)
    }

    pub fn join(&mut self, join: &Join) -> Ticket {
        let ticket = self.ticket();
        self.table.join(GROUP, join, ticket, &mut self.step);
        ticket
    }

    pub fn joined(&self, ticket: Ticket) -> Option<JoinResult> {
        only_answer(&self.step.joins, ticket)
    }

    /// A join that is answered at once.
    #[track_caller]
    pub fn join_now(&mut self, join: &Join) -> Result<Joined, ResponseError> {
        let ticket = self.join(join);
        self.joined(ticket).expect("an answer").map_err(|it| it.code)
    }

    pub fn sync(&mut self, who: &Identity, generation: i32, assigned: &[Identity]) -> Ticket {
        let assignments = assigned.iter().map(|it| (it.member_id.clone(), part_of(it))).collect();
        let sync =
            SyncRequest { identity: who.clone(), generation, assignments, ..Default::default() };
        let ticket = self.ticket();
        self.table.sync(GROUP, &sync, ticket, &mut self.step);
        ticket
    }

    pub fn synced(&self, ticket: Ticket) -> Option<Result<Bytes, ResponseError>> {
        only_answer(&self.step.syncs, ticket).map(|result| result.map(|it| it.assignment))
    }

    pub fn heartbeat(&mut self, who: &Identity, generation: i32) -> Result<(), ResponseError> {
        self.table.heartbeat(GROUP, who, generation, &mut self.step)
    }

    pub fn leave(&mut self, who: &Identity) -> Result<(), ResponseError> {
        self.table.leave(GROUP, std::slice::from_ref(who), &mut self.step)[0]
    }

    pub fn commit(&mut self, commit: &Commit) -> Result<(), ResponseError> {
        self.table.commit(GROUP, commit, &mut self.step)?[0]
    }

    pub fn commit_as(
        &mut self,
        who: &Identity,
        generation: i32,
        topic: &str,
    ) -> Result<(), ResponseError> {
        self.commit(&Commit {
            identity: who.clone(),
            generation: Some(generation),
            ..offset(topic, 1)
        })
    }

    /// The topics for which the group has offsets.
    pub fn committed(&self) -> Vec<String> {
        self.table.fetch(GROUP, None).iter().map(|(topic, _)| topic.to_string()).collect()
    }

    pub fn state(&self) -> Option<(State, usize)> {
        self.table.describe(GROUP).map(|it| (it.state, it.members.len()))
    }
}

pub fn part_of(who: &Identity) -> Bytes {
    Bytes::copy_from_slice(who.member_id.as_bytes())
}

fn only_answer<T: Clone>(answers: &[(Ticket, T)], ticket: Ticket) -> Option<T> {
    let mut matching = answers.iter().filter(|it| it.0 == ticket);
    let first = matching.next().map(|it| it.1.clone());
    assert!(matching.next().is_none(), "a request was answered twice");
    first
}
