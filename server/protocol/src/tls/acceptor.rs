//! One listener's current identity and trust, which follow their files.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection};
use tailrace_config::{Place, TlsConfig};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::certificate::Certificate;
use super::server_config::Contents;

const POLL: Duration = Duration::from_secs(1);

/// Files that were refused are tried again this often, since a certificate may become valid.
const RETRY_POLLS: u64 = 30;

pub struct Acceptor {
    listener: String,
    config: TlsConfig,
    /// What the listener started with.
    first: Contents,
    current: watch::Sender<Arc<ServerConfig>>,
}

impl Acceptor {
    /// Blocks while it reads the files. The error is one line for the operator.
    pub fn load(listener: &str, config: &TlsConfig) -> Result<Acceptor, String> {
        let blame = |why| format!("listener {listener} {why}");
        let first = Contents::read(config).map_err(blame)?;
        let current = watch::Sender::new(first.load(config).map_err(blame)?.server);
        Ok(Acceptor { listener: listener.to_owned(), config: config.clone(), first, current })
    }

    /// A whole handshake in the calling task, for the few connections between nodes. Returns the
    /// peer's user too, if it showed a certificate.
    pub async fn accept(
        &self,
        socket: TcpStream,
    ) -> Result<(TlsStream<TcpStream>, Option<Arc<str>>), String> {
        let acceptor = TlsAcceptor::from(self.current.borrow().clone());
        let stream =
            acceptor.accept(socket).await.map_err(|error| format!("TLS failed: {error}"))?;
        let principal = self.principal(stream.get_ref().1)?;
        Ok((stream, principal))
    }

    pub(super) fn session(&self) -> Result<ServerConnection, rustls::Error> {
        ServerConnection::new(self.current.borrow().clone())
    }

    /// The user behind a finished handshake, if it showed a certificate.
    pub(super) fn principal(&self, session: &ServerConnection) -> Result<Option<Arc<str>>, String> {
        let (Some(auth), Some([der, ..])) = (&self.config.client_auth, session.peer_certificates())
        else {
            return Ok(None);
        };
        let certificate = Certificate::parse(der)?;
        // rustls does not look at the certificate of a resumed session again.
        certificate.check_dates()?;
        let subject = certificate.subject();
        match auth.names.apply(&subject) {
            Some(name) => Ok(Some(name.into())),
            None => Err(format!("none of ssl.principal.mapping.rules matches {subject:?}")),
        }
    }

    /// Loads the files again whenever their content changes. It does not return.
    pub async fn follow_files(self: Arc<Self>) {
        let (mut in_use, mut seen) = (self.first.clone(), Ok(self.first.clone()));
        let (mut steady_polls, mut complaint) = (0, None);
        loop {
            tokio::time::sleep(POLL).await;
            let Some(found) = self.off_thread(|it| Contents::read(&it.config)).await else {
                continue;
            };
            // Files that are still being written get one more poll.
            if found != seen {
                (seen, steady_polls, complaint) = (found, 0, None);
                continue;
            }
            steady_polls += 1;
            if steady_polls % RETRY_POLLS != 1 || found.as_ref() == Ok(&in_use) {
                continue;
            }
            match self.off_thread(|it| it.renew(found?)).await {
                Some(Ok(contents)) => in_use = contents,
                Some(Err(why)) if complaint.as_ref() != Some(&why) => {
                    let name = &self.listener;
                    tracing::error!("listener {name} keeps its old TLS files, because it {why}");
                    complaint = Some(why);
                }
                _ => {}
            }
        }
    }

    async fn off_thread<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Acceptor) -> T + Send + 'static,
    ) -> Option<T> {
        let this = self.clone();
        spawn_blocking(move || work(&this)).await.ok()
    }

    fn renew(&self, contents: Contents) -> Result<Contents, String> {
        let loaded = contents.load(&self.config)?;
        self.current.send_replace(loaded.server);
        tracing::info!(
            "listener {} loaded new TLS files, and is {}",
            self.listener,
            loaded.summary
        );
        self.warn_if_exposed();
        Ok(contents)
    }

    fn warn_if_exposed(&self) {
        if let Place::File(path) = &self.config.identity.place
            && path.metadata().is_ok_and(|found| found.permissions().mode() & 0o004 != 0)
        {
            let path = path.display();
            tracing::warn!("{path} holds a private key and is readable by others; chmod o-r it");
        }
    }
}
