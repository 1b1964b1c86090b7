//! A broker's life, on its main thread: the order in which its parts start and stop.

use std::net::SocketAddr;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, mpsc};

use futures_util::FutureExt;
use tailrace_config::{Listener, Settings};
use tailrace_metadata::{BrokerMeta, NodeId, Registration, random_id};
use tailrace_protocol::tls::Acceptor;
use tailrace_quorum::DataDirs;
use tailrace_quorum::{Cluster, Setup, run_controller};
use tailrace_runtime::{Alarm, Disk, FaultyDisk, ShardHandle, ShardOptions, Shards, choose_cores};
use tailrace_tiering::{Access, Archiver, Remote};
use tokio::sync::oneshot;

use super::error::Error;
use super::http_port::HttpPort;
use super::membership::Membership;
use super::runtimes::Runtimes;
use super::{acl_guard, controller_port};
use crate::api::Node;
use crate::budget::Budget;
use crate::catalog::Catalog;
use crate::log_dirs::LogDirs;
use crate::net::{self, Addresses, Bound};
use crate::observe::Meters;
use crate::observe::Status;
use crate::reconcile::{Reconciler, review_replicas};
use crate::replication::Replication;
use crate::security::auth::create_first_users;
use crate::shard::Shard;
use crate::tiering::LedLogs;

pub struct Options {
    pub settings: Arc<Settings>,
    pub is_dedicated: bool,
    pub faulty_disk: Option<FaultyDisk>,
}

pub struct Launch {
    pub settings: Arc<Settings>,
    pub pin: bool,
    /// Whether it has the process to itself.
    pub is_dedicated: bool,
    /// Stands in for the disks of the partitions, in tests.
    pub faulty_disk: Option<FaultyDisk>,
    /// Raised by a panic on any of its threads.
    pub alarm: Alarm,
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
    pub shards: Option<ShardHandle<Shard>>,
    /// The control runtime, and the quorum's.
    #[cfg(test)]
    pub runtimes: [tokio::runtime::Handle; 2],
}

