//! Cores, memory and descriptors, by the same sums as the broker's.

use tailrace_config::Settings;
use tailrace_runtime::{
    MIN_SHARD_BYTES, ShardOptions, available_memory_bytes, choose_cores, open_file_limit,
};
use tailrace_tiering::take_tiering_memory;

use super::check::Check;
use crate::units::bytes;

pub const RAISE_FILES: &str = "raise the hard limit: ulimit -Hn, LimitNOFILE= or --ulimit nofile=";

/// Under this, a few thousand partitions or clients are too many.
const AMPLE_FILES: usize = 16_384;

/// And the shards' cores, if the broker would have any.
pub fn cores(wanted: Option<&[usize]>) -> (Check, Option<Vec<usize>>) {
    match choose_cores(wanted) {
        Ok(cores) => {
            let quota = std::thread::available_parallelism().map_or(1, usize::from);
            (within_quota(&cores, quota), Some(cores))
        }
        Err(why) => {
            let fix = "correct or remove tailrace.cores, or widen the process's cpuset";
            (Check::fail("cores", why, fix), None)
        }
    }
}

fn within_quota(cores: &[usize], quota: usize) -> Check {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let list = Vec::from_iter(cores.chunk_by(|a, b| a + 1 == *b).map(run)).join(",");
    let detail = match cores.len() {
        1 => format!("1 shard, on CPU {list}"),
        count => format!("{count} shards, on CPUs {list}"),
    };
    if cores.len() > quota {
        let detail = format!("{detail}, will be throttled by a CPU quota of {quota}");
        return Check::warn("cores", detail, "remove tailrace.cores, or raise the CPU limit");
    }
    Check::ok("cores", detail)
}

pub fn memory(settings: &Settings, cores: Vec<usize>) -> Check {
    const NAME: &str = "memory";
    let (config, shards) = (settings.broker(), cores.len());
    let (backend, memory_bytes) = (config.io_backend, config.memory_bytes);
    let mut options = ShardOptions { cores, pin: true, backend, memory_bytes };
    let (budget_bytes, available_bytes) = (options.budget_bytes(), available_memory_bytes());
    if settings.remote().is_some() {
        take_tiering_memory(&mut options);
    }
    let size = |count: u64| bytes(count as f64);
    let detail = format!("a budget of {}, of {} in all", size(budget_bytes), size(available_bytes));
    let (shard_bytes, cleaner_bytes) =
        (options.budget_bytes() / shards as u64, settings.cleaner_map_bytes() as u64);
    if shard_bytes < MIN_SHARD_BYTES {
        let (has, needs) = (size(shard_bytes), size(MIN_SHARD_BYTES));
        let detail = format!("{detail}, gives a shard {has} where it needs {needs}");
        Check::fail(NAME, detail, "raise tailrace.memory.bytes, or name fewer tailrace.cores")
    } else if budget_bytes >= available_bytes {
        let detail = format!("{detail}, gets the broker killed under load");
        Check::fail(NAME, detail, "lower tailrace.memory.bytes, or raise the memory limit")
    } else if budget_bytes.saturating_add(cleaner_bytes) > available_bytes / 2 {
        Check::warn(
            NAME,
            format!("{detail}, and {} for compaction leave little page cache", size(cleaner_bytes)),
            "lower tailrace.memory.bytes or log.cleaner.dedupe.buffer.size, or add memory",
        )
    } else {
        Check::ok(NAME, detail)
    }
}

pub fn open_files(shards: usize, max_connections: usize) -> Check {
    const NAME: &str = "open_files";
    let limit = open_file_limit();
    let detail = format!("{limit}, half for logs and half for connections");
    let is_capped = max_connections < i32::MAX as usize;
    // A shard holds a ring, pollers, pipes and at least eight log files.
    if limit < 64 + 16 * shards {
        Check::fail(
            NAME,
            format!("{limit} leaves the shards almost none to work with"),
            RAISE_FILES,
        )
    } else if is_capped && max_connections > limit / 2 {
        let detail = format!("{detail}, is too few for max.connections={max_connections}");
        Check::warn(NAME, detail, RAISE_FILES)
    } else if limit < AMPLE_FILES {
        Check::warn(NAME, format!("{detail}, is under {AMPLE_FILES}"), RAISE_FILES)
    } else {
        Check::ok(NAME, detail)
    }
}

#[cfg(test)]
mod tests {
    use super::super::check::Status;
    use super::*;

    #[test]
    fn more_shards_than_the_quota_is_a_warning() {
        let cores = [0, 1, 2, 5, 8, 9];
        assert_eq!(within_quota(&cores, 6).detail, "6 shards, on CPUs 0-2,5,8-9");
        assert_eq!(within_quota(&cores, 5).status, Status::Warn);
    }
}
