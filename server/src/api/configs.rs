//! The requests that read and change settings.

use std::sync::Arc;

use kafka_protocol::messages::*;

use super::context::Node;

pub async fn describe(_: Arc<Node>, _: DescribeConfigsRequest, _: i16) -> DescribeConfigsResponse {
    Default::default()
}

pub async fn alter(_: Arc<Node>, _: AlterConfigsRequest, _: i16) -> AlterConfigsResponse {
    Default::default()
}

pub async fn alter_incrementally(
    _: Arc<Node>,
    _: IncrementalAlterConfigsRequest,
    _: i16,
) -> IncrementalAlterConfigsResponse {
    Default::default()
}

pub async fn list_resources(
    _: Arc<Node>,
    _: ListConfigResourcesRequest,
    _: i16,
) -> ListConfigResourcesResponse {
    Default::default()
}
