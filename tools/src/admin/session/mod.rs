//! One command's blocking calls to a cluster.
//!
//! [`Session::call`] makes one attempt. [`Session::retry`] repeats a step, looking up leaders and
//! coordinators afresh, until `--timeout` has passed.

mod addresses;
mod connections;
mod waiter;

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiKey, FindCoordinatorRequest, MetadataRequest, MetadataResponse, TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};
use tailrace_protocol::client::{ClientError, ClientFile, Dialer, Limits, SecurityProtocol};
use tailrace_runtime::Backoff;

use self::addresses::{Address, Addresses};
use self::connections::Connections;
pub use self::waiter::Interrupted;
use self::waiter::{NOTICEABLE, Waiter, spinner};
use super::options::{self, Options, address_text};
use super::refusal::{check, check_with, is_transient, refusal};
use super::report::Report;
use crate::output::{self, plain};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const RETRY_PAUSES: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_millis(500));

/// Whom a request is for.
#[derive(Clone, Copy)]
pub enum To<'a> {
    /// The same broker for as long as it answers. Brokers pass changes on to the controller.
    Any,
    Broker(i32),
    Coordinator(&'a str),
}

pub struct Session {
    pub report: Report,
    pub timeout: Duration,
    /// Whether [`Session::complain`] was called.
    pub has_failed: bool,
    pub waiter: Waiter,
    addresses: Addresses,
    connections: Connections,
    /// The end of the outermost [`Session::retry`].
    deadline: Option<Instant>,
}

pub fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

impl Session {
    /// Fails at once if no bootstrap server lets this client in.
    pub fn open(options: Options) -> Result<Session> {
        let file = options.command_config.as_deref().map(ClientFile::read);
        let file = file.transpose().map_err(|why| anyhow!(why))?;
        file.iter().flat_map(|it| &it.warnings).for_each(|it| output::warn(it));
        let servers = options.bootstrap_server.or_else(|| file.as_ref()?.bootstrap_servers.clone());
        let client_id = options.client_id.or_else(|| file.as_ref()?.client_id.clone());
        let dialer = match file {
            Some(file) => Dialer::for_client(file)?,
            None => Dialer::new(SecurityProtocol::Plaintext, None, None)?,
        };
        let mut limits = Limits::default();
        limits.timeout = options.timeout.min(CONNECT_WITHIN);
        let client_id = client_id.unwrap_or_else(|| "tailrace".into());
        let seeds = options::addresses(servers.as_deref().unwrap_or("127.0.0.1:9092"))?;
        let seed_count = seeds.len();
        let mut session = Session {
            report: Report { is_json: options.json },
            timeout: options.timeout,
            has_failed: false,
            waiter: Waiter::new()?,
            addresses: Addresses::new(seeds),
            connections: Connections::new(dialer.with_limits(limits), client_id),
            deadline: None,
        };
        let mut failures = Vec::new();
        for _ in 0..seed_count {
            let Err(error) = session.metadata(Some(&[])) else { return Ok(session) };
            let hint = match error.downcast_ref() {
                Some(ClientError::Connect { .. }) => "; is a broker there? See --bootstrap-server",
                Some(ClientError::Closed | ClientError::FrameSize { .. }) => {
                    "; if the listener has TLS or SASL, see --command-config"
                }
                _ => "",
            };
            failures.push(format!("{}{hint}", crate::explain(&error)));
        }
        Err(anyhow!(failures.join("\n")))
    }

    /// Reports a failure that the rest of the command can go on after.
    pub fn complain(&mut self, error: &anyhow::Error) {
        self.has_failed = true;
        let _ = writeln!(std::io::stderr(), "error: {}", plain(&crate::explain(error)));
    }

