//! The versions of each API that the client speaks.

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Request, VersionRange};

/// The APIs of which kafka-protocol has newer versions than callers fill in and the broker serves. Some
/// of those name topics by id, so a request that was written for the version before would be refused.
const NEWEST: [(ApiKey, i16); 8] = [
    (ApiKey::ApiVersions, 4),
    (ApiKey::DeleteGroups, 2),
    (ApiKey::DescribeLogDirs, 4),
    (ApiKey::ListOffsets, 10),
    (ApiKey::OffsetCommit, 9),
    (ApiKey::OffsetFetch, 9),
    (ApiKey::TxnOffsetCommit, 5),
    (ApiKey::WriteTxnMarkers, 1),
];

pub fn spoken_versions<R: Request>() -> VersionRange {
    let newest = NEWEST.iter().find(|(key, _)| *key as i16 == R::KEY);
    VersionRange { max: newest.map_or(R::VERSIONS.max, |&(_, max)| max), ..R::VERSIONS }
}
