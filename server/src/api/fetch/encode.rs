//! Encodes a Fetch response by hand, because kafka-protocol would copy the records.

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError::{self, OffsetMovedToTieredStorage, OffsetOutOfRange};
use kafka_protocol::messages::FetchResponse;
use tailrace_engine::local::{Bounds, Source, Visibility};
use tailrace_metadata::replica::{EpochEnd, Mismatch};

use crate::api::fields::understood;
use crate::api::response::{Hangup, Outgoing, ReplyTo, put_varint};
use crate::catalog::TopicRef;
use crate::fetch::{Answer, Fetched, floor};
use crate::replication::tags;

const FLEXIBLE_SINCE: i16 = 12;
const DIVERGING_EPOCH_TAG: u8 = 0;

pub struct PartitionAnswer {
    pub topic: TopicRef,
    pub index: i32,
    pub answer: Answer,
}

pub struct Response {
    pub error: Option<ResponseError>,
    pub session_id: i32,
    pub visibility: Visibility,
    pub partitions: Vec<PartitionAnswer>,
}

impl Response {
    pub fn encode(self, to: ReplyTo, out: &mut Outgoing) -> Result<(), Hangup> {
        let format = Format(to.version);
        let runs: Vec<usize> =
            self.partitions.chunk_by(|a, b| a.topic == b.topic).map(<[_]>::len).collect();
        out.push_with::<FetchResponse>(to, |out| {
            let buffer = out.buffer();
            buffer.reserve(64 * self.partitions.len());
            buffer.put_i32(0); // throttle time, which is set later
            if to.version >= 7 {
                buffer.put_i16(self.error.map_or(0, |code| code.code()));
                buffer.put_i32(self.session_id);
            }
            format.put_len(buffer, Some(runs.len()));
            let mut partitions = self.partitions.into_iter();
            for run in runs {
                for (at, partition) in partitions.by_ref().take(run).enumerate() {
                    if at == 0 {
                        format.put_topic(out.buffer(), &partition.topic);
                        format.put_len(out.buffer(), Some(run));
                    }
                    format.put_partition(out, partition, self.visibility);
                }
                format.put_no_tags(out.buffer());
            }
            format.put_no_tags(out.buffer());
            Ok(())
        })
    }
}

/// A version's way of writing things.
#[derive(Clone, Copy)]
struct Format(i16);

impl Format {
    /// The length of an array or of bytes, or null.
    fn put_len(self, buffer: &mut BytesMut, len: Option<usize>) {
        if self.0 < FLEXIBLE_SINCE {
            return buffer.put_i32(len.map_or(-1, |len| len as i32));
        }
        put_varint(buffer, len.map_or(0, |len| len + 1));
    }

    fn put_no_tags(self, buffer: &mut BytesMut) {
        if self.0 >= FLEXIBLE_SINCE {
            buffer.put_u8(0);
        }
    }

    fn put_topic(self, buffer: &mut BytesMut, topic: &TopicRef) {
        match topic {
            TopicRef::Id(id) => buffer.put_slice(id.0.as_bytes()),
            TopicRef::Name(name) => {
                if self.0 < FLEXIBLE_SINCE {
                    buffer.put_i16(name.len() as i16);
                } else {
                    self.put_len(buffer, Some(name.len()));
                }
                buffer.put_slice(name.as_bytes());
            }
        }
    }

    fn put_partition(self, out: &mut Outgoing, partition: PartitionAnswer, visibility: Visibility) {
        let (mut source, mut aborts, mut diverged) = (Source::EMPTY, Vec::new(), None);
        let mut preferred = None;
        let floor = tags::of_floor(floor(&partition.answer));
        let (code, bounds) = match partition.answer {
            Ok(Fetched::Records(plan, _)) => {
                (source, aborts) = (plan.source, plan.aborts);
                (0, Some(plan.bounds))
            }
            Ok(Fetched::Cold(bounds, _)) => (0, Some(bounds)),
            Ok(Fetched::Elsewhere(node, bounds)) => {
                preferred = Some(node);
                (0, Some(bounds))
            }
            // Java goes by the error. librdkafka and franz-go look at the replica first.
            Ok(Fetched::Back(leader)) => {
                preferred = Some(leader);
                (ResponseError::OffsetNotAvailable.code(), None)
            }
            Ok(Fetched::Mismatch(Mismatch::OutOfRange, bounds)) => {
                (OffsetOutOfRange.code(), Some(bounds))
            }
            Ok(Fetched::Mismatch(Mismatch::Moved, bounds)) => (
                OffsetMovedToTieredStorage.code(),
                Some(Bounds { earliest: bounds.start, ..bounds }),
            ),
            Ok(Fetched::Mismatch(Mismatch::Diverged(agreed), bounds)) => {
                diverged = Some(agreed);
                (0, Some(bounds))
            }
            Err(code) => (understood(code, self.0 >= 6), None),
        };
        let buffer = out.buffer();
        buffer.put_i32(partition.index);
        buffer.put_i16(code);
        buffer.put_i64(bounds.map_or(-1, |it| it.high_watermark.0));
        buffer.put_i64(bounds.map_or(-1, |it| it.last_stable.0));
        if self.0 >= 5 {
            buffer.put_i64(bounds.map_or(-1, |it| it.earliest.0));
        }
        aborts.retain(|_| visibility == Visibility::LastStable && source.size_bytes() > 0);
        self.put_len(buffer, (visibility == Visibility::LastStable).then_some(aborts.len()));
        for abort in aborts {
            buffer.put_i64(abort.producer_id);
            buffer.put_i64(abort.first.0);
            self.put_no_tags(buffer);
        }
        if self.0 >= 11 {
            buffer.put_i32(preferred.map_or(-1, |node| node.0));
        }
        self.put_len(buffer, Some(source.size_bytes()));
        out.put_records(source);
        let buffer = out.buffer();
        match (diverged, floor) {
            _ if self.0 < FLEXIBLE_SINCE => {}
            (None, None) => self.put_no_tags(buffer),
            (None, Some(floor)) => {
                for number in [1, tags::TAG as usize, floor.len()] {
                    put_varint(buffer, number);
                }
                buffer.put_slice(&floor);
            }
            (Some(EpochEnd { epoch, end }), _) => {
                // One tagged field, of 13 bytes.
                buffer.put_slice(&[1, DIVERGING_EPOCH_TAG, 13]);
                buffer.put_i32(epoch.0);
                buffer.put_i64(end.0);
                self.put_no_tags(buffer);
            }
        }
    }
}
