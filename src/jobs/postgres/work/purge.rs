//! Removes what the jobs hold of pages that have been taken down.

use std::collections::HashMap;

use super::notices::Notices;
use crate::jobs::postgres::connect::connection::Connection;
use crate::jobs::postgres::sql::keys::Keys;
use crate::jobs::postgres::sql::rows;
use crate::jobs::rules::{self, Policy, Verdict};
use crate::model::Id;
use crate::support::error::Result;

/// For each key, purges its jobs in every queue that are of a generation below the one that it comes with.
pub(crate) async fn purge(connection: &Connection, keys: Vec<(String, u64)>) -> Result<()> {
    let mut hashes = Vec::new();
    for queue in rows::queues_with_jobs(connection).await? {
        hashes.extend(keys.iter().map(|(key, _)| queue.digest_of(key).0.to_vec()));
    }
    let generations: HashMap<String, u64> = keys.into_iter().collect();
    let ids: Vec<Id> = connection.one("unpurged_jobs", &[&hashes]).await?.get("ids")?;
    let now = connection.one("lock_keys_of_jobs", &[&ids]).await?.number("now")?;
    let jobs = rows::lock(connection, &ids).await?;
    let mut keys = Keys::read(connection, jobs.values().filter_map(|row| row.job.key_digest())).await?;

    let (mut purged, mut notices) = (Vec::new(), Notices::default());
    for (id, mut row) in jobs {
        let generation = row.job.key.as_ref().and_then(|key| generations.get(key));
        if !generation.is_some_and(|generation| rules::is_to_purge(&row.job, *generation)) {
            continue;
        }
        if !row.job.status.is_finished() {
            row.job = rules::settle(row.job, &Verdict::Cancelled, None, &Policy::UNLIMITED, now);
            keys.record_end(&row.job);
            notices.finished.push(id);
            notices.interrupted.extend(row.lease.map(|_| id));
        }
        row.job = rules::purge(row.job, now);
        purged.push(row);
    }
    rows::update(connection, &purged.iter().map(|row| (row, None)).collect::<Vec<_>>()).await?;
    let ids: Vec<Id> = purged.iter().map(|row| row.job.id).collect();
    connection.execute("empty_jobs", &[&ids]).await?;
    keys.write(connection).await?;
    notices.send(connection).await
}
