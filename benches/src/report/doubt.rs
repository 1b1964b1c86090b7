//! The conditions under which a sample's figures may mislead. Each becomes a warning in the report.

use crate::measure::Sample;
use crate::scenario::Workload;

const MAX_CPUS_USED_BY_OTHERS: f64 = 0.1;
const MIN_RESIDENT_SHARE: f64 = 0.99;
const MIN_SHARE_OF_RATE: f64 = 0.95;
/// A window may end with a consumer's last, empty long poll.
const TRAILING_WAIT_S: f64 = 0.2;

pub struct Doubt {
    pub text: &'static str,
    /// Whether it can make a broker look worse by more than the noise.
    pub is_grave: bool,
    pub applies: fn(&Workload, &Sample) -> bool,
}

pub const DOUBTS: &[Doubt] = &[
    Doubt {
        text: "the JIT was still compiling",
        is_grave: true,
        applies: |_, s| s.was_compiling(),
    },
    Doubt {
        text: "other programs were using the CPUs",
        is_grave: false,
        applies: |_, s| {
            s.cost.is_some_and(|cost| {
                let others_s = cost.machine_cpu_s - cost.broker_cpu_s;
                others_s > MAX_CPUS_USED_BY_OTHERS * (s.seconds + cost.sync_s)
            })
        },
    },
    Doubt {
        text: "kernel threads were hidden, so broker CPU is the machine's less the generator's",
        is_grave: false,
        applies: |_, s| s.cost.is_some_and(|cost| cost.kernel_threads_cpu_s.is_none()),
    },
    Doubt {
        text: "the data was not confirmed to be in the page cache",
        is_grave: true,
        applies: |workload, s| {
            workload.reads_from_cache()
                && s.resident_share.is_none_or(|share| share < MIN_RESIDENT_SHARE)
        },
    },
    Doubt {
        text: "the rate was not kept up",
        is_grave: true,
        applies: |workload, s| {
            workload.requests_per_second.is_some_and(|rate| {
                let planned = f64::from(rate) * (s.seconds - TRAILING_WAIT_S);
                (s.requests as f64) < planned * MIN_SHARE_OF_RATE
            })
        },
    },
];
