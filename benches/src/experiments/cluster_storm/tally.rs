//! What the brokers count themselves. Tailrace counts times in buckets, and Kafka's are exact.

use std::collections::BTreeMap;

use super::history::NEWCOMER;
use crate::broker::BrokerKind;

const STAGE_BUCKET: &str = "tailrace_request_stage_duration_seconds_bucket";
const SERVICE_BUCKET: &str = "tailrace_follower_fetch_service_seconds_bucket";
const ADMITTED_BYTES: &str = "tailrace_device_admitted_bytes_total";
const ISR_SHRINKS: &str = "tailrace_isr_shrinks_total";

/// In ms. `high` is infinite beyond a histogram's last bound.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Between {
    pub low: f64,
    pub high: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Times {
    /// All of a follower's fetch but the time that it was parked.
    InSyncFetch,
    /// The same of any follower.
    Fetch,
    /// From the leader's write to its commit.
    Commit,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    IsrShrinks,
    InSyncBytes,
    CatchUpBytes,
    /// Of the times that lay between so many µs.
    Bucket {
        times: Times,
        low_us: u64,
        high_us: u64,
    },
}

/// The sum of several brokers' pages.
#[derive(Debug, Default)]
pub struct Tally(BTreeMap<Count, u64>);

impl Tally {
    pub fn add_page(&mut self, kind: BrokerKind, page: &str) {
        let mut below = BTreeMap::new();
        for (name, value) in page.lines().filter_map(|line| line.rsplit_once(' ')) {
            let Ok(value) = value.parse() else { continue };
            let counted = match kind {
                BrokerKind::Tailrace => read_tailrace(name, value, &mut below),
                BrokerKind::Kafka => read_kafka(name).map(|count| (count, value)),
            };
            let Some((count, value)) = counted else { continue };
            *self.0.entry(count).or_default() += value;
            if let Count::Bucket { times: Times::InSyncFetch, low_us, high_us } = count {
                let any = Count::Bucket { times: Times::Fetch, low_us, high_us };
                *self.0.entry(any).or_default() += value;
            }
        }
    }

    /// A count that has gone down is left out.
    pub fn since(&self, earlier: &Self) -> Self {
        let growth = |(count, now): (&Count, &u64)| {
            Some((*count, now.checked_sub(*earlier.0.get(count).unwrap_or(&0))?))
        };
        Self(self.0.iter().filter_map(growth).collect())
    }

    /// `None` if no page had it.
    pub fn get(&self, count: Count) -> Option<f64> {
        self.0.get(&count).map(|&value| value as f64)
    }

    pub fn total(&self, of: Times) -> u64 {
        self.buckets(of).map(|(_, count)| count).sum()
    }

    /// The first bucket that at most 1% of the times lie beyond.
    pub fn p99(&self, of: Times) -> Option<Between> {
        let mut beyond = self.total(of);
        let spare = (beyond > 0).then_some(beyond / 100)?;
        self.buckets(of).find_map(|(bucket, count)| {
            beyond -= count;
            (beyond <= spare).then_some(bucket)
        })
    }

    /// Rounded up to its bucket's bound, so never in Tailrace's favour.
    pub fn p99_ms(&self, of: Times) -> Option<f64> {
        self.p99(of).map(|bucket| bucket.high)
    }

    fn buckets(&self, of: Times) -> impl Iterator<Item = (Between, u64)> {
        let ms = |us| if us == u64::MAX { f64::INFINITY } else { us as f64 / 1e3 };
        self.0.iter().filter_map(move |(&count, &value)| {
            let Count::Bucket { times, low_us, high_us } = count else { return None };
            (times == of).then_some((Between { low: ms(low_us), high: ms(high_us) }, value))
        })
    }
}

/// Buckets are cumulative, so `below` has the last bound and count of each series.
fn read_tailrace(
    name: &str,
    value: u64,
    below: &mut BTreeMap<Times, (u64, u64)>,
) -> Option<(Count, u64)> {
    let label = |key| name.split_once(&format!("{key}=\""))?.1.split('"').next();
    let times = match (name.split('{').next()?, label("class")) {
        (ISR_SHRINKS, _) => return Some((Count::IsrShrinks, value)),
        (ADMITTED_BYTES, Some("in_sync")) => return Some((Count::InSyncBytes, value)),
        (ADMITTED_BYTES, Some("catch_up")) => return Some((Count::CatchUpBytes, value)),
        (SERVICE_BUCKET, _) if label("in_sync")? == "true" => Times::InSyncFetch,
        (SERVICE_BUCKET, _) => Times::Fetch,
        (STAGE_BUCKET, _) if (label("request")?, label("stage")?) == ("produce", "wait") => {
            Times::Commit
        }
        _ => return None,
    };
    let high_us = (label("le")?.parse::<f64>().ok()? * 1e6).round() as u64;
    let (low_us, counted) = below.insert(times, (high_us, value)).unwrap_or_default();
    Some((Count::Bucket { times, low_us, high_us }, value.saturating_sub(counted)))
}

/// Its fetches are told apart by their follower, and all but the newcomer's are in sync.
fn read_kafka(name: &str) -> Option<Count> {
    let (times, us) = match Vec::from_iter(name.split(' '))[..] {
        ["follower_fetch", node, us] if node.parse() == Ok(NEWCOMER.0) => (Times::Fetch, us),
        ["follower_fetch", _, us] => (Times::InSyncFetch, us),
        ["commit", us] => (Times::Commit, us),
        ["isr_shrinks"] => return Some(Count::IsrShrinks),
        _ => return None,
    };
    us.parse().ok().map(|us| Count::Bucket { times, low_us: us, high_us: us })
}

#[cfg(test)]
mod tests {
    use super::Times::*;
    use super::*;

    fn tally(kind: BrokerKind, pages: &[&str]) -> Tally {
        let mut tally = Tally::default();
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
            |counts| tally(BrokerKind::Tailrace, &[&service(true, counts)]).p99_ms(InSyncFetch);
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
            assert_eq!((tally.total(InSyncFetch), tally.p99_ms(InSyncFetch)), (100, Some(1.0)));
            assert_eq!((tally.total(Fetch), tally.p99_ms(Fetch)), (105, Some(10.0)));
        }
    }

    #[test]
    fn phase_counts_only_its_own_requests_on_all_brokers() {
        let before = tally(BrokerKind::Kafka, &["commit 9000 50\nisr_shrinks 1", "isr_shrinks 0"]);
        let pages = ["commit 9000 51\ncommit 20 98\nisr_shrinks 1", "commit 700 1\nisr_shrinks 2"];
        let phase = tally(BrokerKind::Kafka, &pages).since(&before);
        assert_eq!(phase.p99(Commit), Some(Between { low: 0.7, high: 0.7 }));
        assert_eq!(
            [Count::IsrShrinks, Count::InSyncBytes].map(|count| phase.get(count)),
            [Some(2.0), None]
        );
        assert_eq!(phase.p99_ms(Fetch), None);
    }
}
