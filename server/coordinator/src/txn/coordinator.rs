//! [`Coordinator`]: takes each request about a transaction to the runner that has its id.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, ProducerId, TransactionalId};
use tailrace_config::{Settings, keys};
use tailrace_metadata::{NewTopic, NodeId};
use tokio::time::{Instant, timeout_at};

use super::host::{Ending, TxnHost};
use super::machine::{Setup, TOPIC, TxnMachine};
use super::markers::{Markers, by_topic, outcome};
use super::transaction::{Objection, Partition, Producer, Transaction};
use crate::codec::{MAX_TEXT_BYTES, Text};
use crate::host::{Host, until};
use crate::job::Outcomes;
use crate::runner::Limits;
use crate::runtime::{CoordinatorRuntime, locate};

/// What all of a broker's transactional ids may hold.
const MEMORY_BYTES: usize = 256 << 20;

/// Requests wait this long for a write before they are told to try again.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a request waits for the last transaction's markers. A client that is told to try again
/// would pause for longer than they take.
const MARKERS_WITHIN: Duration = Duration::from_millis(500);

/// The version of AddPartitionsToTxn that brokers send each other.
const ENLIST_VERSION: i16 = 5;

/// This broker's part in transactions. Its methods run on the control runtime.
#[derive(Clone)]
pub struct Coordinator {
    runtime: Arc<CoordinatorRuntime<TxnMachine>>,
    host: Arc<dyn Host>,
    txn_host: Arc<dyn TxnHost>,
    max_timeout_ms: i32,
}

impl Coordinator {
    pub fn start(
        settings: &Settings,
        host: Arc<dyn Host>,
        txn_host: Arc<dyn TxnHost>,
    ) -> Coordinator {
        let config = &settings.broker().transactions;
        let configs = [
            (keys::SEGMENT_BYTES.name().into(), config.segment_bytes.to_string()),
            (keys::MIN_INSYNC_REPLICAS.name().into(), config.min_isr.to_string()),
            (keys::UNCLEAN_LEADER_ELECTION_ENABLE.name().into(), "false".to_owned()),
        ];
        let topic = NewTopic {
            name: TOPIC.to_owned(),
            partitions: config.partitions,
            replication_factor: config.replication_factor,
            assignments: Vec::new(),
            configs: configs.into(),
        };
        let limits = Limits::new(WRITE_TIMEOUT, MEMORY_BYTES);
        let markers = Arc::new(Markers::new(host.clone(), txn_host.clone()));
        let setup = Setup { markers, expiration_ms: config.id_expiration_ms };
        let runtime = CoordinatorRuntime::new(topic, limits, host.clone(), setup);
        Coordinator { runtime, host, txn_host, max_timeout_ms: config.max_timeout_ms }
    }

    /// Answers every waiting request, and refuses later ones.
    pub async fn stop(&self) {
        self.runtime.stop().await;
    }

    /// Creates `__transaction_state` unless it exists, and waits until this broker has opened it.
    pub async fn ensure_topic(&self) -> Result<(), ResponseError> {
        self.runtime.ensure_topic().await
    }

