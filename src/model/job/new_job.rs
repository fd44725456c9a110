//! A job as it is submitted.

use std::time::Duration;

use bytes::Bytes;

use super::search::MAX_VALUE_CHARS;
use crate::model::{Id, Job, Present, TraceParent};
use crate::support::error::{Error, Result, excerpt};

const MAX_LABELS: usize = 32;
const MAX_LABEL_NAME: usize = 64;
const MAX_KEY_BYTES: usize = 16 << 10;

/// Far enough for any delay, and near enough for every clock and database.
const MAX_MILLISECONDS: u128 = 100 * 365 * 86_400_000;

pub(crate) fn milliseconds(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).min(MAX_MILLISECONDS) as u64
}

/// A payload with options, all of which may be left out.
///
/// ```
/// let job = docfold::jobs::NewJob::new("payload").priority(5).label("tenant", "north");
/// ```
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
#[derive(Clone, Debug)]
#[must_use]
pub struct NewJob {
    pub(crate) job: Job,
    pub(crate) payload: Bytes,
    pub(crate) delay_ms: u64,
    pub(crate) intent: Intent,
    /// Whether a full backlog refuses it. One of a batch that has been let in as a whole is not.
    pub(crate) limited: bool,
    pub(crate) fence: Option<Fence>,
}

/// A submitter's right to speak for a part of the pages. A shared storage refuses the job once the cursor
/// `name` has been raised past `term`, as the next owner of those pages does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fence {
    pub name: String,
    pub term: u64,
}

/// How a job with a key relates to that key's other jobs.
#[cfg_attr(not(feature = "files"), allow(dead_code))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    /// It is added if its version is the highest.
    Version,
    /// A page has changed. The job is added unless the page's newest job carried the same.
    Change(Present),
    /// An operator has repaired or purged a page. The job is added unless the newest one was for that very state.
    Overruled,
    /// It is added if the job that it repeats is still the key's newest.
    Repeat(Id),
    /// As `Repeat`, but only if that job has never been retried.
    RepeatOnce(Id),
    /// It is added unless the page's newest job is waiting to do the same.
    Reprocess,
}

impl Intent {
    /// The job that this is a retry of.
    pub fn repeated(self) -> Option<Id> {
        match self {
            Self::Repeat(id) | Self::RepeatOnce(id) => Some(id),
            Self::Version | Self::Change(_) | Self::Overruled | Self::Reprocess => None,
        }
    }
}

impl NewJob {
    /// A job for `payload`.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self {
            job: Job::default(),
            payload: payload.into(),
            delay_ms: 0,
            intent: Intent::Version,
            limited: true,
            fence: None,
        }
    }

    /// While the job is retained, the same key and payload give the same id, and the same key with
    /// another payload is an [`Error::Conflict`].
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.job.idempotency_key = Some(key.into());
        self
    }

    /// Higher ones start first. The default is 0.
    pub fn priority(mut self, priority: i32) -> Self {
        self.job.priority = priority;
        self
    }

    /// Holds the job back for this long.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay_ms: milliseconds(delay), ..self }
    }

    /// Fails the job if an attempt takes longer.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.job.timeout_ms = Some(milliseconds(timeout));
        self
    }

    /// Jobs of one key never run at once. A newer version takes the place of a waiting one, and a version no
    /// newer than the key's highest adds no job.
    pub fn key(mut self, key: impl Into<String>, version: u64) -> Self {
        self.job.key = Some(key.into());
        self.job.version = version;
        self
    }

    /// The W3C trace context to hand to the processor. A malformed one is ignored, as the standard says.
    pub fn traceparent(mut self, header: impl AsRef<[u8]>) -> Self {
        self.job.traceparent = TraceParent::parse(header.as_ref()).map(|trace| trace.to_string());
        self
    }

    /// Adds one of at most 32 labels. A name has up to 64 letters, digits and `_-./`, and a value up
    /// to 255 characters.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.job.labels.insert(name.into(), value.into());
        self
    }
}

impl Job {
    /// Checks what its submitter chose, or what a backup holds.
    pub(crate) fn check(&self) -> Result<()> {
        let invalid = |message: String| Err(Error::Invalid(message));
        for (name, key) in [("key", &self.key), ("idempotency key", &self.idempotency_key)] {
            if key.as_ref().is_some_and(|key| key.is_empty() || key.len() > MAX_KEY_BYTES) {
                return invalid(format!("a job's {name} has from 1 to {MAX_KEY_BYTES} bytes"));
            }
        }
        if self.timeout_ms.is_some_and(|timeout| !(1..=MAX_MILLISECONDS).contains(&timeout.into())) {
            return invalid("a job's timeout is above zero and below a century".into());
        }
        let times = [self.run_at, self.started_at, self.finished_at, Some(self.created_at), Some(self.rank)];
        if times.into_iter().flatten().any(|time| time > 1 << 53)
            || self.attempts.max(self.crashes).max(self.losses).max(self.deferrals).max(self.faults) > 1 << 30
        {
            return invalid("one of the job's times or counts is out of range".into());
        }
        if let Some(header) = &self.traceparent
            && TraceParent::parse(header.as_bytes()).is_none_or(|trace| trace.to_string() != *header)
        {
            return invalid("the job's traceparent is malformed".into());
        }
        if self.labels.len() > MAX_LABELS {
            return invalid(format!("a job has at most {MAX_LABELS} labels"));
        }
        for (name, value) in &self.labels {
            let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte));
            if !plain || !(1..=MAX_LABEL_NAME).contains(&name.len()) {
                return invalid(format!(
                    "the label name {} is not 1 to {MAX_LABEL_NAME} letters, digits and _-./",
                    excerpt(name)
                ));
            }
            if value.chars().count() > MAX_VALUE_CHARS || value.contains('\0') {
                return invalid(format!(
                    "the label {name} has a NUL, or is over the limit of {MAX_VALUE_CHARS} characters"
                ));
            }
        }
        Ok(())
    }
}

/// What became of a submission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Accepted {
    /// The new job, or else the one that made it unnecessary.
    pub id: Id,
    /// `false` for a repeated idempotency key, and for a version no newer than its key's highest.
    pub added: bool,
}
