//! All that is done to one log in one life: by its writer, and by a reader beside it.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;

use fastrand::Rng;
use futures_util::future::join;
use tailrace_engine::local::{Appending, ShardLog};
use tailrace_engine::{
    CompactionConfig, Durability, Error, LeaderEpoch, LogConfig, Offset, Result,
};

use super::life::Life;
use super::model::Model;
use super::shard::{self, dir_of};
use super::simulation::Event;
use crate::rig::{self, ROOT, valid};

/// What is kept of a log from one life to the next.
pub struct Subject {
    pub number: usize,
    pub model: RefCell<Model>,
    config: RefCell<LogConfig>,
    last_id: Cell<u64>,
}

impl Subject {
    pub fn new(number: usize, rng: &mut Rng) -> Subject {
        let mut config = LogConfig::default();
        config.segment_bytes = [rng.u64(400..2000), rng.u64(2000..20_000), 1 << 20][rng.usize(..3)];
        config.index_interval_bytes = rng.u32(..2000);
        match rng.u8(..4) {
            0 => config.compaction = Some(CompactionConfig::default()),
            1 => config.retention_bytes = Some(rng.u64(..4000)),
            _ => {}
        }
        let model = Model::new(config.compaction.is_some()).into();
        Subject { number, model, config: config.into(), last_id: Cell::new(0) }
    }
}

/// Panics unless a fault of the disk explains the error.
pub fn tolerate<T>(result: Result<T>) -> Option<T> {
    match result {
        Ok(value) => Some(value),
        Err(Error::Io { .. } | Error::Offline(_) | Error::DiskFull(_)) => None,
        Err(error) => panic!("{error}"),
    }
}

pub struct Worker<'a> {
    life: &'a Life<'a>,
    subject: &'a Subject,
    model: &'a RefCell<Model>,
    log: RefCell<Option<Rc<ShardLog>>>,
    shard: Cell<usize>,
    /// A deletion that failed leaves the start raised, but not durably.
    is_start_in_doubt: Cell<bool>,
}

