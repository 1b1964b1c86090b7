//! The production machine on a log in memory. It does the work that the machine asks for, whenever the
//! disk gets to it, and decides nothing.

use std::collections::VecDeque;
use std::time::Duration;

use tailrace_engine::batch::Check;
use tailrace_engine::local::{Bounds, Tiered};
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::replica::{
    self, Acks, Action, Answer, Assignment, Compacted, Cut, Driver, Finding, Leader, Log as _,
    Machine, Mismatch, Position, Progress, Reaction, Sequence, Step, Waiter,
};
use tailrace_metadata::{Image, NodeId, PartitionMeta};

use crate::audit::{Audit, Breach, Situation};
use crate::content::Content;
use crate::log::Log;
use crate::network::{Fetch, Fetched};
use crate::quorum::View;
use crate::records::Record;
use crate::setup::{Flaw, MAX_LAG, ROUND, key};
use crate::store::{History, Store};

/// A producer that never gives up.
pub const ALL: Acks = Acks::All(Duration::MAX);

const RECORDS_PER_FETCH: i64 = 6;

/// How many rounds apart a settled replica is reviewed.
const SWEEP_ROUNDS: u128 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// The log would not open, and may yet.
    Unopened,
    /// Its directory failed, which lasts until a restart. What is in memory stays.
    Failed,
}

/// All that is outside a broker, but for the network.
pub struct Outside<'a> {
    pub now: Duration,
    pub audit: &'a mut Audit,
    pub store: &'a Store,
    /// The newest metadata.
    pub latest: &'a View,
}

pub struct Replica {
    node: NodeId,
    partition: usize,
    pub log: Log,
    pub outage: Option<Outage>,
    machine: Machine<Record>,
    /// The epoch of its last assignment.
    assigned_in: Option<LeaderEpoch>,
    work: Work,
}

/// What has begun, and waits for the disk.
#[derive(Default)]
struct Work {
    step: Option<(Step, Role)>,
    queue: VecDeque<Write>,
    /// Written, and yet to ask whether they are committed.
    written: Vec<Record>,
    lookup: Option<(Position, Offset)>,
    change: Option<Change>,
    trim: Option<Offset>,
}

/// What an [`Assignment`] borrows.
struct Role {
    meta: PartitionMeta,
    min_isr: usize,
}

/// What a client sends.
#[derive(Clone, Copy)]
pub struct Request {
    pub value: u32,
    pub content: Content,
    pub acks: Acks,
}

struct Write {
    epoch: LeaderEpoch,
    request: Request,
    check: Check,
}

enum Change {
    Append { restart_at: Option<Offset>, records: Vec<Record>, removed: Vec<Offset> },
    Cut(Cut, Option<History>),
}

impl Waiter for Record {
    fn has_given_up(&self) -> bool {
        false
    }
}

/// The log during one event.
struct Acting<'a> {
    log: &'a mut Log,
    acknowledged: Vec<Record>,
}

impl replica::Log for Acting<'_> {
    fn bounds(&self) -> Bounds {
        self.log.bounds()
    }

    fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.log.epoch_at(offset)
    }

    fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.log.end_of_epoch(epoch)
    }

    fn tiered(&self) -> Option<Tiered> {
        self.log.tiered
    }

    fn compacted(&self) -> Compacted {
        self.log.compacted()
    }

    fn is_damaged(&self) -> bool {
        self.log.is_damaged()
    }
}

impl Driver<Record> for Acting<'_> {
    fn act(&mut self, action: Action<Record>) {
        match action {
            Action::BeginEpoch(epoch) => self.log.begin_epoch(epoch),
            Action::SetCommit(commit) => self.log.set_commit(commit),
            Action::CommitThrough(offset) => self.log.commit_through(offset),
            Action::SetFloor(floor) => {
                self.log.tombstones_kept_from = floor.kept_from;
                self.log.dropped_below = self.log.dropped_below.max(floor.dropped_below);
            }
            Action::Answer(record, outcome) => self.acknowledged.extend(outcome.map(|()| record)),
            // No fetch waits here, and every round has a review.
            Action::WakeReaders | Action::Tell(_) => {}
        }
    }
}

impl Replica {
    pub fn new(node: NodeId, partition: usize, mut log: Log) -> Replica {
        let mut machine = Machine::new(node, key(partition));
        machine.resign(&mut Acting { log: &mut log, acknowledged: Vec::new() });
        Replica {
            node,
            partition,
            log,
            outage: None,
            machine,
            assigned_in: None,
            work: Work::default(),
        }
    }

    /// Ends its process, and keeps only the log.
    pub fn close(&mut self) {
        *self = Replica::new(self.node, self.partition, std::mem::take(&mut self.log));
    }

