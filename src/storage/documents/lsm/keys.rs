//! One filter over every key of the store, so that the lookup of a new Url asks no run and no level.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use fastbloom::AtomicBloomFilter;
use lsm_tree::{AbstractTree, AnyTree};

use super::Fault;
use super::blobs::pointers;

/// What every filter of ours takes in place of a key.
#[derive(Clone, Copy)]
pub(super) struct KeyHash(pub u64);

impl KeyHash {
    pub fn of(key: &[u8]) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64(key))
    }
}

/// Its size is fixed. So it rules out fewer keys as the store grows, and the tree's own filters answer for the rest.
pub(super) struct Keys {
    filter: AtomicBloomFilter,
    /// Whether it has the keys that the tree had when it was opened.
    is_whole: AtomicBool,
    count: AtomicU64,
}

impl Keys {
    pub fn new(bytes: usize, is_tree_empty: bool) -> Self {
        Self {
            filter: AtomicBloomFilter::with_num_bits(bytes * 8).hashes(3),
            is_whole: is_tree_empty.into(),
            count: 0.into(),
        }
    }

    pub fn insert(&self, key: KeyHash) {
        let was_known = self.filter.insert_hash(key.0);
        if !was_known {
            self.count.fetch_add(1, Relaxed);
        }
    }

    /// The store has at least this many different keys.
    pub fn count(&self) -> u64 {
        self.count.load(Relaxed)
    }

    pub fn rule_out(&self, key: KeyHash) -> bool {
        self.is_whole() && !self.filter.contains_hash(key.0)
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole.load(Acquire)
    }

    /// Adds the keys of `tree`, unless it is told to stop first.
    pub fn gather(&self, tree: &AnyTree, should_stop: impl Fn() -> bool) -> Result<(), Fault> {
        let tables = tree.current_version().iter_tables().cloned().collect();
        for pointer in pointers(tables) {
            if should_stop() {
                return Ok(());
            }
            self.insert(KeyHash::of(&pointer?.key));
        }
        self.is_whole.store(true, Release);
        Ok(())
    }
}
