//! Responses on their way out: encoded bytes, with records spliced in by reference.

use std::io::IoSlice;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request};
use tailrace_engine::format::Downloaded;
use tailrace_engine::local::{Source, Staged};
use tailrace_protocol::wire::{Frame, ThrottleField, WireError};
use tailrace_runtime::{FileRange, IoOwner};
use tokio::task::JoinError;

use super::reservation::{Outgrown, Reservation};
use crate::observe::{RequestKind, Stages};

/// Records smaller than this are copied into the response, which is cheaper than a piece of their own.
const COPY_BELOW_BYTES: usize = 1024;

/// None is copied into a response that is this large already.
const COPY_UNTIL_BYTES: usize = 256 << 10;

/// Room for a response's length and header, and for the whole of most.
const FRAMING_BYTES: usize = 128;

/// Why a connection must be closed instead of answered.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Hangup(pub String);

impl From<JoinError> for Hangup {
    fn from(error: JoinError) -> Hangup {
        Hangup(format!("a request failed: {error}"))
    }
}

impl From<WireError> for Hangup {
    fn from(error: WireError) -> Hangup {
        Hangup(error.to_string())
    }
}

/// Why a request has no response.
#[derive(Debug)]
pub enum Unanswered {
    Hangup(Hangup),
    Outgrown(Outgrown),
}

impl From<Hangup> for Unanswered {
    fn from(hangup: Hangup) -> Unanswered {
        Unanswered::Hangup(hangup)
    }
}

impl From<Outgrown> for Unanswered {
    fn from(outgrown: Outgrown) -> Unanswered {
        Unanswered::Outgrown(outgrown)
    }
}

/// What a response needs to know of its request.
#[derive(Clone, Copy, Debug)]
pub struct ReplyTo {
    pub correlation_id: i32,
    pub version: i16,
}

impl From<&Frame> for ReplyTo {
    fn from(frame: &Frame) -> ReplyTo {
        ReplyTo { correlation_id: frame.correlation_id, version: frame.version }
    }
}

/// Whole responses, in order.
#[derive(Default)]
pub struct Outgoing {
    buffer: BytesMut,
    /// What goes in between the buffer's bytes, and where.
    inserts: Vec<(usize, Piece)>,
    inserted_bytes: usize,
    sent_bytes: usize,
    /// The requests to count once this is sent, with their times so far.
    timed: Vec<(RequestKind, Stages)>,
    /// The memory of the requests that it answers, of which it is the last part.
    held: Vec<Reservation>,
    /// Whose share of a disk its records take, if they turn out to need the disk.
    pub io_owner: Option<IoOwner>,
}

pub enum Piece {
    Bytes(Bytes),
    File(FileRange),
    Staged(Staged),
    Remote(Downloaded),
}

impl Outgoing {
    /// One response that may be large, in a buffer that does not have to grow.
    pub fn of<R: Encodable + HeaderVersion>(to: ReplyTo, response: &R) -> Result<Outgoing, Hangup> {
        let size_bytes = FRAMING_BYTES + response.compute_size(to.version).unwrap_or(0);
        let mut out =
            Outgoing { buffer: BytesMut::with_capacity(size_bytes), ..Outgoing::default() };
        out.push(to, response).map(|()| out)
    }

    /// Keeps a request's memory until this has been sent, or is charged for itself.
    pub fn hold(&mut self, memory: Reservation) {
        if memory.is_charged() {
            self.held.push(memory);
        }
    }

