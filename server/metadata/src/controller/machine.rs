//! The controller as a state machine: a call or the time goes in, and a plan comes out.
//!
//! It holds only what can be learnt again: when brokers were last heard from, and what they reported.
//! Each plan must be committed, or have failed, before the next is asked for.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError::{
    BrokerIdNotRegistered, DuplicateBrokerRegistration, InvalidRequest, StaleBrokerEpoch,
};

use super::call::{Call, Election, Heartbeat, Registration, ReplicaReport, Reply, SickReport};
use super::clocks::Clocks;
use super::draft::{Draft, Note, Plan};
use super::sick::Graces;
use super::work::{Ends, Policies, Work};
use crate::error::Refusal;
use crate::image::Image;
use crate::model::{BrokerEpoch, BrokerState, NodeId, PartitionMeta};

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// A broker that is silent for this long is fenced.
    pub session: Duration,
    /// How often leadership returns to the preferred replicas.
    pub rebalance_every: Option<Duration>,
}

/// Times count from any fixed start.
pub struct Controller {
    timing: Timing,
    /// When each broker's session began or was last renewed.
    sessions: BTreeMap<NodeId, Session>,
    ends: Ends,
    /// The registration in which each broker reported its `ends`.
    reported_in: BTreeMap<NodeId, BrokerEpoch>,
    graces: Graces,
    clocks: Clocks,
    last_tick: Duration,
    last_rebalance: Duration,
    /// The version of the last image in which nothing was left to do.
    settled: Option<u64>,
}

#[derive(Clone, Copy)]
struct Session {
    renewed: Duration,
    /// False while it is only assumed, because this controller is new.
    is_heard: bool,
    /// Its process was seen to be dead, and nothing has been heard since.
    has_died: bool,
}

impl Controller {
    pub fn new(now: Duration, timing: Timing) -> Controller {
        let (sessions, ends, reported_in, graces, clocks, settled) = Default::default();
        Controller {
            timing,
            sessions,
            ends,
            reported_in,
            graces,
            clocks,
            last_tick: now,
            last_rebalance: now,
            settled,
        }
    }

    pub fn handle(
        &mut self,
        now: Duration,
        image: &Image,
        policies: Policies,
        call: Call,
    ) -> (Plan, Result<Reply, Refusal>) {
        self.forget_void_ends(image);
        if let Err(refusal) = self.admit(now, image, &call) {
            return (Plan::default(), Err(refusal));
        }
        let is_heard = &|node| self.sessions.get(&node).is_some_and(|it| it.is_heard);
        let is_grace_over = &|key, it: &PartitionMeta| self.graces.is_over(now, key, it);
        let draft = Draft::new(image);
        let mut work = Work { draft, policies, ends: &self.ends, is_heard, is_grace_over };
        let reply = match call {
            Call::Register(registration) => Reply::Registered(work.register(registration)),
            Call::Heartbeat(heartbeat) => work.heartbeat(heartbeat),
            Call::Leave(node, _) => work.leave(node),
            Call::Report(report) => work.report(report),
            Call::Sick(report) => work.report_sick(report),
            Call::Clock(node, ms) => Reply::Time(self.clocks.agree(now, image, node, ms)),
            Call::Unregister(node) => work.unregister(node),
            Call::Elect(election, keys) => {
                Reply::Each(keys.into_iter().map(|key| work.elect(key, election)).collect())
            }
            Call::Reassign(moves) => Reply::Each(
                moves.into_iter().map(|(key, target)| work.reassign(key, target)).collect(),
            ),
        };
        (work.draft.finish(), Ok(reply))
    }

    /// Has the next tick fence `node`, and lets another process register as it, without waiting for its
    /// session to end. If it is alive after all, a heartbeat makes it active again.
    pub fn note_death(&mut self, now: Duration, node: NodeId) {
        let session = self.session(now, node);
        self.sessions.insert(node, Session { has_died: true, ..session });
    }

