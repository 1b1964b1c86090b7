//! Checks a run of batches as it goes by, in pieces of any size and with no copy: the framing and
//! offsets of every batch, and the CRC of some.

use anyhow::{Result, ensure};
use bytes::Buf;

/// A v2 header up to the end of its last offset delta.
const HEAD_BYTES: usize = 27;
const LENGTH_COVERS_FROM: usize = 12;
const CRC_COVERS_FROM: usize = 21;
const MIN_BATCH_BYTES: usize = 61;
const BATCHES_PER_CRC: u64 = 64;

#[derive(Debug, Default)]
pub struct Walk {
    /// After the last whole batch.
    pub next_offset: i64,
    batches: u64,
    head: [u8; HEAD_BYTES],
    head_bytes: usize,
    body: Option<Body>,
}

/// What is left of a batch after its head.
#[derive(Debug)]
struct Body {
    left_bytes: usize,
    end_offset: i64,
    stated_crc: u32,
    crc: Option<u32>,
}

impl Walk {
    /// Forgets any batch that was cut short, and expects the one at `offset`.
    pub fn seek(&mut self, offset: i64) {
        *self = Self { next_offset: offset, batches: self.batches, ..Self::default() };
    }

    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let wanted = self.body.as_ref().map_or(HEAD_BYTES - self.head_bytes, |b| b.left_bytes);
            let piece;
            (piece, bytes) = bytes.split_at(wanted.min(bytes.len()));
            let Some(body) = &mut self.body else {
                self.head[self.head_bytes..][..piece.len()].copy_from_slice(piece);
                self.head_bytes += piece.len();
                if self.head_bytes == HEAD_BYTES {
                    self.body = Some(self.open()?);
                }
                continue;
            };
            body.crc = body.crc.map(|crc| crc32c::crc32c_append(crc, piece));
            body.left_bytes -= piece.len();
            if body.left_bytes == 0 {
                let is_sound = body.crc.is_none_or(|crc| crc == body.stated_crc);
                ensure!(is_sound, "the batch at offset {} has a bad CRC", self.next_offset);
                (self.next_offset, self.batches) = (body.end_offset, self.batches + 1);
                (self.head_bytes, self.body) = (0, None);
            }
        }
        Ok(())
    }

    fn open(&self) -> Result<Body> {
        let (mut head, expected) = (&self.head[..], self.next_offset);
        let (base_offset, length, _epoch) = (head.get_i64(), head.get_u32(), head.get_i32());
        let (magic, stated_crc, _attributes) = (head.get_i8(), head.get_u32(), head.get_i16());
        let size_bytes = LENGTH_COVERS_FROM + length as usize;
        ensure!(base_offset == expected, "the batch at offset {expected} says {base_offset}");
        ensure!(
            magic == 2 && size_bytes >= MIN_BATCH_BYTES,
            "no batch starts at offset {expected}"
        );
        let is_sampled = self.batches.is_multiple_of(BATCHES_PER_CRC);
        Ok(Body {
            left_bytes: size_bytes - HEAD_BYTES,
            end_offset: base_offset + i64::from(head.get_u32()) + 1,
            stated_crc,
            crc: is_sampled.then(|| crc32c::crc32c(&self.head[CRC_COVERS_FROM..])),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::payload::{Form, Payload};
    use super::super::prebuilt::Template;
    use super::*;

    /// Batches of four records at these offsets.
    fn log(offsets: &[i64]) -> Vec<u8> {
        let template = Template::new(&Payload::new(Form::Plain, 100, 400), 0, 7, 0).unwrap();
        offsets.iter().flat_map(|at| [&at.to_be_bytes(), &template.bytes()[8..]].concat()).collect()
    }

    #[test]
    fn pieces_of_any_size_reach_the_end_of_the_last_whole_batch() {
        let log = log(&[0, 4, 8]);
        for size in 1..log.len() {
            let mut walk = Walk::default();
            log[..log.len() - 1].chunks(size).for_each(|piece| walk.feed(piece).unwrap());
            assert_eq!(walk.next_offset, 8);
            walk.seek(8);
            walk.feed(&log[log.len() / 3 * 2..]).unwrap();
            assert_eq!(walk.next_offset, 12);
        }
    }

    #[test]
    fn gap_and_damage_are_caught() {
        let complaint = |log: &[u8]| Walk::default().feed(log).unwrap_err().to_string();
        assert_eq!(complaint(&log(&[0, 8])), "the batch at offset 4 says 8");
        assert_eq!(complaint(&[0; 100]), "no batch starts at offset 0");
        let mut damaged = log(&[0]);
        damaged[200] ^= 1;
        assert_eq!(complaint(&damaged), "the batch at offset 0 has a bad CRC");
    }
}
