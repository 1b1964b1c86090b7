//! Sizes and times as people write them: `50MiB`, `7d`.

use std::time::Duration;

use bytesize::ByteSize;
use fundu::TimeUnit::{Day, Hour, MilliSecond, Minute, Second, Week};
use fundu::{CustomDurationParser, CustomTimeUnit};

/// Case counts, since `M` could be a month.
const TIME_UNITS: [CustomTimeUnit; 6] = [
    CustomTimeUnit::with_default(MilliSecond, &["ms"]),
    CustomTimeUnit::with_default(Second, &["s"]),
    CustomTimeUnit::with_default(Minute, &["m", "min"]),
    CustomTimeUnit::with_default(Hour, &["h"]),
    CustomTimeUnit::with_default(Day, &["d"]),
    CustomTimeUnit::with_default(Week, &["w"]),
];

/// The unit is one from `B` to `PiB`, with its `B`: `50m` could be a time.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let exactly = || {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let is_unit = unit.ends_with(['b', 'B']) && !unit.contains(['e', 'E']);
        let ByteSize(factor) = format!("1{unit}").parse().ok().filter(|_| is_unit)?;
        // In whole numbers, since a float makes `8.2MB` a byte short.
        let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        let divisor = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
        u64::try_from(digits.checked_mul(factor.into())? / divisor).ok()
    };
    let size = exactly().filter(|&count| !is_rounded_away(text, count));
    size.ok_or_else(|| format!("`{text}` is not a size, such as 1048576, 50MiB or 1.5GB"))
}

/// In whole milliseconds, which is also what a bare number counts, as in Kafka's settings.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let parser = CustomDurationParser::builder().time_units(&TIME_UNITS).default_unit(MilliSecond);
    let parser = parser.allow_time_unit_delimiter().disable_exponent().disable_infinity().build();
    let time = parser.parse(text.trim()).ok().and_then(|time| Duration::try_from(time).ok());
    time.and_then(|time| u64::try_from(time.as_millis()).ok())
        .filter(|&ms| !is_rounded_away(text, ms))
        .map(Duration::from_millis)
        .ok_or_else(|| format!("`{text}` is not a time, such as 500ms, 90s, 15m, 12h or 7d"))
}

/// Rounding may lose part of a byte or a millisecond, but must not turn something into nothing.
fn is_rounded_away(text: &str, count: u64) -> bool {
    count == 0 && text.contains(|digit| matches!(digit, '1'..='9'))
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

/// `1.5 GiB`
pub fn bytes(count: f64) -> String {
    // A rate may have a fraction, and a broker says -1 for a size that it does not know.
    if count < 1024.0 { format!("{count:.0} B") } else { ByteSize(count as u64).to_string() }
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
            ("retention.bytes", "8.2MB", "8200000"),
            ("retention.bytes", "9007199254740993B", "9007199254740993"),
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
    fn time_is_one_decimal_number_and_at_most_one_unit() {
        let ms = |text| parse_time(text).ok().map(|time| time.as_millis());
        for (text, expected) in [
            ("250", 250),
            ("1.9", 1),
            ("0s", 0),
            (" 2 min ", 120_000),
            (".5s", 500),
            ("1.s", 1_000),
            ("+1s", 1_000),
            ("0.001h", 3_600),
            ("0.29d", 25_056_000),
        ] {
            assert_eq!(ms(text), Some(expected), "{text}");
        }
        for text in ["", "s", "-1s", "1h30m", "1e3", "inf", "5us", "1y", "1S", "99999999999w"] {
            assert_eq!(ms(text), None, "{text}");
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
            ("retention.bytes", "50M"),
            ("retention.bytes", "50Mi"),
            ("retention.bytes", "1EiB"),
            ("retention.bytes", "0.1B"),
            ("log.retention.hours", "90m"),
        ] {
            assert!(setting_value(key, value).unwrap_err().contains(value), "{key}={value}");
        }
    }
}
