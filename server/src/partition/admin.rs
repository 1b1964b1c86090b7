//! What an administrator asks of logs: to drop their oldest records, and how much room they take.

use std::rc::Rc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use kafka_protocol::ResponseError;
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::Refusal;
use tokio::time::{Instant, sleep};

use super::catalog::Place;
use super::host::Partitions;
use super::replica::Replica;

/// How many logs one shard moves the start of at once. Each waits for a sync.
const LOGS_AT_ONCE: usize = 8;

const FOLLOWERS_RECHECK: Duration = Duration::from_millis(20);

pub struct Footprint {
    /// The index of the directory that holds the log.
    pub dir: usize,
    pub size_bytes: u64,
}

fn code_for_commit(refusal: Refusal) -> ResponseError {
    match refusal.code {
        ResponseError::FencedLeaderEpoch => ResponseError::NotLeaderOrFollower,
        _ => ResponseError::RequestTimedOut,
    }
}

impl Partitions {
    /// Durably drops the records before each offset, or all for `None`. Returns the logs' new starts,
    /// once the followers in sync have done the same.
    pub async fn delete_records(
        self: &Rc<Self>,
        cuts: Vec<Result<(Place, Option<Offset>), ResponseError>>,
        patience: Duration,
    ) -> Vec<Result<Offset, ResponseError>> {
        let deadline = Instant::now() + patience;
        let delete = move |owner: Rc<Partitions>, share: Vec<(Place, Option<Offset>)>| async move {
            let cutting = share.into_iter().map(async |(place, offset)| {
                let replica = owner.leader(place)?;
                let offset = offset.unwrap_or(replica.log.bounds().high_watermark);
                let (log, trim) =
                    (&replica.log, || owner.remote.trim(place.key, place.epoch, offset));
                if offset > log.bounds().high_watermark {
                    return Err(ResponseError::OffsetOutOfRange);
                }
                // Before, so that a failure leaves no hole. After, for an upload that began meanwhile.
                trim().await.map_err(code_for_commit)?;
                log.delete_before(offset).await.map_err(|error| owner.refuse(&error))?;
                trim().await.map_err(code_for_commit)?;
                let start = log.bounds().earliest.max(offset);
                Ok((replica, place.epoch, start))
            });
            let cut: Vec<_> = stream::iter(cutting).buffered(LOGS_AT_ONCE).collect().await;
            let followed =
                async |cut: Result<(Rc<Replica>, LeaderEpoch, Offset), ResponseError>| {
                    let (replica, epoch, start) = cut?;
                    while !replica.leading(epoch, |it| it.have_followers_dropped(start))?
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
        self.scatter(cuts, delete).await.collect().await
    }

    pub async fn footprints(
        self: &Rc<Self>,
        places: &[Place],
    ) -> Vec<Result<Footprint, ResponseError>> {
        let measure = async |owner: Rc<Partitions>, share: Vec<(Place, ())>| {
            let mut answers = Vec::with_capacity(share.len());
            for (place, ()) in share {
                let hosted = owner.replica(place.key);
                answers.push(
                    hosted.map(|it| Footprint { dir: it.dir, size_bytes: it.log.size_bytes() }),
                );
                tokio::task::coop::consume_budget().await;
            }
            answers
        };
        self.scatter(places.iter().map(|&place| Ok((place, ()))), measure).await.collect().await
    }
}
