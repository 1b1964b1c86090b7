//! Explores every interleaving of the engine's lock-free code. The files under test are the
//! production ones; only `crate::sync` differs.

#[path = "../src/shard/mailbox.rs"]
mod mailbox;
#[path = "../src/memory/pool.rs"]
mod pool;

mod sync {
    use std::collections::VecDeque;
    pub use std::sync::Arc;

    pub use loom::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};

    pub struct AtomicWaker(loom::future::AtomicWaker);

    impl AtomicWaker {
        pub fn new() -> AtomicWaker {
            AtomicWaker(loom::future::AtomicWaker::new())
        }

        pub fn register(&self, waker: &std::task::Waker) {
            self.0.register_by_ref(waker);
        }

        pub fn wake(&self) {
            self.0.wake();
        }
    }

    /// Stands in for crossbeam's queue, which loom cannot see into. It orders no more than a queue
    /// must: the lock is invisible to loom, so a `pop` may miss a `push` that has happened.
    pub struct ArrayQueue<T> {
        capacity: usize,
        pushed: AtomicUsize,
        items_and_popped: std::sync::Mutex<(VecDeque<T>, usize)>,
    }

    impl<T> ArrayQueue<T> {
        pub fn new(capacity: usize) -> ArrayQueue<T> {
            ArrayQueue {
                capacity,
                pushed: AtomicUsize::new(0),
                items_and_popped: Default::default(),
            }
        }

        pub fn push(&self, item: T) -> Result<(), T> {
            {
                let (items, _) = &mut *self.items_and_popped.lock().unwrap();
                if items.len() == self.capacity {
                    return Err(item);
                }
                items.push_back(item);
            }
            self.pushed.fetch_add(1, Ordering::Release);
            Ok(())
        }

        pub fn pop(&self) -> Option<T> {
            let pushed = self.pushed.load(Ordering::Acquire);
            let (items, popped) = &mut *self.items_and_popped.lock().unwrap();
            (*popped < pushed).then(|| {
                *popped += 1;
                items.pop_front().unwrap()
            })
        }
    }
}

use std::sync::Arc;

use loom::sync::{Condvar, Mutex};
use loom::thread;
use mailbox::Mailbox;
use pool::MemoryPool;

/// An eventfd: a ring is remembered until it is waited for, and there are no spurious wake-ups.
#[derive(Default)]
struct Bell(Mutex<bool>, Condvar);

impl Bell {
    fn ring(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }

    fn wait(&self) {
        let mut rung = self.0.lock().unwrap();
        while !std::mem::take(&mut *rung) {
            rung = self.1.wait(rung).unwrap();
        }
    }
}

/// A lost wake-up leaves the receiver asleep, which loom reports as a deadlock.
fn deliver(senders: &'static [&'static [u8]], check: fn(Vec<u8>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(4);
    model.check(move || {
        let shared = Arc::new((Mailbox::new(4), Bell::default()));
        for &messages in senders {
            let shared = shared.clone();
            thread::spawn(move || {
                for &message in messages {
                    shared.0.send(message, || shared.1.ring()).unwrap();
                }
            });
        }
        let mut received = Vec::new();
        while received.len() < senders.concat().len() {
            match shared.0.receive_or_sleep() {
                Some(message) => received.push(message),
                None => shared.1.wait(),
            }
        }
        check(received);
    });
}

#[test]
fn mailbox_wakes_the_receiver_for_every_message_in_order() {
    deliver(&[&[1, 2]], |received| assert_eq!(received, [1, 2]));
}

#[test]
fn mailbox_wakes_the_receiver_for_two_senders() {
    deliver(&[&[1], &[2]], |received| assert!(received == [1, 2] || received == [2, 1]));
}

#[test]
fn mailbox_wakes_only_a_sleeping_receiver_and_only_once() {
    loom::model(|| {
        let mailbox = Mailbox::new(2);
        let wakes = std::cell::Cell::new(0);
        let send = |message| mailbox.send(message, || wakes.set(wakes.get() + 1));
        assert_eq!((send(1), wakes.get()), (Ok(()), 0));
        assert_eq!([mailbox.receive_or_sleep(), mailbox.receive_or_sleep()], [Some(1), None]);
        assert_eq!(([send(2), send(3), send(4)], wakes.get()), ([Ok(()), Ok(()), Err(4)], 1));
    });
}

#[test]
fn pool_wakes_a_waiter_when_other_threads_release() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let pool = MemoryPool::new(10);
        for charge in [pool.try_charge(4).unwrap(), pool.try_charge(6).unwrap()] {
            thread::spawn(move || drop(charge));
        }
        let _all = loom::future::block_on(pool.charge(10));
        assert_eq!(pool.used_bytes(), pool.capacity_bytes());
    });
}
