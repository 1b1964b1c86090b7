//! The life of a node that serves clients: it replays its journals, registers, recovers its logs, serves,
//! hands over, drains, and closes its logs and journals.

use std::sync::Arc;

use tailrace_metadata::{BrokerMeta, NodeId, Registration, random_id};
use tailrace_runtime::{ShardHandle, ShardOptions, Shards};
use tailrace_tiering::{Access, Archiver, Remote};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::Joined;
use crate::api::Node;
use crate::broker::acl_guard;
use crate::broker::caller::Started;
use crate::broker::client_ports::ClientPorts;
use crate::broker::error::Error;
use crate::broker::membership::Membership;
use crate::budget::Budget;
use crate::catalog::Catalog;
use crate::log_dirs::Journals;
use crate::net;
use crate::reconcile::{Reconciler, review_replicas};
use crate::repair::watch_replicas;
use crate::replication::Replication;
use crate::security::auth::create_first_users;
use crate::shard::Shard;
use crate::tiering::LedLogs;

/// `access` is `None` with no remote store.
pub async fn broker(
    joined: Joined<'_>,
    ports: ClientPorts,
    options: &ShardOptions,
    access: Option<Arc<Access>>,
) -> Result<(), Error> {
    let Joined { settings, cluster, status, http, caller, alarm, .. } = joined;
    let dirs = &status.dirs;
    acl_guard::check(settings, cluster)?;

    // Register.
    let incarnation = random_id();
    let replication = Replication::new(settings, incarnation, cluster);
    let replication = Arc::new(replication.map_err(Error::new)?);
    status.joined(cluster, replication.clone());
    // First, so that a broker which cannot replay its journals leaves the cluster as it was.
    let on_damage = Journals::on_damage(&cluster.images().borrow(), replication.node);
    let journal_bytes = settings.broker().journal_bytes;
    let replay = Journals::recover(dirs, journal_bytes, options.cores.len(), on_damage);
    let Some(journals) = caller.unless_stopped(replay).await else { return Ok(()) };
    let journals = journals.map_err(Error::new)?;
    let image = cluster.images().borrow().clone();
    dirs.note_run(&image, replication.node, incarnation).await;
    drop(image);
    let registration = registration(joined, &ports, incarnation).await;
    let register =
        Membership::register(cluster.clone(), settings.broker().replication, registration);
    let Some(membership) = caller.unless_stopped(register).await else { return Ok(()) };
    let membership = membership.map_err(|why| Error::new(format!("cannot register: {why}")))?;
    create_first_users(cluster, settings.first_users()).await.map_err(Error::new)?;

    // Recover.
    let remote = Arc::new(Remote::new(cluster.clone(), access));
    let shards = start_shards(joined, options, journals, replication.clone(), remote.clone())?;
    let handle = shards.handle();
    status.shards_started(handle).await;
    // Not before, so that a failed start says only why it failed.
    http.announce();
    let mut reconciler = Reconciler::start(
        settings.clone(),
        cluster.clone(),
        (replication.clone(), remote.clone()),
        handle.clone(),
        dirs.clone(),
    )
    .await;
    let node = Arc::new(Node::new(
        settings.clone(),
        cluster.clone(),
        reconciler.catalogs(),
        handle.clone(),
        replication.clone(),
        status.meters.clone(),
    ));
    let logs = LedLogs { shards: handle.clone(), catalogs: node.catalogs.clone() };
    let id = NodeId(settings.broker().node_id);
    let (mut tiering, lags) = Archiver::start(remote.clone(), logs, id);
    status.tiering(remote, lags);
    let forecasting = status.forecaster.clone().watch(handle.clone(), node.catalogs.clone());
    let forecasting = tokio::spawn(forecasting);
    let linking = tokio::spawn(node.links.clone().run());
    let started = joined.started(ports.by_name(), Some(handle.clone()))?;

    // Serve, and then hand over.
    let hand_over = async {
        status.draining();
        forecasting.abort();
        node.links.stop();
        let _ = linking.await;
        tiering.shutdown().await;
        membership.leave(node.catalogs.clone()).await;
        node.transactions.stop().await;
        node.groups.stop().await;
        node.share_partitions.stop();
        node.share_states.coordinator.stop().await;
    };
    let (drained, stop_following) = oneshot::channel::<()>();
    let serving = async {
        // The ports open before others are told to use them, and are served only once this broker
        // is among those that its own answers name.
        let ready = caller.unless_stopped(async {
            ports.listen(settings.broker())?;
            membership.ready(node.catalogs.clone()).await
        });
        let mut ended = ready.await;
        if let Some(Ok(())) = ended {
            // Clients are served all through the hand-over, and drained after it.
            let stop = async {
                let failure = in_service(joined, &node, handle, replication, started);
                ended = caller.unless_stopped(failure).await.map(Err);
                hand_over.await;
            };
            net::serve(ports.listeners, ports.addresses, node.clone(), handle, stop).await;
        } else {
            hand_over.await;
        }
        drop(drained);
        ended.unwrap_or(Ok(()))
    };
    let (ended, ()) = tokio::join!(serving, reconciler.follow(async { _ = stop_following.await }));

    // Close.
    let mut closed = reconciler.close_logs().await;
    status.shards_stopping();
    let is_sound = closed.is_ok() && alarm.reason().is_none();
    if is_sound && !cluster.is_alone() && dirs.iter().all(|dir| dir.is_online()) {
        closed = dirs.note_clean_stop(membership.epoch()).await.map_err(Into::into);
    }
    ended.and(closed.map_err(Error::new))
}

