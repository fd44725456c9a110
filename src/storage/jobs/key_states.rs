//! The states of keys, with the indexes and the counts of the pages among them.

use super::JobStore;
use super::keys::{hashed, in_queue};
use crate::model::{Digest, JobState, KeyState, QueueName};
use crate::storage::record::{self, damaged};
use crate::support::error::Result;

/// A state that holds a long Url is stored in parts of this size, since sled takes no large value safely.
const PART: usize = 4096;
const PENDING: &[u8] = b"P";
const FAILED: &[u8] = b"F";
const NEXT_TRIES: &[u8] = b"N";

fn part_key(key: Digest, index: usize) -> Vec<u8> {
    if index == 0 {
        hashed(b'k', key)
    } else {
        [&hashed(b'K', key)[..], &(index as u32).to_be_bytes()].concat()
    }
}

fn index_key(queue: &QueueName, table: &[u8], time: u64, key: Digest) -> Vec<u8> {
    in_queue(queue, &[table, &time.to_be_bytes(), &key.0].concat())
}

fn table_of(status: JobState) -> Option<&'static [u8]> {
    match status {
        JobState::Queued => Some(PENDING),
        JobState::Failed => Some(FAILED),
        _ => None,
    }
}

fn index_keys(queue: &QueueName, key: Digest, state: Option<&KeyState>) -> Vec<Vec<u8>> {
    let Some(receipt) = state.and_then(|state| state.receipt.as_ref()) else { return Vec::new() };
    let by_age = table_of(receipt.status).map(|table| index_key(queue, table, receipt.since, key));
    let by_next_try = receipt.next_try.as_ref().map(|(at, _)| index_key(queue, NEXT_TRIES, *at, key));
    by_age.into_iter().chain(by_next_try).collect()
}

/// The time and the key with which an index's entry ends.
fn entry_of(index_key: &[u8]) -> Result<(u64, Digest)> {
    let entry = index_key.split_last_chunk().and_then(|(rest, key)| Some((*rest.last_chunk()?, *key)));
    entry
        .map(|(time, key)| (u64::from_be_bytes(time), Digest(key)))
        .ok_or_else(|| damaged("an index names no key"))
}

impl JobStore {
    pub fn key_state(&self, key: Digest) -> Result<Option<KeyState>> {
        Ok(self.read_key_state(key)?.0)
    }

    /// With the number of its parts.
    fn read_key_state(&self, key: Digest) -> Result<(Option<KeyState>, usize)> {
        let (mut bytes, mut parts) = (Vec::new(), 0);
        while bytes.len() == parts * PART
            && let Some(part) = self.journal.get(&part_key(key, parts))?
        {
            bytes.extend_from_slice(&part);
            parts += 1;
        }
        Ok(((parts > 0).then(|| record::decode_grown(bytes)).transpose()?, parts))
    }

    /// With `None`, the key is forgotten.
    pub fn set_key_state(&mut self, queue: &QueueName, key: Digest, new: Option<&KeyState>) -> Result<()> {
        let (old, old_parts) = self.read_key_state(key)?;
        let bytes = new.map(record::encode).transpose()?.unwrap_or_default();
        let mut parts = bytes.chunks(PART);
        for index in 0..parts.len().max(old_parts) {
            self.journal.set(part_key(key, index), parts.next().map(|part| part.to_vec().into()));
        }
        self.move_in_indexes(index_keys(queue, key, old.as_ref()), index_keys(queue, key, new));
        for (state, change) in [(old.as_ref(), -1), (new, 1)] {
            if let Some(receipt) = state.and_then(|state| state.receipt.as_ref()) {
                self.totals.count_page(queue, receipt.status, change);
            }
        }
        Ok(())
    }

    /// Since when the oldest page whose newest job has `status` has been out of step.
    pub fn oldest_page(&self, queue: &QueueName, status: JobState) -> Result<Option<u64>> {
        let Some(table) = table_of(status) else { return Ok(None) };
        let first = self.journal.first(&in_queue(queue, table), 1)?.pop();
        first.map(|key| Ok(entry_of(&key)?.0)).transpose()
    }

    /// The times and the keys of the pages that are to get another job, soonest first.
    pub fn next_tries(
        &self,
        queue: &QueueName,
        after: Option<(u64, Digest)>,
        limit: usize,
    ) -> Result<Vec<(u64, Digest)>> {
        let prefix = in_queue(queue, NEXT_TRIES);
        let keys = match after {
            Some((time, key)) => {
                self.journal.after(&prefix, Some(&index_key(queue, NEXT_TRIES, time, key)), limit)?
            }
            None => self.journal.first(&prefix, limit)?,
        };
        keys.iter().map(|key| entry_of(key)).collect()
    }

    /// Some keys that have a state, in an order of their own.
    pub fn keys_after(&self, after: Option<Digest>, limit: usize) -> Result<Vec<Digest>> {
        let keys = self.journal.after(b"k", after.map(|key| hashed(b'k', key)).as_deref(), limit)?;
        Ok(keys.iter().filter_map(|key| key.last_chunk().copied().map(Digest)).collect())
    }
}
