//! What several requests share: the way between wire fields and the broker's own types.

use std::hash::Hash;

use indexmap::IndexMap;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use tailrace_engine::LeaderEpoch;
use tailrace_engine::local::Visibility;
use tailrace_metadata::{Refusal, TopicId};
use uuid::Uuid;

use crate::catalog::TopicRef;

/// Produce and Fetch name topics by id from this version on.
pub const TOPIC_IDS_SINCE: i16 = 13;

/// How long a change has to take effect, if its request has no timeout of its own.
pub const DEFAULT_TIMEOUT_MS: i32 = 30_000;

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn invalid(message: impl Into<String>) -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, message)
}

pub fn error_code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().map_or_else(ResponseError::code, |_| 0)
}

pub fn code_and_message<T>(result: Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    result.map_or_else(|refusal| (refusal.code.code(), Some(refusal.message.into())), |_| (0, None))
}

/// One entry for each key, in order. A key that comes again is refused with `twice`.
pub fn once_each<K: Hash + Eq, V>(
    twice: fn() -> Refusal,
    entries: impl Iterator<Item = (K, Result<V, Refusal>)>,
) -> IndexMap<K, Result<V, Refusal>> {
    let mut unique = IndexMap::new();
    for (key, value) in entries {
        unique.entry(key).and_modify(|entry| *entry = Err(twice())).or_insert(value);
    }
    unique
}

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
