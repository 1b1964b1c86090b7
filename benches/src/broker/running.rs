//! A broker that this program started. Dropping it ends the process, and deletes its directory
//! unless the caller supplied that.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::launch::{Launch, Member, Site, free_address};
use super::process::Process;
use crate::cpus::Cpus;
use crate::load::{Address, Cluster, Observer, TOPIC_PREFIX};
use crate::measure::{Sample, Subject, jit_threads, log_bytes, threads_of};
use crate::scenario::{self, Workload};

const START_TIMEOUT: Duration = Duration::from_secs(120);
const DELETE_TIMEOUT: Duration = Duration::from_secs(60);
/// A JVM is warm after a run in which compiling took less than this share of its CPU...
pub const SETTLED_JIT_SHARE: f64 = 0.03;
/// ...and a request cost at least this share of what it did in the run before.
const SETTLED_COST_SHARE: f64 = 0.85;

pub struct Broker {
    pub name: &'static str,
    /// From the exec to the first acknowledged record, on an empty data directory.
    pub start_time: Duration,
    pub cluster: Cluster,
    pub data_dir: PathBuf,
    address: SocketAddr,
    tls_address: Option<SocketAddr>,
    cpus: Cpus,
    // Fields drop in order, and the process must be gone before its directory goes.
    process: Process,
    own_dir: Option<TempDir>,
    /// The other members of its cluster, which are measured with it.
    peers: Vec<Broker>,
}

impl Broker {
    pub async fn start(
        launch: &dyn Launch,
        parent_dir: &Path,
        cpus: &Cpus,
        has_tls: bool,
    ) -> Result<Self> {
        let work_dir = temporary_dir(parent_dir)?;
        let mut broker = Self::start_in(launch, work_dir.path(), cpus, has_tls).await?;
        broker.own_dir = Some(work_dir);
        let listening = Instant::now();
        let first_record = scenario::first_record(&mut broker.cluster).await;
        first_record.map_err(|error| broker.explain(error, "to start"))?;
        broker.start_time += listening.elapsed();
        Ok(broker)
    }

    /// Starts on whatever data an earlier broker left in `work_dir`, and waits until it listens.
    pub async fn start_in(
        launch: &dyn Launch,
        work_dir: &Path,
        cpus: &Cpus,
        has_tls: bool,
    ) -> Result<Self> {
        let (mut broker, started) = Self::spawn(launch, work_dir, cpus, has_tls, None)?;
        broker.await_listeners().await?;
        broker.start_time = started.elapsed();
        Ok(broker)
    }

    /// Returns the first member, once each knows the others.
    pub async fn start_cluster(
        launch: &dyn Launch,
        parent_dir: &Path,
        cpus: &Cpus,
        count: usize,
    ) -> Result<Self> {
        let voters = (0..count).map(|_| free_address()).collect::<Result<Vec<_>>>()?;
        let spawn = |id| {
            let member = Member { id, voters: &voters, http_address: None };
            Self::spawn_member(launch, parent_dir, cpus, &member)
        };
        let mut members = (1..=count).map(spawn).collect::<Result<Vec<_>>>()?;
        let started = Instant::now();
        for member in &mut members {
            member.await_listeners().await?;
            let mut observer = Observer::connect(&member.cluster).await?;
            while observer.active_brokers().await? < count {
                ensure!(
                    started.elapsed() < START_TIMEOUT,
                    "the {} cluster did not form",
                    member.name
                );
                sleep(Duration::from_millis(100)).await;
            }
        }
        let mut first = members.remove(0);
        (first.peers, first.start_time) = (members, started.elapsed());
        Ok(first)
    }

    /// Does not wait, since a member may listen only once the others run too.
    pub fn spawn_member(
        launch: &dyn Launch,
        parent_dir: &Path,
        cpus: &Cpus,
        member: &Member<'_>,
    ) -> Result<Self> {
        let work_dir = temporary_dir(parent_dir)?;
        let (mut broker, _) = Self::spawn(launch, work_dir.path(), cpus, false, Some(member))?;
        broker.own_dir = Some(work_dir);
        Ok(broker)
    }

    /// Also returns the time of the exec.
    fn spawn(
        launch: &dyn Launch,
        work_dir: &Path,
        cpus: &Cpus,
        has_tls: bool,
        member: Option<&Member<'_>>,
    ) -> Result<(Self, Instant)> {
        let (data_dir, address) = (work_dir.join("data"), free_address()?);
        let tls_address = has_tls.then(free_address).transpose()?;
        let site = Site { work_dir, data_dir: &data_dir, address, tls_address, cpus, member };
        let command = launch.prepare(&site)?;
        let started = Instant::now();
        let broker = Self {
            name: launch.name(),
            start_time: Duration::ZERO,
            cluster: Cluster::new(Address::new(address, false)),
            address,
            tls_address,
            data_dir,
            cpus: cpus.clone(),
            process: Process::spawn(command, cpus, work_dir.join("output"))?,
            own_dir: None,
            peers: Vec::new(),
        };
        Ok((broker, started))
    }

    pub async fn await_listeners(&mut self) -> Result<()> {
        for address in [self.address].into_iter().chain(self.tls_address) {
            self.listens(address).await.map_err(|error| self.explain(error, "to start"))?;
        }
        Ok(())
    }

