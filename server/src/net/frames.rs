//! Cuts a connection's bytes into frames, each in an allocation of its own that is charged to the
//! memory budget. While a frame waits for room, the socket is not read.

use std::cell::RefCell;
use std::io;

use bytes::Bytes;
use tailrace_runtime::{Charge, MemoryPool, charged};
use tokio::time::Instant;

use super::link::Link;
use super::watchdog::{Awaiting, PROGRESS_BYTES, SCARCE_STALL, Watchdog};
use crate::api::{MemoryKind, Served};
use crate::budget::Budget;

/// The most that is read ahead of the frames that have been charged.
const READ_AHEAD_BYTES: usize = 64 << 10;

/// A frame up to this size is not taken until all of it has come. It is then charged only if it has
/// records, since other requests run one at a time. So a heartbeat never waits for memory.
const SHORT_FRAME_BYTES: usize = 4 << 10;

/// No frame of a client that has yet to authenticate is larger. Such a frame is not charged, so the
/// client neither holds a pool's memory nor waits for it.
const LOGIN_FRAME_BYTES: usize = 16 << 10;

/// Larger frames with records are charged to a pool of their own.
const SMALL_FRAME_BYTES: usize = 64 << 10;

/// So is a frame of any kind from this size on.
const HUGE_FRAME_BYTES: usize = 2 << 20;

/// What handling any request takes beyond its bytes.
const REQUEST_OVERHEAD_BYTES: usize = 1024;

/// The length, and the API key that says which pool to charge.
const PREFIX_BYTES: usize = 6;

/// An API key, a version and a correlation id.
const MIN_FRAME_BYTES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("this listener is plaintext, and the client speaks TLS")]
    Tls,
    #[error("a request claims {0} bytes, and socket.request.max.bytes is {1}")]
    BadLength(i32, usize),
    #[error("a request claims {0} bytes, and the limit before authentication is {1}")]
    TooLongForLogin(i32, usize),
    #[error("a request arrives too slowly while others wait for memory")]
    TooSlow,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The read buffer that a shard's connections pass around, so that an idle one holds none.
#[derive(Default)]
pub struct SpareBuffer(RefCell<Vec<u8>>);

pub struct Frames<'a> {
    pub link: &'a Link,
    watchdog: &'a Watchdog<'a>,
    budget: &'a Budget,
    spare: &'a SpareBuffer,
    max_bytes: usize,
    /// The limit instead, while the client authenticates.
    login_max_bytes: Option<usize>,
    /// What has been read and is not yet in a frame is `ahead[taken..]`.
    ahead: Vec<u8>,
    taken: usize,
    arriving: Option<Arriving<'a>>,
    is_at_end: bool,
    /// Whether it is a follower's, whose fetches must not wait behind those of consumers.
    pub is_follower: bool,
}

/// A frame that has its memory.
struct Arriving<'a> {
    bytes: Vec<u8>,
    size_bytes: usize,
    charge: Option<(Charge, &'a MemoryPool)>,
    /// When its pace is next judged, and how much must have come by then.
    due: Option<(Instant, usize)>,
}