    /// Runs `rule` on an id, with the time and perhaps a new producer id, until it has what it needs.
    /// Returns once all that it saw is committed.
    async fn change<T: Send + 'static>(
        &self,
        id: &str,
        rule: impl Fn(&mut Option<Transaction>, i64, Option<i64>) -> Result<T, Objection>
        + Send
        + Sync
        + 'static,
    ) -> Result<T, ResponseError> {
        if id.is_empty() || id.len() > MAX_TEXT_BYTES {
            return Err(InvalidRequest);
        }
        let (id, rule) = (Text::from(id), Arc::new(rule));
        let mut spare_id = None;
        let mut deadline = None;
        loop {
            let partition = self.runtime.partition_of(&id)?;
            let (asked, id, rule) = (&id, id.clone(), rule.clone());
            let work = move |machine: &mut TxnMachine| {
                let result = machine.change(&id, |entry, wall_ms| rule(entry, wall_ms, spare_id));
                Ok(result.map_err(|it| (it, (it == Objection::Busy).then(|| machine.ended(&id)))))
            };
            match self.runtime.call_partition(partition, work).await? {
                Ok(value) => return Ok(value),
                Err((Objection::Refused(code), _)) => {
                    if matches!(code, ProducerFenced | InvalidProducerIdMapping | InvalidTxnState) {
                        self.confirm(asked).await?;
                    }
                    return Err(code);
                }
                Err((_, Some(mut ended))) => {
                    let deadline = *deadline.get_or_insert_with(|| Instant::now() + MARKERS_WITHIN);
                    let _ = timeout_at(deadline, ended.changed())
                        .await
                        .map_err(|_| ConcurrentTransactions)?;
                }
                Err((_, None)) => {
                    let given = self.txn_host.next_producer_id().await;
                    spare_id = Some(given.ok_or(CoordinatorLoadInProgress)?);
                }
            }
        }
    }

    /// Before a refusal that ends a producer or its transaction. A coordinator that has been deposed
    /// unawares has old state, and finds out only by a write.
    async fn confirm(&self, id: &str) -> Result<(), ResponseError> {
        let (partition, id) = (self.runtime.partition_of(id)?, Text::from(id));
        let touch = move |machine: &mut TxnMachine| {
            machine.table.touch(&id);
            Ok(())
        };
        self.runtime.call_partition(partition, touch).await
    }

    /// Gives the id to a new producer, which fences the last, or a new epoch to `claimed`.
    pub async fn init(
        &self,
        id: &str,
        claimed: Option<Producer>,
        timeout_ms: i32,
    ) -> Result<Producer, ResponseError> {
        if !id.is_empty() && !(1..=self.max_timeout_ms).contains(&timeout_ms) {
            return Err(InvalidTransactionTimeout);
        }
        self.change(id, move |entry, _, spare_id| match entry {
            Some(known) => known.init(claimed, timeout_ms, spare_id),
            None => {
                let new = Transaction::new(spare_id.ok_or(Objection::NeedsId)?, timeout_ms);
                Ok(entry.insert(Transaction { previous: claimed, ..new }).producer)
            }
        })
        .await
    }

    /// Adds partitions to the producer's transaction, and so may begin one.
    pub async fn add(
        &self,
        id: &str,
        producer: Producer,
        partitions: Vec<Partition>,
    ) -> Result<(), ResponseError> {
        self.change(id, move |entry, now_ms, _| known(entry)?.add(producer, &partitions, now_ms))
            .await
    }

    /// Whether each partition is in the producer's open transaction.
    pub async fn verify(
        &self,
        id: &str,
        producer: Producer,
        partitions: Vec<Partition>,
    ) -> Result<Outcomes, ResponseError> {
        let verify = self.change(id, move |entry, _, _| {
            let transaction = known(entry)?;
            transaction.admit(producer)?;
            let check =
                |it| transaction.partitions.contains(it).then_some(()).ok_or(TransactionAbortable);
            Ok(partitions.iter().map(check).collect())
        });
        let outcomes: Outcomes = verify.await?;
        if outcomes.iter().any(Result::is_err) {
            self.confirm(id).await?;
        }
        Ok(outcomes)
    }

    /// Returns once the decision is committed. The markers follow.
    pub async fn end(
        &self,
        id: &str,
        producer: Producer,
        is_commit: bool,
        raises_epoch: bool,
    ) -> Result<Producer, ResponseError> {
        self.change(id, move |entry, _, spare_id| {
            known(entry)?.end(producer, is_commit, raises_epoch, spare_id)
        })
        .await
    }

    pub async fn describe(&self, id: &str) -> Result<Transaction, ResponseError> {
        self.change(id, |entry, _, _| Ok(entry.clone().ok_or(TransactionalIdNotFound)?)).await
    }

    /// What `pick` makes of each id that this broker coordinates.
    pub async fn list<T: Send + 'static>(
        &self,
        pick: impl Fn(&Text, &Transaction) -> Option<T> + Send + Sync + 'static,
    ) -> Result<Vec<T>, ResponseError> {
        let pick = Arc::new(pick);
        let pick_all = move |machine: &TxnMachine| {
            Vec::from_iter(machine.table.iter().filter_map(|(id, it)| pick(id, it)))
        };
        let mut all = Vec::new();
        for answer in self.runtime.inspect_each(pick_all).await {
            all.extend(answer.map_err(|_| CoordinatorLoadInProgress)?);
        }
        Ok(all)
    }

    /// How many transactional ids this broker coordinates, and their bytes.
    pub async fn extent(&self) -> (usize, usize) {
        self.runtime.extent().await
    }

    /// Writes a marker to partitions that this broker leads.
    pub async fn write_marker(&self, ending: Ending, partitions: &[Partition]) -> Outcomes {
        self.txn_host.write_marker(ending, partitions).await
    }

    /// For a leader that has been sent a transaction's first write to some partitions: asks the id's
    /// coordinator, wherever that is, whether they are in it. With `may_add`, they are added.
    pub async fn enlist(
        &self,
        id: &str,
        producer: Producer,
        partitions: Vec<Partition>,
        may_add: bool,
    ) -> Outcomes {
        let count = partitions.len();
        let coordinator = || locate(&self.host.image(), TOPIC, id);
        let outcomes = match coordinator() {
            None => Err(CoordinatorNotAvailable),
            Some(node) if node != self.txn_host.node() => tokio::select! {
                outcomes = self.ask(node, enlisting(id, producer, &partitions, may_add)) => outcomes,
                true = until(&*self.host, || coordinator() != Some(node)) => Err(NotCoordinator),
            },
            Some(_) if may_add => {
                self.add(id, producer, partitions).await.map(|()| vec![Ok(()); count])
            }
            Some(_) => self.verify(id, producer, partitions).await,
        };
        let outcomes =
            outcomes.and_then(|it| if it.len() == count { Ok(it) } else { Err(NotCoordinator) });
        let explain = |code| match code {
            ProducerFenced => InvalidProducerEpoch,
            ClusterAuthorizationFailed => InvalidTxnState,
            // Another of the partitions is unknown to the coordinator as yet.
            OperationNotAttempted => CoordinatorNotAvailable,
            code => code,
        };
        let outcomes = outcomes.unwrap_or_else(|code| vec![Err(code); count]);
        outcomes.into_iter().map(|it| it.map_err(explain)).collect()
    }

    async fn ask(
        &self,
        node: NodeId,
        request: AddPartitionsToTxnRequest,
    ) -> Result<Outcomes, ResponseError> {
        let response = self.txn_host.send_partitions(node, request, ENLIST_VERSION).await;
        let response = response.ok_or(CoordinatorNotAvailable)?;
        outcome(response.error_code)?;
        let topics = response.results_by_transaction.iter().flat_map(|it| &it.topic_results);
        let partitions = topics.flat_map(|it| &it.results_by_partition);
        Ok(partitions.map(|it| outcome(it.partition_error_code)).collect())
    }
}

fn known(entry: &mut Option<Transaction>) -> Result<&mut Transaction, ResponseError> {
    entry.as_mut().ok_or(InvalidProducerIdMapping)
}

fn enlisting(
    id: &str,
    producer: Producer,
    partitions: &[Partition],
    may_add: bool,
) -> AddPartitionsToTxnRequest {
    let topics = by_topic(partitions).map(|(name, indexes)| {
        AddPartitionsToTxnTopic::default().with_name(name).with_partitions(indexes)
    });
    let transaction = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(TransactionalId(id.to_owned().into()))
        .with_producer_id(ProducerId(producer.id))
        .with_producer_epoch(producer.epoch)
        .with_verify_only(!may_add)
        .with_topics(topics.collect());
    AddPartitionsToTxnRequest::default().with_transactions(vec![transaction])
}
