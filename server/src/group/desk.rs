//! Where requests meet a ledger, and where their answers wait until its records are committed.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use tokio::sync::oneshot;

use super::ledger::Ledger;
use super::model::{Join, JoinResult, SyncRequest, SyncResult, Text};
use super::turn::{Ticket, Turn};

pub type Job = crate::journal::Job<Desk>;

type HeldAnswer = Box<dyn FnOnce(Result<(), ResponseError>) + Send>;

pub struct Desk {
    pub ledger: Ledger,
    pub turn: Turn,
    held: Vec<HeldAnswer>,
    joining: HashMap<Ticket, oneshot::Sender<JoinResult>>,
    syncing: HashMap<Ticket, oneshot::Sender<SyncResult>>,
    tickets_issued: u64,
}

impl Desk {
    pub fn new(ledger: Ledger, turn: Turn) -> Desk {
        let (joining, syncing) = (HashMap::new(), HashMap::new());
        Desk { ledger, turn, held: Vec::new(), joining, syncing, tickets_issued: 0 }
    }

    fn ticket(&mut self) -> Ticket {
        self.tickets_issued += 1;
        Ticket(self.tickets_issued)
    }

    /// Sends the turn's answers. Its records are committed.
    pub fn release(&mut self) {
        self.held.drain(..).for_each(|answer| answer(Ok(())));
        for (ticket, result) in self.turn.joins.drain(..) {
            self.joining.remove(&ticket).map(|caller| caller.send(result));
        }
        for (ticket, result) in self.turn.syncs.drain(..) {
            self.syncing.remove(&ticket).map(|caller| caller.send(result));
        }
    }

    /// Answers all who wait with `code`, and gives up the ledger.
    pub fn close(self, code: ResponseError) {
        self.held.into_iter().for_each(|answer| answer(Err(code)));
        self.joining.into_values().for_each(|caller| _ = caller.send(Err(code.into())));
        self.syncing.into_values().for_each(|caller| _ = caller.send(Err(code)));
    }
}

/// A job that is answered in its own turn. Reads wait for the turn's write too, since they saw it.
pub fn call<T: Send + 'static>(
    work: impl FnOnce(&mut Ledger, &mut Turn) -> Result<T, ResponseError> + Send + 'static,
) -> (Job, oneshot::Receiver<Result<T, ResponseError>>) {
    let (caller, answer) = oneshot::channel();
    let job: Job = Box::new(move |desk| match desk {
        Ok(desk) => {
            let result = work(&mut desk.ledger, &mut desk.turn);
            desk.held.push(Box::new(move |written| _ = caller.send(written.and(result))));
        }
        Err(code) => _ = caller.send(Err(code)),
    });
    (job, answer)
}

pub fn join(id: Text, join: Join) -> (Job, oneshot::Receiver<JoinResult>) {
    let (caller, answer) = oneshot::channel();
    let job: Job = Box::new(move |desk| match desk {
        Ok(desk) => {
            let ticket = desk.ticket();
            desk.joining.insert(ticket, caller);
            desk.ledger.join(&id, &join, ticket, &mut desk.turn);
        }
        Err(code) => _ = caller.send(Err(code.into())),
    });
    (job, answer)
}

pub fn sync(id: Text, sync: SyncRequest) -> (Job, oneshot::Receiver<SyncResult>) {
    let (caller, answer) = oneshot::channel();
    let job: Job = Box::new(move |desk| match desk {
        Ok(desk) => {
            let ticket = desk.ticket();
            desk.syncing.insert(ticket, caller);
            desk.ledger.sync(&id, &sync, ticket, &mut desk.turn);
        }
        Err(code) => _ = caller.send(Err(code)),
    });
    (job, answer)
}
