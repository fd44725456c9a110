//! The record that a job has ended. The order of its fields is part of the stored format.

use serde::{Deserialize, Serialize};

use crate::model::{Id, Job, JobState, QueueName};

/// The end of a job. It outlasts the job's deletion.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobEvent {
    /// Its place among all events. As a cursor, it gives the events that follow this one.
    pub cursor: u64,
    /// The job.
    pub id: Id,
    pub(crate) queue: QueueName,
    /// The job's key.
    pub key: Option<String>,
    /// The job's version, if it has a key.
    pub version: Option<u64>,
    /// For a change job, its document's generation. It orders the jobs of a key ahead of `version`.
    pub generation: u64,
    /// How it ended.
    pub status: JobState,
    /// When it ended, in milliseconds since 1970.
    pub finished_at: u64,
}

impl JobEvent {
    pub(crate) fn of(job: &Job, cursor: u64) -> Self {
        Self {
            cursor,
            id: job.id,
            queue: job.queue.clone(),
            key: job.key.clone(),
            version: job.key.as_ref().map(|_| job.version),
            generation: job.generation,
            status: job.status,
            finished_at: job.finished_at.unwrap_or(job.created_at),
        }
    }

    /// The name of the job's queue.
    pub fn queue(&self) -> &str {
        self.queue.as_str()
    }
}
