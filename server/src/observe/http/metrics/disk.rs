//! The metrics of the disk forecast.

use super::page::{Page, Value};
use crate::observe::status::Status;

/// Returns whether there is a forecast.
pub fn figures(page: &mut Page, status: &Status) -> bool {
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
    let next = page.gauge("tailrace_disk_next_release_in_seconds", help);
    for &(dir, volume) in &dirs {
        next.add(&[("dir", dir)], time(volume.next_release_in_seconds));
    }
    let bytes = page.gauge("tailrace_disk_next_release_bytes", "How much it then frees.");
    dirs.iter().for_each(|&(dir, it)| _ = bytes.add(&[("dir", dir)], it.next_release_bytes));
    let help = "Whether the volume will fill before retention frees enough.";
    let first = page.gauge("tailrace_disk_fills_first", help);
    dirs.iter().for_each(|&(dir, it)| _ = first.add(&[("dir", dir)], it.fills_first));
    latest.is_some()
}
