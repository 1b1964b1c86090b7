//! One command's connections to a cluster, with blocking calls.
//!
//! [`Session::call`] makes one attempt. [`Session::retry`] repeats a step, looking up leaders and
//! coordinators afresh, until `--timeout` has passed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiKey, FindCoordinatorRequest, MetadataRequest, MetadataResponse, TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};
use tailrace_protocol::client::{
    ClientError, ClientFile, Connection, Dialer, Limits, SecurityProtocol,
};
use tokio::io::Interest;
use tokio::net::unix::pipe;

use super::options::{self, Options, address_text};
use super::refusal::{check, check_with, is_transient, refusal};
use super::report::Report;
use super::terminal;
use crate::output::plain;

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const PAUSE_MAX: Duration = Duration::from_millis(500);
/// A wait shows on the terminal once it is this long.
const NOTICEABLE: Duration = Duration::from_secs(1);

type Address = (String, u16);

/// Whom a request is for.
#[derive(Clone, Copy)]
pub enum To<'a> {
    /// The same broker for as long as it answers. Brokers pass changes on to the controller.
    Any,
    Broker(i32),
    Coordinator(&'a str),
}

/// The error of a wait that a signal cut short.
#[derive(Debug)]
pub struct Interrupted;

impl std::error::Error for Interrupted {}

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("interrupted")
    }
}

pub struct Session {
    pub report: Report,
    pub timeout: Duration,
    /// Whether [`Session::complain`] was called.
    pub has_failed: bool,
    /// Once it is true, every wait ends with [`Interrupted`].
    pub interrupt: Arc<AtomicBool>,
    /// The command's own progress line. While there is one, waits do not draw theirs.
    pub progress: Option<ProgressBar>,
    /// `None` only while this is dropped.
    runtime: Option<tokio::runtime::Runtime>,
    dialer: Dialer,
    client_id: String,
    /// The candidates for [`To::Any`]. The first is the one in use.
    seeds: Vec<Address>,
    brokers: BTreeMap<i32, Address>,
    /// Addresses that have failed since the last metadata. Their brokers may be back at others.
    doubted: HashSet<Address>,
    coordinators: HashMap<String, i32>,
    connections: HashMap<Address, Connection>,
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
        file.iter().flat_map(|it| &it.warnings).for_each(|it| terminal::warn(it));
        let servers = options.bootstrap_server.or_else(|| file.as_ref()?.bootstrap_servers.clone());
        let client_id = options.client_id.or_else(|| file.as_ref()?.client_id.clone());
        let dialer = match file {
            Some(file) => Dialer::for_client(file)?,
            None => Dialer::new(SecurityProtocol::Plaintext, None, None)?,
        };
        let mut limits = Limits::default();
        limits.timeout = options.timeout.min(CONNECT_WITHIN);
        let mut session = Session {
            report: Report { is_json: options.json },
            timeout: options.timeout,
            has_failed: false,
            interrupt: Arc::default(),
            progress: None,
            runtime: Some(tokio::runtime::Builder::new_current_thread().enable_all().build()?),
            dialer: dialer.with_limits(limits),
            client_id: client_id.unwrap_or_else(|| "tailrace".into()),
            seeds: options::addresses(servers.as_deref().unwrap_or("127.0.0.1:9092"))?,
            brokers: BTreeMap::new(),
            doubted: HashSet::new(),
            coordinators: HashMap::new(),
            connections: HashMap::new(),
            deadline: None,
        };
        let mut failures = Vec::new();
        for _ in 0..session.seeds.len() {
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
        match &self.progress {
            Some(bar) => bar.suspend(|| terminal::warn(text)),
            None => terminal::warn(text),
        }
    }

    /// For a request's own timeout: short enough that the broker's answer to it arrives.
    pub fn timeout_ms(&self) -> i32 {
        (self.timeout.as_millis() * 9 / 10) as i32
    }

    /// The brokers that the last metadata named.
    pub fn broker_ids(&self) -> Vec<i32> {
        self.brokers.keys().copied().collect()
    }

    /// Makes this broker the one for [`To::Any`].
    pub fn prefer(&mut self, broker: i32) {
        let place = self.seeds.iter().position(|seed| Some(seed) == self.brokers.get(&broker));
        self.seeds.rotate_left(place.unwrap_or(0));
    }

