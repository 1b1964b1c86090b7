//! What the suite's parts have in common.

use crate::broker::Launch;
use crate::report::Bound::AtMost;
use crate::report::{Check, Figure, Results};
use crate::workloads::Workload;

pub struct Fixture {
    pub tailrace: Launch,
    pub repeats: usize,
    pub is_quick: bool,
}

impl Fixture {
    /// Sizes a workload for this machine.
    pub fn fit(&self, mut workload: Workload) -> Workload {
        // A connection is served by one shard, so more CPUs need more of them.
        let wanted = (4 * self.tailrace.cpus.count()).min(workload.topic.partitions as usize);
        workload.producers.connections = workload.producers.connections.max(wanted);
        if self.is_quick {
            workload.shorten();
        }
        workload
    }
}

/// The names in the report of Tailrace under some strain, and of Tailrace without it.
pub struct Strain {
    pub scenario: &'static str,
    pub with: &'static str,
    pub without: &'static str,
}

impl Strain {
    /// For a figure that the strain may raise to no more than `most` times what it was.
    pub fn at_most(&self, results: &Results, what: &str, figure: Figure, most: f64) -> Check {
        let sides =
            [self.with, self.without].map(|side| results.measured(self.scenario, side, figure));
        Check::ratio(what, sides, AtMost(most))
    }
}
