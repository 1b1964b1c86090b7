//! One linked partition, for one epoch in which this shard leads it: what to ask of the source, and what
//! to do with each answer.

mod overlap;
mod parting;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use tailrace_engine::local::Bounds;
use tailrace_engine::{LeaderEpoch, Offset};
use tailrace_metadata::replica::{Acks, Log, Position};
use tailrace_metadata::{Course, Link, LinkEdit, TopicId, TopicLink};
use tailrace_report::link::PartitionProgress;
use tailrace_runtime::{IoOwner, now_ms};
use tokio::time::Instant;

use super::batches::{self, Flaw};
use super::feed::{Feed, Route};
use crate::catalog::{Place, TopicEntry};
use crate::link::Links;
use crate::link::session::Session;
use crate::link::source::refusal;
use crate::replica::Replica;
use crate::shard::Shard;

/// A partition that has been at the tail stays there while it has had all of the source within the first,
/// or its newest record is younger than the second. Any other copies history.
const TAIL_WITHIN: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(30));

/// A partition stops only for what is still so after this long, and with a newer layout.
const CONFIRM_AFTER: Duration = Duration::from_secs(1);

/// The pause after a setback.
const RETRY_AFTER: Duration = Duration::from_millis(100);

/// One that has had only setbacks for this long no longer hurries the next layout.
const HURRIES_FOR: Duration = Duration::from_secs(30);

/// A source that keeps tombstones for less is taken to keep them this long, or nothing could follow it.
const LEAST_TOMBSTONE_LIFE: Duration = Duration::from_secs(60);

/// Why an answer led nowhere.
enum Setback {
    Passing(String),
    /// It no longer matches the source.
    Lasting(Course),
}

impl From<tailrace_engine::Error> for Setback {
    fn from(error: tailrace_engine::Error) -> Setback {
        Setback::Passing(error.to_string())
    }
}

fn is_within(then_ms: i64, span: Duration) -> bool {
    u128::from(now_ms().abs_diff(then_ms)) < span.as_millis()
}

fn refused_here(code: ResponseError) -> Setback {
    Setback::Passing(format!("it cannot be written here: {code}"))
}

fn truncated(at: String) -> Setback {
    let why =
        format!("the source has lost records that are here: it has others, or none, from {at} on");
    Setback::Lasting(Course::Stopped(why))
}

pub struct Copier {
    pub place: Place,
    /// Its topic's name, and that topic's id at the source.
    pub name: String,
    pub source: TopicId,
    shard: Rc<Shard>,
    links: Arc<Links>,
    link: Arc<Link>,
    replica: Rc<Replica>,
    producer_mask: i64,
    topic: RefCell<Arc<TopicEntry>>,
    /// The source's leader epoch, while it is to be fetched from.
    source_epoch: Cell<Option<LeaderEpoch>>,
    /// While it parts from its source: how far the two may agree.
    agreed_to: Cell<Option<Offset>>,
    /// Set while its last batch has yet to be compared with the source's.
    must_overlap: Cell<bool>,
    /// Set while an answer is being dealt with.
    is_busy: Cell<bool>,
    /// Set when it may have something else to ask, though its feed has had no answer for it.
    has_news: Cell<bool>,
    /// It waits for a layout from after this.
    setback: RefCell<Option<(Instant, String)>>,
    /// Since when it has had only setbacks.
    troubled_at: Cell<Option<Instant>>,
    /// Whether it has been in a fetch session ever since a sound answer, so that silence means no news.
    is_current: Cell<bool>,
    /// Since when it has seemed not to match the source.
    suspected_at: Cell<Option<Instant>>,
    seen: Cell<Seen>,
}

/// What it has seen of the source.
#[derive(Clone, Copy)]
struct Seen {
    /// Its start and its high watermark.
    range: Option<(i64, i64)>,
    /// When this log last had all of that, or else a time before which it cannot have.
    caught_up_ms: i64,
    /// Whether it has caught up in this epoch, or had young records when that began.
    was_at_tail: bool,
    newest_ms: i64,
    records: u64,
    bytes: u64,
}

impl Copier {
    pub fn new(
        shard: &Rc<Shard>,
        links: &Arc<Links>,
        (place, replica): (Place, Rc<Replica>),
        topic: &Arc<TopicEntry>,
        link: &Arc<Link>,
    ) -> Copier {
        let following = topic.meta.following().expect("only a linked partition is copied");
        let newest_ms = replica.log.max_timestamp().unwrap_or(0);
        let caught_up_ms = newest_ms.min(now_ms()).max(following.since_ms);
        let (source_epoch, agreed_to, is_busy, has_news, setback, suspected_at) =
            Default::default();
        Copier {
            place,
            name: topic.meta.name.clone(),
            source: following.source,
            shard: shard.clone(),
            links: links.clone(),
            link: link.clone(),
            replica,
            producer_mask: batches::producer_mask([
                &link.cluster,
                shard.catalog().image.cluster_id(),
            ]),
            topic: RefCell::new(topic.clone()),
            source_epoch,
            agreed_to,
            must_overlap: Cell::default(),
            is_busy,
            has_news,
            setback,
            troubled_at: Cell::default(),
            is_current: Cell::default(),
            suspected_at,
            seen: Cell::new(Seen {
                range: None,
                caught_up_ms,
                was_at_tail: is_within(newest_ms, TAIL_WITHIN.1),
                newest_ms,
                records: 0,
                bytes: 0,
            }),
        }
    }

