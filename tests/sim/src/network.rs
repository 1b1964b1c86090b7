//! Messages on their way, which may be late, doubled or lost.

use fastrand::Rng;
use tailrace_engine::Offset;
use tailrace_metadata::replica::{Answer, Position};
use tailrace_metadata::{BrokerEpoch, Call, NodeId};

use crate::records::Record;

/// The address of the quorum and its controller.
pub const QUORUM: NodeId = NodeId(0);

#[derive(Clone, Copy, Debug)]
pub struct Fetch {
    pub partition: usize,
    pub broker_epoch: BrokerEpoch,
    pub position: Position,
}

#[derive(Clone, Debug)]
pub struct Fetched {
    pub answer: Answer,
    pub records: Vec<Record>,
    /// Those of them that compaction has removed.
    pub removed: Vec<Offset>,
}

#[derive(Clone, Debug)]
pub enum Body {
    Call(Call),
    Fetch(Fetch),
    Response(Fetch, Fetched),
}

#[derive(Clone, Debug)]
pub struct Message {
    pub from: NodeId,
    pub to: NodeId,
    pub body: Body,
}

pub struct Network {
    pub rng: Rng,
    pub round: u32,
    /// How many in a hundred meet each kind of mishap.
    pub trouble_percent: u32,
    /// The links that carry nothing, each from one node to another.
    pub cuts: Vec<(NodeId, NodeId)>,
    /// Each with the round in which it arrives.
    in_flight: Vec<(u32, Message)>,
}

impl Network {
    pub fn new(rng: Rng) -> Network {
        Network { rng, round: 0, trouble_percent: 0, cuts: Vec::new(), in_flight: Vec::new() }
    }

    pub fn has_mishap(&mut self) -> bool {
        self.rng.u32(..100) < self.trouble_percent
    }

    /// In rounds. Some outlast a session and a restart.
    pub fn delay(&mut self) -> u32 {
        let longest = if self.rng.u8(..4) == 0 { 20 } else { 3 };
        if self.has_mishap() { self.rng.u32(1..=longest) } else { 0 }
    }

    pub fn send(&mut self, from: NodeId, to: NodeId, body: Body) {
        if self.cuts.contains(&(from, to)) || self.has_mishap() {
            return;
        }
        let message = Message { from, to, body };
        if self.has_mishap() {
            self.in_flight.push((self.round + self.rng.u32(..20), message.clone()));
        }
        let due = self.round + self.delay();
        self.in_flight.push((due, message));
    }

    /// Takes all that have arrived and that their receivers are ready for, in any order.
    pub fn arrivals(&mut self, is_ready: impl Fn(&Message) -> bool) -> Vec<Message> {
        let due = self.in_flight.extract_if(.., |(due, it)| *due <= self.round && is_ready(it));
        let mut arrived: Vec<_> = due.map(|(_, it)| it).collect();
        self.rng.shuffle(&mut arrived);
        arrived
    }

    pub fn put_back(&mut self, message: Message) {
        self.in_flight.push((self.round, message));
    }
}
