//! The rules for creating, growing and deleting topics, with Kafka's error codes.
//!
//! A request is judged against an image before anything is logged, so a refused one costs no write.

use std::collections::{BTreeSet, HashSet};
use std::hash::Hash;

use kafka_protocol::ResponseError;

use super::command::TopicResult;
use super::error::Refusal;
use super::image::Image;
use super::model::{Growth, MorePartitions, NewTopic, NodeId, Topic, TopicId};
use super::placing::{new_partitions, place};

/// Leaves room for `-` and a partition number in a 255-byte file name.
const MAX_NAME_BYTES: usize = 249;
/// Kafka's limit too. It bounds the size of a log entry.
pub const MAX_PARTITIONS_PER_REQUEST: usize = 10_000;
pub const MAX_PARTITIONS: usize = 200_000;
/// Its partition's directory is what marks a data directory as Kafka's.
const KAFKA_METADATA_TOPIC: &str = "__cluster_metadata";

/// Whether a coordinator keeps its state under this name, in Kafka or here.
pub fn is_internal(name: &str) -> bool {
    matches!(name, "__consumer_offsets" | "__transaction_state" | "__share_group_state")
}

/// Accepts the names that Kafka does. Each is safe as part of a file name.
pub fn check_topic_name(name: &str) -> Result<(), Refusal> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
    let message = if name.is_empty() {
        "A topic name cannot be empty.".to_owned()
    } else if name == "." || name == ".." {
        format!("A topic cannot be named '{name}'.")
    } else if name.len() > MAX_NAME_BYTES {
        format!("A topic name has at most {MAX_NAME_BYTES} characters, not {}.", name.len())
    } else if !name.bytes().all(is_legal) {
        format!("Topic name {name:?} may hold only ASCII letters, digits, '.', '_' and '-'.")
    } else {
        return Ok(());
    };
    Err(Refusal::new(ResponseError::InvalidTopicException, message))
}

/// What creating each of `requests` in `image` would give, in their order.
pub fn plan_creation(
    image: &Image,
    requests: Vec<NewTopic>,
    mut new_id: impl FnMut() -> TopicId,
) -> Vec<TopicResult> {
    let asked = requests.iter().map(partitions_asked).fold(0, usize::saturating_add);
    if asked > MAX_PARTITIONS_PER_REQUEST {
        return vec![Err(too_many_partitions()); requests.len()];
    }
    let repeats = mark_repeats(&requests, |request| request.name.as_str());
    let mut draft = image.clone();
    let plan = |(request, is_repeated): (NewTopic, bool)| {
        if is_repeated {
            return Err(named_twice());
        }
        check_topic_name(&request.name)?;
        if request.name == KAFKA_METADATA_TOPIC {
            let message = format!("The name {KAFKA_METADATA_TOPIC} is reserved.");
            return Err(Refusal::new(ResponseError::InvalidRequest, message));
        }
        draft.check_name_is_free(&request.name)?;
        let replicas = if request.assignments.is_empty() {
            place(&draft, request.partitions, request.replication_factor)?
        } else {
            check_assignments(&draft, request.assignments)?
        };
        let partitions = new_partitions(&draft, replicas)?;
        let topic = Topic {
            name: request.name,
            id: new_id(),
            configs: request.configs,
            partitions,
            link: None,
        };
        draft.create(topic, MAX_PARTITIONS)
    };
    requests.into_iter().zip(repeats).map(plan).collect()
}

/// For each of `requests` in their order, the partitions to add and the topic that this would give.
pub fn plan_growth(
    image: &Image,
    requests: Vec<MorePartitions>,
) -> (Vec<Growth>, Vec<TopicResult>) {
    let (mut draft, mut growths) = (image.clone(), Vec::new());
    let mut room = MAX_PARTITIONS_PER_REQUEST;
    let results = requests.into_iter().map(|request| {
        let growth = plan_partitions(&draft, request, room)?;
        let topic = draft.grow(growth.clone(), MAX_PARTITIONS)?;
        room -= growth.partitions.len();
        growths.push(growth);
        Ok(topic)
    });
    let results = results.collect();
    (growths, results)
}

