//! The whole cluster, a round at a time, with a check after every step.

use fastrand::Rng;
use tailrace_engine::Offset;
use tailrace_metadata::replica::{Acks, Log as _};
use tailrace_metadata::{Call, Election, NodeId, PartitionMeta, PartitionSegments, Step};

use crate::audit::{Audit, Breach, Situation};
use crate::broker::{Broker, Loss};
use crate::consumer::Consumer;
use crate::content::Content;
use crate::coordinator::Coordinator;
use crate::network::{Body, Message, Network, QUORUM};
use crate::quorum::Quorum;
use crate::read_committed::CommittedReader;
use crate::replica::{ALL, Outage, Outside, Replica, Request};
use crate::setup::{ROUND, Setup, key};
use crate::store::Store;

/// How many rounds anything that is bound to happen may take.
const PATIENCE: u32 = 200;

/// How many rounds apart the coordinator sends a marker, once faults have ended.
const MARKER_ROUNDS: u32 = 3;

pub struct World {
    pub network: Network,
    pub quorum: Quorum,
    pub brokers: Vec<Broker>,
    /// One for each partition.
    pub consumers: Vec<Consumer>,
    /// The same.
    pub readers: Vec<CommittedReader>,
    pub coordinator: Coordinator,
    pub audit: Audit,
    /// Keeps replicas' reports on their way.
    pub holds_reports: bool,
    pub store: Store,
    produced: u32,
    /// Each partition's replicas, at its last check.
    placed: Vec<Vec<NodeId>>,
}

/// The parts of the world, borrowed apart for a turn of one broker.
struct Scene<'a> {
    broker: &'a mut Broker,
    network: &'a mut Network,
    consumers: &'a mut [Consumer],
    readers: &'a mut [CommittedReader],
    outside: Outside<'a>,
}

impl World {
    /// A healthy cluster whose first partition is led by broker 1, the next by broker 2, and so on.
    pub fn new(setup: Setup, rng: Rng, is_printing: bool) -> World {
        let mut world = World {
            coordinator: Coordinator::new(setup, rng.clone().fork()),
            readers: (0..setup.partitions).map(CommittedReader::new).collect(),
            network: Network::new(rng),
            quorum: Quorum::new(setup),
            brokers: setup.nodes().map(|node| Broker::new(node, setup)).collect(),
            consumers: (0..setup.partitions).map(Consumer::new).collect(),
            audit: Audit::new(setup, is_printing),
            holds_reports: false,
            store: Store::default(),
            produced: 0,
            placed: vec![Vec::new(); setup.partitions],
        };
        world.until(|it| setup.nodes().all(|node| it.quorum.latest().image.is_active(node)));
        world.quorum.create_topic(&mut world.audit);
        world.run(1);
        world
    }

    pub fn meta(&self, partition: usize) -> &PartitionMeta {
        &self.quorum.latest().partitions()[partition]
    }

    pub fn broker(&mut self, node: i32) -> &mut Broker {
        &mut self.brokers[node as usize - 1]
    }

    pub fn replica(&self, node: i32, partition: usize) -> &Replica {
        &self.brokers[node as usize - 1].replicas[partition]
    }

