//! The steps that every request takes round its handler: memory, decoding, permission and quotas.

use std::pin::Pin;
use std::time::Duration;

use futures_util::future::BoxFuture;
use kafka_protocol::messages::RequestHeader;
use tailrace_metadata::QuotaKind;
use tailrace_protocol::wire::{Frame, WireError};
use tailrace_runtime::boxed;
use tokio::task::{JoinError, JoinHandle};

use super::client::Client;
use super::context::ShardContext;
use super::declaration::{Answering, Api, Exchange};
use super::footprint;
use super::permit::Permit;
use super::reservation::{MemoryKind, Outgrown, Reservation};
use super::response::{Hangup, Outgoing, ReplyTo, Unanswered};
use crate::quota::timed;

/// A request that has its memory and its permit.
pub struct Admitted<'a> {
    pub context: &'a ShardContext,
    pub client: &'a mut Client,
    pub permit: Permit,
    pub to: ReplyTo,
    pub memory: &'a mut Reservation,
    pub hurry: Pin<&'a mut dyn Future<Output = ()>>,
}

#[derive(Default)]
pub struct Answer {
    pub out: Outgoing,
    /// How long a quota on bytes throttles the client.
    pub for_bytes: Option<(QuotaKind, Duration)>,
}

impl From<Outgoing> for Answer {
    fn from(out: Outgoing) -> Answer {
        Answer { out, for_bytes: None }
    }
}

pub type Answered = Result<Answer, Unanswered>;

/// How long a handler may wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// Its frame is kept, so that it can start again if it outgrows its memory.
    Short,
    /// Its frame must not stay in memory through the wait, so it never starts again.
    Long,
}

type Decoded<A> = Result<(RequestHeader, A), WireError>;

/// Decodes a frame, and reserves for each part before it is allocated. If that would take waiting, it
/// lets go of all of `memory`.
pub fn try_decode<A: Api>(frame: &Frame, memory: &mut Reservation) -> Result<Decoded<A>, Outgrown> {
    let kind = A::PROFILE.memory;
    let decoded = memory.try_in_parts(|grow| {
        let has_room = grow(footprint::of_frame(kind, frame.size_bytes()));
        has_room.then(|| frame.decode(&mut |claim| grow(footprint::of_claim(kind, claim))))
    })?;
    Ok(decoded.expect("a frame that has its memory is decoded"))
}

/// [`try_decode`], again with more room until it has enough.
pub async fn decode<A: Api>(frame: &Frame, memory: &mut Reservation) -> Decoded<A> {
    let mut has_waited = false;
    loop {
        let outgrown = match try_decode(frame, memory) {
            Ok(decoded) => {
                if has_waited {
                    memory.trim();
                }
                return decoded;
            }
            Err(outgrown) => outgrown,
        };
        Box::pin(memory.make_room(outgrown)).await;
        has_waited = true;
    }
}

/// Answers a request that runs alone.
pub fn run<'a, A: Api>(
    exchange: Exchange<'a>,
    wait: Wait,
    handle: impl AsyncFn(Admitted<'_>, A) -> Answered + 'a,
) -> Answering<'a> {
    let Exchange { context, client, mut frame, mut hurry } = exchange;
    boxed(|| async move {
        let to = ReplyTo::from(&frame);
        let mut memory = open_reservation(context, client, A::PROFILE.memory);
        let Answer { mut out, for_bytes } = loop {
            let (header, request) = decode::<A>(&frame, &mut memory).await?;
            let spare = (wait == Wait::Short).then_some(frame);
            client.identify(context, &header).await?;
            // It is a slice of the frame.
            drop(header);
            let answered = match admit(context, client, request, to, &mut memory) {
                Ok(Verdict::Admitted(permit, request)) => {
                    let (memory, hurry) = (&mut memory, hurry.as_mut());
                    handle(Admitted { context, client, permit, to, memory, hurry }, request).await
                }
                Ok(Verdict::Refused(task)) => collect(client, task.await),
                Err(outgrown) => Err(outgrown.into()),
            };
            let outgrown = match answered {
                Ok(answer) => break answer,
                Err(Unanswered::Hangup(hangup)) => return Err(hangup),
                Err(Unanswered::Outgrown(outgrown)) => outgrown,
            };
            frame = spare.expect("a request that may wait long does not start again");
            memory.release();
            Box::pin(memory.make_room(outgrown)).await;
        };
        out.hold(memory);
        let throttle_time_ms = client.charge(context, for_bytes);
        if throttle_time_ms > 0 {
            out.set_throttle_time::<A>(A::PROFILE.throttle, to.version, throttle_time_ms);
        }
        Ok(out)
    })
}

enum Verdict<A> {
    Admitted(Permit, A),
    /// The task that builds the refusal, which may be as large as the request.
    Refused(JoinHandle<Timed>),
}

/// Checks what the request needs as a whole, and then reserves for what it will list.
fn admit<A: Api>(
    context: &ShardContext,
    client: &Client,
    request: A,
    to: ReplyTo,
    memory: &mut Reservation,
) -> Result<Verdict<A>, Outgrown> {
    let caller = client.caller();
    match A::NEEDS(&request).admit(context.access(&caller.principal, caller.host)) {
        Ok(permit) => {
            let catalog = context.shard.catalog();
            memory.try_grow(request.listing_bytes(&catalog))?;
            Ok(Verdict::Admitted(permit, request))
        }
        Err(denied) => {
            let refuse = async move { Ok(Outgoing::of(to, &denied.answer(request, to.version))?) };
            Ok(Verdict::Refused(spawn(context, client, Box::pin(refuse))))
        }
    }
}

/// What a follower's fetches take is bounded by its replicas, and they must not wait behind consumers.
fn open_reservation(context: &ShardContext, client: &Client, kind: MemoryKind) -> Reservation {
    let is_exempt = kind == MemoryKind::Fetch && client.is_follower();
    context.memory.open(kind, if is_exempt { usize::MAX } else { kind.free_bytes() })
}

/// What a task on the control runtime made, and how long it ran.
type Timed = (Result<Outgoing, Unanswered>, Duration);

/// Starts `work` on the control runtime. [`collect`] adds the time that it took to the client's.
pub fn spawn(
    context: &ShardContext,
    client: &Client,
    work: BoxFuture<'static, Result<Outgoing, Unanswered>>,
) -> JoinHandle<Timed> {
    context.node.control.spawn(timed(client.stopwatch().is_on(), work))
}

pub fn collect(client: &Client, joined: Result<Timed, JoinError>) -> Answered {
    let (answered, spent) = joined.map_err(Hangup::from)?;
    client.stopwatch().add(spent);
    answered.map(Answer::from)
}
