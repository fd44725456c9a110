//! The backend that any number of nodes share, on PostgreSQL.
//!
//! Each change locks its rows, lets the same rules decide as on one node, and writes the outcome.
//! Two tasks do that in batches: one takes new jobs in, and the other claims and settles.

mod backend;
pub(crate) mod connect;
mod error;
pub(crate) mod sql;
pub(crate) mod work;

use std::sync::Arc;
use std::time::Duration;

use self::backend::PostgresBackend;
use self::connect::connection::Database;
use crate::jobs::storage::{BackendStorage, JobBackend};
use crate::support::error::{Error, Result};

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
pub struct PostgresJobs(JobBackend);

impl BackendStorage for PostgresJobs {
    fn backend(&self) -> &JobBackend {
        &self.0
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
        Ok(PostgresJobs(JobBackend(Arc::new(PostgresBackend::start(self.database(url)?, self.lease).await?))))
    }

    /// Connects, and changes nothing. It needs a tokio runtime.
    #[cfg(feature = "cli")]
    pub(crate) async fn check(self, url: &str) -> Result<()> {
        let database = self.database(url)?;
        database.connector.refuse_transaction_pooling().await?;
        database.with(sql::migrations::version).await?;
        database.with(async |connection| connection.verify_writable().await).await
    }

    fn database(&self, url: &str) -> Result<Database> {
        if !(Duration::from_secs(1)..=Duration::from_secs(3600)).contains(&self.lease) {
            return Err(Error::Invalid("the lease is from a second to an hour".into()));
        }
        Database::new(url, self.lease)
    }
}
