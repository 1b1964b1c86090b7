//! One fetch over many partitions: when to answer, and what goes in the response.
//!
//! Records that are hot never wait for those that are cold.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tailrace_engine::local::ReadPlan;
use tokio::time::{Instant, sleep_until};

use super::cold::{ColdReader, ColdReads, ColdWant, Progress};
use super::request::{Answer, FetchLimits, Fetched, Item, is_news, missing_bytes};
use super::round::Round;
use super::watch::SessionWatch;
use crate::observe::Stages;
use crate::shard::Shard;

/// How long a fetch with nothing else to return waits for the disk, even if it asked for less.
const COLD_PATIENCE: Duration = Duration::from_secs(2);

/// Once a response has this many cold bytes, the rest wait for the next.
const MAX_COLD_BYTES: usize = 4 << 20;

/// How long cold records wait for those of the fetch's other partitions.
const GATHER_FOR: Duration = Duration::from_millis(20);

/// The partitions of a fetch.
pub struct Asking<'a, F> {
    pub items: &'a mut Vec<Item>,
    /// Set if some may have been left out, because nothing has happened to them.
    pub watch: Option<&'a Arc<SessionWatch>>,
    /// Adds those of them to which something now has.
    pub add_woken: F,
    /// Whether the connection's last fetch found records without waiting. This one sets it in turn.
    pub is_behind: &'a mut bool,
}

/// One answer for each item, in order, and the time waited. It comes when `min_bytes` are there, cold
/// records are ready, a partition has an error to report, `max_wait` has passed, or `hurry` finishes.
pub async fn fetch(
    shard: &Rc<Shard>,
    Asking { items, watch, mut add_woken, is_behind }: Asking<'_, impl FnMut(&mut Vec<Item>)>,
    limits: FetchLimits,
    (cold, who): (&mut ColdReads, &ColdReader),
    hurry: impl Future<Output = ()>,
) -> (Vec<Answer>, Stages) {
    let (started, mut hurry, mut waits) = (Instant::now(), pin!(hurry), Stages::default());
    let (mut is_hurried, mut is_gathered) = (items.is_empty() && watch.is_none(), false);
    let mut round = Round::new(shard, limits, watch.cloned());
    cold.begin_fetch();
    let may_wait = limits.min_bytes > 0 && !limits.max_wait.is_zero();
    match round.sole_owner(items).filter(|_| may_wait) {
        Some(owner) => {
            let enough = async {
                tokio::select! {
                    biased;
                    () = &mut hurry => is_hurried = true,
                    () = sleep_until(started + limits.max_wait) => {}
                }
            };
            if round.ask_and_wait(owner, items, enough).await {
                waits.wait = started.elapsed();
            }
        }
        // An owner cannot tell if another has records, so it would leave watches that a reader who is
        // behind never needs. If that reader has to wait after all, it asks again.
        None => round.ask(items, may_wait && (!*is_behind || round.is_local(items))).await,
    }
    loop {
        let answers = &round.answers;
        let wants = cold_wants(items, answers, limits);
        if !wants.is_empty() {
            cold.start(shard, who, &wants, limits.max_bytes);
        }
        let missing_bytes = missing_bytes(items.iter().map(|it| it.as_ref().ok()), answers, limits);
        let (progress, has_hot) = (cold.progress(&wants), answers.iter().any(is_news));
        let mut patience = if missing_bytes == 0 { Duration::ZERO } else { limits.max_wait };
        match progress {
            Progress { running: 0, done: 0, .. } => {}
            Progress { running: 0, .. } => patience = Duration::ZERO,
            Progress { done: 1.., .. } if is_gathered || has_hot => patience = Duration::ZERO,
            _ if !has_hot => patience = patience.max(COLD_PATIENCE),
            _ => {}
        }
        let now = Instant::now();
        if is_hurried || now >= started + patience {
            let ahead = assemble(items, &mut round.answers, limits, cold);
            cold.read_ahead(shard, who, &ahead, limits.max_bytes);
            *is_behind = has_hot && waits.wait.is_zero();
            return (round.answers, waits);
        }
        if !round.may_wait() {
            add_woken(items);
            round.ask(items, true).await;
            continue;
        }
        let mut wake = None;
        tokio::select! {
            biased;
            () = &mut hurry => is_hurried = true,
            () = gathered(cold, &wants), if progress.running > 0 => is_gathered = true,
            woken = round.wait(items, missing_bytes) => wake = Some(woken),
            () = sleep_until(started + patience) => {}
        }
        *(if progress.running > progress.held { &mut waits.disk } else { &mut waits.wait }) +=
            now.elapsed();
        add_woken(items);
        round.end_wait(items, wake).await;
    }
}

