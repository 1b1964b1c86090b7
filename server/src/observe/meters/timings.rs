//! How long one shard's requests take, and where the time goes.

use std::time::Duration;

use tailrace_runtime::{FineHistogram, Histogram};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    Produce,
    ConsumerFetch,
    /// It is in sync if the follower is in the ISR of every partition that it asks for.
    FollowerFetch {
        is_in_sync: bool,
    },
}

impl RequestKind {
    pub const NAMES: [&str; 3] = ["produce", "consumer_fetch", "follower_fetch"];

    /// Its place in [`RequestKind::NAMES`].
    fn index(self) -> usize {
        match self {
            RequestKind::Produce => 0,
            RequestKind::ConsumerFetch => 1,
            RequestKind::FollowerFetch { .. } => 2,
        }
    }
}

/// The parts of one request's time. They do not overlap, and their sum is its total.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stages {
    /// Behind other work in the broker.
    pub queue: Duration,
    /// Writing and syncing, or reading.
    pub disk: Duration,
    /// Held on purpose, as for records to arrive.
    pub wait: Duration,
    /// Writing the response to the socket.
    pub send: Duration,
}

impl Stages {
    pub const NAMES: [&str; 4] = ["queue", "disk", "wait", "send"];
}

/// On cache lines of its own, which only its shard writes.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Timings {
    totals: [Histogram; RequestKind::NAMES.len()],
    stages: [[Histogram; Stages::NAMES.len()]; RequestKind::NAMES.len()],
    consumer_service: Histogram,
    follower_service: [FineHistogram; 2],
}

impl Timings {
    pub fn record(&self, kind: RequestKind, Stages { queue, disk, wait, send }: Stages) {
        let mut total = Duration::ZERO;
        for (histogram, time) in self.stages[kind.index()].iter().zip([queue, disk, wait, send]) {
            histogram.record(time);
            total = total.saturating_add(time);
        }
        self.totals[kind.index()].record(total);
        let service = total.saturating_sub(wait);
        match kind {
            RequestKind::Produce => {}
            RequestKind::ConsumerFetch => self.consumer_service.record(service),
            RequestKind::FollowerFetch { is_in_sync } => {
                self.follower_service(is_in_sync).record(service)
            }
        }
    }

    pub fn produce(&self) -> &Histogram {
        &self.totals[RequestKind::Produce.index()]
    }

    /// All of a consumer's fetch but its wait for records.
    pub fn consumer_service(&self) -> &Histogram {
        &self.consumer_service
    }

    /// In the order of [`RequestKind::NAMES`].
    pub fn totals(&self) -> &[Histogram] {
        &self.totals
    }

    /// In the order of [`RequestKind::NAMES`], and then of [`Stages::NAMES`].
    pub fn stages(&self) -> &[[Histogram; Stages::NAMES.len()]] {
        &self.stages
    }

    /// All of a follower's fetch but its wait for records.
    pub fn follower_service(&self, is_in_sync: bool) -> &FineHistogram {
        &self.follower_service[usize::from(is_in_sync)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn followers_service_leaves_out_the_wait_and_is_counted_by_standing() {
        let timings = Timings::default();
        let [queue, disk, wait, send] = [1, 10, 500, 2].map(Duration::from_millis);
        let stages = Stages { queue, disk, wait, send };
        timings.record(RequestKind::FollowerFetch { is_in_sync: true }, stages);
        timings.record(RequestKind::ConsumerFetch, stages);
        let served = timings.follower_service(true);
        let bucket = served.counts().iter().position(|&count| count == 1).unwrap();
        assert_eq!(served.bounds_us()[bucket - 1..=bucket], [12_500, 14_000]);
        assert_eq!(timings.follower_service(false).sum(), Duration::ZERO);
        assert_eq!(timings.consumer_service().sum(), Duration::from_millis(13));
        assert_eq!(timings.totals()[2].sum(), Duration::from_millis(513));
    }
}
