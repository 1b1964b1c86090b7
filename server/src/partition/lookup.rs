//! Questions about a log's offsets: by position, by time and by leader epoch.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use tailrace_engine::local::{ShardLog, Visibility};
use tailrace_engine::{LeaderEpoch, Offset, TimedOffset};
use tailrace_runtime::IoOwner;
use tokio::time::Instant;

use super::catalog::{PartitionKey, Place};
use super::host::Partitions;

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

impl Partitions {
    /// `None` where no visible record answers the query. A query that still needs the remote store at
    /// `remote_deadline` fails, and the others are answered.
    pub async fn list_offsets(
        self: &Rc<Self>,
        queries: Vec<Result<(Place, OffsetQuery), ResponseError>>,
        visibility: Visibility,
        reader: IoOwner,
        remote_deadline: Instant,
    ) -> Vec<Result<Option<Listed>, ResponseError>> {
        let list = move |owner: Rc<Partitions>, share: Vec<(Place, OffsetQuery)>| async move {
            let mut answers = Vec::with_capacity(share.len());
            for (place, query) in share {
                let leader = owner.leader(place).and_then(|replica| {
                    let is_established = replica
                        .leading(place.epoch, |it| it.is_established(replica.log.bounds()))?;
                    // An answer now might be lower than the last leader's (KIP-207).
                    let is_safe = is_established
                        || matches!(query, OffsetQuery::Earliest | OffsetQuery::EarliestLocal);
                    is_safe.then_some(replica).ok_or(ResponseError::OffsetNotAvailable)
                });
                answers.push(match leader {
                    Ok(replica) => {
                        list(
                            &owner,
                            (place, &replica.log),
                            query,
                            visibility,
                            reader,
                            remote_deadline,
                        )
                        .await
                    }
                    Err(code) => Err(code),
                });
                tokio::task::coop::consume_budget().await;
            }
            answers
        };
        self.scatter(queries, list).await.collect().await
    }

    /// For each epoch, the latest one up to it and where that ends. `None` if it has not begun.
    pub async fn ends_of_epochs(
        self: &Rc<Self>,
        queries: Vec<Result<(Place, LeaderEpoch), ResponseError>>,
    ) -> Vec<Result<Option<(LeaderEpoch, Offset)>, ResponseError>> {
        let find = async |owner: Rc<Partitions>, share: Vec<(Place, LeaderEpoch)>| {
            let end_of = |(place, epoch): (Place, _)| {
                let log = &owner.leader(place)?.log;
                log.check().map(|()| log.end_of_epoch(epoch)).map_err(|error| owner.refuse(&error))
            };
            share.into_iter().map(end_of).collect()
        };
        self.scatter(queries, find).await.collect().await
    }
}

async fn list(
    owner: &Partitions,
    (place, log): (Place, &ShardLog),
    query: OffsetQuery,
    visibility: Visibility,
    reader: IoOwner,
    remote_deadline: Instant,
) -> Result<Option<Listed>, ResponseError> {
    log.check().map_err(|error| owner.refuse(&error))?;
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
            find_newest(owner, (place.key, log), reader, remote_deadline).await?
        }
        OffsetQuery::AtTime(time) => {
            owner.find_time((place.key, log), time, reader, remote_deadline).await?
        }
    };
    Ok(found.filter(|it| it.offset < limit).map(|it| Listed {
        offset: it.offset,
        timestamp: Some(it.timestamp),
        epoch: Some(it.leader_epoch),
    }))
}

/// The first record with the largest timestamp. The indexes name it, unless it has been deleted.
async fn find_newest(
    owner: &Partitions,
    (key, log): (PartitionKey, &ShardLog),
    reader: IoOwner,
    remote_deadline: Instant,
) -> Result<Option<TimedOffset>, ResponseError> {
    let Some(indexed) = owner.max_timestamp(key, log, remote_deadline).await? else {
        return Ok(None);
    };
    if let Some(found) = owner.find_time((key, log), indexed, reader, remote_deadline).await? {
        return Ok(Some(found));
    }
    let local = log.max_remaining_timestamp(reader).await.map_err(|error| owner.refuse(&error))?;
    let bounds = log.bounds();
    let remote = match bounds.earliest < bounds.start {
        true => owner.remote.max_timestamp(key, bounds.start, remote_deadline).await?,
        false => None,
    };
    match local.max(remote) {
        Some(largest) => owner.find_time((key, log), largest, reader, remote_deadline).await,
        None => Ok(None),
    }
}
