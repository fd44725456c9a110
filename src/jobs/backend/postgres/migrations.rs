//! Creates the tables, and brings them up to this release's format.

use super::connection::{Connection, Database};
use super::error::failed;
use crate::error::{Error, Result};

/// Applied in order, each once. A released one never changes.
const MIGRATIONS: [&str; 2] = [include_str!("migrations/1.sql"), include_str!("migrations/2.sql")];
/// "docfold" as the number of an advisory lock.
const MIGRATION_LOCK: i64 = 0x0064_6F63_666F_6C64;
/// A migration locks whole tables, and so can lose a deadlock against a node that is at work.
const TRIES: usize = 5;

/// Nodes that start together take turns.
pub(super) async fn migrate(database: &Database) -> Result<()> {
    let database = database.patient()?;
    let mut result = database.transaction(apply).await;
    for _ in 1..TRIES {
        if !result.as_ref().is_err_and(|error| error.to_string().contains("deadlock")) {
            break;
        }
        result = database.transaction(apply).await;
    }
    result
}

async fn apply(connection: &Connection) -> Result<()> {
    connection.query("SELECT pg_advisory_xact_lock($1)", &[&MIGRATION_LOCK]).await?;
    let applied = version(connection).await?;
    if applied == 0 {
        connection.run("CREATE TABLE docfold_migrations (version integer PRIMARY KEY)").await?;
    }
    for (version, sql) in (1i32..).zip(MIGRATIONS).skip(applied) {
        connection.run(sql).await?;
        connection.query("INSERT INTO docfold_migrations VALUES ($1)", &[&version]).await?;
    }
    Ok(())
}

/// How many migrations have been applied, unless that is more than we know.
pub(super) async fn version(connection: &Connection) -> Result<usize> {
    let encoding: String = connection.one("SHOW server_encoding", &[]).await?.try_get(0).map_err(failed)?;
    if encoding != "UTF8" {
        return Err(Error::Invalid(format!(
            "the jobs database has the encoding {encoding}; create one with UTF8"
        )));
    }
    let exists =
        "SELECT FROM pg_tables WHERE tablename = 'docfold_migrations' AND schemaname = current_schema()";
    if connection.query_once(exists, &[]).await?.is_empty() {
        return Ok(0);
    }
    let applied: i32 = connection
        .one("SELECT coalesce(max(version), 0) FROM docfold_migrations", &[])
        .await?
        .try_get(0)
        .map_err(failed)?;
    match usize::try_from(applied) {
        Ok(applied) if applied <= MIGRATIONS.len() => Ok(applied),
        _ => Err(Error::Storage(format!(
            "the jobs database has format {applied}, and this docfold reads up to {}; upgrade docfold",
            MIGRATIONS.len()
        ))),
    }
}
