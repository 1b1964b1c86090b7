//! Frames on a connection between nodes. `docs/reference/formats.md` has the layout.
//!
//! A node that is working on an answer sends empty frames, so silence always means that it is gone.

use std::io::{self, ErrorKind};
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tailrace_metadata::encoding;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use super::store::blocking;

pub const MAX_FRAME_BYTES: usize = 1 << 30;
const HEADER_BYTES: usize = 8;
/// Each piece must move within the connection's patience.
const PIECE_BYTES: usize = 64 << 10;
/// A longer message is decoded off the threads that run Raft.
const INLINE_BYTES: usize = 16 << 10;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub trait Message: Serialize + DeserializeOwned + Send + 'static {
    /// Whether encoding it may take too long for a thread that runs Raft.
    fn may_be_large(&self) -> bool {
        false
    }

    /// The part that travels as bare bytes.
    fn attachment(&mut self) -> Option<&mut Vec<u8>> {
        None
    }
}

#[derive(Default)]
pub struct Frame {
    message: Vec<u8>,
    attachment: Vec<u8>,
}

impl Frame {
    pub async fn encode(mut message: impl Message) -> io::Result<Frame> {
        let attachment = message.attachment().map(std::mem::take).unwrap_or_default();
        let message = match message.may_be_large() {
            true => blocking(move || encoding::encode(&message)).await?,
            false => encoding::encode(&message)?,
        };
        check_size(message.len() + attachment.len(), MAX_FRAME_BYTES)?;
        Ok(Frame { message, attachment })
    }

    pub async fn decode<T: Message>(self) -> io::Result<T> {
        let Frame { message, attachment } = self;
        let mut message: T = match message.len() > INLINE_BYTES {
            true => blocking(move || encoding::decode(&message)).await?,
            false => encoding::decode(&message)?,
        };
        if let Some(place) = message.attachment() {
            *place = attachment;
        }
        Ok(message)
    }
}

/// After an error, or a call that was dropped half-way, it is of no more use.
pub struct Wire {
    stream: Box<dyn Duplex>,
    /// The longest that the peer may keep a read or a write waiting.
    pub patience: Duration,
}

impl Wire {
    pub fn new(stream: Box<dyn Duplex>, patience: Duration) -> Wire {
        Wire { stream, patience }
    }

    pub async fn send(&mut self, Frame { message, attachment }: Frame) -> io::Result<()> {
        let (first, rest) = message.split_at(message.len().min(PIECE_BYTES));
        let sizes = [message.len(), attachment.len()].map(|size| (size as u32).to_be_bytes());
        let first = [sizes.as_flattened(), first].concat();
        for part in [&first, rest, &attachment] {
            for piece in part.chunks(PIECE_BYTES) {
                within(self.patience, self.stream.write_all(piece)).await?;
            }
        }
        within(self.patience, self.stream.flush()).await
    }

    /// The next frame that is not empty. `wait` bounds each silence before it.
    pub async fn receive(&mut self, wait: Duration, limit_bytes: usize) -> io::Result<Frame> {
        loop {
            let mut header = [0; HEADER_BYTES];
            within(wait, self.stream.read_exact(&mut header)).await?;
            let sizes = u64::from_be_bytes(header);
            let (message, attachment) = ((sizes >> 32) as usize, sizes as u32 as usize);
            check_size(message.saturating_add(attachment), limit_bytes)?;
            if sizes != 0 {
                let message = self.read(message).await?;
                return Ok(Frame { message, attachment: self.read(attachment).await? });
            }
        }
    }

    /// Runs `work`, and shows the peer `every` so often that it is going on.
    pub async fn while_alive<T>(
        &mut self,
        every: Duration,
        work: impl Future<Output = io::Result<T>>,
    ) -> io::Result<T> {
        let mut work = pin!(work);
        loop {
            match timeout(every, &mut work).await {
                Ok(done) => return done,
                Err(_) => self.send(Frame::default()).await?,
            }
        }
    }

    /// Whether an idle connection is still open, as far as can be told at once.
    pub fn is_open(&mut self) -> bool {
        self.stream.read(&mut [0]).now_or_never().is_none()
    }

    /// Memory is taken as the bytes arrive, and never on the word of a length.
    async fn read(&mut self, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < size {
            let start = bytes.len();
            bytes.resize(size.min(start + PIECE_BYTES), 0);
            within(self.patience, self.stream.read_exact(&mut bytes[start..])).await?;
        }
        Ok(bytes)
    }
}

fn check_size(size: usize, limit: usize) -> io::Result<()> {
    if size > limit {
        let problem = format!("a frame has {size} bytes, and at most {limit} are allowed");
        return Err(io::Error::new(ErrorKind::InvalidData, problem));
    }
    Ok(())
}

pub async fn within<T>(
    limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    let late = |_| io::Error::new(ErrorKind::TimedOut, format!("it was silent for {limit:?}"));
    timeout(limit, work).await.map_err(late)?
}
