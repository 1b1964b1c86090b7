//! An owner's part in a produce request: it queues the batches, and answers when they are safe.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use futures_util::future::join;
use kafka_protocol::ResponseError;
use tailrace_engine::batch::ValidBatch;
use tailrace_engine::local::{Receipt, Tally};
use tailrace_engine::{Error, Offset};
use tailrace_metadata::replica::Acks;
use tailrace_runtime::{Reply, Router};
use tokio::time::{sleep, timeout, timeout_at};

use crate::catalog::{Place, TopicRef};
use crate::replica::{Replica, Replicas};
use crate::shard::{Answers, Gathering, Retries, Shard, Turn, share_out};

/// How long a full disk's refusal waits for another broker to lead, and how often it looks.
const HAND_OVER_WITHIN: Duration = Duration::from_secs(2);
const HAND_OVER_LOOK_EVERY: Duration = Duration::from_millis(10);

/// A batch that is in its log.
pub struct Acked {
    pub base_offset: Offset,
    pub log_append_time: Option<i64>,
    pub log_start: Offset,
    /// How long its write took, with the sync if one was due. Zero for a retry.
    pub disk_time: Duration,
    /// How long it then waited for followers.
    pub commit_time: Duration,
}

/// Queues the batches behind those of earlier calls. The result does not need to be awaited for
/// them to be written.
pub async fn append(
    shard: &Rc<Shard>,
    batches: Vec<Result<(Place, ValidBatch), ResponseError>>,
    acks: Acks,
) -> Gathering<Acked> {
    share_out(shard, batches, move |owner, share, reply| queue(owner, share, acks, reply)).await
}

fn queue(
    shard: &Rc<Shard>,
    batches: Vec<(Place, ValidBatch)>,
    acks: Acks,
    reply: Reply<Answers<Acked>>,
) {
    let asked = |(place, batch): &(Place, ValidBatch)| Asked {
        place: *place,
        turn: batch.header().into(),
        is_stamped: batch.header().is_log_append_time(),
    };
    let unanswered = |_| Err(ResponseError::UnknownServerError);
    let share = Rc::new(Share {
        replicas: Rc::downgrade(&shard.replicas),
        router: shard.router.clone(),
        retries: shard.retries.clone(),
        acks,
        asked: batches.iter().map(asked).collect(),
        answers: RefCell::new(batches.iter().map(unanswered).collect()),
        unanswered: Cell::new(batches.len()),
        uncommitted: RefCell::default(),
        without_room: RefCell::default(),
        reply: Cell::new(Some(reply)),
    });
    for (slot, (place, mut batch)) in batches.into_iter().enumerate() {
        let (topic, index) = (|| TopicRef::Id(place.key.topic), place.key.index);
        match appendable(&shard.replicas, place, acks) {
            Ok(replica) => {
                shard.retries.place_in_line(|| [topic()], index, &mut batch);
                replica.log.append_to_tally(batch, place.epoch, (share.clone(), slot))
            }
            Err(code) => {
                shard.retries.expect(&topic(), index, batch.header(), code);
                share.answer(slot, Err(code));
            }
        }
    }
}

fn appendable(replicas: &Replicas, place: Place, acks: Acks) -> Result<Rc<Replica>, ResponseError> {
    let replica = replicas.leader(place)?;
    replica.leading(place.epoch, |leader| leader.admit(acks))??;
    Ok(replica)
}

/// Waits for the followers, and takes back the answer of each batch that they do not get in time.
async fn await_commits(
    replicas: &Replicas,
    uncommitted: Vec<Uncommitted>,
    patience: Duration,
    answers: &mut Answers<Acked>,
) {
    let Some(since) = uncommitted.first().map(|it| it.written) else { return };
    for Uncommitted { slot, place, end, .. } in uncommitted {
        let committed = async { replicas.leader(place)?.committed(place.epoch, end).await };
        match timeout_at((since + patience).into(), committed).await {
            Ok(Ok(())) => answers[slot].iter_mut().for_each(|it| it.commit_time = since.elapsed()),
            Ok(Err(code)) => answers[slot] = Err(code),
            Err(_) => answers[slot] = Err(ResponseError::RequestTimedOut),
        }
    }
}

