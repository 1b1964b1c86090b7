//! One broker: its disk, and a process that registers, follows the metadata and carries messages for
//! its replicas.

use std::rc::Rc;

use tailrace_metadata::replica::{Finding, offline_news};
use tailrace_metadata::{
    Ailment, BrokerEpoch, BrokerMeta, BrokerState, Call, Heartbeat, NodeId, PartitionMeta,
    Registration, ReplicaReport, SickReport,
};
use uuid::Uuid;

use crate::audit::{Audit, Situation};
use crate::log::Log;
use crate::network::{Body, Fetch, Fetched, Network, QUORUM};
use crate::quorum::View;
use crate::replica::{Outage, Outside, Replica, Request};
use crate::setup::{Flaw, Setup, key};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Nothing,
    /// Up to this many unsynced records of each log.
    Tail(usize),
    Disk,
}

pub struct Broker {
    pub node: NodeId,
    /// One for each partition, whose log is empty if it is not here.
    pub replicas: Vec<Replica>,
    /// Its own `min.insync.replicas`.
    pub min_isr: usize,
    /// What its requests see.
    pub view: Rc<View>,
    /// What they will see, once every replica has its role.
    learning: Option<Rc<View>>,
    pub is_running: bool,
    pub is_paused: bool,
    /// Whether its disk, and its way to the remote store, stand still.
    pub is_stalled: bool,
    /// What it tells the controller of its replicas, truly or not. No report may cost a record.
    pub ailment: Option<Ailment>,
    /// How far its clock is ahead.
    pub ahead_ms: i64,
    /// For each partition, the last incarnation that lost records of it, while it is damaged.
    pub damaged_in: Vec<Option<Uuid>>,
    starts: u64,
    directory: Uuid,
    stopped_cleanly_in: Option<BrokerEpoch>,
    /// Its last registration. `own_epoch` is `None` once another has taken its place.
    registered_in: Option<BrokerEpoch>,
    own_epoch: Option<BrokerEpoch>,
    /// The round in which it gives up on a hand-over.
    leaving_until: Option<u32>,
}

impl Broker {
    pub fn new(node: NodeId, setup: Setup) -> Broker {
        Broker {
            node,
            replicas: (0..setup.partitions)
                .map(|at| Replica::new(node, at, Log::default()))
                .collect(),
            min_isr: setup.min_isr,
            view: Rc::default(),
            learning: None,
            is_running: true,
            is_paused: false,
            is_stalled: false,
            ailment: None,
            ahead_ms: 0,
            damaged_in: vec![None; setup.partitions],
            starts: 1,
            directory: Uuid::from_u64_pair(node.0 as u64, 0),
            stopped_cleanly_in: None,
            registered_in: None,
            own_epoch: None,
            leaving_until: None,
        }
    }

    /// Each is greater than the last.
    fn incarnation(&self) -> Uuid {
        Uuid::from_u64_pair(self.node.0 as u64, self.starts)
    }

    pub fn has_outage(&self, outage: Outage) -> bool {
        self.replicas.iter().any(|it| it.outage == Some(outage))
    }

    pub fn is_learning(&self) -> bool {
        self.learning.is_some()
    }

    pub fn start(&mut self) {
        if !self.is_running {
            (self.is_running, self.registered_in) = (true, None);
            self.starts += 1;
        }
    }

    pub fn begin_to_leave(&mut self, round: u32) {
        if self.is_running {
            self.leaving_until.get_or_insert(round + 5);
        }
    }

    pub fn sync(&mut self) {
        self.replicas.iter_mut().for_each(|it| it.log.sync());
    }

    pub fn crash(&mut self, loss: Loss, audit: &Audit) {
        let incarnation = self.incarnation();
        for (Replica { log, .. }, damaged_in) in self.replicas.iter_mut().zip(&mut self.damaged_in)
        {
            let held = log.end();
            match loss {
                Loss::Nothing => {}
                Loss::Tail(count) => log.reopen(count),
                Loss::Disk => *log = Log::default(),
            }
            if log.end() < held {
                *damaged_in = Some(incarnation);
            }
        }
        if loss == Loss::Disk {
            (self.view, self.stopped_cleanly_in, self.directory) =
                (Rc::default(), None, incarnation);
        }
        if audit.setup.has(Flaw::ClaimsCleanStop) {
            self.stopped_cleanly_in = self.registered_in;
        }
        self.halt();
    }

    fn stop(&mut self, audit: &Audit) {
        audit.note(format_args!("{} has stopped", self.node));
        if !self.has_outage(Outage::Failed) {
            self.sync();
            self.stopped_cleanly_in = self.registered_in.or(self.stopped_cleanly_in);
        }
        self.halt();
    }

    fn halt(&mut self) {
        for replica in &mut self.replicas {
            replica.close();
            replica.log.reopen(0);
        }
        (self.is_running, self.is_paused, self.is_stalled) = (false, false, false);
        (self.own_epoch, self.leaving_until, self.learning) = (None, None, None);
    }

    fn epoch_in(&self, view: &View) -> Option<BrokerEpoch> {
        let own = view.image.status(self.node).filter(|it| it.incarnation == self.incarnation());
        own.map(|it| it.epoch)
    }

