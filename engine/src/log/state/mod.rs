//! What a log's records add up to: its high watermark, producers and epochs, kept in step with its
//! segments. Nothing here does I/O.

mod bounds;
mod high_watermark;
mod producer;
mod watchers;

use std::cell::{Cell, Ref, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

pub use bounds::{Bounds, Tiered, Visibility};
pub use high_watermark::Commit;
use high_watermark::HighWatermark;
pub use producer::ProducerState;
pub use watchers::Watcher;
use watchers::Watchers;

use super::config::LogConfig;
use super::segments::{SegmentList, Segments};
use crate::batch::{BatchHeader, Marker};
use crate::format::Epochs;
use crate::format::producers::Producers;
use crate::format::segment::Segment;
use crate::types::{LeaderEpoch, Mark, Offset, millis};

/// See the module.
pub struct LogState {
    segments: Rc<Segments>,
    config: RefCell<LogConfig>,
    commit: Cell<Commit>,
    /// Never past the end. It may be below the start, and then counts as the start.
    high_watermark: RefCell<HighWatermark>,
    producers: RefCell<Producers>,
    epochs: RefCell<Epochs>,
    tiered: Cell<Option<Tiered>>,
    /// Other replicas wait for it to be compacted to here.
    wanted_compacted: Cell<Offset>,
    /// It may lack tombstones and markers below this.
    dropped_below: Cell<Offset>,
    /// Where it ended at its last recovery, which forgets which markers are not committed yet.
    recovered_end: Cell<Offset>,
    /// When it was first appended to since it was opened, and how many bytes since.
    appended: Cell<Option<(i64, u64)>>,
    high_watermark_watchers: Watchers,
    end_watchers: Watchers,
}

impl LogState {
    /// The high watermark is left at the start of the log.
    pub fn new(
        segments: Segments,
        producers: Producers,
        epochs: Epochs,
        config: LogConfig,
        commit: Commit,
    ) -> LogState {
        let first = segments.list().all()[0].base;
        let recovered_end = Cell::new(segments.list().end().offset);
        LogState {
            recovered_end,
            segments: Rc::new(segments),
            config: config.into(),
            commit: commit.into(),
            high_watermark: HighWatermark::at(Mark::start_of(first)).into(),
            producers: producers.into(),
            epochs: epochs.into(),
            tiered: Cell::new(None),
            wanted_compacted: Cell::default(),
            dropped_below: Cell::default(),
            appended: Cell::new(None),
            high_watermark_watchers: Watchers::default(),
            end_watchers: Watchers::default(),
        }
    }

    /// The same for a log that has been cut, and recovered again.
    pub fn reset(&self, list: SegmentList, producers: Producers, epochs: Epochs) {
        self.high_watermark.replace(HighWatermark::at(Mark::start_of(list.all()[0].base)));
        self.recovered_end.set(list.end().offset);
        self.segments.reset(list);
        self.producers.replace(producers);
        self.epochs.replace(epochs);
        self.appended.set(None);
    }

    pub fn segments(&self) -> &Rc<Segments> {
        &self.segments
    }

    pub fn list(&self) -> Ref<'_, SegmentList> {
        self.segments.list()
    }

    pub fn producers(&self) -> Ref<'_, Producers> {
        self.producers.borrow()
    }

    pub fn epochs(&self) -> Ref<'_, Epochs> {
        self.epochs.borrow()
    }

    pub fn config(&self) -> Ref<'_, LogConfig> {
        self.config.borrow()
    }

    pub fn reconfigure(&self, config: LogConfig) {
        self.config.replace(config);
    }

    pub fn tiered(&self) -> Option<Tiered> {
        self.tiered.get()
    }

    pub fn set_tiered(&self, tiered: Option<Tiered>) {
        self.tiered.set(tiered);
    }

    pub fn dropped_below(&self) -> Offset {
        self.dropped_below.get()
    }

    pub fn note_dropped_below(&self, offset: Offset) {
        self.dropped_below.update(|it| it.max(offset));
    }

    /// Whether the last stable offset may rest on a marker that can still be cut.
    pub fn has_unsure_markers(&self) -> bool {
        self.high_watermark().offset < self.recovered_end.get()
    }

    pub fn wanted_compacted(&self) -> Offset {
        self.wanted_compacted.get()
    }

    pub fn want_compacted_to(&self, offset: Offset) {
        self.wanted_compacted.set(offset);
    }

    pub fn appended(&self) -> Option<(i64, u64)> {
        self.appended.get()
    }

    pub fn now_ms(&self) -> i64 {
        self.segments.resources().now_ms()
    }

    /// The time by which things expire, which a clock that has run ahead does not move.
    pub fn sure_ms(&self) -> i64 {
        self.segments.resources().clock.sure_ms()
    }

    /// That time, so long ago.
    pub fn ago_ms(&self, age: Duration) -> i64 {
        self.sure_ms().saturating_sub(millis(age))
    }

    pub fn bounds(&self) -> Bounds {
        let list = self.list();
        let (start, end) = (list.start(), list.end().offset);
        let high_watermark = self.high_watermark().offset.max(start);
        assert!(high_watermark <= end, "the high watermark is in the log");
        let undecided = self.producers().first_undecided().unwrap_or(high_watermark);
        let last_stable = undecided.clamp(start, high_watermark);
        let earliest = self.tiered().map_or(start, |it| it.start.min(start));
        Bounds { earliest, start, last_stable, high_watermark, end }
    }

    /// Whether the records before `end` are those of a log whose last one had `last_epoch`.
    pub fn agrees_with(&self, end: Offset, last_epoch: Option<LeaderEpoch>) -> bool {
        end <= self.list().end().offset && self.epochs().at(Offset(end.0 - 1)) == last_epoch
    }

    pub fn begin_epoch(&self, epoch: LeaderEpoch) {
        self.epochs.borrow_mut().assign(epoch, self.list().end().offset);
    }

    /// Notes that the batch at `sequence`, of this header's producer, will be sent again.
    pub fn expect_retry(&self, header: &BatchHeader, sequence: i32) {
        self.producers.borrow_mut().expect_retry(header, sequence, self.now_ms());
    }

    pub fn forget_idle_producers(&self) {
        let cutoff_ms = self.ago_ms(self.config().producer_expiration);
        self.producers.borrow_mut().forget_idle_since(cutoff_ms);
    }

    /// Makes the batches of a write visible, and tells those who wait.
    pub fn publish(
        &self,
        write: &Range<Mark>,
        batches: &[(BatchHeader, Option<Marker>)],
        now_ms: i64,
    ) {
        {
            let mut list = self.segments.list_mut();
            let mut producers = self.producers.borrow_mut();
            let mut epochs = self.epochs.borrow_mut();
            let interval_bytes = self.config().index_interval_bytes;
            assert_eq!(list.end(), write.start, "a write begins where the log ends");
            for (header, marker) in batches {
                let abort = producers.apply(header, *marker, now_ms);
                list.append(header, abort, interval_bytes, now_ms);
                epochs.note_batch(header);
            }
            assert_eq!(list.end(), write.end, "a write holds its batches and no more");
        }
        let grown_bytes = write.end.position - write.start.position;
        let (since_ms, earlier_bytes) = self.appended.get().unwrap_or((now_ms, 0));
        self.appended.set(Some((since_ms, earlier_bytes + grown_bytes)));
        match self.commit() {
            Commit::OnAppend => {
                self.raise_high_watermark(write.end);
                self.high_watermark_watchers.tell(grown_bytes);
            }
            Commit::ByCaller => self.high_watermark.borrow_mut().note_uncommitted(write.start),
        }
        self.end_watchers.tell(grown_bytes);
    }

    pub fn raise_start(&self, offset: Offset) {
        self.segments.list_mut().raise_start(offset);
        let earliest = self.bounds().earliest;
        self.epochs.borrow_mut().truncate_before(earliest);
    }

    /// Takes the oldest sealed segments out, or puts one in the place of any that are neighbours.
    pub fn replace_segments(&self, range: Range<usize>, with: Option<Segment>) {
        let next = self.segments.replace(range, with);
        // A position in the old files means nothing in the new.
        self.high_watermark.borrow_mut().raise_to(Mark::start_of(next));
    }

    pub fn high_watermark(&self) -> Mark {
        self.high_watermark.borrow().mark()
    }

    pub fn commit(&self) -> Commit {
        self.commit.get()
    }

    pub fn set_commit(&self, commit: Commit) {
        self.commit.set(commit);
        if commit == Commit::OnAppend {
            self.commit_through(Offset(i64::MAX));
        }
    }

    pub fn commit_through(&self, offset: Offset) {
        let mark = self.high_watermark.borrow_mut().take_through(offset, self.list().end());
        if let Some(mark) = mark {
            self.high_watermark_watchers.tell(self.raise_high_watermark(mark));
        }
    }

    /// Puts the high watermark back after a recovery.
    pub fn restore_high_watermark(&self, mark: Mark) {
        self.high_watermark.replace(HighWatermark::at(mark));
        self.raise_high_watermark(mark);
        self.high_watermark_watchers.tell(u64::MAX);
    }

    /// See [`HighWatermark::raise_to`].
    fn raise_high_watermark(&self, mark: Mark) -> u64 {
        assert!(mark.offset <= self.list().end().offset, "only what is written is committed");
        self.producers.borrow_mut().commit_through(mark.offset);
        self.high_watermark.borrow_mut().raise_to(mark)
    }

    pub fn watch(&self, visibility: Visibility, seen: Offset, watcher: Rc<dyn Watcher>) {
        let (now, watchers) = match visibility {
            Visibility::LogEnd => (self.bounds().end, &self.end_watchers),
            _ => (self.bounds().high_watermark, &self.high_watermark_watchers),
        };
        if now != seen || self.segments.check().is_err() {
            watcher.grew(u64::MAX);
        }
        watchers.add(watcher);
    }

    pub fn wake_watchers(&self) {
        self.high_watermark_watchers.tell(u64::MAX);
        self.end_watchers.tell(u64::MAX);
    }
}
