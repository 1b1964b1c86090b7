//! The choice between io_uring and epoll.

/// How shards do their disk I/O.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// io_uring, or epoll with a warning where a ring cannot be set up.
    #[default]
    Auto,
    /// io_uring, or fail to start.
    IoUring,
    /// epoll, with disk I/O on a pool of threads.
    Epoll,
}
