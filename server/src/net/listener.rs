//! Accepts connections, off the shards, and gives each to the shard that has fewest.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tailrace_engine::internal::{ShardHandle, Socket, host_name, listen};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use super::connection::{self, Peer, Shared};
use super::link::Link;
use crate::api::{Node, ShardContext};
use crate::cluster::Endpoint;
use crate::config::{BrokerConfig, Listener};
use crate::partition::Partitions;

/// Accepted connections that may wait for one shard to take them.
const HANDOVER_CONNECTIONS: usize = 128;

/// How long connections get to answer what they have started, at shutdown.
const DRAIN_WITHIN: Duration = Duration::from_secs(5);

/// The pause after a failed accept, which is most often a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// A listener that has its port.
pub struct Bound {
    socket: TcpListener,
    pub address: SocketAddr,
    /// What clients are told.
    pub advertised: Endpoint,
}

impl Bound {
    pub fn bind(listener: &Listener, config: &BrokerConfig) -> io::Result<Bound> {
        let (send, receive) = (config.socket_send_buffer_bytes, config.socket_receive_buffer_bytes);
        let bind = |ip: IpAddr| {
            listen((ip, listener.port).into(), config.socket_listen_backlog, send, receive)
        };
        let socket = if listener.host.is_empty() {
            bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into()))?
        } else {
            // Like Java, prefer IPv4 for a name that has both.
            let found =
                (listener.host.as_str(), 0).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
            bind(found.ok_or(io::ErrorKind::AddrNotAvailable)?.ip())?
        };
        let address = socket.local_addr()?;
        let host = match &listener.advertised_host {
            Some(host) => host.clone(),
            None if address.ip().is_unspecified() => host_name()?,
            None => listener.host.clone(),
        };
        let port = listener.advertised_port.unwrap_or(address.port());
        Ok(Bound {
            socket,
            address,
            advertised: Endpoint { listener: listener.name.clone(), host, port },
        })
    }
}

struct Accepted {
    stream: TcpStream,
    peer: SocketAddr,
    listener: Arc<str>,
    /// Its places in the broker's count and its shard's, held until it closes.
    seats: (OwnedSemaphorePermit, Arc<()>),
}

/// The way to one shard.
struct Door {
    connections: mpsc::Sender<Accepted>,
    /// Each of its connections holds a clone.
    load: Arc<()>,
}

/// Serves connections until `stop` finishes, and then until they have drained.
pub async fn serve(
    listeners: Vec<Bound>,
    node: Arc<Node>,
    shards: &ShardHandle<Partitions>,
    stop: impl Future<Output = ()>,
) {
    let (mut doors, mut hosts) = (Vec::new(), Vec::new());
    for shard in 0..shards.shard_count() {
        let ((connections, incoming), node) = (mpsc::channel(HANDOVER_CONNECTIONS), node.clone());
        doors.push(Door { connections, load: Arc::new(()) });
        hosts.push(
            shards
                .run(shard, move |partitions| host(ShardContext::new(node, partitions), incoming)),
        );
    }
    let seats = Arc::new(Semaphore::new(
        node.settings.broker().max_connections.min(Semaphore::MAX_PERMITS),
    ));
    let accepting = async move {
        let accept_all = join_all(listeners.into_iter().map(async |bound| {
            let address = bound.address;
            if let Err(error) = accept(bound, &doors, &seats).await {
                tracing::error!("cannot accept connections on {address}: {error}");
            }
            std::future::pending::<()>().await;
        }));
        tokio::select! {
            _ = accept_all => {}
            () = stop => {}
        }
        // Closing the doors starts the drain.
        drop(doors);
    };
    tokio::join!(accepting, join_all(hosts));
}

async fn accept(bound: Bound, doors: &[Door], seats: &Arc<Semaphore>) -> io::Result<()> {
    let socket = tokio::net::TcpListener::from_std(bound.socket)?;
    let listener: Arc<str> = bound.advertised.listener.into();
    loop {
        let (stream, peer) =
            match socket.accept().await.and_then(|(it, peer)| Ok((it.into_std()?, peer))) {
                Ok(accepted) => accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    tracing::warn!("cannot accept a connection on {}: {error}", bound.address);
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
        // At max.connections this one waits, and the rest stay in the kernel's backlog.
        let seat = seats.clone().acquire_owned().await.map_err(io::Error::other)?;
        let Some(door) = doors.iter().min_by_key(|door| Arc::strong_count(&door.load)) else {
            return Ok(());
        };
        let accepted =
            Accepted { stream, peer, listener: listener.clone(), seats: (seat, door.load.clone()) };
        door.connections
            .send(accepted)
            .await
            .map_err(|_| io::Error::other("a shard has stopped"))?;
    }
}

/// Runs one shard's connections.
async fn host(context: ShardContext, mut incoming: mpsc::Receiver<Accepted>) {
    let (shared, mut connections) = (Rc::new(Shared::new(context)), JoinSet::new());
    loop {
        let accepted = tokio::select! {
            accepted = incoming.recv() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let (Some(Accepted { stream, peer, listener, seats }), shared) = (accepted, shared.clone())
        else {
            break;
        };
        connections.spawn_local(async move {
            match Socket::new(stream) {
                Ok(socket) => {
                    let peer = Peer { address: peer, listener, principal: None };
                    connection::serve(&shared, Link::new(socket, None), peer).await
                }
                Err(error) => tracing::warn!("cannot serve the connection from {peer}: {error}"),
            }
            drop(seats);
        });
    }
    shared.drain();
    let _ = tokio::time::timeout(DRAIN_WITHIN, async {
        while connections.join_next().await.is_some() {}
    })
    .await;
    connections.shutdown().await;
}
