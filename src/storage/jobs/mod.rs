//! The key layout of the jobs database.
//!
//! | Key | Value |
//! |---|---|
//! | `j` id | the bodies of the job, its payload and its result |
//! | `b` id slot index | a chunk of a body |
//! | `o` id | marks chunks that may have no job, for the next start to remove |
//! | `s` status id | index of every job |
//! | `q` priority rank id | index of the jobs that may start |
//! | `d` time id | index of the jobs that are held back |
//! | `x` time id | index of the finished jobs; from format 2 on, without the failed ones |
//! | `f` time id | index of the failed jobs |
//! | `Q` name 0, then one of those five | the same for a queue other than `default` |
//! | `e` cursor | the end of a job |
//! | `l` hash id | index by label |
//! | `u` hash id | index by key, from format 2 on |
//! | `i` hash | the id for an idempotency key |
//! | `k` hash | the state of a key |
//! | `K` hash index | a further part of a long one |
//! | `P`, `F` time hash | index of the pending and of the failed pages, within a queue as above |
//! | `N` time hash | likewise, index of the pages that are to get another job |
//! | `c` name | a cursor of a follower of changes |
//! | `m` | counts and the other totals |
//! | `w`, `W` | the journal |
//! | `r` | the ids that are reserved, and so may be running |

mod cursors;
mod events;
pub(crate) mod journal;
mod key_states;
mod keys;
pub(crate) mod kv;
mod rewriting;
pub(crate) mod sled;
pub(crate) mod table;
mod totals;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::journal::Journal;
use self::keys::{end_prefix, hashed, id_at_end, in_queue, index_keys, key, key_prefix, label_prefix};
use self::kv::{Kv, MemoryKv, Value};
use self::rewriting::Rewriting;
use self::sled::body::{Body, remove_prefix};
pub(crate) use self::totals::ReaderPlace;
use self::totals::Totals;
use super::record::{self, damaged};
use crate::model::{Digest, Id, Job, JobRecord, JobState, QueueName};
use crate::support::error::Result;

/// The newest format of a jobs directory.
pub(crate) const JOBS_FORMAT: u32 = 3;

/// Three of these make one entry, which must stay near the size of a chunk.
const INLINE: usize = 1400;
/// Each body has two slots that take turns. The job itself has 0 and 1.
const PAYLOAD_SLOTS: u8 = 2;
const RESULT_SLOTS: u8 = 4;

const TOTALS: &[u8] = b"m";
const RESERVED: &[u8] = b"r";

#[derive(Serialize, Deserialize)]
struct JobEntry {
    job: Body,
    payload: Body,
    result: Option<Body>,
}

