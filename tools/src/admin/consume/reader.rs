//! Fetches from each partition's leader, and hands on the records that a consumer may see.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kafka_protocol::ResponseError::OffsetOutOfRange;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_engine::batch::{HEADER_BYTES, Marker};
use tailrace_engine::{BatchError, Batches};

use super::printer::Printer;
use crate::admin::layout::{Layout, Partition, nest};
use crate::admin::offsets::{self, EARLIEST, LATEST, Offsets};
use crate::admin::refusal::{check, is_transient};
use crate::admin::session::{Session, To};

/// A broker sends a first batch that is larger than these all the same.
const PARTITION_BYTES: i32 = 1 << 20;
const RESPONSE_BYTES: i32 = 16 << 20;
/// How long a round waits for records, over all leaders.
const IDLE_WAIT: Duration = Duration::from_millis(300);
/// What is not printed of a response by then is fetched again, so that a slow pipe does not hold
/// back commits and heartbeats.
const PRINT_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Reader {
    /// The next offset of each partition that is read.
    pub positions: Offsets,
    /// Where to stop, if anywhere. A partition that is not in it is not read.
    ends: Option<Offsets>,
    read_committed: bool,
    /// `None` after a failure, since a leader may have changed.
    layout: Option<Layout>,
    was_idle: bool,
    rounds: usize,
    throttle: Duration,
    failing_since: Option<Instant>,
}

impl Reader {
    pub fn new(read_committed: bool, ends: Option<Offsets>) -> Reader {
        Reader { ends, read_committed, ..Reader::default() }
    }

    fn end(&self, partition: &Partition) -> i64 {
        self.ends.as_ref().map_or(i64::MAX, |ends| ends.get(partition).copied().unwrap_or(0))
    }

    fn unfinished(&self) -> impl Iterator<Item = &Partition> {
        self.positions.iter().filter(|(it, position)| **position < self.end(it)).map(|it| it.0)
    }

    pub fn is_done(&self) -> bool {
        self.ends.is_some() && self.unfinished().next().is_none()
    }

    /// One fetch from each leader. A passing failure is an error once it has lasted the timeout,
    /// and until then the other partitions go on.
    pub fn poll(&mut self, session: &mut Session, printer: &mut Printer) -> Result<()> {
        let error = match self.round(session, printer) {
            Err(error) if is_transient(&error) => error,
            outcome => return outcome.map(|()| self.failing_since = None),
        };
        // Not from the round's start: it may have spent its time in a write.
        if self.failing_since.get_or_insert_with(Instant::now).elapsed() >= session.timeout {
            return Err(error.context(format!("gave up after {:?}", session.timeout)));
        }
        session.waiter.pause(Duration::from_millis(100))
    }

    fn round(&mut self, session: &mut Session, printer: &mut Printer) -> Result<()> {
        let mut wanted = Vec::from_iter(self.unfinished().cloned());
        if wanted.is_empty() {
            return session.waiter.pause(IDLE_WAIT);
        }
        let layout = self.layout.take().map_or_else(|| Layout::around(session, &wanted), Ok)?;
        // A broker fills its response from the front.
        self.rounds += 1;
        let first = self.rounds % wanted.len();
        wanted.rotate_left(first);
        let mut failure = Ok(());
        let leaders = layout.by_leader(&wanted, &mut failure);
        let wait = IDLE_WAIT * u32::from(self.was_idle) / leaders.len().max(1) as u32;
        self.was_idle = true;
        for (leader, led) in leaders {
            match self.fetch(session, leader, &led, wait, printer) {
                Err(error) if !is_transient(&error) => return Err(error),
                outcome => failure = outcome.and(failure),
            }
        }
        self.layout = failure.is_ok().then_some(layout);
        failure
    }

