//! The metadata log and the controller that writes to it, driven as the quorum's task does.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use tailrace_engine::LeaderEpoch;
use tailrace_metadata::{
    Call, Command, ConfigChange, ConfigOwner, Controller, Decision, Election, Image, IsrChange,
    NodeId, Note, Outcome, PartitionMeta, PartitionSegments, Plan, Policy, RemoteChange,
    RemoteSegments, Reply, State, Step, Timing, Topic,
};

use crate::audit::{Audit, Breach, Situation};
use crate::network::Network;
use crate::setup::{Flaw, ROUND, SESSION, Setup, TOPIC, key};

const MIN_ISR: &str = "min.insync.replicas";

const TIMING: Timing = Timing { session: SESSION, rebalance_every: Some(ROUND.saturating_mul(30)) };

/// The metadata after one command, and what it says of the topic.
#[derive(Default)]
pub struct View {
    /// How many commands it shows.
    pub position: usize,
    pub image: Image,
    remote: RemoteSegments,
    topic: Option<Arc<Topic>>,
    /// The topic's own, which overrides each broker's.
    pub min_isr: Option<usize>,
}

impl View {
    /// Empty until the topic is created.
    pub fn partitions(&self) -> &[PartitionMeta] {
        self.topic.as_ref().map_or(&[], |it| &it.partitions)
    }

    pub fn segments(&self, partition: usize) -> Option<&PartitionSegments> {
        self.remote.partition(key(partition))
    }
}

pub struct Quorum {
    /// Indexed by position.
    pub views: Vec<Rc<View>>,
    controller: Controller,
    /// The setting of the node that the controller runs on.
    own_min_isr: usize,
    /// What the controller waits for, and the round in which it commits.
    in_flight: Option<(u32, Vec<Decision>)>,
    /// Decisions that nobody waits for any more, and that commit all the same.
    orphans: Vec<(u32, Vec<Decision>)>,
}

impl Quorum {
    pub fn new(setup: Setup) -> Quorum {
        Quorum {
            views: vec![Rc::default()],
            controller: Controller::new(Default::default(), TIMING),
            own_min_isr: setup.min_isr,
            in_flight: None,
            orphans: Vec::new(),
        }
    }

    pub fn latest(&self) -> &Rc<View> {
        self.views.last().unwrap()
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight.is_some()
    }

    pub fn create_topic(&mut self, audit: &mut Audit) {
        let setup = audit.setup;
        let place = |first| {
            let nodes = (first..first + setup.replicas).map(|at| NodeId(at % setup.brokers + 1));
            PartitionMeta::new(nodes.clone().collect(), nodes.collect())
        };
        let partitions = (0..setup.partitions as i32).map(place).collect();
        let topic =
            Topic { name: "t".into(), id: TOPIC, configs: BTreeMap::new(), partitions, link: None };
        let partition_limit = setup.partitions;
        self.apply(Command::CreateTopics { topics: vec![topic], partition_limit }, audit);
    }

    /// Changes a partition's remote segments, unless its leader of `epoch` has been deposed.
    pub fn change_remote(
        &mut self,
        partition: usize,
        epoch: LeaderEpoch,
        steps: Vec<Step>,
        audit: &mut Audit,
    ) -> bool {
        audit.note(format_args!("t-{partition} in the store, in epoch {epoch}: {steps:?}"));
        let led = |step| RemoteChange::Led { key: key(partition), epoch, step };
        let changes = steps.into_iter().map(led).collect();
        self.apply(Command::ChangeRemote { changes, object_limit: usize::MAX }, audit)
    }

    pub fn set_min_isr(&mut self, min_isr: Option<usize>, audit: &mut Audit) {
        let configs = min_isr.iter().map(|it| (MIN_ISR.to_owned(), it.to_string())).collect();
        let changes = vec![ConfigChange { owner: ConfigOwner::Topic(TOPIC), configs }];
        self.apply(Command::SetConfigs { changes, expected: Vec::new() }, audit);
    }

    pub fn fail_over(&mut self, own_min_isr: usize, network: &mut Network) {
        if let Some((due, decisions)) = self.in_flight.take().filter(|_| network.rng.u8(..4) > 0) {
            self.orphans.push((due.min(network.round + 3), decisions));
        }
        self.controller = Controller::new(ROUND * network.round, TIMING);
        self.own_min_isr = own_min_isr;
    }

    pub fn handle(&mut self, mut call: Call, network: &mut Network, audit: &mut Audit) {
        let (view, policy) = (self.latest().clone(), self.policy(audit.setup));
        if let Call::Report(report) = &mut call {
            for (key, proposal) in &mut report.proposals {
                if let IsrChange::Add(node, epoch) = &mut proposal.change
                    && let Some(status) = view.image.status(*node)
                {
                    let is_current =
                        view.partitions()[key.index as usize].version == proposal.version;
                    let is_stale = is_current && status.epoch != *epoch;
                    audit.count_if(is_stale, Situation::ProposedEarlierRegistration);
                    if audit.setup.has(Flaw::IgnoresBrokerEpoch) {
                        *epoch = status.epoch;
                    }
                }
            }
        }
        let if_granted = match &call {
            Call::Elect(Election::Preferred, _) => Some(Situation::ElectedPreferred),
            Call::Reassign(moves) if moves[0].1.is_none() => Some(Situation::MoveCancelled),
            _ => None,
        };
        let now = ROUND * network.round;
        let now_ms = now.as_millis() as i64;
        let is_ahead = matches!(call, Call::Clock(_, ms) if ms > now_ms);
        let (plan, reply) = self.controller.handle(now, &view.image, &|_| policy, call);
        if let Ok(Reply::Time(Some(time_ms))) = reply {
            audit.count_if(is_ahead, Situation::ClockOutvoted);
            let detail = format_args!("{time_ms} at {now_ms}");
            audit.require(time_ms <= now_ms, Breach::EarlyTime, detail);
        }
        if let Some(situation) = if_granted {
            audit.count_if(reply == Ok(Reply::Each(vec![Ok(())])), situation);
        }
        self.propose(plan, network, audit);
    }

