//! A job as it is stored. The order of fields and variants is part of the stored format.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::model::{Content, Digest, Field, FieldValue, QueueName, Searchable};
use crate::support::error::{Error, Result, excerpt};

/// Names a job, or any other stored value.
pub type Id = uuid::Uuid;

/// Where a job is in its life. The last three are final.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum JobState {
    /// Waiting for its time, its key or a worker.
    #[default]
    Queued,
    /// With a worker.
    Running,
    /// It has a result.
    Succeeded,
    /// It has an error.
    Failed,
    /// Cancelled, or replaced by a newer version.
    Cancelled,
}

impl JobState {
    pub(crate) const ALL: [Self; 5] =
        [Self::Queued, Self::Running, Self::Succeeded, Self::Failed, Self::Cancelled];

    const NAMES: &[&str] = &["queued", "running", "succeeded", "failed", "cancelled"];

    /// The name in lower case.
    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    /// Whether it will never change again.
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for JobState {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|state| state.as_str().eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::Invalid(format!(
                "the status {} is none of {}",
                excerpt(name),
                Self::ALL.map(Self::as_str).join(", ")
            ))
        })
    }
}

/// A job's state, with its result or error.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Waiting for its time, its key or a worker.
    Queued,
    /// With a worker.
    Running,
    /// The processor's result.
    Succeeded(Bytes),
    /// Why it failed.
    Failed(String),
    /// Cancelled, or replaced by a newer version.
    Cancelled,
}

impl Status {
    /// `result` counts only if the job has succeeded.
    pub(crate) fn of(job: Job, result: Option<Bytes>) -> Self {
        match job.status {
            JobState::Queued => Self::Queued,
            JobState::Running => Self::Running,
            JobState::Succeeded => Self::Succeeded(result.unwrap_or_default()),
            JobState::Failed => Self::Failed(job.error.unwrap_or_default()),
            JobState::Cancelled => Self::Cancelled,
        }
    }
}

/// Everything about a job but its payload and result. Times are milliseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Job {
    /// Its name.
    pub id: Id,
    /// Where it is in its life.
    pub status: JobState,
    /// Higher ones start first.
    pub priority: i32,
    /// How often it has started. After a crash, a start that may have happened counts.
    pub attempts: u32,
    /// Why it failed, or why its last attempt did not finish it.
    pub error: Option<String>,
    /// When it was accepted.
    pub created_at: u64,
    /// While it is held back, until when.
    pub run_at: Option<u64>,
    /// When its last attempt started.
    pub started_at: Option<u64>,
    /// When it ended.
    pub finished_at: Option<u64>,
    /// How long an attempt may take.
    pub timeout_ms: Option<u64>,
    /// Jobs of one key never run at once.
    pub key: Option<String>,
    /// Orders the jobs of its key.
    pub version: u64,
    /// The newer job that replaced it.
    pub successor: Option<Id>,
    /// Makes a repeated submission answer with this job.
    pub idempotency_key: Option<String>,
    /// Searchable as `label.NAME`.
    pub labels: BTreeMap<String, String>,
    /// Its place among the jobs of its priority. A counter, so that no clock can reorder them.
    pub(crate) rank: u64,
    pub(crate) crashes: u32,
    /// The crashes that took the whole process, and so may have been a neighbour's.
    pub(crate) losses: u32,
    /// How often the processor was unavailable for it.
    pub(crate) deferrals: u32,
    /// Orders jobs of one version.
    pub(crate) revision: u64,
    /// With `details`, what a change job carries.
    pub(crate) fingerprint: Option<Digest>,
    /// The attempts that ended in a transient failure of its own.
    pub(crate) faults: u32,
    /// For a change job, its document's generation.
    pub generation: u64,
    /// Whether a purge of its page has removed its payload, result and error.
    pub purged: bool,
    /// The job that this one is a retry of.
    pub retry_of: Option<Id>,
    /// The latest retry of this job.
    pub retried_as: Option<Id>,
    pub(crate) queue: QueueName,
    /// The W3C trace context of the request or the record that led to it.
    pub traceparent: Option<String>,
    pub(crate) details: Option<Digest>,
    /// Set as it ends, for its page's receipt, if a call of its batch got no answer.
    #[serde(skip)]
    pub(crate) had_unanswered_call: bool,
}

impl Job {
    /// The name of its queue.
    pub fn queue(&self) -> &str {
        self.queue.as_str()
    }

    /// Stands for its key, which is a key only within its queue.
    pub(crate) fn key_digest(&self) -> Option<Digest> {
        self.key.as_ref().map(|key| self.queue.digest_of(key))
    }

    /// As `key_digest`, for its idempotency key.
    pub(crate) fn idempotency_digest(&self) -> Option<Digest> {
        self.idempotency_key.as_ref().map(|key| self.queue.digest_of(key))
    }

    /// Whether its payload is a document as JSON.
    pub(crate) fn is_a_change_job(&self) -> bool {
        self.fingerprint.is_some()
    }

    pub(crate) fn content(&self) -> Option<Content> {
        Some(Content { fingerprint: self.fingerprint?, details: self.details })
    }

    pub(crate) fn is_a_retried_failure(&self) -> bool {
        self.status == JobState::Failed && self.retried_as.is_some()
    }

    pub(crate) fn key_version(&self) -> KeyVersion {
        (self.generation, self.version, self.revision)
    }

    /// The attempts in which the processor failed on it, or was unavailable for it.
    pub(crate) fn setbacks(&self) -> u32 {
        self.faults.saturating_add(self.deferrals)
    }
}

impl Searchable for Job {
    const FIELDS: &'static [Field] = &[
        Field::choice("status", JobState::NAMES),
        Field::number("priority"),
        Field::number("attempts"),
        Field::number("created_at"),
        Field::number("finished_at"),
        Field::text("queue"),
        Field::text("key"),
        Field::text("error"),
        Field::parts("error.contains"),
        Field::text("label.*"),
    ];

    fn field(&self, key: &str) -> Option<FieldValue<'_>> {
        Some(match key {
            "status" => FieldValue::Text(self.status.as_str()),
            "priority" => FieldValue::Integer(self.priority.into()),
            "attempts" => FieldValue::Integer(self.attempts.into()),
            "created_at" => FieldValue::Integer(self.created_at.into()),
            "finished_at" => FieldValue::Integer(self.finished_at?.into()),
            "queue" => FieldValue::Text(self.queue.as_str()),
            "key" => FieldValue::Text(self.key.as_deref()?),
            "error" | "error.contains" => FieldValue::Text(self.error.as_deref()?),
            _ => FieldValue::Text(self.labels.get(key.strip_prefix("label.")?)?),
        })
    }
}

/// A whole job: what a scheduler's storage holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct JobRecord {
    /// Its state and settings.
    pub job: Job,
    /// The processor's input.
    pub payload: Bytes,
    /// The processor's output, if it succeeded.
    pub result: Option<Bytes>,
}

impl Searchable for JobRecord {
    const FIELDS: &'static [Field] = Job::FIELDS;

    fn field(&self, key: &str) -> Option<FieldValue<'_>> {
        self.job.field(key)
    }
}

/// Orders the jobs of a key: by generation, then by version, and then by revision.
pub(crate) type KeyVersion = (u64, u64, u64);
