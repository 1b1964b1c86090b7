//! A transactional producer. It has no connection, so it outlives brokers, and a clone of it sends
//! what a delayed request would.

use std::collections::HashMap;

use bytes::Bytes;
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::*;
use tailrace_kit::batches::transactional;
use tailrace_kit::requests::{self, FOREVER_MS, unique_name};
use tailrace_kit::{Client, Topic, eventually, outcome};
use uuid::Uuid;

use crate::groups::calls::Outcome;

pub const COMMIT: bool = true;
pub const ABORT: bool = false;

/// A level of `transaction.version`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The client adds each partition, and keeps its epoch.
    V1,
    /// A write adds its partition, and each transaction has an epoch of its own.
    V2,
}

pub const PROTOCOLS: [Protocol; 2] = [Protocol::V1, Protocol::V2];

impl Protocol {
    fn of_produce(self) -> i16 {
        if self == Protocol::V1 { 11 } else { 13 }
    }

    /// Of EndTxn and TxnOffsetCommit.
    pub fn version(self) -> i16 {
        if self == Protocol::V1 { 4 } else { 5 }
    }
}

/// Tries again after the errors that clients retry.
#[track_caller]
pub fn patiently<T>(mut attempt: impl FnMut() -> Outcome<T>) -> Outcome<T> {
    let passing = [
        ConcurrentTransactions,
        CoordinatorLoadInProgress,
        CoordinatorNotAvailable,
        NotCoordinator,
        NotEnoughReplicas,
        NotLeaderOrFollower,
    ];
    eventually("the answer is final", || {
        Some(attempt()).filter(|it| !it.as_ref().is_err_and(|code| passing.contains(code)))
    })
}

/// The node that coordinates a transactional id.
pub fn coordinator(client: &mut Client, name: &TransactionalId) -> i32 {
    let find = FindCoordinatorRequest::default()
        .with_key_type(1)
        .with_coordinator_keys(vec![name.0.clone()]);
    let found = patiently(|| {
        let found = client.call(&find).coordinators.remove(0);
        outcome(found.error_code, found.node_id.0)
    });
    found.unwrap()
}

/// Waits until a lone broker serves transactions, and has given out the producer id 0.
pub fn await_coordinator(client: &mut Client) {
    client.new_producer();
    let probe = Producer::new(Protocol::V2);
    coordinator(client, &probe.name);
    assert_eq!(probe.describe(client), Err(TransactionalIdNotFound));
}

#[derive(Clone, Debug)]
pub struct Producer {
    pub name: TransactionalId,
    pub id: i64,
    pub epoch: i16,
    pub timeout_ms: i32,
    pub protocol: Protocol,
    /// The next of each partition that it has written to in this epoch.
    pub sequences: HashMap<(Uuid, i32), i32>,
}

impl Producer {
    /// One that no broker has heard of.
    pub fn new(protocol: Protocol) -> Producer {
        let (name, sequences) = (TransactionalId(unique_name().0), HashMap::new());
        Producer { name, id: -1, epoch: -1, timeout_ms: FOREVER_MS, protocol, sequences }
    }

    pub fn start(client: &mut Client, protocol: Protocol) -> Producer {
        Producer::new(protocol).successor(client)
    }

    /// A new process with the same transactional id.
    #[track_caller]
    pub fn successor(&self, client: &mut Client) -> Producer {
        let mut next = Producer { id: -1, epoch: -1, ..self.clone() };
        coordinator(client, &self.name);
        next.init(client).unwrap();
        next
    }

    pub fn in_epoch(&self, epoch: i16) -> Producer {
        Producer { epoch, ..self.clone() }
    }

    /// The same, but with a producer id that no broker gives out.
    pub fn impostor(&self) -> Producer {
        Producer { id: 1 << 40, ..self.clone() }
    }

    fn go_on_as(&mut self, (id, epoch): (ProducerId, i16)) {
        (self.id, self.epoch) = (id.0, epoch);
        self.sequences.clear();
    }

