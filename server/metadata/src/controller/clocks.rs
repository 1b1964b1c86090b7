//! The time of day that most brokers have, so that one whose clock is ahead deletes nothing early.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::image::Image;
use crate::model::NodeId;

/// What each broker's clock read at the controller's time zero, in milliseconds.
#[derive(Default)]
pub struct Clocks(BTreeMap<NodeId, i64>);

impl Clocks {
    /// Takes in a reading. Returns a time that most of the active brokers have reached, if so many have
    /// told theirs.
    pub fn agree(
        &mut self,
        now: Duration,
        image: &Image,
        node: NodeId,
        clock_ms: i64,
    ) -> Option<i64> {
        let now_ms = now.as_millis() as i64;
        self.0.insert(node, clock_ms.saturating_sub(now_ms));
        self.0.retain(|&node, _| image.is_active(node));
        let mut origins = Vec::from_iter(self.0.values().copied());
        origins.sort_unstable_by(|a, b| b.cmp(a));
        let active = image.brokers().filter(|it| image.is_active(it.id)).count();
        // Of three or more, the first to come back is not taken at its word.
        let witnesses = usize::from(image.brokers().count() >= 3);
        origins.get(witnesses.max(active / 2)).map(|origin| origin.saturating_add(now_ms))
    }
}
