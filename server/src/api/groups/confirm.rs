//! An old offset makes a consumer read records again, so only a coordinator that knows that it has
//! not been replaced may give one. A deposed one that is cut off would never find out by itself.

use std::collections::HashSet;

use kafka_protocol::ResponseError::{self, NotCoordinator};
use tailrace_coordinator::group::OFFSETS_TOPIC;

use crate::api::context::Node;
use crate::catalog::TopicRef;

/// What one request has found out. It asks once for a partition, and not at all after a failure.
pub struct Confirmed<'a> {
    node: &'a Node,
    partitions: HashSet<i32>,
    has_failed: bool,
}

impl<'a> Confirmed<'a> {
    pub fn new(node: &'a Node) -> Confirmed<'a> {
        Confirmed { node, partitions: HashSet::new(), has_failed: false }
    }

    /// After this, a read of the group has every commit that was answered before the request came.
    pub async fn check(&mut self, group: &str) -> Result<(), ResponseError> {
        let index = self.node.groups.partition_of(group)?;
        if self.partitions.contains(&index) {
            return Ok(());
        }
        let catalog = self.node.catalogs.borrow().clone();
        let topic = catalog.topic(&TopicRef::Name(OFFSETS_TOPIC.into())).ok();
        let led = topic.filter(|it| !self.has_failed && it.place(index, None).is_ok());
        if !self.node.leadership.confirm(&catalog, led.ok_or(NotCoordinator)?, index).await {
            self.has_failed = true;
            return Err(NotCoordinator);
        }
        self.partitions.insert(index);
        Ok(())
    }
}
