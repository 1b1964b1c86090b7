//! Starts and stops the shard threads.

use std::rc::Rc;
use std::sync::{Arc, mpsc as blocking};
use std::thread::JoinHandle;

use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use super::router::{Inbox, Job, Router};
use crate::alarm::Alarm;
use crate::counters::Counters;
use crate::error::{Error, Result};
use crate::io::{self, Backend, Driver, Io};
use crate::memory::MIN_SHARD_BYTES;

/// Jobs from other threads that one shard queues.
const OUTSIDE_JOBS: usize = 256;

/// What the shards may use.
#[derive(Clone, Debug)]
pub struct ShardOptions {
    /// One shard runs for each.
    pub cores: Vec<usize>,
    /// Whether each shard is held on its core.
    pub pin: bool,
    /// How they do disk I/O.
    pub backend: Backend,
    /// The budget for all shards together. `None` derives it from the machine.
    pub memory_bytes: Option<u64>,
}

/// What one shard builds its state from.
pub struct ShardParts<S> {
    /// The way to other shards.
    pub router: Rc<Router<S>>,
    /// The way to files.
    pub io: Io,
    /// Its share of the memory budget.
    pub memory_bytes: u64,
    /// Its share of the descriptors that logs may keep open.
    pub max_open_files: usize,
}

/// The running threads. Dropping this stops them, with whatever they were doing. So does the
/// [`Alarm`] of the thread that started them, which a panic on any of them raises.
pub struct Shards<S> {
    handle: ShardHandle<S>,
    threads: Vec<(oneshot::Sender<()>, JoinHandle<()>)>,
}

/// Lets any thread give work to the shards.
pub struct ShardHandle<S>(Arc<[Door<S>]>);

struct Door<S> {
    jobs: mpsc::Sender<Job<S>>,
    counters: Arc<Counters>,
}

impl<S> Clone for ShardHandle<S> {
    fn clone(&self) -> ShardHandle<S> {
        ShardHandle(self.0.clone())
    }
}

impl<S: 'static> ShardHandle<S> {
    /// How many shards there are.
    pub fn shard_count(&self) -> usize {
        self.0.len()
    }

    /// Each shard's counters.
    pub fn counters(&self) -> impl Iterator<Item = &Counters> {
        self.0.iter().map(|door| &*door.counters)
    }

    /// Calls `start` on `shard`, and runs the task that it returns.
    /// The task goes on if this future is dropped.
    pub async fn run<T, F>(
        &self,
        shard: usize,
        start: impl FnOnce(Rc<S>) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        self.submit(shard, start).await?.await.map_err(|_| Error::Stopped)
    }

    /// The first half of [`ShardHandle::run`]. Jobs start in the order in which this finishes.
    pub async fn submit<T, F>(
        &self,
        shard: usize,
        start: impl FnOnce(Rc<S>) -> F + Send + 'static,
    ) -> Result<oneshot::Receiver<T>>
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let (reply, result) = oneshot::channel();
        let job = move |state: &Rc<S>| {
            let task = start(state.clone());
            spawn_local(async move { drop(reply.send(task.await)) });
        };
        self.send(shard, job).await.map(|()| result)
    }

    /// Has `shard` call `job`, with no task. It takes its turn with those of [`ShardHandle::submit`].
    pub async fn send(
        &self,
        shard: usize,
        job: impl FnOnce(&Rc<S>) + Send + 'static,
    ) -> Result<()> {
        self.0[shard].jobs.send(Box::new(job)).await.map_err(|_| Error::Stopped)
    }
}

impl<S: 'static> Shards<S> {
    /// Starts the threads. Each calls `init` inside its event loop to build its state.
    pub fn start(
        options: &ShardOptions,
        init: impl Fn(ShardParts<S>) -> S + Send + Sync + 'static,
    ) -> Result<Shards<S>> {
        let count = options.cores.len();
        let setup = |cause| Error::Setup(format!("cannot start a shard: {cause}"));
        let shard_bytes = shard_memory_bytes(options)?;
        let inboxes = (0..count).map(|_| Inbox::new()).collect::<Result<_, _>>().map_err(setup)?;
        let (options, alarm) = (options.clone(), Alarm::current());
        let plan = Arc::new(Plan { options, shard_bytes, inboxes, alarm, init });

        let channels = (0..count).map(|_| mpsc::channel(OUTSIDE_JOBS));
        let (doors, queues): (Vec<_>, Vec<_>) =
            channels.map(|(jobs, queue)| (Door { jobs, counters: Arc::default() }, queue)).unzip();
        let mut shards = Shards { handle: ShardHandle(doors.into()), threads: Vec::new() };
        let (started, reports) = blocking::channel();
        for (id, jobs) in queues.into_iter().enumerate() {
            let (stop, stopped) = oneshot::channel();
            let (plan, started) = (plan.clone(), started.clone());
            let counters = shards.handle.0[id].counters.clone();
            let thread = std::thread::Builder::new().name(format!("shard-{id}")).spawn(move || {
                plan.alarm.join();
                match plan.set_up(id, counters) {
                    Err(error) => drop(started.send(Err(error))),
                    Ok(mut driver) => {
                        let _ = started.send(Ok(driver.fallback_reason.take()));
                        drop(started);
                        let io = driver.io();
                        driver.run(plan.serve(id, io, jobs, stopped));
                    }
                }
            });
            shards.threads.push((stop, thread.map_err(setup)?));
        }
        drop(started);
        let fallbacks: Vec<Option<String>> = reports.iter().collect::<Result<_>>()?;
        if let Some(reason) = fallbacks.into_iter().flatten().next() {
            tracing::warn!("using epoll and a thread pool, which is slower: {reason}");
        }
        Ok(shards)
    }

    /// The way in from other threads.
    pub fn handle(&self) -> &ShardHandle<S> {
        &self.handle
    }
}

