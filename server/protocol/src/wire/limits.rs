//! The most that one request may hold.

/// Array elements and unknown tagged fields, at all depths together.
///
/// An element of a few bytes decodes to a struct of a hundred or more, so the frame's size alone
/// does not bound the memory.
pub const MAX_ELEMENTS: usize = 262_144;

/// More than that many elements have. A known tagged field takes no memory and may be repeated, so
/// nothing else bounds the time that those take.
pub const MAX_VARINTS: usize = 8 * MAX_ELEMENTS;

/// What every version of the protocol, and every stored record, can carry.
pub const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// Twice the longest legal name. A name is looked up for each partition under it, so it must be short.
pub const MAX_TOPIC_NAME_BYTES: usize = 512;