    pub fn leading(&self) -> Option<&Leader<Record>> {
        self.machine.leader(self.assigned_in?).ok()
    }

    pub fn is_between_roles(&self) -> bool {
        self.work.step.is_some()
    }

    /// Gives the machine an event, and the audit what came of it.
    fn drive<T>(
        &mut self,
        audit: &mut Audit,
        event: impl FnOnce(&mut Machine<Record>, &mut Acting) -> T,
    ) -> T {
        let mut acting = Acting { log: &mut self.log, acknowledged: Vec::new() };
        let result = event(&mut self.machine, &mut acting);
        let acknowledged = acting.acknowledged;
        self.check(audit);
        for record in acknowledged {
            audit.acknowledge(self.partition, record);
        }
        result
    }

    fn check(&self, audit: &mut Audit) {
        match self.leading() {
            Some(leader) => {
                audit.check_leader(self.partition, self.node, leader.epoch(), &self.log)
            }
            None => audit.check_follower(self.partition, self.node, &self.log),
        }
    }

    pub fn resign(&mut self, audit: &mut Audit) {
        self.drive(audit, |machine, log| machine.resign(log));
    }

    pub fn assign(&mut self, mut meta: PartitionMeta, mut min_isr: usize, outside: &mut Outside) {
        let Outside { now, audit, .. } = outside;
        if audit.setup.has(Flaw::IgnoresMinIsr) {
            (min_isr, meta.eligible, meta.last_known) = (1, Vec::new(), Vec::new());
        }
        let known = self.machine.origin().map(|it| it.epoch);
        if meta.leader.is_some_and(|it| it != self.node) && known != Some(meta.leader_epoch) {
            let committed = audit.partitions[self.partition].committed.end().min(self.log.end());
            let is_stale = self.log.high_watermark < committed && meta.isr.contains(&self.node);
            audit.count_if(is_stale, Situation::FollowedWithStaleWatermark);
            if audit.setup.has(Flaw::TruncatesToWatermark) {
                self.machine = Machine::new(self.node, key(self.partition));
                self.work = Work::default();
                self.log.truncate_to(self.log.high_watermark);
            }
        }
        self.go_towards(Role { meta, min_isr }, None, *now, audit);
    }

    /// Gives the machine its assignment, or the end of a step towards that.
    fn go_towards(&mut self, role: Role, done: Option<Step>, now: Duration, audit: &mut Audit) {
        let Role { meta, min_isr } = &role;
        let (epoch, awaits_upload) = (meta.leader_epoch, audit.setup.is_tiered);
        let assignment = Assignment {
            meta,
            min_isr: Some(*min_isr),
            is_throttled: false,
            awaits_upload,
            is_linked: false,
        };
        self.assigned_in = Some(epoch);
        let has_led = self.leading().is_some();
        let next = self.drive(audit, |machine, log| match done {
            None => machine.assign(now, assignment, log),
            Some(step) => machine.resume(now, step, assignment, log),
        });
        if self.leading().is_some() && !has_led {
            let (node, partition, held) = (self.node, self.partition, &self.log.records);
            audit.note(format_args!("t-{partition}: {node} leads in {epoch}: {held:?}"));
            audit.began_to_lead(partition, node, epoch);
            audit.count_if(self.log.open().next().is_some(), Situation::LedWithOpenTransaction);
        }
        self.work.step = next.map(|step| (step, role));
    }

    pub fn produce(&mut self, epoch: LeaderEpoch, request: Request, audit: &mut Audit) {
        let Ok(leader) = self.machine.leader(epoch) else { return };
        let check = match request.content {
            Content::Data { .. } => {
                Check::Transaction { since: self.log.end(), has_own_epoch: true }
            }
            Content::Marker { .. } => Check::Marker { raises_epoch: true },
            Content::Plain | Content::Gap => Check::None,
        };
        match leader.admit(request.acks) {
            Ok(()) => self.work.queue.push_back(Write { epoch, request, check }),
            Err(_) => audit.count_if(true, Situation::RefusedForSmallIsr),
        }
    }

    pub fn review(&mut self, outside: &mut Outside) -> Option<Finding> {
        let Outside { now, audit, latest, .. } = outside;
        let is_swept = (now.as_nanos() / ROUND.as_nanos()).is_multiple_of(SWEEP_ROUNDS);
        if !self.machine.needs_review() || self.machine.is_settled(&self.log) && !is_swept {
            return None;
        }
        self.drive(audit, |machine, log| machine.review(*now, MAX_LAG, &latest.image, log))
    }

    pub fn next_fetch(&self) -> Option<(NodeId, Position)> {
        let leader = self.machine.origin()?.leader;
        let is_busy = self.machine.is_changing() || self.work.lookup.is_some();
        Some((
            leader,
            self.machine.position(&self.log).filter(|_| !is_busy && self.outage.is_none())?,
        ))
    }

