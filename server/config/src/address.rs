//! The syntax of `HOST:PORT` and of CPU lists.

use std::collections::BTreeSet;
use std::fmt;
use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

/// The size of the kernel's `cpu_set_t`.
const CPUS_MAX: usize = 1024;

/// Where another node is reached.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Address { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl Address {
    pub(super) fn parse(text: &str) -> Option<Address> {
        host_and_port(text).map(|(host, port)| Address { host: host.to_owned(), port })
    }
}

/// Reads `ID@HOST:PORT`.
pub(super) fn voter(text: &str) -> Option<(i32, Address)> {
    let (id, at) = text.split_once('@')?;
    Some((id.parse().ok()?, Address::parse(at)?))
}

/// Splits `HOST:PORT`. The host may be empty, and an IPv6 address loses its brackets.
pub(super) fn host_and_port(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let port = port.parse().ok()?;
    if let Some(inner) = host.strip_prefix('[') {
        let inner = inner.strip_suffix(']')?;
        let without_zone = inner.split_once('%').map_or(inner, |(address, _)| address);
        return without_zone.parse::<Ipv6Addr>().is_ok().then_some((inner, port));
    }
    is_name(host).then_some((host, port))
}

/// Whether the text has only the characters of a host name.
pub(super) fn is_name(text: &str) -> bool {
    text.len() <= 255 && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}

/// Expands a list such as `0-3,8`, sorted and without repeats.
pub(super) fn cpu_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = BTreeSet::new();
    for item in text.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last): (usize, usize) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
        if first > last || last >= CPUS_MAX {
            return None;
        }
        cpus.extend(first..=last);
    }
    Some(cpus.into_iter().collect())
}
