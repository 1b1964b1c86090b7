//! Each data directory: whether it can be written, its filesystem, its space, how it is read cold,
//! and its journal.

use std::io;
use std::path::Path;

use rustix::fs::{StatVfs, statfs, statvfs};
use rustix::io::Errno;
use tailrace_runtime::default_reserve_bytes;

use super::check::{Check, Status};
use super::journal;
use super::kernel::REFUSE_INSTEAD;
use super::trial::{Failure, FileTrial, Trial, nearest};
use crate::units::bytes;

const USE_A_DISK: &str = "put the directory on a block device, with ext4 or XFS";

/// A segment and its indexes are several files, and so is a new partition.
const AMPLE_INODES: u64 = 1000;

pub fn examine(dir: &Path, reserve_bytes: Option<u64>, has_cachestat: bool) -> Vec<Check> {
    let attempt = |trial| Trial::File(dir.into(), trial).run();
    let written = attempt(FileTrial::Sync);
    let mut checks = vec![directory(dir, &written)];
    // Only a directory that has answered the child is touched from this process.
    if matches!(written, Ok(()) | Err(Failure::Refused(Errno::NOSPC | Errno::DQUOT))) {
        checks.extend(volume(dir, reserve_bytes).unwrap_or_else(|why| {
            ["filesystem", "space"].map(|it| Check::fail(it, format!("unknown: {why}"), USE_A_DISK))
        }));
    }
    if checks[0].status == Status::Ok {
        checks.extend(has_cachestat.then(|| residency(attempt(FileTrial::SeeCached))));
        checks.push(direct_reads(attempt(FileTrial::ReadDirect)));
        checks.push(uncached_reads(attempt(FileTrial::ReadUncached)));
        checks
            .push(journal::durable_writes(Trial::File(dir.into(), FileTrial::WriteDurably).time()));
        checks.push(journal::files(dir));
    }
    checks.into_iter().map(|it| it.about(dir)).collect()
}

fn directory(dir: &Path, written: &Result<(), Failure>) -> Check {
    const NAME: &str = "directory";
    let user = rustix::process::geteuid().as_raw();
    if let Err(why) = written {
        let fix = match why {
            Failure::Refused(Errno::ACCESS | Errno::PERM) => {
                &format!("make the directory, and give it to user {user}")
            }
            Failure::Refused(Errno::ROFS) => "mount it for writing, or add it to ReadWritePaths=",
            Failure::Refused(Errno::NOSPC | Errno::DQUOT) => "free some space, or grow the volume",
            Failure::Refused(Errno::NOTDIR | Errno::NOENT | Errno::LOOP | Errno::NAMETOOLONG) => {
                "name a directory in log.dirs or --data-dir"
            }
            Failure::Killed => REFUSE_INSTEAD,
            _ => "check the mount and its disk",
        };
        return Check::fail(NAME, format!("cannot write and sync a file: {why}"), fix);
    }
    if dir.join("meta.properties").exists() {
        let fix = "give Tailrace a directory of its own; `tailrace import` copies the data there";
        return Check::fail(NAME, "it belongs to Apache Kafka", fix);
    }
    if dir.join(tailrace_quorum::IMPORT_NAME).exists() {
        let fix = "let `tailrace import` finish, or run it again";
        return Check::fail(NAME, "an import has not finished", fix);
    }
    match dir.exists() {
        true => Check::ok(NAME, format!("user {user} can write and sync files")),
        false => Check::ok(NAME, format!("not there yet, and user {user} can make it")),
    }
}

fn volume(dir: &Path, reserve_bytes: Option<u64>) -> io::Result<[Check; 2]> {
    let path = nearest(dir)?;
    Ok([filesystem(statfs(path)?.f_type as u32), space(&statvfs(path)?, reserve_bytes)])
}

