//! The scenarios by name, and the parameters that each has unless the command line changes them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;

use crate::load::{Form, Payload, Plan, ProducerSpec, TopicSpec};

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
    /// 100 producers and 1,000 partitions: 32 batches a request, of one keyed 1 KiB record each
    ManyPartitions,
    /// `produce` with JSON events in lz4
    Lz4,
    /// `produce` with JSON events in zstd
    Zstd,
    /// flush.messages=1: one 1 KiB record a request, 64 connections, one in flight on each
    Flush,
    /// 100 consumers that each follow the whole topic, and 100 batches of 16 KiB a second
    FanOut,
    /// `produce` with three replicas and min.insync.replicas=2
    Replicated,
    /// `produce` with a consumer at the tail
    Tailed,
    /// Kafka's ProducerPerformance, in `compare` only
    KafkaProducer,
    /// Kafka's ConsumerPerformance, in `compare` only
    KafkaConsumer,
    /// Kafka's EndToEndLatency, in `compare` only
    KafkaLatency,
}

impl Scenario {
    /// Those that `run` and `compare` take unless they are told which.
    pub const BASIC: [Self; 7] = [
        Self::Produce,
        Self::ProduceMulti,
        Self::Unbatched,
        Self::HotFetch,
        Self::Latency,
        Self::TlsProduce,
        Self::TlsFetch,
    ];

    /// Whether the client is one of Kafka's tools.
    pub fn is_kafkas(self) -> bool {
        matches!(self, Self::KafkaProducer | Self::KafkaConsumer | Self::KafkaLatency)
    }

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
    /// Consumers at the tail, each of the whole topic.
    pub tails: usize,
    pub form: Form,
    pub record_bytes: usize,
    pub batch_bytes: usize,
    /// Open loop at this rate, or else as fast as the broker answers.
    pub requests_per_second: Option<u32>,
    pub seconds: f64,
    /// The most that a run writes, which bounds its use of the disk.
    pub max_payload_bytes: u64,
    /// For the scenarios that run Kafka's tools.
    #[serde(skip)]
    pub kafka_jars: Option<PathBuf>,
}

impl Workload {
    pub fn standard(scenario: Scenario) -> Self {
        let producers = ProducerSpec { connections: 4, in_flight: 5, batches_per_request: 1 };
        let base = Self {
            scenario,
            topic: TopicSpec { partitions: 16, replication_factor: 1, configs: BTreeMap::new() },
            producers,
            tails: 0,
            form: Form::Plain,
            record_bytes: KIB,
            batch_bytes: 16 * KIB,
            requests_per_second: None,
            seconds: 3.0,
            max_payload_bytes: 2048 * MIB,
            kafka_jars: None,
        };
        let wide = ProducerSpec { batches_per_request: 16, ..producers };
        let many = ProducerSpec { connections: 64, in_flight: 1, ..producers };
        let topic = |partitions, replication_factor, configs: &[(&str, &str)]| {
            let configs = configs.iter().map(|&(key, value)| (key.into(), value.into())).collect();
            TopicSpec { partitions, replication_factor, configs }
        };
        match scenario {
            Scenario::Produce | Scenario::TlsProduce => base,
            Scenario::ProduceMulti => Self { producers: wide, ..base },
            Scenario::Unbatched => {
                Self { producers: many, record_bytes: 100, batch_bytes: 0, ..base }
            }
            Scenario::HotFetch | Scenario::TlsFetch => {
                Self { producers: wide, max_payload_bytes: 512 * MIB, ..base }
            }
            Scenario::Latency => Self {
                tails: 1,
                batch_bytes: 0,
                requests_per_second: Some(2000),
                seconds: 5.0,
                ..base
            },
            Scenario::ManyPartitions => Self {
                topic: topic(1000, 1, &[]),
                producers: ProducerSpec { connections: 100, in_flight: 1, batches_per_request: 32 },
                form: Form::Keyed,
                batch_bytes: 0,
                seconds: 5.0,
                ..base
            },
            Scenario::Lz4 => Self { form: Form::Lz4, ..base },
            Scenario::Zstd => Self { form: Form::Zstd, ..base },
            Scenario::Flush => {
                let topic = topic(16, 1, &[("flush.messages", "1")]);
                Self { topic, producers: many, batch_bytes: 0, ..base }
            }
            Scenario::FanOut => Self { tails: 100, requests_per_second: Some(100), ..base },
            Scenario::Replicated => Self {
                topic: topic(15, 3, &[("min.insync.replicas", "2")]),
                max_payload_bytes: 680 * MIB,
                ..base
            },
            Scenario::Tailed => Self { tails: 1, seconds: 5.0, ..base },
            Scenario::KafkaProducer => Self { max_payload_bytes: 512 * MIB, ..base },
            Scenario::KafkaConsumer => {
                Self { producers: wide, max_payload_bytes: 1024 * MIB, ..base }
            }
            Scenario::KafkaLatency => {
                Self { topic: topic(1, 1, &[]), batch_bytes: 0, max_payload_bytes: 5 * MIB, ..base }
            }
        }
    }

    /// Makes it short and small, for a check that is not a measurement.
    pub fn shorten(&mut self) {
        self.seconds = 1.0;
        self.max_payload_bytes = (self.max_payload_bytes / 4).min(256 * MIB);
    }

    /// By all replicas together.
    pub fn most_written_bytes(&self) -> u64 {
        let request_bytes =
            self.batch_bytes.max(self.record_bytes) * self.producers.batches_per_request;
        let paced = |rate| (f64::from(rate) * self.seconds * request_bytes as f64) as u64;
        let sent_bytes =
            self.requests_per_second.map_or(u64::MAX, paced).min(self.max_payload_bytes);
        sent_bytes * self.topic.replication_factor as u64
    }

    /// Whether its figures hold only for data that is in the page cache.
    pub fn reads_from_cache(&self) -> bool {
        matches!(self.scenario, Scenario::HotFetch | Scenario::TlsFetch)
    }

    pub fn payload(&self) -> Arc<Payload> {
        Arc::new(Payload::in_form(self.form, self.record_bytes, self.batch_bytes))
    }

    pub fn plan(&self) -> Plan {
        Plan {
            duration: Duration::from_secs_f64(self.seconds),
            max_payload_bytes: self.max_payload_bytes,
            requests_per_second: self.requests_per_second,
        }
    }
}
