//! The ordered records that documents are kept in, and their in-memory form.

use std::collections::BTreeMap;
use std::ops::Bound;

use lsm_tree::Slice;
use parking_lot::RwLock;

use crate::support::error::Result;

/// A scan reads no further value from the disk once it has this many bytes.
pub(crate) const SCAN_BYTES: usize = 3 << 20;
/// So many entries are read faster by several cores. A listing has fewer.
pub(crate) const MANY_ENTRIES: usize = 2000;

/// A key and its value.
pub(crate) type Entry = (Slice, Slice);

/// After a crash, the writes that survive are a prefix of those that were made.
pub(crate) trait Records: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>>;

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()>;

    /// As `put`, and the key's former values are to leave every file in time.
    fn put_and_erase(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.put(key, value)
    }

    /// The next entries above `after`, in key order. There are up to `limit`, and none only at the end.
    fn scan(&self, after: &[u8], limit: usize) -> Result<Vec<Entry>>;

    /// Puts every earlier write on stable storage.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if there is not even room for a purge, which adds next to nothing.
    fn check_space_to_purge(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if new data should be refused.
    fn check_space(&self) -> Result<()> {
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct MemoryRecords(RwLock<BTreeMap<Slice, Slice>>);

impl Records for MemoryRecords {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        Ok(self.0.read().get(key).cloned())
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.write().insert(key.into(), value.into());
        Ok(())
    }

    fn scan(&self, after: &[u8], limit: usize) -> Result<Vec<Entry>> {
        let map = self.0.read();
        let entries = map.range::<[u8], _>((Bound::Excluded(after), Bound::Unbounded));
        Ok(entries.take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

/// Records in memory that first ask a hook, with the operation's name and key, whether to fail.
#[cfg(test)]
pub(super) struct FaultyRecords<F>(pub MemoryRecords, pub F);

#[cfg(test)]
impl<F: Fn(&str, &[u8]) -> Result<()> + Send + Sync> Records for FaultyRecords<F> {
    fn get(&self, key: &[u8]) -> Result<Option<Slice>> {
        self.1("get", key).and_then(|()| self.0.get(key))
    }

    fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.1("put", key).and_then(|()| self.0.put(key, value))
    }

    fn scan(&self, after: &[u8], limit: usize) -> Result<Vec<Entry>> {
        self.0.scan(after, limit)
    }

    fn sync(&self) -> Result<()> {
        self.1("sync", &[])
    }
}
