//! What is known of the disk under the store: whether it has room, and how long it has kept a call waiting.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::lock;

/// A disk that takes longer is taken to have the room that it last had.
const MEASURE_WITHIN: Duration = Duration::from_millis(500);

const LOOK_FOR_ROOM_EVERY: Duration = Duration::from_millis(100);

/// Called on a blocking thread before each write, to make room on the disk. False if there is none.
pub type BeforeWrite = Arc<dyn Fn() -> bool + Send + Sync>;

pub struct Disk {
    before_write: BeforeWrite,
    had_room: AtomicBool,
    /// While it is set, writes wait for room, as they would for a disk that hangs.
    holds_back: AtomicBool,
    /// Each write that waits so holds a clone.
    held_back: Arc<()>,
    /// Held by the one thread that measures, so a hung disk takes no more of them.
    measuring: Arc<tokio::sync::Mutex<()>>,
    /// When each call that is under way began.
    calls: Mutex<Vec<Instant>>,
}

impl Disk {
    pub fn new(before_write: BeforeWrite) -> Disk {
        Disk {
            before_write,
            had_room: AtomicBool::new(true),
            holds_back: AtomicBool::new(false),
            held_back: Arc::default(),
            measuring: Arc::default(),
            calls: Mutex::default(),
        }
    }

    /// Makes room, and then runs `write`. It blocks.
    pub fn write<T>(&self, write: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        lock(&self.calls).push(began);
        self.had_room.store((self.before_write)(), Relaxed);
        let written = write();
        let mut calls = lock(&self.calls);
        let position = calls.iter().position(|&call| call == began);
        calls.swap_remove(position.expect("it was pushed above"));
        written
    }

    /// Whether it can take a write now.
    pub async fn has_room(self: &Arc<Self>) -> bool {
        let measure = async {
            let turn = self.measuring.clone().lock_owned().await;
            let disk = self.clone();
            spawn_blocking(move || {
                disk.write(|| ());
                drop(turn);
            })
            .await
        };
        let _ = timeout(MEASURE_WITHIN.saturating_sub(self.stalled_for()), measure).await;
        self.had_room.load(Relaxed)
    }

    /// Room ends it too.
    pub fn hold_writes_back(&self, holds_back: bool) {
        self.holds_back.store(holds_back, Relaxed);
    }

    /// Waits for as long as writes are held back.
    pub async fn admit(self: &Arc<Self>) {
        while self.holds_back.load(Relaxed) {
            let _held_back = self.held_back.clone();
            match self.has_room().await {
                true => self.hold_writes_back(false),
                false => sleep(LOOK_FOR_ROOM_EVERY).await,
            }
        }
    }

    /// Whether a write is held back, or has taken `limit`.
    pub fn is_stalled(&self, limit: Duration) -> bool {
        Arc::strong_count(&self.held_back) > 1 || self.stalled_for() >= limit
    }

    /// The age of the oldest call that has not returned.
    pub fn stalled_for(&self) -> Duration {
        lock(&self.calls).iter().min().map_or(Duration::ZERO, Instant::elapsed)
    }
}
