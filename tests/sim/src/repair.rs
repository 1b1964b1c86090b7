//! Records that a disk has spoiled, their repair by the production rules, and what must hold of both.

use std::collections::BTreeSet;
use std::ops::Range;

use tailrace_engine::Offset;
use tailrace_metadata::NodeId;
use tailrace_metadata::replica::Acks;
use tailrace_metadata::replica::repair::{Lack, Wish, donors, stored_part};

use crate::audit::{Breach, Situation};
use crate::broker::Broker;
use crate::content::{Content, TxnId};
use crate::patch::Patch;
use crate::records::Record;
use crate::world::World;

/// The most that one answer has.
const STEP_RECORDS: i64 = 3;

/// The spoiled records of one log. They keep their values, so that the audit can compare whole logs.
#[derive(Default)]
pub struct Damage {
    spoiled: BTreeSet<Offset>,
    /// Those of them that a read has met.
    known: BTreeSet<Offset>,
}

impl Damage {
    pub fn is_known(&self) -> bool {
        !self.known.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.spoiled.is_empty()
    }

    pub fn keep(&mut self, held: Range<Offset>) {
        self.spoiled.retain(|it| held.contains(it));
        self.known.retain(|it| held.contains(it));
    }

    pub fn first_in(&self, offsets: Range<Offset>) -> Option<Offset> {
        self.spoiled.range(offsets.start..).next().copied().filter(|&it| it < offsets.end)
    }

    /// Where a read of `wanted` stops. It finds the whole of the hole that stops it.
    pub fn read(&mut self, wanted: Range<Offset>) -> Offset {
        let Some(first) = self.first_in(wanted.clone()) else { return wanted.end };
        self.known.extend((first.0..).map(Offset).take_while(|it| self.spoiled.contains(it)));
        first
    }

    pub fn scrub(&mut self) {
        self.known.clone_from(&self.spoiled);
    }

    pub fn holes(&self) -> Vec<Range<Offset>> {
        let mut holes = Vec::<Range<Offset>>::new();
        for &offset in &self.known {
            match holes.last_mut() {
                Some(last) if last.end == offset => last.end = offset.next(),
                _ => holes.push(offset..offset.next()),
            }
        }
        holes
    }

    pub fn mend(&mut self, offset: Offset) {
        self.spoiled.remove(&offset);
        self.known.remove(&offset);
    }
}

/// What a repair gets from a sound copy.
#[derive(Default)]
pub struct Sound {
    pub records: Vec<Record>,
    /// Those of them that compaction has removed there.
    pub removed: Vec<Offset>,
}

impl World {
    pub fn spoil(&mut self, node: i32, partition: usize, offsets: Range<Offset>) {
        self.audit.note(format_args!("t-{partition}: the disk of {node} spoils {offsets:?}"));
        let log = &mut self.broker(node).replicas[partition].log;
        let spoiled = (offsets.start.0..offsets.end.0.min(log.end().0)).map(Offset);
        log.damage.spoiled.extend(spoiled.clone());
        // These may yet be committed on the word of the replicas that had them.
        let promises = &mut self.audit.partitions[partition];
        promises.excused.extend(spoiled.filter(|&it| it >= promises.committed.end()));
        self.excuse_losses();
    }

    /// One attempt at each hole that a replica knows of.
    pub fn repair(&mut self, node: i32, partition: usize) {
        for hole in self.replica(node, partition).log.damage.holes() {
            let (mut wanted, mut sound) = (hole.clone(), Sound::default());
            while !wanted.is_empty() {
                wanted.start = match self.find(node, partition, &wanted) {
                    Ok(Sound { records, removed }) => {
                        sound.records.extend(records.iter().filter(|it| it.offset < hole.end));
                        sound.removed.extend(removed);
                        records.last().unwrap().offset.next()
                    }
                    Err(resume) => resume,
                };
            }
            if !sound.records.is_empty() {
                self.patch((node, partition), hole, &sound);
            }
        }
    }

