//! The scheduler of one storage device, shared by all shards.
//!
//! Appends, their syncs and reads of cached data are never queued: they only report how long they
//! took. Every other read waits here for a [`Permit`], and the cold lane backs off when the live stream
//! slows down.

mod fair;
mod owner;
mod semaphore;
mod window;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use owner::{Class, IoOwner};
pub use semaphore::{FairSemaphore, Permit};
pub use window::PIECE_BYTES;
use window::{Signs, Usual, Window};

use crate::histogram::Histogram;

/// If no read ends in this time, those in flight are stuck, and no longer hold the others back.
pub const STUCK_AFTER: Duration = Duration::from_millis(500);

/// See the module.
pub struct Device {
    name: String,
    semaphore: FairSemaphore,
    window: Mutex<Window>,
    /// How many reads have begun and ended.
    begun: AtomicU64,
    ended: AtomicU64,
    /// For each kind of [`Live`] operation.
    usual: [Usual; 3],
    saw_live: AtomicBool,
    saw_journal: AtomicBool,
    saw_stall: AtomicBool,
    /// Live operations with a read beside them: those that were not slowed, and those that were.
    beside: [AtomicU32; 2],
    waits: [Histogram; Class::ALL.len()],
    sync_times: Histogram,
}

/// What a device's scheduler is doing. The arrays are in the order of [`Class::ALL`].
#[derive(Clone, Copy, Debug)]
pub struct DeviceLoad {
    /// How much may be in flight now.
    pub window_bytes: usize,
    /// How much is.
    pub in_flight_bytes: usize,
    /// The reads that wait.
    pub waiting: [usize; Class::ALL.len()],
    /// All that has been admitted.
    pub admitted_bytes: [u64; Class::ALL.len()],
}

/// The operations that the live stream waits for.
#[derive(Clone, Copy)]
pub enum Live {
    Write,
    Sync,
    /// A write that is durable by itself.
    Journal,
}

/// One of them, in progress.
pub struct LiveOperation {
    started: Instant,
    /// How many reads had ended by then.
    ended: u64,
}

/// Leave to have one read in flight.
pub struct Admission {
    device: Arc<Device>,
    _permit: Permit,
}

impl Device {
    /// An idle one.
    pub fn new(name: String) -> Device {
        Device {
            name,
            semaphore: FairSemaphore::new(PIECE_BYTES),
            window: Mutex::new(Window::new(now())),
            begun: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            usual: Default::default(),
            saw_live: AtomicBool::new(false),
            saw_journal: AtomicBool::new(false),
            saw_stall: AtomicBool::new(false),
            beside: Default::default(),
            waits: Default::default(),
            sync_times: Histogram::default(),
        }
    }

    /// The kernel's name for it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How long the syncs of its files took.
    pub fn sync_times(&self) -> &Histogram {
        &self.sync_times
    }

    /// How long the reads of a class waited to be admitted.
    pub fn waits(&self, class: Class) -> &Histogram {
        &self.waits[class as usize]
    }

    /// Its state now.
    pub fn load(&self) -> DeviceLoad {
        let (waiting, admitted_bytes) = self.semaphore.by_class();
        let (window_bytes, in_flight_bytes) =
            (self.semaphore.capacity_bytes(), self.semaphore.used_bytes());
        DeviceLoad { window_bytes, in_flight_bytes, waiting, admitted_bytes }
    }

    /// Waits until a read of at most one piece is admitted.
    pub(crate) async fn admit(self: &Arc<Self>, owner: IoOwner, bytes: usize) -> Admission {
        let asked = now();
        let permit = self.semaphore.enter_past_stuck(owner, bytes, STUCK_AFTER).await;
        if let Some(rest) = self.rest().filter(|_| !owner.is_in_sync()) {
            tokio::time::sleep(rest).await;
        }
        self.admitted(owner, asked, permit)
    }

