//! What an administrator asks of logs: to drop their oldest records, and how much room they take.

use std::rc::Rc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use kafka_protocol::ResponseError;
use tailrace_engine::{LeaderEpoch, Offset};
use tokio::time::{Instant, sleep};

use crate::catalog::Place;
use crate::replica::Replica;
use crate::shard::{Shard, ask_each, scatter};

/// How many logs one shard moves the start of at once. Each waits for a sync.
const LOGS_AT_ONCE: usize = 8;

const FOLLOWERS_RECHECK: Duration = Duration::from_millis(20);

pub struct Footprint {
    /// The index of the directory that holds the log.
    pub dir: usize,
    pub size_bytes: u64,
}

/// Durably drops the records before each offset, or all for `None`. Returns the logs' new starts,
/// once the followers in sync have done the same.
pub async fn delete_records(
    shard: &Rc<Shard>,
    cuts: Vec<Result<(Place, Option<Offset>), ResponseError>>,
    patience: Duration,
) -> Vec<Result<Offset, ResponseError>> {
    let deadline = Instant::now() + patience;
    let delete = move |owner: Rc<Shard>, share: Vec<(Place, Option<Offset>)>| async move {
        let cutting = share.into_iter().map(async |(place, offset)| {
            let replica = owner.replicas.leader(place)?;
            let offset = offset.unwrap_or(replica.log.bounds().high_watermark);
            let log = &replica.log;
            if offset > log.bounds().high_watermark {
                return Err(ResponseError::OffsetOutOfRange);
            }
            owner.tiers.delete_before((place, log), offset).await?;
            let start = log.bounds().earliest.max(offset);
            Ok((replica, place.epoch, start))
        });
        let cut: Vec<_> = stream::iter(cutting).buffered(LOGS_AT_ONCE).collect().await;
        let followed = async |cut: Result<(Rc<Replica>, LeaderEpoch, Offset), ResponseError>| {
            let (replica, epoch, start) = cut?;
            while !replica.leading(epoch, |it| it.followers().have_dropped(start))?
                || replica.log.bounds().earliest < start
            {
                if Instant::now() >= deadline {
                    return Err(ResponseError::RequestTimedOut);
                }
                sleep(FOLLOWERS_RECHECK).await;
            }
            Ok(start)
        };
        stream::iter(cut).then(followed).collect().await
    };
    scatter(shard, cuts, delete).await
}

pub async fn footprints(
    shard: &Rc<Shard>,
    places: &[Place],
) -> Vec<Result<Footprint, ResponseError>> {
    let measure = async |owner: &Shard, place: Place, ()| {
        let replica = owner.replicas.get(place.key)?;
        Ok(Footprint { dir: replica.dir, size_bytes: replica.log.size_bytes() })
    };
    ask_each(shard, places.iter().map(|&place| Ok((place, ()))), measure).await
}
