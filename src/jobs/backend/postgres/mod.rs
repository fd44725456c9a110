//! The backend that any number of nodes share, on PostgreSQL.
//!
//! Each change locks its rows, lets the same rules decide as on one node, and writes the outcome.
//! Two tasks do that in batches: one takes new jobs in, and the other claims and settles.

mod backend;
mod claims;
mod connection;
mod connector;
mod ends;
mod error;
mod intake;
mod migrations;
mod node;
mod notices;
mod purge;
mod queries;
mod round;
mod rows;
mod ruling;
mod tls;
mod upkeep;
mod url;
mod work;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::backend::PostgresBackend;
use self::connection::Database;
use super::Backend;
use crate::error::{Error, Result};
use crate::jobs::storage::{OwnBackend, Storage};
use crate::model::{FindOperator, Id, JobRecord};

/// Jobs in PostgreSQL 13 or later, for any number of schedulers.
///
/// ```no_run
/// # #[tokio::main] async fn main() -> docfold::Result<()> {
/// use docfold::jobs::{PostgresJobs, Scheduler};
///
/// let echo = |payload: &[u8]| Ok::<_, String>(payload.to_vec());
/// let storage = PostgresJobs::connect("postgres://docfold@localhost/jobs").await?;
/// let scheduler = Scheduler::new(echo, 4, storage).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PostgresJobs(pub(crate) Arc<dyn Backend>);

#[async_trait]
impl Storage<JobRecord> for PostgresJobs {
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

impl PostgresJobs {
    /// Connects one node with the default settings, and creates or migrates the tables.
    pub async fn connect(url: &str) -> Result<Self> {
        Self::builder().connect(url).await
    }

    /// The default settings.
    pub fn builder() -> PostgresJobsBuilder {
        PostgresJobsBuilder { lease: Duration::from_secs(30) }
    }
}

/// Settings for [`PostgresJobs`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PostgresJobsBuilder {
    lease: Duration,
}

impl PostgresJobsBuilder {
    /// The time within which the jobs of a node that has died are started elsewhere, from a second
    /// to an hour. A node may be out of touch for half of it and keep its jobs. The default is 30 s.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease }
    }

    /// Connects one node, and creates or migrates the tables. `url` is read as libpq reads it, with
    /// several hosts and the `ssl*` parameters. `docs/postgres.md` lists the differences.
    pub async fn connect(self, url: &str) -> Result<PostgresJobs> {
        Ok(PostgresJobs(Arc::new(PostgresBackend::start(self.database(url)?, self.lease).await?)))
    }

    /// Connects, and changes nothing. It needs a tokio runtime.
    #[cfg(feature = "cli")]
    pub(crate) async fn check(self, url: &str) -> Result<()> {
        let database = self.database(url)?;
        database.connector.refuse_transaction_pooling().await?;
        database.with(migrations::version).await?;
        database.with(async |connection| connection.verify_writable().await).await
    }

    fn database(&self, url: &str) -> Result<Database> {
        if !(Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&self.lease) {
            return Err(Error::Invalid("the lease is from a second to an hour".into()));
        }
        Database::new(url, self.lease)
    }
}
