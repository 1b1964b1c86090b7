//! Writes responses to a plaintext socket: buffers by vectored send, file ranges without a copy.

use std::io;

use tailrace_engine::internal::Socket;

use super::watchdog::{PROGRESS_BYTES, SCARCE_STALL};
use crate::api::{Outgoing, Piece};
use crate::partition::Partitions;

/// A response with more than this in its buffer is charged to the memory budget.
const LARGE_RESPONSE_BYTES: usize = 64 << 10;

/// A large response that the budget has no room for is sent all the same, since it exists already.
/// But its client gets little time to stall.
pub async fn write(socket: &Socket, shard: &Partitions, outgoing: Outgoing) -> io::Result<()> {
    let size_bytes = outgoing.buffered_bytes();
    let charge =
        (size_bytes > LARGE_RESPONSE_BYTES).then(|| shard.budget.responses.try_charge(size_bytes));
    let stalled = async {
        if !matches!(charge, Some(None)) {
            return std::future::pending().await;
        }
        let mut due_bytes = 0;
        while socket.moved_bytes() >= due_bytes {
            due_bytes = socket.moved_bytes() + PROGRESS_BYTES;
            Box::pin(tokio::time::sleep(SCARCE_STALL)).await;
        }
    };
    tokio::select! {
        biased;
        result = write_pieces(socket, shard, outgoing) => result,
        () = stalled => Err(io::Error::other("the client is not reading it, and memory is short")),
    }
}

async fn write_pieces(socket: &Socket, shard: &Partitions, outgoing: Outgoing) -> io::Result<()> {
    let mut buffers = Vec::new();
    for piece in outgoing.into_pieces() {
        match piece {
            Piece::Bytes(bytes) => buffers.push(bytes),
            Piece::File(range) => {
                socket.send(std::mem::take(&mut buffers), true).await?;
                let disk = shard.dirs.disk_of(range.file.path());
                Box::pin(socket.send_file(&shard.io, disk, &range)).await?;
            }
        }
    }
    socket.send(buffers, false).await
}
