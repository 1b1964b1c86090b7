//! The versions of each API that the client speaks.

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Request, VersionRange};

/// The last version that names topics, of the APIs whose callers do not look up their ids.
const NEWEST: [(ApiKey, i16); 3] =
    [(ApiKey::OffsetCommit, 9), (ApiKey::OffsetFetch, 9), (ApiKey::TxnOffsetCommit, 5)];

pub fn spoken_versions<R: Request>() -> VersionRange {
    let newest = NEWEST.iter().find(|(key, _)| *key as i16 == R::KEY);
    VersionRange { max: newest.map_or(R::VERSIONS.max, |&(_, max)| max), ..R::VERSIONS }
}
