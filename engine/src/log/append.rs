//! The write path. Batches queue, and each turn the queue becomes one vectored write.
//!
//! Offsets and producer state are worked out on the side and applied only once the write, and the
//! sync if one is due, has completed. So a failure has nothing to undo but the file's length.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::oneshot;

use super::config::LogConfig;
use super::names::Kind;
use super::producers::{Producer, Written};
use super::segment::{MAX_SEGMENT_BYTES, Segment};
use super::state::{Appended, Queued, ShardLog, State};
use crate::batch::{BatchHeader, Check, Marker, ValidBatch};
use crate::error::{Error, Result};
use crate::io::{Gather, Lane};
use crate::types::{LeaderEpoch, Mark, Offset, millis};

/// One write takes at most this many batches, and stops growing at this size.
const GROUP_BATCHES: usize = 256;
const GROUP_BYTES: u64 = 1 << 20;

/// The outcome of an append. Dropping it does not withdraw the batch.
pub struct Appending(oneshot::Receiver<Result<Appended>>);

impl Future for Appending {
    type Output = Result<Appended>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|sent| sent.unwrap_or(Err(Error::Closed)))
    }
}

/// The batches of one write.
struct Group {
    start: Mark,
    end: Mark,
    bytes: Gather,
    headers: Vec<BatchHeader>,
    /// One for each control batch among them.
    markers: Vec<Option<Marker>>,
    /// The producers in this group, as they will be after it.
    producers: Vec<(i64, Producer)>,
    /// Duplicates are here too, and share the fate of the write.
    outcomes: Vec<(oneshot::Sender<Result<Appended>>, Appended)>,
    has_gap: bool,
}

impl ShardLog {
    /// Queues a batch to get the next offsets. It is written, and visible, when the result says so,
    /// and synced if `flush_messages` asks for it. The caller bounds what it queues.
    pub fn append(self: &Rc<Self>, batch: ValidBatch, epoch: LeaderEpoch) -> Appending {
        self.enqueue(batch, Some(epoch))
    }

    /// As [`ShardLog::append`], for a batch that has its offsets and epoch from a leader.
    pub fn append_as_follower(self: &Rc<Self>, batch: ValidBatch) -> Appending {
        self.enqueue(batch, None)
    }

    /// How long the write of a batch took, with its sync. Ask as soon as it is appended: the answer
    /// is zero after a few more writes, as it is for a duplicate.
    pub fn disk_time(&self, appended: &Appended) -> Duration {
        let time = self.tail.write_time(appended.base_offset);
        time.filter(|_| !appended.is_duplicate).unwrap_or_default()
    }

    fn enqueue(self: &Rc<Self>, batch: ValidBatch, epoch: Option<LeaderEpoch>) -> Appending {
        let (outcome, appending) = oneshot::channel();
        if let Err(error) = self.check() {
            let _ = outcome.send(Err(error));
        } else {
            self.queue.borrow_mut().push_back(Queued { batch, epoch, outcome });
            if !self.tasks.writer.replace(true) {
                // It runs after the tasks that are ready now, so their batches join this one.
                let log = self.clone();
                tokio::task::spawn_local(async move {
                    log.drain_queue().await;
                    log.tasks.writer.set(false);
                });
            }
        }
        Appending(appending)
    }

    /// Returns once every batch queued so far has been written, or has failed.
    pub async fn drain_queue(self: &Rc<Self>) {
        loop {
            let _writing = self.writing.lock().await;
            let Some(first) = self.queue.borrow().front().map(|it| (it.batch.header, it.epoch))
            else {
                self.queue.borrow_mut().shrink_to(4);
                return;
            };
            if let Err(error) = self.write_next_group(first).await {
                // Writing these now would reorder them with the retries of those that failed.
                self.fail_queued(&error);
            }
        }
    }

    pub(super) fn fail_queued(&self, error: &Error) {
        for queued in self.queue.take() {
            self.state
                .borrow_mut()
                .producers
                .expect_retry(&queued.batch.header, self.context.now_ms());
            let _ = queued.outcome.send(Err(error.clone()));
        }
    }

