//! What a queue remembers of a key. The order of fields is part of the stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Content, Digest, Id, Job, JobState, KeyVersion};

/// What is known of a key: its highest version, and its newest job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct KeyState {
    /// With the revision.
    pub version: (u64, u64),
    pub fingerprint: Option<Digest>,
    pub latest: Id,
    pub generation: u64,
    /// Set if the key is a page's Url. The state then outlasts the key's jobs.
    pub receipt: Option<Receipt>,
}

/// What has become of a page's change jobs in one queue. Times are milliseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// That of the newest job. A running one counts as queued.
    pub status: JobState,
    /// Those of the newest job's content.
    pub details: Option<Digest>,
    /// What the last job that succeeded carried, and when it did.
    pub delivered: Option<(Content, u64)>,
    /// While the newest job is queued or has failed, since when the processor has lacked a change.
    pub since: u64,
    /// How many jobs in a row have failed on this text.
    pub failures: u32,
    pub error: Option<String>,
    /// When the page is to get another job, and its Url.
    pub next_try: Option<(u64, String)>,
    pub doubt: Option<Doubt>,
}

/// A call that got no answer. The processor may yet carry it out, after a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Doubt {
    /// What it carried. It is `None` for several calls that differed.
    pub content: Option<Content>,
    /// When other content was first delivered after it.
    pub overtaken_at: Option<u64>,
}

/// How many of a queue's pages are not in step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageCounts {
    /// Pages whose newest job is queued or running.
    pub pending: u64,
    /// Pages whose newest job has failed.
    pub failed: u64,
    /// The longest that a pending page has been out of step.
    pub oldest_pending: Option<Duration>,
    /// The longest that a failed page has been out of step.
    pub oldest_failed: Option<Duration>,
    /// When they were counted, on the storage's clock.
    pub(crate) counted_at: u64,
}

impl KeyState {
    pub fn of(job: &Job) -> Self {
        let Job { version, revision, fingerprint, generation, .. } = *job;
        Self { version: (version, revision), fingerprint, latest: job.id, generation, receipt: None }
    }

    pub fn highest(&self) -> KeyVersion {
        (self.generation, self.version.0, self.version.1)
    }

    /// This state, with a highest version of at least `other`.
    pub fn raised_to(self, other: KeyVersion) -> Self {
        let (generation, version, revision) = self.highest().max(other);
        Self { generation, version: (version, revision), ..self }
    }

    /// What the newest job carried, if that is a change job.
    pub fn content(&self) -> Option<Content> {
        Some(Content { fingerprint: self.fingerprint?, details: self.receipt.as_ref()?.details })
    }

    #[cfg(any(feature = "files", feature = "postgres", test))]
    pub fn next_try(&self) -> Option<&(u64, String)> {
        self.receipt.as_ref()?.next_try.as_ref()
    }
}
