//! A queue that shares bytes evenly at each level of the tree of owners.
//!
//! At every level the branch that has been served least goes next. Within one owner, order is kept.
//! In-sync followers have a tree of their own, which goes first.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;

use super::owner::IoOwner;

/// How far behind the others a branch may start. An owner with one request at a time leaves the
/// queue between requests, and would otherwise lose its place each time.
const CREDIT_BYTES: u64 = 8 << 20;

/// Branches with nothing waiting that a node remembers, before it forgets them all.
const MAX_IDLE_BRANCHES: usize = 64;

type Path = [(u64, u64)];

pub struct FairQueue<T> {
    first: Node<T>,
    rest: Node<T>,
}

struct Node<T> {
    /// What it has been given, on its parent's scale.
    served: u64,
    cost: u64,
    /// Only a leaf has any.
    items: VecDeque<(usize, T)>,
    branches: FxHashMap<u64, Node<T>>,
    /// `served` and key of each branch that has something waiting.
    waiting: BTreeSet<(u64, u64)>,
    /// The highest `served` at which a branch has been picked.
    front: u64,
}

impl<T> FairQueue<T> {
    pub fn new() -> FairQueue<T> {
        FairQueue { first: Node::new(1), rest: Node::new(1) }
    }

    fn tree(&mut self, owner: IoOwner) -> &mut Node<T> {
        if owner.is_in_sync() { &mut self.first } else { &mut self.rest }
    }

    pub fn push(&mut self, owner: IoOwner, bytes: usize, item: T) {
        self.tree(owner).push(&owner.path(), bytes, item);
    }

    /// The item that is next, with its size, if that `fits`.
    pub fn pop_if(&mut self, fits: impl Fn(usize) -> bool) -> Option<(usize, T)> {
        if self.first.is_idle() { self.rest.pop_if(&fits) } else { self.first.pop_if(&fits) }
    }

    /// Takes out one of an owner's items, at no cost to it.
    pub fn remove(&mut self, owner: IoOwner, is_it: impl Fn(&T) -> bool) -> Option<T> {
        self.tree(owner).remove(&owner.path(), &is_it)
    }
}

impl<T> Node<T> {
    fn new(cost: u64) -> Node<T> {
        let (items, branches, waiting) = Default::default();
        Node { served: 0, cost, items, branches, waiting, front: CREDIT_BYTES }
    }

    fn is_idle(&self) -> bool {
        self.items.is_empty() && self.waiting.is_empty()
    }

    fn push(&mut self, path: &Path, bytes: usize, item: T) {
        let Some((&(key, cost), rest)) = path.split_first() else {
            return self.items.push_back((bytes, item));
        };
        if self.branches.len() > 2 * self.waiting.len() + MAX_IDLE_BRANCHES {
            self.branches.retain(|_, branch| !branch.is_idle());
        }
        // A new name brings no credit, or changing names would beat keeping one.
        let new = || Node { served: self.front, ..Node::new(cost) };
        let branch = self.branches.entry(key).or_insert_with(new);
        if branch.is_idle() {
            branch.served = branch.served.max(self.front - CREDIT_BYTES);
            self.waiting.insert((branch.served, key));
        }
        branch.push(rest, bytes, item);
    }

    fn pop_if(&mut self, fits: &impl Fn(usize) -> bool) -> Option<(usize, T)> {
        let Some(&(served, key)) = self.waiting.first() else {
            return self.items.pop_front_if(|(bytes, _)| fits(*bytes));
        };
        let branch = self.branches.get_mut(&key)?;
        let (bytes, item) = branch.pop_if(fits)?;
        self.waiting.pop_first();
        self.front = self.front.max(served);
        branch.served += bytes as u64 * branch.cost;
        if !branch.is_idle() {
            self.waiting.insert((branch.served, key));
        }
        Some((bytes, item))
    }

