//! A broker's life, on its main thread: the order in which its parts start and stop.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};

use tailrace_engine::internal::{
    Disk, FaultyDisk, ShardHandle, ShardOptions, Shards, choose_cores,
};
use tokio::sync::oneshot;

use super::controller_port;
use super::error::Error;
use super::http_port::HttpPort;
use super::membership::Membership;
use crate::api::Node;
use crate::auth::create_first_users;
use crate::cluster::{BrokerMeta, Cluster, NodeId, Registration, Setup, random_id, run_controller};
use crate::config::{Listener, Settings};
use crate::data_dir::DataDirs;
use crate::net::{self, Addresses, Bound};
use crate::observe::Meters;
use crate::partition::{Catalog, LogDirs, Partitions, Reconciler, Replication, review_replicas};
use crate::remote::{Access, Remote};
use crate::status::Status;
use crate::tier::Keeper;
use crate::tls::Acceptor;

/// With two, Raft does not wait behind a large response being encoded.
const CONTROL_THREADS: usize = 2;

pub struct Launch {
    pub settings: Arc<Settings>,
    pub pin: bool,
    /// Whether it has the process to itself.
    pub is_dedicated: bool,
    /// Stands in for the disks of the partitions, in tests.
    pub faulty_disk: Option<FaultyDisk>,
    pub report: mpsc::Sender<Started>,
    /// The broker stops when its sender is dropped.
    pub stopped: oneshot::Receiver<()>,
}

pub struct Started {
    pub address: SocketAddr,
    /// Each listener, by name.
    pub listeners: Vec<(String, SocketAddr)>,
    pub http_address: Option<SocketAddr>,
    /// `None` on a node that is only a controller.
    pub shards: Option<ShardHandle<Partitions>>,
}

