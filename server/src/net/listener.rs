//! Accepts connections and runs their TLS handshakes, off the shards, and then gives each to the
//! shard that has fewest.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use rustls::ServerConnection;
use tailrace_config::{BrokerConfig, Listener};
use tailrace_metadata::Endpoint;
use tailrace_protocol::oauth::Validator;
use tailrace_protocol::tls::{Acceptor, Handshakes, linger};
use tailrace_runtime::{Alarm, LogLimit, Port, ShardHandle, Socket, host_name};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::addresses::AddressLimits;
use super::admission::Admission;
use super::connection::{self, Peer};
use super::link::Link;
use super::login::LoginError;
use super::seats::Seat;
use super::shared::Shared;
use super::unauthenticated::revoked;
use crate::api::{Node, ShardContext};
use crate::shard::Shard;

/// Accepted connections that may wait for one shard to take them.
const HANDOVER_CONNECTIONS: usize = 128;

/// How long connections get to answer what they have started, at shutdown.
const DRAIN_WITHIN: Duration = Duration::from_secs(5);

/// The pause after a failed accept, which is most often a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_secs(1);

/// A crowd of handshakes may take one thread for this many shards.
const SHARDS_PER_HANDSHAKE_THREAD: usize = 4;

/// A listener that has its port. Connections are refused until [`Bound::listen`], so that a client
/// tries another broker while this one recovers, and what waits for the port waits for the broker.
pub struct Bound {
    socket: Port,
    pub address: SocketAddr,
    /// What clients are told.
    pub advertised: Endpoint,
    tls: Option<Arc<Acceptor>>,
    has_sasl: bool,
    validator: Option<Arc<Validator>>,
}

/// Binds to the address that a listener's `host` stands for. An empty one is every interface. It blocks.
pub fn bind_host<T>(host: &str, bind: impl Fn(IpAddr) -> io::Result<T>) -> io::Result<T> {
    if host.is_empty() {
        return bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| bind(Ipv4Addr::UNSPECIFIED.into()));
    }
    // Like Java, prefer IPv4 for a name that has both.
    let found = (host, 0).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    bind(found.ok_or(io::ErrorKind::AddrNotAvailable)?.ip())
}

impl Bound {
    pub fn bind(
        listener: &Listener,
        tls: Option<Acceptor>,
        validator: Option<Arc<Validator>>,
        config: &BrokerConfig,
    ) -> io::Result<Bound> {
        let (send, receive) = (config.socket_send_buffer_bytes, config.socket_receive_buffer_bytes);
        let socket =
            bind_host(&listener.host, |ip| Port::bind((ip, listener.port).into(), send, receive))?;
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
            tls: tls.map(Arc::new),
            has_sasl: listener.sasl.is_some(),
            validator,
        })
    }

    pub fn listen(&self, config: &BrokerConfig) -> io::Result<()> {
        self.socket.listen(config.socket_listen_backlog)
    }
}

/// A connection's places in the broker's count and its address's, held until it closes.
type Seats = (Seat, Arc<()>);

struct Accepted {
    stream: TcpStream,
    session: Option<Box<ServerConnection>>,
    peer: Peer,
    seats: Seats,
}

/// The way to one shard.
struct Door {
    connections: mpsc::Sender<(Accepted, Arc<()>)>,
    /// Each of its connections holds a clone.
    load: Arc<()>,
}

/// What the listeners share.
struct Lobby {
    doors: Vec<Door>,
    handshakes: Handshakes,
    /// Apart, so that a flood of one kind does not hide the other.
    crowded: LogLimit,
    failed_handshakes: LogLimit,
}

/// Serves connections until `stop` finishes, and then until they have drained.
pub async fn serve(
    listeners: Vec<Bound>,
    addresses: AddressLimits,
    node: Arc<Node>,
    shards: &ShardHandle<Shard>,
    stop: impl Future<Output = ()>,
) {
    let (mut doors, mut hosts) = (Vec::new(), Vec::new());
    for shard in 0..shards.shard_count() {
        let ((connections, incoming), node) = (mpsc::channel(HANDOVER_CONNECTIONS), node.clone());
        doors.push(Door { connections, load: Arc::new(()) });
        hosts.push(shards.run(shard, move |shard| host(ShardContext::new(node, shard), incoming)));
    }
    let config = node.settings.broker();
    let threads = doors.len().div_ceil(SHARDS_PER_HANDSHAKE_THREAD);
    let lobby = Arc::new(Lobby {
        doors,
        handshakes: Handshakes::new(threads, config.handshake_timeout),
        crowded: super::refusal_log(),
        failed_handshakes: super::refusal_log(),
    });
    let (admission, mut catalogs) =
        (Admission::new(&node.settings, addresses), node.catalogs.clone());
    let accepting = async move {
        admission.update(&mut catalogs).await;
        let accept_all = join_all(listeners.into_iter().map(async |bound| {
            let address = bound.address;
            if let Err(error) = accept(bound, &lobby, &admission).await {
                Alarm::current().raise(format!("cannot accept connections on {address}: {error}"));
            }
            std::future::pending::<()>().await;
        }));
        tokio::select! {
            _ = accept_all => {}
            () = admission.follow(catalogs) => {}
            () = stop => {}
        }
        // The handshakes have been cancelled. Closing the doors starts the drain.
        drop(lobby);
    };
    tokio::join!(accepting, join_all(hosts));
}

