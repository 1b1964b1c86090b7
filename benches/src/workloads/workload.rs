//! What a scenario is, and the parameters of one run of it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::figures;
use crate::load::{Form, Payload, Plan, ProducerSpec, TopicSpec};
use crate::measure::Sample;
use crate::report::{Bound, Figure, Run};

const KIB: usize = 1024;
pub const MIB: u64 = 1024 * 1024;
/// A run that is no longer is long enough for anything but the rare stall.
const BRIEF_S: f64 = 5.0;

/// A named workload.
#[derive(Debug, Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    /// For `--help`.
    pub about: &'static str,
    /// How it differs from `produce`.
    pub shape: fn(Workload) -> Workload,
    pub client: Client,
    pub is_tls: bool,
    /// Whether `run` and `compare` take it when they are not told which.
    pub is_default: bool,
    /// Whether a bare loop takes its turn after the brokers, when it is not paced.
    pub has_bare_loop: bool,
    /// Whether its targets say what being durable may cost. Those make a part of the suite.
    pub weighs_durability: bool,
    /// The suite runs it if it has any.
    pub targets: &'static [Target],
}

impl Scenario {
    /// Whether the client is one of Kafka's tools.
    pub fn is_kafkas(&self) -> bool {
        matches!(self.client, Client::Kafkas(_))
    }
}

impl Serialize for Scenario {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

/// What is timed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    /// With the workload's `tails`.
    Producers,
    /// Of data in the page cache.
    Scanners,
    Kafkas(Tool),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Producer,
    Consumer,
    Latency,
}

/// A row of the suite: Tailrace's figure, alone or over another's.
#[derive(Debug)]
pub struct Target {
    pub row: &'static str,
    pub figure: Figure,
    pub yardstick: Yardstick,
    /// A row with none is only shown.
    pub bound: Option<Bound>,
}

#[derive(Debug, Clone, Copy)]
pub enum Yardstick {
    Kafka,
    BareLoop,
    /// The bound is on the figure itself.
    None,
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
    /// As it is unless the command line changes it.
    pub fn standard(scenario: Scenario) -> Self {
        (scenario.shape)(Self {
            scenario,
            topic: TopicSpec::new(16, 1, &[]),
            producers: ProducerSpec { connections: 4, in_flight: 5, batches_per_request: 1 },
            tails: 0,
            form: Form::Plain,
            record_bytes: KIB,
            batch_bytes: 16 * KIB,
            requests_per_second: None,
            seconds: 3.0,
            max_payload_bytes: 2048 * MIB,
            kafka_jars: None,
        })
    }

    pub fn name(&self) -> &'static str {
        self.scenario.name
    }

    /// Makes it short and small, for a check that is not a measurement.
    pub fn shorten(&mut self) {
        self.seconds = 1.0;
        self.max_payload_bytes = (self.max_payload_bytes / 4).min(256 * MIB);
    }

    pub fn is_long(&self) -> bool {
        self.seconds > BRIEF_S
    }

    /// The same load for a few seconds at most.
    pub fn brief(self) -> Self {
        Self { seconds: self.seconds.min(BRIEF_S), ..self }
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
        self.scenario.client == Client::Scanners
    }

    pub fn payload(&self) -> Arc<Payload> {
        Arc::new(Payload::new(self.form, self.record_bytes, self.batch_bytes))
    }

    pub fn plan(&self) -> Plan {
        Plan {
            duration: Duration::from_secs_f64(self.seconds),
            max_payload_bytes: self.max_payload_bytes,
            requests_per_second: self.requests_per_second,
        }
    }

    /// What a report takes from one run of it.
    pub fn figures(&self, sample: Sample) -> Run {
        figures::of(sample, self.requests_per_second, self.reads_from_cache())
    }
}
