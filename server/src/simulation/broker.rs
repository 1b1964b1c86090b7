//! One broker: its disk, and a process that drives the rules as `partition` and `broker::membership` do.

use std::rc::Rc;

use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::{
    BrokerEpoch, BrokerMeta, BrokerState, Call, Heartbeat, LogEnd, NodeId, PartitionMeta,
    Registration, ReplicaReport,
};
use uuid::Uuid;

use super::ledger::{Ledger, Situation};
use super::log::Log;
use super::network::{Body, Fetch, Fetched, Network, QUORUM};
use super::quorum::View;
use super::setup::{Flaw, KEY, MAX_LAG, ROUND};
use crate::replica::divergence::{cut_at, detect};
use crate::replica::{Leadership, Progress};

const RECORDS_PER_FETCH: i64 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Nothing,
    /// Up to this many unsynced records.
    Tail(usize),
    Disk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    One,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// The log would not open, and may yet.
    Unopened,
    /// Its directory failed, which lasts until a restart.
    Failed,
}

enum Role {
    Idle,
    Waiting(LeaderEpoch),
    Following(NodeId, LeaderEpoch),
    /// With the offsets and values that `acks=all` waits for.
    Leading(LeaderEpoch, Leadership, Vec<(usize, u32)>),
}

pub struct Broker {
    pub node: NodeId,
    pub log: Log,
    /// Its own `min.insync.replicas`.
    pub min_isr: usize,
    pub view: Rc<View>,
    pub is_running: bool,
    pub is_paused: bool,
    pub outage: Option<Outage>,
    /// The last incarnation that lost records, while it is damaged.
    pub damaged_in: Option<Uuid>,
    starts: u64,
    directory: Uuid,
    stopped_cleanly_in: Option<BrokerEpoch>,
    /// Its last registration. `own_epoch` is `None` once another has taken its place.
    registered_in: Option<BrokerEpoch>,
    own_epoch: Option<BrokerEpoch>,
    /// The round in which it gives up on a hand-over.
    leaving_until: Option<u32>,
    role: Role,
}

impl Broker {
    pub fn new(node: NodeId, min_isr: usize) -> Broker {
        Broker {
            node,
            log: Log::default(),
            min_isr,
            view: Rc::default(),
            is_running: true,
            is_paused: false,
            outage: None,
            damaged_in: None,
            starts: 1,
            directory: Uuid::from_u64_pair(node.0 as u64, 0),
            stopped_cleanly_in: None,
            registered_in: None,
            own_epoch: None,
            leaving_until: None,
            role: Role::Idle,
        }
    }

    /// Each is greater than the last.
    fn incarnation(&self) -> Uuid {
        Uuid::from_u64_pair(self.node.0 as u64, self.starts)
    }

