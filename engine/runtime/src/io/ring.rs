//! The operations that go on a shard's io_uring.
//!
//! Dropping an operation does not cancel it, so each one owns its buffers and descriptors, and
//! tokio-uring keeps them until the kernel is done.

use std::cell::Cell;
use std::io;
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use io_uring::{cqueue, opcode, squeue, types};
use tokio_uring::{OneshotOutputTransform, UnsubmittedOneshot};

use super::buffers::Buffer;
use super::file::{File, Reading};
use crate::counters::Counters;

/// A shard's ring, and what the shard's loop must know to keep it moving.
pub struct Ring {
    counters: Arc<Counters>,
    /// When the oldest operation that may not have been submitted yet was queued.
    pub queued_at: Cell<Option<Instant>>,
    /// Whether this turn of the loop has queued a write.
    pub wrote_this_turn: Cell<bool>,
}

struct Completion<D>(PhantomData<D>);

impl<D> OneshotOutputTransform for Completion<D> {
    type Output = (io::Result<usize>, D);
    type StoredData = D;

    fn transform_oneshot_output(self, owned: D, entry: cqueue::Entry) -> Self::Output {
        let result = entry.result();
        (usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result)), owned)
    }
}

/// The ring is only used for files that have a descriptor. Any other fails with `EBADF`.
fn fd_of(file: &File) -> types::Fd {
    types::Fd(file.fd().map_or(-1, |fd| fd.as_raw_fd()))
}

impl Ring {
    pub fn new(counters: Arc<Counters>) -> Ring {
        Ring { counters, queued_at: Cell::new(None), wrote_this_turn: Cell::new(false) }
    }

    /// # Safety
    /// `owned` must keep alive, at a fixed address, all that `entry` refers to.
    async unsafe fn run<D: Unpin + 'static>(
        &self,
        entry: squeue::Entry,
        owned: D,
    ) -> (io::Result<usize>, D) {
        if self.queued_at.get().is_none() {
            self.queued_at.set(Some(Instant::now()));
        }
        UnsubmittedOneshot::new(owned, Completion(PhantomData), entry).submit().await
    }

    fn count_write(&self) {
        self.counters.ring_writes.add(1);
        if !self.wrote_this_turn.replace(true) {
            self.counters.write_submits.add(1);
        }
    }

    /// Writes the first `len` bytes of `buffer`, with `RWF_*` flags.
    pub async fn write_blocks(
        &self,
        file: &File,
        buffer: Buffer,
        len: usize,
        position: u64,
        flags: libc::c_int,
    ) -> (io::Result<usize>, Buffer) {
        self.count_write();
        let entry = opcode::Write::new(fd_of(file), buffer.as_ref()[..len].as_ptr(), len as u32);
        let entry = entry.offset(position).rw_flags(flags).build();
        // SAFETY: the buffer's memory has a fixed address, and is owned with the file.
        let (result, (buffer, _)) = unsafe { self.run(entry, (buffer, file.clone())) }.await;
        (result, buffer)
    }

    pub async fn write(
        &self,
        file: &File,
        pieces: Vec<Bytes>,
        position: u64,
    ) -> (io::Result<usize>, Vec<Bytes>) {
        self.count_write();
        let as_iovec =
            |it: &Bytes| libc::iovec { iov_base: it.as_ptr().cast_mut().cast(), iov_len: it.len() };
        let iovecs: Vec<_> = pieces.iter().take(libc::UIO_MAXIOV as usize).map(as_iovec).collect();
        let entry = opcode::Writev::new(fd_of(file), iovecs.as_ptr(), iovecs.len() as u32);
        let entry = entry.offset(position).build();
        // SAFETY: the vector and the pieces are on the heap, and are owned with the file.
        let (result, (pieces, ..)) =
            unsafe { self.run(entry, (pieces, iovecs, file.clone())) }.await;
        (result, pieces)
    }

    /// Reads up to `len` more bytes onto the end of `buffer`.
    pub async fn read(
        &self,
        file: &File,
        mut buffer: Vec<u8>,
        position: u64,
        len: usize,
    ) -> (io::Result<usize>, Vec<u8>) {
        let reading = file.reading(position, len);
        let spare = &mut buffer.spare_capacity_mut()[..len];
        let entry =
            opcode::Read::new(fd_of(file), spare.as_mut_ptr().cast(), len.min(1 << 30) as u32);
        let entry = entry.offset(position).build();
        // SAFETY: the buffer is on the heap, and is owned with the file.
        let (result, (mut buffer, _)) = unsafe { self.run(entry, (buffer, reading)) }.await;
        if let Ok(read) = result {
            // SAFETY: the kernel has initialised that many bytes of the spare capacity.
            unsafe { buffer.set_len(buffer.len() + read) };
        }
        (result, buffer)
    }

    /// Reads into all of `buffer`, and keeps `held` until the kernel is done.
    pub async fn read_direct<H: Unpin + 'static>(
        &self,
        file: &File,
        mut buffer: Buffer,
        position: u64,
        held: H,
    ) -> (io::Result<usize>, Buffer, H) {
        let memory = buffer.as_mut();
        let entry = opcode::Read::new(fd_of(file), memory.as_mut_ptr(), memory.len() as u32);
        let entry = entry.offset(position).build();
        // SAFETY: the buffer's memory has a fixed address, and is owned with the file.
        let (result, (buffer, held, _)) =
            unsafe { self.run(entry, (buffer, held, file.clone())) }.await;
        (result, buffer, held)
    }

    pub async fn sync(&self, file: &File) -> io::Result<()> {
        let entry = opcode::Fsync::new(fd_of(file)).flags(types::FsyncFlags::DATASYNC).build();
        // SAFETY: the entry refers only to the file, which is owned.
        unsafe { self.run(entry, file.clone()) }.await.0.map(drop)
    }

    pub async fn splice(
        &self,
        from: Reading,
        position: u64,
        to: Arc<io::PipeWriter>,
        len: usize,
    ) -> io::Result<usize> {
        let entry = opcode::Splice::new(
            fd_of(&from.0),
            position as i64,
            types::Fd(to.as_raw_fd()),
            -1,
            len as u32,
        );
        // SAFETY: the entry refers only to the file and the pipe, which are owned.
        unsafe { self.run(entry.build(), (from, to)) }.await.0
    }
}
