//! The workloads. Each makes its own topic, times one window, and fails unless it reads back
//! exactly what it wrote. None knows which broker it runs against.

mod hot_fetch;
mod kafka_tools;
mod latency;
mod produce;
mod workload;

use anyhow::Result;
pub use produce::first_record;
pub use workload::{Scenario, Workload};

use crate::load::Cluster;
use crate::measure::{Sample, Subject};

/// Runs a workload once. The caller deletes the topic, through `cluster`.
pub async fn run(workload: &Workload, cluster: &mut Cluster, subject: &Subject) -> Result<Sample> {
    let topic = cluster.create_topic(&workload.topic).await?;
    match workload.scenario {
        Scenario::HotFetch | Scenario::TlsFetch => hot_fetch::run(workload, &topic, subject).await,
        scenario if scenario.is_kafkas() => kafka_tools::run(workload, &topic, subject).await,
        _ if workload.tails > 0 => latency::run(workload, &topic, subject).await,
        _ => produce::run(workload, &topic, subject).await,
    }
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
        for scenario in [Scenario::TlsProduce, Scenario::TlsFetch] {
            let mut workload = Workload::standard(scenario);
            (workload.seconds, workload.max_payload_bytes) = (0.5, 1 << 20);
            (workload.topic.partitions, workload.producers.connections) = (2, 2);
            let subject = Subject { pids: Vec::new(), data_dir: None };
            assert!(run(&workload, &mut cluster, &subject).await.unwrap().payload_bytes > 0);
        }
    }
}
