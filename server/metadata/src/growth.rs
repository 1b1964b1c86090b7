//! The rules for adding partitions to topics, with Kafka's error codes.

use kafka_protocol::ResponseError;

use super::command::TopicResult;
use super::error::Refusal;
use super::image::Image;
use super::model::{Growth, MorePartitions};
use super::placing::{new_partitions, place};
use super::topics::{
    MAX_PARTITIONS, MAX_PARTITIONS_PER_REQUEST, check_replicas, too_many_partitions,
};

/// For each of `requests` in their order, the partitions to add and the topic that this would give.
pub fn plan_growth(
    image: &Image,
    requests: Vec<MorePartitions>,
) -> (Vec<Growth>, Vec<TopicResult>) {
    let (mut draft, mut growths) = (image.clone(), Vec::new());
    let mut room = MAX_PARTITIONS_PER_REQUEST;
    let results = requests.into_iter().map(|request| {
        let growth = plan(&draft, request, room)?;
        let topic = draft.grow(growth.clone(), MAX_PARTITIONS)?;
        room -= growth.partitions.len();
        growths.push(growth);
        Ok(topic)
    });
    let results = results.collect();
    (growths, results)
}

fn plan(image: &Image, request: MorePartitions, room: usize) -> Result<Growth, Refusal> {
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
