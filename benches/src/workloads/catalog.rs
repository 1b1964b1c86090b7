//! Every scenario. An entry here is all that a new one needs: `run`, `compare` and `--help` take it
//! from this list, and so does the suite if it has a target.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use super::figures::*;
use super::workload::{Client, MIB, Scenario, Target, Tool, Workload, Yardstick};
use crate::load::{Form, ProducerSpec, TopicSpec};
use crate::report::Bound::{self, AtLeast, AtMost};
use crate::report::Figure;

const WIDE: ProducerSpec = ProducerSpec { connections: 4, in_flight: 5, batches_per_request: 16 };
const MANY: ProducerSpec = ProducerSpec { connections: 64, in_flight: 1, batches_per_request: 1 };

/// In the order in which the suite runs them. Each of the last two needs other brokers.
pub static SCENARIOS: &[Scenario] = &[
    Scenario {
        is_default: true,
        has_bare_loop: true,
        weighs_durability: true,
        targets: &[
            target("Produce", MB_PER_CPU_S, AtLeast(2.0)),
            target("Produce, its rate", MB_PER_S, AtLeast(1.0)),
            of_bare_loop("Produce, beside the bare loop", AtLeast(0.7)),
        ],
        ..scenario("produce", "16 KiB batches of 1 KiB records, one batch a request")
    },
    Scenario {
        shape: |base| Workload { producers: WIDE, ..base },
        is_default: true,
        ..scenario("produce-multi", "The same batches, 16 a request: one for each partition")
    },
    Scenario {
        shape: |base| Workload { producers: MANY, record_bytes: 100, batch_bytes: 0, ..base },
        is_default: true,
        weighs_durability: true,
        targets: &[target("Unbatched", REQUESTS_PER_CPU_S, AtLeast(1.8))],
        ..scenario("unbatched", "One 100 B record a request, 64 connections, one in flight on each")
    },
    Scenario {
        shape: |base| Workload { batch_bytes: 256 * 1024, ..base },
        weighs_durability: true,
        targets: &[
            alone("Batches of 256 KiB, written once", DEVICE_BYTES, AtMost(1.2)),
            shown("Batches of 256 KiB", MB_PER_CPU_S),
        ],
        ..scenario("large-batches", "`produce` with batches of 256 KiB")
    },
    Scenario {
        shape: |base| Workload { form: Form::Lz4, ..base },
        targets: &[target("lz4", MB_PER_CPU_S, AtLeast(1.5))],
        ..scenario("lz4", "`produce` with JSON events in lz4")
    },
    Scenario {
        shape: |base| Workload { form: Form::Zstd, ..base },
        targets: &[target("zstd", MB_PER_CPU_S, AtLeast(1.5))],
        ..scenario("zstd", "`produce` with JSON events in zstd")
    },
    Scenario {
        has_bare_loop: true,
        targets: &[
            target("Hot fetch", MB_PER_CPU_S, AtLeast(1.2)),
            of_bare_loop("Hot fetch, beside the bare loop", AtLeast(0.85)),
        ],
        ..fetching("hot-fetch", "1 MiB fetches of data in the page cache")
    },
    Scenario {
        shape: |base| Workload {
            tails: 1,
            batch_bytes: 0,
            requests_per_second: Some(2000),
            seconds: 5.0,
            ..base
        },
        is_default: true,
        ..scenario("latency", "One 1 KiB record a request at a fixed rate, and a tail consumer")
    },
    Scenario {
        is_tls: true,
        is_default: true,
        ..scenario("tls-produce", "`produce` over TLS, in `compare` only")
    },
    Scenario {
        is_tls: true,
        targets: &[target("TLS fetch", MB_PER_CPU_S, AtLeast(2.0))],
        ..fetching("tls-fetch", "`hot-fetch` over TLS, in `compare` only")
    },
    Scenario {
        shape: |base| Workload { tails: 100, requests_per_second: Some(100), ..base },
        targets: &[target("100 tail consumers", MB_PER_CPU_S, AtLeast(3.0))],
        ..scenario(
            "fan-out",
            "100 consumers of the whole topic, and 100 batches of 16 KiB a second",
        )
    },
    Scenario {
        shape: |base| Workload {
            tails: 1,
            requests_per_second: Some(50_000_000_u32.div_ceil(base.batch_bytes as u32)),
            // Twice the time for which Linux leaves a page dirty, so that writeback is in the run.
            seconds: 60.0,
            max_payload_bytes: 3072 * MIB,
            ..base
        },
        weighs_durability: true,
        targets: &[
            target("End-to-end p50", END_TO_END_P50, AtMost(1.3)),
            target("End-to-end p99", END_TO_END_P99, AtMost(0.3)),
            shown("End-to-end p99.9", END_TO_END_P99_9),
        ],
        ..scenario("tailed", "`produce` at 50 MB/s for a minute, with a consumer at the tail")
    },
    Scenario {
        shape: |base| Workload {
            topic: TopicSpec::new(1000, 1, &[]),
            producers: ProducerSpec { connections: 100, in_flight: 1, batches_per_request: 32 },
            form: Form::Keyed,
            batch_bytes: 0,
            seconds: 5.0,
            ..base
        },
        weighs_durability: true,
        targets: &[
            target("1,000 partitions", MB_PER_CPU_S, AtLeast(5.0)),
            target("RSS, with 1,000 partitions", RSS_MB, AtMost(0.15)),
        ],
        ..scenario("many-partitions", "100 producers, 1,000 partitions, 32 keyed records a request")
    },
    Scenario {
        shape: |base| Workload { max_payload_bytes: 512 * MIB, ..base },
        client: Client::Kafkas(Tool::Producer),
        targets: &[
            shown("ProducerPerformance", MB_PER_CPU_S),
            shown("ProducerPerformance, its own rate", MB_PER_S),
        ],
        ..scenario("kafka-producer", "Kafka's ProducerPerformance, in `compare` only")
    },
    Scenario {
        shape: |base| Workload { producers: WIDE, max_payload_bytes: 1024 * MIB, ..base },
        client: Client::Kafkas(Tool::Consumer),
        targets: &[
            shown("ConsumerPerformance", MB_PER_CPU_S),
            shown("ConsumerPerformance, its own rate", MB_PER_S),
        ],
        ..scenario("kafka-consumer", "Kafka's ConsumerPerformance, in `compare` only")
    },
    Scenario {
        shape: |base| Workload {
            topic: TopicSpec::new(1, 1, &[]),
            batch_bytes: 0,
            max_payload_bytes: 5 * MIB,
            ..base
        },
        client: Client::Kafkas(Tool::Latency),
        targets: &[shown("EndToEndLatency, mean", MEAN)],
        ..scenario("kafka-latency", "Kafka's EndToEndLatency, in `compare` only")
    },
    Scenario {
        shape: |base| Workload {
            topic: TopicSpec::new(16, 1, &[("flush.messages", 1)]),
            producers: MANY,
            batch_bytes: 0,
            ..base
        },
        weighs_durability: true,
        targets: &[target("flush.messages=1", REQUESTS_PER_S, AtLeast(15.0))],
        ..scenario("flush", "flush.messages=1: one 1 KiB record a request, on 64 connections")
    },
    Scenario {
        shape: |base| Workload {
            topic: TopicSpec::new(15, 3, &[("min.insync.replicas", 2)]),
            max_payload_bytes: 680 * MIB,
            ..base
        },
        weighs_durability: true,
        targets: &[target("Three replicas", MB_PER_CPU_S, AtLeast(2.0))],
        ..scenario("replicated", "`produce` with three replicas and min.insync.replicas=2")
    },
];

