mod acls;
mod credentials;
mod edits;
mod levels;
mod quotas;
mod rules;

use uuid::Uuid;

use super::model::BrokerStatus;
use super::{
    BrokerEpoch, BrokerMeta, BrokerState, Command, Decision, Endpoint, Image, NewTopic, NodeId,
};

/// Brokers 1 to `count`, all active.
fn with_brokers(count: i32) -> Image {
    let (incarnation, directory) = (Uuid::from_u128(1), Uuid::from_u128(2));
    let (epoch, state) = (BrokerEpoch(1), BrokerState::Active);
    let status = BrokerStatus { epoch, incarnation, directory, state, since: 1 };
    let brokers = (1..=count).map(|id| (NodeId(id), Some((broker(id), status)))).collect();
    let mut image = Image::default();
    image.apply(Command::Decide(Decision { number: 1, brokers, partitions: Vec::new() }));
    image
}

fn broker(id: i32) -> BrokerMeta {
    let endpoint = Endpoint { listener: "PLAINTEXT".into(), host: "localhost".into(), port: 9092 };
    BrokerMeta { id: NodeId(id), rack: None, endpoints: vec![endpoint] }
}

fn new_topic(name: &str, partitions: i32) -> NewTopic {
    NewTopic {
        name: name.to_owned(),
        partitions,
        replication_factor: 1,
        assignments: Vec::new(),
        configs: [("retention.ms".to_owned(), "1000".to_owned())].into(),
    }
}