impl Launch {
    pub fn run(mut self) -> Result<(), Error> {
        let settings = self.settings.clone();
        let config = settings.broker();
        settings.findings().iter().for_each(|finding| tracing::warn!("{finding}"));
        let cores = choose_cores(config.cores.as_deref()).map_err(Error::new)?;
        let bind = |it: &Listener| {
            let tls = it.tls.as_ref().map(|tls| Acceptor::load(&it.name, tls));
            Bound::bind(it, tls.transpose().map_err(Error::new)?, config)
                .map_err(|cause| Error::during(format!("listen on {}:{}", it.host, it.port), cause))
        };
        let listeners: Vec<Bound> = config.listeners.iter().map(bind).collect::<Result<_, _>>()?;
        let addresses = Addresses::resolve(config)
            .map_err(|cause| Error::during("look up max.connections.per.ip.overrides", cause))?;
        let (reach, controller_port) = controller_port::connect(&settings)?;
        let mut http = HttpPort::bind(
            config.http_listener.as_ref(),
            config.http_listener_is_set,
            self.is_dedicated,
        )?;
        let node = NodeId(config.node_id);
        let mut data_dirs = DataDirs::open(&config.log_dirs, node).map_err(Error::new)?;

        let mut control = tokio::runtime::Builder::new_multi_thread();
        let control =
            control.worker_threads(CONTROL_THREADS).thread_name("control").enable_all().build();
        let control = control.map_err(|cause| Error::during("start the control threads", cause))?;
        let new_disk =
            || self.faulty_disk.as_ref().map_or_else(|| Disk::real(&cores), FaultyDisk::threaded);
        let dirs = LogDirs::open(data_dirs.all(), new_disk, config.disk_reserve_bytes);
        let status = Arc::new(Status::new(Arc::new(Meters::new(cores.len())), dirs.clone()));
        let mut options = ShardOptions {
            cores,
            pin: self.pin,
            backend: config.io_backend,
            memory_bytes: config.memory_bytes,
            replicates: false,
        };
        let remote = settings.remote().map(|it| Access::start(it, &mut options)).transpose();
        let remote = remote.map_err(|cause| Error::during("start the remote threads", cause))?;
        let (access, remote_threads) = remote.unzip();
        let result = control.block_on(async {
            http.serve(&status, &settings)?;
            let home = dirs.disk_at(data_dirs.home()).clone();
            // If the disk cannot be measured, the write may still succeed.
            let make_room = Arc::new(move || {
                !matches!(home.make_room(), Err(tailrace_engine::Error::DiskFull(_)))
            });
            let cluster = Cluster::open(Setup {
                dir: data_dirs.store_dir(),
                node,
                directory_id: data_dirs.directory_id(),
                cluster_id: data_dirs.cluster_id().to_owned(),
                is_cluster_id_final: data_dirs.is_cluster_id_final(),
                before_write: make_room,
                reach,
                fetch_timeout: config.quorum.fetch_timeout,
                join_timeout: config.quorum.join_timeout,
            });
            let cluster = cluster.await.map_err(Error::new)?;
            let watching = tokio::spawn(dirs.clone().watch());
            let mut controller = None;
            let served = async {
                let controller_address = controller_port.as_ref().map(|it| it.address);
                controller_port.map(|port| port.serve(cluster.clone())).transpose()?;
                tokio::select! {
                    joined = cluster.join() => joined.map_err(Error::new)?,
                    _ = &mut self.stopped => return Ok(()),
                }
                let image = cluster.images().borrow().clone();
                if let Some(other) = image.brokers().find(|it| cluster.is_alone() && it.id != node)
                {
                    return Err(Error::new(format!(
                        "this node cannot run alone, since broker {} is registered in its cluster; \
                         give it its controller listener",
                        other.id
                    )));
                }
                data_dirs.adopt(image.cluster_id()).map_err(Error::new)?;
                let controlling =
                    run_controller(cluster.clone(), settings.clone(), status.elections.clone());
                controller = Some(tokio::spawn(controlling));
                if let Some(address) = controller_address.filter(|_| !config.quorum.is_broker) {
                    return self.vote(address, &http, &mut data_dirs, &cluster, &status).await;
                }
                let sockets = (listeners, addresses);
                self.serve(sockets, &http, &mut data_dirs, &cluster, (&options, access), &status)
                    .await
            };
            let served = served.await;
            watching.abort();
            cluster.hand_over().await;
            controller.iter().for_each(|it| it.abort());
            served.and(cluster.shutdown().await.map_err(Error::new))
        });
        drop(remote_threads);
        drop(control);
        dirs.stop();
        result
    }

    /// The life of a node that is only a controller.
    async fn vote(
        self,
        address: SocketAddr,
        http: &HttpPort,
        data_dirs: &mut DataDirs,
        cluster: &Cluster,
        status: &Status,
    ) -> Result<(), Error> {
        let config = self.settings.broker();
        data_dirs.record().map_err(Error::new)?;
        http.announce();
        status.voting(cluster);
        tracing::info!("controller {} is listening on {address}", config.node_id);
        let listeners = config.controller_listener.iter().map(|it| (it.name.clone(), address));
        let (listeners, http_address) = (listeners.collect(), http.address());
        let _ = self.report.send(Started { address, listeners, http_address, shards: None });
        let mut images = cluster.images();
        let ended = tokio::select! {
            _ = self.stopped => Ok(()),
            _ = images.wait_for(|_| false) => Err(Error::new("the metadata store has failed")),
        };
        status.draining();
        ended
    }