async fn accept(bound: Bound, lobby: &Arc<Lobby>, admission: &Admission) -> io::Result<()> {
    let Admission { seats, addresses, unauthenticated, .. } = admission;
    let socket = tokio::net::TcpListener::from_std(bound.socket.into())?;
    let listener: Arc<str> = bound.advertised.listener.into();
    let mut tasks = JoinSet::new();
    if let Some(acceptor) = &bound.tls {
        tasks.spawn(acceptor.clone().follow_files());
    }
    if let Some(validator) = &bound.validator {
        tasks.spawn(validator.clone().follow_keys());
    }
    loop {
        let accepted = tokio::select! {
            accepted = socket.accept() => accepted,
            Some(_) = tasks.join_next() => continue,
        };
        let (stream, address) = match accepted {
            Ok((stream, from)) => (stream, SocketAddr::new(from.ip().to_canonical(), from.port())),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                tracing::warn!("cannot accept a connection on {}: {error}", bound.address);
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        let place = match addresses.borrow_mut().admit(address.ip()) {
            Ok(place) => place,
            Err(limit) => {
                lobby.crowded.warn(format_args!(
                    "refused a connection from {address}: max.connections.per.ip allows it {limit}"
                ));
                continue;
            }
        };
        let is_secure = bound.tls.is_some() || bound.has_sasl;
        let slot =
            is_secure.then(|| unauthenticated.borrow_mut().admit(address.ip(), Instant::now()));
        let slot = match slot.transpose() {
            Ok(slot) => slot,
            Err(limit) => {
                lobby.crowded.warn(format_args!(
                    "refused a connection from {address}: {limit} others have yet to authenticate; \
                     see tailrace.handshake.max.connections"
                ));
                continue;
            }
        };
        // At max.connections this one waits, and the rest stay in the kernel's backlog.
        let seat = seats.take().await;
        let validator = bound.validator.clone();
        let peer = Peer { address, listener: listener.clone(), principal: None, slot, validator };
        match bound.tls.clone() {
            Some(tls) => _ = tasks.spawn(lobby.clone().secure(tls, stream, peer, (seat, place))),
            None => lobby.hand_over(stream, None, peer, (seat, place)).await?,
        }
    }
}

impl Lobby {
    async fn secure(
        self: Arc<Self>,
        acceptor: Arc<Acceptor>,
        stream: tokio::net::TcpStream,
        mut peer: Peer,
        seats: Seats,
    ) {
        let address = peer.address;

        let outcome = tokio::select! {
            outcome = self.handshakes.run(&acceptor, &stream) => outcome,
            () = revoked(&mut peer.slot) => {
                let why = LoginError::Displaced;
                return self.crowded.warn(format_args!("closing the connection from {address}: {why}"));
            }
        };
        match outcome {
            Ok(established) => {
                let peer = Peer { principal: established.principal, ..peer };
                let session = Some(Box::new(established.session));
                if let Err(error) = self.hand_over(stream, session, peer, seats).await {
                    tracing::warn!("cannot serve the connection from {address}: {error}");
                }
            }
            Err(Some(why)) => {
                self.failed_handshakes.warn(format_args!(
                    "the TLS handshake with {address} on listener {} failed: {why}",
                    peer.listener
                ));
                tokio::select! {
                    () = linger(stream) => {}
                    () = revoked(&mut peer.slot) => {}
                }
            }
            Err(None) => {}
        }
    }

    /// Fails only if no shard can take it.
    async fn hand_over(
        &self,
        stream: tokio::net::TcpStream,
        session: Option<Box<ServerConnection>>,
        peer: Peer,
        seats: Seats,
    ) -> io::Result<()> {
        let accepted = match stream.into_std() {
            Ok(stream) => Accepted { stream, session, peer, seats },
            Err(error) => {
                tracing::warn!("cannot serve the connection from {}: {error}", peer.address);
                return Ok(());
            }
        };
        let stopped = || io::Error::other("a shard has stopped");
        let door = self.doors.iter().min_by_key(|door| Arc::strong_count(&door.load));
        let door = door.ok_or_else(stopped)?;
        door.connections.send((accepted, door.load.clone())).await.map_err(|_| stopped())
    }
}

/// Runs one shard's connections.
async fn host(context: ShardContext, mut incoming: mpsc::Receiver<(Accepted, Arc<()>)>) {
    let mut catalogs = context.node.catalogs.clone();
    let (shared, mut connections) = (Rc::new(Shared::new(context)), JoinSet::new());
    loop {
        let accepted = tokio::select! {
            accepted = incoming.recv() => accepted,
            Some(_) = connections.join_next() => continue,
            Ok(()) = catalogs.changed() => {
                shared.close_deleted_users();
                continue;
            }
        };
        let Some((Accepted { stream, session, peer, seats }, load)) = accepted else { break };
        let shared = shared.clone();
        connections.spawn_local(async move {
            match Socket::new(stream) {
                Ok(socket) => {
                    let link = Link::new(socket, session.map(|session| *session));
                    connection::serve(&shared, link, peer).await
                }
                Err(error) => {
                    tracing::warn!("cannot serve the connection from {}: {error}", peer.address)
                }
            }
            drop((seats, load));
        });
    }
    shared.drain();
    let _ = tokio::time::timeout(DRAIN_WITHIN, async {
        while connections.join_next().await.is_some() {}
    })
    .await;
    connections.shutdown().await;
}
