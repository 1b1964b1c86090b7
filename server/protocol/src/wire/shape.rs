//! The words that describe a message's layout: just enough to find every count and length in it.

/// How a value is laid out. In flexible versions, lengths and counts are varints.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// A number, boolean or id of this many bytes.
    Fixed(usize),
    /// A string of at most this many bytes.
    String(usize),
    Bytes,
    Array(&'static Kind),
    /// Its untagged fields in order and then, in flexible versions, a list of tagged ones.
    Struct(&'static [Field]),
    /// A byte, and then such a struct if the byte is 1.
    Optional(&'static [Field]),
}

pub const BOOL: Kind = Kind::Fixed(1);
pub const INT8: Kind = Kind::Fixed(1);
pub const INT16: Kind = Kind::Fixed(2);
pub const INT32: Kind = Kind::Fixed(4);
pub const INT64: Kind = Kind::Fixed(8);
pub const FLOAT64: Kind = Kind::Fixed(8);
pub const UUID: Kind = Kind::Fixed(16);
pub const STRING: Kind = Kind::String(i16::MAX as usize);
/// Twice the longest legal name. A name is looked up for each partition under it, so it must be short.
pub const TOPIC_NAME: Kind = Kind::String(512);
pub const BYTES: Kind = Kind::Bytes;

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub kind: Kind,
    pub tag: Option<u32>,
    first_version: i16,
    last_version: i16,
}

/// An untagged field that every version has.
pub const fn field(name: &'static str, kind: Kind) -> Field {
    Field { name, kind, tag: None, first_version: 0, last_version: i16::MAX }
}

impl Field {
    pub const fn since(self, first_version: i16) -> Self {
        Self { first_version, ..self }
    }

    /// `last_version` is the last that has the field.
    pub const fn until(self, last_version: i16) -> Self {
        Self { last_version, ..self }
    }

    pub const fn tagged(self, tag: u32) -> Self {
        Self { tag: Some(tag), ..self }
    }

    pub fn is_in(&self, version: i16) -> bool {
        self.first_version <= version && version <= self.last_version
    }
}
