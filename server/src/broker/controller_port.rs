//! The controller listener: takes each connection through TLS and SASL, and hands it to the quorum.
//!
//! All of it runs on the control runtime.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tailrace_config::{AuthorizerConfig, Listener, SaslConfig, Settings};
use tailrace_metadata::{CredentialChange, Credentials, Hidden, NodeId, Operation};
use tailrace_protocol::client::Dialer;
use tailrace_protocol::tls::Acceptor;
use tailrace_quorum::{Cluster, Duplex, Reach};
use tailrace_runtime::LogLimit;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::error::Error;
use super::http_port::bind;
use crate::api::{Piece, SaslExchange};
use crate::security::acl::{Authorizer, Resource};
use crate::security::auth::{ScramUser, Session, first_credentials};

const MAX_CONNECTIONS: usize = 2048;
/// Connections in TLS or SASL. One more displaces the oldest.
const MAX_STRANGERS: usize = 128;
const MAX_LOGIN_FRAMES: usize = 8;
const MAX_LOGIN_FRAME_BYTES: usize = 16 << 10;
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

pub struct ControllerPort {
    socket: std::net::TcpListener,
    pub address: SocketAddr,
    gate: Gate,
}

struct Gate {
    tls: Option<Arc<Acceptor>>,
    sasl: Option<SaslConfig>,
    /// They count whatever the metadata says, since that is out of reach until there is a quorum.
    first_users: Vec<CredentialChange>,
    decoy_key: Hidden,
    authorizer: Option<Arc<Authorizer>>,
    handshake_timeout: Duration,
    complaints: LogLimit,
}

struct Peer {
    stream: Box<dyn Duplex>,
    user: Arc<str>,
    /// When its SASL session ends.
    until: Option<Instant>,
    /// Its credential, if that is in the metadata and so can be deleted.
    stored: Option<ScramUser>,
}

/// How this node reaches its peers, and how they reach it. One that is alone has neither.
pub fn connect(settings: &Settings) -> Result<(Option<Reach>, Option<ControllerPort>), Error> {
    let config = settings.broker();
    let (quorum, listener) = (&config.quorum, config.controller_listener.as_ref());
    let route = config.controller.as_ref().filter(|_| listener.is_some() || !quorum.can_run_alone);
    let Some(route) = route else { return Ok((None, None)) };
    let both = || {
        let dialer = Dialer::for_listener(settings, &route.listener, &route.mechanism);
        let reach = Reach {
            voters: quorum.voters.iter().map(|(&id, at)| (NodeId(id), at.clone())).collect(),
            seeds: quorum.seeds.clone(),
            is_broker: quorum.is_broker,
            listener: route.listener.clone(),
            dialer: dialer.map_err(Error::new)?,
        };
        Ok((Some(reach), listener.map(|it| ControllerPort::bind(it, settings)).transpose()?))
    };
    both().or_else(|error| {
        if !quorum.can_run_alone {
            return Err(error);
        }
        tracing::warn!("{error}; this node runs alone, and no other can join it");
        Ok((None, None))
    })
}

impl ControllerPort {
    fn bind(listener: &Listener, settings: &Settings) -> Result<ControllerPort, Error> {
        let Listener { name, host, port, tls, sasl, .. } = listener;
        let tls = tls.as_ref().map(|tls| Acceptor::load(name, tls).map(Arc::new));
        let first_users = sasl.as_ref().map(|_| settings.first_users()).unwrap_or_default();
        let gate = Gate {
            tls: tls.transpose().map_err(Error::new)?,
            sasl: sasl.clone(),
            first_users: first_credentials(&first_users).map_err(Error::new)?,
            decoy_key: Hidden(Uuid::new_v4().into_bytes().into()),
            // Until there is a quorum the ACLs may be missing, and everything would look uncovered.
            authorizer: settings.authorizer().map(|it| {
                Arc::new(Authorizer::new(AuthorizerConfig { allows_uncovered: false, ..it }))
            }),
            handshake_timeout: settings.broker().handshake_timeout,
            complaints: LogLimit::default(),
        };
        let bound = bind(host, *port).and_then(|socket| {
            socket.set_nonblocking(true)?;
            Ok(ControllerPort { address: socket.local_addr()?, socket, gate })
        });
        bound.map_err(|cause| Error::during(format!("listen on {host}:{port}"), cause))
    }

    /// Serves until the current runtime ends.
    pub fn serve(self, cluster: Cluster) -> Result<(), Error> {
        let socket = TcpListener::from_std(self.socket);
        let socket =
            socket.map_err(|cause| Error::during("serve the controller listener", cause))?;
        if let Some(acceptor) = self.gate.tls.clone() {
            tokio::spawn(acceptor.follow_files());
        }
        tokio::spawn(accept(socket, Arc::new(self.gate), cluster));
        Ok(())
    }
}

