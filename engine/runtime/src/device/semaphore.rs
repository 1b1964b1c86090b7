//! A number of bytes that owners take and give back, from any thread, in fair order.
//!
//! Only cold work passes through a semaphore, so the live stream never meets its lock.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use tokio::sync::oneshot;

use super::fair::FairQueue;
use super::owner::{Class, IoOwner};

/// See the module. More than its capacity is granted once it is empty.
#[derive(Clone)]
pub struct FairSemaphore(Arc<Mutex<State>>);

struct State {
    capacity_bytes: usize,
    used_bytes: usize,
    queue: FairQueue<Waiter>,
    next_ticket: u64,
    /// Rises when the permits that are out are written off.
    era: u64,
    /// Rises then, and with each permit that comes back.
    progress: u64,
    waiting: [usize; Class::ALL.len()],
    admitted_bytes: [u64; Class::ALL.len()],
}

struct Waiter {
    ticket: u64,
    owner: IoOwner,
    grant: Grant,
}

enum Grant {
    Task(oneshot::Sender<Permit>),
    Thread(mpsc::SyncSender<Permit>),
}

/// Bytes taken from a semaphore until this is dropped.
pub struct Permit {
    semaphore: FairSemaphore,
    bytes: usize,
    era: u64,
}

/// A place in the queue, which is given up when this is dropped.
struct Ticket<'a> {
    semaphore: &'a FairSemaphore,
    owner: IoOwner,
    number: u64,
    /// The semaphore's `progress` when it was last looked at.
    seen: u64,
}

impl FairSemaphore {
    /// An unused semaphore.
    pub fn new(capacity_bytes: usize) -> FairSemaphore {
        FairSemaphore(Arc::new(Mutex::new(State {
            capacity_bytes,
            used_bytes: 0,
            queue: FairQueue::new(),
            next_ticket: 0,
            era: 0,
            progress: 0,
            waiting: [0; _],
            admitted_bytes: [0; _],
        })))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How much it lets out at once.
    pub fn capacity_bytes(&self) -> usize {
        self.lock().capacity_bytes
    }

    /// How much is out.
    pub fn used_bytes(&self) -> usize {
        self.lock().used_bytes
    }

    /// For each class, how many wait and how much has been admitted.
    pub(super) fn by_class(&self) -> ([usize; Class::ALL.len()], [u64; Class::ALL.len()]) {
        let state = self.lock();
        (state.waiting, state.admitted_bytes)
    }

    pub(super) fn resize(&self, capacity_bytes: usize) {
        self.change(|state| state.capacity_bytes = capacity_bytes);
    }

    /// Waits for `bytes`.
    pub async fn enter(&self, owner: IoOwner, bytes: usize) -> Permit {
        let (grant, granted) = oneshot::channel();
        let _ticket = self.join(owner, bytes, Grant::Task(grant));
        granted.await.expect("a waiter leaves the queue only with a permit")
    }

    /// The same, but permits that stay out for `stuck_after`, with none coming back, are written off.
    pub(super) async fn enter_past_stuck(
        &self,
        owner: IoOwner,
        bytes: usize,
        stuck_after: Duration,
    ) -> Permit {
        let (grant, mut granted) = oneshot::channel();
        let mut ticket = self.join(owner, bytes, Grant::Task(grant));
        loop {
            match tokio::time::timeout(stuck_after, &mut granted).await {
                Ok(permit) => return permit.expect("a waiter leaves the queue only with a permit"),
                Err(_) => ticket.write_off_if_stuck(),
            }
        }
    }

    /// The same, on a thread that may block.
    pub(super) fn enter_blocking(
        &self,
        owner: IoOwner,
        bytes: usize,
        stuck_after: Duration,
    ) -> Permit {
        let (grant, granted) = mpsc::sync_channel(1);
        let mut ticket = self.join(owner, bytes, Grant::Thread(grant));
        loop {
            match granted.recv_timeout(stuck_after) {
                Ok(permit) => return permit,
                Err(_) => ticket.write_off_if_stuck(),
            }
        }
    }

    fn join(&self, owner: IoOwner, bytes: usize, grant: Grant) -> Ticket<'_> {
        self.change(|state| {
            state.next_ticket += 1;
            state.waiting[owner.class as usize] += 1;
            state.queue.push(owner, bytes, Waiter { ticket: state.next_ticket, owner, grant });
            Ticket { semaphore: self, owner, number: state.next_ticket, seen: state.progress }
        })
    }

