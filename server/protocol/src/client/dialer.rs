//! Opens connections through TLS and SASL.

use std::sync::Arc;
use std::{fmt, io};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tailrace_config::{ClientFile, Login, Outgoing, SecurityProtocol, Settings};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsConnector;

use super::connection::{Connection, Limits};
use super::credentials::Credentials;
use super::error::ClientError;
use super::sasl::log_in;
use super::stream::{Newcomer, Stream, Transport};
use super::trust::Stores;

/// How to reach the brokers behind one listener. Clones are cheap, and share their TLS sessions.
///
/// It runs on any tokio runtime that has I/O and time. Name look-ups, reading the stores and hashing
/// the password use that runtime's blocking threads. The TLS handshake runs in the calling task.
#[derive(Clone)]
pub struct Dialer {
    protocol: SecurityProtocol,
    tls: Option<Tls>,
    login: Option<Arc<Credentials>>,
    limits: Limits,
}

#[derive(Clone)]
enum Tls {
    Fixed(Arc<ClientConfig>),
    Following(Arc<Stores>),
}

impl fmt::Debug for Dialer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Dialer { protocol, login, .. } = self;
        f.debug_struct("Dialer")
            .field("protocol", protocol)
            .field("login", login)
            .finish_non_exhaustive()
    }
}

impl Dialer {
    /// `tls` and `login` must be given exactly if the protocol uses them.
    pub fn new(
        protocol: SecurityProtocol,
        tls: Option<Arc<ClientConfig>>,
        login: Option<Login>,
    ) -> Result<Dialer, ClientError> {
        for (is_needed, is_given, what) in [
            (protocol.has_tls(), tls.is_some(), "TLS settings"),
            (protocol.has_sasl(), login.is_some(), "SASL credentials"),
        ] {
            if is_needed != is_given {
                let verb = if is_needed { "needs" } else { "takes no" };
                return Err(ClientError::Settings(format!("{} {verb} {what}", protocol.name())));
            }
        }
        let (tls, login) = (tls.map(Tls::Fixed), login.map(Credentials::Fixed).map(Arc::new));
        Ok(Dialer { protocol, tls, login, limits: Limits::default() })
    }

    /// For the listener of that name on other nodes, from this broker's own settings for it.
    /// `mechanism` is read only if the listener has SASL.
    ///
    /// It blocks while it reads the stores. Each connection reads them again, and so follows renewals.
    pub fn for_listener(
        settings: &Settings,
        listener: &str,
        mechanism: &str,
    ) -> Result<Dialer, ClientError> {
        let blame =
            |why| ClientError::Settings(format!("as a client of listener {listener}: {why}"));
        settings.outgoing(listener, mechanism).and_then(Dialer::loading).map_err(blame)
    }

    /// As a client's properties file says. It blocks while it reads the stores.
    pub fn for_client(file: ClientFile) -> Result<Dialer, ClientError> {
        Dialer::loading(file.outgoing).map_err(ClientError::Settings)
    }

    /// From what [`pack`](super::pack) gave. It blocks if it must read the system's authorities.
    pub fn unpack(packed: &[u8]) -> Result<Dialer, ClientError> {
        super::packed::unpack(packed).and_then(Dialer::loading).map_err(ClientError::Settings)
    }

    fn loading(Outgoing { protocol, tls, login }: Outgoing) -> Result<Dialer, String> {
        let stores = tls.map(Stores::load).transpose()?;
        let login = login.map(Credentials::load).transpose()?;
        let (tls, login) = (stores.map(|it| Tls::Following(Arc::new(it))), login.map(Arc::new));
        Ok(Dialer { protocol, tls, login, limits: Limits::default() })
    }

    /// Its timeout also bounds the whole of a [`Dialer::connect`] or [`Dialer::open`].
    pub fn with_limits(self, limits: Limits) -> Dialer {
        Dialer { limits, ..self }
    }

    /// A connection that has logged in and knows the broker's API versions. An IPv6 `host` has no
    /// brackets.
    pub async fn connect(
        &self,
        host: &str,
        port: u16,
        client_id: &str,
    ) -> Result<Connection, ClientError> {
        self.in_time(async {
            let stream = self.dial(host, port, client_id).await?;
            let renewal = self.login.clone().zip(stream.renew_at());
            Ok(Connection::over(stream, client_id, self.limits).await?.renewing(renewal))
        })
        .await
    }

    /// The bare stream after TLS and SASL. Under TLS 1.3 without SASL, a broker that rejects this
    /// client's certificate says so only at the first read.
    pub async fn open(&self, host: &str, port: u16) -> Result<Stream, ClientError> {
        self.in_time(self.dial(host, port, "tailrace")).await
    }

    async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, ClientError>>,
    ) -> Result<T, ClientError> {
        let timeout = self.limits.timeout;
        tokio::time::timeout(timeout, Box::pin(work))
            .await
            .map_err(|_| ClientError::TimedOut(timeout))?
    }

    async fn dial(&self, host: &str, port: u16, client_id: &str) -> Result<Stream, ClientError> {
        let tls = match self.tls.clone() {
            None => None,
            Some(Tls::Fixed(config)) => Some(config),
            Some(Tls::Following(stores)) => {
                Some(spawn_blocking(move || stores.current()).await.map_err(io::Error::other)?)
            }
        };
        let unreachable =
            |source| ClientError::Connect { address: format!("{host}:{port}"), source };
        let socket = TcpStream::connect((host, port)).await.map_err(unreachable)?;
        socket.set_nodelay(true)?;
        let transport = match tls {
            None => Transport::Plain(socket),
            Some(config) => {
                let name = ServerName::try_from(host.to_owned());
                let name = name.map_err(|error| ClientError::Tls(io::Error::other(error)))?;
                let stream = TlsConnector::from(config).connect(name, socket).await;
                Transport::Tls(Box::new(stream.map_err(ClientError::Tls)?))
            }
        };
        let mut stream = Stream { transport, renew_at: None };
        if let Some(login) = &self.login {
            let client_id = client_id.to_owned().into();
            let mut carrier = Newcomer { stream: &mut stream, client_id, correlation_id: 0 };
            stream.renew_at = log_in(&mut carrier, login).await?;
        }
        Ok(stream)
    }
}
