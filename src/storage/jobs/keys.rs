//! Builds the keys of the jobs database.

use crate::model::{Digest, Id, Job, JobState, QueueName};
use crate::storage::record::damaged;
use crate::support::error::Result;

pub(super) fn index_keys(job: &Job) -> Vec<Vec<u8>> {
    // Flipping all but the sign bit makes higher priorities sort first.
    let priority = (job.priority ^ i32::MAX).to_be_bytes();
    let by_time = match (job.status.is_finished(), job.run_at) {
        (true, _) => end_prefix(if job.status == JobState::Failed { b"f" } else { b"x" }, job),
        (false, Some(due)) => [&b"d"[..], &due.to_be_bytes()].concat(),
        (false, None) => [&b"q"[..], &priority, &job.rank.to_be_bytes()].concat(),
    };
    let labels = job.labels.iter().map(|(name, value)| label_prefix(name, value));
    let prefixes = [in_queue(&job.queue, &[b's', job.status as u8]), in_queue(&job.queue, &by_time)]
        .into_iter()
        .chain(labels)
        .chain(job.key.as_deref().map(key_prefix));
    prefixes.map(|prefix| [&prefix[..], job.id.as_bytes()].concat()).collect()
}

/// `prefix` among the indexes of one queue.
pub(super) fn in_queue(queue: &QueueName, prefix: &[u8]) -> Vec<u8> {
    if queue.is_default() {
        prefix.to_vec()
    } else {
        [b"Q", queue.as_str().as_bytes(), b"\0", prefix].concat()
    }
}

pub(super) fn key(table: u8, id: Id) -> Vec<u8> {
    [&[table][..], id.as_bytes()].concat()
}

pub(super) fn hashed(table: u8, digest: Digest) -> Vec<u8> {
    [&[table][..], &digest.0].concat()
}

/// A short hash will do, because each job that it leads to is checked against the filter.
pub(super) fn label_prefix(name: &str, value: &str) -> Vec<u8> {
    [b"l", &Digest::of(format!("{name}={value}")).0[..8]].concat()
}

/// As for a label, each job that it leads to is checked.
pub(super) fn key_prefix(name: &str) -> Vec<u8> {
    [b"u", &Digest::of(name).0[..8]].concat()
}

pub(super) fn id_at_end(key: &[u8]) -> Result<Id> {
    key.last_chunk().copied().map(Id::from_bytes).ok_or_else(|| damaged("a key holds no id"))
}

/// The place of a finished job in an index by time.
pub(super) fn end_prefix(table: &[u8], job: &Job) -> Vec<u8> {
    [table, &job.finished_at.unwrap_or(job.created_at).to_be_bytes()].concat()
}
