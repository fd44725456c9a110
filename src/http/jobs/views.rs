//! Jobs as the API shows them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::jobs::{Id, Job, JobState};

#[derive(ToSchema)]
#[schema(rename_all = "lowercase")]
#[expect(dead_code, reason = "it only describes `JobState`")]
pub(crate) enum JobStatus {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

/// A job. Times are milliseconds since 1970.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Job)]
pub(crate) struct JobView {
    #[schema(value_type = uuid::Uuid)]
    pub id: Id,
    #[schema(value_type = JobStatus)]
    pub status: JobState,
    pub queue: String,
    /// Why it failed, or why its last attempt did not finish it.
    pub error: Option<String>,
    #[schema(format = "uint32")]
    pub attempts: u32,
    pub priority: i32,
    pub created_at: u64,
    /// While it is held back, until when.
    #[schema(format = "uint64")]
    pub run_at: Option<u64>,
    pub started_at: Option<u64>,
    pub finished_at: Option<u64>,
    pub timeout_ms: Option<u64>,
    pub key: Option<String>,
    #[schema(format = "uint64")]
    pub version: Option<u64>,
    /// The newer job that replaced it.
    #[schema(value_type = Option<uuid::Uuid>)]
    pub successor: Option<Id>,
    pub idempotency_key: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// For a change job, its document's generation. It orders the jobs of a key ahead of `version`.
    #[schema(format = "uint64")]
    pub generation: u64,
    /// Whether a purge of its page has removed its payload, result and error.
    pub purged: bool,
    /// The job that this one is a retry of.
    #[schema(value_type = Option<uuid::Uuid>)]
    pub retry_of: Option<Id>,
    /// The latest retry of this job.
    #[schema(value_type = Option<uuid::Uuid>)]
    pub retried_as: Option<Id>,
    /// The W3C trace context of the request or the record that led to it.
    pub traceparent: Option<String>,
}

impl From<Job> for JobView {
    fn from(job: Job) -> Self {
        Self {
            id: job.id,
            status: job.status,
            queue: job.queue.to_string(),
            version: job.key.is_some().then_some(job.version),
            error: job.error,
            attempts: job.attempts,
            priority: job.priority,
            created_at: job.created_at,
            run_at: job.run_at,
            started_at: job.started_at,
            finished_at: job.finished_at,
            timeout_ms: job.timeout_ms,
            key: job.key,
            successor: job.successor,
            idempotency_key: job.idempotency_key,
            labels: job.labels,
            generation: job.generation,
            purged: job.purged,
            retry_of: job.retry_of,
            retried_as: job.retried_as,
            traceparent: job.traceparent,
        }
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Submitted {
    #[schema(value_type = uuid::Uuid)]
    pub id: Id,
    #[schema(value_type = JobStatus)]
    pub status: JobState,
    /// `false` if `id` is an earlier job: of the same idempotency key, or of a version no older.
    pub added: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct JobList {
    /// Newest first.
    pub jobs: Vec<JobView>,
    /// Those of the jobs that have ended, and cannot be retried because their key has had a newer job.
    #[schema(value_type = Vec<uuid::Uuid>)]
    pub superseded: Vec<Id>,
    /// The cursor for the next page, if there may be one.
    #[schema(value_type = Option<uuid::Uuid>)]
    pub next: Option<Id>,
}
