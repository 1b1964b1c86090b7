//! The way to a coordinator's task, and what such a task does when it cannot serve.

use std::pin::pin;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, NotCoordinator};
use tailrace_engine::{Batch, BatchError, Batches, Offset};
use tokio::sync::{mpsc, oneshot};

/// How many requests may queue, and so how many one turn takes.
pub const QUEUE_JOBS: usize = 256;

const READ_BYTES: usize = 1 << 20;

/// The outcome for each item of a request, in its order.
pub type Outcomes = Vec<Result<(), ResponseError>>;

/// A request. It is given the task's desk, or the reason why it cannot have it.
pub type Job<D> = Box<dyn FnOnce(Result<&mut D, ResponseError>) + Send>;

pub async fn submit<D, T>(
    queue: mpsc::Sender<Job<D>>,
    (job, answer): (Job<D>, oneshot::Receiver<T>),
) -> Result<T, ResponseError> {
    queue.send(job).await.map_err(|_| NotCoordinator)?;
    // A sender that outlived the roster's would keep the task from stopping.
    drop(queue);
    answer.await.map_err(|_| NotCoordinator)
}

/// Turns requests away until `work` is done. `None` if it is time to stop.
pub async fn refusing<D, T>(
    jobs: &mut mpsc::Receiver<Job<D>>,
    code: ResponseError,
    work: impl Future<Output = T>,
) -> Option<T> {
    let mut work = pin!(work);
    loop {
        tokio::select! {
            biased;
            done = &mut work => return Some(done),
            job = jobs.recv() => job?(Err(code)),
        }
    }
}

/// Shows every batch of a log to `feed`, with its checksum checked. `read` gives whole batches from
/// an offset on, and none only at the end.
pub async fn read_all<F: Future<Output = Result<Bytes, ResponseError>>>(
    read: impl Fn(Offset, usize) -> F,
    mut feed: impl FnMut(Batch<'_>) -> Result<(), BatchError>,
) -> Result<(), String> {
    let mut next = Offset(0);
    loop {
        let from = next;
        let bytes = read(from, READ_BYTES)
            .await
            .map_err(|code| format!("a read at offset {from} failed with {code}"))?;
        if bytes.is_empty() {
            return Ok(());
        }
        for batch in Batches::new(&bytes) {
            let fed = batch.and_then(|it| it.verify_crc().and_then(|()| feed(it)).map(|()| it));
            next = fed
                .map_err(|error| format!("at offset {next}: {error}"))?
                .header()
                .last_offset()
                .next();
        }
        if next <= from {
            return Err(format!("the batch at offset {from} ends before it"));
        }
    }
}
