//! The bad records that a produce response lists.
//!
//! A request gets one entry for each byte of a batch at most, and [`MAX_LISTED_RECORDS`] in all,
//! beyond which each refused batch lists only its first. They are kept compact until it is answered.

use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse,
};
use kafka_protocol::protocol::StrBytes;
use tailrace_engine::batch::{BadRecord, Fault, MAX_LISTED_RECORDS};

/// Later entries have no message, and clients show the batch's.
const MAX_EXPLAINED_RECORDS: usize = 1000;

/// An entry with its message, and the compact form that it is made from.
const ENCODED_BYTES: usize = 80;

#[derive(Default)]
pub struct RecordErrors {
    /// Each with its batch's place in the request, in order.
    listed: Vec<(u32, BadRecord)>,
}

impl RecordErrors {
    pub fn add(&mut self, slot: u32, records: &[BadRecord]) {
        let room = MAX_LISTED_RECORDS.saturating_sub(self.listed.len()).max(1);
        self.listed.extend(records.iter().take(room).map(|&record| (slot, record)));
    }

    /// What they take at most, which is while they are handed out and encoded.
    pub fn memory_bytes(&self) -> usize {
        self.listed.len() * (size_of::<BatchIndexAndErrorMessage>() + ENCODED_BYTES)
    }

    /// Hands them out to the answers for all the request's batches.
    pub fn fill<'a>(self, responses: impl Iterator<Item = &'a mut PartitionProduceResponse>) {
        let mut listed = self.listed.into_iter().enumerate().peekable();
        for (slot, response) in (0..).zip(responses) {
            while let Some((count, (_, record))) = listed.next_if(|(_, (own, _))| *own == slot) {
                let message = (count < MAX_EXPLAINED_RECORDS).then(|| message(record.fault));
                response.record_errors.push(
                    BatchIndexAndErrorMessage::default()
                        .with_batch_index(record.index)
                        .with_batch_index_error_message(message),
                );
            }
        }
    }
}

fn message(fault: Fault) -> StrBytes {
    StrBytes::from_static_str(match fault {
        Fault::MissingKey => "the record has no key, which a compacted topic needs",
        Fault::BadTimestamp => "the record's timestamp is out of the allowed range",
    })
}
