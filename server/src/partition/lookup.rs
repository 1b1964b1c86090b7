//! Questions about a log's offsets: by position, by time and by leader epoch.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use tailrace_engine::local::Visibility;
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_runtime::IoOwner;
use tokio::time::Instant;

use crate::catalog::Place;
use crate::shard::{Shard, ask_each};

#[derive(Clone, Copy, Debug)]
pub enum OffsetQuery {
    Earliest,
    /// The first offset that needs no remote store.
    EarliestLocal,
    Latest,
    /// The first record with the largest timestamp.
    Newest,
    /// The first record at or after this time.
    AtTime(i64),
    /// The last offset in remote storage.
    LastTiered,
    /// The first offset that is yet to be copied there.
    EarliestPendingUpload,
}

pub struct Listed {
    pub offset: Offset,
    pub timestamp: Option<i64>,
    pub epoch: Option<LeaderEpoch>,
}

/// `None` where no visible record answers the query. A query that still needs the remote store at
/// `remote_deadline` fails, and the others are answered.
pub async fn list_offsets(
    shard: &Rc<Shard>,
    queries: Vec<Result<(Place, OffsetQuery), ResponseError>>,
    visibility: Visibility,
    io_owner: IoOwner,
    remote_deadline: Instant,
) -> Vec<Result<Option<Listed>, ResponseError>> {
    let list = async move |owner: &Shard, place: Place, query| {
        let replica = owner.replicas.leader(place)?;
        let (log, bounds) = (&*replica.log, replica.log.bounds());
        // An answer now might be lower than the last leader's (KIP-207).
        if !replica.leading(place.epoch, |it| it.is_established(bounds))?
            && !matches!(query, OffsetQuery::Earliest | OffsetQuery::EarliestLocal)
        {
            return Err(ResponseError::OffsetNotAvailable);
        }
        log.check().map_err(|error| owner.replicas.refuse(&error))?;
        let (limit, untimed) = (bounds.limit(visibility), |offset, epoch| {
            Ok(Some(Listed { offset, timestamp: None, epoch }))
        });
        let found = match query {
            OffsetQuery::Earliest => {
                return untimed(bounds.earliest, log.epoch_at(bounds.earliest));
            }
            OffsetQuery::EarliestLocal => return untimed(bounds.start, log.epoch_at(bounds.start)),
            // The records of a linked partition have their source's epochs, and it begins none.
            OffsetQuery::Latest => return untimed(limit, log.epoch_at(bounds.end)),
            OffsetQuery::LastTiered => match log.tiered() {
                Some(it) => return untimed(Offset(it.end.0 - 1), it.last_epoch),
                None => None,
            },
            OffsetQuery::EarliestPendingUpload => {
                if owner.catalog().entry(place.key.topic).is_none_or(|it| it.tiering.is_none()) {
                    return Ok(None);
                }
                let pending = log.tiered().map_or(bounds.start, |it| it.end.max(bounds.start));
                return untimed(pending, log.epoch_at(pending).or(Some(place.epoch)));
            }
            OffsetQuery::Newest => {
                owner.tiers.find_newest((place.key, log), io_owner, remote_deadline).await?
            }
            OffsetQuery::AtTime(time) => {
                owner.tiers.find_time((place.key, log), time, io_owner, remote_deadline).await?
            }
        };
        Ok(found.filter(|it| it.offset < limit).map(|it| Listed {
            offset: it.offset,
            timestamp: Some(it.timestamp),
            epoch: Some(it.leader_epoch),
        }))
    };
    ask_each(shard, queries, list).await
}

/// For each epoch, the latest one up to it and where that ends. `None` if it has not begun.
pub async fn ends_of_epochs(
    shard: &Rc<Shard>,
    queries: Vec<Result<(Place, LeaderEpoch), ResponseError>>,
) -> Vec<Result<Option<(LeaderEpoch, Offset)>, ResponseError>> {
    let find =
        async |owner: &Shard, place, epoch| Ok(owner.replicas.led_log(place)?.end_of_epoch(epoch));
    ask_each(shard, queries, find).await
}
