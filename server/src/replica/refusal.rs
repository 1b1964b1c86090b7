//! Kafka's error code for each of the engine's errors.

use kafka_protocol::ResponseError;
use tailrace_engine::local::Untimely;
use tailrace_engine::{BatchError, Error};

pub fn code_for_batch(error: &BatchError) -> ResponseError {
    match error {
        BatchError::TooLarge { .. } | BatchError::ExpandsTooFar(_) => {
            ResponseError::MessageTooLarge
        }
        BatchError::Records(bad) => code_for_batch(&bad.cause),
        BatchError::BadTimestamp { .. } => ResponseError::InvalidTimestamp,
        BatchError::BadChecksum { .. } | BatchError::BadLength(..14) => {
            ResponseError::CorruptMessage
        }
        BatchError::UnsupportedMagic(magic) if !(0..2).contains(magic) => {
            ResponseError::CorruptMessage
        }
        _ => ResponseError::InvalidRecord,
    }
}

pub fn code_for(error: &Error) -> ResponseError {
    match error {
        Error::Batch(error) => code_for_batch(error),
        Error::OffsetOutOfRange { .. } => ResponseError::OffsetOutOfRange,
        Error::OutOfOrderSequence { .. } => ResponseError::OutOfOrderSequenceNumber,
        Error::StaleProducerEpoch { .. } => ResponseError::InvalidProducerEpoch,
        Error::Transaction(Untimely::Overtaken) => ResponseError::NotEnoughReplicas,
        Error::Transaction(Untimely::Outside) => ResponseError::InvalidTxnState,
        Error::Transaction(Untimely::StaleCoordinator) => {
            ResponseError::TransactionCoordinatorFenced
        }
        Error::Corrupt { .. } => ResponseError::CorruptMessage,
        Error::Closed => ResponseError::NotLeaderOrFollower,
        _ => ResponseError::KafkaStorageError,
    }
}
