//! Reads and replays any journal whose checksums hold. The `journal` fuzz target runs this file too.
//!
//! An input is a journal without its padding, salt and checksums, which are put in here. So a change
//! to it reaches the code behind them. Each part starts with flags that can break them all the same.
//!
//! | Part | Fields |
//! |---|---|
//! | The file | How many bytes are cut off its end, in 2 |
//! | Each of two headers | Flags, the version in 2 bytes, and three numbers of 8 |
//! | Each frame | Flags, its block in 1, its sequence number in 8, its length in 2, and its entries |

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::{Buf, BufMut};
use futures_util::future::join_all;
use tailrace_engine::format::journal::{OnDamage, inspect, replay};
use tailrace_engine::{Error, LogConfig};

use super::layout::{self, BLOCK_BYTES, Frame};
use super::shard::{self, Files, JOURNAL, Shard, Sizes, append, disk_with, files_under};
use crate::rig::{self, ROOT};

pub const LOGS: usize = 2;
const SALT: u64 = 0x5a17_5a17_5a17_5a17;
const MAX_BLOCKS: usize = 32;

const BAD_CHECKSUM: u8 = 1;
const BAD_PAYLOAD: u8 = 2;
const BAD_SALT: u8 = 4;
const BAD_LENGTH: u8 = 8;

pub struct Sample {
    /// All but the journal.
    files: Files,
    headers: [[u64; 3]; 2],
    frames: Vec<Frame>,
    /// How many records each log had acknowledged.
    pub counts: Vec<usize>,
}

/// A kill after a freed lap, a fence and a roll. One log's newest segment has been lost.
pub static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let (machine, mut config) = (rig::formatted(0), LogConfig::default());
    config.segment_bytes = 700;
    let counts = rig::run(async {
        let shard = Shard::start(machine.simulated(), Sizes::USUAL);
        let mut logs = shard.logs(LOGS, &config).await;
        for step in 0..8 {
            let appended = join_all(logs.iter().map(|log| append(log, 10))).await;
            appended.into_iter().for_each(Result::unwrap);
            match step {
                0 => tokio::time::sleep(Duration::from_secs(70)).await,
                2 => {
                    logs[1].close().await.unwrap();
                    logs[1] = shard.open(1, &LogConfig::default()).await.unwrap();
                }
                _ => {}
            }
            if step == 4 {
                // The roll's checkpoint fails, so that the journal alone has the new segment.
                let stalled = shard::dir_of(0).join("tailrace.checkpoint.tmp");
                shard.disk.create_dir(&stalled).unwrap();
            }
        }
        logs.iter().map(|log| log.bounds().end.0 as usize).collect()
    });
    let mut files = files_under(&machine.simulated(), Path::new(ROOT));
    let journal = files.remove(Path::new(JOURNAL)).unwrap();
    files.retain(|_, content| !content.is_empty());
    let headers = [0, 1].map(|block| layout::header_fields(&journal, block));
    Sample { files, headers, frames: layout::frames(&journal), counts }
});

/// The input for the sample's journal, with only the first `frames` of its frames.
pub fn sample_input(frames: usize) -> Vec<u8> {
    let mut input = vec![0, 0];
    for fields in SAMPLE.headers {
        input.put_slice(&[0, 0, 1]);
        fields.iter().for_each(|&field| input.put_u64(field));
    }
    for Frame { position, sequence, payload } in SAMPLE.frames.iter().take(frames) {
        input.put_slice(&[0, (position / BLOCK_BYTES) as u8]);
        input.put_u64(*sequence);
        input.put_u16(payload.len() as u16);
        input.put_slice(payload);
    }
    input
}

