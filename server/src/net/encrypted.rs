//! The copy path: a TLS session on a shard, after its handshake.
//!
//! Records are encrypted a step at a time, and only once the socket has taken the step before. So a
//! connection holds one step of output and one of input, whatever the size of a response.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, IoSlice, Write};

use bytes::{Buf, Bytes};
use rustls::ServerConnection;
use tailrace_runtime::{Counter, Disk, FileRange, Io, IoOwner, Socket};

/// The most that is encrypted at once.
const STEP_BYTES: usize = 128 << 10;

/// The most that is taken from the socket at once. rustls by itself would take 4 KiB.
const INPUT_BYTES: usize = 64 << 10;

/// The most that is encrypted or decrypted before other tasks get a turn: about 200 µs of work.
const TURN_BYTES: usize = 256 << 10;

thread_local! {
    /// Holds a step from the page cache until it is encrypted, which is before any wait.
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub struct Encrypted {
    session: RefCell<ServerConnection>,
    /// From the socket, and not yet given to the session.
    input: RefCell<Bytes>,
    /// Whether a receive may find something without the socket.
    has_input: Cell<bool>,
    /// Encrypted, and not yet sent.
    unsent_bytes: Cell<usize>,
    turn_bytes: Cell<usize>,
}

/// The socket, as rustls writes to it.
struct Outlet<'a>(&'a Socket);

