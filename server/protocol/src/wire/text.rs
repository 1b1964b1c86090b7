//! Strings that are not UTF-8, which C clients send when their settings are in another encoding.
//!
//! Java reads each stray sequence as U+FFFD, so Kafka serves such requests. kafka-protocol refuses them.

use std::borrow::Cow;

use bytes::{BufMut, Bytes};

use super::shape::Field;
use super::walk::{Text, strays};

/// `None` if it is UTF-8 already. It is cut to what every version of the protocol can carry.
pub fn mend(bytes: &[u8]) -> Option<String> {
    let Cow::Owned(mut text) = String::from_utf8_lossy(bytes) else { return None };
    text.truncate(text.floor_char_boundary(i16::MAX as usize));
    Some(text)
}

/// A copy of a walked body with its strings mended. `None` if none needs it, or one would outgrow its limit.
pub fn mend_body(body: Bytes, shape: &[Field], version: i16, flexible: bool) -> Option<Bytes> {
    let strays = Some(strays(&body, shape, version, flexible)).filter(|it| !it.is_empty())?;
    let (mut copy, mut from) = (Vec::with_capacity(body.len()), 0);
    for Text { length_at, bytes, max_bytes } in strays {
        let text = String::from_utf8_lossy(&body[bytes.clone()]);
        if text.len() > max_bytes {
            return None;
        }
        copy.put_slice(&body[std::mem::replace(&mut from, bytes.end)..length_at]);
        if flexible {
            let mut rest = text.len() + 1;
            while rest >= 0x80 {
                copy.put_u8(rest as u8 | 0x80);
                rest >>= 7;
            }
            copy.put_u8(rest as u8);
        } else {
            copy.put_i16(text.len() as i16);
        }
        copy.put_slice(text.as_bytes());
    }
    copy.put_slice(&body[from..]);
    Some(Bytes::from_owner(Mended { copy, _frame: body }))
}

/// Keeps the frame, and so its charge, for as long as the copy lives.
struct Mended {
    copy: Vec<u8>,
    _frame: Bytes,
}

impl AsRef<[u8]> for Mended {
    fn as_ref(&self) -> &[u8] {
        &self.copy
    }
}