    fn fetch(
        &mut self,
        session: &mut Session,
        leader: i32,
        led: &[Partition],
        wait: Duration,
        printer: &mut Printer,
    ) -> Result<()> {
        let partition = |it: &Partition| {
            FetchPartition::default()
                .with_partition(it.index)
                .with_fetch_offset(self.positions[it])
                .with_partition_max_bytes(PARTITION_BYTES)
        };
        let topic = |name, all| FetchTopic::default().with_topic(name).with_partitions(all);
        let mut topics = nest(led, partition, topic);
        let first = self.rounds % topics.len();
        topics.rotate_left(first);
        let request = FetchRequest::default()
            .with_max_wait_ms(wait.as_millis() as i32)
            .with_min_bytes(1)
            .with_max_bytes(RESPONSE_BYTES)
            .with_isolation_level(self.read_committed.into())
            .with_topics(topics);
        let response = session.call_held(To::Broker(leader), &request, wait + self.throttle)?;
        self.throttle = Duration::from_millis(response.throttle_time_ms.max(0) as u64);
        let (mut failure, deadline) = (check(response.error_code), Instant::now() + PRINT_FOR);
        for topic in &response.responses {
            for data in &topic.partitions {
                let partition = Partition::new(&topic.topic, data.partition_index);
                let Some(&position) = self.positions.get(&partition) else { continue };
                if data.error_code == OffsetOutOfRange.code() {
                    self.skip_deleted(session, partition, position)?;
                } else if let Err(error) = check(data.error_code) {
                    failure = Err(error.context(partition));
                } else {
                    self.deliver(&partition, data, printer, deadline)?;
                }
            }
        }
        failure
    }

    fn skip_deleted(
        &mut self,
        session: &mut Session,
        partition: Partition,
        position: i64,
    ) -> Result<()> {
        let mut at = |timestamp| {
            offsets::list(session, std::slice::from_ref(&partition), timestamp, false)
                .map(|it| it[&partition])
        };
        let (start, end) = (at(EARLIEST)?, at(LATEST)?);
        ensure!(
            position <= end,
            "offset {position} is past the end of {partition}, which is {end}"
        );
        if position < start {
            session.warn(&format!(
                "offsets {position} to {} of {partition} were deleted unread",
                start - 1
            ));
            self.positions.insert(partition, start);
        }
        Ok(())
    }

    fn deliver(
        &mut self,
        partition: &Partition,
        data: &PartitionData,
        printer: &mut Printer,
        deadline: Instant,
    ) -> Result<()> {
        let end = self.end(partition);
        let Some(position) = self.positions.get_mut(partition) else { return Ok(()) };
        let mut aborted = Vec::from_iter(data.aborted_transactions.iter().flatten());
        aborted.sort_by_key(|it| std::cmp::Reverse(it.first_offset));
        let mut aborting = HashSet::new();
        for batch in Batches::new(data.records.as_deref().unwrap_or_default()) {
            let from = *position;
            let place = || format!("{partition} is damaged at offset {from}");
            let batch = match batch {
                // A response may end in the middle of a batch.
                Err(BatchError::Truncated) => break,
                batch => batch.with_context(place)?,
            };
            batch.verify_crc().with_context(place)?;
            let header = batch.header();
            while let Some(it) = aborted.pop_if(|it| it.first_offset <= header.last_offset().0) {
                aborting.insert(it.producer_id.0);
            }
            if header.is_control() {
                if Marker::of(header, &batch.as_bytes()[HEADER_BYTES..])
                    .is_some_and(|it| !it.is_commit)
                {
                    aborting.remove(&header.producer_id());
                }
            } else if !(header.is_transactional() && aborting.contains(&header.producer_id())) {
                for record in batch.records().with_context(place)?.iter() {
                    let record = record.with_context(place)?;
                    if printer.is_done() {
                        return Ok(());
                    } else if (*position..end).contains(&record.offset.0) {
                        printer.print(partition, &record)?;
                        *position = record.offset.0 + 1;
                        if Instant::now() > deadline {
                            return Ok(());
                        }
                    }
                }
            }
            *position = header.last_offset().0.saturating_add(1).min(end).max(*position);
            self.was_idle = false;
        }
        Ok(())
    }
}
