//! The whole cluster, a round at a time, with a check after every step.

use fastrand::Rng;
use tailrace_metadata::{Call, Election, NodeId, PartitionMeta};

use super::broker::{Acks, Broker, Loss, Outage};
use super::consumer::Consumer;
use super::ledger::{Breach, Ledger, Situation};
use super::network::{Body, Message, Network, QUORUM};
use super::quorum::Quorum;
use super::setup::{KEY, Setup};

/// How many rounds anything that is bound to happen may take.
const PATIENCE: u32 = 200;

pub struct World {
    pub network: Network,
    pub quorum: Quorum,
    pub brokers: Vec<Broker>,
    pub consumer: Consumer,
    pub ledger: Ledger,
    /// Keeps replicas' reports on their way.
    pub holds_reports: bool,
    produced: u32,
}

impl World {
    /// A healthy cluster whose partition is led by broker 1.
    pub fn new(setup: Setup, rng: Rng, is_printing: bool) -> World {
        let mut world = World {
            network: Network::new(rng),
            quorum: Quorum::new(setup),
            brokers: setup.nodes().map(|node| Broker::new(node, setup.min_isr)).collect(),
            consumer: Consumer::default(),
            ledger: Ledger::new(setup, is_printing),
            holds_reports: false,
            produced: 0,
        };
        world.until(|it| setup.nodes().all(|node| it.quorum.latest().image.is_active(node)));
        world.quorum.create_topic(&mut world.ledger);
        world.run(1);
        world
    }

    pub fn meta(&self) -> &PartitionMeta {
        self.quorum.latest().meta.as_ref().unwrap()
    }

    pub fn broker(&mut self, node: i32) -> &mut Broker {
        &mut self.brokers[node as usize - 1]
    }

    pub fn produce(&mut self, node: i32, acks: Acks) {
        self.produced += 1;
        self.brokers[node as usize - 1].produce(self.produced, acks, &mut self.ledger);
        self.check();
    }

    pub fn consume(&mut self, node: i32) {
        self.consumer.poll(&self.brokers[node as usize - 1], &mut self.ledger);
    }

    pub fn ask(&mut self, call: Call) {
        self.ledger.note(format_args!("an operator asks {call:?}"));
        self.network.send(QUORUM, QUORUM, Body::Call(call));
    }

    pub fn cut(&mut self, a: i32, b: i32) {
        self.ledger.note(format_args!("{a} and {b} are cut off"));
        self.network.cuts.extend([(NodeId(a), NodeId(b)), (NodeId(b), NodeId(a))]);
    }

    pub fn crash(&mut self, node: i32, loss: Loss) {
        let was_last = self.meta().isr == [NodeId(node)];
        let (broker, ledger) = (&mut self.brokers[node as usize - 1], &mut self.ledger);
        broker.crash(loss, ledger);
        ledger.note(format_args!("{node} crashes, loses {loss:?}, has {:?}", broker.log.values));
        let is_incomplete = !broker.log.values.starts_with(&ledger.committed);
        ledger.count_if(was_last && is_incomplete, Situation::LastInSyncLostCommitted);
        ledger.count_if(loss == Loss::Disk, Situation::Wiped);
    }

    pub fn set_outage(&mut self, node: i32, outage: Option<Outage>) {
        let broker = &mut self.brokers[node as usize - 1];
        self.ledger.note(format_args!("the log of {node} has outage {outage:?}"));
        self.ledger.count_if(outage.is_some(), Situation::LogOffline);
        broker.outage = outage;
        broker.learn(broker.view.clone(), self.network.round, &mut self.ledger);
    }

    pub fn run(&mut self, rounds: u32) {
        (0..rounds).for_each(|_| self.round());
    }

    pub fn until(&mut self, is_done: impl Fn(&World) -> bool) {
        let deadline = self.network.round + PATIENCE;
        while self.ledger.breach.is_none() && !is_done(self) {
            self.round();
            let detail = format_args!("stuck at {:?}", self.quorum.latest().meta);
            self.ledger.require(self.network.round < deadline, Breach::NoRecovery, detail);
        }
    }