fn plan_partitions(image: &Image, request: MorePartitions, room: usize) -> Result<Growth, Refusal> {
    let topic = image.named(&request.name)?;
    let (first, total) = (topic.partitions.len(), request.total);
    let added = usize::try_from(total).unwrap_or(0).saturating_sub(first);
    if added == 0 {
        let message = format!("The topic has {first} partition(s), and {total} is not more.");
        return Err(Refusal::new(ResponseError::InvalidPartitions, message));
    }
    if let Some(assigned) = request.assignments.as_ref().map(Vec::len).filter(|&n| n != added) {
        let message = format!("{added} partition(s) would be added, but {assigned} are assigned.");
        return Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message));
    }
    if added > room {
        return Err(too_many_partitions());
    }
    let factor = topic.partitions.first().map_or(1, |it| it.replicas.len() - it.removing.len());
    let replicas = match request.assignments {
        None => place(image, added as i32, factor as i16)?,
        Some(assigned) => {
            let check = |(index, replicas)| check_replicas(image, index, replicas, factor);
            (first as i32..).zip(assigned).map(check).collect::<Result<_, _>>()?
        }
    };
    let partitions = new_partitions(image, replicas)?;
    Ok(Growth { topic: topic.id, first, partitions })
}

/// What deleting each of `ids` from `image` would give, in their order.
pub fn plan_deletion(image: &Image, ids: &[TopicId]) -> Vec<TopicResult> {
    let plan = |(id, is_repeated): (&TopicId, bool)| {
        if is_repeated { Err(named_twice()) } else { image.existing(*id) }
    };
    ids.iter().zip(mark_repeats(ids, |id| id)).map(plan).collect()
}

fn partitions_asked(request: &NewTopic) -> usize {
    match request.assignments.len() {
        0 => usize::try_from(request.partitions).unwrap_or(0),
        assigned => assigned,
    }
}

/// For each item, whether another has the same key.
fn mark_repeats<T, K: Eq + Hash + ?Sized>(items: &[T], key: impl Fn(&T) -> &K) -> Vec<bool> {
    let mut seen = HashSet::new();
    let repeated: HashSet<&K> = items.iter().map(&key).filter(|key| !seen.insert(*key)).collect();
    items.iter().map(|item| repeated.contains(key(item))).collect()
}

fn named_twice() -> Refusal {
    Refusal::new(ResponseError::InvalidRequest, "The request names this topic more than once.")
}

fn too_many_partitions() -> Refusal {
    let message =
        format!("One request may create at most {MAX_PARTITIONS_PER_REQUEST} partitions.");
    Refusal::new(ResponseError::PolicyViolation, message)
}

fn check_assignments(
    image: &Image,
    mut assignments: Vec<(i32, Vec<NodeId>)>,
) -> Result<Vec<Vec<NodeId>>, Refusal> {
    assignments.sort_by_key(|(partition, _)| *partition);
    let factor = assignments.first().map_or(0, |(_, replicas)| replicas.len());
    let check = |(expected, (partition, replicas)): (i32, (i32, Vec<NodeId>))| {
        if partition != expected {
            let message = "Assigned partitions must be numbered from 0, with no gap or repeat.";
            return Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message));
        }
        check_replicas(image, partition, replicas, factor)
    };
    (0..).zip(assignments).map(check).collect()
}

/// Passes the replicas that a client chose for one partition, if they will do.
fn check_replicas(
    image: &Image,
    partition: i32,
    replicas: Vec<NodeId>,
    factor: usize,
) -> Result<Vec<NodeId>, Refusal> {
    let message = if replicas.is_empty() {
        format!("Partition {partition} is assigned no replica.")
    } else if let Some(node) = replicas.iter().find(|node| image.broker(**node).is_none()) {
        format!("Partition {partition} is assigned to broker {node}, which is not registered.")
    } else if replicas.iter().collect::<BTreeSet<_>>().len() != replicas.len() {
        format!("Partition {partition} is assigned to the same broker twice.")
    } else if replicas.len() != factor {
        format!("Partition {partition} must have {factor} replica(s), as partition 0 has.")
    } else {
        return Ok(replicas);
    };
    Err(Refusal::new(ResponseError::InvalidReplicaAssignment, message))
}
