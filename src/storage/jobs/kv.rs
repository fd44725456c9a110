//! The ordered key-value interface that jobs and values are stored through, and its in-memory form.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::atomic::AtomicBool;

use parking_lot::RwLock;
pub(crate) use sled::IVec as Value;

use crate::support::error::Result;

/// After a crash, the writes that survive are a prefix of those that were made.
pub(crate) trait Kv: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Value>>;

    fn set(&self, key: &[u8], value: Option<Value>) -> Result<()>;

    /// Up to `limit` entries whose key starts with `prefix` and is above `after`, in key order.
    fn scan(&self, prefix: &[u8], after: Option<&[u8]>, limit: usize) -> Result<Vec<(Value, Value)>>;

    /// Up to `limit` keys from just below `end` down to `start`.
    fn keys_back(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Value>>;

    /// Puts every earlier write on stable storage.
    fn sync(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if new data should be refused for lack of space.
    fn check_space(&self) -> Result<()> {
        Ok(())
    }

    /// Fails if there is not even room for a purge, which adds next to nothing.
    fn check_space_to_purge(&self) -> Result<()> {
        Ok(())
    }

    /// Whether the files are so much larger than the data that a rewrite pays.
    fn is_wasteful(&self) -> bool {
        false
    }

    /// Removes from the files every value that has been replaced or removed by now. Other calls go on
    /// meanwhile. It gives up once `stop` is set.
    fn rewrite(&self, _stop: &AtomicBool) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn scan_bounds<'a>(
    prefix: &'a [u8],
    after: Option<&'a [u8]>,
) -> (Bound<&'a [u8]>, Bound<&'a [u8]>) {
    (after.map_or(Bound::Included(prefix), Bound::Excluded), Bound::Unbounded)
}

#[derive(Default)]
pub(crate) struct MemoryKv(RwLock<BTreeMap<Vec<u8>, Value>>);

impl Kv for MemoryKv {
    fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        Ok(self.0.read().get(key).cloned())
    }

    fn set(&self, key: &[u8], value: Option<Value>) -> Result<()> {
        match value {
            Some(value) => self.0.write().insert(key.to_vec(), value),
            None => self.0.write().remove(key),
        };
        Ok(())
    }

    fn scan(&self, prefix: &[u8], after: Option<&[u8]>, limit: usize) -> Result<Vec<(Value, Value)>> {
        let map = self.0.read();
        let entries = map.range::<[u8], _>(scan_bounds(prefix, after));
        let entries = entries.take_while(|(key, _)| key.starts_with(prefix)).take(limit);
        Ok(entries.map(|(key, value)| (key.as_slice().into(), value.clone())).collect())
    }

    fn keys_back(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Value>> {
        let map = self.0.read();
        let entries = map.range::<[u8], _>((Bound::Included(start), Bound::Excluded(end)));
        Ok(entries.rev().take(limit).map(|(key, _)| key.as_slice().into()).collect())
    }
}

/// An in-memory store that first asks a hook, with the operation's name and key, whether to fail.
#[cfg(test)]
pub(crate) struct Faulty<F>(MemoryKv, F);

#[cfg(test)]
impl<F: Fn(&str, &[u8]) -> Result<()> + Send + Sync> Faulty<F> {
    pub fn new(hook: F) -> std::sync::Arc<Self> {
        std::sync::Arc::new(Self(MemoryKv::default(), hook))
    }
}

#[cfg(test)]
impl<F: Fn(&str, &[u8]) -> Result<()> + Send + Sync> Kv for Faulty<F> {
    fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        self.1("get", key).and_then(|()| self.0.get(key))
    }

    fn set(&self, key: &[u8], value: Option<Value>) -> Result<()> {
        self.1("set", key).and_then(|()| self.0.set(key, value))
    }

    fn scan(&self, prefix: &[u8], after: Option<&[u8]>, limit: usize) -> Result<Vec<(Value, Value)>> {
        self.0.scan(prefix, after, limit)
    }

    fn keys_back(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Value>> {
        self.0.keys_back(start, end, limit)
    }

    fn sync(&self) -> Result<()> {
        self.1("sync", &[])
    }
}
