//! Where each leader epoch starts, and Kafka's `leader-epoch-checkpoint` text for it.

use std::fmt::Write;

use crate::types::{LeaderEpoch, Offset};

/// Epochs and start offsets both rise strictly.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    /// The last epoch to have begun.
    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    /// Notes that `epoch` is in force at `offset`. An earlier epoch that wrote nothing is forgotten.
    pub fn assign(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if epoch.0 >= 0 && self.latest() != Some(epoch) {
            while self.0.pop_if(|last| last.1 >= offset).is_some() {}
            if self.latest().is_none_or(|latest| latest < epoch) {
                self.0.push((epoch, offset));
            }
            debug_assert!(self.rise());
        }
    }

    fn rise(&self) -> bool {
        self.0.is_sorted_by(|a, b| a.0 < b.0 && a.1 < b.1)
    }

    /// Forgets the epochs that start at or after `offset`.
    pub fn truncate_from(&mut self, offset: Offset) {
        self.0.retain(|&(_, start)| start < offset);
    }

    /// Forgets all that lies before `offset`.
    pub fn truncate_before(&mut self, offset: Offset) {
        if let Some(first) = self.0.partition_point(|&(_, start)| start <= offset).checked_sub(1) {
            self.0.drain(..first);
            self.0[0].1 = offset;
            debug_assert!(self.rise());
        }
    }

    /// The epoch that wrote `offset`.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let after = self.0.partition_point(|&(_, start)| start <= offset);
        Some(self.0[after.checked_sub(1)?].0)
    }

    /// The latest epoch up to `epoch`, and where it ends. `None` for an epoch that has not begun.
    pub fn end_of(&self, epoch: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        if self.latest() == Some(epoch) {
            return Some((epoch, log_end));
        }
        let after = self.0.partition_point(|&(known, _)| known <= epoch);
        let &(_, end) = self.0.get(after).filter(|_| epoch.0 >= 0)?;
        Some((after.checked_sub(1).map_or(epoch, |floor| self.0[floor].0), end))
    }

    /// As the checkpoint file has it.
    pub fn encode(&self) -> String {
        assert!(self.rise(), "epochs and their start offsets both rise");
        self.0.iter().fold(format!("0\n{}\n", self.0.len()), |mut text, (epoch, start)| {
            let _ = writeln!(text, "{epoch} {start}");
            text
        })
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
