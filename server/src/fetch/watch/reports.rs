//! The flags that a session shares with its sentries. `server/tests/loom.rs` checks this file.

use super::sync::AtomicBool;
use super::sync::Ordering::SeqCst;

pub struct Reports {
    is_watched: Box<[AtomicBool]>,
    has_news: AtomicBool,
}

impl Reports {
    pub fn new(slots: usize) -> Reports {
        let is_watched = (0..slots).map(|_| AtomicBool::new(false)).collect();
        Reports { is_watched, has_news: AtomicBool::new(false) }
    }

    /// True if the slot had no sentry, so that the caller must post one.
    pub fn watch(&self, slot: usize) -> bool {
        !self.is_watched[slot].swap(true, SeqCst)
    }

    pub fn is_watched(&self, slot: usize) -> bool {
        self.is_watched[slot].load(SeqCst)
    }

    /// True if the caller must wake the session, which no earlier report is going to do.
    pub fn report(&self, slot: usize) -> bool {
        self.is_watched[slot].store(false, SeqCst);
        !self.has_news.swap(true, SeqCst)
    }

    pub fn has_news(&self) -> bool {
        self.has_news.load(SeqCst)
    }

    /// The slots of the reports that it forgets are seen as unwatched from here on.
    pub fn forget_news(&self) {
        self.has_news.swap(false, SeqCst);
    }
}