    /// One attempt. `None` asks for every topic.
    pub fn metadata(&mut self, topics: Option<&[String]>) -> Result<MetadataResponse> {
        let topic = |it: &String| MetadataRequestTopic::default().with_name(Some(topic_name(it)));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|names| names.iter().map(topic).collect()))
            .with_allow_auto_topic_creation(false);
        let response = self.call(To::Any, &request)?;
        check(response.error_code)?;
        let brokers = response.brokers.iter();
        self.brokers =
            brokers.map(|it| (it.node_id.0, (it.host.to_string(), it.port as u16))).collect();
        self.doubted.clear();
        for address in self.brokers.values() {
            if !self.seeds.contains(address) {
                self.seeds.push(address.clone());
            }
        }
        Ok(response)
    }

    /// One attempt, unless it is known.
    pub fn coordinator(&mut self, group: &str) -> Result<i32> {
        if let Some(&known) = self.coordinators.get(group) {
            return Ok(known);
        }
        let found = self.call(To::Any, &FindCoordinatorRequest::default().with_key(text(group)))?;
        check_with(found.error_code, &found.error_message)?;
        self.brokers.insert(found.node_id.0, (found.host.to_string(), found.port as u16));
        self.coordinators.insert(group.to_owned(), found.node_id.0);
        Ok(found.node_id.0)
    }

    fn address(&mut self, to: To<'_>) -> Result<Address> {
        let id = match to {
            To::Any => return Ok(self.seeds[0].clone()),
            To::Broker(id) => id,
            To::Coordinator(group) => self.coordinator(group)?,
        };
        match self.brokers.get(&id) {
            None => {
                _ = self
                    .metadata(Some(&[]))
                    .with_context(|| format!("cannot look up broker {id}"))?
            }
            // A failure here is another broker's, and the last address is then the best there is.
            Some(address) if self.doubted.contains(address) => _ = self.metadata(Some(&[])),
            Some(_) => {}
        }
        let absent =
            || refusal(ResponseError::BrokerNotAvailable, format!("broker {id} is not up"));
        self.brokers.get(&id).cloned().ok_or_else(absent)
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
        let open = self.connections.remove(&address);
        let exchange = async {
            let mut connection = match open {
                Some(connection) => connection,
                None => self.dialer.connect(&address.0, address.1, &self.client_id).await?,
            };
            connection.set_timeout(Duration::from_millis(patience.as_millis() as u64));
            let version = connection.versions::<R>()?.max.min(highest_version::<R>());
            let response = connection.call_version(request, version).await?;
            Ok::<_, ClientError>((connection, response))
        };
        match self.wait(&name, exchange)? {
            Ok((connection, response)) => {
                self.connections.insert(address, connection);
                Ok(response)
            }
            Err(error) => {
                if self.seeds[0] == address {
                    self.seeds.rotate_left(1);
                }
                self.doubted.insert(address);
                match error {
                    ClientError::Connect { .. } => Err(error.into()),
                    _ => Err(error).context(name),
                }
            }
        }
    }

    fn wait<T>(&self, whom: &str, work: impl Future<Output = T>) -> Result<T> {
        let watch = async {
            let (start, mut line) = (Instant::now(), None);
            while !self.interrupt.load(Ordering::Relaxed) {
                tokio::time::sleep(Duration::from_millis(50)).await;
                if line.is_none() && self.progress.is_none() && start.elapsed() > NOTICEABLE {
                    line = Some(waiting(format!("waiting for {whom}")));
                }
            }
        };
        self.runtime.as_ref().context("no runtime")?.block_on(async {
            tokio::select! {
                biased;
                () = watch => Err(Interrupted.into()),
                done = work => Ok(done),
            }
        })
    }

    pub fn pause(&self, time: Duration) -> Result<()> {
        self.wait("the cluster", async { tokio::time::sleep(time).await })
    }

    /// Whether stdout is a pipe that has lost its reader. It writes nothing to find out.
    pub fn is_output_closed(&self) -> bool {
        let probe = async {
            // A file cannot be watched.
            let out = std::io::stdout().as_fd().try_clone_to_owned();
            let Ok(out) = out.and_then(pipe::Sender::from_owned_fd_unchecked) else {
                return false;
            };
            tokio::time::timeout(Duration::from_millis(1), out.ready(Interest::ERROR)).await.is_ok()
        };
        self.wait("stdout", probe).unwrap_or(false)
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
        let (mut pause, mut owns_line) = (Duration::from_millis(20), false);
        self.deadline = Some(start + limit);
        let outcome = loop {
            let error = match step(self) {
                Err(error) if is_transient(&error) => error,
                outcome => break outcome,
            };
            if start.elapsed() + pause >= limit {
                break Err(error.context(format!("gave up after {limit:?}")));
            }
            if self.progress.is_none() && start.elapsed() > NOTICEABLE {
                owns_line = true;
                self.progress = Some(waiting(format!("retrying: {}", crate::explain(&error))));
            }
            self.coordinators.clear();
            if let Err(interrupted) = self.pause(pause) {
                break Err(interrupted);
            }
            pause = (pause * 2).min(PAUSE_MAX);
        };
        self.deadline = None;
        self.progress.take_if(|_| owns_line);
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

impl Drop for Session {
    fn drop(&mut self) {
        // A name look-up that hangs must not hold up the exit.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn waiting(message: String) -> ProgressBar {
    terminal::progress("{spinner} {elapsed} {wide_msg}").with_message(plain(&message).into_owned())
}

/// Requests that are safe to repeat give up on a silent broker early enough to try its successor.
fn patience<R: Request>(timeout: Duration) -> Duration {
    use ApiKey::{Fetch, FindCoordinator, Heartbeat, Metadata, OffsetCommit, Produce};
    match ApiKey::try_from(R::KEY) {
        Ok(Fetch | FindCoordinator | Heartbeat | Metadata | OffsetCommit | Produce) => timeout / 3,
        _ => timeout,
    }
}

/// Later versions name topics by id, or take several groups or members at once.
fn highest_version<R: Request>() -> i16 {
    match ApiKey::try_from(R::KEY) {
        Ok(ApiKey::Produce | ApiKey::Fetch) => 12,
        Ok(ApiKey::OffsetCommit) => 8,
        Ok(ApiKey::OffsetFetch) => 7,
        Ok(ApiKey::DeleteTopics | ApiKey::DescribeGroups) => 5,
        Ok(ApiKey::FindCoordinator) => 3,
        Ok(ApiKey::LeaveGroup) => 2,
        _ => i16::MAX,
    }
}
