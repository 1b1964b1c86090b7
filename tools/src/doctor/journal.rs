//! A directory's journal: how long a write to it would take, what a crash has left in it, and what a
//! running broker says of it.

use std::path::Path;
use std::time::Duration;

use tailrace_engine::format::journal::inspect;
use tailrace_report::status::{Journal, Report};
use tailrace_runtime::Disk;

use super::check::Check;
use super::trial::Failure;
use crate::http::Listener;
use crate::log::journals;
use crate::units::{bytes, time};

/// A disk that spins is about this slow, and any other is much quicker.
const SLOW_WRITE: Duration = Duration::from_millis(20);

/// The broker frees a journal's space from three quarters on, so here it is not keeping up.
const NEARLY_FULL: f32 = 0.9;

const FASTER_DISK: &str = "use a disk with a protected write cache, or a volume with more IOPS; \
    or set tailrace.durability=buffered on the topics that may lose records";

pub fn durable_writes(timed: Result<Duration, Failure>) -> Check {
    const NAME: &str = "durable_writes";
    match timed {
        Ok(median) => {
            let detail = format!("a write and its sync take {}", time(median.as_secs_f64()));
            match median < SLOW_WRITE {
                true => Check::ok(NAME, detail),
                false => {
                    Check::warn(NAME, format!("{detail}, which producers wait for"), FASTER_DISK)
                }
            }
        }
        Err(why) => Check::fail(NAME, why, "check the mount and its disk"),
    }
}

pub fn files(dir: &Path) -> Check {
    const NAME: &str = "journal";
    let (disk, shown) = (Disk::real(&[]), dir.display());
    if journals::is_locked(dir) {
        return Check::ok(NAME, "a running broker has it; --http shows its figures");
    }
    if !journals::are_in(&disk, dir) {
        return Check::ok(NAME, "there is none, so the segments are complete");
    }
    let found = match inspect(&disk, dir) {
        Ok(found) => found,
        Err(why) => return Check::fail(NAME, why, "keep it, and start a broker that can read it"),
    };
    if let Some(damage) = found.iter().flat_map(|it| &it.damage).next() {
        let fix =
            format!("`tailrace log replay {shown} --skip-damage` gives up the damaged records");
        return Check::fail(NAME, damage, fix);
    }
    let logs = Vec::from_iter(found.iter().flat_map(|it| &it.logs));
    let size = bytes(logs.iter().map(|log| log.size_bytes()).sum::<u64>() as f64);
    let detail = format!("a crash left {size} of {} logs in it", logs.len());
    let fix =
        format!("start the broker, or run `tailrace log replay {shown}`, before copying files");
    Check::warn(NAME, detail, fix)
}

const LOAD: &str = "journal_load";

/// One check for each of the broker's directories.
pub fn load(listener: &Listener) -> Vec<Check> {
    match listener.get::<Report>("/status.json", &[]) {
        Ok(report) if report.journals.is_empty() => {
            vec![Check::ok(LOAD, format!("the node at {} has no journals", listener.address))]
        }
        Ok(Report { journals, written_per_appended, .. }) => journals
            .iter()
            .map(|it| judge(it, written_per_appended).about(it.dir.as_ref()))
            .collect(),
        Err(why) => vec![Check::warn(LOAD, why, "start the broker, or correct --http")],
    }
}

fn judge(journal: &Journal, written_per_appended: Option<f32>) -> Check {
    let Journal { writes, appends, fullness, unwritten_bytes, .. } = *journal;
    let mut parts = match journal.p50_seconds.zip(journal.p99_seconds) {
        Some((p50, p99)) => vec![
            format!("writes take {} at p50 and {} at p99", time(p50.into()), time(p99.into())),
            format!("{:.1} appends a write", appends as f64 / writes.max(1) as f64),
        ],
        None => vec!["no writes yet".to_owned()],
    };
    parts.push(format!("{:.0}% full", 100.0 * fullness));
    parts.push(format!("{} unwritten", bytes(unwritten_bytes as f64)));
    parts.extend(written_per_appended.map(|it| format!("{it:.2} bytes written for each appended")));
    let detail = parts.join(", ");
    if fullness >= NEARLY_FULL {
        Check::warn(
            LOAD,
            detail,
            "raise tailrace.journal.bytes, or spread the load over more disks",
        )
    } else if journal.p50_seconds.is_some_and(|p50| p50 >= SLOW_WRITE.as_secs_f32()) {
        Check::warn(LOAD, detail, FASTER_DISK)
    } else {
        Check::ok(LOAD, detail)
    }
}

#[cfg(test)]
mod tests {
    use super::super::check::Status;
    use super::*;

    #[test]
    fn slow_writes_and_a_full_journal_each_warn_with_their_own_fix() {
        assert_eq!(durable_writes(Ok(Duration::from_millis(1))).status, Status::Ok);
        assert_eq!(durable_writes(Ok(Duration::from_millis(50))).status, Status::Warn);

        let (p50_seconds, p99_seconds) = (Some(0.001), Some(0.1));
        let sound =
            Journal { writes: 2, appends: 9, p50_seconds, p99_seconds, ..Journal::default() };
        let check = judge(&sound, Some(2.125));
        assert!(check.status == Status::Ok && check.detail.contains("4.5 appends a write"));
        let fix = |journal| judge(&journal, None).fix.unwrap();
        assert!(
            fix(Journal { fullness: 0.95, ..sound.clone() }).contains("tailrace.journal.bytes")
        );
        assert!(fix(Journal { p50_seconds: Some(0.05), ..sound }).contains("IOPS"));
    }
}
