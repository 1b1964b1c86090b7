//! What this machine lets the process use: cores, memory and descriptors.

use std::path::Path;

use super::sys;
use crate::error::{Error, Result};

/// The cores for the shards: those `wanted`, or the allowed set capped by a cgroup's CPU quota.
pub fn choose_cores(wanted: Option<&[usize]>) -> Result<Vec<usize>> {
    let allowed = core_affinity::get_core_ids().unwrap_or_default();
    let mut allowed: Vec<usize> = allowed.into_iter().map(|core| core.id).collect();
    let cores = match wanted {
        None => {
            // The standard library's figure already accounts for the quota.
            allowed.truncate(std::thread::available_parallelism().map_or(1, usize::from));
            allowed
        }
        Some(wanted) => {
            if let Some(core) = wanted.iter().find(|core| !allowed.contains(core)) {
                let problem = format!("CPU {core} is not among this process's CPUs, {allowed:?}");
                return Err(Error::Setup(problem));
            }
            allowed.retain(|core| wanted.contains(core));
            allowed
        }
    };
    if cores.is_empty() {
        return Err(Error::Setup("there is no CPU to run a shard on".into()));
    }
    Ok(cores)
}

/// RAM, or the tightest memory limit of this process's cgroup and those above it.
pub fn available_memory_bytes() -> u64 {
    let ram = sys::system_value(libc::_SC_PHYS_PAGES) * sys::system_value(libc::_SC_PAGESIZE);
    let membership = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_memory_limit(Path::new("/sys/fs/cgroup"), &membership).map_or(ram, |it| it.min(ram))
}

fn cgroup_memory_limit(root: &Path, membership: &str) -> Option<u64> {
    let limits = membership.lines().filter_map(|line| {
        let (controllers, cgroup) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |cgroup| std::fs::read_to_string(mount.join(cgroup).join(file)).ok();
        Path::new(cgroup).ancestors().filter_map(|cgroup| read(cgroup)?.trim().parse().ok()).min()
    });
    limits.min()
}

/// How many descriptors the process may hold.
pub fn open_file_limit() -> usize {
    usize::try_from(sys::file_limit().rlim_cur).unwrap_or(usize::MAX)
}

/// Raises that limit as far as is allowed. It affects the whole process, so only a binary does it.
pub fn raise_open_file_limit() {
    let limit = sys::file_limit();
    sys::set_file_limit(libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
}

/// Lets memory that asks for huge pages have them, in a process whose allocator has turned them off.
/// It affects the whole process, so only a binary does it.
pub fn allow_huge_pages() {
    let mode = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    // In the mode `always` they would go to all memory, and inflate the heap.
    if !sys::disable_huge_pages(Some(sys::EXCEPT_ADVISED))
        && mode.is_ok_and(|it| it.contains("[madvise]"))
    {
        sys::disable_huge_pages(None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tightest_cgroup_limit_wins() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("pod/app")).unwrap();
        std::fs::write(root.path().join("pod/app/memory.max"), "max\n").unwrap();
        assert_eq!(cgroup_memory_limit(root.path(), "0::/pod/app\n"), None);
        std::fs::write(root.path().join("pod/memory.max"), "5000\n").unwrap();
        std::fs::write(root.path().join("memory.max"), "9000\n").unwrap();
        assert_eq!(cgroup_memory_limit(root.path(), "0::/pod/app\n"), Some(5000));
    }

    #[test]
    fn core_outside_the_allowed_set_is_refused() {
        let error = choose_cores(Some(&[100_000])).unwrap_err().to_string();
        assert!(error.contains("CPU 100000"), "{error}");
    }
}