    pub fn leading(&self) -> Option<(LeaderEpoch, &Leadership)> {
        match &self.role {
            Role::Leading(epoch, rules, _) => Some((*epoch, rules)),
            _ => None,
        }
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

    pub fn crash(&mut self, loss: Loss, ledger: &Ledger) {
        let held = self.log.values.len();
        match loss {
            Loss::Nothing => self.log.crash(0),
            Loss::Tail(records) => self.log.crash(records),
            Loss::Disk => {
                (self.log, self.view, self.stopped_cleanly_in) = Default::default();
                self.directory = self.incarnation();
            }
        }
        if self.log.values.len() < held {
            self.damaged_in = Some(self.incarnation());
        }
        if ledger.setup.has(Flaw::ClaimsCleanStop) {
            self.stopped_cleanly_in = self.registered_in;
        }
        self.halt();
    }

    fn halt(&mut self) {
        (self.is_running, self.is_paused, self.role) = (false, false, Role::Idle);
        (self.own_epoch, self.leaving_until, self.outage) = (None, None, None);
    }

    /// Takes the role that `view` has for it.
    pub fn learn(&mut self, view: Rc<View>, round: u32, ledger: &mut Ledger) {
        let own = view.image.status(self.node).filter(|it| it.incarnation == self.incarnation());
        (self.view, self.own_epoch) = (view.clone(), own.map(|it| it.epoch));
        self.registered_in = self.own_epoch.or(self.registered_in);
        let (Some(meta), Some(_), None) = (&view.meta, own, self.outage) else {
            self.role = Role::Idle;
            return;
        };
        let epoch = meta.leader_epoch;
        match meta.leader {
            _ if !meta.replicas.contains(&self.node) => {
                (self.role, self.log) = (Role::Idle, Log::default());
            }
            None => self.role = Role::Waiting(epoch),
            Some(leader) if leader == self.node => self.lead(meta.clone(), round, ledger),
            Some(_) if matches!(self.role, Role::Following(_, it) if it == epoch) => {}
            Some(leader) => {
                self.role = Role::Following(leader, epoch);
                let committed = ledger.committed.len().min(self.log.values.len());
                let is_stale = self.log.high_watermark < committed && meta.isr.contains(&self.node);
                ledger.count_if(is_stale, Situation::FollowedWithStaleWatermark);
                if ledger.setup.has(Flaw::TruncatesToWatermark) {
                    self.log.truncate_to(self.log.bounds().high_watermark);
                }
            }
        }
    }

    fn lead(&mut self, mut meta: PartitionMeta, round: u32, ledger: &mut Ledger) {
        let (now, epoch) = (ROUND * round, meta.leader_epoch);
        let mut min_isr = self.view.min_isr.unwrap_or(self.min_isr);
        if ledger.setup.has(Flaw::IgnoresMinIsr) {
            (min_isr, meta.eligible, meta.last_known) = (1, Vec::new(), Vec::new());
        }
        match &mut self.role {
            Role::Leading(known, rules, _) if *known == epoch => {
                rules.update(now, &meta, Some(min_isr))
            }
            _ => {
                ledger.note(format_args!("{} leads in {epoch}: {:?}", self.node, self.log.values));
                ledger.began_to_lead(self.node, epoch);
                self.log.begin_epoch(epoch);
                let rules = Leadership::new(now, &meta, Some(min_isr), self.log.end());
                self.role = Role::Leading(epoch, rules, Vec::new());
            }
        }
        self.commit(ledger);
    }

    fn commit(&mut self, ledger: &mut Ledger) {
        let Role::Leading(epoch, rules, waiters) = &mut self.role else { return };
        rules.commit_limit().into_iter().for_each(|limit| self.log.commit_through(limit));
        ledger.check_leader(self.node, *epoch, &self.log);
        for (offset, value) in waiters.extract_if(.., |it| it.0 < self.log.high_watermark) {
            ledger.acknowledge(offset, value);
        }
        if !rules.can_commit() {
            waiters.clear();
        }
    }

    pub fn produce(&mut self, value: u32, acks: Acks, ledger: &mut Ledger) {
        let Role::Leading(epoch, rules, waiters) = &mut self.role else { return };
        if acks == Acks::All && !rules.can_commit() {
            return ledger.count_if(true, Situation::RefusedForSmallIsr);
        }
        ledger.note(format_args!("{} appends {value} at {}", self.node, self.log.end()));
        waiters.extend((acks == Acks::All).then_some((self.log.values.len(), value)));
        self.log.append((*epoch, value));
        self.commit(ledger);
    }

    /// All that it does unasked in one round.
    pub fn tick(&mut self, network: &mut Network, ledger: &mut Ledger) {
        let (node, round) = (self.node, network.round);
        let mut call = |call| network.send(node, QUORUM, Body::Call(call));
        if let Some(until) = self.leaving_until {
            let has_left = self.own_epoch.is_some()
                && self.view.image.status(node).unwrap().state == BrokerState::Stopped;
            ledger.count_if(has_left, Situation::HandedOver);
            if has_left || round >= until {
                return self.stop(ledger);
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
        }
        self.review(epoch, round).into_iter().for_each(|it| call(Call::Report(it)));
        self.commit(ledger);
        if let Some((leader, fetch)) = self.next_fetch(ledger) {
            network.send(node, leader, Body::Fetch(fetch));
        }
    }

    fn stop(&mut self, ledger: &Ledger) {
        ledger.note(format_args!("{} has stopped", self.node));
        if self.outage != Some(Outage::Failed) {
            self.log.sync();
            self.stopped_cleanly_in = self.registered_in.or(self.stopped_cleanly_in);
        }
        self.halt();
    }

    fn review(&mut self, epoch: BrokerEpoch, round: u32) -> Option<ReplicaReport> {
        let (node, meta) = (self.node, self.view.meta.as_ref()?);
        let (mut proposals, mut ends, mut offline) = (Vec::new(), Vec::new(), Vec::new());
        match &mut self.role {
            Role::Leading(_, rules, _) => {
                rules.review(ROUND * round, self.log.end(), MAX_LAG);
                proposals.extend(rules.proposal().map(|it| (KEY, it.clone())));
            }
            Role::Waiting(seen_in) => {
                let (last_epoch, offset) = (self.log.last_epoch().map(|it| it.0), self.log.end().0);
                ends.push((KEY, LogEnd { seen_in: seen_in.0, last_epoch, offset }));
            }
            Role::Idle | Role::Following(..) => {}
        }
        if self.outage.is_some() != meta.offline.contains(&node) && meta.replicas.contains(&node) {
            offline.push((KEY, self.outage.is_some()));
        }
        let has_news = proposals.len() + ends.len() + offline.len() > 0;
        has_news.then_some(ReplicaReport { node, epoch, proposals, ends, offline })
    }

    fn next_fetch(&self, ledger: &Ledger) -> Option<(NodeId, Fetch)> {
        let Role::Following(leader, leader_epoch) = self.role else { return None };
        let is_blind =
            matches!(ledger.setup.flaw, Some(Flaw::IgnoresEpochs | Flaw::TruncatesToWatermark));
        let (end, last_epoch) = (self.log.end(), self.log.last_epoch().filter(|_| !is_blind));
        Some((leader, Fetch { broker_epoch: self.own_epoch?, leader_epoch, end, last_epoch }))
    }

    /// `None` is a refusal.
    pub fn serve(
        &mut self,
        (node, fetch): (NodeId, Fetch),
        round: u32,
        ledger: &mut Ledger,
    ) -> Option<Fetched> {
        let Role::Leading(epoch, rules, _) = &mut self.role else { return None };
        if *epoch != fetch.leader_epoch {
            ledger.count_if(true, Situation::FetchInWrongEpoch);
            return None;
        }
        if let Some(last) = fetch.last_epoch
            && let Some(own) = detect(last, fetch.end, self.log.end_of(last)?)
        {
            ledger.count_if(own.0 < last, Situation::LeaderLackedFollowersEpoch);
            ledger.count_if(own.1 < self.log.end(), Situation::CutConflictingRecords);
            return Some(Fetched::Diverged(own));
        }
        if !rules.has_follower(node) {
            return None;
        }
        if fetch.end > self.log.end() {
            return Some(Fetched::OutOfRange);
        }
        let View { image, meta, .. } = &*self.view;
        let may_join = || {
            image.is_active(node)
                && image.status(node).is_some_and(|it| it.epoch == fetch.broker_epoch)
                && meta.as_ref().is_some_and(|it| !it.offline.contains(&node))
        };
        let progress =
            Progress { node, epoch: fetch.broker_epoch, start: Offset(0), end: fetch.end };
        rules.on_fetch(ROUND * round, progress, self.log.bounds(), may_join);
        self.commit(ledger);
        let until = self.log.end().min(Offset(fetch.end.0 + RECORDS_PER_FETCH));
        let records = self.log.read(fetch.end, until).collect();
        Some(Fetched::Records(records, self.log.bounds().high_watermark))
    }

    pub fn copy(&mut self, asked: (NodeId, Fetch), fetched: Fetched, ledger: &Ledger) {
        if self.next_fetch(ledger) != Some(asked) {
            return;
        }
        match fetched {
            Fetched::Records(records, high_watermark) => {
                records.into_iter().for_each(|it| self.log.append(it));
                self.log.commit_through(high_watermark);
            }
            Fetched::Diverged(leaders) => {
                let at = cut_at(leaders, |it| self.log.end_of(it));
                ledger.note(format_args!("{} cuts at {at}", self.node));
                self.log.truncate_to(at);
            }
            Fetched::OutOfRange => self.log.truncate_to(Offset(0)),
        }
    }
}
