//! How much memory a request may take, worked out before it takes any.
//!
//! The figures are upper estimates of a decoded element, the handler's copies of it, and its part of
//! the response, built and encoded. `tests/e2e/memory` holds them against the process's RSS.

use kafka_protocol::messages::ApiKey;
use tailrace_config::MAX_USER_NAME_BYTES;
use tailrace_metadata::{Image, MAX_PARTITIONS_PER_REQUEST, TopicId};
use tailrace_protocol::wire::{Checked, Request};

use crate::catalog::Catalog;

const PRODUCE_ELEMENT_BYTES: usize = 384;
const FETCH_ELEMENT_BYTES: usize = 448;
/// These may each be answered with a message.
const OTHER_ELEMENT_BYTES: usize = 768;

const LISTED_PARTITION_BYTES: usize = 320;
/// A topic, a user, an ACL or a quota, with a name of ordinary length.
const LISTED_NAME_BYTES: usize = 768;
/// It is planned, logged and sent to the quorum's leader.
const CHANGED_PARTITION_BYTES: usize = 1024;
/// Its response lists its settings.
const CREATED_TOPIC_BYTES: usize = 16 << 10;

/// A shard looks up this many topics of a request. More are taken for all that there are.
const LOOK_UPS: usize = 1024;

/// What follows from the size of the request.
pub fn of_frame(checked: &Checked) -> usize {
    let (element_bytes, copies) = match checked.api_key() {
        ApiKey::Produce => (PRODUCE_ELEMENT_BYTES, 0),
        ApiKey::Fetch => (FETCH_ELEMENT_BYTES, 1),
        _ => (OTHER_ELEMENT_BYTES, 3),
    };
    checked.elements() * element_bytes + checked.size_bytes() * copies
}

/// What follows from the size of the cluster. Handlers that list a coordinator's state, producers or settings
/// reserve for that themselves.
pub fn of_listing(request: &Request, catalog: &Catalog) -> usize {
    let (image, partitions) = (&*catalog.image, catalog.partition_count);
    let everything =
        || partitions * LISTED_PARTITION_BYTES + image.topics().len() * LISTED_NAME_BYTES;
    match request {
        Request::Metadata(it) => match it.topics.as_deref() {
            Some(topics) if (1..=LOOK_UPS).contains(&topics.len()) => {
                let found = topics.iter().filter_map(|topic| {
                    let by_id = image.topic_by_id(TopicId(topic.topic_id));
                    by_id.or_else(|| image.topic(topic.name.as_ref()?))
                });
                found.map(|topic| topic.partitions.len() * LISTED_PARTITION_BYTES).sum()
            }
            _ => everything(),
        },
        Request::DescribeTopicPartitions(_) => {
            let most = partitions.min(catalog.settings.broker().described_partitions_max);
            most * (LISTED_PARTITION_BYTES + LISTED_NAME_BYTES)
        }
        Request::DescribeLogDirs(it) if it.topics.is_none() => everything(),
        Request::ElectLeaders(it) if it.topic_partitions.is_none() => everything(),
        Request::ListPartitionReassignments(it) if it.topics.is_none() => everything(),
        Request::ListConfigResources(_) => image.topics().len() * LISTED_NAME_BYTES,
        Request::CreateTopics(it) => {
            let default = catalog.settings.broker().num_partitions;
            let asked = it.topics.iter().map(|topic| match topic.num_partitions {
                -1 => default,
                count => count,
            });
            it.topics.len().min(MAX_PARTITIONS_PER_REQUEST) * CREATED_TOPIC_BYTES
                + total(asked).min(MAX_PARTITIONS_PER_REQUEST) * CHANGED_PARTITION_BYTES
        }
        Request::CreatePartitions(it) => {
            let most = partitions + MAX_PARTITIONS_PER_REQUEST;
            total(it.topics.iter().map(|topic| topic.count)).min(most) * CHANGED_PARTITION_BYTES
        }

        Request::DescribeAcls(_) | Request::DeleteAcls(_) => listed(image.acls().extent()),
        Request::DescribeClientQuotas(_) => listed(image.quotas().extent()),
        Request::DescribeUserScramCredentials(_) => users_bytes(image),
        _ => 0,
    }
}

fn total(counts: impl Iterator<Item = i32>) -> usize {
    counts.map(|count| usize::try_from(count).unwrap_or(0)).sum()
}

/// A list of this many things with this many bytes of names, which are copied and then encoded.
pub fn listed((count, name_bytes): (usize, usize)) -> usize {
    count * LISTED_NAME_BYTES + 2 * name_bytes
}

fn users_bytes(image: &Image) -> usize {
    let count = image.credentials().user_count();
    listed((count, count * MAX_USER_NAME_BYTES))
}