    async fn write_next_group(
        self: &Rc<Self>,
        first: (BatchHeader, Option<LeaderEpoch>),
    ) -> Result<()> {
        self.disk.check()?;
        let must_roll = {
            let state = self.state.borrow();
            state.must_roll
                || !self.fits(&state, state.end, 0, &placed(first.0, first.1, state.end.offset))
        };
        if must_roll {
            Box::pin(self.roll()).await?;
        }
        let mut group = self.take_group();
        let mut result = self.write(&mut group).await;
        if result.is_err() {
            let producers = &mut self.state.borrow_mut().producers;
            group
                .headers
                .iter()
                .for_each(|header| producers.expect_retry(header, self.context.now_ms()));
        } else if group.has_gap {
            // Past the checkpoint, recovery would take the gap for the end of the log.
            let _tending = self.tending.lock().await;
            result = Box::pin(self.checkpoint_on(Lane::Recovery))
                .await
                .map_err(|error| self.disk.take_offline(error));
        }
        for (outcome, appended) in group.outcomes {
            let _ = outcome.send(result.clone().map(|()| appended));
        }
        result
    }

    /// Whether a batch may follow `end`, the end of `unindexed` batches, in the active segment.
    fn fits(&self, state: &State, end: Mark, unindexed: usize, header: &BatchHeader) -> bool {
        let (config, segment) = (self.config.borrow(), state.active());
        let span_ms = segment
            .first_timestamp
            .filter(|&first| first >= 0)
            .map(|first| header.max_timestamp().saturating_sub(first));
        end.position == 0
            || end.position + header.size_bytes() as u64
                <= config.segment_bytes.min(MAX_SEGMENT_BYTES)
                && span_ms.is_none_or(|span_ms| span_ms <= self.span_ms(&config, segment.base))
                && segment.can_index(header.last_offset().max(segment.base))
                && !segment.indexes.would_pass(unindexed as u64 + 1, config.segment_index_bytes)
    }

    /// The roll time of the segment at `base`.
    pub(super) fn span_ms(&self, config: &LogConfig, base: Offset) -> i64 {
        millis(config.segment_span)
            - self.spread(base, millis(config.segment_jitter.min(config.segment_span)))
    }

    /// Starts a new segment, and leaves syncing the old one to the background. The caller holds `writing`.
    pub(super) async fn roll(self: &Rc<Self>) -> Result<()> {
        let base = {
            let mut state = self.state.borrow_mut();
            state.must_roll = true;
            state.end.offset
        };
        let dir = self.dir.clone();
        let file = self
            .disk
            .run(Lane::Append, move |disk| Segment::create_files(disk, &dir, base))
            .await?;

        {
            let mut state = self.state.borrow_mut();
            state.active_mut().indexes.close_time_index();
            state.segments.push(Segment::empty(base));
            (state.end, state.must_roll) = (Mark::start_of(base), false);
        }
        self.context.files.put(self.file_key(base, Kind::Log), file);
        self.checkpoint_in_background();
        Ok(())
    }

    /// Takes from the queue what goes in the next write, and answers those that are refused.
    fn take_group(&self) -> Group {
        let (state, mut queue) = (self.state.borrow(), self.queue.borrow_mut());
        let count = queue.len().min(GROUP_BATCHES);
        let mut group = Group {
            start: state.end,
            end: state.end,
            bytes: Gather::default(),
            headers: Vec::with_capacity(count),
            markers: Vec::new(),
            producers: Vec::new(),
            outcomes: Vec::with_capacity(count),
            has_gap: false,
        };
        group.bytes.reserve_for(
            queue.iter().take(count).map(|it| (size_of::<BatchHeader>(), it.batch.body.len())),
        );
        for taken in 0..count {
            let Some(next) = queue.front() else { break };
            let header = placed(next.batch.header, next.epoch, group.end.offset);
            let is_full = group.end.position - group.start.position >= GROUP_BYTES;
            if taken > 0 && (is_full || !self.fits(&state, group.end, group.headers.len(), &header))
            {
                break;
            }
            let Some(Queued { batch, epoch, outcome }) = queue.pop_front() else { break };
            match group.add(&state, header, batch.body, epoch.map_or(Check::None, |_| batch.check))
            {
                Ok(appended) => group.outcomes.push((outcome, appended)),
                Err(refusal) => _ = outcome.send(Err(refusal)),
            }
        }
        group
    }

