//! AlterReplicaLogDirs. It confirms that a replica is in a directory, and moves nothing.
//!
//! The file that `kafka-reassign-partitions` prints for a rollback names each replica's directory, so
//! the tool cannot run it without this.

use std::path::Path;

use indexmap::IndexMap;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{
    AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse, TopicName,
};
use tailrace_metadata::Operation;

use super::context::ShardContext;
use super::declaration::{Api, Handler, Profile};
use super::needs::{Needs, NeedsOf};
use super::threads::{OnShard, infallible};
use crate::catalog::TopicRef;
use crate::log_dirs::LogDirs;
use crate::partition;

/// What is wanted for each partition.
type Asked<T> = IndexMap<TopicName, IndexMap<i32, T>>;

impl Api for AlterReplicaLogDirsRequest {
    type Thread = OnShard;
    const PROFILE: Profile = Profile::admin(1..=2);
    const NEEDS: NeedsOf<Self> =
        |_| Needs::cluster(Operation::Alter, |request, _, refusal| refuse(request, refusal.code));
    const HANDLER: Handler<Self> = |call, request| infallible(alter(call.context, request));
}

async fn alter(
    context: &ShardContext,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let asked = by_partition(request, |path| find_dir(&context.shard.dirs, path));
    let catalog = context.shard.catalog();
    let wishes = Vec::from_iter(asked.iter().flat_map(|(name, dirs)| {
        let entry = catalog.topic(&TopicRef::Name(name.0.clone()));
        dirs.iter().map(move |(&index, &dir)| {
            let (dir, entry) = (dir?, entry?);
            entry.meta.partition(index).ok_or(UnknownTopicOrPartition)?;
            // The tool asks again until a reassignment has brought the replica here.
            Ok((entry.replica(index).ok_or(ReplicaNotAvailable)?, dir))
        })
    }));
    let places = Vec::from_iter(wishes.iter().flatten().map(|&(place, _)| place));
    let mut footprints = partition::footprints(&context.shard, &places).await.into_iter();
    let results = wishes.into_iter().map(|wish| {
        let (_, dir) = wish?;
        match footprints.next() {
            Some(Ok(footprint)) if footprint.dir == dir => Ok(()),
            Some(Ok(_)) => Err(PolicyViolation),
            Some(Err(KafkaStorageError)) => Err(KafkaStorageError),
            _ => Err(ReplicaNotAvailable),
        }
    });
    respond(asked, results)
}

fn refuse(request: AlterReplicaLogDirsRequest, code: ResponseError) -> AlterReplicaLogDirsResponse {
    respond(by_partition(request, |_| ()), std::iter::repeat(Err(code)))
}

/// As in Kafka, a partition that is named twice is answered once, for its last directory.
fn by_partition<T: Copy>(
    request: AlterReplicaLogDirsRequest,
    find: impl Fn(&str) -> T,
) -> Asked<T> {
    let mut asked = Asked::new();
    for dir in request.dirs {
        let found = find(&dir.path);
        for topic in dir.topics.into_iter().filter(|it| !it.partitions.is_empty()) {
            let wishes = topic.partitions.into_iter().map(|index| (index, found));
            asked.entry(topic.name).or_default().extend(wishes);
        }
    }
    asked
}

fn find_dir(dirs: &LogDirs, path: &str) -> Result<usize, ResponseError> {
    let is_named = |own: &Path| std::path::absolute(own).is_ok_and(|it| it == Path::new(path));
    let found = dirs.iter().enumerate().find(|(_, dir)| is_named(&dir.path));
    let (index, dir) = found.ok_or(LogDirNotFound)?;
    dir.is_online().then_some(index).ok_or(KafkaStorageError)
}

fn respond<T>(
    asked: Asked<T>,
    mut results: impl Iterator<Item = Result<(), ResponseError>>,
) -> AlterReplicaLogDirsResponse {
    let topics = asked.into_iter().map(|(name, partitions)| {
        let partitions = partitions.into_keys().zip(&mut results).map(|(index, result)| {
            AlterReplicaLogDirPartitionResult::default()
                .with_partition_index(index)
                .with_error_code(result.err().map_or(0, |code| code.code()))
        });
        let result = AlterReplicaLogDirTopicResult::default().with_topic_name(name);
        result.with_partitions(partitions.collect())
    });
    AlterReplicaLogDirsResponse::default().with_results(topics.collect())
}
