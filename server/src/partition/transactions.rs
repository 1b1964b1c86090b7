//! What transactions ask of the owners of logs.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tailrace_engine::batch::{Check, Marker, ValidBatch};
use tailrace_engine::local::ProducerState;
use tailrace_engine::{BatchHeader, Offset};
use tailrace_runtime::now_ms;

use super::acks::Acks;
use super::catalog::Place;
use super::host::Partitions;
use super::refusal::code_for_batch;

/// How long a marker waits for followers, before its coordinator is told to send it again.
pub const MARKER_PATIENCE: Duration = Duration::from_secs(10);

/// How a log stands to a transactional batch.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    /// Whether its transaction has records there already, so that it needs no verifying.
    pub is_open: bool,
    /// Where the producer's last marker is.
    pub last_marker: Option<Offset>,
    pub end: Offset,
}

impl Partitions {
    /// With `holds_place`, a batch that is then refused keeps those behind it from being taken for
    /// the producer's first.
    pub async fn probe(
        self: &Rc<Self>,
        batches: Vec<(Place, BatchHeader)>,
        holds_place: bool,
    ) -> Vec<Result<Probe, ResponseError>> {
        let look = move |owner: Rc<Partitions>, share: Vec<(Place, BatchHeader)>| async move {
            let probe = |(place, header): (Place, BatchHeader)| {
                let log = owner.led_log(place)?;
                let known = log.producer(header.producer_id());
                if known.is_some_and(|it| it.epoch > header.producer_epoch()) {
                    return Err(ResponseError::InvalidProducerEpoch);
                }
                if holds_place {
                    log.expect_retry(&header);
                }
                let is_open = known.is_some_and(|it| {
                    it.epoch == header.producer_epoch() && it.transaction.is_some()
                });
                Ok(Probe {
                    is_open,
                    last_marker: known.and_then(|it| it.last_marker),
                    end: log.bounds().end,
                })
            };
            share.into_iter().map(probe).collect()
        };
        self.scatter(batches.into_iter().map(Ok), look).await.collect().await
    }

    /// Returns once the marker is committed in each.
    pub async fn write_marker(
        self: Rc<Self>,
        places: Vec<Place>,
        marker: Marker,
        raises_epoch: bool,
    ) -> Vec<Result<(), ResponseError>> {
        let batch = marker.build(now_ms()).and_then(|mut it| ValidBatch::take_replicated(&mut it));
        let batch = batch
            .map(|it| it.checked_as(Check::Marker { raises_epoch }))
            .map_err(|it| code_for_batch(&it));
        let batches = places.into_iter().map(|place| Ok((place, batch.clone()?))).collect();
        let answers = self.append(batches, Acks::All(MARKER_PATIENCE)).await.collect().await;
        answers.into_iter().map(|it| it.map(drop)).collect()
    }

    /// The producers of each replica, whether or not it leads.
    pub async fn producers(
        self: &Rc<Self>,
        places: Vec<Result<Place, ResponseError>>,
    ) -> Vec<Result<Vec<ProducerState>, ResponseError>> {
        let list = async |owner: Rc<Partitions>, share: Vec<(Place, ())>| {
            let mut answers = Vec::with_capacity(share.len());
            for (place, ()) in share {
                answers.push(owner.replica(place.key).map(|it| it.log.producers()));
                tokio::task::yield_now().await;
            }
            answers
        };
        self.scatter(places.into_iter().map(|it| Ok((it?, ()))), list).await.collect().await
    }

    /// The age of the oldest open transaction in this shard's logs.
    pub async fn oldest_transaction(&self) -> Duration {
        let mut oldest = None;
        self.visit_logs(|_, log| oldest = oldest.max(log.oldest_transaction())).await;
        oldest.unwrap_or_default()
    }
}
