//! What the kernel offers, and what a seccomp filter takes away. `kernel-notes/` has the evidence.

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use tailrace_engine::Backend;

use super::check::{Check, Status};
use super::trial::{Failure, Trial};
use crate::units::bytes;

/// A shard's ring and the small one that it tries first, with room to spare.
const RING_BYTES: u64 = 128 << 10;

const ALLOW_RINGS: &str = "allow io_uring_setup, io_uring_enter and io_uring_register in the \
    container's seccomp profile or in SystemCallFilter=, or set tailrace.io.backend=epoll";
const RAISE_MEMLOCK: &str = "raise the limit: ulimit -l, LimitMEMLOCK= or --ulimit memlock=";
pub const REFUSE_INSTEAD: &str = "allow the call in the seccomp profile, or have the filter \
    refuse calls instead: SystemCallErrorNumber=EPERM";

/// The checks that no setting bears on. Returns whether `cachestat` works.
pub fn features(checks: &mut Vec<Check>) -> bool {
    let cachestat = cachestat(Trial::Cachestat.run(), is_filtered());
    let works = cachestat.status == Status::Ok;
    let mode = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    let is_denied = own_status("THP_enabled").as_deref() == Some("0");
    checks.push(release(&rustix::system::uname().release().to_string_lossy()));
    checks.extend([cachestat, huge_pages(&mode.unwrap_or_default(), is_denied)]);
    works
}

fn own_status(field: &str) -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|it| Some(it.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

fn is_filtered() -> bool {
    own_status("Seccomp").is_some_and(|mode| mode != "0")
}

fn release(release: &str) -> Check {
    let numbers = release.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse().ok());
    if Vec::<u32>::from_iter(numbers.take(2)) < vec![5, 15] {
        let detail = format!("Linux {release} is older than 5.15, which the shards' rings need");
        return Check::warn("kernel", detail, "use Linux 6.14 or later, which has every feature");
    }
    Check::ok("kernel", format!("Linux {release}"))
}

fn cachestat(tried: Result<(), Failure>, is_filtered: bool) -> Check {
    const NAME: &str = "cachestat";
    match tried {
        Ok(()) => Check::ok(NAME, "the kernel tells cached records from cold ones"),
        Err(why @ Failure::Killed) => Check::fail(NAME, why, REFUSE_INSTEAD),
        Err(why) => Check::warn(
            NAME,
            format!("{why}; all but the last seconds of a log will be read as cold"),
            match is_filtered {
                true => "allow cachestat in the seccomp profile, on Linux 6.5 or later",
                false => "use Linux 6.5 or later",
            },
        ),
    }
}

/// `is_denied` is whether they are still off for this process, after it has asked as `serve` does.
fn huge_pages(modes: &str, is_denied: bool) -> Check {
    const NAME: &str = "huge_pages";
    let mode = modes.split(['[', ']']).nth(1).unwrap_or("never");
    if mode == "never" || is_denied {
        let detail = format!("none in the mode `{mode}`, so cold reads may be much slower");
        let fix = "echo madvise > /sys/kernel/mm/transparent_hugepage/enabled";
        return Check::warn(NAME, detail, fix);
    }
    Check::ok(NAME, format!("cold reads get them, in the mode `{mode}`"))
}

/// io_uring, seccomp and the locked-memory limit.
pub fn rings(backend: Backend, cores: &[usize]) -> Vec<Check> {
    if backend == Backend::Epoll {
        return vec![Check::ok("io_uring", "not tried, since tailrace.io.backend is epoll")];
    }
    let sysctl = std::fs::read_to_string("/proc/sys/kernel/io_uring_disabled");
    let host =
        Host { is_filtered: is_filtered(), is_disabled: sysctl.is_ok_and(|it| it.trim() != "0") };
    let tried = Trial::Rings(cores.to_vec()).run();
    let memlock = memlock(getrlimit(Resource::Memlock).current, cores.len());
    vec![io_uring(&tried, backend, &host), seccomp(&tried, &host), memlock]
}

struct Host {
    is_filtered: bool,
    /// By the sysctl.
    is_disabled: bool,
}

impl Host {
    fn blames_filter(&self, failure: &Failure) -> bool {
        match failure {
            Failure::Killed => true,
            Failure::Refused(Errno::PERM) if self.is_disabled => false,
            Failure::Refused(Errno::PERM | Errno::ACCESS | Errno::NOSYS) => self.is_filtered,
            _ => false,
        }
    }
}

