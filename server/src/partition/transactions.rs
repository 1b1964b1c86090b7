//! What transactions ask of the owners of logs.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_engine::batch::{Check, Marker, ValidBatch};
use tailrace_engine::local::ProducerState;
use tailrace_engine::{BatchHeader, Offset};
use tailrace_metadata::replica::Acks;
use tailrace_runtime::now_ms;

use crate::catalog::Place;
use crate::produce::append;
use crate::replica::code_for_batch;
use crate::shard::{Shard, ask_each};

/// How long a marker waits for followers, before its coordinator is told to send it again.
pub const MARKER_PATIENCE: Duration = Duration::from_secs(10);

/// How a log stands to a transactional batch.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    /// Whether its transaction has records there already, so that it needs no verifying.
    pub is_open: bool,
    /// Where the producer's last marker is. Verifying and appending are two steps, so the log refuses
    /// the batch if another marker has come between them.
    pub last_marker: Option<Offset>,
    pub end: Offset,
}

/// With `holds_place`, a batch that is then refused keeps those behind it from being taken for
/// the producer's first.
pub async fn probe(
    shard: &Rc<Shard>,
    batches: Vec<(Place, BatchHeader)>,
    holds_place: bool,
) -> Vec<Result<Probe, ResponseError>> {
    let look = async move |owner: &Shard, place, header: BatchHeader| {
        let log = owner.replicas.led_log(place)?;
        let known = log.producer(header.producer_id());
        if known.is_some_and(|it| it.epoch > header.producer_epoch()) {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        if holds_place {
            log.expect_retry(&header);
        }
        let is_open =
            known.is_some_and(|it| it.epoch == header.producer_epoch() && it.transaction.is_some());
        Ok(Probe {
            is_open,
            last_marker: known.and_then(|it| it.last_marker),
            end: log.bounds().end,
        })
    };
    ask_each(shard, batches.into_iter().map(Ok), look).await
}

/// Returns once the marker is committed in each.
pub async fn write_marker(
    shard: Rc<Shard>,
    places: Vec<Place>,
    marker: Marker,
    raises_epoch: bool,
) -> Vec<Result<(), ResponseError>> {
    let batch = marker.build(now_ms()).and_then(|mut it| ValidBatch::take_replicated(&mut it));
    let batch = batch
        .map(|it| it.checked_as(Check::Marker { raises_epoch }))
        .map_err(|it| code_for_batch(&it));
    let batches = places.into_iter().map(|place| Ok((place, batch.clone()?))).collect();
    let answers = append(&shard, batches, Acks::All(MARKER_PATIENCE)).await.collect().await;
    answers.into_iter().map(|it| it.map(drop)).collect()
}

/// The producers of each replica, whether or not it leads.
pub async fn producers(
    shard: &Rc<Shard>,
    places: Vec<Result<Place, ResponseError>>,
) -> Vec<Result<Vec<ProducerState>, ResponseError>> {
    let list = async |owner: &Shard, place: Place, ()| {
        // One log may have very many.
        tokio::task::yield_now().await;
        Ok(owner.replicas.get(place.key)?.log.producers())
    };
    ask_each(shard, places.into_iter().map(|it| Ok((it?, ()))), list).await
}