    /// Applies `change`, and admits all that then fits.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let (mut state, mut grants) = (self.lock(), Vec::new());
        let result = change(&mut state);
        loop {
            let (used, capacity) = (state.used_bytes, state.capacity_bytes);
            let fits = |bytes| used == 0 || used + bytes <= capacity;
            let Some((bytes, waiter)) = state.queue.pop_if(fits) else { break };
            state.used_bytes += bytes;
            state.waiting[waiter.owner.class as usize] -= 1;
            state.admitted_bytes[waiter.owner.class as usize] += bytes as u64;
            grants.push((waiter.grant, Permit { semaphore: self.clone(), bytes, era: state.era }));
        }
        // A permit that nobody takes comes straight back, through the lock.
        drop(state);
        for (grant, permit) in grants {
            match grant {
                Grant::Task(task) => drop(task.send(permit)),
                Grant::Thread(thread) => drop(thread.send(permit)),
            }
        }
        result
    }
}

impl Ticket<'_> {
    fn write_off_if_stuck(&mut self) {
        self.seen = self.semaphore.change(|state| {
            if state.progress == self.seen {
                (state.used_bytes, state.era) = (0, state.era + 1);
                state.progress += 1;
            }
            state.progress
        });
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.semaphore.change(|state| {
            if state.queue.remove(self.owner, |it| it.ticket == self.number).is_some() {
                state.waiting[self.owner.class as usize] -= 1;
            }
        });
    }
}

impl Permit {
    /// Moves up to `bytes` to a permit of their own.
    pub fn split(&mut self, bytes: usize) -> Permit {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Permit { semaphore: self.semaphore.clone(), bytes, era: self.era }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.semaphore.change(|state| {
            if state.era == self.era {
                state.used_bytes -= self.bytes;
                state.progress += 1;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    const OWNER: IoOwner = IoOwner::EMBEDDER;

    #[test]
    fn oversize_request_runs_alone_and_is_not_overtaken() {
        let semaphore = FairSemaphore::new(100);
        let held = semaphore.enter(OWNER, 1).now_or_never().unwrap();
        let (mut large, mut small) =
            (semaphore.enter(OWNER, 500).boxed(), semaphore.enter(OWNER, 1).boxed());
        assert!(large.as_mut().now_or_never().is_none() && small.as_mut().now_or_never().is_none());
        drop(held);
        let large = large.now_or_never().unwrap();
        assert!(small.as_mut().now_or_never().is_none());
        drop(large);
        assert!(small.now_or_never().is_some());
    }

    #[test]
    fn waiter_that_gives_up_holds_nothing_whether_or_not_it_was_granted() {
        let semaphore = FairSemaphore::new(100);
        let held = semaphore.enter(OWNER, 60).now_or_never().unwrap();
        let (mut first, mut second) =
            (semaphore.enter(OWNER, 60).boxed(), semaphore.enter(OWNER, 30).boxed());
        assert!(
            first.as_mut().now_or_never().is_none() && second.as_mut().now_or_never().is_none()
        );
        drop(first);
        assert_eq!(semaphore.used_bytes(), 90);
        drop((second, held));
        assert_eq!((semaphore.used_bytes(), semaphore.by_class().0), (0, [0; 4]));
    }

    #[tokio::test(start_paused = true)]
    async fn stuck_permit_holds_the_others_back_only_for_a_while() {
        let (semaphore, stuck_after) = (FairSemaphore::new(100), Duration::from_secs(1));
        let (stuck, started) = (semaphore.enter(OWNER, 100).await, tokio::time::Instant::now());
        let next = semaphore.enter_past_stuck(OWNER, 70, stuck_after).await;
        assert_eq!(started.elapsed(), stuck_after);
        drop(stuck);
        assert_eq!(semaphore.used_bytes(), 70);
        drop(next);
        assert_eq!(semaphore.used_bytes(), 0);
    }
}
