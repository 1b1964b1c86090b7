//! A request on its way to a state machine, and its answer while that waits for a write.

use kafka_protocol::ResponseError;
use tokio::sync::oneshot;

/// The outcome for each item of a request, in its order.
pub type Outcomes = Vec<Result<(), ResponseError>>;

/// A request. It is given the state machine, or the reason why it cannot have it.
pub type Job<M> = Box<dyn FnOnce(Result<(&mut M, &mut Pending), ResponseError>) + Send>;

/// A job that is answered at the end of its step, and where that answer will come. Reads wait for the
/// step's write too, since they saw its changes.
pub fn job<M, T: Send + 'static>(
    work: impl FnOnce(&mut M) -> Result<T, ResponseError> + Send + 'static,
) -> (Job<M>, oneshot::Receiver<Result<T, ResponseError>>) {
    let (caller, answer) = oneshot::channel();
    let job: Job<M> = Box::new(move |served| match served {
        Ok((machine, pending)) => {
            let result = work(machine);
            pending.0.push(Box::new(move |written| _ = caller.send(written.and(result))));
        }
        Err(code) => _ = caller.send(Err(code)),
    });
    (job, answer)
}

type HeldAnswer = Box<dyn FnOnce(Result<(), ResponseError>) + Send>;

/// The answers that wait until their step's records are committed.
#[derive(Default)]
pub struct Pending(Vec<HeldAnswer>);

impl Pending {
    /// Sends them, or the error in their place.
    pub fn release(&mut self, written: Result<(), ResponseError>) {
        self.0.drain(..).for_each(|answer| answer(written));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
