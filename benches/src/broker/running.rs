//! A broker, or a cluster of them, that this program started. Dropping it ends the processes, and
//! deletes their directories unless the caller supplied one.

use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::io::Errno;
use rustix::process::{Pid, Signal};
use tailrace_kit::launch::Voters;
use tailrace_kit::process::Process;
use tempfile::TempDir;
use tokio::net::TcpStream;

use super::launch::{BrokerKind, Launch};
use super::site::{Member, Site, temporary_dir};
use crate::cpus::Cpus;
use crate::load::{Address, Cluster, Observer, TOPIC_PREFIX};
use crate::measure::{Sample, Subject, jit_threads, log_bytes, metric, threads_of};
use crate::wait::until;
use crate::workloads::{self, Workload};

const START_TIMEOUT: Duration = Duration::from_secs(120);
const DELETE_TIMEOUT: Duration = Duration::from_secs(60);
/// A JVM is warm after a run in which compiling took less than this share of its CPU...
pub const SETTLED_JIT_SHARE: f64 = 0.03;
/// ...and a request cost at least this share of what it did in the run before.
const SETTLED_COST_SHARE: f64 = 0.85;

/// One process.
struct Node {
    site: Site,
    spawned: Instant,
    // Fields drop in order, and the process must be gone before its directory goes.
    process: Process,
    own_dir: Option<TempDir>,
}

impl Node {
    fn spawn(launch: &Launch, work_dir: &Path, member: Option<Member<'_>>) -> Result<Self> {
        let site = Site::choose(work_dir, launch.has_tls, launch.has_metrics)?;
        let mut command = launch.prepare(&site, member)?;
        let spawned = Instant::now();
        let process = launch.cpus.spawn(&mut command, work_dir)?;
        Ok(Self { site, spawned, process, own_dir: None })
    }

    async fn await_listeners(&mut self) -> Result<()> {
        for address in [self.site.address].into_iter().chain(self.site.tls_address) {
            let listens = async || {
                self.process.ensure_running()?;
                Ok(TcpStream::connect(address).await.is_ok())
            };
            // Start time is measured through this pause.
            let pause = Duration::from_millis(1);
            until(&format!("it listens on {address}"), START_TIMEOUT, pause, listens).await?;
        }
        Ok(())
    }

    fn explain(&self, kind: BrokerKind, error: &anyhow::Error, when: &str) -> anyhow::Error {
        let output = self.process.last_output();
        anyhow!("{} failed {when}: {error:#}\nIts last output:\n{output}", kind.name())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // A clean shutdown saves nothing when the data is about to be deleted.
        if self.own_dir.is_none() {
            self.process.shut_down();
        }
    }
}

/// Where a method speaks of one process, it is the first.
pub struct Broker {
    pub kind: BrokerKind,
    /// From the exec until it was ready.
    pub start_time: Duration,
    pub cluster: Cluster,
    cpus: Cpus,
    nodes: Vec<Node>,
}

impl Broker {
    /// On an empty data directory. It is ready once it has acknowledged a record.
    pub async fn start(launch: &Launch) -> Result<Self> {
        let work_dir = temporary_dir(&launch.parent_dir)?;
        let mut broker = Self::start_in(launch, work_dir.path()).await?;
        broker.nodes[0].own_dir = Some(work_dir);
        let first_record = workloads::first_record(&mut broker.cluster).await;
        first_record.map_err(|error| broker.explain(error, "to start"))?;
        broker.start_time = broker.nodes[0].spawned.elapsed();
        Ok(broker)
    }

    /// On whatever data an earlier broker left in `work_dir`. It is ready once it listens.
    pub async fn start_in(launch: &Launch, work_dir: &Path) -> Result<Self> {
        let mut broker = Self::of(launch, vec![Node::spawn(launch, work_dir, None)?]);
        broker.await_ready().await?;
        Ok(broker)
    }

    /// Does not wait, since a member may listen only once the others run too.
    pub fn spawn_cluster(launch: &Launch, voters: usize, members: usize) -> Result<Self> {
        let voters = &Voters::on(Ipv4Addr::LOCALHOST, voters)?;
        let spawn = |id| {
            let work_dir = temporary_dir(&launch.parent_dir)?;
            let mut node = Node::spawn(launch, work_dir.path(), Some(Member { id, voters }))?;
            node.own_dir = Some(work_dir);
            Ok(node)
        };
        Ok(Self::of(launch, (1..=members).map(spawn).collect::<Result<_>>()?))
    }

    fn of(Launch { kind, cpus, .. }: &Launch, nodes: Vec<Node>) -> Self {
        let cluster = Cluster::new(Address::new(nodes[0].site.address, false));
        Self { kind: *kind, start_time: Duration::ZERO, cluster, cpus: cpus.clone(), nodes }
    }

    /// Waits until every member listens, and knows the others.
    pub async fn await_ready(&mut self) -> Result<()> {
        for node in &mut self.nodes {
            let listening = node.await_listeners().await;
            listening.map_err(|error| node.explain(self.kind, &error, "to start"))?;
        }
        let members = self.nodes.len();
        for member in (0..members).filter(|_| members > 1) {
            let mut observer = self.observer(member).await?;
            let is_whole = async || Ok(observer.active_brokers().await? == members);
            let what = format!("the {} cluster forms", self.kind.name());
            until(&what, START_TIMEOUT, Duration::from_millis(100), is_whole).await?;
        }
        self.start_time = self.nodes[members - 1].spawned.elapsed();
        Ok(())
    }

    /// A connection to one member, counted from 0.
    pub async fn observer(&self, member: usize) -> Result<Observer> {
        Observer::connect(&Address::new(self.nodes[member].site.address, false)).await
    }