    fn patch(&mut self, (node, partition): (i32, usize), hole: Range<Offset>, sound: &Sound) {
        let log = &mut self.brokers[node as usize - 1].replicas[partition].log;
        let audit = &mut self.audit;
        let Sound { records, removed } = sound;
        audit.note(format_args!("t-{partition}: {node} repairs {records:?}, less {removed:?}"));
        for record in records {
            let is_own = log.records.value(record.offset) == Some(record.value);
            let detail = format_args!("t-{partition}: {node} takes {record:?}");
            audit.require(is_own, Breach::Divergence, detail);
            audit.count_if(record.content.marker().is_some(), Situation::MarkerRepaired);
        }
        for part in log.split(hole) {
            match Patch::begin(log, part.clone()).repair(sound, !audit.setup.is_tiered) {
                Some(repaired) => {
                    audit.count_if(repaired.has_dropped_data, Situation::RepairDroppedData);
                    audit.count_if(repaired.has_stand_in, Situation::RepairMadeMarker);
                }
                None => {
                    audit.note(format_args!("t-{partition}: {node} puts off {part:?}"));
                    audit.count_if(true, Situation::RepairPutOff);
                }
            }
        }
    }

    /// Records from the start of `wanted`, or else where some source has records again.
    fn find(
        &mut self,
        node: i32,
        partition: usize,
        wanted: &Range<Offset>,
    ) -> Result<Sound, Offset> {
        let (view, mut resume) = (self.broker(node).view.clone(), wanted.end);
        for NodeId(donor) in donors(view.partitions().get(partition).ok_or(resume)?, NodeId(node)) {
            match self.ask_donor((node, donor), partition, wanted) {
                Ok(sound) => return Ok(sound),
                Err(offset) => resume = resume.min(offset),
            }
        }
        let stored = stored_part(wanted, &self.replica(node, partition).log);
        let stored = stored.map_err(|offset| offset.min(resume))?;
        let segments = self.quorum.latest().segments(partition).ok_or(resume)?;
        let records = self.store.read(segments, stored.start, stored.end);
        let is_there = records.first().is_some_and(|it| it.offset == wanted.start);
        self.audit.count_if(is_there, Situation::RepairedFromStore);
        is_there.then_some(Sound { records, removed: Vec::new() }).ok_or(resume)
    }

    fn ask_donor(
        &mut self,
        (node, donor): (i32, i32),
        partition: usize,
        wanted: &Range<Offset>,
    ) -> Result<Sound, Offset> {
        let is_cut = self.network.cuts.contains(&(NodeId(node), NodeId(donor)));
        let other = self.broker(donor);
        let is_silent = !other.is_running || other.is_paused || other.is_stalled;
        if is_cut || is_silent || other.replicas[partition].outage.is_some() {
            return Err(wanted.end);
        }
        for wish in Wish::all(wanted, &self.replica(node, partition).log) {
            let log = &mut self.broker(donor).replicas[partition].log;
            let until = log.end().min(Offset(wish.from.0 + STEP_RECORDS));
            let until = log.damage.read(wish.from..until);
            let records = match wish.check(&log.damage.holes(), log) {
                Ok(()) => Vec::from_iter(log.records.read(wish.from, until)),
                Err(Lack::StartsAt(offset) | Lack::DamagedUntil(offset)) => return Err(offset),
                Err(Lack::Differs) => continue,
            };
            let own = &self.replica(node, partition).log;
            let is_own = |it: &Record| wish.admits(it.offset, it.epoch, own);
            let records = Vec::from_iter(records.into_iter().take_while(is_own));
            if !records.is_empty() {
                self.audit.count_if(true, Situation::RepairedFromPeer);
                self.audit.count_if(wish.end < wanted.end, Situation::RepairedInPart);
                let removed = &self.replica(donor, partition).log.removed;
                let removed = removed.range(wish.from..until).copied().collect();
                return Ok(Sound { records, removed });
            }
        }
        Err(wanted.end)
    }

    /// The records that are owed, and that are spoiled wherever they are held.
    fn without_sound_copy(&self, partition: usize) -> BTreeSet<Offset> {
        let (view, promises) = (self.quorum.latest(), &self.audit.partitions[partition]);
        let logs = || self.brokers.iter().map(|it| (it, &it.replicas[partition].log));
        // A copy that was removed, and then added again, may still be deleted.
        let stays = |broker: &Broker| {
            let views = self.quorum.views[broker.view.position..].iter();
            let mut metas = views.filter_map(|it| it.partitions().get(partition));
            metas.all(|it| it.replicas.contains(&broker.node))
        };
        let is_owed = |offset: &Offset| {
            *offset < promises.committed.end() && !promises.has_expired(offset.next())
        };
        let is_sound = |offset: Offset| {
            let value = promises.committed.value(offset);
            let is_stored = view.segments(partition).and_then(|it| it.end()) > Some(offset);
            is_stored
                || logs().any(|(broker, log)| {
                    log.records.value(offset) == value
                        && !log.damage.spoiled.contains(&offset)
                        && stays(broker)
                })
        };
        let spoiled = logs().flat_map(|(_, log)| log.damage.spoiled.iter().copied());
        spoiled.filter(is_owed).filter(|&it| !is_sound(it)).collect()
    }

