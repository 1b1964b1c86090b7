//! A node's life, on its main thread: the order in which it starts and stops.
//!
//! It takes its ports and directories, starts its threads and joins the quorum. Then it plays its
//! role, in `roles`, until it is told to stop, and undoes those steps in reverse.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use tailrace_config::Settings;
use tailrace_metadata::{FeatureLevel, NodeId};
use tailrace_protocol::review::Review;
use tailrace_protocol::tls::review_certificates;
use tailrace_quorum::{Cluster, DataDirs, Setup, run_controller};
use tailrace_runtime::{Alarm, Disk, Filesystem, ShardOptions, choose_cores};
use tailrace_tiering::Access;

use super::caller::Caller;
use super::client_ports::ClientPorts;
use super::controller_port::QuorumLink;
use super::error::Error;
use super::http_port::HttpPort;
use super::roles::{self, Joined};
use super::runtimes;
use crate::log_dirs::LogDirs;
use crate::observe::{Meters, Status};

pub struct Options {
    pub settings: Arc<Settings>,
    /// Whether it has the process to itself.
    pub is_dedicated: bool,
    /// Stands in for the disks of the partitions, in tests.
    pub faulty_disk: Option<Arc<dyn Filesystem>>,
}

/// A panic on any of the node's threads raises `alarm`.
pub fn run(options: Options, caller: &Caller, alarm: &Alarm) -> Result<(), Error> {
    alarm.join();
    let Options { settings, is_dedicated, faulty_disk } = options;
    let config = settings.broker();
    let node = NodeId(config.node_id);
    settings.findings().iter().for_each(|finding| tracing::warn!("{finding}"));
    // The other nodes' settings decide, so these do not stop the start.
    let mut review = Review::default();
    review_certificates(&settings, &mut review);
    review.errors.iter().for_each(|line| tracing::error!("{line}"));
    review.warnings.iter().for_each(|line| tracing::warn!("{line}"));

    // Cores and ports come before the directories, so that a start which lacks one writes nothing.
    let cores = choose_cores(config.cores.as_deref()).map_err(Error::new)?;
    let client_ports = ClientPorts::bind(&settings)?;
    let QuorumLink { reach, port: controller_port } = QuorumLink::bind(&settings)?;
    let mut http =
        HttpPort::bind(config.http_listener.as_ref(), config.http_listener_is_set, is_dedicated)?;
    let mut data_dirs = DataDirs::open(&config.log_dirs, node).map_err(Error::new)?;

    // For requests that touch no log, the coordinators, accepting and HTTP.
    let control = runtimes::start("control")?;
    // For Raft, the controller, and this broker's heartbeats.
    let quorum = runtimes::start("quorum")?;
    let new_disk = || match &faulty_disk {
        Some(filesystem) => Disk::new(filesystem.clone(), &[], None),
        None => Disk::real(&cores),
    };
    let dirs = LogDirs::open(data_dirs.all(), new_disk, config.disk_reserve_bytes);
    let status = Arc::new(Status::new(Arc::new(Meters::new(cores.len())), dirs.clone()));
    let mut options = ShardOptions {
        cores,
        pin: is_dedicated || config.cores.is_some(),
        backend: config.io_backend,
        memory_bytes: config.memory_bytes,
    };
    let remote = settings.remote().map(|it| Access::start(it, &mut options)).transpose();
    let remote = remote.map_err(|cause| Error::during("start the remote threads", cause))?;
    let (access, remote_threads) = remote.unzip();

    let result = control.block_on(async {
        // From here the probes say how far the start has come.
        http.serve(&status, &settings)?;
        let home = dirs.disk_at(data_dirs.home()).clone();
        // If the disk cannot be measured, the write may still succeed.
        let make_room = Arc::new(move || {
            !matches!(home.make_room(), Err(tailrace_runtime::Error::DiskFull(_)))
        });
        let setup = data_dirs.store_setup(config);
        let cluster =
            quorum.spawn(Cluster::open(Setup { before_write: make_room, reach, ..setup }));
        let cluster = cluster.await.map_err(Error::new)?.map_err(Error::new)?;
        let watching = tokio::spawn(dirs.clone().watch());
        let mut controller = None;

        let life = async {
            // Peers must reach this node before any of them can join.
            let controller_address =
                controller_port.map(|port| port.serve(&cluster)).transpose()?;
            let Some(joined) = caller.unless_stopped(cluster.join()).await else { return Ok(()) };
            joined.map_err(Error::new)?;
            adopt_cluster(&cluster, node, &mut data_dirs)?;
            let controlling =
                run_controller(cluster.clone(), settings.clone(), status.elections.clone());
            controller = Some(quorum.spawn(controlling));
            data_dirs.record().map_err(Error::new)?;

            let joined = Joined {
                settings: &settings,
                directory_id: data_dirs.directory_id(),
                cluster: &cluster,
                status: &status,
                http: &http,
                caller,
                alarm,
            };
            match controller_address.filter(|_| !config.quorum.is_broker) {
                Some(address) => roles::controller(joined, address).await,
                None => {
                    let ended = roles::broker(joined, client_ports, &options, access).await;
                    // At any other level, such a release could not run here anyway.
                    if cluster.feature_level() == FeatureLevel::FIRST {
                        dirs.disallow_journals().await;
                    }
                    ended
                }
            }
        };
        let ended = unless_alarmed(alarm, life).await;

        status.draining();
        watching.abort();
        if alarm.reason().is_none() {
            if !config.replication.hands_over {
                cluster.announce_stop().await;
            }
            cluster.hand_over().await;
        }
        controller.iter().for_each(|task| task.abort());
        ended.and(cluster.shutdown().await.map_err(Error::new))
    });

    drop(remote_threads);
    drop((control, quorum));
    dirs.stop();
    alarm.reason().map_or(result, |why| Err(Error::new(format!("the broker failed: {why}"))))
}

/// Gives the directories the id of the cluster that the node has joined.
fn adopt_cluster(cluster: &Cluster, node: NodeId, data_dirs: &mut DataDirs) -> Result<(), Error> {
    let image = cluster.images().borrow().clone();
    if let Some(other) = image.brokers().find(|it| cluster.is_alone() && it.id != node) {
        return Err(Error::new(format!(
            "this node cannot run alone, since broker {} is registered in its cluster; \
             give it its controller listener",
            other.id
        )));
    }
    data_dirs.adopt(image.cluster_id()).map_err(Error::new)
}

/// After a panic nothing is trusted to close the logs, so `life` is dropped. The next start recovers them.
async fn unless_alarmed(
    alarm: &Alarm,
    life: impl Future<Output = Result<(), Error>>,
) -> Result<(), Error> {
    tokio::select! {
        biased;
        () = alarm.raised() => {
            tracing::error!("stopping, because {}", alarm.reason().unwrap_or_default());
            Ok(())
        }
        ended = AssertUnwindSafe(life).catch_unwind() => ended.unwrap_or(Ok(())),
    }
}