impl Write for Outlet<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_send(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.try_send(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Encrypted {
    pub fn new(mut session: ServerConnection) -> Encrypted {
        // The steps are the limit.
        session.set_buffer_limit(None);
        let (input, unsent_bytes, turn_bytes) = Default::default();
        // A first request may have come with the end of the handshake.
        Encrypted {
            session: session.into(),
            input,
            has_input: Cell::new(true),
            unsent_bytes,
            turn_bytes,
        }
    }

    pub fn has_input(&self) -> bool {
        self.has_input.get()
    }

    pub fn try_receive(
        &self,
        socket: &Socket,
        buffer: &mut Vec<u8>,
        limit: usize,
    ) -> io::Result<Option<usize>> {
        let (session, input) = (&mut *self.session.borrow_mut(), &mut *self.input.borrow_mut());
        let (mut received, mut has_read) = (0, false);
        self.has_input.set(true);
        while received < limit {
            let mut reader = session.reader();
            match reader.fill_buf() {
                Ok([]) => return Ok(Some(received)),
                Ok(plain) => {
                    let len = plain.len().min(limit - received);
                    buffer.extend_from_slice(&plain[..len]);
                    reader.consume(len);
                    received += len;
                    continue;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
            if input.is_empty() {
                let mut fresh = Vec::new();
                let read = match std::mem::replace(&mut has_read, true) {
                    true => None,
                    false => {
                        fresh.reserve_exact(INPUT_BYTES);
                        socket.try_receive(&mut fresh, INPUT_BYTES)?
                    }
                };
                match read {
                    None => {
                        self.has_input.set(false);
                        break;
                    }
                    // Frames have lengths, so a close without notice cannot cut one short unseen.
                    Some(0) => return Ok(Some(received)),
                    Some(len) => self.turn_bytes.update(|bytes| bytes + len),
                }
                *input = fresh.into();
            }
            session.read_tls(&mut input.reader())?;
            if input.is_empty() {
                *input = Bytes::new();
            }
            session.process_new_packets().map_err(io::Error::other)?;
            // The peer may be waiting for a reply, as to renegotiation. rustls bounds how many it owes.
            if self.unsent_bytes.get() == 0 && session.wants_write() {
                let _ = session.write_tls(&mut Outlet(socket));
            }
        }
        Ok((received > 0).then_some(received))
    }

    pub async fn give_way(&self) {
        if self.turn_bytes.get() >= TURN_BYTES {
            self.turn_bytes.set(0);
            tokio::task::yield_now().await;
        }
    }

    fn encrypt(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let len = self.session.borrow_mut().writer().write_vectored(slices)?;
        self.unsent_bytes.update(|bytes| bytes + len);
        self.turn_bytes.update(|bytes| bytes + len);
        if len == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(len) }
    }

    /// Encrypts the start of `pieces`, up to a full step, and takes it out of them.
    fn encrypt_from(&self, pieces: &mut Vec<Bytes>) -> io::Result<usize> {
        let mut room = self.room_bytes();
        let slices = pieces.iter().map_while(|piece| {
            let len = piece.len().min(room);
            room -= len;
            (len > 0).then(|| IoSlice::new(&piece[..len]))
        });
        let slices: Vec<_> = slices.collect();
        let len = if slices.is_empty() { 0 } else { self.encrypt(&slices)? };
        let mut left = len;
        pieces.retain_mut(|piece| {
            let taken = piece.len().min(left);
            piece.advance(taken);
            left -= taken;
            !piece.is_empty()
        });
        Ok(len)
    }

    fn room_bytes(&self) -> usize {
        STEP_BYTES.saturating_sub(self.unsent_bytes.get())
    }

    /// True once all that was encrypted is with the kernel.
    fn try_flush(&self, socket: &Socket) -> io::Result<bool> {
        let mut session = self.session.borrow_mut();
        while session.wants_write() {
            match session.write_tls(&mut Outlet(socket)) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                Err(error) => return Err(error),
            }
        }
        self.unsent_bytes.set(0);
        Ok(true)
    }

    async fn flush(&self, socket: &Socket) -> io::Result<()> {
        while !self.try_flush(socket)? {
            socket.writable().await?;
        }
        Ok(())
    }

    /// Sends the step if it is nearly full.
    async fn make_room(&self, socket: &Socket) -> io::Result<()> {
        if self.room_bytes() < STEP_BYTES / 4 {
            self.flush(socket).await?;
            self.give_way().await;
        }
        Ok(())
    }

    pub async fn send(
        &self,
        socket: &Socket,
        mut pieces: Vec<Bytes>,
        more: bool,
    ) -> io::Result<()> {
        while !pieces.is_empty() {
            self.make_room(socket).await?;
            self.encrypt_from(&mut pieces)?;
        }
        if more { Ok(()) } else { self.flush(socket).await }
    }

    pub async fn send_cold(
        &self,
        socket: &Socket,
        io: &Io,
        (io_owner, source): (IoOwner, &Counter),
        lead: &mut Vec<Bytes>,
        records: &mut Vec<Bytes>,
    ) -> io::Result<()> {
        while !records.is_empty() {
            self.flush(socket).await?;
            socket.writable().await?;
            let step_bytes = records.iter().map(Bytes::len).sum::<usize>().min(STEP_BYTES);
            let step = io.cold_step(io_owner, step_bytes).await;
            self.encrypt_from(lead)?;
            let len = if lead.is_empty() { self.encrypt_from(records)? as u64 } else { 0 };
            source.add(len);
            io.counters().copied_bytes.add(len);
            self.try_flush(socket)?;
            step.end().await;
            self.turn_bytes.set(0);
        }
        Ok(())
    }

    pub async fn send_file(
        &self,
        socket: &Socket,
        io: &Io,
        disk: &Disk,
        io_owner: IoOwner,
        mut range: FileRange,
    ) -> io::Result<()> {
        while range.size_bytes > 0 {
            self.make_room(socket).await?;
            let resident = SCRATCH.with_borrow_mut(|scratch| {
                scratch.resize(STEP_BYTES, 0);
                let step = range.copy_resident(&mut scratch[..self.room_bytes()]);
                step.map(|step| self.encrypt(&[IoSlice::new(step)]))
            });
            let len = match resident {
                Some(encrypted) => encrypted?,
                None => {
                    self.flush(socket).await?;
                    let copy = Box::pin(io.copy_start(disk, io_owner, &range));
                    let (bytes, is_cold) = copy.await.map_err(io::Error::other)?;
                    if is_cold {
                        range.advance(bytes.len());
                        let from = (io_owner, &io.counters().disk_bytes);
                        self.send_cold(socket, io, from, &mut Vec::new(), &mut vec![bytes]).await?;
                        continue;
                    }
                    self.encrypt(&[IoSlice::new(&bytes)])?
                }
            };
            io.counters().page_cache_bytes.add(len as u64);
            io.counters().copied_bytes.add(len as u64);
            range.advance(len);
        }
        Ok(())
    }

    /// Says that the session is over, with any alert that is due, if the socket has room.
    pub fn close(&self, socket: &Socket) {
        self.session.borrow_mut().send_close_notify();
        let _ = self.try_flush(socket);
    }
}
