//! The broker's counters at one instant, and the rates between two.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use tailrace_report::status::{Client, ColdReader, Latency, Point, Shard, Traffic};
use tailrace_runtime::{Counters, Histogram};

use crate::observe::meters::{ClientTotals, ThrottleKind, Timings};
use crate::observe::status::Status;

#[derive(Clone)]
pub struct Reading {
    pub at: Instant,
    pub wall_ms: u64,
    pub shards: Vec<ShardReading>,
    pub produce: Buckets,
    pub consumer_fetch: Buckets,
    pub follower_fetch: Buckets,
    /// `None` stands for all that are not listed by name.
    pub clients: BTreeMap<Option<Client>, ClientTotals>,
}

#[derive(Clone, Copy, Default)]
pub struct ShardReading {
    pub busy: Duration,
    pub longest_stall: Duration,
    pub bytes: Traffic,
}

/// The histograms of all shards together.
#[derive(Clone, Default)]
pub struct Buckets {
    bounds_us: &'static [u64],
    /// One more than there are bounds.
    counts: Vec<u64>,
}

impl Reading {
    pub fn of(status: &Status) -> Reading {
        let (at, phase, meters) = (Instant::now(), status.phase(), &status.meters);
        let counters = phase.shards.iter().flat_map(|it| it.handle.counters());
        let (listed, others) = meters.clients.totals(at);
        let name = |(user, client_id)| Some(Client { user, client_id });
        let named = listed.into_iter().map(|(labels, totals)| (name(labels), totals));
        Reading {
            at,
            wall_ms: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_millis() as u64),
            shards: counters.map(ShardReading::of).collect(),
            produce: Buckets::of(meters.all_timings().map(Timings::produce)),
            consumer_fetch: Buckets::of(meters.all_timings().map(Timings::consumer_service)),
            follower_fetch: Buckets::of(meters.all_timings().map(|it| it.follower_service(true))),
            clients: named.chain([(None, others)]).collect(),
        }
    }

    pub fn point_since(&self, before: &Reading) -> Point {
        let seconds = self.seconds_since(before);
        let shards = self.shards_since(before);
        let sum =
            |rate: fn(&Traffic) -> u64| shards.iter().map(|it| rate(&it.bytes_per_second)).sum();
        let heaviest = self.cold_readers_since(before).into_iter().find_map(|it| it.client);
        Point {
            at_ms: self.wall_ms,
            bytes_per_second: traffic(sum),
            produce: self.produce.since(&before.produce, seconds),
            consumer_fetch: self.consumer_fetch.since(&before.consumer_fetch, seconds),
            follower_fetch: self.follower_fetch.since(&before.follower_fetch, seconds),
            heaviest_cold_reader: heaviest,
        }
    }

    pub fn shards_since(&self, before: &Reading) -> Vec<Shard> {
        let seconds = self.seconds_since(before);
        let shard = |(index, now): (usize, &ShardReading)| {
            // The shards may have started in between.
            let then = before.shards.get(index).copied().unwrap_or_default();
            let rate =
                |of: fn(&Traffic) -> u64| per_second(of(&then.bytes), of(&now.bytes), seconds);
            Shard {
                busy: (now.busy.saturating_sub(then.busy).as_secs_f64() / seconds).min(1.0) as f32,
                longest_stall_seconds: now.longest_stall.as_secs_f32(),
                bytes_per_second: traffic(rate),
            }
        };
        self.shards.iter().enumerate().map(shard).collect()
    }

    /// Those that read the disk or the store in between, the heaviest first.
    pub fn cold_readers_since(&self, before: &Reading) -> Vec<ColdReader> {
        let seconds = self.seconds_since(before);
        let reader = |(client, now): (&Option<Client>, &ClientTotals)| {
            // A client's totals start again if it drops off the list and comes back.
            let then = before.clients.get(client).filter(|it| it.cold_bytes <= now.cold_bytes);
            let then = then.copied().unwrap_or_default();
            let throttled = throttled(now).saturating_sub(throttled(&then));
            (now.cold_bytes > then.cold_bytes).then(|| ColdReader {
                client: client.clone(),
                bytes_per_second: per_second(then.cold_bytes, now.cold_bytes, seconds),
                total_bytes: now.cold_bytes,
                throttled: (throttled.as_secs_f64() / seconds) as f32,
            })
        };
        let mut readers = Vec::from_iter(self.clients.iter().filter_map(reader));
        readers.sort_by_key(|it| std::cmp::Reverse(it.bytes_per_second));
        readers
    }

    fn seconds_since(&self, before: &Reading) -> f64 {
        self.at.duration_since(before.at).as_secs_f64().max(0.001)
    }
}

