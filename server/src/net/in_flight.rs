//! A connection's produce requests that are stored or on their way, and have yet to be answered.

use std::collections::VecDeque;

use futures_util::FutureExt;

use crate::api::{Hangup, MemoryKind, Outgoing, Producing, Reservation, ShardContext};

/// Beyond this many, the connection is not read.
const MAX_IN_FLIGHT: usize = 64;

#[derive(Default)]
pub struct InFlight {
    /// Oldest first.
    requests: VecDeque<(Producing, Reservation)>,
    /// What those take of the memory that a connection has for free.
    uncharged_bytes: usize,
}

impl InFlight {
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.requests.len() < MAX_IN_FLIGHT
    }

    /// An empty reservation for the next one.
    pub fn open_reservation(&self, context: &ShardContext) -> Reservation {
        let kind = MemoryKind::Produce;
        context.memory.open(kind, kind.free_bytes().saturating_sub(self.uncharged_bytes))
    }

    pub fn push(&mut self, producing: Producing, memory: Reservation) {
        assert!(self.has_room(), "a connection with no room is not read");
        self.uncharged_bytes += memory.uncharged_bytes();
        self.requests.push_back((producing, memory));
    }

    /// Never finishes while there is none.
    pub async fn oldest_ready(&mut self) {
        match self.requests.front_mut() {
            Some((oldest, _)) => oldest.ready().await,
            None => std::future::pending().await,
        }
    }

    /// Adds the responses that are ready and have none unready before them, up to any that fails.
    pub fn finish_ready(&mut self, out: &mut Outgoing) -> Result<(), Hangup> {
        while let Some((done, memory)) =
            self.requests.pop_front_if(|(oldest, _)| oldest.ready().now_or_never().is_some())
        {
            self.uncharged_bytes -= memory.uncharged_bytes();
            out.hold(memory);
            done.finish(out)?;
        }
        Ok(())
    }
}
