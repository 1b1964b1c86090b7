//! The metadata log and the controller that writes to it, driven as `cluster::controller::task` does.

use std::collections::BTreeMap;
use std::rc::Rc;

use tailrace_metadata::{
    Call, Command, ConfigChange, ConfigOwner, Controller, Decision, Election, Image, IsrChange,
    NodeId, Note, Outcome, PartitionMeta, Plan, Policy, Reply, Timing, Topic,
};

use super::ledger::{Breach, Ledger, Situation};
use super::network::Network;
use super::setup::{Flaw, KEY, ROUND, SESSION, Setup};

const MIN_ISR: &str = "min.insync.replicas";

const TIMING: Timing = Timing { session: SESSION, rebalance_every: Some(ROUND.saturating_mul(30)) };

/// An image, and what it says of the partition.
#[derive(Default)]
pub struct View {
    pub image: Image,
    pub meta: Option<PartitionMeta>,
    /// The topic's own, which overrides each broker's.
    pub min_isr: Option<usize>,
}

pub struct Quorum {
    /// Indexed by version.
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

    pub fn create_topic(&mut self, ledger: &mut Ledger) {
        let replicas: Vec<_> = (1..=ledger.setup.replicas).map(NodeId).collect();
        let partitions = vec![PartitionMeta::new(replicas.clone(), replicas)];
        let topic = Topic { name: "t".into(), id: KEY.topic, configs: BTreeMap::new(), partitions };
        self.apply(Command::CreateTopics { topics: vec![topic], partition_limit: 1 }, ledger);
    }

    pub fn set_min_isr(&mut self, min_isr: Option<usize>, ledger: &mut Ledger) {
        let configs = min_isr.iter().map(|it| (MIN_ISR.to_owned(), it.to_string())).collect();
        let changes = vec![ConfigChange { owner: ConfigOwner::Topic(KEY.topic), configs }];
        self.apply(Command::SetConfigs { changes, expected: Vec::new() }, ledger);
    }

    pub fn fail_over(&mut self, own_min_isr: usize, network: &mut Network) {
        if let Some((due, decisions)) = self.in_flight.take().filter(|_| network.rng.u8(..4) > 0) {
            self.orphans.push((due.min(network.round + 3), decisions));
        }
        self.controller = Controller::new(ROUND * network.round, TIMING);
        self.own_min_isr = own_min_isr;
    }

    pub fn handle(&mut self, mut call: Call, network: &mut Network, ledger: &mut Ledger) {
        let (view, policy) = (self.latest().clone(), self.policy(ledger.setup));
        if let Call::Report(report) = &mut call
            && let Some((_, proposal)) = report.proposals.first_mut()
            && let IsrChange::Add(node, epoch) = &mut proposal.change
            && let Some(standing) = view.image.status(*node)
        {
            let is_current = view.meta.as_ref().is_some_and(|it| it.version == proposal.version);
            let is_stale = is_current && standing.epoch != *epoch;
            ledger.count_if(is_stale, Situation::ProposedEarlierRegistration);
            if ledger.setup.has(Flaw::IgnoresBrokerEpoch) {
                *epoch = standing.epoch;
            }
        }
        let if_granted = match &call {
            Call::Elect(Election::Preferred, _) => Some(Situation::ElectedPreferred),
            Call::Reassign(moves) if moves[0].1.is_none() => Some(Situation::MoveCancelled),
            _ => None,
        };
        let now = ROUND * network.round;
        let (plan, reply) = self.controller.handle(now, &view.image, &|_| policy, call);
        if let Some(situation) = if_granted {
            ledger.count_if(reply == Ok(Reply::Each(vec![Ok(())])), situation);
        }
        self.propose(plan, network, ledger);
    }

