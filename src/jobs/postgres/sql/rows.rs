//! Jobs as rows: reading them, locking them, and writing many in one statement.

use std::collections::HashMap;
use std::time::Duration;

use tokio_postgres::types::Json;

use crate::jobs::postgres::connect::connection::{Connection, Parameters, Row};
use crate::model::{Digest, Id, Job, JobRecord, QueueName, milliseconds};
use crate::support::error::Result;

#[derive(Clone)]
pub(crate) struct Leased {
    pub job: Job,
    pub lease: Option<Id>,
    pub lease_until: Option<u64>,
}

pub(crate) fn job(row: &Row) -> Result<Job> {
    let count = |column| row.get(column).map(i32::cast_unsigned);
    Ok(Job {
        had_unanswered_call: false,
        id: row.get("id")?,
        status: row.parsed("status")?,
        priority: row.get("priority")?,
        rank: row.number("rank")?,
        attempts: count("attempts")?,
        crashes: count("crashes")?,
        losses: count("losses")?,
        deferrals: count("deferrals")?,
        faults: count("faults")?,
        error: row.get("error")?,
        created_at: row.number("created_at")?,
        run_at: row.optional_number("run_at")?,
        started_at: row.optional_number("started_at")?,
        finished_at: row.optional_number("finished_at")?,
        timeout_ms: row.optional_number("timeout_ms")?,
        key: row.text("key")?,
        version: row.number("version")?,
        revision: row.number("revision")?,
        generation: row.number("generation")?,
        fingerprint: row.digest("fingerprint")?,
        successor: row.get("successor")?,
        idempotency_key: row.text("idempotency_key")?,
        labels: row.get::<Json<_>>("labels")?.0,
        purged: row.get("purged")?,
        retry_of: row.get("retry_of")?,
        retried_as: row.get("retried_as")?,
        queue: row.parsed("queue")?,
        traceparent: row.get("traceparent")?,
        details: row.digest("details")?,
    })
}

pub(crate) async fn queues_with_jobs(connection: &Connection) -> Result<Vec<QueueName>> {
    connection.query("queues_with_jobs", &[]).await?.iter().map(|row| row.parsed("queue")).collect()
}

/// Locks jobs in the order of their ids, as every transaction that waits for rows does.
pub(crate) async fn lock(connection: &Connection, ids: &[Id]) -> Result<HashMap<Id, Leased>> {
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    let leased = |row: &Row| {
        let (job, lease, lease_until) = (job(row)?, row.get("lease")?, row.optional_number("lease_until")?);
        Ok((job.id, Leased { job, lease, lease_until }))
    };
    connection.query("lock_jobs", &[&ids]).await?.iter().map(leased).collect()
}

/// An array with one element for each of `$items`.
macro_rules! column {
    ($items:expr, |$item:pat_param| $value:expr) => {
        &$items.iter().map(|$item| $value).collect::<Vec<_>>()
    };
}

pub(super) use column;

pub(crate) fn signed(time: Duration) -> i64 {
    milliseconds(time).cast_signed()
}

pub(crate) fn hash(digest: Option<Digest>) -> Option<Vec<u8>> {
    digest.map(|digest| digest.0.to_vec())
}

/// Each record comes with whether its idempotency key is to lead to it.
pub(crate) async fn insert(connection: &Connection, records: &[(JobRecord, bool)]) -> Result<()> {
    if records.is_empty() {
        return Ok(());
    }
    let jobs: Vec<&Job> = records.iter().map(|(record, _)| &record.job).collect();
    let columns: &Parameters = &[
        column!(jobs, |job| job.id),
        column!(jobs, |job| job.status.as_str()),
        column!(jobs, |job| job.priority),
        column!(jobs, |job| job.rank.cast_signed()),
        column!(jobs, |job| job.attempts.cast_signed()),
        column!(jobs, |job| job.crashes.cast_signed()),
        column!(jobs, |job| job.losses.cast_signed()),
        column!(jobs, |job| job.deferrals.cast_signed()),
        column!(jobs, |job| job.faults.cast_signed()),
        column!(jobs, |job| job.error.as_deref()),
        column!(jobs, |job| job.created_at.cast_signed()),
        column!(jobs, |job| job.run_at.map(u64::cast_signed)),
        column!(jobs, |job| job.started_at.map(u64::cast_signed)),
        column!(jobs, |job| job.finished_at.map(u64::cast_signed)),
        column!(jobs, |job| job.timeout_ms.map(u64::cast_signed)),
        column!(jobs, |job| job.key.as_deref().map(str::as_bytes)),
        column!(jobs, |job| job.version.cast_signed()),
        column!(jobs, |job| job.revision.cast_signed()),
        column!(jobs, |job| job.generation.cast_signed()),
        column!(jobs, |job| hash(job.fingerprint)),
        column!(jobs, |job| job.successor),
        column!(jobs, |job| job.idempotency_key.as_deref().map(str::as_bytes)),
        column!(jobs, |job| Json(&job.labels)),
        column!(jobs, |job| job.purged),
        column!(jobs, |job| job.retry_of),
        column!(jobs, |job| job.retried_as),
        column!(jobs, |job| job.queue()),
        column!(jobs, |job| job.traceparent.as_deref()),
        column!(jobs, |job| hash(job.details)),
        column!(jobs, |job| hash(job.key_digest())),
        column!(records, |(record, leads)| hash(record.job.idempotency_digest()).filter(|_| *leads)),
        column!(records, |(record, _)| &record.payload[..]),
        column!(records, |(record, _)| record.result.as_deref()),
    ];
    connection.execute("insert_jobs", columns).await
}

/// Writes what can change of locked jobs, each with its result if it has just succeeded.
pub(crate) async fn update(connection: &Connection, changed: &[(&Leased, Option<&[u8]>)]) -> Result<()> {
    if changed.is_empty() {
        return Ok(());
    }
    let jobs: Vec<&Job> = changed.iter().map(|(leased, _)| &leased.job).collect();
    let columns: &Parameters = &[
        column!(jobs, |job| job.id),
        column!(jobs, |job| job.status.as_str()),
        column!(jobs, |job| job.attempts.cast_signed()),
        column!(jobs, |job| job.crashes.cast_signed()),
        column!(jobs, |job| job.losses.cast_signed()),
        column!(jobs, |job| job.deferrals.cast_signed()),
        column!(jobs, |job| job.faults.cast_signed()),
        column!(jobs, |job| job.error.as_deref()),
        column!(jobs, |job| job.run_at.map(u64::cast_signed)),
        column!(jobs, |job| job.started_at.map(u64::cast_signed)),
        column!(jobs, |job| job.finished_at.map(u64::cast_signed)),
        column!(jobs, |job| job.successor),
        column!(jobs, |job| job.retried_as),
        column!(changed, |(_, result)| *result),
        column!(changed, |(leased, _)| leased.lease),
        column!(changed, |(leased, _)| leased.lease.and(leased.lease_until).map(u64::cast_signed)),
    ];
    connection.execute("update_jobs", columns).await
}