    fn following<T>(&self, look: impl FnOnce(&TopicLink) -> T) -> T {
        look(self.topic.borrow().meta.following().expect("a promotion ends the epoch"))
    }

    fn course(&self) -> Option<Course> {
        self.following(|it| it.courses.get(&self.place.key.index).cloned())
    }

    /// Takes in the newest metadata of both sides. Returns the feed that it belongs in.
    pub fn review(
        self: &Rc<Self>,
        topic: &Arc<TopicEntry>,
        session: Option<&Arc<Session>>,
    ) -> Option<Route> {
        self.topic.replace(topic.clone());
        let found = session.and_then(|it| self.find_leader(it));
        let epoch = found.as_ref().map(|it| it.1);
        self.is_current.update(|it| it && epoch.is_some());
        if self.source_epoch.replace(epoch) != epoch || self.setback.borrow().is_some() {
            self.has_news.set(true);
        }
        found.map(|it| it.0)
    }

    fn find_leader(self: &Rc<Self>, session: &Arc<Session>) -> Option<(Route, LeaderEpoch)> {
        if self.course().is_some_and(|it| it.stopped_because().is_some()) {
            self.setback.take();
            return None;
        }
        let layout = session.layout()?;
        let waits_since = self.setback.borrow().as_ref().map(|it| it.0);
        if waits_since.is_some_and(|since| layout.asked_at < since || since.elapsed() < RETRY_AFTER)
        {
            self.doubt(session);
            return None;
        }
        let last_epoch = self.replica.look(|_, log| log.last_epoch());
        let (there, leader) =
            (layout.topics.get(&self.name), layout.leader(&self.name, self.place.key.index));
        let setback = match (there, leader) {
            (None, _) => Setback::Passing(
                "the source has deleted its topic, or hides it from the link's user".into(),
            ),
            (Some(there), _) if there.id != self.source => Setback::Lasting(Course::Stopped(
                "the source has deleted its topic, and made another of that name".into(),
            )),
            (_, None) => Setback::Passing("it has no leader at the source".into()),
            (_, Some((_, epoch)))
                if Some(epoch) < last_epoch && self.course() != Some(Course::Parting) =>
            {
                Setback::Passing(
                    "the source names a leader from before the records that are here".into(),
                )
            }
            (_, Some((leader, epoch))) => {
                let seen = self.seen.get();
                let is_tail = seen.was_at_tail
                    && (is_within(seen.caught_up_ms, TAIL_WITHIN.0)
                        || is_within(seen.newest_ms, TAIL_WITHIN.1));
                let route = Route {
                    link: self.link.id,
                    session: Arc::as_ptr(session).addr(),
                    leader: leader.clone(),
                    is_history: !is_tail,
                };
                return Some((route, epoch));
            }
        };
        if !self.is_busy.replace(true) {
            let copier = self.clone();
            tokio::task::spawn_local(async move { copier.end(Err(setback)).await });
        }
        None
    }

    fn doubt(&self, session: &Session) {
        if self.troubled_at.get().is_none_or(|it| it.elapsed() < HURRIES_FOR) {
            session.doubt_layout();
        }
    }

    pub fn take_news(&self) -> bool {
        self.has_news.take()
    }

    /// What to fetch now, if anything. Its epoch is the source's.
    pub fn position(&self) -> Option<Position> {
        let leader_epoch = self.source_epoch.get().filter(|_| !self.is_busy.get())?;
        let Bounds { earliest, end, .. } = self.replica.log.bounds();
        let end = self.agreed_to.get().unwrap_or(end);
        let end = Offset(end.0 - i64::from(self.must_overlap.get()));
        let last_epoch = match earliest < end {
            _ if self.must_overlap.get() => None,
            true => self.replica.log.epoch_at(Offset(end.0 - 1)),
            // Its deleted records may have been some that the source never had.
            false if self.agreed_to.get().is_none() && self.course() == Some(Course::Parting) => {
                self.replica.log.epoch_at(end).filter(|_| end.0 > 0)
            }
            false => None,
        };
        Some(Position {
            leader_epoch,
            start: Offset(-1),
            end,
            last_epoch,
            compacted: Default::default(),
        })
    }

