//! What an API declares about itself. Each does so once, beside its handler.
//!
//! To add one, put its request's name in the protocol crate's `with_requests!`, and implement [`Api`].

use std::ops::RangeInclusive;
use std::pin::Pin;

use futures_util::future::LocalBoxFuture;
use tailrace_protocol::wire::{Frame, Request, ThrottleField};

use super::client::Client;
use super::context::ShardContext;
use super::needs::NeedsOf;
use super::reservation::MemoryKind;
use super::response::{Hangup, Outgoing};
use crate::catalog::Catalog;

/// A request that the broker serves.
pub trait Api: Request + Send + 'static {
    /// Where its handler runs: one of those in `threads`.
    type Thread: Thread<Self>;

    const PROFILE: Profile;

    /// What it asks of its caller's ACLs, and how it is refused.
    const NEEDS: NeedsOf<Self>;

    const HANDLER: Handler<Self>;

    /// The memory for what its response will list, as far as the catalog tells. A handler that lists a
    /// coordinator's state, producers or settings reserves for that itself.
    fn listing_bytes(&self, _: &Catalog) -> usize {
        0
    }
}

pub type Handler<A> = <<A as Api>::Thread as Thread<A>>::Handler;

/// What is known of an API before a request of it is decoded.
pub struct Profile {
    pub versions: RangeInclusive<i16>,
    /// The pools that its frame and its work are charged to.
    pub memory: MemoryKind,
    /// Most responses begin with it. A test finds any that is declared wrongly.
    pub throttle: ThrottleField,
}

impl Profile {
    pub const fn new(versions: RangeInclusive<i16>, memory: MemoryKind) -> Profile {
        Profile { versions, memory, throttle: ThrottleField::First { since: 0 } }
    }

    pub const fn client(versions: RangeInclusive<i16>) -> Profile {
        Profile::new(versions, MemoryKind::Client)
    }

    pub const fn admin(versions: RangeInclusive<i16>) -> Profile {
        Profile::new(versions, MemoryKind::Admin)
    }

    pub const fn throttle(self, throttle: ThrottleField) -> Profile {
        Profile { throttle, ..self }
    }

    pub const fn throttle_since(self, since: i16) -> Profile {
        self.throttle(ThrottleField::First { since })
    }
}

/// A place where handlers run. It decides what they are given, and whether they must be `Send`.
pub trait Thread<A> {
    type Handler;

    fn route() -> Route;
}

/// How a connection gets a request answered.
#[derive(Clone, Copy)]
pub enum Route {
    /// It overlaps the produce requests before it.
    Pipelined,
    /// It runs alone, once those before it are answered.
    Alone(fn(Exchange<'_>) -> Answering<'_>),
}

/// A request that runs alone, and the connection that it came on.
pub struct Exchange<'a> {
    pub context: &'a ShardContext,
    pub client: &'a mut Client,
    pub frame: Frame,
    /// A request that waits, for records or for its group, stops when this finishes.
    pub hurry: Pin<&'a mut dyn Future<Output = ()>>,
}

/// It is boxed so that an idle connection does not hold room for it.
pub type Answering<'a> = LocalBoxFuture<'a, Result<Outgoing, Hangup>>;
