//! Creates the tables, and brings them up to this release's format.

use crate::jobs::postgres::connect::connection::{Connection, Database};
use crate::support::error::{Error, Result};

/// Applied in order, each once. A released one never changes.
const MIGRATIONS: [&str; 3] =
    [include_str!("migrations/1.sql"), include_str!("migrations/2.sql"), include_str!("migrations/3.sql")];
/// "docfold" as the number of an advisory lock.
const MIGRATION_LOCK: i64 = 0x0064_6F63_666F_6C64;
/// A migration locks whole tables, and so can lose a deadlock against a node that is at work.
const TRIES: usize = 5;

/// Nodes that start together take turns.
pub(crate) async fn migrate(database: &Database) -> Result<()> {
    let database = database.patient()?;
    for _ in 1..TRIES {
        match database.transaction(apply).await {
            Err(Error::Unavailable(_)) => {}
            result => return result,
        }
    }
    database.transaction(apply).await
}

async fn apply(connection: &Connection) -> Result<()> {
    connection.query("lock_migrations", &[&MIGRATION_LOCK]).await?;
    let applied = version(connection).await?;
    if applied == 0 {
        connection.run("CREATE TABLE docfold_migrations (version integer PRIMARY KEY)").await?;
    }
    for (version, sql) in (1i32..).zip(MIGRATIONS).skip(applied) {
        connection.run(sql).await?;
        connection.query("record_migration", &[&version]).await?;
    }
    Ok(())
}

/// How many migrations have been applied, unless that is more than we know.
pub(crate) async fn version(connection: &Connection) -> Result<usize> {
    let encoding: String = connection.one("server_state", &[]).await?.get("encoding")?;
    if encoding != "UTF8" {
        return Err(Error::Invalid(format!(
            "the jobs database has the encoding {encoding}; create one with UTF8"
        )));
    }
    if connection.query("find_migrations", &[]).await?.is_empty() {
        return Ok(0);
    }
    let applied: i32 = connection.one("applied_migrations", &[]).await?.get("version")?;
    match usize::try_from(applied) {
        Ok(applied) if applied <= MIGRATIONS.len() => Ok(applied),
        _ => Err(Error::Storage(format!(
            "the jobs database has format {applied}, and this docfold reads up to {}; upgrade docfold",
            MIGRATIONS.len()
        ))),
    }
}