impl<'a> Worker<'a> {
    pub fn new(life: &'a Life<'a>, subject: &'a Subject) -> Worker<'a> {
        let (log, shard, is_start_in_doubt) = Default::default();
        Worker { life, subject, model: &subject.model, log, shard, is_start_in_doubt }
    }

    fn log(&self) -> Option<Rc<ShardLog>> {
        self.log.borrow().clone()
    }

    /// Retention can raise the start at any time, so this is due whenever the log is let go of.
    pub fn note_start(&self) {
        if let Some(log) = self.log() {
            self.model.borrow_mut().note_start(log.bounds().start.0);
        }
    }

    /// Opens the log on any shard, and audits it.
    pub async fn open(&self, mut rng: Rng) -> Option<()> {
        self.shard.set(rng.usize(..self.life.shards.len()));
        let (shard, config) =
            (&self.life.shards[self.shard.get()], self.subject.config.borrow().clone());
        let log = tolerate(shard.open(self.subject.number, &config).await)?;
        let found = tolerate(shard::read_all(&log).await)?;
        if self.model.borrow_mut().audit(&found, log.bounds()) {
            self.life.count(Event::LostBuffered);
        }
        self.log.replace(Some(log));
        self.is_start_in_doubt.set(false);
        Some(())
    }

    pub async fn close(&self) -> Option<()> {
        let log = self.log()?;
        let closed = tolerate(log.close().await);
        self.note_start();
        self.log.take();
        match closed {
            Some(()) => self.model.borrow_mut().note_synced(log.bounds().end.0),
            None => self.model.borrow_mut().lose_unsynced(),
        }
        closed
    }

    pub async fn work(&self, mut rng: Rng) {
        join(self.read(rng.fork()), self.write(rng)).await;
    }

    async fn read(&self, mut rng: Rng) {
        // A reader has the segments written sooner, so most logs have none.
        for _ in 0..rng.u8(..40).saturating_sub(24) {
            self.life.pause(&mut rng).await;
            let Some(log) = self.log() else { continue };
            let (bounds, generation) = (log.bounds(), self.model.borrow().generation());
            let least = if rng.bool() { bounds.start.0 } else { bounds.end.0 - 2 };
            let offset = rng.i64(least.max(bounds.start.0)..=bounds.end.0);
            let bytes = match rig::read(&log, offset, rng.usize(..3000)).await {
                Err(Error::Closed | Error::OffsetOutOfRange { .. }) => continue,
                read => tolerate(read).unwrap_or_default(),
            };
            let (records, mut model) = (shard::identify(&bytes).0, self.model.borrow_mut());
            if model.generation() == generation && !records.is_empty() {
                records.into_iter().for_each(|(offset, id)| model.see(offset, id));
                self.life.count(Event::Read);
            }
        }
    }

    /// `None` if it could not go on.
    async fn write(&self, mut rng: Rng) -> Option<()> {
        for _ in 0..rng.u8(..self.life.steps) {
            let log = self.log().filter(|log| log.check().is_ok())?;
            let mut in_flight = Vec::new();
            for _ in 0..rng.u8(..4) {
                in_flight.push(self.send(&log, &mut rng));
                self.life.pause(&mut rng).await;
            }
            // Whatever comes next meets these on their way.
            let settled = self.settle(in_flight);
            match rng.u8(..32) {
                0..3 => self.truncate(&log, settled, rng.fork()).await?,
                3 => self.restart(&log, settled, rng.fork()).await?,
                4 => self.make_again(&log, settled, rng.fork()).await?,
                5..7 => self.reopen(settled, rng.fork()).await?,
                7..9 => self.delete_before(&log, settled, rng.fork()).await,
                9..14 => self.clean(&log, settled).await,
                14 => {
                    let end = log.bounds().end.0;
                    if tolerate(join(log.flush(), settled).await.0).is_some() {
                        self.model.borrow_mut().note_synced(end);
                    }
                }
                choice => {
                    // It soon goes back to `Synced`.
                    if choice < if self.is_synced() { 17 } else { 24 } {
                        self.switch(&log);
                    }
                    settled.await;
                    self.life.vary_free_space(&mut rng);
                }
            }
        }
        Some(())
    }

    fn is_synced(&self) -> bool {
        self.subject.config.borrow().durability == Durability::Synced
    }

    fn switch(&self, log: &ShardLog) {
        let other = if self.is_synced() { Durability::Buffered } else { Durability::Synced };
        self.subject.config.borrow_mut().durability = other;
        log.reconfigure(self.subject.config.borrow().clone());
        if other == Durability::Buffered {
            self.model.borrow_mut().note_buffered();
        }
        self.life.count(Event::Switch);
    }

    fn send(&self, log: &ShardLog, rng: &mut Rng) -> (u64, Appending) {
        let value_bytes = match rng.u8(..) {
            0 => {
                self.life.count(Event::LargeWrite);
                128 << 10
            }
            1..8 => rng.usize(4000..12_000),
            8..32 => rng.usize(1000..4000),
            _ => rng.usize(..300),
        };
        self.subject.last_id.update(|id| id + 1);
        let id = self.subject.last_id.get();
        self.model.borrow_mut().note_sent(id, self.is_synced());
        (id, log.append(valid(shard::batch(id, value_bytes)), LeaderEpoch(0)))
    }

    async fn settle(&self, in_flight: Vec<(u64, Appending)>) {
        for (id, appending) in in_flight {
            match appending.await {
                Ok(appended) => {
                    self.model.borrow_mut().see(appended.base_offset.0, id);
                    self.life.note_acknowledged(self.shard.get());
                }
                // It may be there when the log is next opened.
                Err(Error::Offline(_)) => {}
                Err(Error::Closed) => self.model.borrow_mut().note_refused(id),
                refused => {
                    tolerate(refused);
                    self.model.borrow_mut().note_refused(id);
                    self.life.count(Event::RefusedAppend);
                }
            }
        }
    }

    async fn truncate(&self, log: &ShardLog, settled: impl Future, mut rng: Rng) -> Option<()> {
        let bounds = log.bounds();
        let offset = (bounds.end.0 - rng.i64(0..8)).max(bounds.start.0);
        self.model.borrow_mut().begin_removal(offset);
        self.note_start();
        let cut = tolerate(join(log.truncate_to(Offset(offset)), settled).await.0);
        log.check().ok()?;
        if cut.is_some() {
            let bounds = log.bounds();
            self.model.borrow_mut().note_cut(offset.max(bounds.start.0), bounds.end.0);
            self.life.count(Event::Truncation);
        }
        self.model.borrow_mut().end_removal(log.bounds());
        Some(())
    }

    async fn restart(&self, log: &ShardLog, settled: impl Future, mut rng: Rng) -> Option<()> {
        // Often where the old log had a segment, so that its entries would fit.
        let offset = [0, rng.i64(0..=log.bounds().end.0 + 5)][rng.usize(..2)];
        self.model.borrow_mut().begin_removal(0);
        self.model.borrow_mut().note_start(offset);
        self.note_start();
        let restarted = tolerate(join(log.restart_at(Offset(offset)), settled).await.0);
        log.check().ok()?;
        if restarted.is_none() {
            self.model.borrow_mut().end_removal(log.bounds());
            return Some(());
        }
        self.model.borrow_mut().start_again(offset);
        self.is_start_in_doubt.set(false);
        self.life.count(Event::Restart);
        Some(())
    }

    /// Deletes it as the broker does. The new log has the same name, and nothing to tell it apart.
    async fn make_again(&self, log: &ShardLog, settled: impl Future, rng: Rng) -> Option<()> {
        self.model.borrow_mut().begin_removal(0);
        join(log.discard(), settled).await;
        self.note_start();
        self.log.take();
        let (disk, dir) = (log.disk(), dir_of(self.subject.number));
        let doomed = dir.with_extension(format!("{}.deleted", rng.get_seed()));
        disk.check().and_then(|()| disk.rename(&dir, &doomed)).ok()?;
        disk.sync_dir(Path::new(ROOT)).ok()?;
        self.model.borrow_mut().start_again(0);
        let _ = disk.remove_tree(&doomed);
        self.open(rng).await?;
        self.life.count(Event::MadeAgain);
        Some(())
    }

    async fn reopen(&self, settled: impl Future, rng: Rng) -> Option<()> {
        let shard = self.shard.get();
        join(self.close(), settled).await;
        self.open(rng).await?;
        if self.shard.get() != shard {
            self.life.count(Event::Move);
        }
        Some(())
    }

    async fn delete_before(&self, log: &ShardLog, settled: impl Future, mut rng: Rng) {
        let offset = rng.i64(log.bounds().start.0..=log.bounds().end.0);
        let deleted = tolerate(join(log.delete_before(Offset(offset)), settled).await.0);
        self.is_start_in_doubt.set(deleted.is_none());
        if deleted.is_some() {
            self.model.borrow_mut().note_deleted_before(offset);
            self.life.count(Event::Deletion);
        }
    }

    /// Retention, or else compaction.
    async fn clean(&self, log: &ShardLog, settled: impl Future) {
        if self.subject.config.borrow().compaction.is_none() {
            let before = log.bounds().start;
            let enforce = async { log.enforce_retention().await.map(|()| log.bounds().start) };
            let start = tolerate(join(enforce, settled).await.0);
            if let Some(start) = start.filter(|&it| it > before && !self.is_start_in_doubt.get()) {
                self.model.borrow_mut().note_deleted_before(start.0);
                self.life.count(Event::Retention);
            }
            return;
        }
        let _ = match join(log.compact(1 << 10), settled).await.0 {
            // Retention has taken a segment from under it.
            Err(Error::Closed) => None,
            compacted => tolerate(compacted),
        };
        let bounds = log.bounds();
        if let Some(found) = tolerate(shard::read_all(log).await) {
            self.model.borrow_mut().note_compacted(&found, bounds.start.0);
            if (found.len() as i64) < bounds.end.0 - bounds.start.0 {
                self.life.count(Event::Compaction);
            }
        }
    }
}