    pub fn is_at(&self, asked: Position) -> bool {
        self.position() == Some(asked)
    }

    /// `feed` is the one that it is in. A fetch session says nothing of a partition that has no news.
    pub fn progress(&self, feed: Option<&Feed>) -> PartitionProgress {
        let (bounds, mut seen) = (self.replica.log.bounds(), self.seen.get());
        let answered_at = feed
            .and_then(|it| it.answered_at.get())
            .filter(|_| self.is_current.get() && !self.is_busy.get());
        if let Some(at) = answered_at.filter(|_| seen.range.is_some_and(|it| it.1 <= bounds.end.0))
        {
            seen.caught_up_ms = seen.caught_up_ms.max(now_ms() - at.elapsed().as_millis() as i64);
            self.seen.set(seen);
        }
        let setback = self.setback.borrow().as_ref().map(|it| it.1.clone());
        PartitionProgress {
            topic: self.name.clone(),
            index: self.place.key.index,
            end: bounds.high_watermark.0,
            source: seen.range,
            behind_ms: (now_ms() - seen.caught_up_ms).max(0) as u64,
            record_bytes: seen.bytes.checked_div(seen.records),
            problem: setback.or_else(|| feed?.problem.borrow().clone()),
        }
    }

    /// Takes an answer to `asked`. Returns the work that it brings, which must then be run.
    pub fn begin(
        self: &Rc<Self>,
        mut asked: Position,
        mut data: PartitionData,
        (session, is_history): (&Arc<Session>, bool),
    ) -> Option<impl Future<Output = ()> + use<>> {
        if !self.is_at(asked) {
            return None;
        }
        self.is_busy.set(true);
        let (copier, session, overlaps) = (self.clone(), session.clone(), self.must_overlap.get());
        Some(async move {
            let mut checked = Ok(true);
            if overlaps {
                checked = copier.overlaps(asked.end, &mut data).await;
                asked.last_epoch = copier.replica.log.epoch_at(asked.end);
                asked.end = asked.end.next();
            }
            let outcome = match (checked, copier.course()) {
                (Ok(false), _) => return copier.is_busy.set(false),
                (Err(setback), _) => Err(setback),
                (_, Some(Course::Parting)) => copier.part(asked, &data).await,
                (_, course) => copier.follow(asked, data, course, (&session, is_history)).await,
            };
            if outcome.is_err() {
                copier.doubt(&session);
            }
            copier.end(outcome).await;
        })
    }

    async fn end(&self, outcome: Result<(), Setback>) {
        let problem = match outcome {
            Ok(()) => {
                self.suspected_at.take();
                None
            }
            Err(Setback::Passing(why)) => Some(why),
            Err(Setback::Lasting(course)) => {
                let why = course.stopped_because().expect("it stops");
                let since = self.suspected_at.get().unwrap_or_else(Instant::now);
                self.suspected_at.set(Some(since));
                if since.elapsed() >= CONFIRM_AFTER && self.set_course(Some(course)).await.is_ok() {
                    tracing::error!(
                        "link {}: {} has stopped: {why}",
                        self.link.name,
                        self.replica.name
                    );
                }
                Some(why)
            }
        };
        self.is_current.set(problem.is_none());
        self.troubled_at
            .update(|since| problem.as_ref().map(|_| since.unwrap_or_else(Instant::now)));
        if problem.is_some() {
            self.source_epoch.take();
        }
        self.setback.replace(problem.map(|why| (Instant::now(), why)));
        self.is_busy.set(false);
        self.has_news.set(true);
    }

    async fn set_course(&self, course: Option<Course>) -> Result<(), Setback> {
        let edit = LinkEdit::SetCourse(self.place.key, self.place.epoch, course);
        self.links.edit(&self.link, edit).await.map_err(|it| Setback::Passing(it.message))
    }

