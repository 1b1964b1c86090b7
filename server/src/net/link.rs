//! A connection's bytes, in the clear or through TLS.

use std::io;

use bytes::Bytes;
use rustls::ServerConnection;
use tailrace_runtime::{Counter, Disk, FileRange, Io, IoOwner, Socket};

use super::encrypted::Encrypted;

/// Each method is as [`Socket`]'s of that name.
pub struct Link {
    socket: Socket,
    tls: Option<Box<Encrypted>>,
}

impl Link {
    /// A `session` must have finished its handshake on this socket.
    pub fn new(socket: Socket, session: Option<ServerConnection>) -> Link {
        Link { socket, tls: session.map(|session| Box::new(Encrypted::new(session))) }
    }

    /// For watching its progress.
    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub async fn readable(&self) -> io::Result<()> {
        match &self.tls {
            Some(tls) if tls.has_input() => Ok(()),
            _ => self.socket.readable().await,
        }
    }

    pub fn try_receive(&self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<Option<usize>> {
        match &self.tls {
            None => self.socket.try_receive(buffer, limit),
            Some(tls) => tls.try_receive(&self.socket, buffer, limit),
        }
    }

    /// Lets other tasks run, if this one has had its share. Call it between receives.
    pub async fn give_way(&self) {
        match &self.tls {
            None => tokio::task::coop::consume_budget().await,
            Some(tls) => tls.give_way().await,
        }
    }

    pub async fn send(&self, pieces: Vec<Bytes>, more: bool) -> io::Result<()> {
        match &self.tls {
            None => self.socket.send(pieces, more).await,
            Some(tls) => Box::pin(tls.send(&self.socket, pieces, more)).await,
        }
    }

    pub async fn send_cold(
        &self,
        io: &Io,
        from: (IoOwner, &Counter),
        lead: &mut Vec<Bytes>,
        records: &mut Vec<Bytes>,
    ) -> io::Result<()> {
        match &self.tls {
            None => self.socket.send_cold(io, from, lead, records).await,
            Some(tls) => tls.send_cold(&self.socket, io, from, lead, records).await,
        }
    }

    pub async fn send_file(
        &self,
        io: &Io,
        disk: &Disk,
        io_owner: IoOwner,
        range: FileRange,
    ) -> io::Result<()> {
        match &self.tls {
            None => self.socket.send_file(io, disk, io_owner, &range).await,
            Some(tls) => tls.send_file(&self.socket, io, disk, io_owner, range).await,
        }
    }

    pub fn finish(&self) -> io::Result<()> {
        if let Some(tls) = &self.tls {
            tls.close(&self.socket);
        }
        self.socket.finish()
    }
}