    async fn listens(&mut self, address: SocketAddr) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        while TcpStream::connect(address).await.is_err() {
            self.process.ensure_running()?;
            ensure!(Instant::now() < deadline, "nothing listens on {address}");
            sleep(Duration::from_millis(1)).await;
        }
        Ok(())
    }

    /// Chooses the listener through which `cluster` finds topics from now on.
    pub fn use_tls(&mut self, is_tls: bool) -> Result<()> {
        let address = if is_tls { self.tls_address } else { Some(self.address) };
        self.cluster.bootstrap = Address::new(address.context("it has no TLS listener")?, is_tls);
        Ok(())
    }

    /// Stops all its threads, or lets them run again.
    pub fn set_paused(&mut self, is_paused: bool) -> Result<()> {
        let sent = self.process.signal(if is_paused { Signal::SIGSTOP } else { Signal::SIGCONT });
        sent.map_err(|error| self.explain(error, "between turns"))
    }

    pub fn pid(&self) -> Pid {
        self.process.pid()
    }

    fn members(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.peers)
    }

    pub fn subject(&self) -> Subject {
        let pids = self.members().map(Self::pid).collect();
        Subject { pids, data_dir: Some(self.data_dir.clone()) }
    }

    /// Deletes the topics, and waits until they have left the disk.
    pub async fn clear(&mut self) -> Result<()> {
        self.cluster.delete_topics().await?;
        let deadline = Instant::now() + DELETE_TIMEOUT;
        while self.members().any(|member| log_bytes(&member.data_dir, TOPIC_PREFIX) > 0) {
            ensure!(Instant::now() < deadline, "a deleted topic is still on the disk");
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// `kill -9`
    pub fn kill(&mut self) -> Result<()> {
        self.process.signal(Signal::SIGKILL)
    }

    /// Runs a workload once, then waits until its data has left the disk.
    pub async fn run(&mut self, workload: &Workload) -> Result<Sample> {
        let subject = self.subject();
        let outcome = async {
            self.use_tls(workload.scenario.is_tls())?;
            let sample = scenario::run(workload, &mut self.cluster, &subject).await?;
            self.clear().await?;
            Ok(sample)
        };
        outcome.await.map_err(|error| self.explain(error, &format!("in {}", workload.scenario)))
    }

    /// Runs a workload, unmeasured, until the broker's speed has settled or the time is up. One run
    /// is enough for a broker with no JIT compiler.
    pub async fn warm_up(
        &mut self,
        workload: &Workload,
        limit: Duration,
        progress: impl Fn(&Sample),
    ) -> Result<()> {
        // On few CPUs the compiler takes minutes to get its turns, so for now it borrows the generator's.
        self.confine_jit(&Cpus::allowed()?)?;
        let started = Instant::now();
        let mut previous = None;
        while started.elapsed() < limit {
            let sample = self.run(workload).await?;
            progress(&sample);
            if is_settled(&sample, previous.as_ref()) {
                break;
            }
            previous = Some(sample);
        }
        self.confine_jit(&self.cpus)
    }

    pub fn confine_jit(&self, cpus: &Cpus) -> Result<()> {
        self.members().map(Self::pid).flat_map(jit_threads).try_for_each(|thread| {
            match cpus.confine(thread) {
                // The JVM ends compiler threads that it no longer needs.
                Ok(()) | Err(Errno::ESRCH) => Ok(()),
                Err(error) => Err(error).context("cannot move a compiler thread"),
            }
        })
    }

    /// The names of threads that may run outside the broker's CPUs. io_uring's workers do not
    /// inherit affinity, so a broker has to confine them itself.
    pub fn stray_threads(&self) -> BTreeSet<String> {
        let strays = |id: Pid| Cpus::of_thread(id).is_ok_and(|cpus| !cpus.is_within(&self.cpus));
        let threads = self.members().map(Self::pid).flat_map(threads_of);
        threads.filter(|(id, _)| strays(*id)).map(|(_, name)| name).collect()
    }

    /// The file of all that it has printed.
    pub fn log(&self) -> &Path {
        &self.process.log
    }

    pub fn explain(&self, error: anyhow::Error, when: &str) -> anyhow::Error {
        let output = self.process.last_output();
        anyhow!("{} failed {when}: {error:#}\nIts last output:\n{output}", self.name)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // A clean shutdown saves nothing when the data is about to be deleted.
        if self.own_dir.is_none() {
            self.process.shut_down();
        }
    }
}

pub fn temporary_dir(parent_dir: &Path) -> Result<TempDir> {
    TempDir::with_prefix_in("tailrace-bench-", parent_dir)
        .with_context(|| format!("cannot make a directory in {}", parent_dir.display()))
}

fn is_settled(sample: &Sample, previous: Option<&Sample>) -> bool {
    let cost = |s: &Sample| s.cost.map_or(0.0, |cost| cost.process_cpu_s) / s.requests as f64;
    let has_jit = sample.cost.is_some_and(|cost| cost.jit_cpu_s.is_some());
    let is_steady = previous.is_some_and(|p| cost(sample) >= cost(p) * SETTLED_COST_SHARE);
    !has_jit || (sample.jit_share() < SETTLED_JIT_SHARE && is_steady)
}
