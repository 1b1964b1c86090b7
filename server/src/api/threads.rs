//! The places where a handler can run, and what it is given in each.

use std::pin::Pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, LocalBoxFuture};
use kafka_protocol::protocol::Request;

use super::context::{Caller, Node, ShardContext};
use super::declaration::{Api, Route, Thread};
use super::exchange::{Admitted, Answer, Answered, Wait, collect, run, spawn};
use super::permit::Permit;
use super::reservation::Reservation;
use super::response::{Outgoing, Unanswered};

/// How long a waiting request has to be answered, once its connection is ending.
const LAST_ANSWER_WITHIN: Duration = Duration::from_millis(100);

/// The connection's shard, which must never block. It is for requests that touch logs, or take no time.
pub struct OnShard;

/// The control runtime, where the response is encoded too.
pub struct OnControl;

/// The control runtime, for a request that may wait for minutes. Its handler lets go of the request
/// before the wait, never fails with `Outgrown`, and is dropped if the connection ends.
pub struct OnControlWaiting;

/// The connection's shard, by a route of its own that boxes no handler.
pub struct FastPath;

/// What a handler is given beside its request. `C` is what its thread shares.
pub struct Call<'a, C> {
    pub context: &'a C,
    pub caller: &'a Caller,
    pub permit: &'a Permit,
    pub version: i16,
    /// It is held until the response has been sent.
    pub memory: &'a mut Reservation,
}

type Handled<A> = Result<<A as Request>::Response, Unanswered>;
type ShardHandler<A> = for<'a> fn(Call<'a, ShardContext>, A) -> LocalBoxFuture<'a, Handled<A>>;
type ControlHandler<A> = for<'a> fn(Call<'a, Node>, A) -> BoxFuture<'a, Handled<A>>;

/// For a handler that always has a response.
pub fn infallible<T>(
    handler: impl Future<Output = T>,
) -> Pin<Box<impl Future<Output = Result<T, Unanswered>>>> {
    Box::pin(handler.map(Ok))
}

impl<A: Api<Thread = OnShard>> Thread<A> for OnShard {
    type Handler = ShardHandler<A>;

    fn route() -> Route {
        Route::Alone(|exchange| run(exchange, Wait::Short, on_shard::<A>))
    }
}

impl<A: Api<Thread = OnControl>> Thread<A> for OnControl {
    type Handler = ControlHandler<A>;

    fn route() -> Route {
        Route::Alone(|exchange| run(exchange, Wait::Short, on_control::<A>))
    }
}

impl<A: Api<Thread = OnControlWaiting>> Thread<A> for OnControlWaiting {
    type Handler = ControlHandler<A>;

    fn route() -> Route {
        Route::Alone(|exchange| run(exchange, Wait::Long, on_control_until_hurried::<A>))
    }
}

impl<A: Api<Thread = FastPath>> Thread<A> for FastPath {
    type Handler = Route;

    fn route() -> Route {
        A::HANDLER
    }
}

async fn on_shard<A: Api<Thread = OnShard>>(admitted: Admitted<'_>, request: A) -> Answered {
    let Admitted { context, client, permit, to, memory, .. } = admitted;
    let caller = client.caller();
    let call = Call { context, caller, permit: &permit, version: to.version, memory };
    let response = A::HANDLER(call, request).await?;
    Ok(Outgoing::of(to, &response)?.into())
}

async fn on_control<A: Api<Thread = OnControl>>(
    mut admitted: Admitted<'_>,
    request: A,
) -> Answered {
    let work = detach(&mut admitted, A::HANDLER, request);
    collect(admitted.client, spawn(admitted.context, admitted.client, work).await)
}

async fn on_control_until_hurried<A: Api<Thread = OnControlWaiting>>(
    mut admitted: Admitted<'_>,
    request: A,
) -> Answered {
    let work = detach(&mut admitted, A::HANDLER, request);
    let mut task = spawn(admitted.context, admitted.client, work);
    let given_up = async {
        admitted.hurry.await;
        tokio::time::sleep(LAST_ANSWER_WITHIN).await;
    };
    tokio::select! {
        biased;
        joined = &mut task => collect(admitted.client, joined),
        () = given_up => {
            task.abort();
            Ok(Answer::default())
        }
    }
}

/// The handler and the encoding of its response, with all that they need to leave the shard.
fn detach<A: Api>(
    admitted: &mut Admitted<'_>,
    handler: ControlHandler<A>,
    request: A,
) -> BoxFuture<'static, Result<Outgoing, Unanswered>> {
    let node = admitted.context.node.clone();
    let caller = admitted.client.caller().clone();
    let permit = admitted.permit.clone();
    let to = admitted.to;
    let mut memory = admitted.memory.take();
    Box::pin(async move {
        let call = Call {
            context: &*node,
            caller: &caller,
            permit: &permit,
            version: to.version,
            memory: &mut memory,
        };
        let response = handler(call, request).await?;
        let mut out = Outgoing::of(to, &response)?;
        out.hold(memory);
        Ok(out)
    })
}