    async fn serve(
        mut self,
        (listeners, addresses): (Vec<Bound>, Addresses),
        http: &HttpPort,
        data_dirs: &mut DataDirs,
        cluster: &Cluster,
        (options, access): (&ShardOptions, Option<Arc<Access>>),
        status: &Status,
    ) -> Result<(), Error> {
        let (config, dirs) = (self.settings.broker(), &status.dirs);
        data_dirs.record().map_err(Error::new)?;
        let endpoints = listeners.iter().map(|bound| bound.advertised.clone()).collect();
        let broker =
            BrokerMeta { id: NodeId(config.node_id), rack: config.rack.clone(), endpoints };
        let (incarnation, is_alone) = (random_id(), cluster.is_alone());
        let replication = Replication::new(&self.settings, incarnation, cluster);
        let replication = Arc::new(replication.map_err(Error::new)?);
        status.joined(cluster, replication.clone());
        let registration = Registration {
            broker,
            incarnation,
            directory: data_dirs.directory_id(),
            stopped_cleanly_in: if is_alone { None } else { dirs.stopped_cleanly_in().await },
            is_ready: is_alone,
        };
        let membership = tokio::select! {
            joined = Membership::register(cluster.clone(), config.replication, registration) => joined,
            _ = &mut self.stopped => return Ok(()),
        };
        let membership = membership.map_err(|it| Error::new(format!("cannot register: {it}")))?;
        create_first_users(cluster, self.settings.first_users()).await.map_err(Error::new)?;

        let catalog = Catalog::new(cluster.images().borrow().clone(), self.settings.clone());
        let remote = Arc::new(Remote::new(cluster.clone(), access));
        let for_shards = (dirs.clone(), catalog, replication.clone(), remote.clone());
        let options = &ShardOptions { replicates: !is_alone, ..options.clone() };
        let shards = Shards::start(options, move |parts| {
            let (dirs, catalog, replication, remote) = for_shards.clone();
            Partitions::new(parts, dirs, catalog, replication, remote)
        });
        let shards = shards.map_err(Error::new)?;
        let handle = shards.handle();
        status.shards_started(handle).await;
        // Not before, so that a failed start says only why it failed.
        http.announce();
        let mut reconciler = Reconciler::start(
            self.settings.clone(),
            cluster.clone(),
            (replication.clone(), remote.clone()),
            handle.clone(),
            dirs.clone(),
        )
        .await;
        let node = Arc::new(Node::new(
            self.settings.clone(),
            cluster.clone(),
            reconciler.catalogs(),
            handle.clone(),
            replication.clone(),
            status.meters.clone(),
        ));

        let (mut tiering, lags) =
            Keeper::start(remote.clone(), handle.clone(), node.catalogs.clone());
        status.tiering(remote, lags);
        let forecasting = status.forecaster.clone().watch(handle.clone(), node.catalogs.clone());
        let forecasting = tokio::spawn(forecasting);
        status.serving(node.groups.clone(), node.catalogs.clone());
        let address = listeners.first().ok_or_else(|| Error::new("there is no listener"))?.address;
        let started = Started {
            address,
            listeners: listeners
                .iter()
                .map(|it| (it.advertised.listener.clone(), it.address))
                .collect(),
            http_address: http.address(),
            shards: Some(handle.clone()),
        };
        let announce = async {
            membership.ready(node.catalogs.clone()).await;
            for (_, address) in &started.listeners {
                let (id, shards) = (config.node_id, options.cores.len());
                tracing::info!("node {id} with {shards} shards is listening on {address}");
            }
            let _ = self.report.send(started);
            if !is_alone {
                let catalogs = node.catalogs.clone();
                review_replicas(replication, cluster.clone(), handle.clone(), catalogs).await;
            }
            std::future::pending().await
        };

        let (drained, stop_following) = oneshot::channel::<()>();
        let serving = async {
            let stop = async {
                tokio::select! {
                    _ = self.stopped => {}
                    never = announce => never,
                }
                status.draining();
                forecasting.abort();
                tiering.shutdown().await;
                membership.leave(node.catalogs.clone()).await;
                node.transactions.stop().await;
                node.groups.stop().await;
            };
            net::serve(listeners, addresses, node.clone(), handle, stop).await;
            drop(drained);
        };
        tokio::join!(serving, reconciler.follow(async { _ = stop_following.await }));
        let mut closed = reconciler.close_logs().await;
        status.shards_stopping();
        if closed.is_ok() && !is_alone && dirs.iter().all(|dir| dir.is_online()) {
            closed = dirs.note_clean_stop(membership.epoch()).await;
        }
        closed.map_err(Error::new)
    }
}