impl<'a> Frames<'a> {
    pub fn new(
        link: &'a Link,
        watchdog: &'a Watchdog<'a>,
        budget: &'a Budget,
        spare: &'a SpareBuffer,
        max_bytes: usize,
    ) -> Frames<'a> {
        Frames {
            link,
            watchdog,
            budget,
            spare,
            max_bytes,
            login_max_bytes: None,
            ahead: Vec::new(),
            taken: 0,
            arriving: None,
            is_at_end: false,
            is_follower: false,
        }
    }

    /// Takes only frames up to `max_bytes`, and bare SASL messages too, until [`Frames::trust`].
    pub fn distrust(&mut self, max_bytes: usize) {
        self.login_max_bytes = Some(max_bytes.min(self.max_bytes).min(LOGIN_FRAME_BYTES));
    }

    pub fn trust(&mut self) {
        self.login_max_bytes = None;
    }

    /// The next frame, without its length, or `None` once the client has closed. Dropping the future
    /// loses nothing.
    pub async fn next(&mut self) -> Result<Option<Bytes>, FrameError> {
        loop {
            if let Some(frame) = self.arriving.take_if(|it| it.bytes.len() == it.size_bytes) {
                self.watchdog.expect(Awaiting::Nothing);
                return Ok(Some(match frame.charge {
                    Some((charge, _)) => charged(frame.bytes, charge),
                    None => frame.bytes.into(),
                }));
            }
            if self.arriving.is_none() && self.admit().await? {
                continue;
            }
            if self.is_at_end {
                return Ok(None);
            }
            if self.arriving.is_some() || self.taken < self.ahead.len() {
                self.watchdog.expect(Awaiting::RestOfRequest);
            }
            match &mut self.arriving {
                Some(frame) => self.is_at_end = frame.receive(self.link).await? == Some(0),
                None => self.read_ahead().await?,
            }
        }
    }

    /// Finishes if the client closes without having sent anything more.
    pub async fn closed(&mut self) {
        while !self.is_at_end {
            if self.taken < self.ahead.len() {
                return std::future::pending().await;
            }
            self.is_at_end |= self.read_ahead().await.is_err();
        }
    }

    /// Gives the next frame its memory and the bytes that have come. False if more must come first.
    async fn admit(&mut self) -> Result<bool, FrameError> {
        let held = &self.ahead[self.taken..];
        let Some(claimed) = held.first_chunk().map(|&bytes| i32::from_be_bytes(bytes)) else {
            return Ok(false);
        };
        let (allowed, is_logging_in) = match self.login_max_bytes {
            Some(max_bytes) => (0..=max_bytes, true),
            None => (MIN_FRAME_BYTES..=self.max_bytes, false),
        };
        let size_bytes = match usize::try_from(claimed) {
            Ok(size_bytes) if allowed.contains(&size_bytes) => size_bytes,
            _ if held.starts_with(&[0x16, 0x03]) => return Err(FrameError::Tls),
            _ if is_logging_in => {
                return Err(FrameError::TooLongForLogin(claimed, *allowed.end()));
            }
            _ => return Err(FrameError::BadLength(claimed, self.max_bytes)),
        };
        let needed_bytes = match size_bytes {
            ..=SHORT_FRAME_BYTES => 4 + size_bytes,
            _ if is_logging_in => 4 + size_bytes,
            // A length alone must not be enough to take much of a pool.
            HUGE_FRAME_BYTES.. => READ_AHEAD_BYTES,
            _ => PREFIX_BYTES,
        };
        if held.len() < needed_bytes {
            return Ok(false);
        }
        // A bare SASL message may be too short to have an API key.
        let kind = (!is_logging_in).then(|| {
            Served::find(i16::from_be_bytes([held[4], held[5]]))
                .map_or(MemoryKind::Admin, |api| api.profile.memory)
        });
        let pool = kind.and_then(|kind| match (kind, size_bytes) {
            (MemoryKind::Produce, ..=SMALL_FRAME_BYTES) => Some(&self.budget.small_appends),
            (MemoryKind::Produce, _) | (_, HUGE_FRAME_BYTES..) => Some(&self.budget.large_requests),
            (_, ..=SHORT_FRAME_BYTES) => None,
            (MemoryKind::Fetch, _) => (!self.is_follower).then_some(&self.budget.fetch_requests),
            (MemoryKind::Client, _) => Some(&self.budget.control),
            (MemoryKind::Admin, _) => Some(&self.budget.admin_requests),
        });
        let mut charge = None;
        if let Some(pool) = pool {
            let taken = match pool.try_charge(size_bytes + REQUEST_OVERHEAD_BYTES) {
                Some(taken) => taken,
                None => {
                    self.watchdog.expect(Awaiting::Nothing);
                    Box::pin(pool.charge(size_bytes + REQUEST_OVERHEAD_BYTES)).await
                }
            };
            charge = Some((taken, pool));
        }
        let mut bytes = Vec::with_capacity(size_bytes);
        bytes.extend_from_slice(&held[4..held.len().min(4 + size_bytes)]);
        self.taken += 4 + bytes.len();
        if self.taken == self.ahead.len() {
            self.release_buffer();
        }
        self.arriving = Some(Arriving { bytes, size_bytes, charge, due: None });
        Ok(true)
    }

    async fn read_ahead(&mut self) -> io::Result<()> {
        self.release_buffer();
        self.link.give_way().await;
        self.link.readable().await?;
        let mut buffer = self.spare.0.take();
        buffer.reserve_exact(READ_AHEAD_BYTES);
        buffer.extend_from_slice(&self.ahead);
        self.ahead = buffer;
        let room = READ_AHEAD_BYTES - self.ahead.len();
        self.is_at_end = self.link.try_receive(&mut self.ahead, room)? == Some(0);
        Ok(())
    }

    /// Gives the read buffer back, and keeps a copy of the few bytes that may be left in it.
    fn release_buffer(&mut self) {
        let left = self.ahead[std::mem::take(&mut self.taken)..].to_vec();
        let mut buffer = std::mem::replace(&mut self.ahead, left);
        if buffer.capacity() >= READ_AHEAD_BYTES {
            buffer.clear();
            self.spare.0.replace(buffer);
        }
    }

    /// Reads and drops one more piece of what the client sends. False once it has closed.
    pub async fn discard(&mut self) -> bool {
        (self.arriving, self.taken) = (None, self.ahead.len());
        let socket = self.link.socket();
        // Past any TLS session, which may have failed.
        let mut dropped = Vec::with_capacity(READ_AHEAD_BYTES);
        !self.is_at_end
            && socket.readable().await.is_ok()
            && matches!(socket.try_receive(&mut dropped, READ_AHEAD_BYTES), Ok(None | Some(1..)))
    }
}

impl Arriving<'_> {
    async fn receive(&mut self, link: &Link) -> Result<Option<usize>, FrameError> {
        let missing = self.size_bytes - self.bytes.len();
        if let Some(received) = link.try_receive(&mut self.bytes, missing)? {
            link.give_way().await;
            return Ok(Some(received));
        }
        // The more memory a frame holds, the faster it must come while others wait for that memory.
        let pace_bytes = (PROGRESS_BYTES as usize).max(self.size_bytes / 16);
        let next_due = (Instant::now() + SCARCE_STALL, self.bytes.len() + pace_bytes);
        let (deadline, due_bytes) = *self.due.get_or_insert(next_due);
        if let Ok(ready) = tokio::time::timeout_at(deadline, link.readable()).await {
            ready?;
        } else if self.bytes.len() < due_bytes
            && self.charge.as_ref().is_some_and(|(_, pool)| pool.has_waiter())
        {
            return Err(FrameError::TooSlow);
        } else {
            self.due = None;
        }
        Ok(None)
    }
}
