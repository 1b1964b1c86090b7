//! Tells the callers on other threads what became of their appends.
//!
//! Waking a thread is a system call, and on a shared CPU a switch. So the replies that one write
//! gives rise to leave together, once its logs have all taken it in.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::error::Result;
use crate::log::append::{Appended, Receipt, Tally};

type Reply = oneshot::Sender<Result<Appended>>;

/// Those of one shard that are about to leave. There is at most one for each append in flight.
#[derive(Default)]
pub struct Replies(RefCell<Vec<(Reply, Result<Appended>)>>);

impl Replies {
    /// Whoever hears of one append. It keeps `slot` until then.
    pub fn caller(self: &Rc<Self>, reply: Reply, slot: OwnedSemaphorePermit) -> Rc<dyn Tally> {
        Rc::new(Caller { replies: self.clone(), reply: Some(reply).into(), _slot: slot })
    }

    fn add(self: &Rc<Self>, reply: Reply, outcome: Result<Appended>) {
        let mut waiting = self.0.borrow_mut();
        waiting.push((reply, outcome));
        if waiting.len() == 1 {
            let replies = self.clone();
            // It runs after the tasks that are ready now.
            tokio::task::spawn_local(async move {
                for (reply, outcome) in replies.0.take() {
                    let _ = reply.send(outcome);
                }
            });
        }
    }
}

struct Caller {
    replies: Rc<Replies>,
    reply: Cell<Option<Reply>>,
    _slot: OwnedSemaphorePermit,
}

impl Tally for Caller {
    fn settle(&self, _slot: usize, outcome: Result<Receipt>) {
        if let Some(reply) = self.reply.take() {
            self.replies.add(reply, outcome.map(|it| it.appended));
        }
    }
}
