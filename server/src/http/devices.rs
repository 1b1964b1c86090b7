//! The metrics of log directories, and of the devices under them.

use super::page::Page;
use crate::partition::LogDirs;

pub fn directories(page: &mut Page, dirs: &LogDirs) {
    let named = || dirs.iter().map(|dir| (dir.path.to_string_lossy(), dir));
    let online = page.gauge("tailrace_log_dir_online", "Whether the directory is in service.");
    named().for_each(|(name, dir)| _ = online.add(&[("dir", &name)], dir.is_online()));

    let spaces = Vec::from_iter(named().filter_map(|(name, dir)| Some((name, dir.space()?))));
    let size = page.gauge("tailrace_log_dir_size_bytes", "The size of the directory's volume.");
    spaces.iter().for_each(|(name, space)| _ = size.add(&[("dir", name)], space.total_bytes));
    let usable = page.gauge("tailrace_log_dir_usable_bytes", "The free space on that volume.");
    spaces.iter().for_each(|(name, space)| _ = usable.add(&[("dir", name)], space.usable_bytes));
}
