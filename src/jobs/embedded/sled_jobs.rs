//! The embedded job storage.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::EmbeddedBackend;
use super::actor::StorageActor;
use super::node_jobs::NodeJobs;
use crate::jobs::clock::Clock;
use crate::jobs::storage::{BackendStorage, JobBackend};
use crate::storage::{DatabaseOptions, JOBS_FORMAT, JobStore, SledDatabase};
use crate::support::error::Result;

/// Jobs on sled, for one scheduler: with indexes, retention, and one fsync for many writes.
///
/// ```
/// # #[tokio::main] async fn main() -> docfold::Result<()> {
/// # let data = tempfile::tempdir().unwrap();
/// use docfold::jobs::{Scheduler, SledJobs};
///
/// let echo = |payload: &[u8]| Ok::<_, String>(payload.to_vec());
/// let scheduler = Scheduler::new(echo, 4, SledJobs::open(&data).await?).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SledJobs(JobBackend);

impl BackendStorage for SledJobs {
    fn backend(&self) -> &JobBackend {
        &self.0
    }
}

impl SledJobs {
    /// Opens or creates `jobs/` in the data directory `data`.
    pub async fn open(data: impl AsRef<Path>) -> Result<Self> {
        Self::builder().open(data).await
    }

    /// The default settings.
    pub fn builder() -> SledJobsBuilder {
        SledJobsBuilder::default()
    }
}

/// Settings for [`SledJobs`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SledJobsBuilder(DatabaseOptions);

impl SledJobsBuilder {
    /// Jobs are refused while the disk has fewer bytes free. The default is 128 MiB.
    pub fn min_free_disk(mut self, bytes: u64) -> Self {
        self.0.min_free_bytes = bytes;
        self
    }

    /// The time within which the payloads, results and errors of a purged page leave the files. The default
    /// is an hour.
    pub fn erase_within(mut self, erase_within: Duration) -> Self {
        self.0.erase_within = erase_within;
        self
    }

    /// Opens or creates `jobs/` in the data directory `data`.
    pub async fn open(self, data: impl AsRef<Path>) -> Result<SledJobs> {
        let path = data.as_ref().join("jobs");
        let open = move || {
            let database = SledDatabase::open(&path, &DatabaseOptions { format: JOBS_FORMAT, ..self.0 })?;
            let mut jobs = NodeJobs::new(JobStore::open(Arc::new(database))?, Clock::default());
            jobs.add_missing_receipts()?;
            Ok(StorageActor::new(jobs, None).erasing_within(self.0.erase_within))
        };
        Ok(SledJobs(JobBackend(Arc::new(EmbeddedBackend::start(open).await?))))
    }
}
