//! The topics of a request about offsets, which the newest versions name by id.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use tailrace_coordinator::Text;
use tailrace_metadata::{Image, TopicId};
use uuid::Uuid;

use super::fields::owned;
use crate::api::permit::Permit;
use crate::security::acl::Resource;

/// A topic that the caller may use. One that does not exist has no partitions.
pub struct Usable {
    pub name: Text,
    partition_count: usize,
}

/// Finds the topics of one request.
pub struct Topics<'a> {
    pub image: &'a Image,
    pub permit: &'a Permit,
    pub are_by_id: bool,
}

impl Topics<'_> {
    pub fn find(&self, name: &TopicName, id: Uuid) -> Result<Usable, ResponseError> {
        if !self.are_by_id {
            self.permit.check(Resource::topic(name))?;
            let partition_count = self.image.topic(name).map_or(0, |it| it.partitions.len());
            return Ok(Usable { name: owned(name), partition_count });
        }
        let topic = self.image.topic_by_id(TopicId(id)).ok_or(ResponseError::UnknownTopicId)?;
        self.permit.check_found_by_id(&topic.name)?;
        Ok(Usable { name: topic.name.as_str().into(), partition_count: topic.partitions.len() })
    }
}

/// The name of the topic, if it was found and has this partition.
pub fn name_with(
    topic: &Result<Usable, ResponseError>,
    index: i32,
) -> Result<&Text, ResponseError> {
    let topic = topic.as_ref().map_err(|&code| code)?;
    let has_it = (0..topic.partition_count as i32).contains(&index);
    has_it.then_some(&topic.name).ok_or(ResponseError::UnknownTopicOrPartition)
}
