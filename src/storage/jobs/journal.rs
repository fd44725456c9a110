//! Atomic groups of changes, written behind.
//!
//! sled charges by the key, and most keys of a short job are gone again within milliseconds. So a
//! group is stored as one journal record, and its changes wait in memory, where they merge and
//! cancel out. A checkpoint writes what is left, and then removes the records. It has a thread of its
//! own, so that groups go on being answered meanwhile.
//!
//! | Key | Value |
//! |---|---|
//! | `w` number | a body: the group's keys, each with its value or its removal |
//! | `W` number slot index | a chunk of it |

mod floors;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::{Bound, Range};
use std::sync::Arc;
use std::thread::JoinHandle;

use bytes::Bytes;

use self::floors::Floors;
use super::kv::{Kv, Value};
use super::sled::body::{Body, remove_prefix};
use crate::storage::record;
use crate::support::error::{Error, Result};

const RECORDS: &[u8] = b"w";
const CHUNKS: &[u8] = b"W";
const INLINE: usize = 4096;
/// These bound the memory, and what a start has to replay.
const CHECKPOINT_KEYS: usize = 8192;
const CHECKPOINT_BYTES: usize = 4 << 20;
/// Once a backlog has grown by this much, its checkpoints are awaited. Beside one, new records would share
/// sled's segments with values that stay, and sled does not reclaim a segment that is still half in use.
const AWAITED_AFTER_GROWTH: usize = 32 << 20;

type EditGroup = Vec<(Bytes, Option<Bytes>)>;

struct Edit {
    value: Option<Bytes>,
    /// The store does not have the key, so removing it needs no write.
    only_here: bool,
}

type Edits = BTreeMap<Bytes, Edit>;

pub(crate) struct Journal {
    pub kv: Arc<dyn Kv>,
    changes: Edits,
    /// Those of the last checkpoint. They hide the store's keys until its thread has been joined.
    older: Arc<Edits>,
    checkpoint: Option<JoinHandle<Result<()>>>,
    group: EditGroup,
    /// The numbers of the records that hold `changes`.
    records: Range<u64>,
    bytes: usize,
    /// The bytes of the latest checkpoints in a row whose changes were mostly lasting.
    growth: usize,
    floors: Floors,
}

impl Journal {
    /// Finishes the checkpoint that the last run did not.
    pub fn open(kv: Arc<dyn Kv>) -> Result<Self> {
        let mut left = Edits::new();
        for (key, body) in kv.scan(RECORDS, None, usize::MAX)? {
            let group =
                record::decode::<Body>(&body)?.read(&*kv, || [CHUNKS, &key[RECORDS.len()..]].concat())?;
            let changes = record::decode::<EditGroup>(&group)?.into_iter();
            left.extend(changes.map(|(key, value)| (key, Edit { value, only_here: false })));
        }
        write(&*kv, &left)?;
        remove_prefix(&*kv, RECORDS)?;
        remove_prefix(&*kv, CHUNKS)?;
        Ok(Self::empty(kv))
    }

    /// For a store that holds no journal records.
    pub fn empty(kv: Arc<dyn Kv>) -> Self {
        Self {
            kv,
            changes: Edits::new(),
            older: Arc::default(),
            checkpoint: None,
            group: Vec::new(),
            records: 0..0,
            bytes: 0,
            growth: 0,
            floors: Floors::default(),
        }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        match self.changes.get(key).or_else(|| self.older.get(key)) {
            Some(change) => Ok(change.value.clone()),
            None => Ok(self.kv.get(key)?.map(Bytes::from_owner)),
        }
    }

    pub fn set(&mut self, key: Vec<u8>, value: Option<Bytes>) {
        self.change(key.into(), Edit { value, only_here: false });
    }

    /// Adds a key that the caller knows to be absent, with an empty value.
    pub fn add(&mut self, key: Vec<u8>) {
        self.change(key.into(), Edit { value: Some(Bytes::new()), only_here: true });
    }

    fn change(&mut self, key: Bytes, change: Edit) {
        if change.value.is_some() {
            self.floors.admit(&key);
        }
        self.group.push((key.clone(), change.value.clone()));
        match self.changes.entry(key) {
            Entry::Occupied(earlier) if earlier.get().only_here && change.value.is_none() => {
                earlier.remove();
            }
            Entry::Occupied(earlier) => earlier.into_mut().value = change.value,
            Entry::Vacant(vacant) => {
                vacant.insert(change);
            }
        }
    }

