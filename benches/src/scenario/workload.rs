//! The scenarios by name, and the parameters that each has unless the command line changes them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use crate::load::{Payload, Plan, ProducerSpec, TopicSpec};

const KIB: usize = 1024;
const MIB: u64 = 1024 * 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// 16 KiB batches of 1 KiB records, one batch a request
    Produce,
    /// The same batches, 16 a request: one for each partition
    ProduceMulti,
    /// One 100 B record a request, 64 connections, one request in flight on each
    Unbatched,
    /// 1 MiB fetches of data in the page cache
    HotFetch,
    /// One 1 KiB record a request at a fixed rate, with a consumer at the tail
    Latency,
    /// `produce` over TLS, in `compare` only
    TlsProduce,
    /// `hot-fetch` over TLS, in `compare` only
    TlsFetch,
}

impl Scenario {
    pub fn is_tls(self) -> bool {
        matches!(self, Self::TlsProduce | Self::TlsFetch)
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().iter().try_for_each(|value| f.write_str(value.get_name()))
    }
}

/// All that defines a run.
#[derive(Debug, Clone, Serialize)]
pub struct Workload {
    pub scenario: Scenario,
    pub topic: TopicSpec,
    pub producers: ProducerSpec,
    pub record_bytes: usize,
    pub batch_bytes: usize,
    /// Open loop at this rate, or else as fast as the broker answers.
    pub requests_per_second: Option<u32>,
    pub seconds: f64,
    /// The most that a run writes, which bounds its use of the disk.
    pub max_payload_bytes: u64,
}

impl Workload {
    pub fn standard(scenario: Scenario) -> Self {
        let producers = ProducerSpec { connections: 4, in_flight: 5, batches_per_request: 1 };
        let base = Self {
            scenario,
            topic: TopicSpec { partitions: 16, replication_factor: 1, configs: BTreeMap::new() },
            producers,
            record_bytes: KIB,
            batch_bytes: 16 * KIB,
            requests_per_second: None,
            seconds: 3.0,
            max_payload_bytes: 2048 * MIB,
        };
        let wide = ProducerSpec { batches_per_request: 16, ..producers };
        match scenario {
            Scenario::Produce | Scenario::TlsProduce => base,
            Scenario::ProduceMulti => Self { producers: wide, ..base },
            Scenario::Unbatched => Self {
                producers: ProducerSpec { connections: 64, in_flight: 1, ..producers },
                record_bytes: 100,
                batch_bytes: 0,
                ..base
            },
            Scenario::HotFetch | Scenario::TlsFetch => {
                Self { producers: wide, max_payload_bytes: 512 * MIB, ..base }
            }
            Scenario::Latency => {
                Self { batch_bytes: 0, requests_per_second: Some(2000), seconds: 5.0, ..base }
            }
        }
    }

    /// Whether its figures hold only for data that is in the page cache.
    pub fn reads_from_cache(&self) -> bool {
        matches!(self.scenario, Scenario::HotFetch | Scenario::TlsFetch)
    }

    pub(super) fn payload(&self) -> Arc<Payload> {
        Arc::new(Payload::new(self.record_bytes, self.batch_bytes))
    }

    pub(super) fn plan(&self) -> Plan {
        Plan {
            duration: Duration::from_secs_f64(self.seconds),
            max_payload_bytes: self.max_payload_bytes,
            requests_per_second: self.requests_per_second,
        }
    }
}
