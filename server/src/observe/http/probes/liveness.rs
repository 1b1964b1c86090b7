//! Whether the broker is alive.

use std::time::Duration;

use futures_util::future::join_all;
use tailrace_runtime::ShardHandle;
use tokio::time::timeout;

use crate::observe::status::Status;

/// A shard that takes longer than this to run an empty job is stuck.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);

/// One line of reason, either way.
pub type Verdict = Result<String, String>;

pub async fn liveness(status: &Status) -> Verdict {
    if let Some(running) = status.phase().shards
        && let Some(shard) = silent_shard(&running.handle, ANSWER_WITHIN).await
        // The broker may have stopped its shards meanwhile.
        && status.phase().shards.is_some()
    {
        return Err(format!("shard {shard} does not answer"));
    }
    Ok("alive".into())
}

async fn silent_shard<S: 'static>(shards: &ShardHandle<S>, patience: Duration) -> Option<usize> {
    let ask = |shard| timeout(patience, shards.run(shard, async |_| ()));
    let answers = join_all((0..shards.shard_count()).map(ask)).await;
    answers.iter().position(|answer| !matches!(answer, Ok(Ok(()))))
}