/// By the magic numbers of statfs(2).
fn filesystem(magic: u32) -> Check {
    const NAME: &str = "filesystem";
    const VOLATILE: &str = "is memory, so a reboot loses every record";
    const REMOTE: &str = "may not honour syncs and locks, and the broker does not notice a hang";
    const UNTESTED: &str = "is not tested with Tailrace";
    let (kind, why) = match magic {
        0xEF53 => return Check::ok(NAME, "ext4"),
        0x5846_5342 => return Check::ok(NAME, "XFS"),
        0x0102_1994 => ("tmpfs", VOLATILE),
        0x8584_58F6 => ("ramfs", VOLATILE),
        0x794C_7630 => ("overlayfs", "is usually a container's own layer, and is deleted with it"),
        0x6969 => ("NFS", REMOTE),
        0xFF53_4D42 | 0xFE53_4D42 => ("SMB", REMOTE),
        0x00C3_6400 => ("CephFS", REMOTE),
        0x0102_1997 => ("9p", REMOTE),
        0x6573_5546 => ("FUSE", REMOTE),
        0x9123_683E => ("Btrfs", UNTESTED),
        0x2FC1_2FC1 => ("ZFS", UNTESTED),
        _ => (&*format!("type {magic:#x}"), UNTESTED),
    };
    Check::warn(NAME, format!("{kind} {why}"), USE_A_DISK)
}

fn space(volume: &StatVfs, reserve_bytes: Option<u64>) -> Check {
    const NAME: &str = "space";
    if volume.f_blocks == 0 {
        return Check::warn(NAME, "no size is reported, so no reserve can be kept", USE_A_DISK);
    }
    let [total_bytes, free_bytes] =
        [volume.f_blocks, volume.f_bavail].map(|it| it.saturating_mul(volume.f_frsize));
    let reserve_bytes = reserve_bytes.unwrap_or(default_reserve_bytes(total_bytes));
    let [total, free, reserve] =
        [total_bytes, free_bytes, reserve_bytes].map(|it| bytes(it as f64));
    let detail = format!("{free} of {total} is free, with a reserve of {reserve}");
    if free_bytes <= reserve_bytes {
        let fix = "grow the volume, lower a retention, or lower tailrace.disk.reserve.bytes";
        Check::fail(NAME, format!("{detail}, so producers are refused"), fix)
    } else if free_bytes - reserve_bytes < total_bytes / 20 {
        let fix = "grow the volume or lower a retention; `tailrace disk` says when it fills";
        Check::warn(NAME, format!("{detail}, which leaves under 5%"), fix)
    } else if volume.f_files > 0 && volume.f_favail < AMPLE_INODES {
        let detail = format!("{detail}, but only {} more files fit", volume.f_favail);
        Check::warn(NAME, detail, "delete files, or make the filesystem with more inodes")
    } else {
        Check::ok(NAME, detail)
    }
}

/// A feature that the broker can do without, unless trying it is fatal.
fn optional(
    name: &'static str,
    tried: Result<(), Failure>,
    [with, without, fix]: [&str; 3],
) -> Check {
    match tried {
        Ok(()) => Check::ok(name, with),
        Err(why @ Failure::Killed) => Check::fail(name, why, REFUSE_INSTEAD),
        Err(why) => Check::warn(name, format!("{why}; {without}"), fix),
    }
}

fn residency(tried: Result<(), Failure>) -> Check {
    let without = "cachestat does not see its pages, so cached records will be read as cold";
    optional("residency", tried, ["cachestat sees its cached pages", without, USE_A_DISK])
}

fn direct_reads(tried: Result<(), Failure>) -> Check {
    let without = "without O_DIRECT, cold reads pass through the page cache";
    optional("direct_reads", tried, ["O_DIRECT works", without, USE_A_DISK])
}

fn uncached_reads(tried: Result<(), Failure>) -> Check {
    let without = "without RWF_DONTCACHE, scans are cached and then evicted";
    let fix = "use a later kernel, 6.14 at the least, with ext4 or XFS";
    optional("uncached_reads", tried, ["RWF_DONTCACHE works", without, fix])
}
