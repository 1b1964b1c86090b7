//! The buffer that the generated decoders read, which holds them to our limits with no schema.
//!
//! kafka-protocol checks only that an array has a byte left for each element that it claims. So a frame
//! of 1 MiB can still make it allocate 100 MiB. But how it reads tells what it is about to allocate:
//!
//! | It reads | And then | So this is |
//! |---|---|---|
//! | A number | Asks what remains | An array's count |
//! | A varint | Takes that many bytes | A tagged field that it does not know |
//! | A length | Takes any other bytes | A string, or a field of bytes |
//!
//! None of that is its public contract, so the tests hold every request and version to it.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use super::limits::{MAX_ELEMENTS, MAX_STRING_BYTES, MAX_VARINTS};

/// The bits of five bytes, after which the decoder ends a varint whatever they say.
const VARINT_BITS: u32 = 35;

/// What a mended copy takes beside its text: its owner, and its entry in a tree that may be half empty.
const MENDED_OVERHEAD_BYTES: usize = 256;

/// What decoding is about to allocate for, beyond its earlier claims.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    /// Array elements and tagged fields.
    pub elements: usize,
    /// Of mended text.
    pub copied_bytes: usize,
}

/// What becomes of text that is not UTF-8, which C clients send when their settings are in another
/// encoding. Java reads each stray sequence as U+FFFD, so Kafka serves such requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Strays {
    /// It is left for the decoder to refuse.
    Keep,
    /// It is mended, unless that makes it too long.
    Mend,
    /// It is mended, and cut to fit.
    MendAndCut,
}

/// Counts a request's elements, and has each claimed once however often it is read.
pub struct Tally<'a> {
    grant: &'a mut dyn FnMut(Claim) -> bool,
    elements: usize,
    claimed_elements: usize,
    is_exceeded: bool,
}

impl<'a> Tally<'a> {
    pub fn new(grant: &'a mut dyn FnMut(Claim) -> bool) -> Tally<'a> {
        Tally { grant, elements: 0, claimed_elements: 0, is_exceeded: false }
    }

    /// False, from then on, if they are too many or are not granted.
    fn add(&mut self, elements: usize, copied_bytes: usize) -> bool {
        self.elements += elements;
        let elements = self.elements.saturating_sub(self.claimed_elements);
        self.claimed_elements += elements;
        self.is_exceeded = self.is_exceeded
            || self.elements > MAX_ELEMENTS
            || (elements + copied_bytes > 0 && !(self.grant)(Claim { elements, copied_bytes }));
        !self.is_exceeded
    }
}

/// What was read last, which says what the next call is for.
#[derive(Clone, Copy)]
enum Last {
    Other,
    Int32(i32),
    /// A boolean is read in the same way. As a part of the next varint, it can only make that larger.
    PartOfVarint {
        value: u64,
        bits: u32,
    },
    Varint(u32),
}

/// A place to read from again.
#[derive(Clone, Copy)]
pub struct Mark<'a> {
    rest: &'a [u8],
    elements: usize,
}

pub struct Bounded<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    // These two change in `remaining`, which takes `&self`.
    last: Cell<Last>,
    tally: RefCell<Tally<'a>>,
    varints: usize,
    strays: Strays,
    /// What each mended copy stands for, by the copy's address.
    originals: BTreeMap<*const u8, Original>,
    too_long_for_strings: usize,
}

struct Original {
    bytes: Bytes,
    /// So that no other copy is given its address.
    _copy: Bytes,
}

impl<'a> Bounded<'a> {
    pub fn new(frame: &'a Bytes, tally: Tally<'a>, strays: Strays) -> Bounded<'a> {
        Bounded {
            frame,
            rest: frame,
            last: Cell::new(Last::Other),
            tally: RefCell::new(tally),
            varints: 0,
            strays,
            originals: BTreeMap::new(),
            too_long_for_strings: 0,
        }
    }

    pub fn mark(&self) -> Mark<'a> {
        Mark { rest: self.rest, elements: self.tally.borrow().elements }
    }

    /// What was decoded after the mark must have been dropped, since its claims are used again.
    pub fn read_from(&mut self, mark: Mark<'a>, strays: Strays) {
        self.rest = mark.rest;
        self.last.set(Last::Other);
        self.tally.get_mut().elements = mark.elements;
        self.varints = 0;
        self.strays = strays;
        self.too_long_for_strings = 0;
    }

    /// Whether a read failed for the number of elements, or for a claim that was not granted.
    pub fn is_exceeded(&self) -> bool {
        self.tally.borrow().is_exceeded || self.varints > MAX_VARINTS
    }

    /// How many of the strings and fields of bytes that it gave out were too long for strings.
    pub fn too_long_for_strings(&self) -> usize {
        self.too_long_for_strings
    }

    /// Undoes the mending of what turned out to be a field of bytes.
    pub fn restore(&self, bytes: &mut Bytes) {
        if let Some(original) = self.originals.get(&bytes.as_ptr()).filter(|_| !bytes.is_empty()) {
            *bytes = original.bytes.clone();
        }
    }

    #[cold]
    fn mend(&mut self, bytes: Bytes) -> Result<Bytes, NotEnoughBytesError> {
        let Cow::Owned(mut text) = String::from_utf8_lossy(&bytes) else { return Ok(bytes) };
        if self.strays == Strays::MendAndCut {
            text.truncate(text.floor_char_boundary(MAX_STRING_BYTES));
        }
        if text.len() > MAX_STRING_BYTES {
            return Ok(bytes);
        }
        if !self.tally.get_mut().add(0, text.capacity() + MENDED_OVERHEAD_BYTES) {
            return Err(NotEnoughBytesError);
        }
        let copy = Bytes::from_owner(Mended { text, _frame: bytes.clone() });
        self.originals.insert(copy.as_ptr(), Original { bytes, _copy: copy.clone() });
        Ok(copy)
    }
}

