//! Wire fields that several requests share, as the broker's own types.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use tailrace_engine::LeaderEpoch;
use tailrace_engine::local::Visibility;
use tailrace_metadata::TopicId;
use uuid::Uuid;

use crate::catalog::TopicRef;

/// Produce and Fetch name topics by id from this version on.
pub const TOPIC_IDS_SINCE: i16 = 13;

pub fn known_epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch >= 0).then_some(LeaderEpoch(epoch))
}

pub fn visibility(isolation_level: i8) -> Visibility {
    if isolation_level == 1 { Visibility::LastStable } else { Visibility::HighWatermark }
}

/// The name is copied, since a slice would keep its whole request in memory.
pub fn topic_ref(name: &TopicName, id: Uuid, version: i16) -> TopicRef {
    if version >= TOPIC_IDS_SINCE {
        TopicRef::Id(TopicId(id))
    } else {
        TopicRef::Name(name.to_string().into())
    }
}

/// Clients from before the storage error would not retry it.
pub fn understood(code: ResponseError, knows_storage_error: bool) -> i16 {
    match code {
        ResponseError::KafkaStorageError if !knows_storage_error => {
            ResponseError::NotLeaderOrFollower.code()
        }
        code => code.code(),
    }
}

/// PRODUCER_FENCED, for a client that may be too old to know it.
pub fn fenced(code: ResponseError, is_known: bool) -> ResponseError {
    if code == ResponseError::ProducerFenced && !is_known {
        ResponseError::InvalidProducerEpoch
    } else {
        code
    }
}

/// The same for TRANSACTION_ABORTABLE.
pub fn abortable(code: ResponseError, is_known: bool) -> ResponseError {
    if code == ResponseError::TransactionAbortable && !is_known {
        ResponseError::InvalidTxnState
    } else {
        code
    }
}

/// How often a write is verified again, because a marker of its producer came meanwhile.
pub const MAX_VERIFICATIONS: usize = 4;
