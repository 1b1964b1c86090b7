//! A share fetch's way to its records. It reads as any fetch does, from each window's next offset, and
//! acquires afterwards. So a slow or throttled reader holds nobody up, and one that has lost a race
//! reads again.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, NotLeaderOrFollower, OffsetOutOfRange};
use tailrace_config::DeliveryRules;
use tailrace_coordinator::share::{Acquired, Keyed};
use tailrace_engine::Offset;
use tailrace_engine::local::{ReadPlan, Source};
use tailrace_metadata::PartitionKey;
use tokio::time::{Instant, sleep_until};

use super::batches::Layout;
use super::hurry::Hurry;
use crate::api::context::ShardContext;
use crate::api::permit::Permit;
use crate::api::reservation::Reservation;
use crate::catalog::TopicRef;
use crate::fetch::{
    Answer, Asking, ColdReader, ColdReads, FetchLimits, Fetched, Handling, Item, Wanted, fetch,
};
use crate::observe::Stages;
use crate::partition::{OffsetQuery, list_offsets};
use crate::security::acl::Resource;
use crate::share::{Receipt, Session, SharePartition};

/// The pause after two rounds that have asked the same and got nothing.
const FRUITLESS_PAUSE: Duration = Duration::from_millis(20);

/// Batches, and those of their records that are the member's. Clients pass over the rest.
pub struct Delivery {
    pub source: Source,
    pub acquired: Vec<Acquired>,
}

#[derive(Default)]
pub struct Found {
    /// For the partitions that have something to say.
    pub partitions: Keyed<Result<Delivery, ResponseError>>,
    pub waits: Stages,
    /// Whether it gave way to requests that need its memory.
    pub is_displaced: bool,
}

pub struct Read<'a, 'b> {
    pub context: &'a ShardContext,
    pub permit: Permit,
    pub session: &'a Session,
    pub rules: DeliveryRules,
    pub limits: FetchLimits,
    pub max_records: i64,
    pub is_strict: bool,
    pub cold: &'a mut ColdReads,
    pub who: &'a ColdReader,
    pub is_behind: &'a mut bool,
    pub memory: &'a mut Reservation,
    pub hurry: &'a mut Hurry<'b>,
}

/// One look at the session's partitions.
#[derive(Default)]
struct Round {
    /// Those that have an offset to read from, and one item for each.
    reading: Vec<(Arc<SharePartition>, Offset)>,
    items: Vec<Item>,
    /// The others, which stay loaded for as long as they are held.
    waiting: Vec<Arc<SharePartition>>,
}

/// A delivery that is not stored yet.
struct Unstored {
    partition: Arc<SharePartition>,
    delivery: Delivery,
    receipt: Receipt,
}

impl Read<'_, '_> {
    /// Returns when it has records or an error, or when its time is up.
    pub async fn run(mut self, keys: &[PartitionKey]) -> Found {
        let max_wait =
            if self.limits.min_bytes > 0 { self.limits.max_wait } else { Duration::ZERO };
        let (deadline, mut found) = (Instant::now() + max_wait, Found::default());
        // Those whose start offset lies past the end of the log, which is no error.
        let (mut ahead, mut last_asked) = (HashSet::new(), Vec::new());
        loop {
            let mut round = self.plan(keys, &ahead, &mut found);
            let until = if found.partitions.is_empty() { deadline } else { Instant::now() };
            let answers = self.fetch(&mut round.items, until, &mut found).await;
            if self.hurry.has_begun() || !self.session.is_open() {
                return found;
            }
            let unstored = self.acquire(&round, answers, &mut ahead, &mut found).await;
            self.store(unstored, &mut found).await;
            if !found.partitions.is_empty() || found.is_displaced || Instant::now() >= deadline {
                return found;
            }
            let asked =
                Vec::from_iter(round.reading.iter().map(|(it, offset)| (it.place.key, *offset)));
            if !asked.is_empty() && asked == last_asked {
                self.pause(deadline.min(Instant::now() + FRUITLESS_PAUSE), &mut found).await;
            }
            last_asked = asked;
        }
    }

    fn plan(
        &self,
        keys: &[PartitionKey],
        ahead: &HashSet<(PartitionKey, Offset)>,
        found: &mut Found,
    ) -> Round {
        let (catalog, mut round) = (self.context.shard.catalog(), Round::default());
        let partitions = &self.context.node.share_partitions;
        let mut add = |key: PartitionKey| {
            let place =
                self.permit.topic(&catalog, &TopicRef::Id(key.topic))?.place(key.index, None)?;
            let opened =
                partitions.open(&self.session.group, place, &self.rules, self.who.io_owner)?;
            let Some(partition) = opened else { return Ok(()) };
            match partition.next_read(&self.rules, self.max_records, &self.session.waker)? {
                Some((offset, max_bytes)) if !ahead.contains(&(key, offset)) => {
                    let wanted = Wanted {
                        offset,
                        max_bytes,
                        last_epoch: None,
                        log_start: Offset(0),
                        compacted: Default::default(),
                        handling: Handling::Plain,
                        slot: round.items.len(),
                    };
                    round.items.push(Ok((place, wanted)));
                    round.reading.push((partition, offset));
                }
                _ => round.waiting.push(partition),
            }
            Ok(())
        };
        for &key in keys {
            found.partitions.extend(add(key).err().map(|code| (key, Err(code))));
        }
        round
    }

    async fn pause(&mut self, until: Instant, found: &mut Found) {
        let started = Instant::now();
        tokio::select! {
            biased;
            () = interrupted(self.hurry, self.memory, self.session, &mut found.is_displaced) => {}
            () = sleep_until(until) => {}
        }
        found.waits.wait += started.elapsed();
    }