    async fn follow(
        &self,
        asked: Position,
        data: PartitionData,
        course: Option<Course>,
        (session, is_history): (&Session, bool),
    ) -> Result<(), Setback> {
        let may_skip = match course {
            Some(Course::Skips { end }) => asked.end.0 <= end,
            // It was compacted beyond the cut, and has started again.
            Some(Course::Parted { offset, .. }) => asked.end.0 == 0 && offset > 0,
            _ => false,
        };
        let (end, source_start) = (asked.end.0, data.log_start_offset);
        match ResponseError::try_from_code(data.error_code) {
            Some(ResponseError::OffsetOutOfRange) if source_start > end && may_skip => {
                return self.restart_at(Offset(source_start)).await;
            }
            Some(ResponseError::OffsetOutOfRange) if source_start > end => {
                return Err(Setback::Lasting(Course::Overtaken { end, source_start }));
            }
            Some(ResponseError::OffsetOutOfRange) if source_start >= 0 => {
                return Err(truncated(format!("before offset {end}")));
            }
            Some(code) => return Err(Setback::Passing(refusal(code, "read it"))),
            None if data.diverging_epoch.end_offset >= 0 => {
                return Err(truncated(format!(
                    "offset {}",
                    data.diverging_epoch.end_offset.min(end)
                )));
            }
            None => {}
        }
        let source_end = data.high_watermark;
        self.seen.update(|seen| Seen { range: Some((source_start, source_end)), ..seen });
        let written_bytes = self.write(asked, data.records.unwrap_or_default(), is_history).await?;
        session.note_copied(written_bytes);
        let (log, bounds) = (&self.replica.log, self.replica.log.bounds());
        if bounds.end.0 >= source_end {
            self.seen.update(|seen| Seen { caught_up_ms: now_ms(), was_at_tail: true, ..seen });
        }
        let start = Offset(source_start).min(bounds.high_watermark);
        if start > bounds.earliest {
            self.shard.tiers.delete_before((self.place, log), start).await.map_err(refused_here)?;
        }
        Ok(())
    }

    /// Returns once the batches are committed, so that it never outruns the followers.
    async fn write(
        &self,
        asked: Position,
        records: bytes::Bytes,
        is_history: bool,
    ) -> Result<usize, Setback> {
        let (log, bounds) = (&self.replica.log, self.replica.log.bounds());
        let below_floor = LeaderEpoch(self.following(|it| it.epoch_floor).0 - 1);
        let position = Position { leader_epoch: below_floor, start: bounds.earliest, ..asked };
        let batches = batches::take(records, position, self.producer_mask).await.map_err(
            |flaw| match flaw {
                Flaw::Passing(why) => Setback::Passing(why),
                Flaw::Lasting(why) => Setback::Lasting(Course::Stopped(why)),
            },
        )?;
        let Some(first) = batches.first().map(|it| it.header().base_offset()) else { return Ok(0) };
        if bounds.earliest < bounds.end && batches::has_gap(&batches, position) {
            self.check_tombstones()?;
        }
        // The source starts inside this batch. Or compaction has left nothing before it, which may be
        // further than a segment can reach.
        if first < bounds.end
            || (bounds.earliest == bounds.end && first.0 - bounds.end.0 > i32::MAX.into())
        {
            self.restart_at(first).await?;
        }
        let size_bytes = batches.iter().map(|it| it.header().size_bytes()).sum();
        let mut seen = self.seen.get();
        seen.bytes += size_bytes as u64;
        for header in batches.iter().map(|it| it.header()) {
            seen.records += header.record_count().max(0) as u64;
            seen.newest_ms = header.max_timestamp();
        }
        let turn = match is_history {
            true => Some(log.disk().await_turn(IoOwner::CATCH_UP, size_bytes).await),
            false => None,
        };
        let admitted =
            self.replica.leading(self.place.epoch, |it| it.admit(Acks::All(Duration::MAX)));
        admitted.flatten().map_err(refused_here)?;
        let appending = Vec::from_iter(batches.into_iter().map(|it| log.append_as_follower(it)));
        let mut written = Ok(());
        for appending in appending {
            written = written.and(appending.await.map(drop));
        }
        drop(turn);
        written?;
        self.seen.update(|now| Seen { caught_up_ms: now.caught_up_ms, ..seen });
        self.replica.committed(self.place.epoch, log.bounds().end).await.map_err(refused_here)?;
        Ok(size_bytes)
    }

    /// A reader of a compacted log that is behind for longer than tombstones live may miss one.
    fn check_tombstones(&self) -> Result<(), Setback> {
        let compaction = self.topic.borrow().log.compaction.clone();
        let Some(life) = compaction.map(|it| it.tombstone_retention.max(LEAST_TOMBSTONE_LIFE))
        else {
            return Ok(());
        };
        if now_ms() - self.seen.get().caught_up_ms <= life.as_millis().min(i64::MAX as u128) as i64
        {
            return Ok(());
        }
        Err(Setback::Lasting(Course::Stopped(
            "it has been behind for longer than delete.retention.ms, so the source may have compacted \
             away tombstones that it needs".into(),
        )))
    }

    /// Drops all that it has, and goes on from `offset`.
    async fn restart_at(&self, offset: Offset) -> Result<(), Setback> {
        let (replica, log) = (&self.replica, &self.replica.log);
        let bounds = log.bounds();
        if log.tiered().is_some() {
            let dropped = self.shard.tiers.delete_before((self.place, log), bounds.high_watermark);
            dropped.await.map_err(refused_here)?;
        }
        replica
            .drive(|machine, _| machine.begin_restart(self.place.epoch))
            .map_err(refused_here)?;
        let restarted = log.restart_at(offset).await;
        replica.end_change();
        log.wake_watchers();
        Ok(restarted?)
    }
}
