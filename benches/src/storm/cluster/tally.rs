//! What the brokers count themselves. Tailrace counts times in buckets, and Kafka's are exact.

use std::collections::BTreeMap;

use kafka_protocol::messages::BrokerId;
use serde::Serialize;

use crate::cli::BrokerKind;

const STAGE_BUCKET: &str = "tailrace_request_stage_duration_seconds_bucket";
const SERVICE_BUCKET: &str = "tailrace_follower_fetch_service_seconds_bucket";
const ADMITTED_BYTES: &str = "tailrace_device_admitted_bytes_total";
const ISR_SHRINKS: &str = "tailrace_isr_shrinks_total";

/// In ms. `high` is infinite, or `null` in JSON, beyond a histogram's last bound.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Between {
    pub low: f64,
    pub high: f64,
}

impl Between {
    pub fn exactly(ms: f64) -> Self {
        Self { low: ms, high: ms }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Followers {
    InSync,
    All,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Series {
    /// All of a follower's fetch but the time that it was parked.
    Fetch { is_in_sync: bool },
    /// From the leader's write to its commit.
    Commit,
}

/// Counts, by the least and the most µs that their times may have been.
type Buckets = BTreeMap<(u64, u64), u64>;

/// A counter is `None` if no page had it.
#[derive(Debug)]
pub struct Tally {
    /// Kafka's fetches are told apart by their follower, and all but this one's are in sync.
    rebuilding: BrokerId,
    times: BTreeMap<Series, Buckets>,
    pub isr_shrinks: Option<u64>,
    pub in_sync_bytes: Option<u64>,
    pub catch_up_bytes: Option<u64>,
}

impl Tally {
    pub fn new(rebuilding: BrokerId) -> Self {
        let times = BTreeMap::new();
        Self { rebuilding, times, isr_shrinks: None, in_sync_bytes: None, catch_up_bytes: None }
    }

    pub fn add_page(&mut self, kind: BrokerKind, page: &str) {
        let mut below = BTreeMap::new();
        for (name, value) in page.lines().filter_map(|line| line.rsplit_once(' ')) {
            let Ok(value) = value.parse() else { continue };
            match kind {
                BrokerKind::Tailrace => self.add_tailrace(name, value, &mut below),
                BrokerKind::Kafka => self.add_kafka(name, value),
            };
        }
    }

    /// Buckets are cumulative, so `below` has the last bound and count of each series.
    fn add_tailrace(
        &mut self,
        name: &str,
        value: u64,
        below: &mut BTreeMap<Series, (u64, u64)>,
    ) -> Option<()> {
        let label = |key| name.split_once(&format!("{key}=\""))?.1.split('"').next();
        let counter = match (name.split('{').next()?, label("class")) {
            (ISR_SHRINKS, _) => &mut self.isr_shrinks,
            (ADMITTED_BYTES, Some("in_sync")) => &mut self.in_sync_bytes,
            (ADMITTED_BYTES, Some("catch_up")) => &mut self.catch_up_bytes,
            (family @ (STAGE_BUCKET | SERVICE_BUCKET), _) => {
                let series = match family {
                    SERVICE_BUCKET => Series::Fetch { is_in_sync: label("in_sync")? == "true" },
                    _ if (label("request")?, label("stage")?) == ("produce", "wait") => {
                        Series::Commit
                    }
                    _ => return None,
                };
                let high = (label("le")?.parse::<f64>().ok()? * 1e6).round() as u64;
                let (low, counted) = below.insert(series, (high, value)).unwrap_or_default();
                self.add(series, (low, high), value.saturating_sub(counted));
                return Some(());
            }
            _ => return None,
        };
        *counter.get_or_insert(0) += value;
        Some(())
    }

    fn add_kafka(&mut self, name: &str, value: u64) -> Option<()> {
        let (series, us) = match Vec::from_iter(name.split(' '))[..] {
            ["follower_fetch", node, us] => {
                (Series::Fetch { is_in_sync: BrokerId(node.parse().ok()?) != self.rebuilding }, us)
            }
            ["commit", us] => (Series::Commit, us),
            ["isr_shrinks"] => {
                *self.isr_shrinks.get_or_insert(0) += value;
                return Some(());
            }
            _ => return None,
        };
        let us = us.parse().ok()?;
        self.add(series, (us, us), value);
        Some(())
    }

    fn add(&mut self, series: Series, bounds: (u64, u64), count: u64) {
        *self.times.entry(series).or_default().entry(bounds).or_default() += count;
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let growth = |now: Option<u64>, then: Option<u64>| now?.checked_sub(then.unwrap_or(0));
        let mut times = self.times.clone();
        for (series, buckets) in &mut times {
            for (bounds, count) in buckets {
                let before = earlier.times.get(series).and_then(|buckets| buckets.get(bounds));
                *count = count.saturating_sub(*before.unwrap_or(&0));
            }
        }
        Self {
            rebuilding: self.rebuilding,
            times,
            isr_shrinks: growth(self.isr_shrinks, earlier.isr_shrinks),
            in_sync_bytes: growth(self.in_sync_bytes, earlier.in_sync_bytes),
            catch_up_bytes: growth(self.catch_up_bytes, earlier.catch_up_bytes),
        }
    }

    pub fn fetches(&self, of: Followers) -> u64 {
        self.fetch_times(of).values().sum()
    }

    /// Rounded up to its bucket's bound, so never in Tailrace's favour.
    pub fn fetch_p99_ms(&self, of: Followers) -> Option<f64> {
        p99(&self.fetch_times(of)).map(|range| range.high)
    }

    pub fn commit_p99(&self) -> Option<Between> {
        p99(self.times.get(&Series::Commit)?)
    }

    fn fetch_times(&self, of: Followers) -> Buckets {
        let standings: &[bool] = match of {
            Followers::InSync => &[true],
            Followers::All => &[true, false],
        };
        let mut merged = Buckets::new();
        for &is_in_sync in standings {
            for (&bounds, count) in
                self.times.get(&Series::Fetch { is_in_sync }).into_iter().flatten()
            {
                *merged.entry(bounds).or_default() += count;
            }
        }
        merged
    }
}

/// The first bucket that at most 1% of the times lie beyond.
fn p99(buckets: &Buckets) -> Option<Between> {
    let mut beyond: u64 = buckets.values().sum();
    let spare = (beyond > 0).then_some(beyond / 100)?;
    let (&(low, high), _) = buckets.iter().find(|(_, count)| {
        beyond -= *count;
        beyond <= spare
    })?;
    let ms = |us| if us == u64::MAX { f64::INFINITY } else { us as f64 / 1e3 };
    Some(Between { low: ms(low), high: ms(high) })
}

#[cfg(test)]
mod tests {
    use super::Followers::*;
    use super::*;

    fn tally(kind: BrokerKind, pages: &[&str]) -> Tally {
        let mut tally = Tally::new(BrokerId(4));
        pages.iter().for_each(|page| tally.add_page(kind, page));
        tally
    }

    fn service(in_sync: bool, counts: [u64; 3]) -> String {
        let line = |(le, count)| {
            format!("{SERVICE_BUCKET}{{le=\"{le}\",in_sync=\"{in_sync}\"}} {count}\n")
        };
        ["0.001", "0.01", "+Inf"].into_iter().zip(counts).map(line).collect()
    }

    #[test]
    fn p99_is_the_bound_that_at_most_a_hundredth_pass() {
        let p99 =
            |counts| tally(BrokerKind::Tailrace, &[&service(true, counts)]).fetch_p99_ms(InSync);
        assert_eq!(p99([990, 1000, 1000]), Some(1.0));
        assert_eq!(p99([989, 1000, 1000]), Some(10.0));
        assert_eq!(p99([900, 989, 1000]), Some(f64::INFINITY));
        assert_eq!(p99([0, 0, 0]), None);
    }

    #[test]
    fn rebuilds_fetches_are_set_apart_on_both_brokers() {
        let ours = service(true, [100, 100, 100]) + &service(false, [0, 5, 5]);
        let theirs = "follower_fetch 2 1000 60\nfollower_fetch 3 1000 40\nfollower_fetch 4 10000 5";
        for tally in [tally(BrokerKind::Tailrace, &[&ours]), tally(BrokerKind::Kafka, &[theirs])] {
            assert_eq!((tally.fetches(InSync), tally.fetch_p99_ms(InSync)), (100, Some(1.0)));
            assert_eq!((tally.fetches(All), tally.fetch_p99_ms(All)), (105, Some(10.0)));
        }
    }

    #[test]
    fn phase_counts_only_its_own_requests_on_all_brokers() {
        let before = tally(BrokerKind::Kafka, &["commit 9000 50\nisr_shrinks 1", "isr_shrinks 0"]);
        let pages = ["commit 9000 51\ncommit 20 98\nisr_shrinks 1", "commit 700 1\nisr_shrinks 2"];
        let phase = tally(BrokerKind::Kafka, &pages).since(&before);
        assert_eq!(phase.commit_p99(), Some(Between::exactly(0.7)));
        assert_eq!((phase.isr_shrinks, phase.in_sync_bytes), (Some(2), None));
        assert_eq!(phase.fetch_p99_ms(All), None);
    }
}
