//! Fetching from followers (KIP-392): where a consumer that names its rack is sent, and what a follower
//! may tell it.

use kafka_protocol::ResponseError::NotLeaderOrFollower;
use tailrace_engine::LeaderEpoch;
use tailrace_metadata::{FeatureLevel, NodeId, PartitionMeta};

use crate::catalog::{Catalog, TopicEntry};
use crate::fetch::{Answer, Fetched, Handling, Item, Wanted};
use crate::replication::Replication;

/// A longer name counts as none.
const MAX_RACK_BYTES: usize = 1024;

/// A consumer that has named its rack.
pub struct RackReader<'a> {
    rack: String,
    listener: &'a str,
    catalog: &'a Catalog,
    replication: &'a Replication,
}

/// Whether this broker sends consumers to followers. One of an older release would send them back.
fn selects(catalog: &Catalog) -> bool {
    catalog.settings.broker().replication.is_rack_aware
        && catalog.image.feature_level() >= FeatureLevel::HEALING
}

fn rack_of(catalog: &Catalog, node: NodeId) -> Option<&str> {
    catalog.image.broker(node)?.rack.as_deref()
}

fn this_node(catalog: &Catalog) -> NodeId {
    NodeId(catalog.settings.broker().node_id)
}

/// Whether this broker may send consumers to `follower`.
pub fn serves_consumers(catalog: &Catalog, follower: NodeId) -> bool {
    selects(catalog)
        && rack_of(catalog, follower)
            .is_some_and(|it| Some(it) != rack_of(catalog, this_node(catalog)))
}

impl<'a> RackReader<'a> {
    /// `None` if `rack` is empty.
    pub fn new(
        rack: &str,
        listener: &'a str,
        (catalog, replication): (&'a Catalog, &'a Replication),
    ) -> Option<RackReader<'a>> {
        // A copy, or it would pin the request through the wait.
        let is_named = (1..=MAX_RACK_BYTES).contains(&rack.len());
        is_named.then(|| RackReader { rack: rack.to_owned(), listener, catalog, replication })
    }

    /// A follower serves whatever its own selector is, since it is the leader's that sent the reader.
    pub fn item(
        &self,
        topic: &TopicEntry,
        (index, believed): (i32, Option<LeaderEpoch>),
        wanted: Wanted,
    ) -> Item {
        let partition = topic.meta.partition(index);
        match (topic.place(index, believed), topic.replica(index)) {
            (Ok(place), _) => {
                let nearer = partition.and_then(|it| self.nearer(it));
                Ok((
                    place,
                    Wanted { handling: nearer.map_or(Handling::Plain, Handling::Nearer), ..wanted },
                ))
            }
            (Err(NotLeaderOrFollower), Some(place)) => Ok((place, wanted)),
            (Err(code), _) => Err(code),
        }
    }

    /// The first replica in the reader's rack that is well, unless this broker is in it too.
    fn nearer(&self, partition: &PartitionMeta) -> Option<NodeId> {
        let (catalog, image) = (self.catalog, &self.catalog.image);
        let is_in_rack = |node| rack_of(catalog, node) == Some(self.rack.as_str());
        if !selects(catalog) || is_in_rack(this_node(catalog)) {
            return None;
        }
        let is_reached = |node| {
            let mut endpoints = image.broker(node).into_iter().flat_map(|it| &it.endpoints);
            self.replication.is_fetching(node)
                && image.is_active(node)
                && endpoints.any(|it| it.listener == self.listener)
        };
        let mut replicas = partition.replicas.iter().copied();
        replicas
            .find(|&node| is_in_rack(node) && partition.is_fit_to_serve(node) && is_reached(node))
    }

    /// Sends the reader to the leader for whatever a follower cannot serve, so that no follower's error
    /// moves its position.
    pub fn defer_to_leaders(&self, items: &[Item], answers: &mut [Answer]) {
        for (item, answer) in items.iter().zip(answers) {
            if matches!(answer, Err(_) | Ok(Fetched::Mismatch(..)))
                && let Ok((place, _)) = item
                && let Some(partition) = self.catalog.image.partition(place.key)
                && partition.leader != Some(this_node(self.catalog))
            {
                *answer = partition.leader.map(Fetched::Back).ok_or(NotLeaderOrFollower);
            }
        }
    }
}
