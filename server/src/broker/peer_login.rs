//! Who may use the controller listener: TLS and SASL at first, and the right to `ClusterAction` for as
//! long as the connection lasts.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use tailrace_config::{AuthorizerConfig, Listener, SaslConfig, Settings};
use tailrace_metadata::{CredentialChange, Credentials, Hidden, NodeId, Operation};
use tailrace_protocol::oauth::Validator;
use tailrace_protocol::tls::Acceptor;
use tailrace_quorum::{Cluster, Duplex};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;
use uuid::Uuid;

use super::error::Error;
use crate::api::{Piece, SaslExchange};
use crate::security::acl::{Authorizer, Resource};
use crate::security::auth::{ScramUser, Session, first_credentials};

const MAX_LOGIN_FRAMES: usize = 8;
const MAX_LOGIN_FRAME_BYTES: usize = 16 << 10;

pub struct PeerLogin {
    node: NodeId,
    tls: Option<Arc<Acceptor>>,
    sasl: Option<SaslConfig>,
    validator: Option<Arc<Validator>>,
    /// They count whatever the metadata says, since that is out of reach until there is a quorum.
    first_users: Vec<CredentialChange>,
    decoy_key: Hidden,
    authorizer: Option<Arc<Authorizer>>,
}

pub struct Peer {
    stream: Box<dyn Duplex>,
    user: Arc<str>,
    /// When its SASL session ends.
    until: Option<Instant>,
    /// Its credential, if that is in the metadata and so can be deleted.
    stored: Option<ScramUser>,
}

impl PeerLogin {
    /// It blocks.
    pub fn new(listener: &Listener, settings: &Settings) -> Result<PeerLogin, Error> {
        let Listener { name, tls, sasl, .. } = listener;
        let tls = tls.as_ref().map(|tls| Acceptor::load(name, tls).map(Arc::new));
        let first_users = sasl.as_ref().map(|_| settings.first_users()).unwrap_or_default();
        Ok(PeerLogin {
            node: NodeId(settings.broker().node_id),
            tls: tls.transpose().map_err(Error::new)?,
            sasl: sasl.clone(),
            validator: Validator::of(listener).map_err(Error::new)?,
            first_users: first_credentials(&first_users).map_err(Error::new)?,
            decoy_key: Hidden(Uuid::new_v4().into_bytes().into()),
            // Until there is a quorum the ACLs may be missing, and everything would look uncovered.
            authorizer: settings.authorizer().map(|it| {
                Arc::new(Authorizer::new(AuthorizerConfig { allows_uncovered: false, ..it }))
            }),
        })
    }

    /// Takes up renewed keys until the current runtime ends.
    pub fn follow_keys(&self) {
        if let Some(acceptor) = self.tls.clone() {
            tokio::spawn(acceptor.follow_files());
        }
        if let Some(validator) = self.validator.clone() {
            tokio::spawn(validator.follow_keys());
        }
    }

    pub async fn identify(&self, socket: TcpStream, cluster: &Cluster) -> Result<Peer, String> {
        socket.set_nodelay(true).map_err(|error| error.to_string())?;
        let (stream, user): (Box<dyn Duplex>, _) = match &self.tls {
            None => (Box::new(socket), None),
            Some(acceptor) => {
                let (stream, user) = acceptor.accept(socket).await?;
                (Box::new(stream), user)
            }
        };
        let user = user.unwrap_or_else(|| "ANONYMOUS".into());
        let mut peer = Peer { stream, user, until: None, stored: None };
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
        let mut session = Session::new(config, self.validator.clone());
        let mut exchange = SaslExchange::new(self.node);
        let left = |_: io::Error| "it left before it had authenticated".to_owned();
        for _ in 0..MAX_LOGIN_FRAMES {
            let size = peer.stream.read_u32().await.map_err(left)? as usize;
            if size > MAX_LOGIN_FRAME_BYTES {
                return Err("it did not begin with SASL, which this listener needs".into());
            }
            let mut frame = vec![0; size];
            peer.stream.read_exact(&mut frame).await.map_err(left)?;
            let image = cluster.images().borrow().clone();
            let answered = exchange.answer(&mut session, &credentials, &image, frame.into()).await;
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

    /// Hands the connection to the quorum, which checks before each request that it is still allowed.
    pub async fn admit(&self, peer: Peer, from: IpAddr, cluster: &Cluster) {
        let Peer { stream, user, until, stored } = peer;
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
            if access.is_some_and(|it| !it.allows(Operation::ClusterAction, Resource::CLUSTER)) {
                return Err(format!("User:{user:.100} lacks ClusterAction; add it to super.users"));
            }
            Ok(())
        };
        cluster.serve_peer(stream, from, &permit).await;
    }
}