    async fn write(self: &Rc<Self>, group: &mut Group) -> Result<()> {
        if group.headers.is_empty() {
            return Ok(());
        }
        let (io, tails) = (&self.context.io, &self.context.tails);
        let uses_reserve = self.config.borrow().uses_reserve;
        self.disk.admit(group.end.position - group.start.position, uses_reserve).await?;
        let file = self.file(group.start.segment, Kind::Log, Lane::Append).await?;
        let pieces = group.bytes.take();
        let sync_due = self.is_sync_due(group.end);
        // A reader that arrives during the write finds this group in the file.
        let for_tail = tails.wants(&self.tail).then(|| pieces.clone());
        let started = Instant::now();
        let mut result = io.write(&self.disk, &file, pieces, group.start.position).await;
        if result.is_ok() && sync_due {
            result = Box::pin(self.sync_through(group.end, Lane::Sync)).await;
        }
        if let Err(error) = result {
            let (position, _syncing) = (group.start.position, self.syncing.lock().await);
            let cut = self.disk.run(Lane::Sync, move |disk| {
                // The write may have met a disk that another process has filled. A look ends the allowance.
                let _ = disk.refresh_space();
                disk.check().and_then(|()| file.cut_to(position))
            });
            return Err(Box::pin(cut)
                .await
                .map_or_else(|cause| self.disk.take_offline(cause), |()| error));
        }
        self.tail.note_write(group.start.offset, started.elapsed());
        match for_tail {
            Some(pieces) => tails.push(&self.tail, group.start, &pieces),
            None => self.tail.clear(),
        }
        self.publish(group);
        Ok(())
    }

    fn publish(self: &Rc<Self>, group: &Group) {
        let grown_bytes = group.end.position - group.start.position;
        {
            let (state, now_ms) = (&mut *self.state.borrow_mut(), self.context.now_ms());
            let (active, interval_bytes) =
                (state.active_mut(), self.config.borrow().index_interval_bytes);
            if active.size_bytes == 0 {
                active.opened_ms = now_ms;
            }
            active.written_ms = now_ms;
            let mut markers = group.markers.iter();
            for header in &group.headers {
                state.active_mut().add(header, interval_bytes);
                let marker = header.is_control().then(|| *markers.next()?).flatten();
                if let Some(abort) = state.producers.apply(header, marker, now_ms) {
                    state.active_mut().aborts.add(abort);
                }
                state.epochs.assign(header.leader_epoch(), header.base_offset());
            }
            state.end = group.end;
            state.appended.get_or_insert((now_ms, 0)).1 += grown_bytes;
        }
        self.context.io.counters().batches_appended.add(group.headers.len() as u64);
        self.context.io.counters().bytes_appended.add(grown_bytes);
        self.note_appended(group.start, group.end);
        self.note_written(grown_bytes);
    }
}

/// The header as it would be stored next.
fn placed(mut header: BatchHeader, epoch: Option<LeaderEpoch>, next: Offset) -> BatchHeader {
    if let Some(epoch) = epoch {
        header.set_base_offset(next);
        header.set_leader_epoch(epoch);
    }
    header
}

impl Group {
    fn add(
        &mut self,
        state: &State,
        header: BatchHeader,
        body: Bytes,
        check: Check,
    ) -> Result<Appended> {
        let (base_offset, last_offset) = (header.base_offset(), header.last_offset());
        if base_offset < self.end.offset
            || !state.active().can_index(last_offset)
            || last_offset.next() == last_offset
        {
            return Err(state.out_of_range(base_offset));
        }
        let marker = Marker::of(&header, &body);
        if check != Check::None
            && header.producer_id() >= 0
            && let Some(original) = self.check_producer(state, &header, check, marker)?
        {
            let Written { last_offset, offset_delta, timestamp_ms, .. } = original;
            let base_offset = Offset(last_offset.0.saturating_sub(offset_delta.into()));
            return Ok(Appended {
                base_offset,
                last_offset,
                max_timestamp: timestamp_ms,
                is_duplicate: true,
            });
        }
        self.has_gap |= base_offset > self.end.offset;
        self.bytes.buffer().extend_from_slice(header.as_bytes());
        self.bytes.push(body);
        self.headers.push(header);
        self.markers.extend(header.is_control().then_some(marker));
        self.end.position += header.size_bytes() as u64;
        self.end.offset = last_offset.next();
        Ok(Appended {
            base_offset,
            last_offset,
            max_timestamp: header.max_timestamp(),
            is_duplicate: false,
        })
    }

    fn check_producer(
        &mut self,
        state: &State,
        header: &BatchHeader,
        check: Check,
        marker: Option<Marker>,
    ) -> Result<Option<Written>> {
        let id = header.producer_id();
        let staged = self.producers.iter().position(|&(staged, _)| staged == id);
        let mut producer = staged
            .map_or_else(|| state.producers.state_for(header, check), |at| self.producers[at].1);
        let original = producer.check(header, check, marker)?;
        if original.is_none() {
            producer.apply(header, marker);
            match staged {
                Some(at) => self.producers[at].1 = producer,
                None => self.producers.push((id, producer)),
            }
        }
        Ok(original)
    }
}