/// Where to look for jobs, newest first.
pub(crate) enum Index<'a> {
    All,
    Status(&'a QueueName, JobState),
    Label(&'a str, &'a str),
    Key(&'a str),
}

/// Jobs and their indexes. The changes between two calls of [`boundary`](Self::boundary) are atomic.
/// Chunks go straight to the store, ahead of the changes that point at them.
pub(crate) struct JobStore {
    kv: Arc<dyn Kv>,
    journal: Journal,
    /// Chunks to remove once the pending changes have stopped pointing at them: those of one body of a
    /// job, or with `None`, all of that job's.
    obsolete: Vec<(Id, Option<Body>)>,
    pub totals: Totals,
    written_totals: Totals,
    rewriting: Rewriting,
}

impl JobStore {
    pub fn in_memory() -> Self {
        Self::with(Journal::empty(Arc::new(MemoryKv::default())), Totals::new())
    }

    fn with(journal: Journal, totals: Totals) -> Self {
        Self {
            kv: journal.kv.clone(),
            journal,
            obsolete: Vec::new(),
            written_totals: totals.clone(),
            totals,
            rewriting: Rewriting::default(),
        }
    }

    pub fn open(kv: Arc<dyn Kv>) -> Result<Self> {
        let journal = Journal::open(kv)?;
        let totals = match journal.get(TOTALS)? {
            Some(bytes) => record::decode_grown(bytes.to_vec())?,
            None => Totals::new(),
        };
        let mut store = Self::with(journal, totals);
        store.obsolete = store.ids(b"o", usize::MAX)?.into_iter().map(|id| (id, None)).collect();
        if !store.totals.is_format_2 {
            store.reindex_format_1()?;
        }
        store.flush()?;
        Ok(store)
    }

    /// It is safe to repeat, so a kill on the way does no harm.
    fn reindex_format_1(&mut self) -> Result<()> {
        const STEP: usize = 1024;
        let mut ids = self.newest(&Index::All, None, STEP)?;
        while let Some(&last) = ids.last() {
            for id in ids {
                // A damaged job is reported when it is asked for, and must not stop a salvage.
                let Ok(Some(job)) = self.job(id) else { continue };
                if job.status == JobState::Failed {
                    self.journal.set([&end_prefix(b"x", &job)[..], id.as_bytes()].concat(), None);
                }
                for key in index_keys(&job).into_iter().filter(|key| matches!(key.first(), Some(b'u' | b'f')))
                {
                    self.journal.set(key, Some(Bytes::new()));
                }
            }
            self.boundary()?;
            ids = self.newest(&Index::All, Some(last), STEP)?;
        }
        self.totals.upgrade();
        Ok(())
    }

    /// Puts what has been flushed on stable storage, from any thread.
    pub fn syncer(&self) -> impl FnOnce() -> Result<()> + Send + use<> {
        let kv = self.kv.clone();
        move || kv.sync()
    }

    pub fn request_erasure(&mut self, now: u64) {
        self.rewriting.request_erasure(&mut self.totals.erasure, now);
    }

    /// Ends a rewrite that is done, or begins one that is due. It returns whether there is a change to store.
    pub fn tend_files(&mut self, now: u64, erase_within: Duration) -> Result<bool> {
        let has_changed = self.rewriting.tend(&mut self.totals.erasure, now, erase_within);
        let is_wanted = self.totals.erasure.is_due(now, erase_within) || self.kv.is_wasteful();
        if !has_changed && is_wanted && self.rewriting.may_begin(now) {
            // The journal's records hold payloads too, and would be copied.
            self.flush()?;
            self.journal.checkpoint()?;
            self.rewriting.begin(self.kv.clone())?;
        }
        Ok(has_changed)
    }

    pub fn check_space(&self) -> Result<()> {
        self.kv.check_space()
    }

    pub fn check_space_to_purge(&self) -> Result<()> {
        self.kv.check_space_to_purge()
    }

    pub fn job(&self, id: Id) -> Result<Option<Job>> {
        self.entry(id)?.map(|entry| self.read_job(id, &entry)).transpose()
    }

    pub fn record(&self, id: Id) -> Result<Option<JobRecord>> {
        let Some(entry) = self.entry(id)? else { return Ok(None) };
        let result = entry.result.as_ref().map(|result| self.read(id, result)).transpose()?;
        Ok(Some(JobRecord {
            job: self.read_job(id, &entry)?,
            payload: self.read(id, &entry.payload)?,
            result,
        }))
    }

    pub fn result(&self, id: Id) -> Result<Option<Bytes>> {
        self.entry(id)?.and_then(|entry| entry.result).map(|result| self.read(id, &result)).transpose()
    }

    /// Adds a job. If it `may_exist`, the old one must have been unindexed.
    pub fn insert(&mut self, JobRecord { job, payload, result }: &JobRecord, may_exist: bool) -> Result<()> {
        let id = job.id;
        let old = if may_exist { self.entry(id)? } else { None };
        // A crash can leave a new job's chunks without the job. So the id is first marked under `o`, and
        // the next start removes every chunk of a marked id. An id that has a job is never marked,
        // because that would remove the chunks of the old job too.
        let owner = || {
            if old.is_none() {
                self.kv.set(&key(b'o', id), Some(Value::default()))?;
            }
            Ok(key(b'b', id))
        };
        let write = |slots: u8, old_body: Option<&Body>, value: &[u8]| {
            Body::write(&*self.kv, owner, slots + old_body.map_or(0, Body::other_slot), value, INLINE)
        };
        let mut entry = JobEntry {
            job: write(0, old.as_ref().map(|old| &old.job), &record::encode(job)?)?,
            payload: write(PAYLOAD_SLOTS, old.as_ref().map(|old| &old.payload), payload)?,
            result: None,
        };
        if let Some(result) = result {
            entry.result =
                Some(write(RESULT_SLOTS, old.as_ref().and_then(|old| old.result.as_ref()), result)?);
        }
        if entry.is_chunked() {
            self.journal.set(key(b'o', id), None);
        }
        if let Some(old) = old {
            let bodies = [old.job, old.payload].into_iter().chain(old.result);
            self.obsolete.extend(bodies.map(|body| (id, Some(body))));
        }
        self.index(None, Some(job));
        self.set(key(b'j', id), &entry)
    }

    pub fn update(&mut self, old: &Job, new: &Job, result: Option<&[u8]>) -> Result<()> {
        let id = new.id;
        let mut entry = self.entry(id)?.ok_or_else(|| damaged("a job has disappeared"))?;
        let write = |slot, value: &[u8]| Body::write(&*self.kv, || Ok(key(b'b', id)), slot, value, INLINE);
        let job = write(entry.job.other_slot(), &record::encode(new)?)?;
        if let Some(result) = result {
            entry.result = Some(write(RESULT_SLOTS, result)?);
        } else if old.status == JobState::Succeeded && new.status != JobState::Succeeded {
            self.obsolete.extend(entry.result.take().map(|body| (id, Some(body))));
        }
        if let replaced @ Body::Chunked { .. } = std::mem::replace(&mut entry.job, job) {
            self.obsolete.push((id, Some(replaced)));
        }
        self.index(Some(old), Some(new));
        self.set(key(b'j', id), &entry)
    }

    /// Stores `new` in place of the job `old`, with no payload and no result.
    pub fn empty(&mut self, old: &Job, new: Job) -> Result<()> {
        // A crash in the middle of an attempt may have left chunks of a result that no entry points at.
        if old.crashes > 0 {
            self.obsolete.push((old.id, Some(Body::Chunked { slot: RESULT_SLOTS, chunks: 0 })));
        }
        self.index(Some(old), None);
        self.insert(&JobRecord { job: new, payload: Bytes::new(), result: None }, true)
    }

    pub fn remove(&mut self, job: &Job) -> Result<()> {
        // A crash in the middle of an attempt may have left chunks of a result that no entry points at.
        if self.entry(job.id)?.is_some_and(|entry| entry.is_chunked()) || job.crashes > 0 {
            self.journal.set(key(b'o', job.id), Some(Bytes::new()));
            self.obsolete.push((job.id, None));
        }
        self.journal.set(key(b'j', job.id), None);
        self.unindex(job)
    }

    /// Removes everything that leads to a job. A page's receipt stays.
    pub fn unindex(&mut self, job: &Job) -> Result<()> {
        if let Some(key) = job.key_digest()
            && self.key_state(key)?.is_some_and(|state| state.latest == job.id && state.receipt.is_none())
        {
            self.set_key_state(&job.queue, key, None)?;
        }
        if let Some(key) = job.idempotency_digest()
            && self.idempotent(key)? == Some(job.id)
        {
            self.journal.set(hashed(b'i', key), None);
        }
        self.index(Some(job), None);
        Ok(())
    }

    pub fn idempotent(&self, key: Digest) -> Result<Option<Id>> {
        self.get(&hashed(b'i', key))
    }

    pub fn set_idempotent(&mut self, key: Digest, id: Id) -> Result<()> {
        self.set(hashed(b'i', key), &id)
    }

    pub fn reserved(&self) -> Result<Vec<Id>> {
        Ok(self.get(RESERVED)?.unwrap_or_default())
    }

    pub fn set_reserved(&mut self, ids: &[Id]) -> Result<()> {
        self.set(RESERVED.to_vec(), &ids)
    }

    /// The jobs that may start, in order.
    pub fn ready(&self, queue: &QueueName, limit: usize) -> Result<Vec<Id>> {
        self.ids(&in_queue(queue, b"q"), limit)
    }

    /// The held-back jobs, soonest first, with their times.
    pub fn delayed(&self, queue: &QueueName, limit: usize) -> Result<Vec<(Id, u64)>> {
        self.timed(&in_queue(queue, b"d"), limit)
    }

    /// The jobs that have succeeded or been cancelled, oldest first, with their times.
    pub fn finished(&self, queue: &QueueName, limit: usize) -> Result<Vec<(Id, u64)>> {
        self.timed(&in_queue(queue, b"x"), limit)
    }

    /// As `finished`, for those that have failed.
    pub fn failed(&self, queue: &QueueName, limit: usize) -> Result<Vec<(Id, u64)>> {
        self.timed(&in_queue(queue, b"f"), limit)
    }

    pub fn oldest_queued(&self, queue: &QueueName, limit: usize) -> Result<Vec<Id>> {
        self.ids(&in_queue(queue, &[b's', JobState::Queued as u8]), limit)
    }

    pub fn newest(&self, index: &Index<'_>, before: Option<Id>, limit: usize) -> Result<Vec<Id>> {
        let prefix = match index {
            Index::All => b"j".to_vec(),
            Index::Status(queue, status) => in_queue(queue, &[b's', *status as u8]),
            Index::Label(name, value) => label_prefix(name, value),
            Index::Key(name) => key_prefix(name),
        };
        let end = [&prefix[..], before.as_ref().map_or(&[0xFF; 17][..], |id| id.as_bytes())].concat();
        self.journal.last(&prefix, &end, limit)?.iter().map(|key| id_at_end(key)).collect()
    }

    /// Marks a point at which the changes so far make sense together. A body that has been replaced
    /// is cleared here, before its slot can be used again.
    pub fn boundary(&mut self) -> Result<()> {
        if self.journal.is_group_large() || !self.obsolete.is_empty() { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.written_totals != self.totals {
            let totals = self.totals.clone();
            self.set(TOTALS.to_vec(), &totals)?;
            self.written_totals = totals;
        }
        self.journal.commit()?;
        for (id, body) in std::mem::take(&mut self.obsolete) {
            if let Some(body) = body {
                body.clear(&*self.kv, || key(b'b', id))?;
            } else {
                remove_prefix(&*self.kv, &key(b'b', id))?;
                self.journal.set(key(b'o', id), None);
            }
        }
        Ok(())
    }

    /// Brings the indexes and the counts from the `old` state of a job to its `new` one.
    fn index(&mut self, old: Option<&Job>, new: Option<&Job>) {
        self.move_in_indexes(
            old.map(index_keys).unwrap_or_default(),
            new.map(index_keys).unwrap_or_default(),
        );
        if let Some(job) = old {
            self.totals.count(job, -1);
        }
        if let Some(job) = new {
            self.totals.count(job, 1);
        }
    }

    fn move_in_indexes(&mut self, old_keys: Vec<Vec<u8>>, new_keys: Vec<Vec<u8>>) {
        for key in old_keys.iter().filter(|key| !new_keys.contains(key)) {
            self.journal.set(key.clone(), None);
        }
        for key in new_keys.into_iter().filter(|key| !old_keys.contains(key)) {
            self.journal.add(key);
        }
    }

    fn ids(&self, prefix: &[u8], limit: usize) -> Result<Vec<Id>> {
        self.journal.first(prefix, limit)?.iter().map(|key| id_at_end(key)).collect()
    }

    fn timed(&self, prefix: &[u8], limit: usize) -> Result<Vec<(Id, u64)>> {
        let time = |key: &[u8]| key[prefix.len()..].first_chunk().copied().map_or(0, u64::from_be_bytes);
        self.journal.first(prefix, limit)?.iter().map(|key| Ok((id_at_end(key)?, time(key)))).collect()
    }

    fn entry(&self, id: Id) -> Result<Option<JobEntry>> {
        self.get(&key(b'j', id))
    }

    fn read_job(&self, id: Id, entry: &JobEntry) -> Result<Job> {
        record::decode_grown(entry.job.read(&*self.kv, || key(b'b', id))?)
    }

    fn read(&self, id: Id, body: &Body) -> Result<Bytes> {
        body.read(&*self.kv, || key(b'b', id)).map(Bytes::from)
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.journal.get(key)?.map(|bytes| record::decode(&bytes)).transpose()
    }

    fn set(&mut self, key: Vec<u8>, value: &impl Serialize) -> Result<()> {
        self.journal.set(key, Some(record::encode(value)?.into()));
        Ok(())
    }
}

impl JobEntry {
    fn is_chunked(&self) -> bool {
        [&self.job, &self.payload]
            .into_iter()
            .chain(&self.result)
            .any(|body| matches!(body, Body::Chunked { .. }))
    }
}

#[cfg(test)]
mod tests;