    /// The first `limit` keys that start with `prefix`.
    pub fn first(&self, prefix: &[u8], limit: usize) -> Result<Vec<Value>> {
        let keys = self.after(prefix, self.floors.of(prefix).as_deref(), limit)?;
        if let Some(lowest) = keys.first() {
            self.floors.raise(prefix, lowest);
        }
        Ok(keys)
    }

    /// As `first`, for the keys above `floor`.
    pub fn after(&self, prefix: &[u8], floor: Option<&[u8]>, limit: usize) -> Result<Vec<Value>> {
        let stored =
            |limit| Ok(self.kv.scan(prefix, floor, limit)?.into_iter().map(|(key, _)| key).collect());
        let over = |changes: &Edits, below: Keys<'_>, limit| {
            let start = floor.map_or(Bound::Included(prefix), Bound::Excluded);
            let range = changes.range::<[u8], _>((start, Bound::Unbounded));
            merge(changes, range.take_while(|(key, _)| key.starts_with(prefix)), below, limit, false)
        };
        over(&self.changes, &|limit| over(&self.older, &stored, limit), limit)
    }

    /// Up to `limit` keys from just below `end` down to `start`.
    pub fn last(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Value>> {
        let stored = |limit| self.kv.keys_back(start, end, limit);
        let over = |changes: &Edits, below: Keys<'_>, limit| {
            let range = changes.range::<[u8], _>((Bound::Included(start), Bound::Excluded(end)));
            merge(changes, range.rev(), below, limit, true)
        };
        over(&self.changes, &|limit| over(&self.older, &stored, limit), limit)
    }

    pub fn is_group_large(&self) -> bool {
        self.group.len() >= CHECKPOINT_KEYS / 4
    }

    /// Hands the changes since the last call to the store, all or none of them.
    pub fn commit(&mut self) -> Result<()> {
        if self.group.is_empty() {
            return Ok(());
        }
        let group = record::encode(&self.group)?;
        let number = self.records.end.to_be_bytes();
        let body = Body::write(&*self.kv, || Ok([CHUNKS, &number].concat()), 0, &group, INLINE)?;
        self.kv.set(&[RECORDS, &number].concat(), Some(record::encode(&body)?.into()))?;
        self.group.clear();
        self.records.end += 1;
        self.bytes += group.len();
        if self.changes.len() >= CHECKPOINT_KEYS || self.bytes >= CHECKPOINT_BYTES {
            self.growth = if self.is_mostly_lasting() { self.growth + self.bytes } else { 0 };
            self.start_checkpoint()?;
            if self.growth > AWAITED_AFTER_GROWTH { self.await_checkpoint() } else { Ok(()) }
        } else if self.checkpoint.as_ref().is_some_and(JoinHandle::is_finished) {
            self.await_checkpoint()
        } else {
            Ok(())
        }
    }

    /// Writes every committed change, so that no journal record is left.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.start_checkpoint()?;
        self.await_checkpoint()
    }

    /// Whether few of the changes have merged or cancelled out, as while a backlog grows.
    fn is_mostly_lasting(&self) -> bool {
        let size = |(key, change): (&Bytes, &Edit)| key.len() + change.value.as_ref().map_or(0, Bytes::len);
        self.changes.iter().map(size).sum::<usize>() > self.bytes / 10 * 9
    }

    /// The records are removed oldest first. Those that a crash leaves are then the newest, and
    /// replaying them cannot undo a later change.
    fn start_checkpoint(&mut self) -> Result<()> {
        self.await_checkpoint()?;
        self.older = Arc::new(std::mem::take(&mut self.changes));
        self.bytes = 0;
        let (kv, changes, records) = (self.kv.clone(), self.older.clone(), self.records.clone());
        self.records.start = self.records.end;
        let work = move || {
            write(&*kv, &changes)?;
            for number in records {
                kv.set(&[RECORDS, &number.to_be_bytes()].concat(), None)?;
                remove_prefix(&*kv, &[CHUNKS, &number.to_be_bytes()].concat())?;
            }
            Ok(())
        };
        // Without the thread, `older` is never written. So this is a storage error, which ends all use.
        let thread = std::thread::Builder::new().name("job-checkpoint".into()).spawn(work);
        self.checkpoint =
            Some(thread.map_err(|error| Error::Storage(format!("cannot start a thread: {error}")))?);
        Ok(())
    }

    fn await_checkpoint(&mut self) -> Result<()> {
        if let Some(thread) = self.checkpoint.take() {
            thread.join().map_err(|_| Error::Storage("a checkpoint of the jobs panicked".into()))??;
            self.older = Arc::default();
        }
        Ok(())
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        // The next start finishes one that has failed.
        let _ = self.await_checkpoint();
    }
}

