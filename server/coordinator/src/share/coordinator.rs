//! [`Coordinator`]: takes each request about the state of share partitions to the runners that have them.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use kafka_protocol::ResponseError::{InvalidRequest, UnknownTopicOrPartition};
use tailrace_config::{Settings, keys};
use tailrace_metadata::NewTopic;

use super::machine::{ShareMachine, TOPIC};
use super::model::{Keyed, Outcome, ShareKey, check_is_served};
use super::wire::StateRequest;
use crate::codec::Text;
use crate::host::Host;
use crate::runner::Limits;
use crate::runtime::CoordinatorRuntime;

/// What all the states that one broker coordinates may hold.
const MEMORY_BYTES: usize = 256 << 20;

pub type Coordinator = CoordinatorRuntime<ShareMachine>;

impl Coordinator {
    pub fn start(settings: &Settings, host: Arc<dyn Host>) -> Arc<Coordinator> {
        let config = &settings.broker().share_state;
        let configs = [
            (keys::SEGMENT_BYTES.name().into(), config.segment_bytes.to_string()),
            (keys::MIN_INSYNC_REPLICAS.name().into(), config.min_isr.to_string()),
            (keys::UNCLEAN_LEADER_ELECTION_ENABLE.name().into(), "false".to_owned()),
        ];
        let topic = NewTopic {
            name: TOPIC.to_owned(),
            partitions: config.partitions,
            replication_factor: config.replication_factor,
            assignments: Vec::new(),
            configs: configs.into(),
        };
        let (limits, for_image) = (Limits::new(config.write_timeout, MEMORY_BYTES), host.clone());
        Coordinator::new(topic, limits, host, Arc::new(move || for_image.image()))
    }

    /// An answer for each partition, in any order, once all that it saw is committed.
    pub async fn serve<R: StateRequest>(
        &self,
        group: &Text,
        asked: Keyed<R::Asked>,
    ) -> Keyed<Outcome<R::Answer>> {
        let (mut answers, mut by_runner) = (Vec::new(), BTreeMap::<i32, Vec<_>>::new());
        for (partition, asked) in asked {
            let key = ShareKey { group: group.clone(), partition };
            match self.partition_of(&key.to_string()) {
                Ok(index) => by_runner.entry(index).or_default().push((key, asked)),
                Err(code) => answers.push((partition, Err(code))),
            }
        }
        let calls = by_runner.into_iter().map(|(index, items)| async move {
            let partitions = Vec::from_iter(items.iter().map(|(key, _)| key.partition));
            let served = self.call_partition(index, move |machine| {
                let serve = |(key, asked): (ShareKey, R::Asked)| {
                    (
                        key.partition,
                        check(machine, &key).and_then(|()| R::apply(machine, &key, asked)),
                    )
                };
                Ok(Vec::from_iter(items.into_iter().map(serve)))
            });
            let refuse = |code| partitions.into_iter().map(|key| (key, Err(code))).collect();
            served.await.unwrap_or_else(refuse)
        });
        answers.extend(join_all(calls).await.into_iter().flatten());
        answers
    }
}

fn check(machine: &ShareMachine, key: &ShareKey) -> Outcome<()> {
    check_is_served(&machine.image).map_err(|refusal| refusal.code)?;
    if key.group.is_empty() || key.partition.index < 0 {
        return Err(InvalidRequest);
    }
    machine.image.partition(key.partition).map(drop).ok_or(UnknownTopicOrPartition)
}