    /// The value, or `None` after a complaint.
    pub fn tolerate<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.complain(&error)).ok()
    }

    pub fn warn(&self, text: &str) {
        match &self.waiter.progress {
            Some(bar) => bar.suspend(|| output::warn(text)),
            None => output::warn(text),
        }
    }

    /// For a request's own timeout: short enough that the broker's answer to it arrives.
    pub fn timeout_ms(&self) -> i32 {
        (self.timeout.as_millis() * 9 / 10) as i32
    }

    /// The brokers that the last metadata named.
    pub fn broker_ids(&self) -> Vec<i32> {
        self.addresses.broker_ids()
    }

    /// Makes this broker the one for [`To::Any`].
    pub fn prefer(&mut self, broker: i32) {
        self.addresses.prefer(broker);
    }

    /// One attempt. `None` asks for every topic.
    pub fn metadata(&mut self, topics: Option<&[String]>) -> Result<MetadataResponse> {
        let topic = |it: &String| MetadataRequestTopic::default().with_name(Some(topic_name(it)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|names| names.iter().map(topic).collect()))
            .with_allow_auto_topic_creation(false);
        let response = self.call(To::Any, &request)?;
        check(response.error_code)?;
        self.addresses.learn_brokers(&response);
        Ok(response)
    }

    /// One attempt, unless it is known.
    pub fn coordinator(&mut self, group: &str) -> Result<i32> {
        if let Some(known) = self.addresses.coordinator(group) {
            return Ok(known);
        }
        let found = self.call(To::Any, &FindCoordinatorRequest::default().with_key(text(group)))?;
        check_with(found.error_code, &found.error_message)?;
        self.addresses.learn_coordinator(group, &found);
        Ok(found.node_id.0)
    }

    fn address(&mut self, to: To<'_>) -> Result<Address> {
        let id = match to {
            To::Any => return Ok(self.addresses.any().clone()),
            To::Broker(id) => id,
            To::Coordinator(group) => self.coordinator(group)?,
        };
        match self.addresses.broker(id) {
            None => {
                self.metadata(Some(&[])).with_context(|| format!("cannot look up broker {id}"))?;
            }
            // A failure here is another broker's, and the last address is then the best there is.
            Some(address) if self.addresses.is_doubted(address) => _ = self.metadata(Some(&[])),
            Some(_) => {}
        }
        let absent =
            || refusal(ResponseError::BrokerNotAvailable, format!("broker {id} is not up"));
        self.addresses.broker(id).cloned().ok_or_else(absent)
    }

    pub fn call<R: Request>(&mut self, to: To<'_>, request: &R) -> Result<R::Response> {
        self.call_held(to, request, Duration::ZERO)
    }

    /// For a request that the broker has a right to hold for `held`.
    pub fn call_held<R: Request>(
        &mut self,
        to: To<'_>,
        request: &R,
        held: Duration,
    ) -> Result<R::Response> {
        let address = self.address(to)?;
        let name = address_text(&address.0, address.1);
        let left =
            self.deadline.map_or(self.timeout, |it| it.saturating_duration_since(Instant::now()));
        let patience = held + patience::<R>(self.timeout).min(left.max(NOTICEABLE));
        let answer = self.waiter.wait(&name, self.connections.call(&address, request, patience))?;
        match answer.inspect_err(|_| self.addresses.doubt(address)) {
            // It names the address itself.
            Err(error @ ClientError::Connect { .. }) => Err(error.into()),
            answer => answer.context(name),
        }
    }

    pub fn retry<T>(&mut self, step: impl FnMut(&mut Session) -> Result<T>) -> Result<T> {
        self.retry_within(self.timeout, step)
    }

    /// Inside another retry this makes one attempt, so that the bounds do not multiply.
    pub fn retry_within<T>(
        &mut self,
        limit: Duration,
        mut step: impl FnMut(&mut Session) -> Result<T>,
    ) -> Result<T> {
        if self.deadline.is_some() {
            return step(self);
        }
        let (start, limit) = (Instant::now(), limit.min(self.timeout));
        let mut backoff = RETRY_PAUSES;
        let mut owns_line = false;
        self.deadline = Some(start + limit);
        let outcome = loop {
            let error = match step(self) {
                Err(error) if is_transient(&error) => error,
                outcome => break outcome,
            };
            let pause = backoff.fail();
            if start.elapsed() + pause >= limit {
                break Err(error.context(format!("gave up after {limit:?}")));
            }
            if self.waiter.needs_line(start) {
                owns_line = true;
                self.waiter.progress =
                    Some(spinner(&format!("retrying: {}", crate::explain(&error))));
            }
            self.addresses.forget_coordinators();
            if let Err(interrupted) = self.waiter.pause(pause) {
                break Err(interrupted);
            }
        };
        self.deadline = None;
        if owns_line {
            self.waiter.progress = None;
        }
        outcome
    }

    /// Sends a request until `read` accepts the response, or an error is final.
    pub fn ask<R: Request, T>(
        &mut self,
        to: To<'_>,
        request: &R,
        mut read: impl FnMut(R::Response) -> Result<T>,
    ) -> Result<T> {
        self.retry(|session| read(session.call(to, request)?))
    }
}

/// Requests that are safe to repeat give up on a silent broker early enough to try its successor.
fn patience<R: Request>(timeout: Duration) -> Duration {
    use ApiKey::{Fetch, FindCoordinator, Heartbeat, Metadata, OffsetCommit, Produce};
    match ApiKey::try_from(R::KEY) {
        Ok(Fetch | FindCoordinator | Heartbeat | Metadata | OffsetCommit | Produce) => timeout / 3,
        _ => timeout,
    }
}
