//! Writes that are not yet in the tree.

use std::collections::BTreeMap;
use std::ops::Bound;

use fastbloom::BloomFilter;
use lsm_tree::Slice;

use super::keys::KeyHash;

/// What an entry takes beyond its key and value.
const ENTRY_BYTES: usize = 128;
/// The filter has one bit for this many bytes of the buffer, which is 10 or more for each entry.
const BYTES_PER_FILTER_BIT: usize = 16;

pub(super) struct Buffer {
    entries: BTreeMap<Slice, Slice>,
    /// Most lookups are of keys that are not here, and this answers those without a search.
    keys: BloomFilter,
    bytes: usize,
    capacity: usize,
}

impl Buffer {
    pub fn new(capacity: usize) -> Self {
        let keys = BloomFilter::with_num_bits(capacity / BYTES_PER_FILTER_BIT).hashes(3);
        Self { entries: BTreeMap::new(), keys, bytes: 0, capacity }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.capacity
    }

    pub fn insert(&mut self, hash: KeyHash, key: Slice, value: Slice) {
        let key_bytes = key.len() + ENTRY_BYTES;
        self.keys.insert_hash(hash.0);
        self.bytes += key_bytes + value.len();
        if let Some(replaced) = self.entries.insert(key, value) {
            self.bytes -= key_bytes + replaced.len();
        }
    }

    pub fn get(&self, hash: KeyHash, key: &[u8]) -> Option<Slice> {
        if !self.keys.contains_hash(hash.0) {
            return None;
        }
        self.entries.get(key).cloned()
    }

    /// The entries with a key above `after`, in order.
    pub fn above(&self, after: &[u8]) -> impl Iterator<Item = (Slice, Slice)> {
        let entries = self.entries.range::<[u8], _>((Bound::Excluded(after), Bound::Unbounded));
        entries.map(|(key, value)| (key.clone(), value.clone()))
    }
}