/// The journal, and whether every frame whose checksums hold is one that the engine wrote.
fn forge(mut input: &[u8]) -> (Vec<u8>, bool) {
    let (mut journal, mut is_genuine) = (Vec::new(), true);
    let mut put = |position: usize, bytes: &[u8]| {
        let missing = (position + bytes.len()).saturating_sub(journal.len());
        journal.extend_from_slice(&vec![0; missing]);
        journal[position..][..bytes.len()].copy_from_slice(bytes);
    };
    let cut_bytes = input.try_get_u16().unwrap_or_default();
    for block in 0..2 {
        let Some(mut part) = input.split_off(..27) else { break };
        let (flags, version) = (part.get_u8(), part.get_u16());
        let salt = SALT ^ u64::from(flags & BAD_SALT);
        let mut header = layout::header(version, salt, [(); 3].map(|()| part.get_u64()));
        header[layout::HEADER_BYTES - 1] ^= flags & BAD_CHECKSUM;
        put(block * BLOCK_BYTES, &header);
    }
    while let Some(mut part) = input.split_off(..12) {
        let (flags, block, sequence) = (part.get_u8(), part.get_u8(), part.get_u64());
        let len = part.get_u16();
        let payload = input.split_off(..input.len().min(len.into())).unwrap().to_vec();
        let claimed_bytes = match flags & BAD_LENGTH {
            0 => payload.len() as u32,
            _ => u32::from(len) << (flags >> 4),
        };
        let position = usize::from(block) % MAX_BLOCKS * BLOCK_BYTES;
        let frame = Frame { position, sequence, payload };
        let mut bytes = frame.encode(SALT ^ u64::from(flags & BAD_SALT), claimed_bytes);
        bytes[layout::FRAME_HEADER_BYTES - 1] ^= flags & BAD_CHECKSUM;
        *bytes.last_mut().unwrap() ^= flags & BAD_PAYLOAD;
        put(position, &bytes);
        is_genuine &= flags & (BAD_CHECKSUM | BAD_PAYLOAD) != 0
            || SAMPLE.frames.iter().any(|it| it.payload == frame.payload);
    }
    journal.truncate(journal.len().saturating_sub(cut_bytes.into()));
    (journal, is_genuine)
}

/// What became of an input.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Its version is newer, or it names a log that cannot be one.
    Failed,
    /// Its entries are not the engine's, so only the logs' own checks could hold them to anything.
    Forged,
    /// How many records each log then has.
    Genuine(Vec<usize>),
}

/// Panics if the reader or the replay does, or if either breaks a promise that holds for any journal.
pub fn replay_forged(input: &[u8]) -> Outcome {
    let ((journal, is_genuine), root) = (forge(input), Path::new(ROOT));
    let (size_bytes, mut files) = (journal.len() as u64, SAMPLE.files.clone());
    files.insert(JOURNAL.into(), journal);
    let disk = disk_with(&files);
    let contents = match inspect(&disk, root) {
        Err(Error::NewerFormat { .. }) => return Outcome::Failed,
        other => other.unwrap().remove(0),
    };
    for log in &contents.logs {
        assert!(log.writes.iter().all(|it| it.stored_at.end <= size_bytes));
        assert!(log.size_bytes() <= size_bytes * MAX_BLOCKS as u64 && log.offsets().start.0 >= 0);
    }
    if !contents.damage.is_empty() {
        let refused = replay(&disk, root, &[], OnDamage::Refuse);
        assert!(matches!(refused, Err(Error::Corrupt { .. })), "{refused:?}");
        assert!(files_under(&disk, root) == files, "a refusal changed something");
    }
    let replayed = match replay(&disk, root, &[], OnDamage::Skip) {
        Err(Error::Io { .. }) if !is_genuine => return Outcome::Failed,
        other => other.unwrap(),
    };
    assert!(replayed.problems.len() >= contents.damage.len(), "damage went unreported");
    assert!(inspect(&disk, root).unwrap().is_empty(), "the journal is left");
    if is_genuine {
        return Outcome::Genuine(shard::counts_after_restart(disk, LOGS));
    }
    rig::run(async {
        let shard = Shard::start(disk, Sizes::USUAL);
        for number in 0..LOGS {
            let log = shard.open(number, &LogConfig::default()).await.unwrap();
            // The second log was closed, and so has a checkpoint.
            assert!(number == 0 || log.bounds().end.0 >= 4, "synced offsets would be used again");
            let read = rig::read(&log, log.bounds().start.0, 1 << 20).await;
            assert!(matches!(read, Ok(_) | Err(Error::Corrupt { .. })), "{read:?}");
        }
    });
    Outcome::Forged
}