const fn scenario(name: &'static str, about: &'static str) -> Scenario {
    Scenario {
        name,
        about,
        shape: |base| base,
        client: Client::Producers,
        is_tls: false,
        is_default: false,
        has_bare_loop: false,
        weighs_durability: false,
        targets: &[],
    }
}

const fn fetching(name: &'static str, about: &'static str) -> Scenario {
    Scenario {
        shape: |base| Workload { producers: WIDE, max_payload_bytes: 512 * MIB, ..base },
        client: Client::Scanners,
        is_default: true,
        ..scenario(name, about)
    }
}

/// Tailrace over Kafka, with no bound.
const fn shown(row: &'static str, figure: Figure) -> Target {
    Target { row, figure, yardstick: Yardstick::Kafka, bound: None }
}

const fn target(row: &'static str, figure: Figure, bound: Bound) -> Target {
    Target { bound: Some(bound), ..shown(row, figure) }
}

const fn of_bare_loop(row: &'static str, bound: Bound) -> Target {
    Target { yardstick: Yardstick::BareLoop, ..target(row, MB_PER_CPU_S, bound) }
}

const fn alone(row: &'static str, figure: Figure, bound: Bound) -> Target {
    Target { yardstick: Yardstick::None, ..target(row, figure, bound) }
}

impl Workload {
    /// For an experiment that builds on one of the list.
    pub fn named(name: &str) -> Self {
        let scenario = SCENARIOS.iter().find(|scenario| scenario.name == name);
        Self::standard(*scenario.expect("a scenario of the catalog"))
    }
}

impl ValueEnum for Scenario {
    fn value_variants<'a>() -> &'a [Self] {
        SCENARIOS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.about))
    }
}
