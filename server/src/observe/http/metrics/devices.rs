//! The metrics of log directories, and of the devices under them.

use std::collections::BTreeMap;

use tailrace_runtime::Class;

use super::page::{Page, Value};
use crate::log_dirs::LogDirs;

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

pub fn schedulers(page: &mut Page, dirs: &LogDirs) {
    // Several directories may share a device.
    let devices =
        BTreeMap::from_iter(dirs.iter().map(|dir| dir.disk.device()).map(|it| (it.name(), it)));
    let syncs =
        page.histogram("tailrace_device_sync_duration_seconds", "The time that a sync took.");
    for (name, device) in &devices {
        syncs.add(&[("device", name)], Value::merged([device.sync_times()]));
    }
    let help = "The time that a read waited for the scheduler.";
    let waits = page.histogram("tailrace_device_wait_duration_seconds", help);
    for (name, device) in &devices {
        for class in Class::ALL {
            waits.add(
                &[("device", name), ("class", class.name())],
                Value::merged([device.waits(class)]),
            );
        }
    }

    let loads = Vec::from_iter(devices.iter().map(|(name, device)| (*name, device.load())));
    let window = page.gauge("tailrace_device_window_bytes", "How much may be read at once.");
    loads.iter().for_each(|(name, load)| _ = window.add(&[("device", name)], load.window_bytes));
    let in_flight = page.gauge("tailrace_device_in_flight_bytes", "How much is being read.");
    loads
        .iter()
        .for_each(|(name, load)| _ = in_flight.add(&[("device", name)], load.in_flight_bytes));
    let waiting = page.gauge("tailrace_device_waiting_reads", "Reads that wait for the scheduler.");
    for (name, load) in &loads {
        for (class, count) in Class::ALL.into_iter().zip(load.waiting) {
            waiting.add(&[("device", name), ("class", class.name())], count);
        }
    }
    let admitted = page.counter("tailrace_device_admitted_bytes", "Bytes that it has let through.");
    for (name, load) in &loads {
        for (class, bytes) in Class::ALL.into_iter().zip(load.admitted_bytes) {
            admitted.add(&[("device", name), ("class", class.name())], bytes);
        }
    }
}