    /// Gives each replica what `view` has for it.
    pub fn learn(&mut self, view: Rc<View>, outside: &mut Outside) {
        let own_epoch = self.epoch_in(&view);
        let min_isr = view.min_isr.unwrap_or(self.min_isr);
        for (partition, (meta, replica)) in
            view.partitions().iter().zip(&mut self.replicas).enumerate()
        {
            if replica.outage == Some(Outage::Unopened) {
                continue;
            }
            replica.log.tiered = view.segments(partition).and_then(|it| it.tiered());
            if own_epoch.is_none() {
                replica.resign(outside.audit);
            } else if meta.replicas.contains(&self.node) {
                replica.assign(meta.clone(), min_isr, outside);
            } else {
                let outage = replica.outage;
                *replica = Replica::new(self.node, partition, Log::default());
                replica.outage = outage;
            }
        }
        self.registered_in = own_epoch.or(self.registered_in);
        self.learning = Some(view);
        self.work(outside);
    }

    fn work(&mut self, outside: &mut Outside) {
        self.replicas.iter_mut().for_each(|it| it.work(self.is_stalled, outside));
        if let Some(view) =
            self.learning.take_if(|_| !self.replicas.iter().any(Replica::is_between_roles))
        {
            (self.own_epoch, self.view) = (self.epoch_in(&view), view);
        }
    }

    pub fn produce(&mut self, partition: usize, request: Request, outside: &mut Outside) {
        let Some(meta) = self.view.partitions().get(partition) else { return };
        self.replicas[partition].produce(meta.leader_epoch, request, outside.audit);
        self.replicas[partition].work(self.is_stalled, outside);
    }

    /// All that it does unasked in one round.
    pub fn tick(&mut self, network: &mut Network, outside: &mut Outside) {
        self.work(outside);
        let (node, round) = (self.node, network.round);
        let mut call = |call| network.send(node, QUORUM, Body::Call(call));
        if let Some(until) = self.leaving_until {
            let has_left = self.own_epoch.is_some()
                && self.view.image.status(node).unwrap().state == BrokerState::Stopped;
            outside.audit.count_if(has_left, Situation::HandedOver);
            if has_left || round >= until {
                return self.stop(outside.audit);
            }
            self.own_epoch.into_iter().for_each(|epoch| call(Call::Leave(node, epoch)));
        }
        let Some(epoch) = self.own_epoch else {
            return call(Call::Register(Registration {
                broker: BrokerMeta { id: node, rack: None, endpoints: Vec::new() },
                incarnation: self.incarnation(),
                directory: self.directory,
                stopped_cleanly_in: self
                    .stopped_cleanly_in
                    .filter(|_| self.registered_in.is_none()),
                is_ready: false,
            }));
        };
        if (round + node.0 as u32).is_multiple_of(2) {
            let version = Some(self.view.image.version());
            call(Call::Heartbeat(Heartbeat { node, epoch, version }));
            call(Call::Clock(node, outside.now.as_millis() as i64 + self.ahead_ms));
        }
        self.review(epoch, outside).into_iter().for_each(|it| call(Call::Report(it)));
        let news = |(at, meta): (usize, &PartitionMeta)| {
            let damaged = self.replicas[at].log.damage.is_known().then_some(Ailment::Damaged);
            let (own, shown) = (self.ailment.or(damaged), meta.ailment(node));
            let is_news = meta.replicas.contains(&node) && shown.map(Ailment::as_reported) != own;
            is_news.then_some((key(at), own))
        };
        let changes = Vec::from_iter(self.view.partitions().iter().enumerate().filter_map(news));
        if !changes.is_empty() {
            call(Call::Sick(SickReport { node, epoch, changes }));
        }
        for (partition, replica) in self.replicas.iter().enumerate() {
            if let Some((leader, position)) = replica.next_fetch() {
                let fetch = Fetch { partition, broker_epoch: epoch, position };
                network.send(node, leader, Body::Fetch(fetch));
            }
        }
    }

    fn review(&mut self, epoch: BrokerEpoch, outside: &mut Outside) -> Option<ReplicaReport> {
        let (mut proposals, mut ends, mut offline) = (Vec::new(), Vec::new(), Vec::new());
        for (at, meta) in self.view.partitions().iter().enumerate() {
            match self.replicas[at].review(outside) {
                Some(Finding::Proposal(proposal)) => proposals.push((key(at), proposal)),
                Some(Finding::End(end)) => ends.push((key(at), end)),
                None => {}
            }
            if let Some(news) = offline_news(meta, self.node, || self.replicas[at].outage.is_some())
            {
                offline.push((key(at), news));
            }
        }
        let has_news = proposals.len() + ends.len() + offline.len() > 0;
        has_news.then_some(ReplicaReport { node: self.node, epoch, proposals, ends, offline })
    }

    pub fn serve(&mut self, from: NodeId, fetch: Fetch, outside: &mut Outside) -> Option<Fetched> {
        self.replicas[fetch.partition].serve(from, fetch, &self.view.image, outside)
    }

    pub fn copy(&mut self, asked: Fetch, fetched: Fetched, outside: &mut Outside) {
        // A connection does not outlive its process.
        if self.own_epoch == Some(asked.broker_epoch) {
            self.replicas[asked.partition].copy(asked.position, fetched, outside.audit);
            self.replicas[asked.partition].work(self.is_stalled, outside);
        }
    }
}