    fn scene(&mut self, node: i32) -> Scene<'_> {
        let World { network, quorum, brokers, consumers, readers, audit, store, .. } = self;
        let outside = Outside { now: ROUND * network.round, audit, store, latest: quorum.latest() };
        Scene { broker: &mut brokers[node as usize - 1], network, consumers, readers, outside }
    }

    pub fn produce(&mut self, node: i32, partition: usize, acks: Acks) {
        self.send(node, partition, Content::Plain, acks);
    }

    pub fn send(&mut self, node: i32, partition: usize, content: Content, acks: Acks) {
        self.produced += 1;
        let request = Request { value: self.produced, content, acks };
        let Scene { broker, mut outside, .. } = self.scene(node);
        broker.produce(partition, request, &mut outside);
        self.check(partition);
    }

    pub fn consume(&mut self, node: i32, partition: usize) {
        let Scene { broker, consumers, mut outside, .. } = self.scene(node);
        consumers[partition].poll(&mut broker.replicas[partition], &mut outside);
    }

    pub fn read_committed(&mut self, node: i32, partition: usize) {
        let Scene { broker, readers, mut outside, .. } = self.scene(node);
        readers[partition].poll(&mut broker.replicas[partition].log, &mut outside);
    }

    /// Has a leader copy to the remote store what that lacks before `end`, as far as it is stable.
    pub fn upload(&mut self, node: i32, partition: usize, end: Offset) {
        let replica = &self.brokers[node as usize - 1].replicas[partition];
        let after = self.quorum.latest().segments(partition).and_then(PartitionSegments::end);
        let start = after.unwrap_or(Offset(0)).max(replica.log.start());
        let end = end.min(replica.log.bounds().last_stable);
        let end = self.broker(node).replicas[partition].log.damage.read(start..end);
        let replica = &self.brokers[node as usize - 1].replicas[partition];
        if let Some(leader) = replica.leading().filter(|_| start < end) {
            let segment = self.store.put(&replica.log, start, end);
            let begin = Step::Start { id: segment.id, after: after.map(|it| it.0) };
            let steps = vec![begin, Step::Finish(segment)];
            self.quorum.change_remote(partition, leader.epoch(), steps, &mut self.audit);
        }
    }

    /// Has a leader give up the records before `start`, which is committed, in both tiers.
    pub fn delete_records(&mut self, node: i32, partition: usize, start: Offset) {
        let Some(epoch) = self.replica(node, partition).leading().map(|it| it.epoch()) else {
            return;
        };
        if !self.audit.setup.is_tiered
            || self.quorum.change_remote(partition, epoch, vec![Step::Trim(start)], &mut self.audit)
        {
            self.audit.expire(partition, start);
            self.delete_before(node, partition, start);
        }
    }

    /// Has any replica's retention drop the records before `start`, which is committed. Those of a
    /// tiered topic go only if the store has them.
    pub fn retain(&mut self, node: i32, partition: usize, start: Offset) {
        if !self.audit.setup.is_tiered {
            self.audit.expire(partition, start);
            return self.delete_before(node, partition, start);
        }
        let log = &self.replica(node, partition).log;
        if let Some(tiered) = log.tiered
            && tiered.end <= log.end()
            && log.epoch_at(Offset(tiered.end.0 - 1)) == tiered.last_epoch
        {
            self.delete_before(node, partition, start.min(tiered.end));
        }
    }

    fn delete_before(&mut self, node: i32, partition: usize, start: Offset) {
        self.audit.note(format_args!("t-{partition}: {node} deletes before {start}"));
        let log = &mut self.brokers[node as usize - 1].replicas[partition].log;
        log.delete_before(start);
        let has_passed = log.open().any(|first| first < log.start());
        self.audit.count_if(has_passed, Situation::OpenTransactionExpired);
    }

    pub fn ask(&mut self, call: Call) {
        self.audit.note(format_args!("an operator asks {call:?}"));
        self.network.send(QUORUM, QUORUM, Body::Call(call));
    }

    pub fn cut(&mut self, a: i32, b: i32) {
        self.audit.note(format_args!("{a} and {b} are cut off"));
        self.network.cuts.extend([(NodeId(a), NodeId(b)), (NodeId(b), NodeId(a))]);
    }

    pub fn crash(&mut self, node: i32, loss: Loss) {
        let (broker, audit) = (&mut self.brokers[node as usize - 1], &mut self.audit);
        broker.crash(loss, audit);
        audit.count_if(loss == Loss::Disk, Situation::Wiped);
        for (partition, meta) in self.quorum.latest().partitions().iter().enumerate() {
            let log = &broker.replicas[partition].log;
            audit.count_if(log.open().next().is_some(), Situation::RestartedWithOpenTransaction);
            let held = &log.records;
            audit.note(format_args!("t-{partition}: {node} crashes, loses {loss:?}, has {held:?}"));
            let is_incomplete = !held.extends(&audit.partitions[partition].committed);
            let was_last = meta.isr == [NodeId(node)];
            audit.count_if(was_last && is_incomplete, Situation::LastInSyncLostCommitted);
        }
        self.excuse_losses();
    }

    pub fn fail_log(&mut self, node: i32, partition: usize) {
        self.audit.note(format_args!("t-{partition}: the log of {node} fails"));
        self.audit.count_if(true, Situation::LogOffline);
        self.broker(node).replicas[partition].outage.get_or_insert(Outage::Failed);
    }

    /// Opens the logs that would not open before.
    pub fn open_logs(&mut self, node: i32) {
        let Scene { broker, mut outside, .. } = self.scene(node);
        if !broker.is_learning() {
            outside.audit.note(format_args!("{node} opens all its logs"));
            for replica in &mut broker.replicas {
                replica.outage.take_if(|it| *it == Outage::Unopened);
            }
            broker.learn(broker.view.clone(), &mut outside);
        }
    }

    pub fn run(&mut self, rounds: u32) {
        (0..rounds).for_each(|_| self.round());
    }

    pub fn until(&mut self, is_done: impl Fn(&World) -> bool) {
        let deadline = self.network.round + PATIENCE;
        while self.audit.breach.is_none() && !is_done(self) {
            self.round();
            self.require_progress(deadline);
        }
    }

    fn require_progress(&mut self, deadline: u32) {
        let detail = format_args!("stuck at {:?}", self.quorum.latest().partitions());
        self.audit.require(self.network.round < deadline, Breach::NoRecovery, detail);
    }

    /// Ends every fault. Each partition must become whole, take a write, and have one log, in
    /// which every transaction has ended.
    pub fn heal(&mut self) {
        self.audit.note(format_args!("healing"));
        (self.network.trouble_percent, self.network.cuts) = (0, Vec::new());
        self.holds_reports = false;
        for node in 1..=self.audit.setup.brokers {
            let broker = self.broker(node);
            (broker.is_paused, broker.is_stalled, broker.ailment) = (false, false, None);
            if broker.replicas.iter().any(|it| it.outage.is_some()) {
                self.crash(node, Loss::Nothing);
            }
        }
        let deadline = self.network.round + PATIENCE;
        let mut probes: Vec<_> = (0..self.audit.setup.partitions).map(|at| (at, None)).collect();
        while self.audit.breach.is_none() && !probes.is_empty() {
            self.brokers.iter_mut().for_each(Broker::start);
            self.round();
            let is_late = self.network.round + PATIENCE / 2 >= deadline;
            probes.retain_mut(|(partition, probe)| !self.mend(*partition, probe, is_late));
            self.require_progress(deadline);
        }
    }

    /// True once the consumer has read `probe`, the last value written to a partition that is whole.
    fn mend(&mut self, partition: usize, probe: &mut Option<u32>, is_late: bool) -> bool {
        for node in 1..=self.audit.setup.brokers {
            self.broker(node).replicas[partition].log.damage.scrub();
            self.repair(node, partition);
        }
        if self.audit.setup.producers > 0 {
            self.give_up_holes(partition);
        }
        self.restore_backups(partition, is_late);
        // An operator gives the partition up, once it is plain that waiting will not help.
        if self.meta(partition).is_lost() && is_late {
            self.ask(Call::Elect(Election::Unclean, vec![key(partition)]));
        }
        let Some(NodeId(leader)) = self.meta(partition).leader else { return false };
        // A follower that starts later than its leader can join only once the store has the difference.
        if self.audit.setup.is_tiered {
            self.upload(leader, partition, self.replica(leader, partition).log.high_watermark);
        }
        if self.network.round.is_multiple_of(MARKER_ROUNDS) {
            for marker in self.coordinator.finish(partition, &mut self.audit) {
                self.send(leader, partition, marker, ALL);
            }
        }
        if !self.coordinator.has_finished(partition) || !self.is_settled(partition, leader) {
            return false;
        }
        if self.abort_hanging(leader, partition) {
            return false;
        }
        self.consume(leader, partition);
        let read = &self.consumers[partition].seen.records;
        if probe.is_some() && read.values.last() == probe.as_ref() {
            for &node in &self.quorum.latest().partitions()[partition].replicas {
                let held = &self.brokers[node.0 as usize - 1].replicas[partition].log.records;
                let detail = format_args!("t-{partition}: {node} has {held:?}, not {read:?}");
                self.audit.require(
                    held.extends(read) && read.extends(held),
                    Breach::Divergence,
                    detail,
                );
            }
            self.check_transactions(partition);
            return true;
        }
        if read.end() == self.replica(leader, partition).log.end() {
            self.produce(leader, partition, ALL);
            *probe = Some(self.produced);
        }
        false
    }

    /// Any replica may come to lead, so each must take a `read_committed` consumer to its end.
    fn check_transactions(&mut self, partition: usize) {
        for NodeId(node) in self.meta(partition).replicas.clone() {
            let bounds = self.replica(node, partition).log.bounds();
            let detail = format_args!("t-{partition}: {node} is at {bounds:?}");
            self.audit.require(
                bounds.last_stable == bounds.end,
                Breach::HangingTransaction,
                detail,
            );
            if !self.audit.setup.allows_unclean && self.audit.setup.flaw.is_none() {
                self.audit.note(format_args!("t-{partition}: a new consumer reads from {node}"));
                self.readers[partition].position = Offset(0);
                self.read_committed(node, partition);
            }
        }
    }

    /// Whether every replica is in sync, has committed all that the leader holds, and has dropped
    /// all that the leader has.
    fn is_settled(&self, partition: usize, leader: i32) -> bool {
        let (meta, leader) = (self.meta(partition), self.replica(leader, partition));
        let bounds = leader.log.bounds();
        let is_level = |node: &NodeId| {
            let log = &self.replica(node.0, partition).log;
            log.high_watermark == bounds.end
                && log.start() >= bounds.earliest
                && log.damage.is_empty()
        };
        meta.isr.len() == meta.replicas.len()
            && !meta.is_moving()
            && leader.leading().is_some_and(|it| it.epoch() == meta.leader_epoch)
            && meta.isr.iter().all(is_level)
    }

    fn round(&mut self) {
        self.network.round += 1;
        self.audit.note(format_args!("-- round {}", self.network.round));
        self.coordinator.hear(self.network.trouble_percent, &mut self.audit);
        self.quorum.tick(&mut self.network, &mut self.audit);
        self.check_all();
        for node in 1..=self.audit.setup.brokers {
            let (broker, network) = (&self.brokers[node as usize - 1], &mut self.network);
            if !broker.is_running || broker.is_paused {
                continue;
            }
            let (seen, views) = (broker.view.position, &self.quorum.views);
            let has_news = seen + 1 < views.len() && !network.cuts.contains(&(QUORUM, broker.node));
            let next = (has_news && !broker.is_learning()).then(|| {
                let (is_late, last) =
                    (network.has_mishap() || network.has_mishap(), views.len() - 1);
                views[if is_late { network.rng.usize(seen..last) } else { last }].clone()
            });
            let Scene { broker, network, mut outside, .. } = self.scene(node);
            next.into_iter().for_each(|view| broker.learn(view, &mut outside));
            broker.tick(network, &mut outside);
        }
        self.check_all();
        // Requests, then their responses.
        for _ in 0..2 {
            let is_ready = |message: &Message| match &message.body {
                Body::Call(call) => !(self.holds_reports && matches!(call, Call::Report(_))),
                _ => !self.brokers[message.to.0 as usize - 1].is_paused,
            };
            for message in self.network.arrivals(is_ready) {
                self.deliver(message);
            }
        }
    }

    fn deliver(&mut self, message: Message) {
        if message.to == QUORUM && self.quorum.is_busy() {
            return self.network.put_back(message);
        }
        let Message { from, to, body } = message;
        match body {
            Body::Call(call) => {
                let before = self.quorum.views.len();
                self.quorum.handle(call, &mut self.network, &mut self.audit);
                if self.quorum.views.len() > before {
                    self.check_all();
                }
            }
            Body::Fetch(fetch) => {
                let Scene { broker, network, mut outside, .. } = self.scene(to.0);
                if let Some(fetched) = broker.serve(from, fetch, &mut outside) {
                    network.send(to, from, Body::Response(fetch, fetched));
                }
                self.check(fetch.partition);
            }
            Body::Response(fetch, fetched) => {
                let Scene { broker, mut outside, .. } = self.scene(to.0);
                broker.copy(fetch, fetched, &mut outside);
                self.check(fetch.partition);
            }
        }
    }

    fn check_all(&mut self) {
        (0..self.quorum.latest().partitions().len()).for_each(|partition| self.check(partition));
    }

    /// The ISR and the eligible hold every committed record that has not expired or gone to the store,
    /// but for a loss that the controller cannot know of yet. A history with a flaw goes on until a
    /// client is harmed.
    fn check(&mut self, partition: usize) {
        let replicas = &self.quorum.latest().partitions()[partition].replicas;
        if self.placed[partition] != *replicas {
            self.placed[partition] = replicas.clone();
            self.excuse_losses();
        }
        self.check_copies(partition);
        let (view, audit) = (self.quorum.latest(), &mut self.audit);
        let meta = &view.partitions()[partition];
        for (nodes, is_isr) in [(&meta.isr, true), (&meta.eligible, false)] {
            for &node in nodes {
                let broker = &mut self.brokers[node.0 as usize - 1];
                if let Some(damaged_in) = broker.damaged_in[partition] {
                    if view.image.status(node).is_some_and(|it| it.incarnation <= damaged_in) {
                        continue;
                    }
                    broker.damaged_in[partition].take_if(|_| is_isr);
                }
                let (held, promises) =
                    (&broker.replicas[partition].log.records, &audit.partitions[partition]);
                let is_remote =
                    || view.segments(partition).and_then(|it| it.end()) >= Some(held.start());
                let is_complete = held.extends(&promises.committed)
                    && (promises.has_expired(held.start()) || is_remote());
                if !is_complete && audit.setup.flaw.is_none() {
                    let detail =
                        format!("t-{partition}: {node} has {held:?}, not {:?}", promises.committed);
                    audit.require(false, Breach::IncompleteReplica, format_args!("{detail}"));
                }
            }
        }
    }
}
