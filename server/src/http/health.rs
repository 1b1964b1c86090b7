//! Whether the broker is alive, and whether it serves clients.

use std::time::Duration;

use futures_util::future::join_all;
use tailrace_engine::internal::ShardHandle;
use tokio::time::timeout;

use crate::cluster::NodeId;
use crate::partition::Catalog;
use crate::status::{Stage, Status};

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

pub async fn readiness(status: &Status) -> Verdict {
    liveness(status).await?;
    let (online, all) = (status.dirs.iter().filter(|it| it.is_online()).count(), status.dirs.len());
    let phase = status.phase();
    match phase.stage {
        Stage::Recovering => Err("recovering".into()),
        Stage::Stopping => Err("stopping".into()),
        Stage::Serving if online == 0 => Err("every log directory is offline".into()),
        Stage::Serving if phase.catalog().is_some_and(|it| !is_active(&it)) => {
            Err("not active in the cluster".into())
        }
        Stage::Serving if online < all => {
            Ok(format!("serving, with {online} of {all} log directories online"))
        }
        Stage::Serving => Ok("serving".into()),
    }
}

fn is_active(catalog: &Catalog) -> bool {
    catalog.own_epoch.is_some()
        && catalog.image.is_active(NodeId(catalog.settings.broker().node_id))
}

async fn silent_shard<S: 'static>(shards: &ShardHandle<S>, patience: Duration) -> Option<usize> {
    let ask = |shard| timeout(patience, shards.run(shard, async |_| ()));
    let answers = join_all((0..shards.shard_count()).map(ask)).await;
    answers.iter().position(|answer| !matches!(answer, Ok(Ok(()))))
}
