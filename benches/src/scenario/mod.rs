//! The workloads. Each makes its own topic, times one window, and fails unless it reads back
//! exactly what it wrote. None knows which broker it runs against.

mod hot_fetch;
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
        Scenario::Produce | Scenario::ProduceMulti | Scenario::Unbatched => {
            produce::run(workload, &topic, subject).await
        }
        Scenario::HotFetch => hot_fetch::run(workload, &topic, subject).await,
        Scenario::Latency => latency::run(workload, &topic, subject).await,
    }
}
