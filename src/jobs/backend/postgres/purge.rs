//! Removes what the jobs hold of pages that have been taken down.

use std::collections::HashMap;

use super::connection::Connection;
use super::notices::Notices;
use super::{queries, rows};
use crate::error::Result;
use crate::jobs::rules;
use crate::model::Id;

/// For each key, purges its jobs in every queue that are of a generation below the one that it comes with.
pub(super) async fn purge(connection: &Connection, keys: Vec<(String, u64)>) -> Result<()> {
    let mut hashes = Vec::new();
    for queue in queries::queues(connection).await? {
        hashes.extend(keys.iter().map(|(key, _)| queue.digest_of(key).0.to_vec()));
    }
    let generations: HashMap<String, u64> = keys.into_iter().collect();
    let sql =
        "SELECT docfold_now(), ARRAY(SELECT id FROM docfold_jobs WHERE key_hash = ANY($1) AND NOT purged)";
    let found = connection.one(sql, &[&hashes]).await?;
    let (now, ids) = (rows::time(&found, 0)?.unwrap_or(0), rows::get::<Vec<Id>>(&found, 1)?);

    let (mut purged, mut notices) = (Vec::new(), Notices::default());
    for (id, mut row) in rows::lock(connection, &ids).await? {
        let generation = row.job.key.as_ref().and_then(|key| generations.get(key));
        if !generation.is_some_and(|generation| rules::is_to_purge(&row.job, *generation)) {
            continue;
        }
        if !row.job.status.is_finished() {
            notices.finished.push(id);
            notices.interrupted.extend(row.lease.map(|_| id));
        }
        row.job = rules::purge(row.job, now);
        purged.push(row);
    }
    rows::update(connection, &purged.iter().map(|row| (row, None)).collect::<Vec<_>>()).await?;
    let ids: Vec<Id> = purged.iter().map(|row| row.job.id).collect();
    let sql = "UPDATE docfold_jobs SET payload = '', result = NULL, fingerprint = NULL, purged = true WHERE id = ANY($1)";
    connection.query(sql, &[&ids]).await?;
    notices.send(connection).await
}
