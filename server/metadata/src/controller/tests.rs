//! The rules that the simulation does not reach.

mod sick;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use uuid::Uuid;

use super::call::{Call, Election, Heartbeat, LogEnd, Registration, ReplicaReport, Reply};
use super::draft::Plan;
use super::machine::{Controller, Timing};
use super::partition::Policy;
use crate::command::{Command, Outcome};
use crate::image::Image;
use crate::model::{BrokerEpoch, BrokerMeta, NodeId, PartitionKey, PartitionMeta, Topic, TopicId};
use crate::placing::place;

const TIMING: Timing = Timing { session: Duration::from_secs(4), rebalance_every: None };
const POLICY: Policy = Policy { min_isr: Some(2), allows_unclean: false };
const KEY: PartitionKey = PartitionKey { topic: TopicId(Uuid::from_u128(7)), index: 0 };

struct Rig {
    now: Duration,
    image: Image,
    controller: Controller,
    policy: Policy,
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

/// Brokers 1 and 2 share a rack, as do 3 and 4, and so on.
fn registration(node: i32, incarnation: u128) -> Registration {
    let rack = Some(format!("rack-{}", (node + 1) / 2));
    Registration {
        broker: BrokerMeta { id: NodeId(node), rack, endpoints: Vec::new() },
        incarnation: Uuid::from_u128(incarnation),
        directory: Uuid::from_u128(node as u128),
        stopped_cleanly_in: None,
        is_ready: true,
    }
}

impl Rig {
    /// The partitions are on brokers 1, 2 and 3.
    fn new(brokers: i32, partitions: usize) -> Rig {
        let (now, image) = Default::default();
        let mut rig = Rig { now, image, controller: Controller::new(now, TIMING), policy: POLICY };
        for node in 1..=brokers {
            rig.ask(Call::Register(registration(node, 1))).unwrap();
        }
        let partitions = vec![PartitionMeta::new(nodes(&[1, 2, 3]), nodes(&[1, 2, 3])); partitions];
        let topic = Topic {
            name: "t".into(),
            id: KEY.topic,
            configs: BTreeMap::new(),
            partitions,
            link: None,
        };
        rig.image.apply(Command::CreateTopics { topics: vec![topic], partition_limit: usize::MAX });
        rig
    }

    fn meta(&self) -> &PartitionMeta {
        self.image.partition(KEY).unwrap()
    }

    fn epoch(&self, node: i32) -> BrokerEpoch {
        self.image.status(NodeId(node)).unwrap().epoch
    }

    fn plan(&mut self, call: Call) -> Plan {
        self.controller.handle(self.now, &self.image, &|_| self.policy, call).0
    }

    fn commit(&mut self, plan: Plan) {
        for decision in plan.decisions {
            assert_eq!(self.image.apply(Command::Decide(decision)), Outcome::Configs(vec![Ok(())]));
        }
    }

    /// The refusal of the call, or of its first partition.
    fn ask(&mut self, call: Call) -> Result<(), ResponseError> {
        let (plan, reply) = self.controller.handle(self.now, &self.image, &|_| self.policy, call);
        self.commit(plan);
        match reply.map_err(|it| it.code)? {
            Reply::Each(mut each) => each.remove(0).map_err(|it| it.code),
            _ => Ok(()),
        }
    }

    fn beat(&mut self, node: i32, version: Option<u64>) -> Result<(), ResponseError> {
        self.ask(Call::Heartbeat(Heartbeat {
            node: NodeId(node),
            epoch: self.epoch(node),
            version,
        }))
    }

    fn tick_after(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        let plan = self.controller.tick(self.now, &self.image, &|_| self.policy);
        self.commit(plan);
    }

    fn pass(&mut self, seconds: u64, beating: &[i32]) {
        for _ in 0..seconds {
            beating.iter().for_each(|&node| self.beat(node, None).unwrap());
            self.tick_after(1);
        }
    }

    fn leave(&mut self, node: i32) {
        self.ask(Call::Leave(NodeId(node), self.epoch(node))).unwrap();
    }

    fn reassign(&mut self, target: Option<&[i32]>) -> Result<(), ResponseError> {
        self.ask(Call::Reassign(vec![(KEY, target.map(nodes))]))
    }

