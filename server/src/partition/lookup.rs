//! Questions about a log's offsets: by position, by time and by leader epoch.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use tailrace_engine::local::{ShardLog, Visibility};
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_runtime::IoOwner;
use tokio::time::Instant;

use crate::catalog::Place;
use crate::shard::{Shard, scatter};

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
    reader: IoOwner,
    remote_deadline: Instant,
) -> Vec<Result<Option<Listed>, ResponseError>> {
    let ask = move |owner: Rc<Shard>, share: Vec<(Place, OffsetQuery)>| async move {
        let mut answers = Vec::with_capacity(share.len());
        for (place, query) in share {
            let leader = owner.replicas.leader(place).and_then(|replica| {
                let is_established =
                    replica.leading(place.epoch, |it| it.is_established(replica.log.bounds()))?;
                // An answer now might be lower than the last leader's (KIP-207).
                let is_safe = is_established
                    || matches!(query, OffsetQuery::Earliest | OffsetQuery::EarliestLocal);
                is_safe.then_some(replica).ok_or(ResponseError::OffsetNotAvailable)
            });
            answers.push(match leader {
                Ok(replica) => {
                    list(&owner, (place, &replica.log), query, visibility, reader, remote_deadline)
                        .await
                }
                Err(code) => Err(code),
            });
            tokio::task::coop::consume_budget().await;
        }
        answers
    };
    scatter(shard, queries, ask).await.collect().await
}

/// For each epoch, the latest one up to it and where that ends. `None` if it has not begun.
pub async fn ends_of_epochs(
    shard: &Rc<Shard>,
    queries: Vec<Result<(Place, LeaderEpoch), ResponseError>>,
) -> Vec<Result<Option<(LeaderEpoch, Offset)>, ResponseError>> {
    let find = async |owner: Rc<Shard>, share: Vec<(Place, LeaderEpoch)>| {
        let end_of = |(place, epoch): (Place, _)| {
            let log = &owner.replicas.leader(place)?.log;
            log.check()
                .map(|()| log.end_of_epoch(epoch))
                .map_err(|error| owner.replicas.refuse(&error))
        };
        share.into_iter().map(end_of).collect()
    };
    scatter(shard, queries, find).await.collect().await
}

async fn list(
    owner: &Shard,
    (place, log): (Place, &ShardLog),
    query: OffsetQuery,
    visibility: Visibility,
    reader: IoOwner,
    remote_deadline: Instant,
) -> Result<Option<Listed>, ResponseError> {
    log.check().map_err(|error| owner.replicas.refuse(&error))?;
    let bounds = log.bounds();
    let (limit, untimed) = (bounds.limit(visibility), |offset, epoch| {
        Ok(Some(Listed { offset, timestamp: None, epoch }))
    });
    let found = match query {
        OffsetQuery::Earliest => return untimed(bounds.earliest, log.epoch_at(bounds.earliest)),
        OffsetQuery::EarliestLocal => return untimed(bounds.start, log.epoch_at(bounds.start)),
        OffsetQuery::Latest => return untimed(limit, Some(place.epoch)),
        OffsetQuery::LastTiered => match log.tiered() {
            Some(it) => return untimed(Offset(it.end.0 - 1), it.last_epoch),
            None => None,
        },
        OffsetQuery::Newest => {
            owner.tiers.find_newest((place.key, log), reader, remote_deadline).await?
        }
        OffsetQuery::AtTime(time) => {
            owner.tiers.find_time((place.key, log), time, reader, remote_deadline).await?
        }
    };
    Ok(found.filter(|it| it.offset < limit).map(|it| Listed {
        offset: it.offset,
        timestamp: Some(it.timestamp),
        epoch: Some(it.leader_epoch),
    }))
}
