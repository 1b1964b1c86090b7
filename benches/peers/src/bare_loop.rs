//! The least that a journal can do. Each turn copies every writer's value into one direct, synced
//! write over blocks that have been written before. A second thread writes the logs behind it, in
//! large buffered pieces.
//!
//! It has no checksums or indexes, and reuses the journal without syncing the logs.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::mem;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use anyhow::{Context, Result};
use memmap2::{Advice, MmapMut};
use rustix::fs::OFlags;

use crate::contender::{Contender, VALUE_BYTES, WRITERS, value};

const TURN_BYTES: usize = WRITERS * VALUE_BYTES;
const JOURNAL_BYTES: u64 = 64 << 20;
const HUGE_PAGE_BYTES: usize = 2 << 20;
const PAGE_BYTES: usize = 4096;
/// The logs share this much memory for what is not yet written.
const BEHIND_BYTES: usize = 32 << 20;
const MAX_PIECE_BYTES: usize = 512 << 10;
const MAX_QUEUED_PIECES: usize = 256;

struct Piece {
    log: usize,
    bytes: Vec<u8>,
}

/// What a log has that is only in the journal.
struct Pending {
    bytes: Vec<u8>,
    /// The size at which it is written.
    due_bytes: usize,
}

pub struct BareLoop {
    journal: File,
    position: u64,
    /// In a huge page if there is one, so that the device gets it in one piece.
    block: MmapMut,
    value: Vec<u8>,
    logs: Vec<Pending>,
    next_log: usize,
    piece_bytes: usize,
    pieces: SyncSender<Piece>,
    spare_buffers: Receiver<Vec<u8>>,
    /// Gives the size of all the logs.
    behind: JoinHandle<io::Result<u64>>,
}

impl BareLoop {
    pub fn open(dir: &Path, logs: usize) -> Result<Self> {
        let block = MmapMut::map_anon(HUGE_PAGE_BYTES)?;
        // A kernel may have none.
        let _ = block.advise(Advice::HugePage);
        let mut options = OpenOptions::new();
        options.write(true).create_new(true);
        options.custom_flags((OFlags::DIRECT | OFlags::DSYNC).bits() as i32);
        let mut journal = options.open(dir.join("journal")).context("cannot open a journal")?;
        (0..JOURNAL_BYTES).step_by(block.len()).try_for_each(|_| journal.write_all(&block))?;

        let create = |index| File::create(dir.join(format!("{index}.log")));
        let mut files = (0..logs).map(create).collect::<io::Result<Vec<_>>>()?;
        let (pieces, queued) = sync_channel(MAX_QUEUED_PIECES);
        let (spare, spare_buffers) = channel();
        let behind = thread::spawn(move || {
            for Piece { log, mut bytes } in queued {
                files[log].write_all(&bytes)?;
                bytes.clear();
                // At the end nobody wants it.
                let _ = spare.send(bytes);
            }
            files.iter().map(|file| Ok(file.metadata()?.len())).sum()
        });

        let piece_pages = ((BEHIND_BYTES / logs).min(MAX_PIECE_BYTES) / PAGE_BYTES).max(1);
        // The first pieces differ in size, so that the logs do not all come due in one turn.
        let pending = |index| Pending {
            bytes: Vec::new(),
            due_bytes: (piece_pages - piece_pages * index / logs) * PAGE_BYTES,
        };
        Ok(Self {
            journal,
            position: 0,
            block,
            value: value(),
            logs: (0..logs).map(pending).collect(),
            next_log: 0,
            piece_bytes: piece_pages * PAGE_BYTES,
            pieces,
            spare_buffers,
            behind,
        })
    }

    fn write_behind(&mut self, log: usize) -> Result<()> {
        let spare = self.spare_buffers.try_recv();
        let bytes = spare.unwrap_or_else(|_| Vec::with_capacity(self.piece_bytes));
        let full =
            mem::replace(&mut self.logs[log], Pending { bytes, due_bytes: self.piece_bytes });
        self.pieces.send(Piece { log, bytes: full.bytes }).ok().context("cannot write a log")
    }
}

impl Contender for BareLoop {
    fn append_until(&mut self, end: Instant) -> Result<u64> {
        let mut appends = 0;
        while Instant::now() < end {
            for writer in 0..WRITERS {
                self.block[writer * VALUE_BYTES..][..VALUE_BYTES].copy_from_slice(&self.value);
                let log = self.next_log;
                self.next_log = (log + 1) % self.logs.len();
                let pending = &mut self.logs[log];
                pending.bytes.extend_from_slice(&self.value);
                if pending.bytes.len() >= pending.due_bytes {
                    self.write_behind(log)?;
                }
            }
            self.journal.write_all_at(&self.block[..TURN_BYTES], self.position)?;
            self.position = (self.position + TURN_BYTES as u64) % JOURNAL_BYTES;
            appends += WRITERS as u64;
        }
        Ok(appends)
    }

    fn close(mut self: Box<Self>) -> Result<u64> {
        (0..self.logs.len()).try_for_each(|log| self.write_behind(log))?;
        drop(self.pieces);
        Ok(self.behind.join().expect("the logs' writer panicked")? / VALUE_BYTES as u64)
    }
}