    /// Broker 1 is gone, and 2 and 3 were last in sync and have crashed. Only 2 is back.
    fn after_crashes() -> Rig {
        let mut rig = Rig::new(3, 1);
        [1, 2, 3].into_iter().for_each(|node| rig.leave(node));
        rig.ask(Call::Register(registration(2, 2))).unwrap();
        rig
    }

    /// With a min ISR of 1, broker 1 is back from a crash, and a new controller has heard from no other.
    fn after_first_return() -> Rig {
        let mut rig = Rig::new(3, 1);
        (rig.policy.min_isr, rig.controller) = (Some(1), Controller::new(rig.now, TIMING));
        rig.ask(Call::Register(registration(1, 2))).unwrap();
        rig
    }

    fn report_end(&mut self, node: i32, last_epoch: Option<i32>, offset: i64) {
        let ends = vec![(KEY, LogEnd { seen_in: self.meta().leader_epoch.0, last_epoch, offset })];
        let (epoch, proposals, offline) = (self.epoch(node), Vec::new(), Vec::new());
        let report = ReplicaReport { node: NodeId(node), epoch, proposals, ends, offline };
        self.ask(Call::Report(report)).unwrap();
    }
}

#[test]
fn node_id_is_taken_until_its_session_ends() {
    let mut rig = Rig::new(3, 1);
    let (epoch, twin) = (rig.epoch(1), Call::Register(registration(1, 2)));
    rig.ask(Call::Register(registration(1, 1))).unwrap();
    assert_eq!(rig.epoch(1), epoch);
    rig.pass(10, &[1, 2, 3]);
    assert_eq!(rig.ask(twin.clone()), Err(DuplicateBrokerRegistration));
    rig.pass(4, &[2, 3]);
    rig.ask(twin).unwrap();
    assert_eq!(rig.ask(Call::Leave(NodeId(1), epoch)), Err(StaleBrokerEpoch));
    assert_eq!(rig.ask(Call::Leave(NodeId(9), epoch)), Err(BrokerIdNotRegistered));
}

#[test]
fn new_controller_gives_a_node_id_at_once_only_to_its_directory() {
    let mut rig = Rig::new(3, 1);
    rig.controller = Controller::new(rig.now, TIMING);
    let stranger = Registration { directory: Uuid::from_u128(99), ..registration(1, 2) };
    assert_eq!(rig.ask(Call::Register(stranger)), Err(DuplicateBrokerRegistration));
    assert_eq!(rig.ask(Call::Register(registration(1, 2))), Ok(()));
}

#[test]
fn silent_broker_is_fenced_until_it_has_seen_that() {
    let mut rig = Rig::new(3, 1);
    rig.pass(3, &[2, 3]);
    assert!(rig.image.is_active(NodeId(1)));
    rig.pass(1, &[2, 3]);
    assert_eq!((rig.meta().leader, &rig.meta().isr), (Some(NodeId(2)), &nodes(&[2, 3])));
    let version = rig.image.version();
    for (seen, is_active) in [(None, false), (Some(version - 1), false), (Some(version), true)] {
        rig.beat(1, seen).unwrap();
        assert_eq!(rig.image.is_active(NodeId(1)), is_active);
    }
}

#[test]
fn controller_that_stood_still_fences_nobody() {
    let mut rig = Rig::new(3, 1);
    rig.tick_after(60);
    assert_eq!(rig.meta().isr, nodes(&[1, 2, 3]));
}

#[test]
fn heartbeat_does_not_revive_a_broker_that_left() {
    let mut rig = Rig::new(3, 1);
    rig.leave(1);
    rig.beat(1, Some(u64::MAX)).unwrap();
    assert!(!rig.image.is_active(NodeId(1)));
}

#[test]
fn large_change_comes_in_chunks_with_the_broker_last() {
    let mut rig = Rig::new(3, 4097);
    let plan = rig.plan(Call::Leave(NodeId(1), rig.epoch(1)));
    let sizes = plan.decisions.iter().map(|it| (it.partitions.len(), it.brokers.len()));
    assert_eq!(sizes.collect::<Vec<_>>(), [(4096, 0), (1, 1)]);
    let early = rig.image.apply(Command::Decide(plan.decisions[1].clone()));
    assert!(matches!(early, Outcome::Configs(results) if results[0].is_err()));
    rig.commit(plan);
    let partitions = &rig.image.topic("t").unwrap().partitions;
    assert!(partitions.iter().all(|it| it.leader == Some(NodeId(2))));
}

#[test]
fn unregistering_a_dead_broker_ends_the_wait_for_it() {
    let mut rig = Rig::after_crashes();
    assert_eq!(rig.meta().leader, None);
    assert_eq!(rig.ask(Call::Unregister(NodeId(2))), Err(InvalidRequest));
    assert_eq!(rig.ask(Call::Unregister(NodeId(9))), Err(BrokerIdNotRegistered));
    rig.ask(Call::Unregister(NodeId(3))).unwrap();
    assert_eq!((rig.meta().leader, rig.image.broker(NodeId(3))), (Some(NodeId(2)), None));
}

#[test]
fn replica_out_of_sync_wins_only_if_it_holds_all_that_the_last_in_sync_do() {
    for (own, others, leader) in [
        ((Some(0), 9), (Some(0), 5), 1),
        ((Some(1), 9), (None, 0), 1),
        ((Some(1), 9), (Some(0), 5), 2),
    ] {
        let mut rig = Rig::after_crashes();
        [1, 3].into_iter().for_each(|it| rig.ask(Call::Register(registration(it, 2))).unwrap());
        rig.report_end(1, own.0, own.1);
        [2, 3].into_iter().for_each(|node| rig.report_end(node, others.0, others.1));
        assert_eq!(rig.meta().leader, Some(NodeId(leader)));
    }
}

#[test]
fn most_complete_log_wins_after_all_crash_with_a_min_isr_of_one() {
    for (seconds_late, intact) in [(0, 1), (0, 2), (10, 1), (10, 2)] {
        let mut rig = Rig::after_first_return();
        rig.ask(Call::Register(registration(2, 2))).unwrap();
        rig.pass(seconds_late, &[1, 2]);
        rig.ask(Call::Register(registration(3, 2))).unwrap();
        for node in 1..=3 {
            let (last_epoch, offset) = if node == intact { (1, 9) } else { (0, 5) };
            rig.report_end(node, Some(last_epoch), offset);
        }
        assert_eq!(rig.meta().leader, Some(NodeId(intact)));
        assert!(rig.meta().can_commit(Some(1)));
    }
}

#[test]
fn commits_resume_once_a_replica_in_sync_is_heard_to_have_survived() {
    let mut rig = Rig::after_first_return();
    rig.pass(2, &[1]);
    assert!(!rig.meta().can_commit(Some(1)));
    rig.pass(1, &[1, 3]);
    assert!(rig.meta().can_commit(Some(1)));
    assert_eq!((rig.meta().leader, &rig.meta().isr), (Some(NodeId(2)), &nodes(&[2, 3])));
}

#[test]
fn log_end_from_before_a_registration_that_commits_late_is_void() {
    let mut rig = Rig::after_crashes();
    rig.ask(Call::Register(registration(3, 2))).unwrap();
    rig.controller = Controller::new(rig.now, TIMING);
    let late = rig.plan(Call::Register(registration(2, 3)));
    rig.report_end(2, Some(0), 9);
    rig.commit(late);
    rig.report_end(3, Some(0), 5);
    rig.report_end(2, Some(0), 1);
    assert_eq!(rig.meta().leader, Some(NodeId(3)));
}

#[test]
fn elections_are_refused_with_kafkas_codes() {
    let mut rig = Rig::new(3, 1);
    let elect = |election, index| Call::Elect(election, vec![PartitionKey { index, ..KEY }]);
    for election in [Election::Preferred, Election::Unclean] {
        assert_eq!(rig.ask(elect(election, 0)), Err(ElectionNotNeeded));
        assert_eq!(rig.ask(elect(election, 1)), Err(UnknownTopicOrPartition));
    }
    rig.leave(1);
    assert_eq!(rig.ask(elect(Election::Preferred, 0)), Err(PreferredLeaderNotAvailable));
    [2, 3].into_iter().for_each(|node| rig.leave(node));
    assert_eq!(rig.ask(elect(Election::Unclean, 0)), Err(EligibleLeadersNotAvailable));
    rig.ask(Call::Register(registration(1, 2))).unwrap();
    assert_eq!(rig.meta().leader, None);
    rig.ask(elect(Election::Unclean, 0)).unwrap();
    assert_eq!(rig.meta().leader, Some(NodeId(1)));
}

#[test]
fn reassignments_are_refused_with_kafkas_codes() {
    let mut rig = Rig::new(4, 1);
    for target in [&[][..], &[1, 1], &[1, 9]] {
        assert_eq!(rig.reassign(Some(target)), Err(InvalidReplicaAssignment));
    }
    assert_eq!(rig.reassign(None), Err(NoReassignmentInProgress));
    rig.reassign(Some(&[1, 2, 4])).unwrap();
    assert_eq!((&rig.meta().adding, &rig.meta().removing), (&nodes(&[4]), &nodes(&[3])));
    rig.reassign(None).unwrap();
    assert_eq!((&rig.meta().replicas, rig.meta().is_moving()), (&nodes(&[1, 2, 3]), false));
}

#[test]
fn move_can_be_cancelled_while_its_partition_has_no_leader() {
    let mut rig = Rig::new(4, 1);
    rig.reassign(Some(&[1, 2, 4])).unwrap();
    [1, 2, 3].into_iter().for_each(|node| rig.leave(node));
    assert_eq!(rig.reassign(None), Ok(()));
}

#[test]
fn placement_spans_racks_and_loads_brokers_evenly() {
    let placed = place(&Rig::new(6, 1).image, 60, 3).unwrap();
    for replicas in &placed {
        assert_eq!(replicas.iter().map(|it| (it.0 + 1) / 2).collect::<BTreeSet<_>>().len(), 3);
    }
    for node in (1..=6).map(NodeId) {
        let led: Vec<_> = placed.iter().filter(|it| it[0] == node).collect();
        let held = placed.iter().filter(|it| it.contains(&node)).count();
        assert_eq!((led.len(), held), (10, 30));
        assert!(led.iter().any(|it| it[1] != led[0][1]), "one broker would take all its load");
    }
}

#[test]
fn snapshot_keeps_standings_decisions_and_partition_state() {
    let mut rig = Rig::after_crashes();
    rig.ask(Call::Register(registration(4, 1))).unwrap();
    rig.reassign(Some(&[2, 3, 4])).unwrap();
    let (epoch, proposals, ends, offline) = (rig.epoch(4), vec![], vec![], vec![(KEY, true)]);
    rig.ask(Call::Report(ReplicaReport { node: NodeId(4), epoch, proposals, ends, offline }))
        .unwrap();
    let PartitionMeta { eligible, last_known, offline, adding, removing, .. } = rig.meta();
    assert!([eligible, last_known, offline, adding, removing].iter().all(|it| it.len() == 1));
    assert_eq!(Image::decode(&rig.image.encode().unwrap()).unwrap(), rig.image);
}

#[test]
fn partition_whose_whole_copies_were_on_replaced_disks_waits_for_an_operator() {
    let mut rig = Rig::new(3, 1);
    rig.policy.min_isr = Some(1);
    [2, 3, 1].into_iter().for_each(|node| rig.leave(node));
    let replaced = Registration { directory: Uuid::from_u128(99), ..registration(1, 2) };
    rig.ask(Call::Register(replaced)).unwrap();
    for (node, end) in [(2, 5), (3, 7)] {
        rig.ask(Call::Register(registration(node, 2))).unwrap();
        rig.report_end(node, Some(0), end);
    }
    rig.report_end(1, None, 0);
    rig.pass(60, &[1, 2, 3]);
    assert!(rig.meta().is_lost() && rig.meta().leader.is_none(), "{:?}", rig.meta());

    rig.ask(Call::Elect(Election::Unclean, vec![KEY])).unwrap();
    assert_eq!(rig.meta().leader, Some(NodeId(3)));
}
