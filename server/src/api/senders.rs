//! Tells a pipelined produce who sent it. Each connection is a task of its own, so the task's id
//! stands for the connection. It is used only if ACLs are on.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tokio::task;

/// A user's name and address.
type Sender = (Arc<str>, IpAddr);

/// The connections of one shard.
#[derive(Clone, Default)]
pub struct Senders(Rc<RefCell<FxHashMap<task::Id, Sender>>>);

/// Takes a connection out when it is dropped.
pub struct Enrolment(Senders, task::Id);

impl Senders {
    /// Enters the running task. Its earlier enrolment must have been dropped.
    pub fn enrol(&self, sender: Sender) -> Option<Enrolment> {
        let id = task::try_id()?;
        self.0.borrow_mut().insert(id, sender);
        Some(Enrolment(self.clone(), id))
    }

    /// Who is on the connection of the running task.
    pub fn current(&self) -> Option<Sender> {
        self.0.borrow().get(&task::try_id()?).cloned()
    }
}

impl Drop for Enrolment {
    fn drop(&mut self) {
        self.0.0.borrow_mut().remove(&self.1);
    }
}
