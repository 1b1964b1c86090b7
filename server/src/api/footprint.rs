//! How much memory a request may take, worked out before it takes any.
//!
//! The figures are upper estimates of a decoded element, the handler's copies of it, and its part of
//! the response, built and encoded. `tests/e2e/memory` holds them against the process's RSS.

use tailrace_protocol::wire::Claim;

use super::reservation::MemoryKind;
use crate::catalog::Catalog;

pub const LISTED_PARTITION_BYTES: usize = 320;
/// A topic, a user, an ACL or a quota, with a name of ordinary length.
pub const LISTED_NAME_BYTES: usize = 768;

/// The copies that are made of a request's bytes.
pub fn of_frame(kind: MemoryKind, size_bytes: usize) -> usize {
    match kind {
        MemoryKind::Produce => 0,
        MemoryKind::Fetch => size_bytes,
        MemoryKind::Client | MemoryKind::Admin => 3 * size_bytes,
    }
}

/// What follows from the next part of a request to be decoded.
pub fn of_claim(kind: MemoryKind, claim: Claim) -> usize {
    let element_bytes = match kind {
        MemoryKind::Produce => 384,
        MemoryKind::Fetch => 480,
        // These may each be answered with a message.
        MemoryKind::Client | MemoryKind::Admin => 768,
    };
    claim.elements * element_bytes + claim.copied_bytes
}

pub fn of_all_topics(catalog: &Catalog) -> usize {
    catalog.partition_count * LISTED_PARTITION_BYTES
        + catalog.image.topics().len() * LISTED_NAME_BYTES
}

/// For a request that is about all topics unless it names some, whose elements are counted already.
pub fn of_all_unless<T>(named: &Option<T>, catalog: &Catalog) -> usize {
    if named.is_some() { 0 } else { of_all_topics(catalog) }
}

/// A list of this many things with this many bytes of names, which are copied and then encoded.
pub fn listed((count, name_bytes): (usize, usize)) -> usize {
    count * LISTED_NAME_BYTES + 2 * name_bytes
}
