//! Wakes a sleeping shard from another thread, without a lock.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::sys;

/// An eventfd. It is watched edge-triggered, so it is never read.
#[derive(Clone)]
pub struct WakeFd(Arc<File>);

/// The sleeping side of a [`WakeFd`].
pub struct Wakes(AsyncFd<WakeFd>);

impl AsRawFd for WakeFd {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

impl WakeFd {
    pub fn new() -> io::Result<WakeFd> {
        Ok(WakeFd(Arc::new(sys::event_fd()?.into())))
    }

    pub fn wake(&self) {
        // This fails only when a 64-bit count is full.
        let _ = (&*self.0).write(&1u64.to_ne_bytes());
    }

    /// Registers with the calling thread's event loop.
    pub fn watch(&self) -> io::Result<Wakes> {
        // SAFETY: the clone keeps the descriptor open, and always reports the same one.
        Ok(Wakes(unsafe { AsyncFd::register_with_interest(self.clone(), Interest::READABLE) }?))
    }
}

impl Wakes {
    /// Waits for a wake-up since the last call.
    pub async fn next(&self) -> io::Result<()> {
        self.0.readable().await.map(|mut ready| ready.clear_ready())
    }
}