impl Launch {
    pub fn run(mut self) -> Result<(), Error> {
        let (settings, alarm) = (self.settings.clone(), self.alarm.clone());
        alarm.join();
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

        let Runtimes { control, quorum } = Runtimes::start()?;
        let new_disk =
            || self.faulty_disk.as_ref().map_or_else(|| Disk::real(&cores), FaultyDisk::threaded);
        let dirs = LogDirs::open(data_dirs.all(), new_disk, config.disk_reserve_bytes);
        let status = Arc::new(Status::new(Arc::new(Meters::new(cores.len())), dirs.clone()));
        let mut options = ShardOptions {
            cores,
            pin: self.pin,
            backend: config.io_backend,
            memory_bytes: config.memory_bytes,
        };
        let remote = settings.remote().map(|it| Access::start(it, &mut options)).transpose();
        let remote = remote.map_err(|cause| Error::during("start the remote threads", cause))?;
        let (access, remote_threads) = remote.unzip();
        let result = control.block_on(async {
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
            let served = async {
                let controller_address = controller_port.as_ref().map(|it| it.address);
                if let Some(port) = controller_port {
                    let _entered = quorum.enter();
                    port.serve(cluster.clone())?;
                }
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
                controller = Some(quorum.spawn(controlling));
                if let Some(address) = controller_address.filter(|_| !config.quorum.is_broker) {
                    return self.vote(address, &http, &mut data_dirs, &cluster, &status).await;
                }
                let sockets = (listeners, addresses);
                self.serve(sockets, &http, &mut data_dirs, &cluster, (&options, access), &status)
                    .await
            };
            // After a panic nothing is trusted to close the logs. The next start recovers them.
            let served = tokio::select! {
                biased;
                () = alarm.raised() => {
                    tracing::error!("stopping, because {}", alarm.reason().unwrap_or_default());
                    Ok(())
                }
                served = AssertUnwindSafe(served).catch_unwind() => served.unwrap_or(Ok(())),
            };
            status.draining();
            watching.abort();
            if alarm.reason().is_none() {
                cluster.hand_over().await;
            }
            controller.iter().for_each(|it| it.abort());
            served.and(cluster.shutdown().await.map_err(Error::new))
        });
        drop(remote_threads);
        drop((control, quorum));
        dirs.stop();
        alarm.reason().map_or(result, |why| Err(Error::new(format!("the broker failed: {why}"))))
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
        // A listener that knows nobody by name is open with an authorizer too.
        let knows_peers =
            config.controller_listener.iter().any(|it| it.tls.is_some() || it.sasl.is_some());
        if knows_peers {
            acl_guard::check(&self.settings, cluster)?;
        }
        http.announce();
        status.voting(cluster);
        tracing::info!("controller {} is listening on {address}", config.node_id);
        let listeners = config.controller_listener.iter().map(|it| (it.name.clone(), address));
        let (listeners, http_address) = (listeners.collect(), http.address());
        let _ = self.report.send(Started {
            address,
            listeners,
            http_address,
            shards: None,
            #[cfg(test)]
            runtimes: [tokio::runtime::Handle::current(), cluster.runtime().clone()],
        });
        let mut images = cluster.images();
        let ended = tokio::select! {
            _ = self.stopped => Ok(()),
            error = acl_guard::watch(&self.settings, cluster), if knows_peers => Err(error),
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
        acl_guard::check(&self.settings, cluster)?;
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
        let shards = Shards::start(options, move |parts| {
            let (dirs, catalog, replication, remote) = for_shards.clone();
            let budget = Budget::new(parts.memory_bytes, !is_alone);
            Shard::new(parts, budget, dirs, catalog, replication, remote)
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

        let logs = LedLogs { shards: handle.clone(), catalogs: node.catalogs.clone() };
        let (mut tiering, lags) = Archiver::start(remote.clone(), logs, NodeId(config.node_id));
        status.tiering(remote, lags);
        let forecasting = status.forecaster.clone().watch(handle.clone(), node.catalogs.clone());
        let forecasting = tokio::spawn(forecasting);
        let address = listeners.first().ok_or_else(|| Error::new("there is no listener"))?.address;
        let started = Started {
            address,
            listeners: listeners
                .iter()
                .map(|it| (it.advertised.listener.clone(), it.address))
                .collect(),
            http_address: http.address(),
            shards: Some(handle.clone()),
            #[cfg(test)]
            runtimes: [node.control.clone(), cluster.runtime().clone()],
        };
        let announce = async {
            status.serving(node.groups.clone(), node.catalogs.clone());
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
        let mut ended = Ok(());
        let serving = async {
            // The ports open before others are told to use them, and are served only once this broker
            // is among those that its own answers name.
            let get_ready = async {
                listeners.iter().try_for_each(|bound| {
                    let during = |it| Error::during(format!("listen on {}", bound.address), it);
                    bound.listen(config).map_err(during)
                })?;
                membership.ready(node.catalogs.clone()).await
            };
            let is_ready = tokio::select! {
                ready = get_ready => ready.map_err(|error| ended = Err(error)).is_ok(),
                _ = &mut self.stopped => false,
            };
            let stop = async {
                if is_ready {
                    tokio::select! {
                        _ = self.stopped => {}
                        error = acl_guard::watch(&self.settings, cluster) => {
                            tracing::error!("stopping, because {error}");
                            ended = Err(error);
                        }
                        never = announce => never,
                    }
                }
                status.draining();
                forecasting.abort();
                tiering.shutdown().await;
                membership.leave(node.catalogs.clone()).await;
                node.transactions.stop().await;
                node.groups.stop().await;
            };
            match is_ready {
                true => net::serve(listeners, addresses, node.clone(), handle, stop).await,
                false => stop.await,
            }
            drop(drained);
        };
        tokio::join!(serving, reconciler.follow(async { _ = stop_following.await }));
        let mut closed = reconciler.close_logs().await;
        status.shards_stopping();
        let is_sound = closed.is_ok() && self.alarm.reason().is_none();
        if is_sound && !is_alone && dirs.iter().all(|dir| dir.is_online()) {
            closed = dirs.note_clean_stop(membership.epoch()).await.map_err(Into::into);
        }
        ended.and(closed.map_err(Error::new))
    }
}