    /// After a fault, which may have taken the last sound copy.
    pub fn excuse_losses(&mut self) {
        for partition in 0..self.quorum.latest().partitions().len() {
            let lost = self.without_sound_copy(partition);
            self.audit.count_if(!lost.is_empty(), Situation::NoSoundCopy);
            self.audit.partitions[partition].excused.extend(lost);
        }
    }

    /// Nothing but a fault takes the last sound copy of a record.
    pub fn check_copies(&mut self, partition: usize) {
        let excused = &self.audit.partitions[partition].excused;
        let lost = self.without_sound_copy(partition).difference(excused).next().copied();
        let detail = format_args!("t-{partition}: the last sound copy of {lost:?} has gone");
        self.audit.require(lost.is_none() || self.audit.setup.flaw.is_some(), Breach::Loss, detail);
    }

    /// An operator has replicas go on without the holes that no repair can fill. Each gets to that in
    /// its own time, and may be repaired from another that was sooner.
    pub fn give_up_holes(&mut self, partition: usize) {
        let lost = self.without_sound_copy(partition);
        for NodeId(node) in self.meta(partition).replicas.clone() {
            for hole in self.replica(node, partition).log.first_holes() {
                let is_lost = (hole.start.0..hole.end.0).all(|it| lost.contains(&Offset(it)));
                if is_lost && self.coordinator.rng.bool() {
                    self.give_up(node, partition, hole);
                }
            }
        }
    }

    pub fn give_up(&mut self, node: i32, partition: usize, hole: Range<Offset>) {
        self.audit.note(format_args!("t-{partition}: {node} gives up {hole:?}"));
        self.audit.partitions[partition].given_up.extend((hole.start.0..hole.end.0).map(Offset));
        self.audit.count_if(true, Situation::HoleGivenUp);
        let log = &mut self.broker(node).replicas[partition].log;
        let has_stand_in = Patch::begin(log, hole).give_up();
        self.audit.count_if(has_stand_in, Situation::MarkerMadeAgain);
    }

    /// An operator aborts each transaction that a replica has open since its marker was given up,
    /// as `kafka-transactions.sh abort` does. Returns whether there was one.
    pub fn abort_hanging(&mut self, leader: i32, partition: usize) -> bool {
        let promises = &self.audit.partitions[partition];
        let logs =
            self.meta(partition).replicas.iter().map(|it| &self.replica(it.0, partition).log);
        let open = logs.flat_map(|log| log.open());
        let hanging = BTreeSet::from_iter(open.filter_map(|first| promises.lost_marker(first)));
        for &TxnId { producer_id, .. } in &hanging {
            self.audit.note(format_args!("t-{partition}: an operator aborts for {producer_id}"));
            let known = self.replica(leader, partition).log.transactions.producers.get(producer_id);
            let marker = Content::Marker {
                txn: TxnId { producer_id, epoch: known.map_or(0, |it| it.epoch) },
                coordinator_epoch: known.and_then(|it| it.coordinator_epoch).unwrap_or(0),
                is_commit: false,
            };
            self.send(leader, partition, marker, Acks::Leader);
        }
        !hanging.is_empty()
    }

    /// An operator puts a backup in place of what no repair can get, and of what nobody is owed. In the
    /// end that takes in what only a replica that is not compacted enough has.
    pub fn restore_backups(&mut self, partition: usize, is_late: bool) {
        let (lost, promises) =
            (self.without_sound_copy(partition), &self.audit.partitions[partition]);
        for broker in &mut self.brokers {
            let log = &mut broker.replicas[partition].log;
            for offset in log.damage.spoiled.clone() {
                let value = promises.committed.value(offset);
                let is_owed =
                    value == log.records.value(offset) && !promises.has_expired(offset.next());
                if lost.contains(&offset) || !is_owed || is_late && offset < log.dropped_below {
                    log.damage.mend(offset);
                }
            }
        }
    }
}
