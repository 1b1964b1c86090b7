//! Seeded random requests of any API and version, made up as its generated decoder asks for them.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use fastrand::Rng;
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Encodable;
use kafka_protocol::protocol::buf::ByteBuf;

use super::Request;

/// A valid request.
pub struct Sample<R> {
    pub seed: u64,
    pub request: R,
    pub frame: Vec<u8>,
    /// Where its strings, its fields of bytes and the values of its unknown tags are.
    pub values: Vec<Range<usize>>,
}

pub fn header<R: Request>(version: i16) -> RequestHeader {
    RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(7)
}

/// A frame with a valid header and the given body.
pub fn frame<R: Request>(version: i16, body: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    header::<R>(version).encode(&mut frame, R::header_version(version)).unwrap();
    frame.extend(body);
    frame
}

pub fn samples<R: Request>(version: i16) -> impl Iterator<Item = Sample<R>> {
    (0..).filter_map(move |seed| sample(version, seed, &|_, size_bytes| vec![b'a'; size_bytes]))
}

/// `value` makes each of [`Sample::values`] from its index and size. `None` if the decoder refuses one,
/// or the seed gives it a null or a tag where none may be.
pub fn sample<R: Request>(
    version: i16,
    seed: u64,
    value: &dyn Fn(usize, usize) -> Vec<u8>,
) -> Option<Sample<R>> {
    let frame = frame::<R>(version, &[]);
    let mut source = Source { rng: Rng::with_seed(seed), frame, values: Vec::new(), value };
    let request = R::decode(&mut source, version).ok()?;
    Some(Sample { seed, request, frame: source.frame, values: source.values })
}

/// Gives small numbers, since any may be a count, and writes down what it gave.
struct Source<'a> {
    rng: Rng,
    frame: Vec<u8>,
    values: Vec<Range<usize>>,
    value: &'a dyn Fn(usize, usize) -> Vec<u8>,
}

impl Buf for Source<'_> {
    fn remaining(&self) -> usize {
        usize::MAX
    }

    fn chunk(&self) -> &[u8] {
        &[0; 16]
    }

    fn advance(&mut self, size_bytes: usize) {
        self.frame.extend(&[0; 16][..size_bytes]);
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let number = if self.rng.u8(..20) == 0 { 0 } else { self.rng.u8(1..=3) };
        self.frame.push(number);
        Ok(number)
    }

    fn try_get_i8(&mut self) -> Result<i8, TryGetError> {
        self.try_get_u8().map(|number| number as i8)
    }

    fn try_get_i16(&mut self) -> Result<i16, TryGetError> {
        self.advance(1);
        self.try_get_u8().map(i16::from)
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        self.advance(3);
        self.try_get_u8().map(i32::from)
    }
}

impl ByteBuf for Source<'_> {
    fn peek_bytes(&mut self, _: Range<usize>) -> Bytes {
        unreachable!("no request's decoder peeks")
    }

    fn get_bytes(&mut self, size_bytes: usize) -> Bytes {
        let value = (self.value)(self.values.len(), size_bytes);
        self.values.push(self.frame.len()..self.frame.len() + value.len());
        self.frame.extend(&value);
        value.into()
    }
}