    /// The same, on a thread that may block.
    pub(crate) fn admit_blocking(self: &Arc<Self>, owner: IoOwner, bytes: usize) -> Admission {
        let asked = now();
        let permit = self.semaphore.enter_blocking(owner, bytes, STUCK_AFTER);
        if let Some(rest) = self.rest() {
            std::thread::sleep(rest);
        }
        self.admitted(owner, asked, permit)
    }

    fn window(&self) -> MutexGuard<'_, Window> {
        self.window.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn rest(&self) -> Option<Duration> {
        Some(self.window().rest(now())).filter(|rest| !rest.is_zero())
    }

    fn admitted(self: &Arc<Self>, owner: IoOwner, asked: Instant, _permit: Permit) -> Admission {
        self.waits(owner.class).record(now() - asked);
        self.begun.fetch_add(1, Relaxed);
        Admission { device: self.clone(), _permit }
    }

    pub(crate) fn begin_live(&self) -> LiveOperation {
        LiveOperation { started: now(), ended: self.ended.load(Relaxed) }
    }

    /// Takes no lock. With no cold reads, it seldom writes to memory that other shards read.
    pub(crate) fn end_live(&self, kind: Live, operation: LiveOperation) {
        let (took, usual) = (now() - operation.started, &self.usual[kind as usize]);
        let raise = |flag: &AtomicBool| {
            if !flag.load(Relaxed) {
                flag.store(true, Relaxed);
            }
        };
        raise(&self.saw_live);
        if matches!(kind, Live::Journal) {
            raise(&self.saw_journal);
        }
        let was_alone = self.begun.load(Relaxed) == operation.ended;
        if was_alone && (!usual.is_known() || fastrand::u8(..8) == 0) {
            usual.learn(took);
        } else if !was_alone {
            // Until the usual time is known it counts as zero, which errs towards the live stream.
            let (is_slowed, is_stalled) = usual.judge(took);
            self.beside[usize::from(is_slowed)].fetch_add(1, Relaxed);
            if is_stalled {
                raise(&self.saw_stall);
            }
        }
    }
}

/// The runtime's clock, so that a simulation which pauses it does not depend on the machine's speed.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

impl Drop for Admission {
    fn drop(&mut self) {
        let device = &self.device;
        device.ended.fetch_add(1, Relaxed);
        let [unharmed, slowed] = device.beside.each_ref().map(|count| count.swap(0, Relaxed));
        let [is_live, is_journaled, has_stalled] =
            [&device.saw_live, &device.saw_journal, &device.saw_stall]
                .map(|it| it.swap(false, Relaxed));
        let (signs, mut window) =
            (Signs { is_live, is_journaled, slowed, unharmed, has_stalled }, device.window());
        if let Some(bytes) = window.adjust(now(), signs) {
            device.semaphore.resize(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn live_operation(device: &Device, took: Duration) {
        let operation = device.begin_live();
        let started = operation.started - took;
        device.end_live(Live::Sync, LiveOperation { started, ..operation });
    }

    #[test]
    fn slow_sync_shrinks_the_window_only_if_a_read_was_beside_it() {
        let device = Arc::new(Device::new("test".into()));
        let read = || device.admit_blocking(IoOwner::BACKGROUND, PIECE_BYTES);
        let judge = || {
            std::thread::sleep(Duration::from_millis(100));
            drop(read());
        };
        while device.load().window_bytes < 4 * PIECE_BYTES {
            drop(read());
        }
        live_operation(&device, Duration::from_secs(1));
        live_operation(&device, Duration::from_secs(10));
        judge();
        assert!(device.load().window_bytes >= 4 * PIECE_BYTES);

        let beside = read();
        live_operation(&device, Duration::from_secs(10));
        drop(beside);
        if device.load().window_bytes > PIECE_BYTES {
            judge();
        }
        assert_eq!(device.load().window_bytes, PIECE_BYTES);
    }
}