    pub fn tick(&mut self, network: &mut Network, audit: &mut Audit) {
        let round = network.round;
        while let Some(at) = self.orphans.iter().position(|it| it.0 <= round) {
            let decisions = self.orphans.remove(at).1;
            let is_applied = self.commit(decisions, audit);
            audit.count_if(is_applied, Situation::OrphanDecisionApplied);
        }
        if let Some((_, decisions)) = self.in_flight.take_if(|it| it.0 <= round) {
            self.commit(decisions, audit);
        }
        if !self.is_busy() {
            let (view, policy) = (self.latest().clone(), self.policy(audit.setup));
            let plan = self.controller.tick(ROUND * round, &view.image, &|_| policy);
            self.propose(plan, network, audit);
        }
    }

    fn policy(&self, setup: Setup) -> Policy {
        let min_isr = self.latest().min_isr.unwrap_or(self.own_min_isr);
        Policy { min_isr: Some(min_isr), allows_unclean: setup.allows_unclean }
    }

    fn propose(&mut self, plan: Plan, network: &mut Network, audit: &mut Audit) {
        if plan.decisions.is_empty() {
            return;
        }
        for note in &plan.notes {
            audit.note(format_args!("controller: {note:?}"));
            audit.count_if(matches!(note, Note::UncleanElection(_)), Situation::ElectedUncleanly);
        }
        match network.delay() {
            0 => _ = self.commit(plan.decisions, audit),
            // A write that takes this long has timed out.
            delay @ 4.. => self.orphans.push((network.round + delay - 3, plan.decisions)),
            delay => self.in_flight = Some((network.round + delay, plan.decisions)),
        }
    }

    fn commit(&mut self, decisions: Vec<Decision>, audit: &mut Audit) -> bool {
        let is_applied = decisions.into_iter().all(|it| self.apply(Command::Decide(it), audit));
        audit.count_if(!is_applied, Situation::DecisionRefused);
        is_applied
    }

    fn apply(&mut self, command: Command, audit: &mut Audit) -> bool {
        let last = self.latest();
        let mut state = State { image: last.image.clone(), remote: last.remote.clone() };
        let is_applied = match state.apply(command) {
            Outcome::Configs(results) => results.iter().all(Result::is_ok),
            _ => true,
        };
        let State { image, remote } = state;
        let topic = image.topic_by_id(TOPIC).cloned();
        let min_isr = topic.as_ref().and_then(|it| it.configs.get(MIN_ISR)?.parse().ok());
        let view = View { position: self.views.len(), image, remote, topic, min_isr };
        for (partition, (old, new)) in last.partitions().iter().zip(view.partitions()).enumerate() {
            if old != new {
                audit
                    .note(format_args!("image {}: t-{partition} is {new:?}", view.image.version()));
                check_change(old, new, &view.image, audit);
            }
        }
        self.views.push(Rc::new(view));
        is_applied
    }
}

fn check_change(old: &PartitionMeta, new: &PartitionMeta, image: &Image, audit: &mut Audit) {
    let trusted = [&new.isr[..], &new.eligible, &new.last_known].concat();
    let is_sound = new.version > old.version
        && new.leader_epoch >= old.leader_epoch
        && (new.leader == old.leader || new.leader_epoch > old.leader_epoch)
        && new.leader.map_or(new.isr.is_empty(), |it| new.isr.contains(&it))
        && new.isr.iter().all(|it| image.is_active(*it) && !new.offline.contains(it))
        && trusted.iter().all(|it| new.replicas.contains(it))
        && (0..trusted.len()).all(|at| !trusted[..at].contains(&trusted[at]));
    audit.require(is_sound, Breach::BadMetadata, format_args!("{old:?} became {new:?}"));
    if let Some(leader) = new.leader.filter(|_| !audit.setup.allows_unclean) {
        audit.count_if(old.eligible.contains(&leader), Situation::ElectedEligible);
        audit.count_if(old.last_known.contains(&leader), Situation::ElectedLongest);
    }
    let is_sick =
        |node: NodeId| old.ailment(node).or(new.ailment(node)).is_some() && image.is_active(node);
    let gave_way = old.leader.is_some_and(is_sick) && new.leader.is_some_and(|it| !is_sick(it));
    audit.count_if(gave_way, Situation::GaveWay);
    let is_spared =
        |node: &NodeId| new.is_stalled(*node) && image.is_active(*node) && !new.isr.contains(node);
    audit.count_if(old.isr.iter().any(is_spared), Situation::SparedFromIsr);
    let has_moved = old.adding.iter().any(|it| new.isr.contains(it)) && !new.is_moving();
    audit.count_if(has_moved, Situation::MoveFinished);
}
