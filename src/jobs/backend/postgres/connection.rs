//! The pool of connections.

use std::sync::Arc;
use std::time::Duration;

use deadpool::Runtime;
use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::connector::{Connector, OpenConnection};
use super::error::failed;
use crate::error::{Error, Result};

/// For reads. Intake, work, upkeep and the probe have a connection each, so that reads cannot starve them.
const READERS: usize = 5;
const POOL_TIMEOUT: Duration = Duration::from_secs(10);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) type Parameters<'a> = [&'a (dyn ToSql + Sync)];

/// Makes the pool's connections.
struct Sessions(Arc<Connector>);

impl Manager for Sessions {
    type Type = ClientWrapper;
    type Error = Error;

    async fn create(&self) -> Result<ClientWrapper> {
        let OpenConnection { client, task, .. } = self.0.connect().await?;
        Ok(ClientWrapper::new(client, task))
    }

    async fn recycle(&self, client: &mut ClientWrapper, _: &Metrics) -> RecycleResult<Error> {
        if client.is_closed() { Err(RecycleError::message("it is closed")) } else { Ok(()) }
    }
}

/// A connection that has been set up.
pub(super) struct Connection(Object<Sessions>);

impl Connection {
    /// Runs one of our fixed statements, prepared once per connection.
    pub async fn query(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        self.0.query(&self.0.prepare_cached(sql).await.map_err(failed)?, parameters).await.map_err(failed)
    }

    pub async fn one(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Row> {
        self.query(sql, parameters)
            .await?
            .pop()
            .ok_or_else(|| Error::Storage("a row of the jobs database is missing".into()))
    }

    /// Runs a statement that was put together for one use.
    pub async fn query_once(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        self.0.query(sql, parameters).await.map_err(failed)
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        self.0.batch_execute(sql).await.map_err(failed)
    }

    pub async fn verify_writable(&self) -> Result<()> {
        let row = self.one("SELECT current_setting('transaction_read_only')::bool", &[]).await?;
        if row.try_get(0).map_err(failed)? {
            return Err(Error::Storage(
                "the jobs database is read-only: it is a standby, or has default_transaction_read_only on"
                    .into(),
            ));
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct Database {
    pub connector: Arc<Connector>,
    pool: Pool<Sessions>,
    session: String,
    /// How long one piece of work may take.
    timeout: Duration,
}

impl Database {
    pub fn new(url: &str, lease: Duration) -> Result<Self> {
        let connector = Arc::new(Connector::new(url)?);
        // A frozen node must not keep its row locks past its lease. A queue's statistics are always
        // out of date, so the planner is kept to the indexes, and from compiling what it overrates.
        // The tables refuse some changes from a session that does not name its format.
        let session = format!(
            "SET idle_in_transaction_session_timeout = {patience}; SET tcp_user_timeout = {patience};
             SET statement_timeout = {limit}; SET default_transaction_isolation = 'read committed';
             SET enable_seqscan = off; SET enable_sort = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
             SET docfold.format = 2;
             SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
            patience = (lease / 2).as_millis(),
            limit = OPERATION_TIMEOUT.as_millis()
        );
        Ok(Self { pool: pool(&connector, READERS)?, connector, session, timeout: OPERATION_TIMEOUT })
    }

    /// The same database, through one connection of its own.
    pub fn dedicated(&self) -> Result<Self> {
        Ok(Self { pool: pool(&self.connector, 1)?, ..self.clone() })
    }

    /// The same database, for a migration, which may have to index every job.
    pub fn patient(&self) -> Result<Self> {
        let session = format!("{}; SET statement_timeout = 0", self.session);
        Ok(Self { session, timeout: Duration::from_secs(86_400), ..self.dedicated()? })
    }

    /// Runs `work`. A connection on which it does not succeed is closed, which rolls back.
    pub async fn with<T>(&self, work: impl AsyncFnOnce(&Connection) -> Result<T>) -> Result<T> {
        let connection = match self.pool.get().await {
            Ok(object) => Connection(object),
            Err(PoolError::Backend(error)) => return Err(error),
            Err(error) => return Err(failed(error)),
        };
        let fresh = Object::metrics(&connection.0).recycle_count == 0;
        let timed = tokio::time::timeout(self.timeout, async {
            if fresh {
                connection.run(&self.session).await?;
            }
            work(&connection).await
        });
        let result = timed.await.map_err(failed).flatten();
        if result.is_err() {
            drop(Object::take(connection.0));
        }
        result
    }

    pub async fn transaction<T>(&self, work: impl AsyncFnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.with(async |connection| {
            connection.run("BEGIN").await?;
            let value = work(connection).await?;
            connection.run("COMMIT").await.map(|()| value)
        })
        .await
    }
}

fn pool(connector: &Arc<Connector>, size: usize) -> Result<Pool<Sessions>> {
    let builder = Pool::builder(Sessions(connector.clone())).max_size(size).runtime(Runtime::Tokio1);
    builder.wait_timeout(Some(POOL_TIMEOUT)).build().map_err(failed)
}
