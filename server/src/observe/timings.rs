//! How long one shard's requests take, and where the time goes.

use std::time::Duration;

use tailrace_engine::internal::Histogram;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    Produce,
    ConsumerFetch,
    FollowerFetch,
}

impl RequestKind {
    pub const ALL: [RequestKind; 3] =
        [RequestKind::Produce, RequestKind::ConsumerFetch, RequestKind::FollowerFetch];

    pub fn name(self) -> &'static str {
        ["produce", "consumer_fetch", "follower_fetch"][self as usize]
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
    totals: [Histogram; RequestKind::ALL.len()],
    stages: [[Histogram; Stages::NAMES.len()]; RequestKind::ALL.len()],
}

impl Timings {
    pub fn record(&self, kind: RequestKind, Stages { queue, disk, wait, send }: Stages) {
        let mut total = Duration::ZERO;
        for (histogram, time) in self.stages(kind).iter().zip([queue, disk, wait, send]) {
            histogram.record(time);
            total = total.saturating_add(time);
        }
        self.total(kind).record(total);
    }

    pub fn total(&self, kind: RequestKind) -> &Histogram {
        &self.totals[kind as usize]
    }

    /// In the order of [`Stages::NAMES`].
    pub fn stages(&self, kind: RequestKind) -> &[Histogram] {
        &self.stages[kind as usize]
    }
}
