//! Makes a panic on any thread of a broker or an engine a reason for all of it to stop.
//!
//! A runtime catches its tasks' panics and carries on, which would leave a process that looks alive
//! and never answers. Only a panic hook sees them all, those of other crates' tasks too. The hook
//! passes every panic on to the one before it, and acts only for threads that have joined an alarm.

use std::cell::RefCell;
use std::panic::{self, PanicHookInfo};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::watch;

/// How soon the hook is back after the host program has replaced it.
const REARM_EVERY: Duration = Duration::from_secs(1);

thread_local! {
    static JOINED: RefCell<Option<Alarm>> = const { RefCell::new(None) };
}

/// Shared by threads that stand or fall together. It keeps the first reason that it is given.
#[derive(Clone, Default)]
pub struct Alarm(watch::Sender<Option<Arc<str>>>);

impl Alarm {
    /// The calling thread's, or else a new one. Whatever starts threads passes it on to them.
    pub fn current() -> Alarm {
        JOINED.with_borrow(Clone::clone).unwrap_or_default()
    }

    /// From now on, a panic on the calling thread raises it.
    pub fn join(&self) {
        arm();
        JOINED.set(Some(self.clone()));
    }

    /// Raises it for a fault that leaves a part dead, as a panic would.
    pub fn raise(&self, reason: String) {
        self.0.send_if_modified(|first| {
            let is_first = first.is_none();
            first.get_or_insert_with(|| reason.into());
            is_first
        });
    }

    /// Why it was raised, if it was.
    pub fn reason(&self) -> Option<Arc<str>> {
        self.0.borrow().clone()
    }

    /// Finishes once it is raised.
    pub async fn raised(&self) {
        let mut reasons = self.0.subscribe();
        while tokio::time::timeout(REARM_EVERY, reasons.wait_for(Option::is_some)).await.is_err() {
            arm();
        }
    }
}

/// Puts the hook in place, unless it is there or a later one has kept it to call.
fn arm() {
    static HOOK: Mutex<Weak<()>> = Mutex::new(Weak::new());
    let mut hook = HOOK.lock().unwrap_or_else(PoisonError::into_inner);
    if hook.strong_count() > 0 {
        return;
    }
    let (token, earlier) = (Arc::new(()), panic::take_hook());
    *hook = Arc::downgrade(&token);
    panic::set_hook(Box::new(move |panic| {
        let _held = &token;
        earlier(panic);
        if let Ok(Some(alarm)) = JOINED.try_with(|it| it.borrow().clone()) {
            alarm.raise(describe(panic));
        }
    }));
}

fn describe(panic: &PanicHookInfo) -> String {
    let thread = std::thread::current();
    let place = panic.location().map_or(String::new(), |at| format!(" at {at}"));
    let message = panic.payload_as_str().unwrap_or("no message");
    format!("thread {} panicked{place}: {message}", thread.name().unwrap_or("unnamed"))
}
