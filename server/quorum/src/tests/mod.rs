mod deaths;
mod disks;
mod levels;
mod lifecycle;
mod network;
mod quorum;

use std::path::Path;

use tailrace_metadata::{BrokerMeta, Endpoint, NewTopic, NodeId};
use uuid::Uuid;

use crate::{Cluster, ClusterError, Setup};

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

/// Opens and joins, as a node that is alone.
pub async fn start_alone(
    dir: &Path,
    node: NodeId,
    directory: Uuid,
    cluster_id: &str,
) -> Result<Cluster, ClusterError> {
    let cluster = Cluster::open(Setup::alone(dir, node, directory, cluster_id)).await?;
    cluster.join().await.map(|()| cluster)
}
