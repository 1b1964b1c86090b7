//! The bare loops.

use std::fs::File;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use rustix::fs::sendfile;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpListener, TcpStream};

use super::FETCH_BYTES;

/// It stays in the CPU's cache between the two copies.
const LEAST_BUFFER_BYTES: usize = 128 << 10;

#[derive(Debug, Args)]
pub struct ServerArgs {
    pub address: SocketAddr,
    /// The size of a block to write, or 0 to send the files
    pub block_bytes: usize,
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
}

pub async fn serve(args: &ServerArgs) -> Result<()> {
    let open = |path| File::options().read(true).append(args.block_bytes > 0).open(path);
    let files: Arc<[File]> = args.files.iter().map(open).collect::<io::Result<_>>()?;
    let listener = TcpListener::bind(args.address).await?;
    for first in 0.. {
        let (socket, files) = (listener.accept().await?.0, files.clone());
        socket.set_nodelay(true)?;
        // A failure closes the socket, which fails the client.
        match args.block_bytes {
            0 => drop(tokio::spawn(send(socket, files, first))),
            block_bytes => drop(tokio::spawn(write(socket, files, first, block_bytes))),
        }
    }
    Ok(())
}

async fn write(
    mut socket: TcpStream,
    files: Arc<[File]>,
    first: usize,
    block_bytes: usize,
) -> io::Result<()> {
    let mut buffer = vec![0; LEAST_BUFFER_BYTES.next_multiple_of(block_bytes)];
    let answers = vec![0; buffer.len() / block_bytes];
    let (mut filled, mut next_files) = (0, files.iter().cycle().skip(first));
    while let count @ 1.. = socket.read(&mut buffer[filled..]).await? {
        filled += count;
        for (block, mut file) in buffer[..filled].chunks_exact(block_bytes).zip(&mut next_files) {
            file.write_all(block)?;
        }
        socket.write_all(&answers[..filled / block_bytes]).await?;
        let rest = filled % block_bytes;
        buffer.copy_within(filled - rest..filled, 0);
        filled = rest;
    }
    Ok(())
}

async fn send(mut socket: TcpStream, files: Arc<[File]>, first: usize) -> io::Result<()> {
    for file in files.iter().cycle().skip(first * 4) {
        let mut position = 0;
        for _ in 0..file.metadata()?.len() / FETCH_BYTES as u64 {
            socket.read_u8().await?;
            let mut left = FETCH_BYTES;
            while left > 0 {
                let send = || Ok(sendfile(&socket, file, Some(&mut position), left)?);
                left -= socket.async_io(Interest::WRITABLE, send).await?;
            }
        }
    }
    Ok(())
}