    /// `None` is a refusal.
    pub fn serve(
        &mut self,
        node: NodeId,
        Fetch { broker_epoch, position, .. }: Fetch,
        image: &Image,
        Outside { now, audit, .. }: &mut Outside,
    ) -> Option<Fetched> {
        let Position { leader_epoch, start, end, last_epoch, compacted } = position;
        audit.count_if(self.leading()?.epoch() != leader_epoch, Situation::FetchInWrongEpoch);
        let last_epoch = last_epoch.filter(|_| !audit.setup.followers_ignore_epochs());
        let progress = Progress { node, broker_epoch, start, end, last_epoch, compacted };
        let judged = self.drive(audit, |machine, log| {
            machine.leader_mut(leader_epoch)?.on_fetch(*now, progress, image, log)
        });
        let (mismatch, bounds) = (judged.ok()?, self.log.bounds());
        if let Some(Mismatch::Diverged(own)) = mismatch {
            audit.count_if(Some(own.epoch) < last_epoch, Situation::LeaderLackedFollowersEpoch);
            audit.count_if(own.end < bounds.end, Situation::CutConflictingRecords);
        }
        let until = bounds.end.min(Offset(end.0 + RECORDS_PER_FETCH));
        let records: Vec<_> = match mismatch {
            None if self.outage.is_some() => return None,
            None => match self.log.damage.read(end..until) {
                stop if stop == end && end < until => return None,
                stop => self.log.records.read(end, stop).collect(),
            },
            Some(_) => Vec::new(),
        };
        let answer = Answer {
            mismatch,
            start: if mismatch == Some(Mismatch::Moved) { bounds.start } else { bounds.earliest },
            high_watermark: bounds.high_watermark,
            floor: self.leading()?.floor(),
            first_batch: records.first().map(|it| it.offset),
        };
        if mismatch == Some(Mismatch::OutOfRange) && !self.log.is_damaged() {
            // It cannot know that the follower is about to drop what it may come to need.
            let excused = &mut audit.partitions[self.partition].excused;
            excused.extend((start.0..end.0).map(Offset));
        }
        let removed = records.iter().map(|it| it.offset).filter(|it| self.log.removed.contains(it));
        Some(Fetched { answer, removed: removed.collect(), records })
    }

    pub fn copy(
        &mut self,
        asked: Position,
        Fetched { answer, records, removed }: Fetched,
        audit: &mut Audit,
    ) {
        let mut sequence = Sequence::after(asked);
        let is_next = |it: &Record| sequence.admit(it.offset, it.offset, it.epoch).is_ok();
        if !audit.setup.followers_ignore_epochs() && !records.iter().all(is_next) {
            return;
        }
        match self.drive(audit, |machine, log| machine.on_answer(asked, answer, log)) {
            Some(Reaction::Append { restart_at }) => {
                self.work.change = Some(Change::Append { restart_at, records, removed });
            }
            Some(Reaction::Cut(cut)) => {
                if let Cut::Restart(_) = cut {
                    let is_out_of_range = answer.mismatch == Some(Mismatch::OutOfRange);
                    audit.count_if(is_out_of_range, Situation::RestartedOutOfRange);
                    audit.count_if(!is_out_of_range, Situation::RestartedBelowOwnStart);
                }
                self.work.change = Some(Change::Cut(cut, None));
            }
            Some(Reaction::FindRestartPoint(least)) => self.work.lookup = Some((asked, least)),
            None => {}
        }
    }

    /// Does all that it can. Each kind of work goes before what a wrong machine would fail to wait for.
    pub fn work(&mut self, is_stalled: bool, outside: &mut Outside) {
        while self.take_step(is_stalled, outside) {}
        if is_stalled {
            return;
        }
        if let Some((asked, least)) = self.work.lookup.take() {
            let segments = outside.latest.segments(self.partition);
            let (offset, history) = outside.store.restart_point(segments, least);
            if let Some(cut) = self.machine.on_restart_point(asked, offset, &self.log) {
                self.work.change = Some(Change::Cut(cut, history));
            }
        }
        self.write_queue(outside.audit);
        if let Some(change) = self.work.change.take() {
            self.change(change, outside.audit);
            while self.take_step(is_stalled, outside) {}
        }
        while let Some(record) = self.work.written.pop() {
            self.await_commit(record, outside.audit);
        }
        while let Some(start) = self.work.trim {
            if self.outage.is_none() {
                outside.audit.count_if(true, Situation::FollowedLogStart);
                self.log.delete_before(start);
            }
            self.work.trim = self.machine.on_trimmed(start);
        }
        if self.outage.is_none() && !outside.audit.setup.is_tiered {
            let (cleaned, audit) = (self.log.compact(), &mut *outside.audit);
            audit.count_if(cleaned.has_dropped_aborted, Situation::AbortedRecordCompacted);
            audit.count_if(cleaned.has_held_marker, Situation::MarkerHeld);
            audit.count_if(cleaned.has_dropped_marker, Situation::MarkerCompacted);
            if cleaned.has_dropped_marker {
                let (partition, node, below) = (self.partition, self.node, self.log.dropped_below);
                audit.note(format_args!("t-{partition}: {node} drops markers below {below}"));
            }
        }
    }

