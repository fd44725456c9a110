//! The pool of connections.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use deadpool::Runtime;
use deadpool::managed::{Manager, Metrics, Object, Pool, PoolError, RecycleError, RecycleResult};
use deadpool_postgres::ClientWrapper;
use tokio_postgres::types::{FromSql, ToSql};

use super::connector::{Connector, OpenConnection};
use crate::jobs::postgres::error::{failed, statement_failed};
use crate::jobs::postgres::sql::statement;
use crate::model::Digest;
use crate::support::error::{Error, Result};

/// For reads. Intake, work, upkeep and the probe have a connection each, so that reads cannot starve them.
const READERS: usize = 5;
const POOL_TIMEOUT: Duration = Duration::from_secs(10);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) type Parameters<'a> = [&'a (dyn ToSql + Sync)];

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

/// A row of an answer, whose columns are read by name.
pub(crate) struct Row(tokio_postgres::Row);

impl Row {
    pub fn get<'a, T: FromSql<'a>>(&'a self, column: &str) -> Result<T> {
        self.0.try_get(column).map_err(failed)
    }

    pub fn number(&self, column: &str) -> Result<u64> {
        self.get(column).map(i64::cast_unsigned)
    }

    pub fn optional_number(&self, column: &str) -> Result<Option<u64>> {
        Ok(self.get::<Option<i64>>(column)?.map(i64::cast_unsigned))
    }

    pub fn parsed<T: FromStr<Err = Error>>(&self, column: &str) -> Result<T> {
        self.get::<&str>(column)?.parse().map_err(failed)
    }

    pub fn bytes(&self, column: &str) -> Result<Option<Bytes>> {
        Ok(self.get::<Option<Vec<u8>>>(column)?.map(Bytes::from))
    }

    /// Text that is stored as bytes.
    pub fn text(&self, column: &str) -> Result<Option<String>> {
        Ok(self.get::<Option<&[u8]>>(column)?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }

    pub fn digest(&self, column: &str) -> Result<Option<Digest>> {
        Ok(self.get::<Option<&[u8]>>(column)?.and_then(|bytes| bytes.try_into().ok()).map(Digest))
    }
}

/// A connection that has been set up.
pub(crate) struct Connection(Object<Sessions>);

impl Connection {
    /// Runs the statement `name` of the `.sql` files, which is prepared once per connection.
    pub async fn query(&self, name: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        let prepared = self.0.prepare_cached(statement(name)).await.map_err(statement_failed)?;
        let rows = self.0.query(&prepared, parameters).await.map_err(statement_failed)?;
        Ok(rows.into_iter().map(Row).collect())
    }

    pub async fn execute(&self, name: &str, parameters: &Parameters<'_>) -> Result<()> {
        self.query(name, parameters).await.map(drop)
    }

    pub async fn one(&self, name: &str, parameters: &Parameters<'_>) -> Result<Row> {
        let row = self.query(name, parameters).await?.pop();
        row.ok_or_else(|| Error::Storage("a row of the jobs database is missing".into()))
    }

    /// Runs a statement that was put together for one use.
    pub async fn query_once(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        Ok(self.0.query(sql, parameters).await.map_err(statement_failed)?.into_iter().map(Row).collect())
    }

    pub async fn run(&self, sql: &str) -> Result<()> {
        self.0.batch_execute(sql).await.map_err(statement_failed)
    }

    pub async fn verify_writable(&self) -> Result<()> {
        if self.one("server_state", &[]).await?.get("read_only")? {
            return Err(Error::Storage(
                "the jobs database is read-only: it is a standby, or has default_transaction_read_only on"
                    .into(),
            ));
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct Database {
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
        let session = format!(
            "SET idle_in_transaction_session_timeout = {patience}; SET tcp_user_timeout = {patience};
             SET statement_timeout = {limit}; SET default_transaction_isolation = 'read committed';
             SET enable_seqscan = off; SET enable_sort = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off;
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
