//! The embedded job storage.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use super::EmbeddedBackend;
use super::node_jobs::NodeJobs;
use crate::error::Result;
use crate::jobs::actors::storage::StorageActor;
use crate::jobs::backend::Backend;
use crate::jobs::clock::Clock;
use crate::jobs::storage::{OwnBackend, Storage};
use crate::model::{FindOperator, Id, JobRecord};
use crate::storage::{DatabaseOptions, JOBS_FORMAT, JobStore, SledDatabase};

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
pub struct SledJobs(pub(crate) Arc<dyn Backend>);

#[async_trait]
impl Storage<JobRecord> for SledJobs {
    async fn store(&self, record: JobRecord, id: Option<Id>) -> Result<Id> {
        self.0.store(record, id).await
    }

    async fn get(&self, id: Id) -> Result<Option<JobRecord>> {
        self.0.record(id).await
    }

    async fn find_ids(&self, criteria: &[FindOperator]) -> Result<Vec<Id>> {
        self.0.find_ids(criteria).await
    }

    fn backend(&self) -> Option<OwnBackend> {
        Some(OwnBackend(self.0.clone()))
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
            let store = JobStore::open(Arc::new(SledDatabase::open(
                &path,
                &DatabaseOptions { format: JOBS_FORMAT, ..self.0 },
            )?))?;
            Ok(StorageActor::new(NodeJobs::new(store, Clock::default()), None))
        };
        Ok(SledJobs(Arc::new(EmbeddedBackend::start(open).await?)))
    }
}
