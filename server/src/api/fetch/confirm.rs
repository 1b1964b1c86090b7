//! OFFSET_OUT_OF_RANGE makes a consumer jump, so only a leader that knows that it still leads may say it.
//!
//! A deposed leader that wakes from a pause lacks what its successor has served. A client that sends no
//! leader epoch, such as librdkafka before 2.1, cannot tell the two apart.

use std::time::Duration;

use kafka_protocol::ResponseError::{NotLeaderOrFollower, OffsetOutOfRange};
use tokio::time::timeout;

use crate::api::context::Node;
use crate::fetch::{Answer, Item};

pub const CONFIRM_WITHIN: Duration = Duration::from_secs(1);

pub fn is_out_of_range(answer: &Answer) -> bool {
    matches!(answer, Err(OffsetOutOfRange))
}

/// Asks the quorum, and has the client look for the leader again where that leaves a doubt.
pub async fn confirm(node: &Node, items: &[Item], answers: &mut [Answer]) {
    let cluster = node.cluster.clone();
    let asked = node.control.spawn(async move {
        let is_current = matches!(timeout(CONFIRM_WITHIN, cluster.catch_up()).await, Ok(Ok(())));
        (is_current, cluster.images().borrow().clone())
    });
    let known = asked.await.ok();
    for (item, answer) in items.iter().zip(answers).filter(|it| is_out_of_range(it.1)) {
        let is_sure =
            item.ok().zip(known.as_ref()).is_some_and(|((place, _), (is_current, image))| {
                let partition =
                    image.partition(place.key).filter(|it| it.leader_epoch == place.epoch);
                partition.is_some_and(|it| *is_current || it.replicas.len() == 1)
            });
        if !is_sure {
            *answer = Err(NotLeaderOrFollower);
        }
    }
}
