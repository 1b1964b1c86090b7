//! The store's file, on which a write waits for room as it would for a disk that hangs.
//!
//! A disk can fill between any check and the write after it, and a vote cannot be refused. Both redb and
//! Raft would stop for good at the first error.

use std::io::ErrorKind;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redb::{BackendError, StorageBackend};

const TRY_EVERY: Duration = Duration::from_millis(100);

type Result<T> = std::result::Result<T, BackendError>;

/// While it is set, writes wait. It is not at a start or a stop, which must end.
pub type Patience = Arc<AtomicBool>;

#[derive(Debug)]
pub struct Patient<F> {
    pub file: F,
    pub patience: Patience,
}

impl<F> Patient<F> {
    fn once_there_is_room(&self, write: impl Fn(&F) -> Result<()>) -> Result<()> {
        let mut has_waited = false;
        loop {
            match write(&self.file) {
                Err(BackendError::Io(error))
                    if matches!(
                        error.kind(),
                        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
                    ) && self.patience.load(Relaxed) =>
                {
                    if !std::mem::replace(&mut has_waited, true) {
                        tracing::error!("a write to the metadata store waits for room: {error}");
                    }
                    std::thread::sleep(TRY_EVERY);
                }
                written => return written,
            }
        }
    }
}

macro_rules! forward_locks {
    ($($name:ident -> $output:ty),*) => {$(
        fn $name(&self, start: Bound<u64>, end: Bound<u64>) -> Result<$output> {
            self.file.$name(start, end)
        }
    )*};
}

impl<F: StorageBackend> StorageBackend for Patient<F> {
    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.once_there_is_room(|file| file.write(offset, data))
    }

    fn set_len(&self, len: u64) -> Result<()> {
        self.once_there_is_room(|file| file.set_len(len))
    }

    /// Never tried again, since a failed sync may have dropped the pages.
    fn sync_data(&self) -> Result<()> {
        self.file.sync_data()
    }

    fn len(&self) -> Result<u64> {
        self.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.file.read(offset, out)
    }

    fn close(&self) -> Result<()> {
        self.file.close()
    }

    forward_locks!(
        try_lock_range -> bool, try_lock_shared_range -> bool, query_lock_range -> bool,
        lock_range -> (), lock_shared_range -> (), unlock_range -> ()
    );
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn only_a_lack_of_room_is_waited_out_and_only_with_patience() {
        for (kind, is_patient, expected) in [
            (ErrorKind::StorageFull, true, (true, 3)),
            (ErrorKind::StorageFull, false, (false, 1)),
            (ErrorKind::Other, true, (false, 1)),
        ] {
            let patient = Patient { file: Cell::new(0), patience: Arc::new(is_patient.into()) };
            let written =
                patient.once_there_is_room(|tries| match tries.replace(tries.get() + 1) {
                    2 => Ok(()),
                    _ => Err(BackendError::Io(kind.into())),
                });
            assert_eq!((written.is_ok(), patient.file.get()), expected, "{kind:?}");
        }
    }
}
