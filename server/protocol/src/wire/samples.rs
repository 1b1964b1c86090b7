//! Seeded random requests for every row of the API table.
//!
//! A sample is written from its shape, so it proves nothing until kafka-protocol has read it. The
//! tests make it do so, and walk what its encoder writes back.

use fastrand::Rng;

use super::apis::{APIS, Api};
use super::request::FLEXIBLE_HEADER_VERSION;
use super::shape::{Field, Kind};

/// Every version of every API.
pub fn versions() -> impl Iterator<Item = (&'static Api, i16)> {
    APIS.iter().flat_map(|api| (api.versions.min..=api.versions.max).map(move |v| (api, v)))
}

pub fn is_flexible(api: &Api, version: i16) -> bool {
    (api.header_version)(version) >= FLEXIBLE_HEADER_VERSION
}

/// A valid frame.
pub fn sample(api: &Api, version: i16, seed: u64) -> Vec<u8> {
    write(api, version, seed, false)
}

/// A frame with some nulls, which is valid only if they all fall on nullable fields.
pub fn sample_with_nulls(api: &Api, version: i16, seed: u64) -> Vec<u8> {
    write(api, version, seed, true)
}

pub fn varint(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn write(api: &Api, version: i16, seed: u64, nulls: bool) -> Vec<u8> {
    let mut writer = Writer { rng: Rng::with_seed(seed), version, flexible: false, nulls };
    let mut out = [(api.key as i16).to_be_bytes(), version.to_be_bytes()].concat();
    writer.value(&mut out, &Kind::Fixed(4));
    writer.value(&mut out, &Kind::String(0));
    writer.flexible = is_flexible(api, version);
    writer.structure(&mut out, &[]);
    writer.structure(&mut out, api.shape);
    out
}

struct Writer {
    rng: Rng,
    version: i16,
    flexible: bool,
    nulls: bool,
}

impl Writer {
    fn value(&mut self, out: &mut Vec<u8>, kind: &Kind) {
        match kind {
            Kind::Fixed(size) => out.extend((0..*size).map(|_| self.rng.u8(..))),
            Kind::String(_) | Kind::Bytes => {
                let width = if matches!(kind, Kind::String(_)) { 2 } else { 4 };
                // Sometimes long enough for a two-byte varint.
                let most = if self.rng.u8(..8) == 0 { 300 } else { 8 };
                let size = self.length(out, width, most);
                out.extend((0..size).map(|_| self.rng.alphanumeric() as u8));
            }
            Kind::Array(element) => {
                for _ in 0..self.length(out, 4, 3) {
                    self.value(out, element);
                }
            }
            Kind::Struct(fields) => self.structure(out, fields),
            Kind::Optional(fields) if self.rng.bool() => {
                out.push(1);
                self.structure(out, fields);
            }
            Kind::Optional(_) => out.push(0xff),
        }
    }

    fn length(&mut self, out: &mut Vec<u8>, width: usize, most: usize) -> usize {
        let length =
            if self.nulls && self.rng.u8(..6) == 0 { -1 } else { self.rng.i32(0..=most as i32) };
        if self.flexible {
            varint(out, (length + 1) as usize);
        } else {
            out.extend(&length.to_be_bytes()[4 - width..]);
        }
        length.max(0) as usize
    }

    fn structure(&mut self, out: &mut Vec<u8>, fields: &[Field]) {
        let version = self.version;
        for field in fields.iter().filter(|field| field.tag.is_none() && field.is_in(version)) {
            self.value(out, &field.kind);
        }
        if !self.flexible {
            return;
        }
        let mut tagged = Vec::new();
        // Junk under the low tags trips the decoder if it knows one that the shape leaves out.
        for tag in (0..6).chain([200]) {
            let mut value = Vec::new();
            match fields.iter().find(|field| field.tag == Some(tag)) {
                Some(field) if field.is_in(version) && self.rng.bool() => {
                    self.value(&mut value, &field.kind);
                }
                None if self.rng.u8(..8) == 0 => value.resize(self.rng.usize(..4), 0x7f),
                _ => continue,
            }
            tagged.push((tag, value));
        }
        varint(out, tagged.len());
        for (tag, value) in tagged {
            varint(out, tag as usize);
            varint(out, value.len());
            out.extend(value);
        }
    }
}
