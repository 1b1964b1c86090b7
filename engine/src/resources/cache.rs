//! A map of bounded size.

use std::cell::RefCell;
use std::hash::Hash;

use lru::LruCache;
use rustc_hash::FxBuildHasher;

/// Keeps the most recently used entries, and allocates only for those it has.
pub struct Cache<K, V> {
    entries: RefCell<LruCache<K, V, FxBuildHasher>>,
    capacity: usize,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Cache<K, V> {
        Cache { entries: RefCell::new(LruCache::unbounded_with_hasher(FxBuildHasher)), capacity }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.entries.borrow_mut().get(key).cloned()
    }

    /// Returns the value that this one replaces or pushes out.
    pub fn put(&self, key: K, value: V) -> Option<V> {
        let mut entries = self.entries.borrow_mut();
        let replaced = entries.put(key, value);
        if entries.len() > self.capacity { entries.pop_lru().map(|it| it.1) } else { replaced }
    }

    pub fn is_full(&self) -> bool {
        self.entries.borrow().len() >= self.capacity
    }

    pub fn remove(&self, key: &K) -> Option<V> {
        self.entries.borrow_mut().pop(key)
    }
}
