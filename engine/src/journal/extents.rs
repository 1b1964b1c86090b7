//! The journal's file as equal extents, which are filled one at a time and freed oldest first.
//!
//! A reader finds frames by their sequence numbers, so a new extent can join the circle anywhere.

use std::collections::VecDeque;

use crate::format::journal::layout::FRAMES_START;

/// An extent has room for this many of the largest frames.
const FRAMES_EACH: u64 = 2;

pub struct Extents {
    frame_bytes: u64,
    /// By position.
    free: VecDeque<u64>,
    /// Oldest first: the position, and the sequence number of the last frame.
    used: VecDeque<(u64, u64)>,
    /// What is unused of the last of those.
    left_bytes: u64,
}

impl Extents {
    /// None yet.
    pub fn new(frame_bytes: u64) -> Extents {
        Extents { frame_bytes, free: VecDeque::new(), used: VecDeque::new(), left_bytes: 0 }
    }

    pub fn each_bytes(&self) -> u64 {
        FRAMES_EACH * self.frame_bytes
    }

    pub fn count(&self) -> u64 {
        (self.free.len() + self.used.len()) as u64
    }

    /// Where the last one in the file ends.
    pub fn end(&self) -> u64 {
        FRAMES_START + self.count() * self.each_bytes()
    }

    pub fn used_bytes(&self) -> u64 {
        self.used.len() as u64 * self.each_bytes() - self.left_bytes
    }

    pub fn free_bytes(&self) -> u64 {
        self.free.len() as u64 * self.each_bytes() + self.left_bytes
    }

    /// How many more frames are sure to fit.
    pub fn free_frames(&self) -> u64 {
        self.free_bytes() / self.frame_bytes
    }

    /// Takes in `count` more at the end of the file.
    pub fn add(&mut self, count: u64) {
        (0..count).for_each(|_| self.free.push_back(self.end()));
    }

    /// Where the next frame goes.
    pub fn place(&mut self, sequence: u64, size_bytes: u64) -> u64 {
        assert!(size_bytes <= self.frame_bytes, "no frame is larger than its buffer");
        let each_bytes = self.each_bytes();
        if self.left_bytes < size_bytes {
            let next = self.free.pop_front().expect("entries are taken only while a frame fits");
            self.used.push_back((next, sequence));
            self.left_bytes = each_bytes;
        }
        let (start, last) = self.used.back_mut().expect("an extent is being filled");
        assert!(*last <= sequence, "frames are placed in order");
        *last = sequence;
        self.left_bytes -= size_bytes;
        *start + each_bytes - self.left_bytes - size_bytes
    }

    /// Frees those that hold only frames before `sequence`.
    pub fn free_before(&mut self, sequence: u64) {
        while let Some((position, _)) = self.used.pop_front_if(|(_, last)| *last < sequence) {
            self.free.push_back(position);
        }
        if self.used.is_empty() {
            self.left_bytes = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_that_count_never_overlap_and_a_promised_one_always_fits() {
        let (mut extents, mut rng) = (Extents::new(8), fastrand::Rng::with_seed(1));
        let (mut live, mut laps) = (VecDeque::<(u64, std::ops::Range<u64>)>::new(), 0);
        for sequence in 0..10_000 {
            if extents.count() < 6 && rng.u8(..50) == 0 {
                extents.add(1);
            }
            if rng.u8(..10) == 0 {
                let first = sequence - rng.u64(..=sequence.min(8));
                extents.free_before(first);
                live.retain(|(it, _)| *it >= first);
            }
            if extents.free_frames() > 0 {
                let size_bytes = rng.u64(1..=8);
                let at = extents.place(sequence, size_bytes);
                assert!(at >= FRAMES_START && at + size_bytes <= extents.end());
                assert!(live.iter().all(|(_, it)| it.end <= at || at + size_bytes <= it.start));
                live.push_back((sequence, at..at + size_bytes));
                laps += usize::from(at == FRAMES_START);
            }
        }
        assert!(laps > 100);
    }
}
