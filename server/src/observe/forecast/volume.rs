//! When the logs on one volume, taken together, have used up its room.

use tailrace_report::disk::Volume;

use super::course::{Course, Release};
use super::{DAY, HOUR, NEVER};

/// Later than this is never.
const HORIZON: f64 = 3_650.0 * DAY;
/// A volume that fills later than this at the average rate is no cause for a warning.
const WARN_WITHIN: f64 = 30.0 * DAY;
/// The same for the peak rate, which does not last.
const WARN_AT_PEAK_WITHIN: f64 = DAY;
/// So near that a release which comes first is no comfort: a peak has already lasted a third of it.
const WARN_DESPITE_RELEASE_WITHIN: f64 = 3.0 * HOUR;

/// Fills in the rates and times of a volume whose sizes are given.
pub fn forecast(mut volume: Volume, average: &[Course], peak: &[Course]) -> Volume {
    let room = volume.usable_bytes.saturating_sub(volume.reserve_bytes) as f64;
    let full_in = full_in(room, average);
    let full_at_peak_in = self::full_in(room, peak).min(full_in);
    let release = next_release(average);
    let finite = |time: f64| Some(time).filter(|&it| it < HORIZON);

    volume.average_bytes_per_second = total_rate(average);
    volume.peak_bytes_per_second = total_rate(peak);
    volume.full_in_seconds = finite(full_in);
    volume.full_at_peak_in_seconds = finite(full_at_peak_in);
    volume.next_release_in_seconds = finite(release.at);
    volume.next_release_bytes = finite(release.at).map_or(0, |_| release.bytes as u64);
    let too_soon_at_peak = release.at.clamp(WARN_DESPITE_RELEASE_WITHIN, WARN_AT_PEAK_WITHIN);
    volume.fills_first = full_in < WARN_WITHIN || full_at_peak_in < too_soon_at_peak;
    volume.summary = summary(&volume);
    volume
}

fn total_rate(courses: &[Course]) -> f64 {
    courses.iter().fold(0.0, |sum, it| sum + it.rate)
}

fn full_in(mut room: f64, courses: &[Course]) -> f64 {
    if room <= 0.0 {
        return 0.0;
    }
    // Each is a time, the bytes that are then freed, and the fall in the rate.
    let mut events = vec![(HORIZON, 0.0, 0.0)];
    for course in courses {
        events.extend(course.releases.iter().map(|it| (it.at, it.bytes, 0.0)));
        events.push((course.settles_at, 0.0, course.rate));
    }
    events.retain(|it| it.0 <= HORIZON);
    events.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let (mut now, mut rate) = (0.0, total_rate(courses));
    for (at, freed, slowing) in events {
        let written = rate * (at - now);
        if written > room {
            return now + room / rate;
        }
        (now, room, rate) = (at, room - written + freed, rate - slowing);
    }
    NEVER
}

/// All that one check of retention frees.
fn next_release(courses: &[Course]) -> Release {
    let all = || courses.iter().flat_map(|it| &it.releases);
    let at = all().map(|it| it.at).fold(NEVER, f64::min);
    Release { at, bytes: all().filter(|it| it.at == at).map(|it| it.bytes).sum() }
}

fn summary(volume: &Volume) -> String {
    let filling = match (volume.full_in_seconds, volume.full_at_peak_in_seconds) {
        (Some(0.0), _) => "Full, so producers are refused".to_owned(),
        (Some(average), Some(peak)) if span(average) != span(peak) => {
            format!("Full in {} at the average rate and {} at the peak", span(average), span(peak))
        }
        (Some(average), _) => format!("Full in {} at the average rate", span(average)),
        (None, Some(peak)) => {
            format!("Does not fill at the average rate, but in {} at the peak", span(peak))
        }
        (None, None) if volume.peak_bytes_per_second == 0.0 => "Nothing is being written".into(),
        (None, None) => "Does not fill, even at the peak rate".into(),
    };
    let Some(release_in) = volume.next_release_in_seconds else {
        return format!("{filling}; retention has nothing to free.");
    };
    let verdict = match volume.full_in_seconds.or(volume.full_at_peak_in_seconds) {
        Some(0.0) | None => "",
        Some(_) if !volume.fills_first => "",
        Some(full_in) if full_in < release_in => ", which is too late",
        Some(_) => ", but does not keep up",
    };
    let (bytes, time) = (size(volume.next_release_bytes), span(release_in));
    format!("{filling}; retention next frees {bytes} in {time}{verdict}.")
}

/// `18 hours`
pub fn span(seconds: f64) -> String {
    let (unit, length) = [("year", 365.0 * DAY), ("day", DAY), ("hour", HOUR), ("minute", 60.0)]
        .into_iter()
        .find(|it| seconds >= 1.95 * it.1)
        .unwrap_or(("second", 1.0));
    let count = (seconds / length).round().max(1.0);
    format!("{count} {unit}{}", if count == 1.0 { "" } else { "s" })
}

fn size(bytes: u64) -> String {
    match bytes.max(1).ilog2() / 10 {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / (1_u64 << (10 * power)) as f64)
        }
    }
}
