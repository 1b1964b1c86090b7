//! How far each group's committed offsets are behind the ends of the logs.

use super::book::Ledger;
use crate::group::model::Text;
use crate::partition::LogEnds;

/// About how many offsets one call looks at, so that requests get their turns in between.
const OFFSETS_PER_CALL: usize = 8192;

/// What a group has yet to read of the partitions of a topic that it has offsets for.
#[derive(Debug)]
pub struct Lag {
    pub group: Text,
    pub topic: Text,
    pub records: u64,
}

impl Ledger {
    /// Takes some groups off the end of `ids`, and returns their lags.
    pub fn lags(&self, ids: &mut Vec<Text>, ends: &LogEnds) -> Vec<Lag> {
        let (mut lags, mut seen) = (Vec::new(), 0);
        while seen < OFFSETS_PER_CALL
            && let Some(group) = ids.pop()
        {
            seen += 1;
            let Some(entry) = self.entries.get(&group) else { continue };
            for (topic, partitions) in entry.offsets.by_topic() {
                seen += partitions.len();
                let Some(ends) = ends.get(&**topic) else { continue };
                let behind = partitions.iter().filter_map(|(&index, committed)| {
                    let end = (*ends.get(usize::try_from(index).ok()?)?)?;
                    // A negative offset is a client's way to say that it has none.
                    (committed.offset >= 0).then(|| (end.0 - committed.offset).max(0) as u64)
                });
                if let Some(records) = behind.reduce(u64::saturating_add) {
                    lags.push(Lag { group: group.clone(), topic: topic.clone(), records });
                }
            }
        }
        lags
    }
}