async fn registration(joined: Joined<'_>, ports: &ClientPorts, incarnation: Uuid) -> Registration {
    let config = joined.settings.broker();
    let is_alone = joined.cluster.is_alone();
    let (id, image) = (NodeId(config.node_id), joined.cluster.images().borrow().clone());
    Registration {
        broker: BrokerMeta { id, rack: config.rack.clone(), endpoints: ports.endpoints() },
        incarnation,
        directory: joined.directory_id,
        stopped_cleanly_in: if is_alone {
            None
        } else {
            joined.status.dirs.stopped_cleanly_in(&image, id).await
        },
        is_ready: is_alone,
    }
}

fn start_shards(
    joined: Joined<'_>,
    options: &ShardOptions,
    journals: Journals,
    replication: Arc<Replication>,
    remote: Arc<Remote>,
) -> Result<Shards<Shard>, Error> {
    let catalog = Catalog::new(joined.cluster.images().borrow().clone(), joined.settings.clone());
    let dirs = joined.status.dirs.clone();
    let has_peers = !joined.cluster.is_alone();
    let shards = Shards::start(options, move |parts| {
        let budget = Budget::new(parts.memory_bytes, has_peers);
        Shard::new(
            parts,
            budget,
            dirs.clone(),
            &journals,
            catalog.clone(),
            replication.clone(),
            remote.clone(),
        )
    });
    shards.map_err(Error::new)
}

/// Announces the broker, and reviews its replicas. It finishes only if the broker must not go on.
async fn in_service(
    joined: Joined<'_>,
    node: &Node,
    shards: &ShardHandle<Shard>,
    replication: Arc<Replication>,
    started: Started,
) -> Error {
    let Joined { settings, cluster, status, caller, .. } = joined;
    let serve = async {
        status.serving(node.groups.clone(), node.share_states.clone(), node.catalogs.clone());
        status.linking(node.links.clone());
        let id = settings.broker().node_id;
        let shard_count = shards.shard_count();
        for (_, address) in &started.listeners {
            tracing::info!("node {id} with {shard_count} shards is listening on {address}");
        }
        caller.started(started);
        let review = async {
            if !cluster.is_alone() {
                review_replicas(
                    replication,
                    cluster.clone(),
                    shards.clone(),
                    node.catalogs.clone(),
                )
                .await;
            }
        };
        tokio::join!(review, watch_replicas(cluster, shards, &status.dirs, node.catalogs.clone()));
        std::future::pending().await
    };
    let error = tokio::select! {
        error = acl_guard::watch(settings, cluster) => error,
        never = serve => never,
    };
    tracing::error!("stopping, because {error}");
    error
}
