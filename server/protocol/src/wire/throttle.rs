//! Where `throttle_time_ms` is in a response. It is known only once the response has been encoded.

use kafka_protocol::messages::ApiKey;

/// Sets the field in the body of a response, if this version has it.
///
/// Where the field comes last, no tagged field may follow it.
pub fn set_throttle_time(body: &mut [u8], key: ApiKey, version: i16, time_ms: i32) {
    let last = |is_flexible| body.len().saturating_sub(4 + usize::from(is_flexible));
    let (since, at) = match key {
        ApiKey::SaslHandshake
        | ApiKey::SaslAuthenticate
        | ApiKey::DescribeQuorum
        | ApiKey::WriteTxnMarkers => return,
        ApiKey::Produce => (1, last(version >= 9)),
        // Features follow it. Before it are a code and under 127 APIs of 7 bytes.
        ApiKey::ApiVersions if version >= 3 => {
            (3, 3 + 7 * usize::from(body.get(2).map_or(0, |it| it.saturating_sub(1))))
        }
        ApiKey::ApiVersions => (1, last(false)),
        ApiKey::OffsetDelete => (0, 2),
        ApiKey::Metadata | ApiKey::OffsetCommit | ApiKey::OffsetFetch => (3, 0),
        ApiKey::ListOffsets | ApiKey::JoinGroup => (2, 0),
        ApiKey::FindCoordinator
        | ApiKey::Heartbeat
        | ApiKey::LeaveGroup
        | ApiKey::SyncGroup
        | ApiKey::DescribeGroups
        | ApiKey::ListGroups => (1, 0),
        _ => (0, 0),
    };
    if let Some(field) = body.get_mut(at..at + 4).filter(|_| version >= since) {
        field.copy_from_slice(&time_ms.to_be_bytes());
    }
}
