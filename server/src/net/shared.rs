//! What the connections of one shard share, and how they are all told to end.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;

use tailrace_runtime::LogLimit;
use tokio::sync::Notify;

use super::frames::SpareBuffer;
use super::users::Users;
use crate::api::ShardContext;

pub struct Shared {
    pub context: ShardContext,
    pub spare: SpareBuffer,
    pub failed_logins: LogLimit,
    pub users: Users,
    is_draining: Cell<bool>,
    pub draining: Notify,
}

impl Shared {
    pub fn new(context: ShardContext) -> Shared {
        Shared {
            context,
            spare: SpareBuffer::default(),
            failed_logins: super::refusal_log(),
            users: Users::default(),
            is_draining: Cell::new(false),
            draining: Notify::new(),
        }
    }

    /// Has every connection answer what it has started, and close.
    pub fn drain(&self) {
        self.is_draining.set(true);
        self.draining.notify_waiters();
    }

    /// Has the connections of users whom this shard's metadata lacks close.
    pub fn close_deleted_users(&self) {
        self.users.follow(&self.context.shard.catalog().image);
    }

    /// Registers no waker: a connection's task is woken by the drain, and polls whoever waits here.
    pub async fn drained(&self) {
        poll_fn(|_| if self.is_draining.get() { Poll::Ready(()) } else { Poll::Pending }).await;
    }
}