    fn remove(&mut self, path: &Path, is_it: &impl Fn(&T) -> bool) -> Option<T> {
        let Some((&(key, _), rest)) = path.split_first() else {
            let at = self.items.iter().position(|(_, item)| is_it(item))?;
            return self.items.remove(at).map(|(_, item)| item);
        };
        let branch = self.branches.get_mut(&key)?;
        let item = branch.remove(rest, is_it)?;
        if branch.is_idle() {
            self.waiting.remove(&(branch.served, key));
        }
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BYTES: usize = 256 << 10;

    fn client(principal: &str, host: u8, id: &str) -> IoOwner {
        IoOwner::client(principal, [10, 0, 0, host].into(), id)
    }

    /// Each owner keeps so many requests of such a size waiting. Returns its percentage of the bytes.
    fn shares(owners: &[(IoOwner, usize, usize)]) -> Vec<usize> {
        let (mut queue, mut served) = (FairQueue::new(), vec![0; owners.len()]);
        for (at, &(owner, connections, bytes)) in owners.iter().enumerate() {
            (0..connections).for_each(|_| queue.push(owner, bytes, at));
        }
        for _ in 0..20_000 {
            let (bytes, at) = queue.pop_if(|_| true).unwrap();
            served[at] += bytes;
            queue.push(owners[at].0, bytes, at);
        }
        let total: usize = served.iter().sum();
        served.iter().map(|bytes| (100 * bytes + total / 2) / total).collect()
    }

    #[test]
    fn neither_connections_nor_large_requests_buy_a_larger_share() {
        let [many, few, large] = ["many", "few", "large"].map(|id| client("u", 1, id));
        assert_eq!(shares(&[(many, 30, BYTES), (few, 1, BYTES), (large, 2, 8 * BYTES)]), [33; 3]);
    }

    #[test]
    fn shares_go_by_principal_then_host_then_client_id() {
        let owners =
            [client("a", 1, "x"), client("b", 1, "x"), client("b", 2, "x"), client("b", 2, "y")];
        let [a, b, c, d] = shares(&owners.map(|it| (it, 4, BYTES)))[..] else { panic!() };
        assert!((a, b) == (50, 25) && c.abs_diff(d) <= 1, "{a} {b} {c} {d}");
    }

    #[test]
    fn every_class_keeps_its_share() {
        let owners = [IoOwner::CATCH_UP, client("u", 1, "x"), IoOwner::BACKGROUND];
        assert_eq!(shares(&owners.map(|it| (it, 50, BYTES))), [60, 30, 10]);
    }

    #[test]
    fn in_sync_followers_go_before_everyone_and_share_evenly() {
        let (first, second) = (IoOwner::follower(1, true), IoOwner::follower(2, true));
        let owners = [IoOwner::follower(3, false), client("u", 1, "x"), first, second];
        assert_eq!(shares(&owners.map(|it| (it, 4, BYTES))), [0, 0, 50, 50]);
    }

    #[test]
    fn long_absence_earns_only_a_bounded_credit() {
        let (mut queue, busy, absent) =
            (FairQueue::new(), client("u", 1, "a"), client("u", 1, "b"));
        for owner in [absent].into_iter().chain([busy; 1000]) {
            queue.push(owner, BYTES, owner);
            queue.pop_if(|_| true).unwrap();
        }
        [absent; 1000].into_iter().chain([busy]).for_each(|it| queue.push(it, BYTES, it));
        let ahead = std::iter::from_fn(|| queue.pop_if(|_| true)).position(|it| it.1 == busy);
        assert!(ahead.unwrap().abs_diff(CREDIT_BYTES as usize / BYTES) <= 2, "{ahead:?}");
    }

    #[test]
    fn names_that_come_and_go_are_forgotten() {
        let mut queue = FairQueue::new();
        for number in 0..1000 {
            let owner = client(&number.to_string(), 1, "x");
            queue.push(owner, BYTES, number);
            match number % 2 {
                0 => assert_eq!(queue.remove(owner, |it| *it == number), Some(number)),
                _ => assert_eq!(queue.pop_if(|_| true), Some((BYTES, number))),
            }
        }
        assert!(queue.rest.is_idle());
        assert!(queue.rest.branches.values().all(|it| it.branches.len() <= MAX_IDLE_BRANCHES + 1));
    }
}
