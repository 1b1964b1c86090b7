//! What the brokers count themselves. Neither kind gives exact times, so a p99 is a range that is
//! sure to hold the true one.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::cli::BrokerKind;

const STAGE_BUCKET: &str = "tailrace_request_stage_duration_seconds_bucket";
const ADMITTED_BYTES: &str = "tailrace_device_admitted_bytes_total";
const ISR_SHRINKS: &str = "tailrace_isr_shrinks_total";
/// Kafka rounds each time to a millisecond, and a follower's fetch is the difference of two.
const KAFKA_ROUNDING_US: u64 = 1000;

/// In ms. `high` is infinite, or `null` in JSON, beyond a histogram's last bound.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Between {
    pub low: f64,
    pub high: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Series {
    /// Kafka: all of a follower's fetch but the time that it was parked. Tailrace: its `queue` stage.
    FetchWork,
    FetchDisk,
    FetchSend,
    /// From the leader's write to its commit.
    Commit,
}

/// Counts, by the least and the most µs that their times may have been.
type Buckets = BTreeMap<(u64, u64), u64>;

/// A counter is `None` if no page had it.
#[derive(Debug, Default)]
pub struct Tally {
    times: BTreeMap<Series, Buckets>,
    pub isr_shrinks: Option<u64>,
    pub in_sync_bytes: Option<u64>,
    pub catch_up_bytes: Option<u64>,
}

impl Tally {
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
            (STAGE_BUCKET, _) => {
                let series = match (label("request")?, label("stage")?) {
                    ("follower_fetch", "queue") => Series::FetchWork,
                    ("follower_fetch", "disk") => Series::FetchDisk,
                    ("follower_fetch", "send") => Series::FetchSend,
                    ("produce", "wait") => Series::Commit,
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
        let (series, ms) = match name.split_once(' ') {
            Some(("follower_fetch", ms)) => (Series::FetchWork, ms),
            Some(("commit", ms)) => (Series::Commit, ms),
            _ => {
                return (name == "isr_shrinks")
                    .then(|| *self.isr_shrinks.get_or_insert(0) += value);
            }
        };
        let us = ms.parse::<u64>().ok()? * 1000;
        self.add(series, (us.saturating_sub(KAFKA_ROUNDING_US), us + KAFKA_ROUNDING_US), value);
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
            times,
            isr_shrinks: growth(self.isr_shrinks, earlier.isr_shrinks),
            in_sync_bytes: growth(self.in_sync_bytes, earlier.in_sync_bytes),
            catch_up_bytes: growth(self.catch_up_bytes, earlier.catch_up_bytes),
        }
    }

    pub fn follower_fetches(&self) -> u64 {
        self.times.get(&Series::FetchWork).into_iter().flat_map(Buckets::values).sum()
    }

    pub fn follower_fetch_p99(&self) -> Option<Between> {
        self.p99_of_sum(&[Series::FetchWork, Series::FetchDisk, Series::FetchSend])
    }

    /// Only Tailrace times the disk apart.
    pub fn follower_fetch_less_disk_p99(&self) -> Option<Between> {
        self.times.get(&Series::FetchDisk)?;
        self.p99_of_sum(&[Series::FetchWork, Series::FetchSend])
    }

    pub fn commit_p99(&self) -> Option<Between> {
        self.p99_of_sum(&[Series::Commit])
    }

    /// It is no less than any stage's p99. And if at most 1% of the requests pass a bound in some
    /// stage, it is no more than the sum of those bounds.
    fn p99_of_sum(&self, stages: &[Series]) -> Option<Between> {
        let stages: Vec<_> = stages.iter().filter_map(|series| self.times.get(series)).collect();
        let requests: u64 = stages.first()?.values().sum();
        let spare = (requests > 0).then_some(requests / 100)?;
        // Sums of bounds, each with how many requests may pass it.
        let (mut low, mut sums) = (0, vec![(0_u64, 0)]);
        for buckets in stages {
            let (mut above, mut choices) = (0, Vec::new());
            for (&bounds, count) in buckets.iter().rev() {
                if above <= spare {
                    choices.push((bounds, above));
                }
                above += count;
            }
            low = low.max(choices.last()?.0.0);
            let extend = |&(sum, passing): &(u64, u64)| {
                choices
                    .iter()
                    .map(move |&((_, high), above)| (sum.saturating_add(high), passing + above))
            };
            sums = sums.iter().flat_map(extend).filter(|&(_, passing)| passing <= spare).collect();
        }
        let high = sums.into_iter().map(|(sum, _)| sum).min()?;
        let ms = |us| if us == u64::MAX { f64::INFINITY } else { us as f64 / 1e3 };
        Some(Between { low: ms(low), high: ms(high) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(kind: BrokerKind, pages: &[&str]) -> Tally {
        let mut tally = Tally::default();
        pages.iter().for_each(|page| tally.add_page(kind, page));
        tally
    }

    fn stage(name: &str, counts: [u64; 3]) -> String {
        let line = |(le, count)| {
            format!(
                "{STAGE_BUCKET}{{le=\"{le}\",request=\"follower_fetch\",stage=\"{name}\"}} {count}\n"
            )
        };
        ["0.001", "0.01", "+Inf"].into_iter().zip(counts).map(line).collect()
    }

    #[test]
    fn stages_share_the_slowest_percent_and_parked_time_is_left_out() {
        let p99 = |queue, send| {
            let page = stage("queue", queue) + &stage("send", send) + &stage("wait", [0, 0, 1000]);
            let range = tally(BrokerKind::Tailrace, &[&page]).follower_fetch_p99().unwrap();
            (range.low, range.high)
        };
        assert_eq!(p99([995, 1000, 1000], [995, 1000, 1000]), (0.0, 2.0));
        assert_eq!(p99([994, 1000, 1000], [995, 1000, 1000]), (0.0, 11.0));
        assert_eq!(p99([1000, 1000, 1000], [900, 989, 1000]), (10.0, f64::INFINITY));
    }

    #[test]
    fn phase_counts_only_its_own_requests_on_all_brokers() {
        let before = tally(BrokerKind::Kafka, &["commit 900 50\nisr_shrinks 1", "isr_shrinks 0"]);
        let pages = ["commit 900 51\ncommit 2 98\nisr_shrinks 1", "commit 7 1\nisr_shrinks 2"];
        let phase = tally(BrokerKind::Kafka, &pages).since(&before);
        assert_eq!(phase.commit_p99(), Some(Between { low: 6.0, high: 8.0 }));
        assert_eq!((phase.isr_shrinks, phase.in_sync_bytes), (Some(2), None));
        assert_eq!(phase.follower_fetch_p99(), None);
    }
}
