//! Who a read is for, which decides its share.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::IpAddr;

/// The kinds of work that wait for a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// Replicas that are behind, and state that the broker must read back, such as a coordinator's.
    CatchUp,
    /// Clients.
    Consumer,
    /// Work that nobody waits for: uploads, compaction and scrubbing.
    Background,
    /// Followers that are in sync, which producers wait for. They go before all the others.
    InSync,
}

impl Class {
    /// Every class.
    pub const ALL: [Class; 4] = [Class::CatchUp, Class::Consumer, Class::Background, Class::InSync];

    /// What metrics call it.
    pub fn name(self) -> &'static str {
        ["catch_up", "consumer", "background", "in_sync"][self as usize]
    }

    /// What a byte costs it. When the first three wait, they get 60%, 30% and 10%.
    pub(super) fn cost(self) -> u64 {
        [1, 2, 6, 1][self as usize]
    }
}

/// A place in the tree of shares: a class, and in it a principal, a host and a client id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IoOwner {
    pub(super) class: Class,
    client: [u64; 3],
}

impl IoOwner {
    /// The broker, reading its own state back.
    pub const CATCH_UP: IoOwner = IoOwner { class: Class::CatchUp, client: [0; 3] };
    /// A program that embeds the engine.
    pub const EMBEDDER: IoOwner = IoOwner { class: Class::Consumer, client: [0; 3] };
    /// Upkeep.
    pub const BACKGROUND: IoOwner = IoOwner { class: Class::Background, client: [0; 3] };

    /// Another broker, copying records.
    pub fn follower(node: i32, is_in_sync: bool) -> IoOwner {
        let class = if is_in_sync { Class::InSync } else { Class::CatchUp };
        IoOwner { class, client: [1, node as u64, 0] }
    }

    /// A client, however many connections it has.
    pub fn client(principal: &str, host: IpAddr, client_id: &str) -> IoOwner {
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let client =
            [hasher.hash_one(principal), hasher.hash_one(host), hasher.hash_one(client_id)];
        IoOwner { class: Class::Consumer, client }
    }

    pub fn is_in_sync(&self) -> bool {
        self.class == Class::InSync
    }

    /// Each branch from the root to this owner, and what a byte costs on it.
    pub(super) fn path(&self) -> [(u64, u64); 4] {
        let [principal, host, client_id] = self.client;
        [(self.class as u64, self.class.cost()), (principal, 1), (host, 1), (client_id, 1)]
    }
}
