//! TCP sockets on a shard.
//!
//! Both back ends wait for readiness and then make a call that cannot block. So an idle connection
//! holds no buffer, and dropping any future here is safe. The ring would cost no less CPU, as
//! `kernel-notes/sockets.md` shows, and `sendfile` needs readiness anyway.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use socket2::{Domain, SockRef, Type};
use tokio::io::unix::{AsyncFd, AsyncFdReadyGuard};

use super::disk::Disk;
use super::file::{FileRange, Residency};
use super::shard_io::Io;
use super::{gather, sys};
use crate::counters::Counter;
use crate::device::{IoOwner, PIECE_BYTES};

/// The most that is sent before other tasks may run: about 200 µs of work.
const STEP_BYTES: usize = 1 << 20;

/// The few bytes that end a response are not worth giving way for: its reader is waiting for them.
const TRAILER_BYTES: usize = 64;

/// The most that is held in a pipe for one socket.
const PIPE_BYTES: usize = 256 << 10;

/// Binds a listener that does not block. Accepted sockets inherit its buffer sizes. The IPv6
/// wildcard address takes IPv4 connections too.
pub fn listen(
    address: SocketAddr,
    backlog: i32,
    send_buffer_bytes: Option<usize>,
    receive_buffer_bytes: Option<usize>,
) -> io::Result<TcpListener> {
    let port = Port::bind(address, send_buffer_bytes, receive_buffer_bytes)?;
    port.listen(backlog)?;
    Ok(port.into())
}

/// A port that no other socket can take, and that refuses connections until it listens.
pub struct Port(socket2::Socket);

impl Port {
    /// The first half of [`listen`].
    pub fn bind(
        address: SocketAddr,
        send_buffer_bytes: Option<usize>,
        receive_buffer_bytes: Option<usize>,
    ) -> io::Result<Port> {
        let socket =
            socket2::Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        send_buffer_bytes.map_or(Ok(()), |bytes| socket.set_send_buffer_size(bytes))?;
        receive_buffer_bytes.map_or(Ok(()), |bytes| socket.set_recv_buffer_size(bytes))?;
        socket.bind(&address.into())?;
        // Sockets that both have the option may share a port until one listens.
        socket.set_reuse_address(false)?;
        Ok(Port(socket))
    }

    /// Where it is bound.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()?.as_socket().ok_or_else(|| io::ErrorKind::AddrNotAvailable.into())
    }

    /// The second half.
    pub fn listen(&self, backlog: i32) -> io::Result<()> {
        // Connections of the last process may still be in TIME_WAIT.
        self.0.set_reuse_address(true)?;
        self.0.listen(backlog)
    }
}

impl From<Port> for TcpListener {
    fn from(port: Port) -> TcpListener {
        port.0.into()
    }
}

/// A connection. One future may receive while another sends.
pub struct Socket {
    stream: AsyncFd<TcpStream>,
    moved_bytes: Cell<u64>,
    /// What `moved_bytes` was when its task last let others run.
    step_started_at: Cell<u64>,
    /// Whether a send is waiting for the peer to read.
    is_full: Cell<bool>,
}

impl Socket {
    /// Registers `stream` with the calling shard.
    pub fn new(stream: TcpStream) -> io::Result<Socket> {
        stream.set_nonblocking(true)?;
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_keepalive(true)?;
        // SAFETY: the stream owns its descriptor, and is never swapped for another.
        let stream = unsafe { AsyncFd::register(stream) }?;
        Ok(Socket {
            stream,
            moved_bytes: Cell::new(0),
            step_started_at: Cell::new(0),
            is_full: Cell::new(false),
        })
    }

    /// How much has been received and sent.
    pub fn moved_bytes(&self) -> u64 {
        self.moved_bytes.get()
    }

    /// Whether a send is waiting for the peer to read.
    pub fn is_full(&self) -> bool {
        self.is_full.get()
    }

    fn poll_room(
        &self,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<AsyncFdReadyGuard<'_, TcpStream>>> {
        let room = self.stream.poll_write_ready(context);
        self.is_full.set(room.is_pending());
        room
    }

    fn moved(&self, bytes: usize) -> usize {
        self.moved_bytes.update(|total| total + bytes as u64);
        bytes
    }

