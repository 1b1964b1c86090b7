//! The workloads. Each makes its own topic, times one window, and fails unless it reads back
//! exactly what it wrote. None knows which broker it runs against. `catalog` lists them.

mod catalog;
pub mod figures;
mod kafka_tools;
mod timed;
mod workload;

use anyhow::Result;

pub use self::catalog::SCENARIOS;
pub use self::kafka_tools::java;
use self::workload::Client;
pub use self::workload::{MIB, Scenario, Workload, Yardstick};
use crate::load::{Cluster, Producers};
use crate::measure::{Sample, Subject};

/// Runs a workload once. The caller deletes the topic, through `cluster`.
pub async fn run(workload: &Workload, cluster: &mut Cluster, subject: &Subject) -> Result<Sample> {
    let topic = cluster.create_topic(&workload.topic).await?;
    match workload.scenario.client {
        Client::Producers => timed::produce(workload, &topic, subject).await,
        Client::Scanners => timed::hot_fetch(workload, &topic, subject).await,
        Client::Kafkas(tool) => kafka_tools::run(tool, workload, &topic, subject).await,
    }
}

/// Creates a topic of one partition and has one record acknowledged: the end of a broker's start.
pub async fn first_record(cluster: &mut Cluster) -> Result<()> {
    let mut workload = Workload::named("unbatched");
    workload.topic.partitions = 1;
    workload.producers.connections = 1;
    workload.max_payload_bytes = 1;
    let topic = cluster.create_topic(&workload.topic).await?;
    let producers = Producers::connect(&topic, &workload.payload(), workload.producers).await?;
    producers.run(workload.plan()).await.map(drop)
}

#[cfg(test)]
mod tests {
    use tailrace_server::Broker;

    use super::*;
    use crate::load::{Address, Identity};

    #[tokio::test]
    async fn tls_scenarios_read_back_what_they_wrote_through_a_tls_listener() {
        let dir = tempfile::tempdir().unwrap();
        let mut builder = Broker::builder().data_dir(dir.path().join("data"));
        for setting in Identity::get().unwrap().settings(dir.path()).unwrap() {
            let (key, value) = setting.split_once('=').unwrap();
            builder = builder.set(key, value);
        }
        let broker = builder.set("listeners", "SSL://127.0.0.1:0").start().unwrap();
        let mut cluster = Cluster::new(Address::new(broker.bootstrap_servers(), true));
        for scenario in ["tls-produce", "tls-fetch"] {
            let mut workload = Workload::named(scenario);
            (workload.seconds, workload.max_payload_bytes) = (0.5, 1 << 20);
            (workload.topic.partitions, workload.producers.connections) = (2, 2);
            let subject = Subject::default();
            assert!(run(&workload, &mut cluster, &subject).await.unwrap().payload_bytes > 0);
        }
    }
}