    /// One answer for each item.
    async fn fetch(
        &mut self,
        items: &mut Vec<Item>,
        until: Instant,
        found: &mut Found,
    ) -> Vec<Answer> {
        // Each partition's size is that of all the records that are wanted.
        let Some(enough_bytes) = items.iter().flatten().map(|(_, it)| it.max_bytes).max() else {
            self.pause(until, found).await;
            return Vec::new();
        };
        let limits = FetchLimits {
            max_bytes: self.limits.max_bytes.min(enough_bytes),
            max_wait: until.saturating_duration_since(Instant::now()),
            ..self.limits
        };
        let add_woken = |_: &mut Vec<Item>| ();
        let asking = Asking { items, watch: None, add_woken, is_behind: &mut *self.is_behind };
        let hurry = interrupted(self.hurry, self.memory, self.session, &mut found.is_displaced);
        let (answers, waits) =
            fetch(&self.context.shard, asking, limits, (&mut *self.cold, self.who), hurry).await;
        found.waits.wait += waits.wait;
        found.waits.disk += waits.disk;
        answers
    }

    async fn acquire(
        &mut self,
        round: &Round,
        answers: Vec<Answer>,
        ahead: &mut HashSet<(PartitionKey, Offset)>,
        found: &mut Found,
    ) -> Vec<Unstored> {
        // The wait may have outlasted the caller's rights.
        let catalog = self.context.shard.catalog();
        if let Some(permit) = self.permit.renewed(&catalog.image) {
            self.permit = permit;
        }
        let (mut unstored, mut wanted) = (Vec::new(), self.max_records);
        for ((partition, offset), answer) in round.reading.iter().zip(answers) {
            let key = partition.place.key;
            let allowed = self.permit.topic(&catalog, &TopicRef::Id(key.topic));
            let taken = match allowed
                .and_then(|_| self.permit.check(Resource::group(&self.session.group)))
                .and(answer)
            {
                Ok(Fetched::Records(plan, _)) if wanted > 0 && plan.source.size_bytes() > 0 => {
                    self.take(partition, (*offset, plan), wanted).await
                }
                Ok(_) => Ok(None),
                Err(OffsetOutOfRange) => self.earliest(partition).await.map(|earliest| {
                    match earliest > *offset {
                        true => partition.skip_to(earliest),
                        false => _ = ahead.insert((key, *offset)),
                    }
                    None
                }),
                Err(code) => Err(code),
            };
            match taken {
                Ok(Some(taken)) => {
                    let acquired = taken.delivery.acquired.iter();
                    wanted -= acquired.map(|it| it.offsets.end - it.offsets.start).sum::<i64>();
                    unstored.push(taken);
                }
                Ok(None) => {}
                Err(code) => found.partitions.push((key, Err(code))),
            }
        }
        unstored
    }

    async fn take(
        &mut self,
        partition: &Arc<SharePartition>,
        (from, mut plan): (Offset, ReadPlan),
        wanted: i64,
    ) -> Result<Option<Unstored>, ResponseError> {
        let (shard, hides_aborted) = (&self.context.shard, self.rules.reads_committed);
        let layout = Layout::of(shard, partition.place, &plan, hides_aborted, self.memory).await?;
        if let Some((offset_bytes, batch_bytes)) = layout.sizes() {
            partition.note_sizes(offset_bytes, batch_bytes);
        }
        let taken = partition.acquire(
            &self.session.member,
            (from, &layout.batches),
            wanted,
            self.is_strict,
        );
        Ok(taken.map(|(acquired, receipt)| {
            let end = acquired.last().expect("an acquisition has records").offsets.end;
            plan.trim(layout.bytes_before(end));
            Unstored {
                partition: partition.clone(),
                delivery: Delivery { source: plan.source, acquired },
                receipt,
            }
        }))
    }

    async fn earliest(&self, partition: &SharePartition) -> Result<Offset, ResponseError> {
        let queries = vec![Ok((partition.place, OffsetQuery::Earliest))];
        let (shard, visibility) = (&self.context.shard, self.limits.visibility);
        let mut listed =
            list_offsets(shard, queries, visibility, self.who.io_owner, Instant::now()).await;
        Ok(listed.remove(0)?.expect("a log has an earliest offset").offset)
    }

    /// What cannot be stored in time is taken back. Clients know no error for that.
    async fn store(&mut self, unstored: Vec<Unstored>, found: &mut Found) {
        let started = Instant::now();
        let deadline = started + self.context.node.settings.broker().share_state.write_timeout;
        for Unstored { partition, delivery, receipt } in unstored {
            let (key, stored) = (partition.place.key, self.hurry.stored(receipt, deadline).await);
            if stored.is_ok() && self.session.is_open() && !self.hurry.has_begun() {
                found.partitions.push((key, Ok(delivery)));
                continue;
            }
            partition.take_back(&self.session.member, &delivery.acquired);
            if stored == Err(NotLeaderOrFollower) {
                found.partitions.push((key, Err(NotLeaderOrFollower)));
            }
        }
        found.waits.wait += started.elapsed();
    }
}

/// Finishes when a wait must end, or when another look may find more.
async fn interrupted(
    hurry: &mut Hurry<'_>,
    memory: &Reservation,
    session: &Session,
    is_displaced: &mut bool,
) {
    tokio::select! {
        biased;
        _ = hurry.begun() => {}
        () = memory.wanted() => *is_displaced = true,
        () = session.waker.notified() => {}
    }
}