    /// Waits until [`Socket::try_receive`] is worth calling.
    pub async fn readable(&self) -> io::Result<()> {
        poll_fn(|context| self.stream.poll_read_ready(context).map_ok(drop)).await
    }

    /// Appends up to `limit` bytes, which must fit the capacity of `buffer`. `None` means that
    /// there is nothing yet, and 0 that the peer has closed.
    pub fn try_receive(&self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<Option<usize>> {
        let mut outcome = Ok(None);
        // Reporting `WouldBlock` clears the readiness. A short read has emptied the socket as well,
        // so it saves the call that would find that out.
        let _ = self.stream.try_io(tokio::io::Interest::READABLE, |stream| {
            match sys::receive(stream.as_fd(), buffer, limit) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
                other => outcome = other.map(|len| Some(self.moved(len))),
            }
            match outcome {
                Ok(Some(len)) if 0 < len && len < limit => Err(io::ErrorKind::WouldBlock.into()),
                _ => Ok(()),
            }
        });
        self.step_started_at.set(self.moved_bytes());
        outcome
    }

    async fn when_writable(
        &self,
        mut call: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        poll_fn(|context| {
            loop {
                let mut guard = ready!(self.poll_room(context))?;
                match guard.try_io(|stream| call(stream.get_ref())) {
                    Ok(Ok(0)) => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                    Ok(result) => return Poll::Ready(result.map(|len| self.moved(len))),
                    Err(_would_block) => {}
                }
            }
        })
        .await
    }

    /// Waits until a send is worth trying.
    pub async fn writable(&self) -> io::Result<()> {
        poll_fn(|context| self.poll_room(context).map_ok(drop)).await
    }

    /// Sends what fits, or fails with `WouldBlock`.
    pub fn try_send(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let send = |stream: &TcpStream| match slices {
            [slice] => SockRef::from(stream).send_with_flags(slice, libc::MSG_NOSIGNAL),
            _ => SockRef::from(stream).send_vectored_with_flags(slices, libc::MSG_NOSIGNAL),
        };
        self.stream.try_io(tokio::io::Interest::WRITABLE, send).map(|len| self.moved(len))
    }

    /// Lets other tasks run if this socket has sent a step since it last received or gave way.
    async fn give_way(&self) {
        if self.moved_bytes() - self.step_started_at.get() >= STEP_BYTES as u64 {
            tokio::task::yield_now().await;
            self.step_started_at.set(self.moved_bytes());
        }
    }

    /// Sends all of `pieces`, none of which is empty. With `more`, they wait to share a packet with
    /// what is sent next. `TCP_CORK` would do that too, but under BBR it doubles the cost of `sendfile`.
    pub async fn send(&self, mut pieces: Vec<Bytes>, more: bool) -> io::Result<()> {
        let flags = libc::MSG_NOSIGNAL | if more { libc::MSG_MORE } else { 0 };
        while !pieces.is_empty() {
            let send = |stream: &TcpStream| match &pieces[..] {
                [piece] => SockRef::from(stream)
                    .send_with_flags(&piece[..piece.len().min(STEP_BYTES)], flags),
                _ => SockRef::from(stream)
                    .send_vectored_with_flags(&first_step(&pieces, STEP_BYTES), flags),
            };
            if pieces.len() > 1 || pieces[0].len() > TRAILER_BYTES {
                self.give_way().await;
            }
            let sent = self.when_writable(send).await?;
            gather::advance(&mut pieces, sent);
        }
        Ok(())
    }

