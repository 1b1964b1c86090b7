//! The fields that Kafka's records and consumer subscriptions are made of, and the records' batches.

use bytes::{BufMut, Bytes};
use tailrace_engine::{BatchBuilder, BatchError};
use uuid::Uuid;

use crate::machine::Context;

pub type Text = std::sync::Arc<str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

/// The longest string that a record can hold.
pub const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// No record needs more than this beside its key and its value.
const FRAMING_BYTES: usize = 32;

/// No structure of a record has another tagged field that is read or written.
pub const TAG: usize = 0;
pub const NO_TAGS: u8 = 0;

/// Copies what it reads, so that nothing keeps the input alive.
pub struct Reader<'a> {
    rest: &'a [u8],
    /// Whether lengths are varints and structures end in tagged fields.
    pub is_flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Reader<'a> {
        Reader { rest: bytes, is_flexible: false }
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.rest.split_off(..count).ok_or(Malformed("it ends inside a field"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.take(N)?.try_into().map_err(|_| Malformed("it ends inside a field"))
    }

    pub fn i8(&mut self) -> Result<i8, Malformed> {
        self.array().map(i8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Result<i16, Malformed> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, Malformed> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, Malformed> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn uuid(&mut self) -> Result<Uuid, Malformed> {
        self.array().map(Uuid::from_bytes)
    }

    pub fn varint(&mut self) -> Result<usize, Malformed> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let [byte] = self.array()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Malformed("a varint does not end"))
    }

    /// The length of an array or of bytes.
    pub fn length(&mut self) -> Result<usize, Malformed> {
        self.nullable_length()?.ok_or(Malformed("a length is negative"))
    }

    pub fn nullable_length(&mut self) -> Result<Option<usize>, Malformed> {
        Ok(match self.is_flexible {
            true => self.varint()?.checked_sub(1),
            false => usize::try_from(self.i32()?).ok(),
        })
    }

    pub fn bytes(&mut self) -> Result<Bytes, Malformed> {
        let length = self.length()?;
        self.take(length).map(Bytes::copy_from_slice)
    }

    /// Passes bytes that may be null, and says how many there were.
    pub fn skip_bytes(&mut self) -> Result<usize, Malformed> {
        let length = self.nullable_length()?.unwrap_or(0);
        self.take(length).map(<[u8]>::len)
    }

    /// Nothing is reserved on the word of its length.
    pub fn list<T, All: FromIterator<T>>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<T, Malformed>,
    ) -> Result<All, Malformed> {
        (0..self.length()?).map(|_| read(self)).collect()
    }

    pub fn nullable_text(&mut self) -> Result<Option<Text>, Malformed> {
        let length = match self.is_flexible {
            true => self.varint()?.checked_sub(1),
            false => usize::try_from(self.i16()?).ok(),
        };
        let Some(length) = length else { return Ok(None) };
        match str::from_utf8(self.take(length)?) {
            Ok(text) if length <= MAX_TEXT_BYTES => Ok(Some(text.into())),
            _ => Err(Malformed("a string is too long, or not UTF-8")),
        }
    }

    pub fn text(&mut self) -> Result<Text, Malformed> {
        self.nullable_text()?.ok_or(Malformed("a string is null"))
    }

    /// Passes the tagged fields that end a structure.
    pub fn skip_tags(&mut self) -> Result<(), Malformed> {
        self.tags(|_, _| Ok(()))
    }

    /// Shows each of them to `read`.
    pub fn tags(
        &mut self,
        mut read: impl FnMut(usize, Reader<'a>) -> Result<(), Malformed>,
    ) -> Result<(), Malformed> {
        for _ in 0..if self.is_flexible { self.varint()? } else { 0 } {
            let (tag, length) = (self.varint()?, self.varint()?);
            read(tag, Reader::new(self.take(length)?))?;
        }
        Ok(())
    }
}

/// Reads on in a value that must start with this `version`, which is flexible.
pub fn open_flexible(value: &[u8], version: i16) -> Result<Reader<'_>, Malformed> {
    let mut reader = Reader { rest: value, is_flexible: true };
    if reader.i16()? == version {
        Ok(reader)
    } else {
        Err(Malformed("its value has an unknown version"))
    }
}

pub fn put_varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}

/// Longer strings never get this far: requests and records that hold one are refused.
pub fn put_text(out: &mut Vec<u8>, text: &str) {
    let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

pub fn put_nullable_text(out: &mut Vec<u8>, text: Option<&str>) {
    match text {
        Some(text) => put_text(out, text),
        None => out.put_i16(-1),
    }
}

/// A string or bytes, as flexible versions have them.
pub fn put_compact(out: &mut Vec<u8>, bytes: Option<impl AsRef<[u8]>>) {
    let bytes = bytes.as_ref().map(AsRef::as_ref);
    put_varint(out, bytes.map_or(0, |it| it.len() + 1));
    out.put_slice(bytes.unwrap_or_default());
}

/// An array, as flexible versions have it.
pub fn put_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    mut put: impl FnMut(&mut Vec<u8>, T),
) {
    let items = items.into_iter();
    put_varint(out, items.len() + 1);
    items.for_each(|item| put(out, item));
}

/// Ends a structure with its one tagged field.
pub fn put_tag(out: &mut Vec<u8>, put: impl FnOnce(&mut Vec<u8>)) {
    let mut field = Vec::new();
    put(&mut field);
    [1, TAG, field.len()].into_iter().for_each(|number| put_varint(out, number));
    out.put_slice(&field);
}

pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.put_i32(bytes.len() as i32);
    out.put_slice(bytes);
}

/// The topics in a consumer's metadata. Every version of it starts with them.
pub fn subscribed_topics(metadata: &[u8]) -> Result<Vec<Text>, Malformed> {
    let mut reader = Reader::new(metadata);
    let _version = reader.i16()?;
    (0..reader.length()?).map(|_| reader.text()).collect()
}

/// Puts keys and values, in order, in as few batches as hold them.
pub(crate) fn pack(
    records: impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)>,
    Context { wall_ms, max_write_bytes, .. }: Context,
) -> Vec<Result<Bytes, BatchError>> {
    let (mut batches, mut batch, mut used_bytes) = (Vec::new(), BatchBuilder::new(), 0);
    for (key, value) in records {
        let size_bytes = FRAMING_BYTES + key.len() + value.as_ref().map_or(0, Vec::len);
        if used_bytes > 0 && used_bytes + size_bytes > max_write_bytes {
            batches.push(std::mem::take(&mut batch).build());
            used_bytes = 0;
        }
        batch.push(wall_ms, Some(&key), value.as_deref());
        used_bytes += size_bytes;
    }
    batches.extend((used_bytes > 0).then(|| batch.build()));
    batches
}
