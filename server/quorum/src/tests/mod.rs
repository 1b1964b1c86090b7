mod lifecycle;
mod network;
mod quorum;

use tailrace_metadata::{BrokerMeta, Endpoint, NewTopic, NodeId};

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