    pub fn take_held(&mut self) -> Vec<Reservation> {
        std::mem::take(&mut self.held)
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Has a request counted in the latency histograms, once this is sent.
    pub(super) fn time(&mut self, kind: RequestKind, stages: Stages) {
        self.timed.push((kind, stages));
    }

    pub fn take_timed(&mut self) -> Vec<(RequestKind, Stages)> {
        std::mem::take(&mut self.timed)
    }

    pub fn has_staged(&self) -> bool {
        self.inserts.iter().any(|(_, piece)| matches!(piece, Piece::Staged(_) | Piece::Remote(_)))
    }

    /// What it holds apart from the records that it shares.
    pub fn buffered_bytes(&self) -> usize {
        self.buffer.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.buffer.len() + self.inserted_bytes
    }

    /// Adds one response.
    pub fn push<R: Encodable + HeaderVersion>(
        &mut self,
        to: ReplyTo,
        response: &R,
    ) -> Result<(), Hangup> {
        self.push_with::<R>(to, |out| {
            let encoded = response.encode(&mut out.buffer, to.version);
            encoded.map_err(|error| Hangup(format!("cannot encode a response: {error}")))
        })
    }

    /// Adds one response of type `R`, whose body `encode` writes.
    pub(super) fn push_with<R: HeaderVersion>(
        &mut self,
        to: ReplyTo,
        encode: impl FnOnce(&mut Outgoing) -> Result<(), Hangup>,
    ) -> Result<(), Hangup> {
        let (start, inserts, inserted_before) =
            (self.buffer.len(), self.inserts.len(), self.inserted_bytes);
        self.buffer.reserve(FRAMING_BYTES);
        self.buffer.put_i32(0);
        self.buffer.put_i32(to.correlation_id);
        if R::header_version(to.version) >= 1 {
            self.buffer.put_u8(0);
        }
        let size_bytes = encode(self).and_then(|()| {
            let size_bytes = self.buffer.len() - start - 4 + self.inserted_bytes - inserted_before;
            i32::try_from(size_bytes)
                .map_err(|_| Hangup("a response is larger than a frame can be".into()))
        });
        match size_bytes {
            Ok(size_bytes) => {
                self.buffer[start..start + 4].copy_from_slice(&size_bytes.to_be_bytes())
            }
            Err(_) => {
                self.buffer.truncate(start);
                self.inserts.truncate(inserts);
            }
        }
        size_bytes.map(drop)
    }

    /// Sets `throttle_time_ms` in the one response that it holds, if that has the field.
    pub(super) fn set_throttle_time<R: Request>(
        &mut self,
        field: ThrottleField,
        version: i16,
        time_ms: i32,
    ) {
        let header_bytes = 8 + usize::from(R::Response::header_version(version) >= 1);
        if let Some(body) = self.buffer.get_mut(header_bytes..) {
            field.set(body, version, R::header_version(version) >= 2, time_ms);
        }
    }

    pub(super) fn buffer(&mut self) -> &mut BytesMut {
        &mut self.buffer
    }

    pub(super) fn put_records(&mut self, source: Source) {
        match source {
            Source::File(range) => self.insert(range.size_bytes, Piece::File(range)),
            Source::Staged(staged) => self.insert(staged.range.size_bytes, Piece::Staged(staged)),
            Source::Remote(remote) => self.insert(remote.size_bytes, Piece::Remote(remote)),
            Source::Memory(slices) => {
                for slice in slices {
                    if slice.len() < COPY_BELOW_BYTES && self.buffer.len() < COPY_UNTIL_BYTES {
                        self.buffer.extend_from_slice(&slice);
                    } else {
                        self.insert(slice.len(), Piece::Bytes(slice));
                    }
                }
            }
        }
    }

    fn insert(&mut self, size_bytes: usize, piece: Piece) {
        self.inserted_bytes += size_bytes;
        self.inserts.push((self.buffer.len(), piece));
    }

    /// Points `slices` at all of it, and counts them. `None` if they are too few, or some of it is
    /// not in memory.
    pub fn as_slices<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> Option<usize> {
        let (mut count, mut from) = (0, 0);
        let mut add = |bytes: &'a [u8]| {
            *slices.get_mut(count)? = IoSlice::new(bytes);
            count += usize::from(!bytes.is_empty());
            Some(())
        };
        for (at, piece) in &self.inserts {
            let Piece::Bytes(bytes) = piece else { return None };
            add(&self.buffer[std::mem::replace(&mut from, *at)..*at])?;
            add(bytes)?;
        }
        add(&self.buffer[from..])?;
        Some(count)
    }

    /// Notes how much of what [`Outgoing::as_slices`] gave has been sent.
    pub fn note_sent(&mut self, bytes: usize) {
        self.sent_bytes = bytes;
    }

    /// What is left to send, in order. No piece is empty.
    pub fn into_pieces(self) -> impl Iterator<Item = Piece> {
        let (buffer, mut from, mut sent_bytes) = (self.buffer.freeze(), 0, self.sent_bytes);
        let inserts = self.inserts.into_iter().map(|(at, piece)| (at, Some(piece)));
        let pieces = inserts.chain([(buffer.len(), None)]).flat_map(move |(at, piece)| {
            let before = Piece::Bytes(buffer.slice(std::mem::replace(&mut from, at)..at));
            [before].into_iter().chain(piece)
        });
        pieces.filter_map(move |mut piece| {
            let Piece::Bytes(bytes) = &mut piece else { return Some(piece) };
            let skipped = sent_bytes.min(bytes.len());
            sent_bytes -= skipped;
            bytes.advance(skipped);
            (!bytes.is_empty()).then_some(piece)
        })
    }
}

pub(super) fn put_varint(buffer: &mut BytesMut, mut rest: usize) {
    while rest >= 0x80 {
        buffer.put_u8(rest as u8 | 0x80);
        rest >>= 7;
    }
    buffer.put_u8(rest as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn response() -> Outgoing {
        let mut out = Outgoing::default();
        out.buffer().put_slice(b"head");
        let records = [b'a', b'b'].map(|byte| Bytes::from(vec![byte; COPY_BELOW_BYTES]));
        out.put_records(Source::Memory(records.into()));
        out.buffer().put_slice(b"tail");
        out
    }

    #[test]
    fn send_that_stops_anywhere_is_finished_by_the_pieces() {
        let (out, mut slices) = (response(), [IoSlice::new(&[]); 5]);
        assert_eq!(out.as_slices(&mut slices[..3]), None);
        let count = out.as_slices(&mut slices).unwrap();
        let whole = Vec::from_iter(slices[..count].iter().flat_map(|it| it.to_vec()));
        let records = [b'a', b'b'].map(|byte| vec![byte; COPY_BELOW_BYTES]).concat();
        assert_eq!(whole, [b"head", &records[..], b"tail"].concat());
        assert_eq!(whole.len(), out.size_bytes());
        for sent_bytes in 0..=whole.len() {
            let mut out = response();
            out.note_sent(sent_bytes);
            let rest = out.into_pieces().flat_map(|piece| match piece {
                Piece::Bytes(bytes) if !bytes.is_empty() => bytes,
                _ => panic!("a piece is empty, or not in memory"),
            });
            assert_eq!(Vec::from_iter(rest), whole[sent_bytes..]);
        }
    }
}