    /// Ends every fault. The cluster must become whole, take a write, and have one log.
    pub fn heal(&mut self) {
        self.ledger.note(format_args!("healing"));
        (self.network.trouble_percent, self.network.cuts) = (0, Vec::new());
        self.holds_reports = false;
        for node in 1..=self.ledger.setup.brokers {
            self.broker(node).is_paused = false;
            if self.broker(node).outage.is_some() {
                self.crash(node, Loss::Nothing);
            }
        }
        let (deadline, mut probe) = (self.network.round + PATIENCE, None);
        while self.ledger.breach.is_none() {
            self.brokers.iter_mut().for_each(Broker::start);
            self.round();
            // An operator gives the partition up, once it is plain that waiting will not help.
            if self.meta().is_lost() && self.network.round + PATIENCE / 2 >= deadline {
                self.ask(Call::Elect(Election::Unclean, vec![KEY]));
            }
            if let Some(leader) = self.settled_leader() {
                self.consume(leader);
                if probe.is_some() && self.consumer.seen.values.last() == probe.as_ref() {
                    break;
                }
                if self.consumer.seen.values == self.brokers[leader as usize - 1].log.values {
                    self.produce(leader, Acks::All);
                    probe = Some(self.produced);
                }
            }
            let detail = format_args!("stuck at {:?}", self.quorum.latest().meta);
            self.ledger.require(self.network.round < deadline, Breach::NoRecovery, detail);
        }
        for node in self.meta().replicas.clone() {
            let (held, read) = (&self.brokers[node.0 as usize - 1].log, &self.consumer.seen.values);
            let detail = format_args!("{node} has {:?}, not {read:?}", held.values);
            self.ledger.require(held.values == *read, Breach::Divergence, detail);
        }
    }

    /// The leader, once every replica is in sync and has committed all that it holds.
    fn settled_leader(&self) -> Option<i32> {
        let (meta, broker) = (self.meta(), |node: NodeId| &self.brokers[node.0 as usize - 1]);
        let leader = broker(meta.leader?);
        let is_level = |&node: &NodeId| broker(node).log.high_watermark == leader.log.values.len();
        let is_whole = meta.isr.len() == meta.replicas.len() && !meta.is_moving();
        (is_whole && leader.leading()?.0 == meta.leader_epoch && meta.isr.iter().all(is_level))
            .then_some(leader.node.0)
    }

    fn round(&mut self) {
        self.network.round += 1;
        self.ledger.note(format_args!("-- round {}", self.network.round));
        self.quorum.tick(&mut self.network, &mut self.ledger);
        self.check();
        for at in 0..self.brokers.len() {
            let (broker, network) = (&mut self.brokers[at], &mut self.network);
            if !broker.is_running || broker.is_paused {
                continue;
            }
            let (seen, views) = (broker.view.image.version() as usize, &self.quorum.views);
            if seen + 1 < views.len() && !network.cuts.contains(&(QUORUM, broker.node)) {
                let is_late = network.has_mishap() || network.has_mishap();
                let next = if is_late {
                    network.rng.usize(seen..views.len() - 1)
                } else {
                    views.len() - 1
                };
                broker.learn(views[next].clone(), network.round, &mut self.ledger);
            }
            broker.tick(network, &mut self.ledger);
            self.check();
        }
        // Requests, then their responses.
        for _ in 0..2 {
            let is_ready = |message: &Message| match &message.body {
                Body::Call(call) => !(self.holds_reports && matches!(call, Call::Report(_))),
                _ => !self.brokers[message.to.0 as usize - 1].is_paused,
            };
            for message in self.network.arrivals(is_ready) {
                self.deliver(message);
                self.check();
            }
        }
    }

    fn deliver(&mut self, message: Message) {
        let (network, ledger) = (&mut self.network, &mut self.ledger);
        if message.to == QUORUM && self.quorum.is_busy() {
            return network.put_back(message);
        }
        let Message { from, to, body } = message;
        match body {
            Body::Call(call) => self.quorum.handle(call, network, ledger),
            Body::Fetch(fetch) => {
                let leader = &mut self.brokers[to.0 as usize - 1];
                if let Some(fetched) = leader.serve((from, fetch), network.round, ledger) {
                    network.send(to, from, Body::Response(fetch, fetched));
                }
            }
            Body::Response(fetch, fetched) => {
                self.brokers[to.0 as usize - 1].copy((from, fetch), fetched, ledger);
            }
        }
    }

    /// The ISR and the eligible hold every committed record, but for a loss that the controller
    /// cannot know of yet. A history with a flaw goes on until a client is harmed.
    fn check(&mut self) {
        let (view, ledger) = (self.quorum.latest(), &mut self.ledger);
        let Some(meta) = &view.meta else { return };
        for (nodes, is_isr) in [(&meta.isr, true), (&meta.eligible, false)] {
            for &node in nodes {
                let broker = &mut self.brokers[node.0 as usize - 1];
                if let Some(damaged_in) = broker.damaged_in {
                    if view.image.status(node).is_some_and(|it| it.incarnation <= damaged_in) {
                        continue;
                    }
                    broker.damaged_in.take_if(|_| is_isr);
                }
                if !broker.log.values.starts_with(&ledger.committed) && ledger.setup.flaw.is_none()
                {
                    let (held, committed) = (&broker.log.values, ledger.committed.clone());
                    let detail = format_args!("{node} has {held:?}, not {committed:?}");
                    ledger.require(false, Breach::IncompleteReplica, detail);
                }
            }
        }
    }
}
