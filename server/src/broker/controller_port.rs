//! The controller listener: takes its port, and bounds its connections. It runs on the quorum's runtime.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tailrace_config::{Listener, Settings};
use tailrace_metadata::NodeId;
use tailrace_protocol::client::Dialer;
use tailrace_quorum::{Cluster, Reach};
use tailrace_runtime::LogLimit;
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::error::Error;
use super::http_port::bind;
use super::peer_login::PeerLogin;

const MAX_CONNECTIONS: usize = 2048;
/// Connections in TLS or SASL. One more displaces the oldest.
const MAX_UNAUTHENTICATED: usize = 128;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// How this node reaches its peers, and how they reach it. One that is alone has neither.
#[derive(Default)]
pub struct QuorumLink {
    pub reach: Option<Reach>,
    pub port: Option<ControllerPort>,
}

pub struct ControllerPort {
    socket: std::net::TcpListener,
    address: SocketAddr,
    admission: Admission,
}

/// What the listener's connections share.
struct Admission {
    login: PeerLogin,
    handshake_timeout: Duration,
    complaints: LogLimit,
}

impl QuorumLink {
    /// It blocks.
    pub fn bind(settings: &Settings) -> Result<QuorumLink, Error> {
        let config = settings.broker();
        let (quorum, listener) = (&config.quorum, config.controller_listener.as_ref());
        let route =
            config.controller.as_ref().filter(|_| listener.is_some() || !quorum.can_run_alone);
        let Some(route) = route else { return Ok(QuorumLink::default()) };
        let both = || {
            let dialer = Dialer::for_listener(settings, &route.listener, &route.mechanism);
            let reach = Reach {
                voters: quorum.voters.iter().map(|(&id, at)| (NodeId(id), at.clone())).collect(),
                seeds: quorum.seeds.clone(),
                is_broker: quorum.is_broker,
                listener: route.listener.clone(),
                dialer: dialer.map_err(Error::new)?,
            };
            let port = listener.map(|it| ControllerPort::bind(it, settings)).transpose()?;
            Ok(QuorumLink { reach: Some(reach), port })
        };
        both().or_else(|error| {
            if !quorum.can_run_alone {
                return Err(error);
            }
            tracing::warn!("{error}; this node runs alone, and no other can join it");
            Ok(QuorumLink::default())
        })
    }
}

impl ControllerPort {
    fn bind(listener: &Listener, settings: &Settings) -> Result<ControllerPort, Error> {
        let Listener { host, port, .. } = listener;
        let admission = Admission {
            login: PeerLogin::new(listener, settings)?,
            handshake_timeout: settings.broker().handshake_timeout,
            complaints: LogLimit::default(),
        };
        let bound = bind(host, *port).and_then(|socket| {
            socket.set_nonblocking(true)?;
            Ok(ControllerPort { address: socket.local_addr()?, socket, admission })
        });
        bound.map_err(|cause| Error::during(format!("listen on {host}:{port}"), cause))
    }

    /// Serves until the quorum's runtime ends, at the address that it returns.
    pub fn serve(self, cluster: &Cluster) -> Result<SocketAddr, Error> {
        let _entered = cluster.runtime().enter();
        let socket = TcpListener::from_std(self.socket);
        let socket =
            socket.map_err(|cause| Error::during("serve the controller listener", cause))?;
        self.admission.login.follow_keys();
        tokio::spawn(accept(socket, Arc::new(self.admission), cluster.clone()));
        Ok(self.address)
    }
}

async fn accept(socket: TcpListener, admission: Arc<Admission>, cluster: Cluster) {
    let mut connections = JoinSet::new();
    let mut unauthenticated = Vec::<oneshot::Sender<()>>::new();
    loop {
        let (stream, from) = match socket.accept().await {
            Ok((stream, from)) => (stream, from.ip().to_canonical()),
            Err(error) => {
                let complaint = format!("the controller listener cannot accept: {error}");
                admission.complaints.warn(complaint);
                sleep(ACCEPT_PAUSE).await;
                continue;
            }
        };
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            admission.refuse(from, &format!("it has {MAX_CONNECTIONS} connections"));
            continue;
        }
        unauthenticated.retain(|place| !place.is_closed());
        if unauthenticated.len() >= MAX_UNAUTHENTICATED {
            unauthenticated.remove(0);
        }
        let (place, displaced) = oneshot::channel();
        unauthenticated.push(place);
        let (admission, cluster) = (admission.clone(), cluster.clone());
        connections.spawn(async move {
            let identified = timeout(admission.handshake_timeout, admission.login.identify(stream, &cluster));
            let peer = tokio::select! {
                peer = identified => peer.unwrap_or_else(|_| Err("it did not authenticate in time".into())),
                _ = displaced => Err("it had yet to authenticate, and others needed its place".into()),
            };
            match peer {
                Ok(peer) => admission.login.admit(peer, from, &cluster).await,
                Err(why) => admission.refuse(from, &why),
            }
        });
    }
}

impl Admission {
    fn refuse(&self, from: IpAddr, why: &str) {
        self.complaints.warn(format!("the controller listener refused {from}: {why}"));
    }
}
