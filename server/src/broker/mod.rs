//! The embedding API: build a broker, start it, stop it.

mod acl_guard;
mod controller_port;
mod error;
mod http_port;
mod membership;
#[cfg(test)]
mod panic_tests;
mod run;
mod runtimes;
#[cfg(all(test, feature = "http"))]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

pub use error::Error;
use run::{Launch, Started};
use tailrace_config::{Inputs, Settings};
use tailrace_runtime::{Alarm, FaultyDisk};
use tokio::sync::oneshot;

/// How often a start asks whether it is still wanted.
const CANCEL_POLL: Duration = Duration::from_millis(50);

type MainThread = JoinHandle<Result<(), Error>>;

/// Collects a broker's settings. It reads no `KAFKA_*` environment variables.
#[derive(Clone, Default)]
pub struct BrokerBuilder(Inputs);

impl BrokerBuilder {
    /// Where the data is kept. The default is `./tailrace-data`. It is made if it is missing.
    #[must_use]
    pub fn data_dir(mut self, dir: impl Into<PathBuf>) -> BrokerBuilder {
        self.0.data_dir = Some(dir.into());
        self
    }

    /// The `HOST:PORT` to serve clients on. The default is `127.0.0.1:9092`. Port 0 picks a free one.
    #[must_use]
    pub fn listen(mut self, address: impl Into<String>) -> BrokerBuilder {
        self.0.listen = Some(address.into());
        self
    }

    /// Reads settings from a `server.properties` file. The other methods override it.
    #[must_use]
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> BrokerBuilder {
        self.0.file = Some(path.into());
        self
    }

    /// Sets one setting, by its name in `server.properties`. Shards are pinned only if
    /// `tailrace.cores` is set.
    #[must_use]
    pub fn set(mut self, key: impl Into<String>, value: impl ToString) -> BrokerBuilder {
        self.0.overrides.push((key.into(), value.to_string()));
        self
    }

    /// Recovers the data and starts serving. It blocks until clients can produce.
    ///
    /// In a cluster that takes a quorum, so start the voters at the same time, from several threads.
    /// It fails if there is none within `initial.broker.registration.timeout.ms`.
    pub fn start(self) -> Result<Broker, Error> {
        Broker::launch_embedded(&self.0, None)
    }
}

/// A running broker, on threads of its own. Dropping it is [`Broker::shutdown`] without the result.
pub struct Broker {
    started: Started,
    alarm: Alarm,
    /// `None` once stopped.
    main: Option<(oneshot::Sender<()>, MainThread)>,
}