    pub fn init_request(&self) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(self.name.clone()))
            .with_transaction_timeout_ms(self.timeout_ms)
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
    }

    /// Asks to go on in a new epoch.
    pub fn init(&mut self, client: &mut Client) -> Outcome {
        let given = patiently(|| {
            let response = client.call(&self.init_request());
            outcome(response.error_code, (response.producer_id, response.producer_epoch))
        });
        given.map(|it| self.go_on_as(it))
    }

    /// Clients send versions up to 3, and brokers the others.
    pub fn add_request(
        &self,
        topic: &Topic,
        partitions: &[i32],
        version: i16,
    ) -> AddPartitionsToTxnRequest {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.to_vec());
        if version < 4 {
            return AddPartitionsToTxnRequest::default()
                .with_v3_and_below_transactional_id(self.name.clone())
                .with_v3_and_below_producer_id(self.id.into())
                .with_v3_and_below_producer_epoch(self.epoch)
                .with_v3_and_below_topics(vec![topic]);
        }
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_topics(vec![topic]);
        AddPartitionsToTxnRequest::default().with_transactions(vec![transaction])
    }

    /// Adds a partition, if its protocol has it do so.
    pub fn add(&self, client: &mut Client, topic: &Topic, partition: i32) -> Outcome {
        if self.protocol == Protocol::V2 {
            return Ok(());
        }
        patiently(|| {
            let response = client.call_version(&self.add_request(topic, &[partition], 3), 3);
            outcome(
                response.results_by_topic_v3_and_below[0].results_by_partition[0]
                    .partition_error_code,
                (),
            )
        })
    }

    pub fn produce_request(&self, topic: &Topic, partition: i32, value: &str) -> ProduceRequest {
        let sequence = self.sequences.get(&(topic.id, partition)).copied().unwrap_or(0);
        let batch = transactional(self.id, self.epoch, sequence, &[value]);
        requests::produce(topic, [(partition, batch)])
            .with_transactional_id(Some(self.name.clone()))
    }

    /// Sends one record to the leader, and returns its offset.
    pub fn produce(
        &mut self,
        client: &mut Client,
        topic: &Topic,
        partition: i32,
        value: &str,
    ) -> Outcome<i64> {
        let request = self.produce_request(topic, partition, value);
        let offset = patiently(|| {
            let response = client.call_version(&request, self.protocol.of_produce());
            let written = &response.responses[0].partition_responses[0];
            outcome(written.error_code, written.base_offset)
        })?;
        *self.sequences.entry((topic.id, partition)).or_default() += 1;
        Ok(offset)
    }

    /// Adds and produces, where one broker is both coordinator and leader.
    #[track_caller]
    pub fn write(
        &mut self,
        client: &mut Client,
        topic: &Topic,
        partition: i32,
        value: &str,
    ) -> i64 {
        self.add(client, topic, partition).unwrap();
        self.produce(client, topic, partition, value).unwrap()
    }

    pub fn add_group_request(&self, group: &GroupId) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group.clone())
    }

    /// Adds a group, if its protocol has it do so.
    pub fn add_group(&self, client: &mut Client, group: &GroupId) -> Outcome {
        match self.protocol {
            Protocol::V1 => {
                patiently(|| outcome(client.call(&self.add_group_request(group)).error_code, ()))
            }
            Protocol::V2 => Ok(()),
        }
    }

    /// Commits an offset of partition 0, from outside the group.
    pub fn offset_request(
        &self,
        group: &GroupId,
        topic: &Topic,
        offset: i64,
    ) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.id)
            .with_partitions(vec![partition]);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(group.clone())
            .with_topics(vec![topic])
    }

    pub fn send_offset(&self, client: &mut Client, request: &TxnOffsetCommitRequest) -> Outcome {
        patiently(|| {
            let response = client.call_version(request, self.protocol.version());
            outcome(response.topics[0].partitions[0].error_code, ())
        })
    }

    /// Adds the group and sends the offset, where one broker coordinates both.
    #[track_caller]
    pub fn stage(&self, client: &mut Client, group: &GroupId, topic: &Topic, offset: i64) {
        self.add_group(client, group).unwrap();
        self.send_offset(client, &self.offset_request(group, topic, offset)).unwrap();
    }

    pub fn end_request(&self, is_commit: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(self.name.clone())
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(is_commit)
    }

    /// Returns once the transaction is decided.
    pub fn end(&mut self, client: &mut Client, is_commit: bool) -> Outcome {
        let next = patiently(|| {
            let response =
                client.call_version(&self.end_request(is_commit), self.protocol.version());
            outcome(response.error_code, (response.producer_id, response.producer_epoch))
        })?;
        if self.protocol == Protocol::V2 {
            self.go_on_as(next);
        }
        Ok(())
    }

    /// Returns once its markers are written too.
    #[track_caller]
    pub fn finish(&mut self, client: &mut Client, is_commit: bool) {
        self.end(client, is_commit).unwrap();
        self.await_state(client, if is_commit { "CompleteCommit" } else { "CompleteAbort" });
    }

    /// A marker in its present epoch, as an operator's tool sends one.
    pub fn marker_request(
        &self,
        topic: &TopicName,
        partition: i32,
        is_commit: bool,
    ) -> WriteTxnMarkersRequest {
        let topic = WritableTxnMarkerTopic::default()
            .with_name(topic.clone())
            .with_partition_indexes(vec![partition]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_transaction_result(is_commit)
            .with_topics(vec![topic]);
        WriteTxnMarkersRequest::default().with_markers(vec![marker])
    }

    pub fn describe_request(&self) -> DescribeTransactionsRequest {
        DescribeTransactionsRequest::default().with_transactional_ids(vec![self.name.clone()])
    }

    pub fn describe(&self, client: &mut Client) -> Outcome<TransactionState> {
        patiently(|| {
            let state = client.call(&self.describe_request()).transaction_states.remove(0);
            outcome(state.error_code, state)
        })
    }

    #[track_caller]
    pub fn state(&self, client: &mut Client) -> String {
        self.describe(client).unwrap().transaction_state.to_string()
    }

    #[track_caller]
    pub fn await_state(&self, client: &mut Client, state: &str) {
        eventually(&format!("the transaction is in {state}"), || {
            (self.state(client) == state).then_some(())
        });
    }
}

/// Makes a marker one that a coordinator sends when it has raised the epoch: in version 1, or else in 2.
pub fn from_coordinator(
    mut request: WriteTxnMarkersRequest,
    by_tag: bool,
) -> WriteTxnMarkersRequest {
    match by_tag {
        true => _ = request.markers[0].unknown_tagged_fields.insert(10_000, Bytes::new()),
        false => request.markers[0].transaction_version = 2,
    }
    request
}

pub fn send_marker(client: &mut Client, request: &WriteTxnMarkersRequest) -> Outcome {
    outcome(client.call(request).markers[0].topics[0].partitions[0].error_code, ())
}

pub fn producers_request(topic: &Topic, partitions: &[i32]) -> DescribeProducersRequest {
    let topic = describe_producers_request::TopicRequest::default()
        .with_name(topic.name.clone())
        .with_partition_indexes(partitions.to_vec());
    DescribeProducersRequest::default().with_topics(vec![topic])
}
