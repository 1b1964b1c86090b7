//! Shards: one thread per core, each with its own event loop, memory and state.
//!
//! Shards reach each other through a [`Router`]. Other threads reach them through a [`ShardHandle`].

mod mailbox;
mod router;
mod threads;

pub use router::{Reply, Router};
pub use threads::{ShardHandle, ShardOptions, ShardParts, Shards};

/// Waits for `future` on this thread, even one that is inside a tokio task. The future must need no
/// runtime of its own.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    use std::sync::Arc;
    use std::task::{Context, Poll, Wake, Waker};

    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    // `futures_executor::block_on` panics inside itself, which a `Drop` cannot rule out.
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    let mut future = std::pin::pin!(tokio::task::coop::unconstrained(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}
