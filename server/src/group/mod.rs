//! Consumer groups.

use std::sync::Arc;

use tailrace_engine::internal::ShardHandle;
use tokio::sync::watch;

use crate::cluster::Cluster;
use crate::config::Settings;
use crate::partition::{Catalog, Partitions};

pub struct Coordinator;

impl Coordinator {
    pub fn start(
        _: Arc<Settings>,
        _: Cluster,
        _: watch::Receiver<Catalog>,
        _: ShardHandle<Partitions>,
    ) -> Coordinator {
        Coordinator
    }

    pub async fn stop(&self) {}
}