fn write(kv: &dyn Kv, changes: &Edits) -> Result<()> {
    changes.iter().try_for_each(|(key, change)| kv.set(key, change.value.as_deref().map(Value::from)))
}

/// Gives up to a number of keys, in order.
type Keys<'a> = &'a dyn Fn(usize) -> Result<Vec<Value>>;

/// The first `limit` keys once `changes`, of which `range` is the part in question, are laid over `below`.
fn merge<'a>(
    changes: &Edits,
    range: impl Iterator<Item = (&'a Bytes, &'a Edit)>,
    below: Keys<'_>,
    limit: usize,
    descending: bool,
) -> Result<Vec<Value>> {
    let (mut keys, mut removed) = (Vec::new(), 0);
    for (key, change) in range {
        match change.value {
            Some(_) => keys.push(Value::from(&key[..])),
            None => removed += 1,
        }
        if keys.len() >= limit {
            break;
        }
    }
    let below = below(limit.saturating_add(removed))?;
    keys.extend(below.into_iter().filter(|key| !changes.contains_key(&key[..])));
    keys.sort_by(|a, b| if descending { b.cmp(a) } else { a.cmp(b) });
    keys.truncate(limit);
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::atomic::AtomicI64;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;
    use crate::Error;
    use crate::storage::Faulty;

    #[test]
    fn it_reads_as_a_plain_set_and_a_crash_at_any_write_keeps_whole_groups() {
        let (mut rng, writes_left) = (fastrand::Rng::with_seed(1), Arc::new(AtomicI64::new(i64::MAX)));
        let left = writes_left.clone();
        let crash = move |operation: &str| operation == "set" && left.fetch_sub(1, SeqCst) <= 0;
        let kv = Faulty::new(
            move |operation, _| if crash(operation) { Err(Error::Storage("crash".into())) } else { Ok(()) },
        );
        let (mut journal, mut model) = (Journal::open(kv.clone()).unwrap(), BTreeSet::<Value>::new());
        for _ in 0..2000 {
            let before = model.clone();
            for _ in 0..rng.usize(..8) {
                let key = vec![b'k', rng.u8(..10), rng.u8(..4)];
                match (model.replace(key.clone().into()), rng.bool()) {
                    (None, true) => journal.add(key),
                    (_, false) => {
                        journal.set(key, Some(std::iter::repeat_with(|| rng.u8(..)).take(999).collect()))
                    }
                    (Some(old), true) => journal.set(model.take(&old).unwrap().to_vec(), None),
                }
            }
            let (key, limit) = ([b'k', rng.u8(..10), rng.u8(..4)], rng.usize(1..30));
            assert_eq!(journal.get(&key).unwrap().is_some(), model.contains(&key[..]));
            assert!(journal.first(b"k", limit).unwrap().iter().eq(model.iter().take(limit)));
            assert!(journal.last(b"k", b"l", limit).unwrap().iter().eq(model.iter().rev().take(limit)));

            if rng.bool() {
                // This one is left to run beside the next changes and reads.
                journal.commit().unwrap();
                rng.bool().then(|| journal.start_checkpoint().unwrap());
                continue;
            }
            journal.await_checkpoint().unwrap();
            writes_left.store(rng.i64(0..40), SeqCst);
            let committed = journal.commit();
            let mut checkpoint = || journal.start_checkpoint().and_then(|()| journal.await_checkpoint());
            let crashed = committed.is_err() || (rng.u8(..4) == 0 && checkpoint().is_err());
            writes_left.store(i64::MAX, SeqCst);
            if crashed {
                journal = Journal::open(kv.clone()).unwrap();
                model = if committed.is_ok() { model } else { before };
            }
        }
    }
}
