//! Where each leader epoch starts, and Kafka's `leader-epoch-checkpoint` text for it.

use std::fmt::Write;
use std::ops::Range;

use crate::batch::BatchHeader;
use crate::types::{LeaderEpoch, Offset};

/// Epochs and start offsets both rise strictly.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Epochs {
    starts: Vec<(LeaderEpoch, Offset)>,
    /// From here on every batch was seen to have the epoch that `starts` gives it. No checksum covers a
    /// batch's epoch, so this is its only witness. The text does not hold it.
    pub(crate) exact_from: Offset,
}

impl Epochs {
    /// The last epoch to have begun.
    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.starts.last().map(|&(epoch, _)| epoch)
    }

    /// Notes that `epoch` is in force at `offset`. An earlier epoch that wrote nothing is forgotten.
    pub fn assign(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if epoch.0 >= 0 && self.latest() != Some(epoch) {
            while self.starts.pop_if(|last| last.1 >= offset).is_some() {}
            if self.latest().is_none_or(|latest| latest < epoch) {
                self.starts.push((epoch, offset));
            }
            debug_assert!(self.rise());
        }
    }

    /// Notes the epoch of the log's next batch.
    pub(crate) fn note_batch(&mut self, header: &BatchHeader) {
        self.assign(header.leader_epoch(), header.base_offset());
        if self.latest() != Some(header.leader_epoch()) {
            self.exact_from = header.last_offset().next();
        }
    }

    /// Whether a stored batch can have the epoch that it shows. One from before Kafka had epochs has -1.
    pub(crate) fn admit(&self, header: &BatchHeader) -> bool {
        let (epoch, last) = (header.leader_epoch(), header.last_offset());
        match self.at(last).filter(|_| last >= self.exact_from) {
            Some(known) => epoch == known,
            None => self.latest().is_none_or(|latest| (-1..=latest.0).contains(&epoch.0)),
        }
    }

    /// As many as [`Epochs::admit`] needs for the batches in `offsets`.
    pub(crate) fn covering(&self, offsets: Range<Offset>) -> Epochs {
        let first = self.starts.partition_point(|it| it.1 <= offsets.start).saturating_sub(1);
        let end = self.starts.partition_point(|it| it.1 < offsets.end).max(first);
        let starts = self.starts[first..end].iter().chain(self.starts[end..].last());
        Epochs { starts: starts.copied().collect(), exact_from: self.exact_from }
    }

    fn rise(&self) -> bool {
        self.starts.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1)
    }

    /// Forgets the epochs that start at or after `offset`.
    pub fn truncate_from(&mut self, offset: Offset) {
        self.starts.retain(|&(_, start)| start < offset);
        self.exact_from = self.exact_from.min(offset);
    }

    /// Forgets all that lies before `offset`.
    pub fn truncate_before(&mut self, offset: Offset) {
        if let Some(first) =
            self.starts.partition_point(|&(_, start)| start <= offset).checked_sub(1)
        {
            self.starts.drain(..first);
            self.starts[0].1 = offset;
            debug_assert!(self.rise());
        }
    }

    /// The epoch that wrote `offset`.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let after = self.starts.partition_point(|&(_, start)| start <= offset);
        Some(self.starts[after.checked_sub(1)?].0)
    }

    /// The latest epoch up to `epoch`, and where it ends. `None` for an epoch that has not begun.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        if self.latest() == Some(epoch) {
            return Some((epoch, log_end));
        }
        let after = self.starts.partition_point(|&(known, _)| known <= epoch);
        let &(_, end) = self.starts.get(after).filter(|_| epoch.0 >= 0)?;
        Some((after.checked_sub(1).map_or(epoch, |floor| self.starts[floor].0), end))
    }

    /// As the checkpoint file has it.
    pub fn encode(&self) -> String {
        assert!(self.rise(), "epochs and their start offsets both rise");
        self.starts.iter().fold(
            format!("0\n{}\n", self.starts.len()),
            |mut text, (epoch, start)| {
                let _ = writeln!(text, "{epoch} {start}");
                text
            },
        )
    }

    /// `None` if the text is damaged.
    pub fn decode(bytes: &[u8]) -> Option<Epochs> {
        let mut lines = str::from_utf8(bytes).ok()?.lines();
        let count: usize =
            lines.next().filter(|&version| version == "0").and(lines.next())?.parse().ok()?;
        let mut epochs = Epochs::default();
        for _ in 0..count {
            let (epoch, start) = lines.next()?.split_once(' ')?;
            epochs.assign(LeaderEpoch(epoch.parse().ok()?), Offset(start.parse().ok()?));
        }
        lines.next().is_none().then_some(epochs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epoch_ends_where_the_next_starts() {
        let epochs = Epochs::decode(b"0\n4\n1 0\n2 10\n3 10\n5 20\n").unwrap();
        assert_eq!(epochs.encode(), "0\n3\n1 0\n3 10\n5 20\n");
        let end_of = |epoch| epochs.end_of(LeaderEpoch(epoch), Offset(25)).map(|(e, o)| (e.0, o.0));
        let expected = [
            None,
            Some((0, 0)),
            Some((1, 10)),
            Some((1, 10)),
            Some((3, 20)),
            Some((3, 20)),
            Some((5, 25)),
            None,
        ];
        assert_eq!([-1, 0, 1, 2, 3, 4, 5, 6].map(end_of), expected);
        assert_eq!([9, 10].map(|at| epochs.at(Offset(at)).unwrap().0), [1, 3]);
    }
}
