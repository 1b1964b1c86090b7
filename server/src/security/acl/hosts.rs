//! The host of an ACL: `*`, an address, or a range in CIDR notation.

use std::net::IpAddr;

use tailrace_metadata::WILDCARD;

/// The range's address and the length of its prefix, if `host` is a valid range.
pub fn range(host: &str) -> Option<(IpAddr, u32)> {
    let (address, length) = host.split_once('/')?;
    let (address, length): (IpAddr, u32) = (address.parse().ok()?, length.parse().ok()?);
    let most = if address.is_ipv4() { 32 } else { 128 };
    (length <= most && address == address.to_canonical()).then_some((address, length))
}

/// `address` is canonical. Names are not resolved, so a name covers nothing.
pub fn covers(host: &str, address: IpAddr) -> bool {
    if host == WILDCARD {
        return true;
    }
    match (range(host), address) {
        (Some((IpAddr::V4(base), length)), IpAddr::V4(it)) => {
            (base.to_bits() ^ it.to_bits()).leading_zeros() >= length
        }
        (Some((IpAddr::V6(base), length)), IpAddr::V6(it)) => {
            (base.to_bits() ^ it.to_bits()).leading_zeros() >= length
        }
        _ => host.parse().is_ok_and(|it: IpAddr| it.to_canonical() == address),
    }
}
