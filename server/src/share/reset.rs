//! Sets where a share group starts.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_coordinator::Text;
use tailrace_coordinator::group::Coordinator;
use tailrace_coordinator::share::Initialization;
use tailrace_metadata::{PartitionKey, Refusal};
use tokio::time::{Instant, sleep};

use super::StateClient;

/// How long a reset keeps trying share coordinators that are not ready, and its pause between attempts.
const RESET_WITHIN: Duration = Duration::from_secs(10);
const RESET_PAUSE: Duration = Duration::from_millis(100);

/// Replaces the states, and returns those that it could not. The group must be empty at each attempt.
pub async fn reset(
    (groups, states): (&Coordinator, &StateClient),
    group: &Text,
    mut starts: BTreeMap<PartitionKey, i64>,
) -> Result<BTreeMap<PartitionKey, ResponseError>, Refusal> {
    let bare = |code| Refusal::new(code, "");
    let deadline = Instant::now() + RESET_WITHIN;
    loop {
        let keys = Vec::from_iter(starts.keys().copied());
        let prepared = groups
            .call(group, move |table, id, step| Ok(table.prepare_share_reset(id, &keys, step)));
        prepared.await.map_err(bare)??;
        if starts.is_empty() {
            return Ok(BTreeMap::new());
        }
        let asked =
            starts.iter().map(|(&key, &offset)| (key, Initialization::at(offset))).collect();
        let answers = states.initialize(group, asked).await;
        let failures =
            BTreeMap::from_iter(answers.into_iter().filter_map(|(key, it)| Some((key, it.err()?))));
        if failures.is_empty() {
            // So that a description of the whole group has them.
            return groups.await_states(group).await.map(|()| failures).map_err(bare);
        }
        if Instant::now() >= deadline {
            return Ok(failures);
        }
        starts.retain(|key, _| failures.contains_key(key));
        sleep(RESET_PAUSE).await;
    }
}