    /// Chooses the listener through which `cluster` finds topics from now on.
    pub fn use_tls(&mut self, is_tls: bool) -> Result<()> {
        let site = &self.nodes[0].site;
        let address = if is_tls { site.tls_address } else { Some(site.address) };
        self.cluster.bootstrap = Address::new(address.context("it has no TLS listener")?, is_tls);
        Ok(())
    }

    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        let sent = self.nodes[0].process.signal(signal);
        sent.map_err(|error| self.explain(error.into(), "between runs"))
    }

    pub fn pid(&self) -> Pid {
        self.nodes[0].process.pid()
    }

    pub fn pids(&self) -> Vec<Pid> {
        self.nodes.iter().map(|node| node.process.pid()).collect()
    }

    /// Of one member, counted from 0.
    pub fn data_dir(&self, member: usize) -> &Path {
        &self.nodes[member].site.data_dir
    }

    /// Where each member serves its metrics, if it was told to.
    pub fn http_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.nodes.iter().filter_map(|node| node.site.http_address)
    }

    /// The sum of a metric's series whose labels hold `label`, or `None` if there are none.
    pub async fn metric(&self, name: &str, label: &str) -> Result<Option<f64>> {
        metric(self.http_addresses().next().context("it serves no metrics")?, name, label).await
    }

    pub fn subject(&self) -> Subject {
        let data_dirs = self.nodes.iter().map(|node| node.site.data_dir.clone()).collect();
        Subject { pids: self.pids(), data_dirs }
    }

    /// Deletes the topics, and waits until they have left the disk.
    pub async fn clear(&mut self) -> Result<()> {
        self.cluster.delete_topics().await?;
        let is_empty = |node: &Node| log_bytes(&node.site.data_dir, TOPIC_PREFIX) == 0;
        let are_gone = async || Ok(self.nodes.iter().all(is_empty));
        let pause = Duration::from_millis(20);
        until("a deleted topic leaves the disk", DELETE_TIMEOUT, pause, are_gone).await
    }

    /// Runs a workload once, then waits until its data has left the disk.
    pub async fn run(&mut self, workload: &Workload) -> Result<Sample> {
        let subject = self.subject();
        let outcome = async {
            self.use_tls(workload.scenario.is_tls)?;
            let sample = workloads::run(workload, &mut self.cluster, &subject).await?;
            self.clear().await?;
            Ok(sample)
        };
        outcome.await.map_err(|error| self.explain(error, &format!("in {}", workload.name())))
    }

    /// Runs a workload, unmeasured, until the broker's speed has settled or the time is up. One run
    /// is enough for a broker with no JIT compiler.
    pub async fn warm_up(&mut self, workload: &Workload, limit: Duration) -> Result<()> {
        let workload = &workload.clone().brief();
        self.lend_cpus_to_jit()?;
        let started = Instant::now();
        let mut previous = None;
        while started.elapsed() < limit {
            let sample = self.run(workload).await?;
            let run = workload.figures(sample.clone());
            eprintln!("{}, {}, warm-up: {run}", workload.name(), self.kind.name());
            if is_settled(&sample, previous.as_ref()) {
                break;
            }
            previous = Some(sample);
        }
        self.confine_jit()
    }

    /// On few CPUs a JIT compiler takes minutes to get its turns, so until it is warm it borrows
    /// the generator's.
    pub fn lend_cpus_to_jit(&self) -> Result<()> {
        self.move_jit(&Cpus::allowed()?)
    }

    pub fn confine_jit(&self) -> Result<()> {
        self.move_jit(&self.cpus)
    }

    fn move_jit(&self, cpus: &Cpus) -> Result<()> {
        self.pids().into_iter().flat_map(jit_threads).try_for_each(|thread| {
            match cpus.confine(Some(thread)) {
                // The JVM ends compiler threads that it no longer needs.
                Ok(()) | Err(Errno::SRCH) => Ok(()),
                Err(error) => Err(error).context("cannot move a compiler thread"),
            }
        })
    }

    /// A warning for each name of a thread that may run outside the broker's CPUs. io_uring's
    /// workers do not inherit affinity, so a broker has to confine them itself.
    pub fn stray_threads(&self) -> BTreeSet<String> {
        let Self { kind, cpus, .. } = self;
        let strays = |id| Cpus::of_thread(Some(id)).is_ok_and(|own| !own.is_within(cpus));
        let threads = self.pids().into_iter().flat_map(threads_of).filter(|(id, _)| strays(*id));
        let warning = |name| format!("{}: thread {name} may run outside CPUs {cpus}", kind.name());
        threads.map(|(_, name)| warning(name)).collect()
    }

    /// Keeps all that each member has printed.
    pub fn copy_logs(&self, dir: &Path) -> Result<()> {
        let copy = |(id, node): (usize, &Node)| {
            fs::copy(node.process.log(), dir.join(format!("{}-{id}.log", self.kind.name())))
                .map(drop)
        };
        let copied =
            fs::create_dir_all(dir).and_then(|()| (1..).zip(&self.nodes).try_for_each(copy));
        copied.with_context(|| format!("cannot copy the logs to {}", dir.display()))
    }

    pub fn explain(&self, error: anyhow::Error, when: &str) -> anyhow::Error {
        self.nodes[0].explain(self.kind, &error, when)
    }
}

fn is_settled(sample: &Sample, previous: Option<&Sample>) -> bool {
    let cost = |s: &Sample| s.cost.map_or(0.0, |cost| cost.process_cpu_s) / s.requests as f64;
    let has_jit = sample.cost.is_some_and(|cost| cost.jit_cpu_s.is_some());
    let is_steady = previous.is_some_and(|p| cost(sample) >= cost(p) * SETTLED_COST_SHARE);
    !has_jit || (sample.jit_share() < SETTLED_JIT_SHARE && is_steady)
}