impl Broker {
    /// Starts with the default settings.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::default()
    }

    fn launch_embedded(inputs: &Inputs, faulty_disk: Option<FaultyDisk>) -> Result<Broker, Error> {
        let broker = Broker::launch(inputs, false, faulty_disk, || false)?;
        broker.ok_or_else(|| Error::new("the broker stopped while starting"))
    }

    /// `None` if it stopped cleanly before it had started.
    fn launch(
        inputs: &Inputs,
        is_dedicated: bool,
        faulty_disk: Option<FaultyDisk>,
        mut is_cancelled: impl FnMut() -> bool,
    ) -> Result<Option<Broker>, Error> {
        let settings = Settings::load(inputs).map_err(Error::new)?;
        let pin = is_dedicated || settings.broker().cores.is_some();
        let ((stop, stopped), (report, started)) = (oneshot::channel(), mpsc::channel());
        // A thread of its own owns the runtime, so the caller's thread may be inside another.
        let (settings, alarm) = (settings.into(), Alarm::default());
        let launch = Launch {
            settings,
            pin,
            is_dedicated,
            faulty_disk,
            alarm: alarm.clone(),
            report,
            stopped,
        };
        let thread = std::thread::Builder::new().name("broker".into()).spawn(|| launch.run());
        let thread = thread.map_err(|cause| Error::during("start a thread", cause))?;
        loop {
            match started.recv_timeout(CANCEL_POLL) {
                Ok(started) => {
                    return Ok(Some(Broker { started, alarm, main: Some((stop, thread)) }));
                }
                Err(RecvTimeoutError::Timeout) if !is_cancelled() => {}
                Err(_) => {
                    drop(stop);
                    return join(thread).map(|()| None);
                }
            }
        }
    }

    /// `HOST:PORT` of the first listener, for a client's `bootstrap.servers`. A node that is only
    /// a controller has none for clients, and gives its controller listener.
    pub fn bootstrap_servers(&self) -> String {
        reachable(self.started.address).to_string()
    }

    /// Where the listener with this name in `listeners` can be reached.
    pub fn listener_address(&self, name: &str) -> Option<SocketAddr> {
        let mut listeners = self.started.listeners.iter();
        listeners.find(|(it, _)| it.eq_ignore_ascii_case(name)).map(|&(_, at)| reachable(at))
    }

    /// Where `/metrics`, `/healthz` and `/readyz` are served, if `tailrace.http.listener` is set.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.started.http_address.map(reachable)
    }

    /// False once it has stopped by itself, as after a panic on one of its threads. The rest of the
    /// process goes on, and [`Broker::shutdown`] gives the reason.
    pub fn is_running(&self) -> bool {
        let is_alive = self.main.as_ref().is_some_and(|(_, thread)| !thread.is_finished());
        is_alive && self.alarm.reason().is_none()
    }

    /// Answers the requests in progress, syncs every log, and ends every thread. It blocks until then.
    pub fn shutdown(mut self) -> Result<(), Error> {
        self.stop()
    }

    fn stop(&mut self) -> Result<(), Error> {
        let Some((stop, thread)) = self.main.take() else { return Ok(()) };
        drop(stop);
        join(thread)
    }
}

impl std::fmt::Debug for Broker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Broker").field("address", &self.started.address).finish_non_exhaustive()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::error!("{error}");
        }
    }
}

fn reachable(address: SocketAddr) -> SocketAddr {
    let loopback = SocketAddr::from((Ipv4Addr::LOCALHOST, address.port()));
    if address.ip().is_unspecified() { loopback } else { address }
}

fn join(thread: MainThread) -> Result<(), Error> {
    thread.join().unwrap_or_else(|_| Err(Error::new("the broker's main thread panicked")))
}

/// Starts a broker that has the process to itself, and so pins its shards and serves HTTP by default.
/// If `is_cancelled` turns true first, the broker stops cleanly, and the result is `None`.
pub fn start_dedicated(
    inputs: &Inputs,
    is_cancelled: impl FnMut() -> bool,
) -> Result<Option<Broker>, Error> {
    Broker::launch(inputs, true, None, is_cancelled)
}

/// For tests: starts a broker whose partitions are on `disk`. Its metadata is on the real one.
pub fn start_on_faulty_disk(builder: BrokerBuilder, disk: FaultyDisk) -> Result<Broker, Error> {
    Broker::launch_embedded(&builder.0, Some(disk))
}

/// The sums of the shards' counters, which [`tailrace_runtime::Counters`] describes.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Totals {
    pub zero_copy_bytes: u64,
    pub copied_bytes: u64,
    pub batches_appended: u64,
    pub ring_writes: u64,
    pub write_submits: u64,
    pub syncs: u64,
}

/// What `broker` has counted so far.
pub fn counters(broker: &Broker) -> Totals {
    broker.started.shards.iter().flat_map(|it| it.counters()).fold(
        Totals::default(),
        |sum, shard| Totals {
            zero_copy_bytes: sum.zero_copy_bytes + shard.zero_copy_bytes.get(),
            copied_bytes: sum.copied_bytes + shard.copied_bytes.get(),
            batches_appended: sum.batches_appended + shard.batches_appended.get(),
            ring_writes: sum.ring_writes + shard.ring_writes.get(),
            write_submits: sum.write_submits + shard.write_submits.get(),
            syncs: sum.syncs + shard.syncs.get(),
        },
    )
}
