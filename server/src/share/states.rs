//! [`StateClient`]: asks the share coordinators, on this broker or on others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_protocol::ResponseError::{self, CoordinatorNotAvailable};
use kafka_protocol::messages::{
    DeleteShareGroupStateRequest, InitializeShareGroupStateRequest,
    ReadShareGroupStateSummaryRequest,
};
use tailrace_coordinator::group::StateWork;
use tailrace_coordinator::share::{
    Coordinator, Initialization, Keyed, STATE_TOPIC, ShareKey, StateRequest, Summary,
};
use tailrace_coordinator::{Text, locate};
use tailrace_metadata::{NodeId, PartitionKey};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::catalog::Catalog;
use crate::peers::Peers;
use crate::replication::Replication;

/// One for each partition that was asked about.
pub type Answers<T> = BTreeMap<PartitionKey, Result<T, ResponseError>>;

/// Its methods run on the control runtime.
pub struct StateClient {
    /// This broker's own.
    pub coordinator: Arc<Coordinator>,
    pub peers: Peers,
    node: NodeId,
    catalogs: watch::Receiver<Catalog>,
    /// Bounds each call.
    patience: Duration,
}

impl StateClient {
    pub fn new(
        coordinator: Arc<Coordinator>,
        catalogs: watch::Receiver<Catalog>,
        replication: Arc<Replication>,
    ) -> StateClient {
        let patience = 2 * catalogs.borrow().settings.broker().share_state.write_timeout;
        let node = replication.node;
        StateClient {
            coordinator,
            peers: Peers::new(replication, "share", patience),
            node,
            catalogs,
            patience,
        }
    }

    /// One attempt. What has no answer may have been carried out, even twice.
    pub async fn call<R: StateRequest>(
        &self,
        group: &Text,
        asked: Keyed<R::Asked>,
    ) -> Answers<R::Answer> {
        let image = self.catalogs.borrow().image.clone();
        let (mut answers, mut by_node) = (Answers::new(), BTreeMap::<NodeId, Vec<_>>::new());
        for (partition, asked) in asked {
            answers.insert(partition, Err(CoordinatorNotAvailable));
            let key = ShareKey { group: group.clone(), partition };
            if let Some(node) = locate(&image, STATE_TOPIC, &key.to_string()) {
                by_node.entry(node).or_default().push((partition, asked));
            }
        }
        let image = &*image;
        let calls = by_node.into_iter().map(|(node, asked)| async move {
            if node == self.node {
                return timeout(self.patience, self.coordinator.serve::<R>(group, asked))
                    .await
                    .ok();
            }
            let request = R::new(group, asked);
            self.peers.call((image, node), &request, R::VERSION).await.map(R::answers)
        });
        for (partition, answer) in join_all(calls).await.into_iter().flatten().flatten() {
            answers.entry(partition).and_modify(|slot| *slot = answer);
        }
        answers
    }

    pub async fn call_one<R: StateRequest>(
        &self,
        key: &ShareKey,
        asked: R::Asked,
    ) -> Result<R::Answer, ResponseError> {
        let mut answers = self.call::<R>(&key.group, vec![(key.partition, asked)]).await;
        answers.remove(&key.partition).expect("each partition has an answer")
    }

    pub async fn summaries(&self, group: &Text, partitions: &[PartitionKey]) -> Answers<Summary> {
        let asked = partitions.iter().map(|&key| (key, ())).collect();
        self.call::<ReadShareGroupStateSummaryRequest>(group, asked).await
    }

    /// It first creates the topic, if this is the cluster's first state.
    pub async fn initialize(&self, group: &Text, asked: Keyed<Initialization>) -> Answers<()> {
        // Without the topic, each partition is answered that it has no coordinator.
        let _ = self.coordinator.ensure_topic().await;
        self.call::<InitializeShareGroupStateRequest>(group, asked).await
    }

    /// True if all of it is done.
    pub async fn carry_out(&self, group: &Text, work: StateWork, coordinator_epoch: i32) -> bool {
        let answers = match work {
            StateWork::Create(partitions) => {
                let asked = partitions.into_iter().map(|key| (key, Initialization::IF_MISSING));
                self.initialize(group, asked.collect()).await
            }
            StateWork::Delete(partitions) => {
                let _ = self.coordinator.ensure_topic().await;
                let asked = partitions.into_iter().map(|key| (key, Some(coordinator_epoch)));
                self.call::<DeleteShareGroupStateRequest>(group, asked.collect()).await
            }
        };
        answers.values().all(Result::is_ok)
    }
}