    /// Call often, and after every change of the image.
    pub fn tick(&mut self, now: Duration, image: &Image, policies: Policies) -> Plan {
        let Timing { session, rebalance_every } = self.timing;
        // Silence while the controller itself stood still says nothing of the brokers.
        let stood_still =
            (now - std::mem::replace(&mut self.last_tick, now)).saturating_sub(session / 4);
        self.sessions.values_mut().for_each(|it| it.renewed = now.min(it.renewed + stood_still));
        let active = image.brokers().map(|it| it.id).filter(|&node| image.is_active(node));
        let silent: Vec<NodeId> = active.filter(|&node| self.has_expired(now, node)).collect();
        let is_rebalance_due = rebalance_every.is_some_and(|it| now - self.last_rebalance >= it);
        if self.graces.update(now, image) {
            self.settled = None;
        }
        if silent.is_empty() && !is_rebalance_due && self.settled == Some(image.version()) {
            return Plan::default();
        }

        self.forget_void_ends(image);
        self.ends.retain(|&key, _| image.partition(key).is_some_and(|it| it.leader.is_none()));
        let is_heard = &|node| self.sessions.get(&node).is_some_and(|it| it.is_heard);
        let is_grace_over = &|key, it: &PartitionMeta| self.graces.is_over(now, key, it);
        let draft = Draft::new(image);
        let mut work = Work { draft, policies, ends: &self.ends, is_heard, is_grace_over };
        silent.iter().for_each(|&node| work.draft.set_state(node, BrokerState::Fenced));
        for node in silent {
            let why = match self.sessions[&node].has_died {
                true => format!("broker {node} closed its connections and takes no new ones"),
                false => format!("broker {node} sent no heartbeat for {session:?}"),
            };
            work.draft.note(Note::Warning(format!("{why}, and is fenced")));
            work.settle_all(&why, |it| it.isr.contains(&node), |_| ());
        }
        let is_unsettled = |it: &PartitionMeta| {
            it.leader.is_none()
                || it.is_moving()
                || !it.can_commit(Some(1))
                || it.isr.iter().any(|&node| !image.is_active(node))
        };
        work.settle_all("its brokers or settings changed", is_unsettled, |_| ());
        work.settle_all("a replica is sick", |it| !it.sick.is_empty(), |_| ());
        if is_rebalance_due {
            self.last_rebalance = now;
            for (key, it) in image.topics().flat_map(|topic| topic.keyed()) {
                if it.leader != it.replicas.first().copied() && !it.is_moving() {
                    let _ = work.elect(key, Election::Preferred);
                }
            }
        }
        let plan = work.draft.finish();
        self.settled = plan.decisions.is_empty().then_some(image.version());
        plan
    }

    /// A registration may commit without this controller, and its broker may hold less than it reported.
    fn forget_void_ends(&mut self, image: &Image) {
        self.reported_in.retain(|node, epoch| {
            let is_current = image.status(*node).is_some_and(|it| it.epoch == *epoch);
            if !is_current {
                self.ends.values_mut().for_each(|ends| _ = ends.remove(node));
            }
            is_current
        });
    }

    fn session(&mut self, now: Duration, node: NodeId) -> Session {
        let assumed = Session { renewed: now, is_heard: false, has_died: false };
        *self.sessions.entry(node).or_insert(assumed)
    }

    fn has_expired(&mut self, now: Duration, node: NodeId) -> bool {
        let Session { renewed, has_died, .. } = self.session(now, node);
        has_died || now >= renewed.saturating_add(self.timing.session)
    }

    fn hear(&mut self, now: Duration, node: NodeId) {
        let old =
            self.sessions.insert(node, Session { renewed: now, is_heard: true, has_died: false });
        // Partitions may have been waiting for this first word.
        if !old.is_some_and(|it| it.is_heard) {
            self.settled = None;
        }
    }

    /// Checks who calls, and notes what need not be committed.
    fn admit(&mut self, now: Duration, image: &Image, call: &Call) -> Result<(), Refusal> {
        let check = |node, epoch| match image.status(node) {
            Some(status) if status.epoch == epoch => Ok(()),
            Some(_) => Err(Refusal::new(StaleBrokerEpoch, "The broker has registered again.")),
            None => Err(Refusal::new(BrokerIdNotRegistered, "The broker is not registered.")),
        };

        match call {
            Call::Register(registration) => {
                self.check_duplicate(now, image, registration)?;
                self.hear(now, registration.broker.id);
            }
            Call::Heartbeat(Heartbeat { node, epoch, .. }) => {
                check(*node, *epoch)?;
                self.hear(now, *node);
            }
            Call::Leave(node, epoch) | Call::Sick(SickReport { node, epoch, .. }) => {
                check(*node, *epoch)?
            }
            Call::Report(ReplicaReport { node, epoch, ends, .. }) => {
                check(*node, *epoch)?;
                self.reported_in.insert(*node, *epoch);
                for (key, end) in ends.iter().filter(|(key, _)| image.partition(*key).is_some()) {
                    let known = self.ends.entry(*key).or_default().entry(*node).or_insert(*end);
                    *known = (*known).max(*end);
                }
            }
            Call::Unregister(node) => {
                check(*node, image.status(*node).map(|it| it.epoch).unwrap_or_default())?;
                if image.is_active(*node) {
                    let message = format!("Broker {node} is running. Stop it first.");
                    return Err(Refusal::new(InvalidRequest, message));
                }
            }
            Call::Clock(..) | Call::Elect(..) | Call::Reassign(_) => {}
        }
        Ok(())
    }

    fn check_duplicate(
        &mut self,
        now: Duration,
        image: &Image,
        new: &Registration,
    ) -> Result<(), Refusal> {
        let node = new.broker.id;
        let Some(old) = image.status(node).filter(|it| it.incarnation != new.incarnation) else {
            return Ok(());
        };
        let session = self.session(now, node);
        // A directory has a lock, so with no word from its last holder that one is dead.
        let is_successor = old.directory == new.directory;
        let has_ended = old.state == BrokerState::Stopped
            || new.stopped_cleanly_in == Some(old.epoch)
            || (!session.is_heard && (is_successor || old.state != BrokerState::Active))
            || self.has_expired(now, node);
        if !has_ended {
            let message = format!("Another process has node.id {node}, and its session is live.");
            return Err(Refusal::new(DuplicateBrokerRegistration, message));
        }
        self.ends.values_mut().for_each(|ends| _ = ends.remove(&node));
        Ok(())
    }
}
