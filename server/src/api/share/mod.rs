//! The requests of share groups.
//!
//! `consume` has ShareFetch and ShareAcknowledge, which run on the connection's shard. They hand in
//! `acks`, and the former goes on to `read`. The other requests run on the control runtime.

mod acks;
mod batches;
mod consume;
mod encode;
mod hurry;
mod membership;
mod offsets;
mod read;
mod state;

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::StrBytes;
use tailrace_metadata::Refusal;

/// They are listed only from their feature level on.
pub const KEYS: [ApiKey; 12] = [
    ApiKey::ShareGroupHeartbeat,
    ApiKey::ShareGroupDescribe,
    ApiKey::ShareFetch,
    ApiKey::ShareAcknowledge,
    ApiKey::InitializeShareGroupState,
    ApiKey::ReadShareGroupState,
    ApiKey::WriteShareGroupState,
    ApiKey::DeleteShareGroupState,
    ApiKey::ReadShareGroupStateSummary,
    ApiKey::DescribeShareGroupOffsets,
    ApiKey::AlterShareGroupOffsets,
    ApiKey::DeleteShareGroupOffsets,
];

/// One whose code says it all.
fn bare(code: kafka_protocol::ResponseError) -> Refusal {
    Refusal::new(code, "")
}

fn message_of(refusal: Refusal) -> Option<StrBytes> {
    (!refusal.message.is_empty()).then(|| refusal.message.into())
}
