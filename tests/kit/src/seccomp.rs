//! Takes a system call away, as an old kernel or a container runtime's profile does.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

pub use seccompiler::SeccompAction;
use seccompiler::{BpfProgram, SeccompFilter, apply_filter};

/// The same on every architecture that Rust's tier 1 and 2 Linux targets cover.
pub const SYS_CACHESTAT: i64 = 451;

/// Answers one system call with an action, and allows all others.
pub struct Filter(BpfProgram);

impl Filter {
    /// Panics on an architecture that seccompiler does not know.
    pub fn new(call: i64, action: SeccompAction) -> Filter {
        let architecture = std::env::consts::ARCH.try_into().unwrap();
        let rules = [(call, Vec::new())].into();
        let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, architecture);
        Filter(filter.unwrap().try_into().unwrap())
    }

    /// The call fails with this error.
    pub fn failing(call: i64, errno: i32) -> Filter {
        Filter::new(call, SeccompAction::Errno(errno as u32))
    }

    /// Runs `work` on a thread of its own: a filter binds for good the thread that applies it, and
    /// the threads and processes that it starts.
    pub fn run<T: Send>(self, work: impl FnOnce() -> T + Send) -> T {
        let filtered = move || {
            apply_filter(&self.0).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
    }

    /// Binds the child alone, for one that must not outlive the thread that spawns it.
    #[allow(unsafe_code)]
    pub fn bind(self, command: &mut Command) {
        let apply = move || apply_filter(&self.0).map_err(|_| io::Error::last_os_error());
        // SAFETY: the closure makes two async-signal-safe system calls and allocates nothing.
        unsafe { command.pre_exec(apply) };
    }
}
