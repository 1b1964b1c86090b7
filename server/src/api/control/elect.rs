//! ElectLeaders.

use kafka_protocol::ResponseError::{ElectionNotNeeded, InvalidRequest};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use tailrace_metadata::{Call, Election, Image, Operation, PartitionMeta, Refusal};

use super::call::{ControllerCall, find};
use crate::api::context::Node;
use crate::api::declaration::{Api, Handler, Profile};
use crate::api::fields::code_and_message;
use crate::api::footprint;
use crate::api::needs::{Needs, NeedsOf};
use crate::api::threads::{OnControl, infallible};
use crate::catalog::Catalog;

impl Api for ElectLeadersRequest {
    type Thread = OnControl;
    const PROFILE: Profile = Profile::admin(0..=2);
    const NEEDS: NeedsOf<Self> = |_| Needs::cluster(Operation::Alter, refuse_elect);
    const HANDLER: Handler<Self> =
        |call, request| infallible(elect(call.context, request, call.version));

    fn listing_bytes(&self, catalog: &Catalog) -> usize {
        footprint::of_all_unless(&self.topic_partitions, catalog)
    }
}

async fn elect(node: &Node, request: ElectLeadersRequest, version: i16) -> ElectLeadersResponse {
    let election = match request.election_type {
        0 => Election::Preferred,
        1 => Election::Unclean,
        other => {
            let message = format!("There is no election type {other}.");
            return refuse_elect(request, version, Refusal::new(InvalidRequest, message));
        }
    };
    let controller = ControllerCall::new(node, request.timeout_ms);
    let image = match controller.fresh_image().await {
        Ok(image) => image,
        Err(refusal) => return refuse_elect(request, version, refusal),
    };
    let is_of_all = request.topic_partitions.is_none();
    let topics = request.topic_partitions.unwrap_or_else(|| all_that_need(&image, election));
    let keys = topics.iter().flat_map(|it| {
        it.partitions.iter().map(|&index| find(&image, &it.topic, index).map(|(key, _)| key))
    });
    let results = controller.ask_each(keys.collect(), |keys| Call::Elect(election, keys)).await;
    let mut results = by_topic(topics, results.into_iter());
    for topic in results.iter_mut().filter(|_| is_of_all) {
        topic.partition_result.retain(|it| it.error_code != ElectionNotNeeded.code());
    }
    ElectLeadersResponse::default().with_replica_election_results(results)
}

fn refuse_elect(
    request: ElectLeadersRequest,
    version: i16,
    refusal: Refusal,
) -> ElectLeadersResponse {
    let code = if version >= 1 { refusal.code.code() } else { 0 };
    let topics = request.topic_partitions.unwrap_or_default();
    let results = by_topic(topics, std::iter::repeat(Err(refusal)));
    ElectLeadersResponse::default().with_error_code(code).with_replica_election_results(results)
}

/// Every topic, with those of its partitions that lack the leader which `election` would give them.
fn all_that_need(image: &Image, election: Election) -> Vec<TopicPartitions> {
    let needs = |it: &PartitionMeta| match election {
        Election::Preferred => it.leader != it.replicas.first().copied(),
        Election::Unclean => it.leader.is_none(),
    };
    let topics = image.topics().map(|topic| {
        let indexes = topic.keyed().filter(|(_, it)| needs(it)).map(|(key, _)| key.index);
        TopicPartitions::default()
            .with_topic(TopicName(topic.name.clone().into()))
            .with_partitions(indexes.collect())
    });
    topics.collect()
}

fn by_topic(
    topics: Vec<TopicPartitions>,
    mut results: impl Iterator<Item = Result<(), Refusal>>,
) -> Vec<ReplicaElectionResult> {
    let topics = topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(&index, result)| {
            let (code, message) = code_and_message(result);
            PartitionResult::default()
                .with_partition_id(index)
                .with_error_code(code)
                .with_error_message(message)
        });
        let result = ReplicaElectionResult::default().with_partition_result(partitions.collect());
        result.with_topic(topic.topic)
    });
    topics.collect()
}