/// A client that is refused sooner asks this broker again, and backs off for longer each time.
async fn await_hand_over(replicas: &Replicas, places: Vec<Place>, acks: Acks) {
    let handed_over = async {
        while places.iter().any(|&place| replicas.has_heir(place)) {
            sleep(HAND_OVER_LOOK_EVERY).await;
        }
    };
    let patience = if let Acks::All(patience) = acks { patience } else { Duration::MAX };
    let _ = timeout(patience.min(HAND_OVER_WITHIN), handed_over).await;
}

/// The batches of one request that one shard owns. It needs a task only to wait for other brokers.
struct Share {
    /// Its logs hold this.
    replicas: Weak<Replicas>,
    router: Rc<Router<Shard>>,
    retries: Rc<Retries>,
    acks: Acks,
    asked: Vec<Asked>,
    answers: RefCell<Answers<Acked>>,
    unanswered: Cell<usize>,
    uncommitted: RefCell<Vec<Uncommitted>>,
    /// Those that a full disk has refused.
    without_room: RefCell<Vec<Place>>,
    reply: Cell<Option<Reply<Answers<Acked>>>>,
}

#[derive(Clone, Copy)]
struct Asked {
    place: Place,
    turn: Turn,
    is_stamped: bool,
}

/// A batch that is written, and whose answer holds only once `end` is committed.
struct Uncommitted {
    slot: usize,
    place: Place,
    end: Offset,
    written: Instant,
}

impl Tally for Share {
    fn settle(&self, slot: usize, outcome: tailrace_engine::Result<Receipt>) {
        let Receipt { appended, bounds, disk_time } = match outcome {
            Ok(receipt) => receipt,
            Err(error) => {
                if matches!(error, Error::DiskFull(_)) {
                    self.without_room.borrow_mut().push(self.asked[slot].place);
                }
                let code = self.replicas.upgrade().map(|it| it.refuse(&error));
                return self.refuse(slot, code.unwrap_or(ResponseError::NotLeaderOrFollower));
            }
        };
        let (Asked { place, is_stamped, .. }, end) =
            (self.asked[slot], appended.last_offset.next());
        if self.acks.must_wait(end, bounds) {
            self.uncommitted.borrow_mut().push(Uncommitted {
                slot,
                place,
                end,
                written: Instant::now(),
            });
        }
        let acked = Acked {
            base_offset: appended.base_offset,
            log_append_time: is_stamped.then_some(appended.max_timestamp),
            log_start: bounds.earliest,
            disk_time,
            commit_time: Duration::ZERO,
        };
        self.answer(slot, Ok(acked));
    }
}

impl Share {
    fn refuse(&self, slot: usize, mut code: ResponseError) {
        let Asked { place, turn, .. } = self.asked[slot];
        let (topic, index) = (&TopicRef::Id(place.key.topic), place.key.index);
        if code != ResponseError::OutOfOrderSequenceNumber {
            self.retries.expect(topic, index, turn, code);
        } else if self.retries.excuses(topic, index, turn) {
            // What every client retries, and takes to mean that nothing was written.
            code = ResponseError::NotEnoughReplicas;
        }
        self.answer(slot, Err(code));
    }

    fn answer(&self, slot: usize, answer: Result<Acked, ResponseError>) {
        self.answers.borrow_mut()[slot] = answer;
        self.unanswered.update(|count| count - 1);
        if self.unanswered.get() > 0 {
            return;
        }
        let (Some(replicas), Some(reply)) = (self.replicas.upgrade(), self.reply.take()) else {
            return;
        };
        let (mut answers, uncommitted) = (self.answers.take(), self.uncommitted.take());
        let without_room = self.without_room.take();
        if uncommitted.is_empty() && without_room.is_empty() {
            return self.router.reply(reply, answers);
        }
        let (router, acks) = (self.router.clone(), self.acks);
        tokio::task::spawn_local(async move {
            let commits = async {
                if let Acks::All(patience) = acks {
                    await_commits(&replicas, uncommitted, patience, &mut answers).await;
                }
            };
            match without_room.is_empty() {
                true => commits.await,
                false => {
                    _ = join(commits, Box::pin(await_hand_over(&replicas, without_room, acks)))
                        .await
                }
            }
            router.reply(reply, answers);
        });
    }
}
