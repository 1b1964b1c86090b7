//! A link's source cluster, as a client sees it. Every request here only reads.

mod groups;
mod layout;
mod rights;
mod topics;

use std::collections::HashMap;
use std::error::Error;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub use groups::ListedGroup;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::Request;
pub use layout::{Layout, SourceTopic};
use tailrace_metadata::LinkSource;
use tailrace_protocol::client::{ClientError, Connection, Dialer, Limits};
use tokio::task::spawn_blocking;
pub use topics::{EARLIEST, LATEST, Setting, offsets_request};

/// The longest wait for a connection, or for an answer beyond what the request allows.
const PATIENCE: Duration = Duration::from_secs(8);

/// How many connections to each broker are kept between requests.
const IDLE_CONNECTIONS: usize = 2;

pub type Address = (String, u16);

/// Each failure is one line for the operator, and holds no secret.
pub type Asked<T> = Result<T, String>;

/// A partition, by its topic's name.
pub type Partition = (String, i32);

pub struct Source {
    dialer: Dialer,
    client_id: String,
    /// The bootstrap servers, and then the brokers that were last named. The first is asked first.
    addresses: Mutex<Vec<Address>>,
    seeds: Vec<Address>,
    idle: Mutex<HashMap<Address, Vec<Connection>>>,
}

impl Source {
    pub async fn new(link: &str, source: &LinkSource) -> Asked<Source> {
        let access = source.access.0.clone();
        let dialer = spawn_blocking(move || Dialer::unpack(&access)).await;
        let dialer = dialer.map_err(|it| it.to_string())?.map_err(|it| it.to_string())?;
        let mut limits = Limits::default();
        (limits.timeout, limits.max_frame_bytes) = (PATIENCE, 2 * limits.max_frame_bytes);
        Ok(Source {
            dialer: dialer.with_limits(limits),
            client_id: format!("tailrace-link-{link}"),
            addresses: Mutex::new(source.addresses.clone()),
            seeds: source.addresses.clone(),
            idle: Mutex::default(),
        })
    }

    /// A connection of the caller's own, on the caller's runtime.
    pub async fn connect(&self, to: &Address) -> Asked<Connection> {
        self.dialer.connect(&to.0, to.1, &self.client_id).await.map_err(|it| explain(to, &it))
    }

    /// It must be called on the control runtime, which has the idle connections.
    async fn call<R: Request>(&self, to: &Address, request: &R, newest: i16) -> Asked<R::Response> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let mut kept = idle().get_mut(to).and_then(Vec::pop);
        loop {
            let is_new = kept.is_none();
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => self.connect(to).await?,
            };
            let versions = connection.versions::<R>().map_err(|it| explain(to, &it))?;
            match connection.call_version(request, versions.max.min(newest)).await {
                Ok(response) => {
                    let mut idle = idle();
                    let kept = idle.entry(to.clone()).or_default();
                    kept.extend((kept.len() < IDLE_CONNECTIONS).then_some(connection));
                    return Ok(response);
                }
                Err(error) if is_new || matches!(error, ClientError::TimedOut(_)) => {
                    return Err(explain(to, &error));
                }
                // The broker has restarted, or found them idle.
                Err(_) => _ = idle().remove(to),
            }
        }
    }

    /// Asks one broker after another, until one answers.
    async fn call_any<R: Request>(&self, request: &R, newest: i16) -> Asked<R::Response> {
        let addresses = || self.addresses.lock().unwrap_or_else(PoisonError::into_inner);
        let (all, mut first_failure) = (addresses().clone(), None);
        for address in all {
            match self.call(&address, request, newest).await {
                Ok(response) => return Ok(response),
                Err(why) => {
                    // Even if the caller gives up, the next one tries another first.
                    addresses().sort_by_key(|it| *it == address);
                    first_failure.get_or_insert(why);
                }
            }
        }
        Err(first_failure.unwrap_or_else(|| "the link has no address".to_owned()))
    }

    fn learn_brokers<'a>(&self, brokers: impl Iterator<Item = &'a Address> + Clone) {
        let is_known =
            |it: &Address| self.seeds.contains(it) || brokers.clone().any(|other| other == it);
        let mut addresses = self.addresses.lock().unwrap_or_else(PoisonError::into_inner);
        addresses.retain(is_known);
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).retain(|it, _| is_known(it));
        for broker in brokers.clone() {
            if !addresses.contains(broker) {
                addresses.push(broker.clone());
            }
        }
    }
}

pub fn address_text((host, port): &Address) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub fn explain(to: &Address, error: &ClientError) -> String {
    let cause = error.source().map(|it| format!(": {it}")).unwrap_or_default();
    match error {
        ClientError::Connect { .. } => format!("{error}{cause}"),
        ClientError::Closed | ClientError::FrameSize { .. } => {
            format!("{}: {error}, as it does without the right TLS or SASL", address_text(to))
        }
        ClientError::Unsupported { .. } => {
            format!("{}: {error}; a link needs Kafka 2.8 or later", address_text(to))
        }
        _ => format!("{}: {error}{cause}", address_text(to)),
    }
}

/// `what` is what was asked for.
fn check(code: i16, what: impl FnOnce() -> String) -> Asked<()> {
    ResponseError::try_from_code(code).map_or(Ok(()), |code| Err(refusal(code, &what())))
}

pub fn refusal(code: ResponseError, what: &str) -> String {
    use ResponseError::*;
    match code {
        TopicAuthorizationFailed | GroupAuthorizationFailed | ClusterAuthorizationFailed => {
            format!("the link's user has no right to {what} at the source")
        }
        _ => format!("the source does not let the link {what}: {code}"),
    }
}
