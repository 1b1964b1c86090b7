//! Which nodes have a connection to this one, and what became of those that have just lost their last.
//!
//! `session` counts the connections, and `lifelines` finds out whether a node without any is dead.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use tailrace_metadata::NodeId;
use tokio::sync::watch;
use tokio::time::Instant;

use super::lock;

pub struct Presence {
    /// Bounded by the listener's connections, and those that it had within `memory`.
    nodes: Mutex<BTreeMap<NodeId, State>>,
    /// How long a loss counts. By then the timeouts have taken over, and the node may be back unseen.
    memory: Duration,
    changes: watch::Sender<()>,
}

#[derive(Clone, Copy)]
enum State {
    Connected { count: usize, is_stopping: bool },
    Lost { at: Instant, verdict: Verdict },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Suspected,
    Dialling,
    /// With when it last refused a connection.
    Dead(Instant),
    /// It said that it would stop, and that nobody should take over before its session ends.
    Stopped,
}

/// A node's loss of its last connection.
#[derive(Clone, Copy)]
pub struct Loss {
    pub node: NodeId,
    pub at: Instant,
}

/// Counts one connection until it is dropped.
pub struct Counted<'a> {
    presence: &'a Presence,
    node: NodeId,
}

impl Presence {
    pub fn new(memory: Duration) -> Presence {
        Presence { nodes: Mutex::default(), memory, changes: watch::Sender::new(()) }
    }

    /// Changes with each loss, and with what is found of it.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn connect(&self, node: NodeId) -> Counted<'_> {
        self.change(node, |state| match state {
            Some(State::Connected { count, is_stopping }) => {
                Some(State::Connected { count: count + 1, is_stopping })
            }
            _ => Some(State::Connected { count: 1, is_stopping: false }),
        });
        Counted { presence: self, node }
    }

    pub fn note_stopping(&self, node: NodeId) {
        self.change(node, |state| match state {
            Some(State::Connected { count, .. }) => {
                Some(State::Connected { count, is_stopping: true })
            }
            _ => Some(State::lost(Verdict::Stopped)),
        });
    }

    /// For when a connection to `node` has ended. One from it is the better evidence.
    pub fn suspect(&self, node: NodeId) {
        self.change(node, |state| match state {
            None | Some(State::Lost { verdict: Verdict::Dialling, .. }) => {
                Some(State::lost(Verdict::Suspected))
            }
            known => known,
        });
    }

    /// The losses that nobody has looked into. Each is owed a [`Presence::conclude`].
    pub fn take_suspects(&self) -> Vec<Loss> {
        let mut suspects = Vec::new();
        for (&node, state) in &mut *lock(&self.nodes) {
            if let State::Lost { at, verdict: verdict @ Verdict::Suspected } = state {
                *verdict = Verdict::Dialling;
                suspects.push(Loss { node, at: *at });
            }
        }
        suspects
    }

    /// Does nothing if the node has connected since, or has been suspected again.
    pub fn conclude(&self, loss: Loss, is_dead: bool) {
        self.change(loss.node, |state| match state {
            Some(State::Lost { at, verdict: Verdict::Dialling }) if at == loss.at => {
                is_dead.then_some(State::Lost { at, verdict: Verdict::Dead(Instant::now()) })
            }
            other => other,
        });
    }

    /// Keeps a death in mind for as long as it lasts, since an election may outlast `memory`.
    pub fn note_refusal(&self, node: NodeId) {
        if let Some(State::Lost { verdict: Verdict::Dead(seen), .. }) =
            lock(&self.nodes).get_mut(&node)
        {
            *seen = Instant::now();
        }
    }

    pub fn dead(&self) -> Vec<NodeId> {
        self.losses(|verdict| matches!(verdict, Verdict::Dead(_)))
            .iter()
            .map(|loss| loss.node)
            .collect()
    }

    /// Of nodes that are dead, or may be.
    pub fn possible_deaths(&self) -> Vec<Loss> {
        self.losses(|verdict| verdict != Verdict::Stopped)
    }

    fn losses(&self, is_wanted: impl Fn(Verdict) -> bool) -> Vec<Loss> {
        let loss = |(&node, &state): (&NodeId, &State)| match state {
            State::Lost { at, verdict }
                if is_wanted(verdict) && !state.is_older_than(self.memory) =>
            {
                Some(Loss { node, at })
            }
            _ => None,
        };
        lock(&self.nodes).iter().filter_map(loss).collect()
    }

    fn change(&self, node: NodeId, change: impl FnOnce(Option<State>) -> Option<State>) {
        let is_lost = |state| matches!(state, Some(State::Lost { .. }));
        let mut nodes = lock(&self.nodes);
        nodes.retain(|_, it| !it.is_older_than(self.memory));
        let old = nodes.remove(&node);
        let new = change(old);
        nodes.extend(new.map(|state| (node, state)));
        drop(nodes);
        if is_lost(old) || is_lost(new) {
            self.changes.send_replace(());
        }
    }
}

impl State {
    fn is_older_than(self, memory: Duration) -> bool {
        match self {
            State::Lost { verdict: Verdict::Dead(at), .. } | State::Lost { at, .. } => {
                at.elapsed() >= memory
            }
            State::Connected { .. } => false,
        }
    }

    fn lost(verdict: Verdict) -> State {
        State::Lost { at: Instant::now(), verdict }
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.presence.change(self.node, |state| match state {
            Some(State::Connected { count: 1, is_stopping }) => {
                Some(State::lost(if is_stopping { Verdict::Stopped } else { Verdict::Suspected }))
            }
            Some(State::Connected { count, is_stopping }) => {
                Some(State::Connected { count: count - 1, is_stopping })
            }
            _ => unreachable!("node {} has a connection that is not counted", self.node),
        });
    }
}
