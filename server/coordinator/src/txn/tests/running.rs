use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, WriteTxnMarkersRequest,
    WriteTxnMarkersResponse,
};
use tailrace_engine::Batch;
use tailrace_metadata::{Image, NewTopic, NodeId, Refusal};

use crate::tests::{Answer, Bench, PATIENCE, Write};
use crate::txn::machine::{Setup, TxnMachine};
use crate::txn::markers::Markers;
use crate::txn::{Ending, Partition, State, Transaction, TxnHost, record};
use crate::{Host, LedPartition, Outcomes};

/// A cluster with no topics, so that a transaction's markers are done as soon as they are begun.
struct NoTopics;

#[rustfmt::skip]
impl Host for NoTopics {
    fn image(&self) -> Arc<Image> { Arc::default() }
    fn settings(&self) -> Arc<tailrace_config::Settings> { unreachable!() }
    fn changes(&self) -> BoxStream<'static, ()> { unreachable!() }
    fn partition_count(&self, _: &str) -> Option<usize> { unreachable!() }
    fn led_partitions(&self, _: &str) -> Vec<LedPartition> { unreachable!() }
    fn create_topic(&self, _: NewTopic, _: Duration) -> BoxFuture<'_, Result<(), Refusal>> { unreachable!() }
}

#[rustfmt::skip]
impl TxnHost for NoTopics {
    fn node(&self) -> NodeId { unreachable!() }
    fn next_producer_id(&self) -> BoxFuture<'_, Option<i64>> { unreachable!() }
    fn write_marker<'a>(&'a self, _: Ending, _: &'a [Partition]) -> BoxFuture<'a, Outcomes> { unreachable!() }
    fn send_markers(&self, _: NodeId, _: WriteTxnMarkersRequest, _: i16) -> BoxFuture<'_, Option<WriteTxnMarkersResponse>> { unreachable!() }
    fn send_partitions(&self, _: NodeId, _: AddPartitionsToTxnRequest, _: i16) -> BoxFuture<'_, Option<AddPartitionsToTxnResponse>> { unreachable!() }
}

/// Starts a runner, and has a transaction begin and commit in its first step.
fn commit(write_timeout: Duration) -> (Bench<TxnMachine>, Answer<()>) {
    let markers = Arc::new(Markers::new(Arc::new(NoTopics), Arc::new(NoTopics)));
    let setup = Setup { markers, expiration_ms: 1 << 40 };
    let bench = Bench::new(setup, write_timeout);
    let answer = bench.submit(|machine: &mut TxnMachine| {
        let id = "id".into();
        let new = Transaction::new(7, 600_000);
        let producer = machine.change(&id, |it, _| Ok(it.insert(new).producer)).unwrap();
        let partitions = [("topic".into(), 0)];
        machine.change(&id, |it, ms| it.as_mut().unwrap().add(producer, &partitions, ms)).unwrap();
        machine.change(&id, |it, _| it.as_mut().unwrap().end(producer, true, true, None)).unwrap();
        Ok(())
    });
    (bench, answer)
}

fn state_in(write: &Write) -> State {
    let records = Batch::parse(&write.batches[0]).unwrap().records().unwrap();
    let record = records.iter().next().unwrap().unwrap();
    record::decode(record.key.unwrap(), record.value).unwrap().unwrap().1.unwrap().state
}

#[tokio::test]
async fn decision_whose_write_failed_is_carried_out_if_the_log_holds_it() {
    let (mut bench, answer) = commit(PATIENCE);
    let decision = bench.next_write().await;
    assert_eq!(state_in(&decision), State::Ending { is_commit: true });
    bench.store(decision, Err(KafkaStorageError));
    assert_eq!(answer.await, Ok(Err(NotCoordinator)));
    assert_eq!(state_in(&bench.next_write().await), State::Ended { is_commit: true });
}

#[tokio::test]
async fn slow_decision_is_carried_out_with_no_second_load() {
    let (mut bench, answer) = commit(Duration::from_millis(10));
    let decision = bench.next_write().await;
    assert_eq!(answer.await, Ok(Err(CoordinatorNotAvailable)));
    let _no_reads = bench.reading.clone().try_lock_owned().unwrap();
    bench.store(decision, Ok(()));
    assert_eq!(state_in(&bench.next_write().await), State::Ended { is_commit: true });
}