    /// Sends `lead` and then `records` from the disk, in the steps that the live stream leaves room
    /// for. If the future is dropped, the two hold what is unsent.
    pub async fn send_cold(
        &self,
        io: &Io,
        (owner, source): (IoOwner, &Counter),
        lead: &mut Vec<Bytes>,
        records: &mut Vec<Bytes>,
    ) -> io::Result<()> {
        let size = |pieces: &[Bytes]| pieces.iter().map(Bytes::len).sum::<usize>();
        while !records.is_empty() {
            let mut guard = poll_fn(|context| self.poll_room(context)).await?;
            let lead_bytes = size(lead);
            let step_bytes = (lead_bytes + size(records)).min(PIECE_BYTES);
            let cold_step = io.cpu_share().take(owner, step_bytes).await;
            let sent = guard.try_io(|stream| {
                let step = first_step(lead.iter().chain(&*records), step_bytes);
                SockRef::from(stream.get_ref()).send_vectored_with_flags(&step, libc::MSG_NOSIGNAL)
            });
            if let Ok(sent) = sent {
                let sent = self.moved(sent?);
                let record_bytes = sent.saturating_sub(lead_bytes);
                gather::advance(lead, sent - record_bytes);
                gather::advance(records, record_bytes);
                source.add(record_bytes as u64);
                io.counters().copied_bytes.add(record_bytes as u64);
            }
            cold_step.end().await;
        }
        self.step_started_at.set(self.moved_bytes());
        Ok(())
    }

    /// Sends part of a file without ever waiting for the disk on this thread. What is cached is not
    /// copied. What is not takes the cold lane, as the socket has room for it.
    pub async fn send_file(
        &self,
        io: &Io,
        disk: &Disk,
        owner: IoOwner,
        range: &FileRange,
    ) -> io::Result<()> {
        let (file, mut position) = (&range.file, range.position);
        let end = position + range.size_bytes as u64;
        let mut pipe = None;
        while position < end {
            self.give_way().await;
            let len = ((end - position) as usize).min(STEP_BYTES);
            // Pages can be evicted while the socket is full, so look only once it has room.
            let mut guard = poll_fn(|context| self.poll_room(context)).await?;
            let residency =
                if range.is_cold() { Residency::Cold } else { file.residency(position, len) };
            let sent = match (residency, file.fd()) {
                (Residency::Cached, Some(fd)) => {
                    match guard.try_io(|stream| sys::send_file(stream.as_fd(), fd, position, len)) {
                        Ok(Ok(0)) => return Err(io::Error::other(file.ends_early(position))),
                        Ok(result) => self.moved(result?),
                        Err(_would_block) => continue,
                    }
                }
                (Residency::Unknown, _) => {
                    let (outlet, inlet) = match &mut pipe {
                        Some(pipe) => pipe,
                        empty => empty.insert(new_pipe()?),
                    };
                    let filled =
                        io.fill_pipe(disk, file, position, inlet.clone(), len.min(PIPE_BYTES));
                    let filled = filled.await.map_err(io::Error::other)?;
                    self.drain(outlet, filled).await?;
                    filled
                }
                _ => {
                    let read = Box::pin(io.reread(disk, owner, range, position));
                    let mut pieces = vec![read.await.map_err(io::Error::other)?];
                    position += pieces[0].len() as u64;
                    let from = (owner, &io.counters().disk_bytes);
                    Box::pin(self.send_cold(io, from, &mut Vec::new(), &mut pieces)).await?;
                    continue;
                }
            };
            io.counters().page_cache_bytes.add(sent as u64);
            io.counters().zero_copy_bytes.add(sent as u64);
            position += sent as u64;
        }
        Ok(())
    }

    async fn drain(&self, pipe: &io::PipeReader, mut len: usize) -> io::Result<()> {
        while len > 0 {
            len -=
                self.when_writable(|it| sys::splice(pipe.as_fd(), None, it.as_fd(), len)).await?;
        }
        Ok(())
    }

    /// Tells the peer that nothing more will be sent.
    pub fn finish(&self) -> io::Result<()> {
        self.stream.get_ref().shutdown(std::net::Shutdown::Write)
    }
}

fn new_pipe() -> io::Result<(io::PipeReader, Arc<io::PipeWriter>)> {
    let (outlet, inlet) = io::pipe()?;
    sys::grow_pipe(inlet.as_fd(), PIPE_BYTES);
    Ok((outlet, Arc::new(inlet)))
}

fn first_step<'a>(
    pieces: impl IntoIterator<Item = &'a Bytes>,
    mut room: usize,
) -> Vec<IoSlice<'a>> {
    let slices = pieces.into_iter().take(libc::UIO_MAXIOV as usize).map_while(|piece| {
        let len = piece.len().min(room);
        room -= len;
        (len > 0).then(|| IoSlice::new(&piece[..len]))
    });
    slices.collect()
}
