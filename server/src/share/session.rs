//! Share sessions: the partitions that each member reads from this broker.
//!
//! A session is the broker's, since some clients acknowledge on a second connection. It ends with the
//! connection that opened it, and so do the member's locks.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use kafka_protocol::ResponseError::{
    self, InvalidShareSessionEpoch, ShareSessionLimitReached, ShareSessionNotFound,
};
use tailrace_coordinator::Text;
use tailrace_metadata::PartitionKey;
use tailrace_runtime::{Charge, MemoryPool};
use tokio::sync::Notify;

use super::lock;
use super::table::SharePartitions;

/// Estimates of what a session and each of its partitions take.
const SESSION_BYTES: usize = 512;
const PARTITION_BYTES: usize = 64;

pub struct Session {
    pub group: Text,
    pub member: Text,
    /// Wakes its fetch, when it ends or there may be more to acquire.
    pub waker: Arc<Notify>,
    /// `None` once it has ended.
    state: Mutex<Option<Open>>,
}

struct Open {
    /// That of its next request.
    epoch: i32,
    partitions: BTreeSet<PartitionKey>,
    charge: Charge,
}

impl Session {
    pub fn is_open(&self) -> bool {
        lock(&self.state).is_some()
    }

    fn end(&self) {
        *lock(&self.state) = None;
        self.waker.notify_one();
    }

    /// Takes a request in this epoch, unless it is another's turn.
    pub fn advance(&self, epoch: i32) -> Result<(), ResponseError> {
        let mut state = lock(&self.state);
        let open = state.as_mut().ok_or(ShareSessionNotFound)?;
        if open.epoch != epoch {
            return Err(InvalidShareSessionEpoch);
        }
        open.epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(())
    }

    /// Returns those of `named` that are new. After an error the session must be closed.
    pub fn update(
        &self,
        named: impl Iterator<Item = PartitionKey>,
        forgotten: impl Iterator<Item = PartitionKey>,
    ) -> Result<Vec<PartitionKey>, ResponseError> {
        let mut state = lock(&self.state);
        let Open { partitions, charge, .. } = state.as_mut().ok_or(ShareSessionNotFound)?;
        let added = Vec::from_iter(named.filter(|&key| partitions.insert(key)));
        forgotten.for_each(|key| _ = partitions.remove(&key));
        let size_bytes =
            fixed_bytes(&self.group, &self.member) + partitions.len() * PARTITION_BYTES;
        if charge.try_resize(size_bytes) { Ok(added) } else { Err(ShareSessionLimitReached) }
    }

    /// A different one is first each time, since the first may fill the response.
    pub fn partitions(&self) -> Vec<PartitionKey> {
        let mut keys =
            Vec::from_iter(lock(&self.state).iter().flat_map(|it| it.partitions.iter().copied()));
        let first = fastrand::usize(..=keys.len());
        keys.rotate_left(first);
        keys
    }
}

fn fixed_bytes(group: &str, member: &str) -> usize {
    SESSION_BYTES + group.len() + member.len()
}

/// Held by the connection that opened a session, which it closes when it is dropped.
pub struct SessionOwner {
    sessions: Arc<Sessions>,
    pub session: Arc<Session>,
}

impl Drop for SessionOwner {
    fn drop(&mut self) {
        self.sessions.close(&self.session);
    }
}

pub struct Sessions {
    max_count: usize,
    /// By group and member. Each is open.
    open: Mutex<HashMap<(Text, Text), Arc<Session>>>,
    partitions: Arc<SharePartitions>,
}

impl Sessions {
    pub fn new(max_count: usize, partitions: Arc<SharePartitions>) -> Sessions {
        Sessions { max_count, open: Mutex::default(), partitions }
    }

    /// It takes the place of the member's last one, whose locks it keeps.
    pub fn open(
        self: &Arc<Self>,
        group: Text,
        member: Text,
        pool: &MemoryPool,
    ) -> Result<SessionOwner, ResponseError> {
        let charge =
            pool.try_charge(fixed_bytes(&group, &member)).ok_or(ShareSessionLimitReached)?;
        let (key, mut open) = ((group.clone(), member.clone()), lock(&self.open));
        if open.len() >= self.max_count && !open.contains_key(&key) {
            return Err(ShareSessionLimitReached);
        }
        let state = Mutex::new(Some(Open { epoch: 1, partitions: BTreeSet::new(), charge }));
        let session = Arc::new(Session { group, member, waker: Arc::default(), state });
        open.insert(key, session.clone()).inspect(|earlier| earlier.end());
        Ok(SessionOwner { sessions: self.clone(), session })
    }

    pub fn find(&self, group: Text, member: Text) -> Result<Arc<Session>, ResponseError> {
        lock(&self.open).get(&(group, member)).cloned().ok_or(ShareSessionNotFound)
    }

    /// Ends it and its member's locks, unless it has ended already.
    pub fn close(&self, session: &Arc<Session>) {
        let (key, mut open) = ((session.group.clone(), session.member.clone()), lock(&self.open));
        if open.get(&key).is_some_and(|known| Arc::ptr_eq(known, session)) {
            open.remove(&key);
            session.end();
            // Under the lock, so that it takes nothing from the member's next session.
            self.partitions.release(&session.group, &session.member);
        }
    }
}
