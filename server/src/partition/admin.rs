//! What an administrator asks of logs: to drop their oldest records, and how much room they take.

use std::rc::Rc;

use futures_util::stream::{self, StreamExt};
use kafka_protocol::ResponseError;
use tailrace_engine::Offset;

use super::{catalog::Place, host::Partitions};

/// How many logs one shard moves the start of at once. Each waits for a sync.
const LOGS_AT_ONCE: usize = 8;

pub struct Footprint {
    /// The index of the directory that holds the log.
    pub dir: usize,
    pub size_bytes: u64,
}

impl Partitions {
    /// Durably drops the records before each offset, or all for `None`. Returns the logs' new starts.
    pub async fn delete_records(
        self: &Rc<Self>,
        cuts: Vec<Result<(Place, Option<Offset>), ResponseError>>,
    ) -> Vec<Result<Offset, ResponseError>> {
        let delete = async |owner: Rc<Partitions>, share: Vec<(Place, Option<Offset>)>| {
            let cutting = share.into_iter().map(async |(place, offset)| {
                let log = owner.log(place.key)?;
                let offset = offset.unwrap_or(log.bounds().high_watermark);
                log.delete_before(offset).await.map_err(|error| owner.refuse(&error))
            });
            stream::iter(cutting).buffered(LOGS_AT_ONCE).collect().await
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
                let hosted = owner.hosted(place.key);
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
