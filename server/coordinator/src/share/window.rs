//! [`Window`]: the records of a share partition that are in flight, as its leader keeps them.
//!
//! ```text
//!                   acquire              accept
//!   Available  ---------------> Held ---------------> Accepted
//!       ^                        | |     reject, or the last delivery ends
//!       +------------------------+ +----------------> Archived
//!        release, expiry, or the session ends
//! ```
//!
//! It does no I/O and reads no clock. Nobody may be told of a change before [`Window::batches`] and
//! [`Window::start`] are stored.

use std::ops::Range;

use kafka_protocol::ResponseError::{self, InvalidRecordState, InvalidRequest};
use tailrace_config::DeliveryRules;

use super::model::{Progress, StateBatch};
use super::spans::Spans;
use crate::codec::Text;

/// How far past `max_locks` a delivery may go to reach the end of a batch.
const OVERSHOOT_OFFSETS: i64 = 10_000;

/// An estimate of what one run takes in memory, with its copy on the way to the coordinator.
const RUN_BYTES: usize = 128;

/// What a window needs to know of a batch in the log.
#[derive(Clone, Debug)]
pub struct LogBatch {
    pub offsets: Range<i64>,
    /// False for a marker, an aborted batch, and one that compaction has emptied.
    pub has_records: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub max_records: i64,
    /// If not, the last batch is taken whole.
    pub is_strict: bool,
    /// How much more memory the window may come to take.
    pub room_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acquired {
    pub offsets: Range<i64>,
    /// With this one.
    pub deliveries: i16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckType {
    /// There is no record at the offset.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Acknowledgement {
    pub offsets: Range<i64>,
    pub kind: AckType,
}

#[derive(Clone, Debug, PartialEq)]
enum Record {
    Held { member: Text, until_ms: i64, deliveries: i16 },
    Free(Progress),
}

/// It is no record for a consumer, so nobody has had it.
const PASSED_OVER: Record = Record::Free(Progress::Archived { deliveries: 0 });

impl Record {
    fn progress(&self) -> Progress {
        match *self {
            Record::Held { deliveries, .. } => Progress::Available { deliveries },
            Record::Free(progress) => progress,
        }
    }

    fn is_held_by(&self, who: &str) -> bool {
        matches!(self, Record::Held { member, .. } if **member == *who)
    }

    /// After a delivery that has not been accepted.
    fn released(deliveries: i16, rules: &DeliveryRules) -> Record {
        Record::Free(match deliveries < rules.delivery_limit {
            true => Progress::Available { deliveries },
            false => Progress::Archived { deliveries },
        })
    }
}

/// How often it has been delivered, if it can be acquired.
fn available(record: Option<&Record>) -> Option<i16> {
    match record {
        None => Some(0),
        Some(Record::Free(Progress::Available { deliveries })) => Some(*deliveries),
        Some(_) => None,
    }
}

pub struct Window {
    /// The first offset that the group is not done with.
    start: i64,
    /// None is before `start`. An offset that is not here has not been delivered.
    records: Spans<Record>,
}

impl Window {
    /// A record that was in its last delivery gets another, since its holder is not to blame.
    pub fn open(start: i64, batches: &[StateBatch]) -> Window {
        let mut window = Window { start, records: Spans::default() };
        for batch in batches {
            let record = Record::Free(batch.progress);
            window.records.update(batch.first..batch.last + 1, |_| Some(record.clone()));
        }
        window.skip_to(start);
        window
    }

    pub fn start(&self) -> i64 {
        self.start
    }

    /// In order, and without the locks.
    pub fn batches(&self) -> Vec<StateBatch> {
        let batch = |(run, record): (Range<i64>, &Record)| StateBatch {
            first: run.start,
            last: run.end - 1,
            progress: record.progress(),
        };
        self.records.iter().map(batch).collect()
    }

    /// The most that it can take before it next acquires, however its records are acknowledged.
    pub fn size_bytes(&self) -> usize {
        let runs = self.records.iter().map(|(run, record)| match record.progress().is_done() {
            true => 1,
            false => (run.end - run.start).min(2 * OVERSHOOT_OFFSETS) as usize,
        });
        runs.sum::<usize>() * RUN_BYTES
    }

    fn end(&self) -> i64 {
        self.records.end().unwrap_or(self.start)
    }

    /// No delivery begins at this offset or later.
    fn limit(&self, max_locks: i64) -> i64 {
        self.end().max(self.start.saturating_add(max_locks))
    }

    /// The first offset that can be acquired, if the log has it. `None` if the window is full.
    pub fn next_offset(&self, rules: &DeliveryRules) -> Option<i64> {
        self.first_available(self.start..self.limit(rules.max_locks)).map(|(run, _)| run.start)
    }

    fn first_available(&self, range: Range<i64>) -> Option<(Range<i64>, i16)> {
        let mut runs = self.records.within(range.start.max(self.start)..range.end);
        runs.find_map(|(run, record)| Some((run, available(record)?)))
    }

    /// Locks what it can of `batches`, which are what the log has from `from` on.
    ///
    /// A record that has failed twice or more has its last delivery alone, so that it is not archived
    /// for a neighbour that makes consumers crash.
    pub fn acquire(
        &mut self,
        member: &Text,
        (from, batches): (i64, &[LogBatch]),
        demand: Demand,
        rules: &DeliveryRules,
        now_ms: i64,
    ) -> Vec<Acquired> {
        // With little room the records go one by one, which takes none.
        let has_room =
            demand.room_bytes / RUN_BYTES > (rules.max_locks + OVERSHOOT_OFFSETS) as usize;
        let max_locks = if has_room { rules.max_locks } else { 1 };
        let is_strict = demand.is_strict || !has_room;
        let until_ms = now_ms + i64::from(rules.lock_duration_ms);
        let (mut acquired, mut wanted, mut read_to) =
            (Vec::<Acquired>::new(), demand.max_records, from);
        for LogBatch { offsets, has_records } in batches {
            if wanted <= 0 || read_to >= self.limit(max_locks) {
                break;
            }
            self.pass_over(read_to..if *has_records { offsets.start } else { offsets.end });
            let mut at = read_to.max(offsets.start);
            read_to = read_to.max(offsets.end);
            let limit = self.limit(max_locks);
            let reach = self.start.saturating_add(max_locks + OVERSHOOT_OFFSETS).max(limit);
            let stop = offsets.end.min(if is_strict || at >= limit { limit } else { reach });
            while let Some((mut run, earlier)) = self.first_available(at..stop) {
                let deliveries = earlier.saturating_add(1);
                let is_alone = earlier >= 2 && deliveries >= rules.delivery_limit;
                if (is_alone && !acquired.is_empty()) || (is_strict && wanted <= 0) {
                    return acquired;
                }
                if is_alone || is_strict {
                    run.end =
                        run.end.min(run.start.saturating_add(if is_alone { 1 } else { wanted }));
                }
                let held = Record::Held { member: member.clone(), until_ms, deliveries };
                self.records.update(run.clone(), |_| Some(held.clone()));
                (at, wanted) = (run.end, wanted - (run.end - run.start));
                match acquired.last_mut() {
                    Some(last)
                        if (last.offsets.end, last.deliveries) == (run.start, deliveries) =>
                    {
                        last.offsets.end = run.end;
                    }
                    _ => acquired.push(Acquired { offsets: run, deliveries }),
                }
                if is_alone {
                    return acquired;
                }
            }
        }
        acquired
    }

    /// Archives what is available among offsets that have no record for a consumer.
    fn pass_over(&mut self, offsets: Range<i64>) {
        let offsets = offsets.start.max(self.start)..offsets.end;
        if !offsets.is_empty() {
            let archive =
                |old: Option<&Record>| available(old).map_or(old.cloned(), |_| Some(PASSED_OVER));
            self.records.update(offsets, archive);
            self.skip_to(self.start);
        }
    }

    /// Takes back an acquisition of which the member has not been told, as if it had never been.
    pub fn take_back(&mut self, member: &str, acquired: &[Acquired]) {
        for Acquired { offsets, deliveries } in acquired {
            let undone = Progress::Available { deliveries: deliveries - 1 };
            let then = Progress::Available { deliveries: *deliveries };
            self.records.update(offsets.clone(), |old| match old {
                Some(old) if old.is_held_by(member) && old.progress() == then => {
                    Some(Record::Free(undone))
                }
                old => old.cloned(),
            });
        }
    }

    /// Takes all of `acks`, which are in order, or none. One for an offset before the start succeeds,
    /// since that record is not delivered again whatever the member says.
    pub fn acknowledge(
        &mut self,
        member: &str,
        acks: &[Acknowledgement],
        rules: &DeliveryRules,
        now_ms: i64,
    ) -> Result<(), ResponseError> {
        let start = self.start;
        let in_flight = |ack: &Acknowledgement| ack.offsets.start.max(start)..ack.offsets.end;
        for ack in acks.iter().filter(|ack| ack.offsets.end > start) {
            if self.records.end().is_some_and(|end| ack.offsets.end > end) {
                return Err(InvalidRequest);
            }
            let is_its_own = |record: &Record| record.is_held_by(member) || *record == PASSED_OVER;
            if !self
                .records
                .within(in_flight(ack))
                .all(|(_, record)| record.is_some_and(is_its_own))
                || (ack.kind == AckType::Renew && !rules.allows_renewal)
            {
                return Err(InvalidRecordState);
            }
        }
        let until_ms = now_ms + i64::from(rules.lock_duration_ms);
        for ack in acks {
            self.records.update(in_flight(ack), |old| {
                let Some(&Record::Held { ref member, deliveries, .. }) = old else {
                    return old.cloned();
                };
                Some(match ack.kind {
                    AckType::Accept => Record::Free(Progress::Accepted { deliveries }),
                    AckType::Gap | AckType::Reject => {
                        Record::Free(Progress::Archived { deliveries })
                    }
                    AckType::Release => Record::released(deliveries, rules),
                    AckType::Renew => Record::Held { member: member.clone(), until_ms, deliveries },
                })
            });
        }
        self.skip_to(start);
        Ok(())
    }

    /// When the first lock ends.
    pub fn next_expiry_ms(&self) -> Option<i64> {
        let until_ms = |(_, record): (_, &Record)| match record {
            Record::Held { until_ms, .. } => Some(*until_ms),
            Record::Free(_) => None,
        };
        self.records.iter().filter_map(until_ms).min()
    }

    /// Ends the locks whose time is up. True if that has archived a record.
    pub fn expire(&mut self, rules: &DeliveryRules, now_ms: i64) -> bool {
        self.release_if(rules, |_, until_ms| until_ms <= now_ms)
    }

    /// Ends a member's locks. True if that has archived a record.
    pub fn release(&mut self, member: &str, rules: &DeliveryRules) -> bool {
        self.release_if(rules, |holder, _| holder == member)
    }

    fn release_if(&mut self, rules: &DeliveryRules, has_ended: impl Fn(&str, i64) -> bool) -> bool {
        let ended = self.records.iter().filter_map(|(run, record)| match record {
            Record::Held { member, until_ms, deliveries } if has_ended(member, *until_ms) => {
                Some((run, Record::released(*deliveries, rules)))
            }
            _ => None,
        });
        let mut has_archived = false;
        for (run, record) in Vec::from_iter(ended) {
            has_archived |= record.progress().is_done();
            self.records.update(run, |_| Some(record.clone()));
        }
        self.skip_to(self.start);
        has_archived
    }

    /// Forgets all before `offset`, as when the log has dropped it, and then all that is done.
    pub fn skip_to(&mut self, offset: i64) {
        let mut runs = self.records.within(self.start.max(offset)..i64::MAX);
        let first = runs.find(|(_, record)| record.is_none_or(|it| !it.progress().is_done()));
        drop(runs);
        self.start = first.map_or(i64::MAX, |(run, _)| run.start);
        self.records.drop_before(self.start);
    }
}
