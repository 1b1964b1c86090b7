//! Writes a response's pieces to a link, each in the way that suits it, and bounds the memory that a
//! slow client holds.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tailrace_engine::format::Downloaded;
use tailrace_engine::local::Staged;
use tailrace_runtime::{FileRange, IoOwner, Socket, boxed};
use tokio::time::sleep;

use super::link::Link;
use super::watchdog::{PROGRESS_BYTES, SCARCE_STALL};
use crate::api::{Outgoing, Piece, Reservation};
use crate::shard::Shard;

/// A response with more than this in its buffer is charged to the memory budget.
const LARGE_RESPONSE_BYTES: usize = 64 << 10;

/// How long a response may hold memory of the cold lane while it waits for its client. What is unsent
/// by then is let go, and read again in small pieces as the client takes them. The client keeps its
/// connection, because Java's consumer leaves a response unread while it works.
const STAGED_FOR: Duration = Duration::from_secs(1);

/// The most pieces that [`try_write`] sends.
const FEW_PIECES: usize = 8;

/// Sends a short response that is all in memory, with one call and no waiting. False if some of it
/// is left for [`write`].
pub fn try_write(link: &Link, outgoing: &mut Outgoing) -> io::Result<bool> {
    let (mut slices, size_bytes) = ([IoSlice::new(&[]); FEW_PIECES], outgoing.size_bytes());
    if link.is_encrypted() || size_bytes > LARGE_RESPONSE_BYTES {
        return Ok(false);
    }
    let Some(count) = outgoing.as_slices(&mut slices) else { return Ok(false) };
    match link.socket().try_send(&slices[..count]) {
        Ok(sent_bytes) => {
            outgoing.note_sent(sent_bytes);
            Ok(sent_bytes == size_bytes)
        }
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
        Err(error) => Err(error),
    }
}

/// A large response that the budget has no room for is sent all the same, since it exists already.
/// But it keeps its requests' memory, and its client gets little time to stall. The more it holds, the
/// faster it must go while others wait for that.
pub async fn write(link: &Link, shard: &Shard, mut outgoing: Outgoing) -> io::Result<()> {
    let (socket, size_bytes) = (link.socket(), outgoing.buffered_bytes());
    let charge =
        (size_bytes > LARGE_RESPONSE_BYTES).then(|| shard.budget.responses.try_charge(size_bytes));
    let held = Some(outgoing.take_held()).filter(|_| matches!(charge, Some(None)));
    let stalled = async {
        let Some(held) = &held else { return std::future::pending().await };
        loop {
            let before_bytes = socket.moved_bytes();
            Box::pin(sleep(SCARCE_STALL)).await;
            let is_wanted = held.iter().any(Reservation::is_wanted);
            let due_bytes = PROGRESS_BYTES.max(if is_wanted { size_bytes as u64 / 16 } else { 0 });
            if socket.moved_bytes() < before_bytes + due_bytes {
                return;
            }
        }
    };
    tokio::select! {
        biased;
        result = write_pieces(link, shard, outgoing) => result,
        () = stalled => Err(io::Error::other("the client is not reading it, and memory is short")),
    }
}

async fn write_pieces(link: &Link, shard: &Shard, outgoing: Outgoing) -> io::Result<()> {
    let io_owner = outgoing.io_owner.unwrap_or(IoOwner::BACKGROUND);
    let mut writer = Writer { link, shard, io_owner, buffers: Vec::new(), unsent: None };
    if outgoing.has_staged() {
        return Box::pin(writer.write_staged(outgoing)).await;
    }
    writer.write_all(outgoing.into_pieces()).await
}

async fn too_slow(socket: &Socket) {
    sleep(STAGED_FOR).await;
    while !socket.is_full() {
        sleep(STAGED_FOR / 10).await;
    }
}

/// Drops the copies, and keeps their places.
fn let_go(unsent: &RefCell<VecDeque<Piece>>) {
    for piece in unsent.borrow_mut().iter_mut() {
        match piece {
            Piece::Staged(staged) => *piece = Piece::File(staged.place()),
            Piece::Remote(remote) => remote.pieces.clear(),
            _ => {}
        }
    }
}

struct Writer<'a> {
    link: &'a Link,
    shard: &'a Shard,
    io_owner: IoOwner,
    /// Collected for one vectored send.
    buffers: Vec<Bytes>,
    /// The pieces after the present one, in a response that has cold ones.
    unsent: Option<Rc<RefCell<VecDeque<Piece>>>>,
}

impl Writer<'_> {
    async fn write_staged(&mut self, outgoing: Outgoing) -> io::Result<()> {
        let socket = self.link.socket();
        let unsent = Rc::new(RefCell::new(outgoing.into_pieces().collect()));
        self.unsent = Some(unsent.clone());
        let stalled = async {
            too_slow(socket).await;
            let_go(&unsent);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = stalled => never,
            result = self.write_all(std::iter::from_fn(|| unsent.borrow_mut().pop_front())) => result,
        }
    }

    async fn write_all(&mut self, pieces: impl Iterator<Item = Piece>) -> io::Result<()> {
        for piece in pieces {
            match piece {
                Piece::Bytes(bytes) => self.buffers.push(bytes),
                Piece::File(range) => self.write_file(range).await?,
                Piece::Staged(staged) => Box::pin(self.write_copy(staged)).await?,
                Piece::Remote(remote) => Box::pin(self.write_remote(remote)).await?,
            }
        }
        self.link.send(std::mem::take(&mut self.buffers), false).await
    }

    async fn write_file(&mut self, range: FileRange) -> io::Result<()> {
        self.link.send(std::mem::take(&mut self.buffers), true).await?;
        let disk = self.shard.dirs.disk_of(range.file.path());
        boxed(|| self.link.send_file(&self.shard.io, disk, self.io_owner, range)).await
    }

    async fn write_remote(&mut self, remote: Downloaded) -> io::Result<()> {
        let Downloaded { mut pieces, object, mut position, size_bytes, .. } = remote;
        let (io, end) = (&self.shard.io, position + size_bytes as u64);
        let size = |pieces: &[Bytes]| pieces.iter().map(|it| it.len() as u64).sum::<u64>();
        loop {
            let (from, held_bytes) = ((self.io_owner, &io.counters().remote_bytes), size(&pieces));
            tokio::select! {
                biased;
                sent = self.link.send_cold(io, from, &mut self.buffers, &mut pieces) => sent?,
                () = too_slow(self.link.socket()) => {}
            }
            position += held_bytes - size(&std::mem::take(&mut pieces));
            if position == end {
                return Ok(());
            }
            // It must not wait for the cache while it holds a part of that.
            self.unsent.as_deref().into_iter().for_each(let_go);
            self.link.socket().writable().await?;
            let mut piece = object.clone().read(position).await?;
            piece.truncate((end - position) as usize);
            pieces.push(piece);
        }
    }

    async fn write_copy(&mut self, mut staged: Staged) -> io::Result<()> {
        let from = (self.io_owner, &self.shard.io.counters().disk_bytes);
        let send = self.link.send_cold(&self.shard.io, from, &mut self.buffers, &mut staged.pieces);
        tokio::select! {
            biased;
            sent = send => return sent,
            () = too_slow(self.link.socket()) => {}
        }
        let unsent = staged.place();
        drop(staged);
        self.write_file(unsent).await
    }
}