    fn take_step(&mut self, is_stalled: bool, outside: &mut Outside) -> bool {
        let Outside { now, audit, store, latest } = outside;
        let Some((step, _)) = self.work.step else { return false };
        match step {
            Step::AwaitChange if self.work.change.is_some() => return false,
            Step::AwaitChange => audit.count_if(true, Situation::AwaitedChange),
            Step::DrainQueue if self.work.queue.is_empty() => {}
            _ if is_stalled => return false,
            Step::DrainQueue => {
                audit.count_if(true, Situation::DrainedQueue);
                self.write_queue(audit);
            }
            Step::RestartAfterRemote(_) if self.outage.is_some() => {}
            Step::RestartAfterRemote(end) => {
                let (found, history) = store.restart_point(latest.segments(self.partition), end);
                let history = history.filter(|_| found == end);
                self.log.restart_at(end, history.map(History::without_open_transactions));
            }
        }
        let (_, role) = self.work.step.take().unwrap();
        self.go_towards(role, Some(step), *now, audit);
        true
    }

    fn write_queue(&mut self, audit: &mut Audit) {
        while let Some(Write { epoch, request, check }) = self.work.queue.pop_front() {
            if self.outage.is_some() {
                continue;
            }
            let Request { value, content, acks } = request;
            let (node, partition, end) = (self.node, self.partition, self.log.end());
            let Ok(original) = self.log.transactions.check((end, content), check) else {
                audit.count_if(content.marker().is_some(), Situation::LateMarkerRefused);
                continue;
            };
            audit.count_if(original.is_some(), Situation::RetryRecognised);
            let offset = original.unwrap_or(end);
            let record = Record { offset, epoch, value, content };
            if original.is_none() {
                audit.note(format_args!(
                    "t-{partition}: {node} appends {value} at {offset}: {content:?}"
                ));
                self.log.append(record);
                audit.count_if(self.log.open().count() > 1, Situation::TransactionsInterleaved);
            }
            self.check(audit);
            if acks.must_wait(offset.next(), self.log.bounds()) {
                self.work.written.push(record);
            } else if acks == ALL {
                audit.acknowledge(partition, record);
            }
        }
    }

    fn await_commit(&mut self, record: Record, audit: &mut Audit) {
        let Ok(leader) = self.machine.leader_mut(record.epoch) else { return };
        let mut is_waiting = false;
        let waiter = || {
            is_waiting = true;
            record
        };
        if leader.await_commit(record.offset.next(), &self.log, waiter).is_ok() && !is_waiting {
            audit.acknowledge(self.partition, record);
        }
    }

    fn change(&mut self, change: Change, audit: &mut Audit) {
        if let Change::Cut(cut, _) = change {
            audit.note(format_args!("t-{}: {} does {cut:?}", self.partition, self.node));
        }
        match change {
            _ if self.outage.is_some() => {}
            Change::Append { restart_at, records, removed } => {
                restart_at.into_iter().for_each(|offset| self.log.restart_at(offset, None));
                self.log.removed.extend(removed);
                records.into_iter().for_each(|record| self.log.append(record));
                let (partition, node, value) = (self.partition, self.node, self.log.undeleted());
                let detail = format_args!("t-{partition}: {node} has the deleted {value:?}");
                let is_flawed = audit.setup.flaw.is_some();
                audit.require(value.is_none() || is_flawed, Breach::Divergence, detail);
            }
            Change::Cut(Cut::Truncate(offset), _) => {
                let before = Vec::from_iter(self.log.open());
                self.log.truncate_to(offset);
                let has_reopened = self.log.open().any(|first| !before.contains(&first));
                audit.count_if(has_reopened, Situation::MarkerTruncated);
            }
            Change::Cut(Cut::Restart(offset) | Cut::RestartAfterRemote(offset), history) => {
                audit.count_if(history.is_some(), Situation::RestartedAfterRemote);
                self.log.restart_at(offset, history);
                audit
                    .count_if(self.log.open().next().is_some(), Situation::RestoredOpenTransaction);
            }
        }
        self.work.trim =
            self.drive(audit, |machine, log| machine.on_changed(log)).or(self.work.trim);
    }
}