fn io_uring(tried: &Result<(), Failure>, backend: Backend, host: &Host) -> Check {
    const NAME: &str = "io_uring";
    let Err(why) = tried else { return Check::ok(NAME, "a ring works for each shard") };
    let fix = match why {
        _ if host.blames_filter(why) => ALLOW_RINGS,
        Failure::Refused(Errno::PERM) if host.is_disabled => "sysctl kernel.io_uring_disabled=0",
        Failure::Refused(Errno::PERM | Errno::ACCESS) => {
            "allow io_uring in the SELinux or AppArmor policy"
        }
        Failure::Refused(Errno::NOMEM) => RAISE_MEMLOCK,
        Failure::Refused(Errno::MFILE) => super::resources::RAISE_FILES,
        _ => "use Linux 5.15 or later, built with io_uring, or set tailrace.io.backend=epoll",
    };
    match (why, backend) {
        (Failure::Refused(_), Backend::Auto) => {
            Check::warn(NAME, format!("{why}; the broker will use epoll, which is slower"), fix)
        }
        _ => Check::fail(NAME, format!("{why}; the broker will not start"), fix),
    }
}

fn seccomp(tried: &Result<(), Failure>, host: &Host) -> Check {
    const NAME: &str = "seccomp";
    match tried {
        Err(Failure::Killed) => {
            Check::fail(NAME, "the filter kills, so the broker cannot fall back", REFUSE_INSTEAD)
        }
        Err(why) if host.blames_filter(why) => {
            Check::warn(NAME, "a filter is in force, and probably denies io_uring", ALLOW_RINGS)
        }
        _ if !host.is_filtered => Check::ok(NAME, "no filter"),
        Ok(()) => Check::ok(NAME, "a filter is in force, and allows io_uring"),
        Err(_) => Check::ok(NAME, "a filter is in force, and is not the cause"),
    }
}

fn memlock(limit_bytes: Option<u64>, shards: usize) -> Check {
    const NAME: &str = "memlock";
    let Some(limit_bytes) = limit_bytes else { return Check::ok(NAME, "no limit") };
    let needed_bytes = shards as u64 * RING_BYTES;
    let (limit, needed) = (bytes(limit_bytes as f64), bytes(needed_bytes as f64));
    let detail = format!("{limit}, and some kernels charge up to {needed} for the rings");
    match limit_bytes < needed_bytes {
        true => Check::warn(NAME, detail, RAISE_MEMLOCK),
        false => Check::ok(NAME, detail),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_compare_by_number() {
        for old in ["4.18.0-553.el8", "5.4.0-200-generic", "5.14.0"] {
            assert_eq!(release(old).status, Status::Warn, "{old}");
        }
        for new in ["5.15.0-1-generic", "6.1-rc1", "10.0.1"] {
            assert_eq!(release(new).status, Status::Ok, "{new}");
        }
    }

    #[test]
    fn huge_pages_need_both_the_host_and_the_process() {
        assert_eq!(huge_pages("always [madvise] never\n", false).status, Status::Ok);
        assert_eq!(huge_pages("[always] madvise never\n", true).status, Status::Warn);
        assert_eq!(huge_pages("always madvise [never]\n", false).status, Status::Warn);
        assert_eq!(huge_pages("", false).status, Status::Warn);
    }

    #[test]
    fn each_refusal_of_a_ring_has_its_own_fix() {
        for (errno, is_filtered, is_disabled, word) in [
            (Errno::PERM, true, true, "sysctl"),
            (Errno::PERM, true, false, "seccomp"),
            (Errno::ACCESS, false, false, "SELinux"),
            (Errno::NOSYS, true, false, "seccomp"),
            (Errno::NOSYS, false, false, "Linux 5.15"),
            (Errno::NOMEM, true, false, "LimitMEMLOCK"),
            (Errno::MFILE, false, false, "LimitNOFILE"),
        ] {
            let host = Host { is_filtered, is_disabled };
            let fix = io_uring(&Err(Failure::Refused(errno)), Backend::Auto, &host).fix.unwrap();
            assert!(fix.contains(word), "{errno}: {fix}");
        }
    }
}
