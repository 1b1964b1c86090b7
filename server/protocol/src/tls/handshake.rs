//! Runs handshakes. A task waits for the socket, and a few threads do the arithmetic, so
//! neither a slow client nor a crowd holds up the runtime.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConnection;
use tailrace_runtime::Pool;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::acceptor::Acceptor;
use super::failure::Failure;

/// How long a refused client gets to read why.
const LINGER: Duration = Duration::from_millis(500);

/// What all of a broker's handshakes share.
pub struct Handshakes {
    /// At a low priority, so that a crowd of new clients takes little of a core that a shard wants.
    threads: Arc<Pool>,
    /// One for each thread, which bounds the pool's queue.
    permits: Arc<Semaphore>,
    timeout: Duration,
}

pub struct Established {
    /// It has nothing left to send, and may hold a first request.
    pub session: ServerConnection,
    pub principal: Option<Arc<str>>,
}

impl Handshakes {
    pub fn new(threads: usize, timeout: Duration) -> Handshakes {
        let permits = Arc::new(Semaphore::new(threads));
        Handshakes { threads: Pool::polite("handshake", threads, &[]), permits, timeout }
    }

    /// The error is `None` for a peer that never sent anything.
    pub async fn run(
        &self,
        acceptor: &Arc<Acceptor>,
        stream: &TcpStream,
    ) -> Result<Established, Option<Failure>> {
        let deadline = Instant::now() + self.timeout;
        if !matches!(timeout_at(deadline, stream.peek(&mut [0])).await, Ok(Ok(1))) {
            return Err(None);
        }
        let outcome = timeout_at(deadline, self.exchange(acceptor, stream)).await;
        outcome.unwrap_or(Err(Failure::TimedOut)).map_err(Some)
    }

    async fn exchange(
        &self,
        acceptor: &Arc<Acceptor>,
        stream: &TcpStream,
    ) -> Result<Established, Failure> {
        stream.set_nodelay(true)?;
        let mut session = acceptor.session()?;
        loop {
            receive(&mut session, stream).await?;
            let permit = self.permits.clone().acquire_owned().await.map_err(io::Error::other)?;
            let acceptor = acceptor.clone();
            let (done, step) = oneshot::channel();
            self.threads.submit(Box::new(move || {
                let progress = advance(&mut session, &acceptor);
                drop(permit);
                let _ = done.send((session, progress));
            }));
            let progress;
            (session, progress) = step.await.map_err(io::Error::other)?;
            // After a failure, this sends the alert.
            let sent = flush(&mut session, stream).await;
            let principal = progress?;
            sent?;
            if !session.is_handshaking() {
                return Ok(Established { session, principal });
            }
        }
    }
}

impl Drop for Handshakes {
    /// It waits for one step of a handshake at most.
    fn drop(&mut self) {
        self.threads.stop();
    }
}

fn advance(
    session: &mut ServerConnection,
    acceptor: &Acceptor,
) -> Result<Option<Arc<str>>, Failure> {
    session.process_new_packets()?;
    if session.is_handshaking() {
        return Ok(None);
    }
    acceptor.principal(session).map_err(Failure::Other)
}

async fn receive(session: &mut ServerConnection, stream: &TcpStream) -> io::Result<()> {
    loop {
        stream.readable().await?;
        match session.read_tls(&mut Ready(stream)) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            other => return other.map(drop),
        }
    }
}

async fn flush(session: &mut ServerConnection, stream: &TcpStream) -> io::Result<()> {
    while session.wants_write() {
        stream.writable().await?;
        match session.write_tls(&mut Ready(stream)) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Closes after a failure. With input left unread, the kernel would reset the connection, and the
/// client might never see the alert.
pub async fn linger(mut stream: TcpStream) {
    let drain = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, drain).await;
}

/// The socket, as rustls uses it. It never waits.
struct Ready<'a>(&'a TcpStream);

impl Read for Ready<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.try_read(buffer)
    }
}

impl Write for Ready<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn write_vectored(&mut self, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.0.try_write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
