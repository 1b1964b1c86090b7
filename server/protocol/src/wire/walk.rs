//! Checks a frame against a shape, without allocating.
//!
//! kafka-protocol reserves memory for whatever count it reads. After a walk succeeds, every count
//! that it will read is backed by that many elements, and their total is at most [`MAX_ELEMENTS`].
//! What cannot make it allocate (a null where none may be) is left for it to refuse.

use std::ops::Range;

use super::error::MAX_ELEMENTS;
use super::shape::{Field, Kind};

/// The API key, version and correlation id.
const HEADER_PREFIX_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Truncated,
    BadLength,
    TooManyElements,
}

/// What is wrong, and the innermost field that it is wrong in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub flaw: Flaw,
    pub field: &'static str,
}

/// What a walk has measured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub client_id: Range<usize>,
    pub header_bytes: usize,
    /// Of the header and the body.
    pub size_bytes: usize,
    pub elements: usize,
}

/// Where a string is.
pub struct Text {
    pub length_at: usize,
    pub bytes: Range<usize>,
    pub max_bytes: usize,
}

/// Walks a request's header and body.
pub fn walk(frame: &[u8], body: &[Field], version: i16, flexible: bool) -> Result<Extent, Fault> {
    let mut walker = Walker::new(frame, version, flexible);
    let client_id = walker.header().map_err(within("the header"))?;
    let header_bytes = walker.position();
    walker.structure(body)?;
    let elements = MAX_ELEMENTS - walker.elements_left;
    Ok(Extent { client_id, header_bytes, size_bytes: walker.position(), elements })
}

/// The strings that are not UTF-8, in a body that has been walked. Those in tagged fields are left out.
pub fn strays(body: &[u8], shape: &[Field], version: i16, flexible: bool) -> Vec<Text> {
    let mut walker = Walker { strays: Some(Vec::new()), ..Walker::new(body, version, flexible) };
    walker.structure(shape).ok().and(walker.strays).unwrap_or_default()
}

fn within(field: &'static str) -> impl Fn(Flaw) -> Fault {
    move |flaw| Fault { flaw, field }
}

struct Walker<'a> {
    all: &'a [u8],
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    elements_left: usize,
    /// Set while they are being looked for.
    strays: Option<Vec<Text>>,
}

impl Walker<'_> {
    fn new(all: &[u8], version: i16, flexible: bool) -> Walker<'_> {
        Walker { all, rest: all, version, flexible, elements_left: MAX_ELEMENTS, strays: None }
    }

    fn position(&self) -> usize {
        self.all.len() - self.rest.len()
    }

    /// Returns where the client id is.
    fn header(&mut self) -> Result<Range<usize>, Flaw> {
        self.skip(HEADER_PREFIX_BYTES)?;
        // The client id keeps its two-byte length in flexible versions.
        let client_id_bytes = nullable(i16::from_be_bytes(self.take()?).into())?;
        let client_id = self.position()..self.position() + client_id_bytes;
        self.skip(client_id_bytes)?;
        self.structure(&[]).map(|()| client_id).map_err(|fault| fault.flaw)
    }

    fn string(&mut self, max_bytes: usize) -> Result<(), Flaw> {
        let length_at = self.position();
        let size_bytes = self.short_length()?;
        if size_bytes > max_bytes {
            return Err(Flaw::BadLength);
        }
        let bytes = self.position()..self.position() + size_bytes;
        self.skip(size_bytes)?;
        if let Some(strays) = &mut self.strays
            && str::from_utf8(&self.all[bytes.clone()]).is_err()
        {
            strays.push(Text { length_at, bytes, max_bytes });
        }
        Ok(())
    }

    /// Recurses only as deep as the shape does, whatever the frame holds.
    fn structure(&mut self, fields: &[Field]) -> Result<(), Fault> {
        for field in fields {
            if field.tag.is_none() && field.is_in(self.version) {
                self.value(&field.kind, field.name)?;
            }
        }
        if self.flexible { self.tagged_fields(fields) } else { Ok(()) }
    }

    #[inline]
    fn value(&mut self, kind: &Kind, name: &'static str) -> Result<(), Fault> {
        let size_bytes = match kind {
            Kind::Fixed(size_bytes) => Ok(*size_bytes),
            Kind::String(max_bytes) => return self.string(*max_bytes).map_err(within(name)),
            Kind::Bytes => self.length(),
            Kind::Array(element) => return self.array(element, name),
            Kind::Struct(fields) => return self.structure(fields),
            Kind::Optional(fields) => match self.take() {
                Ok([1]) => return self.structure(fields),
                absent => absent.map(|_| 0),
            },
        };
        size_bytes.and_then(|size_bytes| self.skip(size_bytes)).map_err(within(name))
    }

    fn array(&mut self, element: &Kind, name: &'static str) -> Result<(), Fault> {
        let count = self.length().and_then(|count| self.charge(count)).map_err(within(name))?;
        (0..count).try_for_each(|_| self.value(element, name))
    }

    fn tagged_fields(&mut self, fields: &[Field]) -> Result<(), Fault> {
        let here = within("tagged fields");
        let count = self.varint().and_then(|count| self.charge(count as usize)).map_err(&here)?;
        for _ in 0..count {
            let tag = self.varint().map_err(&here)?;
            let size_bytes = self.varint().map_err(&here)? as usize;
            match fields.iter().find(|field| field.tag == Some(tag) && field.is_in(self.version)) {
                None => self.skip(size_bytes).map_err(&here)?,
                Some(field) => {
                    // The decoder ignores the stated size of a tag that it knows. If the two
                    // disagreed, it would go on to read counts from bytes that were never checked.
                    let (before, strays) = (self.rest.len(), self.strays.take());
                    self.value(&field.kind, field.name)?;
                    self.strays = strays;
                    if before - self.rest.len() != size_bytes {
                        return Err(Fault { flaw: Flaw::BadLength, field: field.name });
                    }
                }
            }
        }
        Ok(())
    }

    fn charge(&mut self, count: usize) -> Result<usize, Flaw> {
        if count > self.rest.len() {
            return Err(Flaw::Truncated);
        }
        self.elements_left = self.elements_left.checked_sub(count).ok_or(Flaw::TooManyElements)?;
        Ok(count)
    }

    /// The length of a string. Null counts as empty.
    fn short_length(&mut self) -> Result<usize, Flaw> {
        if self.flexible {
            self.length()
        } else {
            nullable(i16::from_be_bytes(self.take()?).into())
        }
    }

    /// The length of bytes or of an array. Null counts as empty.
    fn length(&mut self) -> Result<usize, Flaw> {
        if self.flexible {
            Ok(self.varint()?.saturating_sub(1) as usize)
        } else {
            nullable(i32::from_be_bytes(self.take()?))
        }
    }

    fn varint(&mut self) -> Result<u32, Flaw> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.take()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| Flaw::BadLength);
            }
        }
        Err(Flaw::BadLength)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Flaw::Truncated)?;
        self.rest = rest;
        Ok(*bytes)
    }

    fn skip(&mut self, size_bytes: usize) -> Result<(), Flaw> {
        self.rest = self.rest.get(size_bytes..).ok_or(Flaw::Truncated)?;
        Ok(())
    }
}

fn nullable(length: i32) -> Result<usize, Flaw> {
    if length == -1 { Ok(0) } else { usize::try_from(length).map_err(|_| Flaw::BadLength) }
}
