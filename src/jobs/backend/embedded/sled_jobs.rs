//! The embedded job storage.

use std::path::Path;
use std::sync::Arc;

use super::EmbeddedBackend;
use super::node_jobs::NodeJobs;
use crate::error::Result;
use crate::jobs::actors::storage::StorageActor;
use crate::jobs::backend::bulk::BackendHandle;
use crate::jobs::storage::HasBackend;
use crate::storage::{Database, DatabaseOptions, JobStore};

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
pub struct SledJobs(BackendHandle);

impl HasBackend for SledJobs {
    fn native(&self) -> BackendHandle {
        self.0.clone()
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

    /// Opens or creates `jobs/` in the data directory `data`.
    pub async fn open(self, data: impl AsRef<Path>) -> Result<SledJobs> {
        let path = data.as_ref().join("jobs");
        let open = move || {
            Ok(StorageActor::new(
                NodeJobs::new(JobStore::open(Arc::new(Database::open(&path, &self.0)?))?),
                None,
            ))
        };
        Ok(SledJobs(BackendHandle(Arc::new(EmbeddedBackend::start(open).await?))))
    }
}
