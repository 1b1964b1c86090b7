//! A few threads for calls that block, started only when there is work for them.
//!
//! The queue has no limit of its own: whoever adds a job waits for it, or it closes a descriptor.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use super::sys;
use crate::alarm::Alarm;

type Job = Box<dyn FnOnce() + Send>;

/// See the module. Its threads run on `cores`, or with none given, anywhere.
pub struct Pool {
    name: &'static str,
    max_threads: usize,
    cores: Vec<usize>,
    is_polite: bool,
    /// That of the thread which made the pool.
    alarm: Alarm,
    state: Mutex<State>,
    work: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: Vec<JoinHandle<()>>,
    idle: usize,
    stopped: bool,
}

impl Pool {
    /// One whose threads have the usual priority.
    pub fn new(name: &'static str, max_threads: usize, cores: &[usize]) -> Arc<Pool> {
        Pool::build(name, max_threads, cores, false)
    }

    /// One whose threads give their core up to a shard that wants it.
    pub fn polite(name: &'static str, max_threads: usize, cores: &[usize]) -> Arc<Pool> {
        Pool::build(name, max_threads, cores, true)
    }

    fn build(
        name: &'static str,
        max_threads: usize,
        cores: &[usize],
        is_polite: bool,
    ) -> Arc<Pool> {
        let (state, work) = Default::default();
        let (cores, alarm) = (cores.to_vec(), Alarm::current());
        Arc::new(Pool { name, max_threads, cores, is_polite, alarm, state, work })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues `job`. It is dropped unrun if the pool has stopped or can start no thread.
    pub fn submit(self: &Arc<Pool>, job: Job) {
        let mut state = self.lock();
        if !state.stopped
            && state.jobs.len() >= state.idle
            && state.threads.len() < self.max_threads
        {
            let pool = self.clone();
            match std::thread::Builder::new().name(self.name.into()).spawn(move || pool.serve()) {
                Ok(thread) => state.threads.push(thread),
                Err(error) => tracing::warn!("cannot start a {} thread: {error}", self.name),
            }
        }
        if state.threads.is_empty() {
            // Dropping the job can close a file, which submits again.
            drop(state);
            return;
        }
        state.jobs.push_back(job);
        drop(state);
        self.work.notify_one();
    }

    fn serve(&self) {
        self.alarm.join();
        sys::enter_pool_thread(&self.cores);
        if self.is_polite {
            sys::lower_thread_priority();
        }
        let mut state = self.lock();
        loop {
            if let Some(job) = state.jobs.pop_front() {
                drop(state);
                // A panic has raised the alarm. The thread stays for the jobs that stopping takes.
                let _ = catch_unwind(AssertUnwindSafe(job));
                state = self.lock();
            } else if state.stopped {
                return;
            } else {
                state.idle += 1;
                state = self.work.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.idle -= 1;
            }
        }
    }

    /// Runs what is queued, then ends the threads.
    pub fn stop(&self) {
        let threads = {
            let mut state = self.lock();
            state.stopped = true;
            std::mem::take(&mut state.threads)
        };
        self.work.notify_all();
        for thread in threads {
            let _ = thread.join();
        }
    }
}
