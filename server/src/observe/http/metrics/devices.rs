//! The metrics of log directories, of their forecast, and of the devices under them.

use std::collections::BTreeMap;

use tailrace_metadata::Ailment;
use tailrace_runtime::Class;

use super::page::{Page, Value};
use crate::log_dirs::LogDirs;
use crate::observe::status::Status;

pub fn directories(page: &mut Page, dirs: &LogDirs) {
    let named = || dirs.iter().map(|dir| (dir.path.to_string_lossy(), dir));
    page.gauge("tailrace_log_dir_online", "Whether the directory is in service.")
        .by("dir", named().map(|(name, dir)| (name, dir.is_online())));

    for (name, help, ailment) in [
        ("tailrace_log_dir_hung", "Whether a write to it has taken too long.", Ailment::Hung),
        ("tailrace_log_dir_full", "Whether it has no room for appends.", Ailment::Full),
    ] {
        page.gauge(name, help)
            .by("dir", named().map(|(name, dir)| (name, dir.ailment() == Some(ailment))));
    }
    let sickness = dirs.sickness().borrow().clone();
    page.gauge(
        "tailrace_damaged_replicas",
        "Replicas here that cannot read some of their records.",
    )
    .add(&[], sickness.damaged_count());
    page.gauge("tailrace_damaged_offsets", "How many offsets they have yet to repair.")
        .add(&[], sickness.damaged_offsets);
    page.gauge("tailrace_unrepairable_replicas", "Those that have found no sound copy anywhere.")
        .add(&[], sickness.without_copy);

    let spaces = Vec::from_iter(named().filter_map(|(name, dir)| Some((name, dir.space()?))));
    page.gauge("tailrace_log_dir_size_bytes", "The size of the directory's volume.")
        .by("dir", spaces.iter().map(|(name, space)| (name, space.total_bytes)));
    page.gauge("tailrace_log_dir_usable_bytes", "The free space on that volume.")
        .by("dir", spaces.iter().map(|(name, space)| (name, space.usable_bytes)));
}

/// Returns whether there is a forecast.
pub fn forecast(page: &mut Page, status: &Status) -> bool {
    let latest = status.forecaster.latest();
    let age = latest.as_ref().map_or(0.0, |it| it.1.as_secs_f64());
    let volumes = latest.iter().flat_map(|it| &it.0.volumes);
    let dirs = Vec::from_iter(volumes.flat_map(|it| it.dirs.iter().map(move |dir| (&**dir, it))));
    let time = |it: Option<f64>| Value::Real(it.map_or(f64::INFINITY, |it| (it - age).max(0.0)));

    let help = "The time until the directory's volume is full, counting what retention frees.";
    let full = page.gauge("tailrace_disk_full_in_seconds", help);
    for &(dir, volume) in &dirs {
        full.add(&[("dir", dir), ("rate", "average")], time(volume.full_in_seconds));
        full.add(&[("dir", dir), ("rate", "peak")], time(volume.full_at_peak_in_seconds));
    }
    let help = "The time until retention next frees space there.";
    page.gauge("tailrace_disk_next_release_in_seconds", help)
        .by("dir", dirs.iter().map(|(dir, volume)| (dir, time(volume.next_release_in_seconds))));
    page.gauge("tailrace_disk_next_release_bytes", "How much it then frees.")
        .by("dir", dirs.iter().map(|(dir, volume)| (dir, volume.next_release_bytes)));
    let help = "Whether the volume will fill before retention frees enough.";
    page.gauge("tailrace_disk_fills_first", help)
        .by("dir", dirs.iter().map(|(dir, volume)| (dir, volume.fills_first)));
    latest.is_some()
}

pub fn schedulers(page: &mut Page, dirs: &LogDirs) {
    // Several directories may share a device.
    let devices =
        BTreeMap::from_iter(dirs.iter().map(|dir| dir.disk.device()).map(|it| (it.name(), it)));
    page.histogram("tailrace_device_sync_duration_seconds", "The time that a sync took.")
        .by("device", devices.iter().map(|(name, it)| (name, Value::merged([it.sync_times()]))));
    let help = "The time that a read waited for the scheduler.";
    let waits = page.histogram("tailrace_device_wait_duration_seconds", help);
    for (name, device) in &devices {
        for class in Class::ALL {
            let merged = Value::merged([device.waits(class)]);
            waits.add(&[("device", name), ("class", class.name())], merged);
        }
    }

    let loads = Vec::from_iter(devices.iter().map(|(name, device)| (*name, device.load())));
    page.gauge("tailrace_device_window_bytes", "How much may be read at once.")
        .by("device", loads.iter().map(|(name, load)| (name, load.window_bytes)));
    page.gauge("tailrace_device_in_flight_bytes", "How much is being read.")
        .by("device", loads.iter().map(|(name, load)| (name, load.in_flight_bytes)));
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