async fn accept(socket: TcpListener, gate: Arc<Gate>, cluster: Cluster) {
    let (mut connections, mut strangers) = (JoinSet::new(), Vec::<oneshot::Sender<()>>::new());
    loop {
        let (stream, from) = match socket.accept().await {
            Ok((stream, from)) => (stream, from.ip().to_canonical()),
            Err(error) => {
                gate.complaints.warn(format!("the controller listener cannot accept: {error}"));
                sleep(ACCEPT_BACKOFF).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            gate.refuse(from, &format!("it has {MAX_CONNECTIONS} connections"));
            continue;
        }
        strangers.retain(|place| !place.is_closed());
        if strangers.len() >= MAX_STRANGERS {
            strangers.remove(0);
        }
        let (place, displaced) = oneshot::channel();
        strangers.push(place);
        let (gate, cluster) = (gate.clone(), cluster.clone());
        connections.spawn(async move {
            let identified = timeout(gate.handshake_timeout, gate.identify(stream, &cluster));
            let peer = tokio::select! {
                peer = identified => peer.unwrap_or_else(|_| Err("it did not authenticate in time".into())),
                _ = displaced => Err("it had yet to authenticate, and others needed its place".into()),
            };
            match peer {
                Ok(peer) => gate.admit(peer, from, &cluster).await,
                Err(why) => gate.refuse(from, &why),
            }
        });
    }
}

impl Gate {
    fn refuse(&self, from: IpAddr, why: &str) {
        self.complaints.warn(format!("the controller listener refused {from}: {why}"));
    }

    async fn identify(&self, socket: TcpStream, cluster: &Cluster) -> Result<Peer, String> {
        socket.set_nodelay(true).map_err(|error| error.to_string())?;
        let (stream, user): (Box<dyn Duplex>, _) = match &self.tls {
            None => (Box::new(socket), None),
            Some(acceptor) => {
                let (stream, user) = acceptor.accept(socket).await?;
                (Box::new(stream), user)
            }
        };
        let mut peer = Peer {
            stream,
            user: user.unwrap_or_else(|| "ANONYMOUS".into()),
            until: None,
            stored: None,
        };
        if let Some(config) = &self.sasl {
            self.log_in(&mut peer, config, cluster).await?;
        }
        Ok(peer)
    }

    async fn log_in(
        &self,
        peer: &mut Peer,
        config: &SaslConfig,
        cluster: &Cluster,
    ) -> Result<(), String> {
        let credentials =
            cluster.images().borrow().credentials().with(&self.first_users, &self.decoy_key);
        let (mut session, mut exchange) = (Session::new(config), SaslExchange::default());
        let left = |_: io::Error| "it left before it had authenticated".to_owned();
        for _ in 0..MAX_LOGIN_FRAMES {
            let size = peer.stream.read_u32().await.map_err(left)? as usize;
            if size > MAX_LOGIN_FRAME_BYTES {
                return Err("it did not begin with SASL, which this listener needs".into());
            }
            let mut frame = vec![0; size];
            peer.stream.read_exact(&mut frame).await.map_err(left)?;
            let answered = exchange.answer(&mut session, &credentials, frame.into());
            let (out, failure) = answered.map_err(|hangup| hangup.to_string())?;
            if failure.is_some() {
                sleep(config.failure_delay).await;
            }
            for piece in out.into_pieces() {
                if let Piece::Bytes(bytes) = piece {
                    peer.stream.write_all(&bytes).await.map_err(left)?;
                }
            }
            peer.stream.flush().await.map_err(left)?;
            if let Some(failure) = failure {
                return Err(failure.to_string());
            }
            if let Some(user) = session.principal() {
                (peer.user, peer.until) = (user.clone(), session.ends_at());
                let first = Credentials::default().with(&self.first_users, &self.decoy_key);
                peer.stored = session.scram_user().filter(|it| !it.exists_in(&first));
                return Ok(());
            }
        }
        Err(format!("it sent {MAX_LOGIN_FRAMES} requests without authenticating"))
    }

    async fn admit(
        &self,
        Peer { stream, user, until, stored }: Peer,
        from: IpAddr,
        cluster: &Cluster,
    ) {
        let (authorizer, metadata) = (self.authorizer.clone(), cluster.clone());
        let permit = move || {
            if until.is_some_and(|it| Instant::now() >= it) {
                return Err("its SASL session has ended".to_owned());
            }
            let image = metadata.images().borrow().clone();
            if stored.as_ref().is_some_and(|it| !it.exists_in(image.credentials())) {
                return Err("its user has been deleted".to_owned());
            }
            let access = authorizer.as_ref().map(|it| it.access(&image, &user, from));
            match access.is_none_or(|it| it.allows(Operation::ClusterAction, Resource::CLUSTER)) {
                true => Ok(()),
                false => {
                    Err(format!("User:{user:.100} lacks ClusterAction; add it to super.users"))
                }
            }
        };
        cluster.serve_peer(stream, from, &permit).await;
    }
}