/// Waits for the first of the reads, and a little for the rest.
async fn gathered(cold: &ColdReads, wants: &[ColdWant]) {
    while let Progress { running: 1.., done: 0, .. } = cold.progress(wants) {
        cold.finished().await;
    }
    let rest = async {
        while cold.progress(wants).running > 0 {
            cold.finished().await;
        }
    };
    let _ = tokio::time::timeout(GATHER_FOR, rest).await;
}

fn cold_want(item: &Item, limits: FetchLimits) -> Option<ColdWant> {
    let (place, wanted) = (*item).ok()?;
    let (offset, max_bytes) = (wanted.offset, wanted.max_bytes);
    Some(ColdWant { place, offset, max_bytes, visibility: limits.visibility })
}

fn cold_wants(items: &[Item], answers: &[Answer], limits: FetchLimits) -> Vec<ColdWant> {
    let cold = items.iter().zip(answers).filter(|(_, it)| matches!(it, Ok(Fetched::Cold(..))));
    cold.filter_map(|(item, _)| cold_want(item, limits)).collect()
}

/// Puts in the cold records that are ready, and applies the limits, since each owner planned as if it
/// had the response to itself. Only the first partition with records may pass a limit, and only so that
/// a large batch cannot stop its reader for good. Returns the cold reads that would come next.
fn assemble(
    items: &[Item],
    answers: &mut [Answer],
    limits: FetchLimits,
    cold: &mut ColdReads,
) -> Vec<ColdWant> {
    let (mut total_bytes, mut cold_bytes, mut ahead) = (0, 0, Vec::new());
    for (item, answer) in items.iter().zip(answers) {
        let Some(want) = cold_want(item, limits) else { continue };
        let room_bytes = match total_bytes {
            0 => usize::MAX,
            _ => want.max_bytes.min(limits.max_bytes.saturating_sub(total_bytes)),
        };
        if let Ok(Fetched::Cold(bounds, floor)) = *answer {
            match (cold_bytes < MAX_COLD_BYTES).then(|| cold.take(&want, room_bytes)).flatten() {
                Some(Ok(mut plan)) => {
                    // It was read for an earlier fetch, whose limits may have been higher.
                    plan.trim(want.max_bytes.min(limits.max_bytes).max(plan.first_batch_bytes));
                    cold_bytes += plan.source.size_bytes();
                    // The log may have grown between the two looks, and each showed a part of it.
                    let bounds = if plan.bounds.high_watermark > bounds.high_watermark
                        || plan.bounds.end > bounds.end
                    {
                        plan.bounds
                    } else {
                        bounds
                    };
                    *answer = Ok(Fetched::Records(ReadPlan { bounds, ..plan }, floor));
                }
                Some(Err(code)) => *answer = Err(code),
                None => ahead.push(want),
            }
        } else if is_news(answer) {
            cold.forget(want.place.key);
        }
        if let Ok(Fetched::Records(plan, _)) = answer {
            plan.trim(room_bytes);
            total_bytes += plan.source.size_bytes();
            if let Some(offset) = plan.source.next_offset()
                && offset < plan.bounds.limit(limits.visibility)
            {
                ahead.push(ColdWant { offset, ..want });
            }
        }
    }
    ahead
}
