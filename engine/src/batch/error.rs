//! What can be wrong with a batch.

use super::bad_records::BadRecords;

/// Why bytes are not an acceptable record batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The bytes end before the batch does.
    #[error("the batch is cut short")]
    Truncated,
    /// The length field is smaller than a batch header.
    #[error("the batch length {0} is smaller than its header")]
    BadLength(i32),
    /// The batch is not in format version 2.
    #[error("record format version {0} is not supported; only version 2 is")]
    UnsupportedMagic(i8),
    /// The content does not match the checksum.
    #[error("the batch's checksum is {stored:#010x} but its content gives {computed:#010x}")]
    #[non_exhaustive]
    BadChecksum {
        /// The checksum in the header.
        stored: u32,
        /// The checksum of the content.
        computed: u32,
    },
    /// The batch is larger than the log accepts.
    #[error("the batch has {size_bytes} bytes and the limit is {limit_bytes}")]
    #[non_exhaustive]
    TooLarge {
        /// The size of the batch.
        size_bytes: usize,
        /// The largest size accepted.
        limit_bytes: usize,
    },
    /// The records decompress to more than this many bytes.
    #[error("the batch decompresses to more than {0} bytes")]
    ExpandsTooFar(usize),
    /// The attributes name a codec that does not exist.
    #[error("compression codec {0} is unknown")]
    UnknownCodec(u8),
    /// The codec rejected the data.
    #[error("the codec failed: {0}")]
    Codec(String),
    /// The header and the records disagree, or a record is malformed.
    #[error("{0}")]
    Invalid(&'static str),
    /// The record at this index has no key, and the log is compacted.
    #[error("record {0} has no key, which a compacted topic needs")]
    MissingKey(i32),
    /// A record's timestamp is further from the clock than the log allows.
    #[error("record {index} has timestamp {timestamp_ms}, which is out of the allowed range")]
    #[non_exhaustive]
    BadTimestamp {
        /// The record's index in the batch.
        index: i32,
        /// Its timestamp.
        timestamp_ms: i64,
    },
    /// The last two, for each record that they apply to. Only a broker's topics have such rules.
    #[error("{0}")]
    Records(Box<BadRecords>),
}
