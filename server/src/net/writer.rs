//! Writes responses to a plaintext socket: buffers by vectored send, file ranges without a copy.

use std::io;

use tailrace_engine::internal::Socket;

use crate::api::{Outgoing, Piece};
use crate::partition::Partitions;

pub async fn write(socket: &Socket, shard: &Partitions, outgoing: Outgoing) -> io::Result<()> {
    // Without this, the few bytes after each range would travel in a packet of their own.
    let corked = outgoing.has_files();
    if corked {
        socket.set_cork(true)?;
    }
    let mut buffers = Vec::new();
    for piece in outgoing.into_pieces() {
        match piece {
            Piece::Bytes(bytes) => buffers.push(bytes),
            Piece::File(range) => {
                socket.send(std::mem::take(&mut buffers)).await?;
                Box::pin(socket.send_file(&shard.io, &shard.disk, &range)).await?;
            }
        }
    }
    socket.send(buffers).await?;
    if corked { socket.set_cork(false) } else { Ok(()) }
}
