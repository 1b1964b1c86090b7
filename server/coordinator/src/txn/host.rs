//! What the coordinator of transactions needs of its broker, beyond what every coordinator does.

use futures_util::future::BoxFuture;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
};
use tailrace_engine::batch::Marker;
use tailrace_metadata::NodeId;

use super::transaction::Partition;
use crate::job::Outcomes;

#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub marker: Marker,
    /// Whether the transaction's records have an earlier epoch than the marker.
    pub raises_epoch: bool,
}

/// A call to another broker gives `None` if no answer came. It may have been carried out, even twice.
pub trait TxnHost: Send + Sync {
    fn node(&self) -> NodeId;

    /// One that the cluster has never given out. `None` if the controller cannot be reached.
    fn next_producer_id(&self) -> BoxFuture<'_, Option<i64>>;

    /// Writes a marker to partitions that this broker leads, and waits until it is committed.
    fn write_marker<'a>(
        &'a self,
        ending: Ending,
        partitions: &'a [Partition],
    ) -> BoxFuture<'a, Outcomes>;

    fn send_markers(
        &self,
        node: NodeId,
        request: WriteTxnMarkersRequest,
        version: i16,
    ) -> BoxFuture<'_, Option<WriteTxnMarkersResponse>>;

    /// It must not share connections with the markers, which the request may be waiting for.
    fn send_partitions(
        &self,
        node: NodeId,
        request: AddPartitionsToTxnRequest,
        version: i16,
    ) -> BoxFuture<'_, Option<AddPartitionsToTxnResponse>>;
}