    pub fn tick(&mut self, network: &mut Network, ledger: &mut Ledger) {
        let round = network.round;
        while let Some(at) = self.orphans.iter().position(|it| it.0 <= round) {
            let decisions = self.orphans.remove(at).1;
            let is_applied = self.commit(decisions, ledger);
            ledger.count_if(is_applied, Situation::OrphanDecisionApplied);
        }
        if let Some((_, decisions)) = self.in_flight.take_if(|it| it.0 <= round) {
            self.commit(decisions, ledger);
        }
        if !self.is_busy() {
            let (view, policy) = (self.latest().clone(), self.policy(ledger.setup));
            let plan = self.controller.tick(ROUND * round, &view.image, &|_| policy);
            self.propose(plan, network, ledger);
        }
    }

    fn policy(&self, setup: Setup) -> Policy {
        let min_isr = self.latest().min_isr.unwrap_or(self.own_min_isr);
        Policy { min_isr: Some(min_isr), allows_unclean: setup.allows_unclean }
    }

    fn propose(&mut self, plan: Plan, network: &mut Network, ledger: &mut Ledger) {
        if plan.decisions.is_empty() {
            return;
        }
        for note in &plan.notes {
            ledger.note(format_args!("controller: {note:?}"));
            ledger.count_if(matches!(note, Note::UncleanElection(_)), Situation::ElectedUncleanly);
        }
        match network.delay() {
            0 => _ = self.commit(plan.decisions, ledger),
            // A write that takes this long has timed out.
            delay @ 4.. => self.orphans.push((network.round + delay - 3, plan.decisions)),
            delay => self.in_flight = Some((network.round + delay, plan.decisions)),
        }
    }

    fn commit(&mut self, decisions: Vec<Decision>, ledger: &mut Ledger) -> bool {
        let is_applied = decisions.into_iter().all(|it| self.apply(Command::Decide(it), ledger));
        ledger.count_if(!is_applied, Situation::DecisionRefused);
        is_applied
    }

    fn apply(&mut self, command: Command, ledger: &mut Ledger) -> bool {
        let mut image = self.latest().image.clone();
        let is_applied = !matches!(image.apply(command), Outcome::Configs(results) if results.iter().any(Result::is_err));
        let topic = image.topic_by_id(KEY.topic);
        let meta = topic.map(|it| it.partitions[0].clone());
        let min_isr = topic.and_then(|it| it.configs.get(MIN_ISR)?.parse().ok());
        ledger.note(format_args!("image {} ({is_applied}): {meta:?}", image.version()));
        if let (Some(old), Some(new)) = (&self.latest().meta, &meta)
            && old != new
        {
            check_change(old, new, &image, ledger);
        }
        self.views.push(Rc::new(View { image, meta, min_isr }));
        is_applied
    }
}

fn check_change(old: &PartitionMeta, new: &PartitionMeta, image: &Image, ledger: &mut Ledger) {
    let trusted = [&new.isr[..], &new.eligible, &new.last_known].concat();
    let is_sound = new.version > old.version
        && new.leader_epoch >= old.leader_epoch
        && (new.leader == old.leader || new.leader_epoch > old.leader_epoch)
        && new.leader.map_or(new.isr.is_empty(), |it| new.isr.contains(&it))
        && new.isr.iter().all(|it| image.is_active(*it) && !new.offline.contains(it))
        && trusted.iter().all(|it| new.replicas.contains(it))
        && (0..trusted.len()).all(|at| !trusted[..at].contains(&trusted[at]));
    ledger.require(is_sound, Breach::BadMetadata, format_args!("{old:?} became {new:?}"));
    if let Some(leader) = new.leader.filter(|_| !ledger.setup.allows_unclean) {
        ledger.count_if(old.eligible.contains(&leader), Situation::ElectedEligible);
        ledger.count_if(old.last_known.contains(&leader), Situation::ElectedLongest);
    }
    let has_moved = old.adding.iter().any(|it| new.isr.contains(it)) && !new.is_moving();
    ledger.count_if(has_moved, Situation::MoveFinished);
}
