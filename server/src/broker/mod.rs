//! The embedding API: build a broker, start it, stop it.

mod acl_guard;
mod builder;
mod caller;
mod client_ports;
mod controller_port;
mod counters;
mod error;
mod http_port;
mod membership;
#[cfg(test)]
mod panic_tests;
mod peer_login;
mod roles;
mod run;
mod runtimes;
#[cfg(all(test, feature = "http"))]
mod tests;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

pub use builder::BrokerBuilder;
use caller::{Caller, Started};
pub use counters::Counters;
pub use error::Error;
use run::{Options, run};
use tailrace_runtime::Alarm;
use tokio::sync::watch;

/// How often a start asks whether it is still wanted.
const CANCEL_POLL: Duration = Duration::from_millis(50);

struct MainThread {
    /// The broker stops when this is dropped.
    stop: watch::Receiver<()>,
    thread: JoinHandle<Result<(), Error>>,
}

impl MainThread {
    fn stop(self) -> Result<(), Error> {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|_| Err(Error::new("the broker's main thread panicked")))
    }
}

/// A running broker, on threads of its own. Dropping it is [`Broker::shutdown`] without the result.
pub struct Broker {
    started: Started,
    alarm: Alarm,
    /// `None` once stopped.
    main: Option<MainThread>,
}

impl Broker {
    /// Starts with the default settings.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::default()
    }

    /// `None` if it stopped cleanly before it had started.
    fn launch(
        options: Options,
        mut is_cancelled: impl FnMut() -> bool,
    ) -> Result<Option<Broker>, Error> {
        let (wanted, stop) = watch::channel(());
        let (report, started) = mpsc::channel();
        let caller = Caller::new(report, wanted);
        let alarm = Alarm::default();
        let its_alarm = alarm.clone();
        // A thread of its own owns the runtime, so the caller's thread may be inside another.
        let thread = std::thread::Builder::new().name("broker".into());
        let thread = thread.spawn(move || run(options, &caller, &its_alarm));
        let thread = thread.map_err(|cause| Error::during("start a thread", cause))?;
        let main = MainThread { stop, thread };
        loop {
            match started.recv_timeout(CANCEL_POLL) {
                Ok(started) => return Ok(Some(Broker { started, alarm, main: Some(main) })),
                Err(RecvTimeoutError::Timeout) if !is_cancelled() => {}
                Err(_) => return main.stop().map(|()| None),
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

    /// What its shards have counted since the start. It does not wait for them.
    pub fn counters(&self) -> Counters {
        let shards = self.started.shards.iter().flat_map(|it| it.counters());
        shards.fold(Counters::default(), Counters::plus)
    }

    /// False once it has stopped by itself, as after a panic on one of its threads. The rest of the
    /// process goes on, and [`Broker::shutdown`] gives the reason.
    pub fn is_running(&self) -> bool {
        let is_alive = self.main.as_ref().is_some_and(|main| !main.thread.is_finished());
        is_alive && self.alarm.reason().is_none()
    }

    /// Answers the requests in progress, syncs every log, and ends every thread. It blocks until then.
    pub fn shutdown(mut self) -> Result<(), Error> {
        self.stop()
    }

    fn stop(&mut self) -> Result<(), Error> {
        self.main.take().map_or(Ok(()), MainThread::stop)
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
