//! Where requests meet a table, and where their answers wait until its records are committed.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use tokio::sync::oneshot;

use super::model::{Join, JoinResult, SyncRequest, SyncResult, Text};
use super::step::{Step, Ticket};
use super::table::GroupTable;

pub type Job = crate::job::Job<Desk>;

type HeldAnswer = Box<dyn FnOnce(Result<(), ResponseError>) + Send>;

pub struct Desk {
    pub table: GroupTable,
    pub step: Step,
    held: Vec<HeldAnswer>,
    joining: HashMap<Ticket, oneshot::Sender<JoinResult>>,
    syncing: HashMap<Ticket, oneshot::Sender<SyncResult>>,
    tickets_issued: u64,
}

impl Desk {
    pub fn new(table: GroupTable, step: Step) -> Desk {
        let (joining, syncing) = (HashMap::new(), HashMap::new());
        Desk { table, step, held: Vec::new(), joining, syncing, tickets_issued: 0 }
    }

    fn ticket(&mut self) -> Ticket {
        self.tickets_issued += 1;
        Ticket(self.tickets_issued)
    }

    /// Sends the step's answers. Its records are committed.
    pub fn release(&mut self) {
        self.held.drain(..).for_each(|answer| answer(Ok(())));
        for (ticket, result) in self.step.joins.drain(..) {
            self.joining.remove(&ticket).map(|caller| caller.send(result));
        }
        for (ticket, result) in self.step.syncs.drain(..) {
            self.syncing.remove(&ticket).map(|caller| caller.send(result));
        }
    }

    /// Answers all who wait with `code`, and gives up the table.
    pub fn close(self, code: ResponseError) {
        self.held.into_iter().for_each(|answer| answer(Err(code)));
        self.joining.into_values().for_each(|caller| _ = caller.send(Err(code.into())));
        self.syncing.into_values().for_each(|caller| _ = caller.send(Err(code)));
    }
}

/// A job that is answered in its own step. Reads wait for the step's write too, since they saw it.
pub fn call<T: Send + 'static>(
    work: impl FnOnce(&mut GroupTable, &mut Step) -> Result<T, ResponseError> + Send + 'static,
) -> (Job, oneshot::Receiver<Result<T, ResponseError>>) {
    let (caller, answer) = oneshot::channel();
    let job: Job = Box::new(move |desk| match desk {
        Ok(desk) => {
            let result = work(&mut desk.table, &mut desk.step);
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
            desk.table.join(&id, &join, ticket, &mut desk.step);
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
            desk.table.sync(&id, &sync, ticket, &mut desk.step);
        }
        Err(code) => _ = caller.send(Err(code)),
    });
    (job, answer)
}