/// Keeps the frame, and so its charge, for as long as the copy lives.
struct Mended {
    text: String,
    _frame: Bytes,
}

impl AsRef<[u8]> for Mended {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

/// The provided methods would ask what remains, and so be taken for arrays.
macro_rules! numbers {
    ($($method:ident -> $number:ty),*) => {$(
        #[inline]
        fn $method(&mut self) -> Result<$number, TryGetError> {
            self.last.set(Last::Other);
            self.rest.$method()
        }
    )*};
}

impl Buf for Bounded<'_> {
    /// Claims the array whose count was just read. Nothing remains for one that is refused.
    #[inline]
    fn remaining(&self) -> usize {
        let count = match self.last.replace(Last::Other) {
            Last::Int32(count) => usize::try_from(count).unwrap_or(0),
            Last::Varint(count_and_one) => count_and_one.saturating_sub(1) as usize,
            Last::Other | Last::PartOfVarint { .. } => 0,
        };
        let is_granted = self.tally.borrow_mut().add(count.min(self.rest.len()), 0);
        if is_granted { self.rest.len() } else { 0 }
    }

    fn chunk(&self) -> &[u8] {
        self.rest
    }

    fn advance(&mut self, size_bytes: usize) {
        self.rest.advance(size_bytes);
    }

    numbers! {
        try_get_i8 -> i8, try_get_i16 -> i16, try_get_u16 -> u16,
        try_get_u32 -> u32, try_get_i64 -> i64, try_get_f64 -> f64
    }

    #[inline]
    fn try_copy_to_slice(&mut self, into: &mut [u8]) -> Result<(), TryGetError> {
        self.last.set(Last::Other);
        self.rest.try_copy_to_slice(into)
    }

    #[inline]
    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        self.rest.try_get_i32().inspect(|&number| self.last.set(Last::Int32(number)))
    }

    #[inline]
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let byte = self.rest.try_get_u8()?;
        let (value, bits) = match self.last.get() {
            Last::PartOfVarint { value, bits } => {
                (value | u64::from(byte & 0x7f) << bits, bits + 7)
            }
            _ => (u64::from(byte & 0x7f), 7),
        };
        self.varints += usize::from(byte < 0x80);
        self.last.set(match u32::try_from(value) {
            Ok(value) if byte < 0x80 && self.varints <= MAX_VARINTS => Last::Varint(value),
            Ok(_) if byte >= 0x80 && bits < VARINT_BITS => Last::PartOfVarint { value, bits },
            _ => return Err(TryGetError { requested: value as usize, available: self.rest.len() }),
        });
        Ok(byte)
    }
}

impl ByteBuf for Bounded<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.frame.slice_ref(&self.rest[range])
    }

    #[inline]
    fn get_bytes(&mut self, size_bytes: usize) -> Bytes {
        let bytes = self.peek_bytes(0..size_bytes);
        self.advance(size_bytes);
        bytes
    }

    #[inline]
    fn try_get_bytes(&mut self, size_bytes: usize) -> Result<Bytes, NotEnoughBytesError> {
        if size_bytes > self.rest.len() {
            return Err(NotEnoughBytesError);
        }
        let bytes = self.get_bytes(size_bytes);
        match self.last.replace(Last::Other) {
            // The length of a string is one more than its size.
            Last::Varint(stated) if stated as usize == size_bytes => {
                self.tally.get_mut().add(1, 0).then_some(bytes).ok_or(NotEnoughBytesError)
            }
            _ if size_bytes > MAX_STRING_BYTES => {
                self.too_long_for_strings += 1;
                Ok(bytes)
            }
            _ if self.strays == Strays::Keep || bytes.is_ascii() => Ok(bytes),
            _ => self.mend(bytes),
        }
    }
}