/// Works out each figure by one `rule`, which is given the way to read that figure.
fn traffic(rule: impl Fn(fn(&Traffic) -> u64) -> u64) -> Traffic {
    Traffic {
        appended: rule(|it| it.appended),
        memory: rule(|it| it.memory),
        page_cache: rule(|it| it.page_cache),
        disk: rule(|it| it.disk),
        remote: rule(|it| it.remote),
    }
}

fn per_second(then: u64, now: u64, seconds: f64) -> u64 {
    (now.saturating_sub(then) as f64 / seconds).ceil() as u64
}

impl ShardReading {
    fn of(counters: &Counters) -> ShardReading {
        ShardReading {
            busy: counters.turns.busy(),
            longest_stall: counters.turns.longest(),
            bytes: Traffic {
                appended: counters.bytes_appended.get(),
                memory: counters.memory_bytes.get(),
                page_cache: counters.page_cache_bytes.get(),
                disk: counters.disk_bytes.get(),
                remote: counters.remote_bytes.get(),
            },
        }
    }
}

/// By every quota together.
fn throttled(totals: &ClientTotals) -> Duration {
    ThrottleKind::ALL.into_iter().map(|kind| totals.throttle(kind)).sum()
}

impl Buckets {
    pub fn of<'a, const BOUNDS: usize>(
        all: impl Iterator<Item = &'a Histogram<BOUNDS>>,
    ) -> Buckets {
        let mut merged = Buckets { bounds_us: &[], counts: vec![0; BOUNDS + 1] };
        for histogram in all {
            merged.bounds_us = histogram.bounds_us();
            merged.counts.iter_mut().zip(histogram.counts()).for_each(|(sum, more)| *sum += more);
        }
        merged
    }

    fn since(&self, before: &Buckets, seconds: f64) -> Latency {
        let counts = self.counts.iter().zip(&before.counts).map(|(now, then)| now - then);
        let added = Buckets { bounds_us: self.bounds_us, counts: counts.collect() };
        Latency {
            per_second: (added.counts.iter().sum::<u64>() as f64 / seconds) as f32,
            p50_seconds: added.quantile(0.5),
            p99_seconds: added.quantile(0.99),
        }
    }

    /// As Prometheus works it out: evenly within a bucket, and never beyond the last bound.
    pub fn quantile(&self, fraction: f64) -> Option<f32> {
        let mut rank = self.counts.iter().sum::<u64>() as f64 * fraction;
        let mut lower_us = 0;
        for (bucket, &count) in self.counts.iter().enumerate() {
            let upper_us = self.bounds_us.get(bucket).copied().unwrap_or(lower_us);
            if count > 0 && rank <= count as f64 {
                let within_us = (upper_us - lower_us) as f64 * rank / count as f64;
                return Some(((lower_us as f64 + within_us) / 1e6) as f32);
            }
            (rank, lower_us) = (rank - count as f64, upper_us);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_of_what_came_between_two_readings() {
        let shards: [Histogram; 2] = Default::default();
        let record = |shard: usize, count, us| {
            (0..count).for_each(|_| shards[shard].record(Duration::from_micros(us)))
        };
        record(0, 1000, 3_000_000);
        let before = Buckets::of(shards.iter());
        assert_eq!(before.since(&before, 1.0), Latency::default());

        record(0, 100, 200);
        record(1, 96, 200);
        record(1, 4, 7_000);
        let latency = Buckets::of(shards.iter()).since(&before, 2.0);
        let us = |seconds: Option<f32>| (seconds.unwrap() * 1e6).round();
        let (p50, p99) = (us(latency.p50_seconds), us(latency.p99_seconds));
        assert_eq!((latency.per_second, p50, p99), (100.0, 177.0, 7_500.0));
    }

    #[test]
    fn request_beyond_the_last_bound_shows_as_that_bound() {
        let histogram: Histogram = Histogram::default();
        histogram.record(Duration::from_secs(60));
        assert_eq!(Buckets::of([&histogram].into_iter()).quantile(0.99), Some(10.0));
    }
}
