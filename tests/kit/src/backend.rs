//! Runs a test once on each I/O back end.

use std::io::Write;

/// A value of `tailrace.io.backend`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    /// `io_uring`
    IoUring,
    /// `epoll`
    Epoll,
}

impl Backend {
    /// The setting's value.
    pub fn name(self) -> &'static str {
        match self {
            Backend::IoUring => "io_uring",
            Backend::Epoll => "epoll",
        }
    }

    /// Runs `test`. If the host denies io_uring it is skipped aloud, or fails when `CI` is set.
    pub fn run(self, test: impl FnOnce(Backend)) {
        if self == Backend::IoUring
            && let Err(error) = io_uring::IoUring::new(2)
        {
            assert!(std::env::var_os("CI").is_none(), "this host denies io_uring: {error}");
            // Unlike eprintln!, this is shown for a test that passes.
            let notice = format!("not run: this host denies io_uring: {error}\n");
            std::io::stderr().write_all(notice.as_bytes()).unwrap();
            return;
        }
        test(self);
    }
}

/// For each `fn name(Backend)`, makes the tests `name::io_uring` and `name::epoll`.
#[macro_export]
macro_rules! on_both_backends {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn io_uring() {
                $crate::Backend::IoUring.run(super::$name);
            }

            #[test]
            fn epoll() {
                $crate::Backend::Epoll.run(super::$name);
            }
        }
    )+};
}
