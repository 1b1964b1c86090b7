//! Sizes and times as people write them: `50MiB`, `7d`.

use std::time::Duration;

const SIZES: [(&str, u64); 11] = [
    ("PiB", 1 << 50),
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("B", 1),
    ("PB", 1_000_000_000_000_000),
    ("TB", 1_000_000_000_000),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("kB", 1_000),
];

/// In milliseconds.
const TIMES: [(&str, u64); 7] = [
    ("ms", 1),
    ("s", 1_000),
    ("m", 60_000),
    ("min", 60_000),
    ("h", 3_600_000),
    ("d", 86_400_000),
    ("w", 604_800_000),
];

/// A bare number is bytes.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    scaled(text, |unit| SIZES.iter().find(|it| it.0.eq_ignore_ascii_case(unit)))
        .ok_or_else(|| format!("`{text}` is not a size, such as 1048576, 50MiB or 1.5GB"))
}

/// A bare number is milliseconds, as in Kafka's settings.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    // `M` could be a month.
    scaled(text, |unit| TIMES.iter().find(|it| it.0 == unit))
        .map(Duration::from_millis)
        .ok_or_else(|| format!("`{text}` is not a time, such as 500ms, 90s, 15m, 12h or 7d"))
}

/// A setting's value as the broker takes it: `7d` becomes milliseconds for a key in `ms`, and
/// `50MiB` bytes for a key in bytes. A value that does not end in a letter is left alone.
pub fn setting_value(key: &str, value: &str) -> Result<String, String> {
    let has_unit = value.starts_with(|it: char| it.is_ascii_digit())
        && value.ends_with(|it: char| it.is_ascii_alphabetic());
    let has_word = |words: &[&str]| key.split(['.', '_']).any(|it| words.contains(&it));
    let in_steps_of = |step_ms: u128| match parse_time(value)?.as_millis() {
        ms if ms % step_ms == 0 => Ok((ms / step_ms).to_string()),
        _ => Err(format!("{key} cannot hold {value}: use the key that ends in .ms")),
    };
    match key.rsplit('.').next() {
        _ if !has_unit => Ok(value.to_owned()),
        Some("ms") => in_steps_of(1),
        _ if has_word(&["bytes", "byte", "size", "rate"]) && !has_word(&["seconds"]) => {
            parse_bytes(value).map(|it| it.to_string())
        }
        Some("seconds") => in_steps_of(1_000),
        Some("minutes") => in_steps_of(60_000),
        Some("hours") => in_steps_of(3_600_000),
        _ => Ok(value.to_owned()),
    }
}

fn scaled<'a>(text: &str, unit_of: impl Fn(&str) -> Option<&'a (&'a str, u64)>) -> Option<u64> {
    let number = text.trim().trim_end_matches(|it: char| it.is_ascii_alphabetic());
    let factor = match &text.trim()[number.len()..] {
        "" => 1,
        unit => unit_of(unit)?.1,
    };
    let (whole, fraction) = number.trim_end().split_once('.').unwrap_or((number.trim_end(), ""));
    let digits = format!("{whole}{fraction}").parse::<u128>().ok()?;
    let divisor = 10_u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    let product = digits.checked_mul(factor.into())?;
    // Rounding may lose part of a byte, but must not turn something into nothing.
    u64::try_from(product / divisor).ok().filter(|&it| it > 0 || product == 0)
}

/// `1.5 GiB`
pub fn bytes(count: f64) -> String {
    match SIZES[..5].iter().find(|it| count >= it.1 as f64) {
        Some((unit, size)) => format!("{:.1} {unit}", count / *size as f64),
        None => format!("{count:.0} B"),
    }
}

/// `250 µs`, `1.2 ms`, `45 s`, `17.8 h`, `7.0 d`
pub fn time(seconds: f64) -> String {
    match seconds {
        0.0 => "0 s".into(),
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..1.0 => format!("{:.1} ms", seconds * 1e3),
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7_200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3_600.0),
        _ => format!("{:.1} d", seconds / 86_400.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_follow_the_key() {
        for (key, value, expected) in [
            ("retention.ms", "7d", "604800000"),
            ("retention.ms", "-1", "-1"),
            ("retention.bytes", "1.5GiB", "1610612736"),
            ("producer_byte_rate", "50 mb", "50000000"),
            ("remote.log.manager.copy.max.bytes.per.second", "1KiB", "1024"),
            ("quota.window.size.seconds", "2m", "120"),
            ("log.retention.hours", "7d", "168"),
            ("compression.type", "lz4", "lz4"),
            ("ssl.key.password", "7d", "7d"),
        ] {
            assert_eq!(setting_value(key, value).as_deref(), Ok(expected), "{key}");
        }
    }

    #[test]
    fn unclear_values_are_refused() {
        for (key, value) in [
            ("retention.ms", "1M"),
            ("retention.ms", "5GiB"),
            ("retention.ms", "0.0001s"),
            ("retention.bytes", "7d"),
            ("retention.bytes", "1,5GiB"),
            ("retention.bytes", "99999PiB"),
            ("log.retention.hours", "90m"),
        ] {
            assert!(setting_value(key, value).unwrap_err().contains(value), "{key}={value}");
        }
    }
}