impl<S> Drop for Shards<S> {
    fn drop(&mut self) {
        let (stops, threads): (Vec<_>, Vec<_>) = self.threads.drain(..).unzip();
        drop(stops);
        for thread in threads {
            let _ = thread.join();
        }
    }
}

impl ShardOptions {
    /// The budget for all shards together. If none is set it is a 64th of what the process may use,
    /// from 64 MiB to 2 GiB: the rest is worth more as page cache.
    pub fn budget_bytes(&self) -> u64 {
        let least = 4 * self.cores.len() as u64 * MIN_SHARD_BYTES;
        let derived = || (io::available_memory_bytes() / 64).clamp(64 << 20, 2 << 30).max(least);
        self.memory_bytes.unwrap_or_else(derived)
    }
}

fn shard_memory_bytes(options: &ShardOptions) -> Result<u64> {
    let count = options.cores.len() as u64;
    let least = count * MIN_SHARD_BYTES;
    match options.budget_bytes() {
        total if total < least => Err(Error::Setup(format!(
            "a memory budget of {total} bytes is too small: {count} shards need at least {least}"
        ))),
        total => Ok(total / count.max(1)),
    }
}

/// What the threads share.
struct Plan<S, I> {
    options: ShardOptions,
    shard_bytes: u64,
    inboxes: Arc<[Inbox<S>]>,
    alarm: Alarm,
    init: I,
}

impl<S: 'static, I: Fn(ShardParts<S>) -> S> Plan<S, I> {
    fn set_up(&self, id: usize, counters: Arc<Counters>) -> Result<Driver> {
        let ShardOptions { cores, pin, backend, .. } = &self.options;
        if !io::enter_shard_thread(pin.then_some(cores[id])) {
            return Err(Error::Setup(format!("cannot pin a shard to CPU {}", cores[id])));
        }
        Driver::new(*backend, if *pin { &cores[id..=id] } else { cores }, counters)
    }

    async fn serve(
        &self,
        id: usize,
        io: Io,
        mut jobs: mpsc::Receiver<Job<S>>,
        stopped: oneshot::Receiver<()>,
    ) {
        let router = Rc::new(Router::new(id, self.inboxes.clone(), io.clone()));
        let state = Rc::new((self.init)(ShardParts {
            router: router.clone(),
            io,
            memory_bytes: self.shard_bytes,
            // The other half is for connections.
            max_open_files: (io::open_file_limit() / 2 / self.inboxes.len()).max(8),
        }));
        spawn_local(async move { router.send_outboxes().await });
        let (inboxes, shared) = (self.inboxes.clone(), state.clone());
        spawn_local(async move {
            if let Err(error) = inboxes[id].serve(&shared).await {
                Alarm::current().raise(format!("shard {id} cannot watch its mailbox: {error}"));
            }
        });
        spawn_local(async move {
            while let Some(job) = jobs.recv().await {
                job(&state);
            }
        });
        // In a task of its own, since this future is polled on every turn of the loop.
        let alarm = self.alarm.clone();
        let ending = spawn_local(async move {
            tokio::select! {
                _ = stopped => {}
                () = alarm.raised() => {}
            }
        });
        let _ = ending.await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    struct Collector {
        router: Rc<Router<Collector>>,
        received: RefCell<Vec<u32>>,
    }

    fn two_shards() -> ShardOptions {
        let core = io::choose_cores(None).unwrap()[0];
        ShardOptions {
            cores: vec![core; 2],
            pin: false,
            backend: Backend::Auto,
            memory_bytes: None,
        }
    }

    #[tokio::test]
    async fn panic_in_a_task_stops_every_shard_and_fails_those_who_wait() {
        let options = two_shards();
        let shards = Shards::start(&options, |_| ()).unwrap();
        let mut waiting = Vec::new();
        for shard in 0..2 {
            let forever = |_| std::future::pending::<()>();
            waiting.push(shards.handle().submit(shard, forever).await.unwrap());
        }
        let plant = async |_| drop(spawn_local(async { panic!("a bug") }));
        let _ = shards.handle().run(0, plant).await;
        for answer in waiting {
            let ended = tokio::time::timeout(std::time::Duration::from_secs(60), answer).await;
            assert!(ended.expect("the shard stops").is_err());
        }
    }

    #[tokio::test]
    async fn flood_in_both_directions_arrives_whole_and_in_order() {
        const CALLS: u32 = 50_000;
        let options = two_shards();
        let init =
            |parts: ShardParts<_>| Collector { router: parts.router, received: RefCell::default() };
        let shards = Shards::start(&options, init).unwrap();
        let flood = async |here: Rc<Collector>| {
            let peer = 1 - here.router.id();
            let mut answers = Vec::new();
            for number in 0..CALLS {
                here.router.room(peer).await;
                answers.push(here.router.call(&here, peer, move |there, reply| {
                    there.received.borrow_mut().push(number);
                    there.router.reply(reply, number);
                }));
            }
            for (number, answer) in (0..).zip(answers) {
                assert_eq!(answer.await, Ok(number));
            }
        };
        tokio::try_join!(shards.handle().run(0, flood), shards.handle().run(1, flood)).unwrap();
        for shard in 0..2 {
            let received = shards.handle().run(shard, async |it| it.received.take()).await.unwrap();
            assert!(received.into_iter().eq(0..CALLS));
        }
    }
}
