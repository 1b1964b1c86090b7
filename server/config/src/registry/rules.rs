//! Checks for values that have more structure than their type.

use crate::address::{cpu_list, host_and_port, voter};
use crate::setting::items;

pub(super) const PROTOCOLS: &[&str] = &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

type Verdict = Result<(), &'static str>;

fn expect(holds: bool, expected: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(expected) }
}

/// For ranges that start at -1, which means "no limit" or "the default".
pub(super) fn not_zero(value: &str) -> Verdict {
    expect(value != "0", "-1 or above zero")
}

pub(super) fn cpus(value: &str) -> Verdict {
    expect(cpu_list(value).is_some(), "a list of CPUs below 1024, such as 0-3,8")
}

pub(super) fn address_or_none(value: &str) -> Verdict {
    expect(value.is_empty() || host_and_port(value).is_some(), "HOST:PORT, or empty")
}

pub(super) fn store_url(value: &str) -> Verdict {
    let known = value.starts_with("s3://") || value.starts_with("file:///");
    expect(known, "s3://BUCKET/PREFIX or file:///PATH")
}

pub(super) fn http_url(value: &str) -> Verdict {
    expect(value.starts_with("http://") || value.starts_with("https://"), "an http or https URL")
}

pub(super) fn voters(value: &str) -> Verdict {
    expect(items(value).all(|item| voter(item).is_some()), "a list of ID@HOST:PORT")
}

pub(super) fn protocol_map(value: &str) -> Verdict {
    let sound = |(_, protocol): (&str, &str)| {
        PROTOCOLS.iter().any(|known| known.eq_ignore_ascii_case(protocol.trim()))
    };
    expect(
        items(value).all(|item| item.split_once(':').is_some_and(sound)),
        "a list of NAME:PROTOCOL, with PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL as the protocol",
    )
}

pub(super) fn replicas(value: &str) -> Verdict {
    let sound = |(a, b): (&str, &str)| a.parse::<u32>().is_ok() && b.parse::<u32>().is_ok();
    let listed = items(value).all(|item| item.split_once(':').is_some_and(sound));
    expect(value == "*" || listed, "* or a list of PARTITION:BROKER")
}

pub(super) fn host_counts(value: &str) -> Verdict {
    expect(crate::limits::host_counts(value).is_some(), "a list of HOST:COUNT")
}
