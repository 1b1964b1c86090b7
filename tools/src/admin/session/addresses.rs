//! Where the brokers and the groups' coordinators are, as far as one command has learned.

use std::collections::{BTreeMap, HashMap, HashSet};

use kafka_protocol::messages::{FindCoordinatorResponse, MetadataResponse};

/// A host and a port.
pub type Address = (String, u16);

#[derive(Default)]
pub struct Addresses {
    /// The candidates for a request that any broker can answer. The first is the one in use.
    seeds: Vec<Address>,
    brokers: BTreeMap<i32, Address>,
    /// Addresses that have failed since the last metadata. Their brokers may be back at others.
    doubted: HashSet<Address>,
    coordinators: HashMap<String, i32>,
}

impl Addresses {
    pub fn new(seeds: Vec<Address>) -> Addresses {
        Addresses { seeds, ..Addresses::default() }
    }

    pub fn any(&self) -> &Address {
        &self.seeds[0]
    }

    /// Makes this broker the one for [`Addresses::any`].
    pub fn prefer(&mut self, broker: i32) {
        let place = self.seeds.iter().position(|seed| Some(seed) == self.brokers.get(&broker));
        self.seeds.rotate_left(place.unwrap_or(0));
    }

    pub fn broker(&self, id: i32) -> Option<&Address> {
        self.brokers.get(&id)
    }

    pub fn broker_ids(&self) -> Vec<i32> {
        self.brokers.keys().copied().collect()
    }

    pub fn learn_brokers(&mut self, metadata: &MetadataResponse) {
        let brokers = metadata.brokers.iter();
        self.brokers =
            brokers.map(|it| (it.node_id.0, (it.host.to_string(), it.port as u16))).collect();
        self.doubted.clear();
        for address in self.brokers.values() {
            if !self.seeds.contains(address) {
                self.seeds.push(address.clone());
            }
        }
    }

    pub fn coordinator(&self, group: &str) -> Option<i32> {
        self.coordinators.get(group).copied()
    }

    pub fn learn_coordinator(&mut self, group: &str, found: &FindCoordinatorResponse) {
        self.brokers.insert(found.node_id.0, (found.host.to_string(), found.port as u16));
        self.coordinators.insert(group.to_owned(), found.node_id.0);
    }

    pub fn forget_coordinators(&mut self) {
        self.coordinators.clear();
    }

    /// After a failure. If it was the seed in use, the next one takes its place.
    pub fn doubt(&mut self, address: Address) {
        if self.seeds[0] == address {
            self.seeds.rotate_left(1);
        }
        self.doubted.insert(address);
    }

    pub fn is_doubted(&self, address: &Address) -> bool {
        self.doubted.contains(address)
    }
}
