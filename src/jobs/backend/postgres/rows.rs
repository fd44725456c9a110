//! Jobs and keys as rows: reading them, locking them, and writing many in one statement.

use std::collections::HashMap;

use bytes::Bytes;
use tokio_postgres::Row;
use tokio_postgres::types::{FromSql, Json};

use super::connection::Connection;
use super::error::failed;
use crate::error::Result;
use crate::model::{Digest, Id, Job, JobRecord, KeyState};

/// The columns that [`read`] takes, in its order. Further ones follow from `EXTRA`.
macro_rules! columns {
    () => {
        "j.id, j.status, j.priority, j.rank, j.attempts, j.crashes, j.losses, j.deferrals, j.error, j.created_at, j.run_at, \
         j.started_at, j.finished_at, j.timeout_ms, j.key, j.version, j.revision, j.fingerprint, j.successor, \
         j.idempotency_key, j.labels, j.lease, j.lease_until, j.faults, j.generation, j.purged, \
         j.retry_of, j.retried_as, j.queue, j.traceparent"
    };
}
pub(super) use columns;

pub(super) const EXTRA: usize = 30;

#[derive(Clone)]
pub(super) struct Leased {
    pub job: Job,
    pub lease: Option<Id>,
    pub lease_until: Option<u64>,
}

pub(super) fn get<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(failed)
}

pub(super) fn bytes(row: &Row, index: usize) -> Result<Option<Bytes>> {
    Ok(get::<Option<Vec<u8>>>(row, index)?.map(Bytes::from))
}

pub(super) fn time(row: &Row, index: usize) -> Result<Option<u64>> {
    Ok(get::<Option<i64>>(row, index)?.map(i64::cast_unsigned))
}

pub(super) fn number(row: &Row, index: usize) -> Result<u64> {
    get(row, index).map(i64::cast_unsigned)
}

/// Text that is stored as bytes.
pub(super) fn text(row: &Row, index: usize) -> Result<Option<String>> {
    Ok(get::<Option<&[u8]>>(row, index)?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
}

pub(super) fn digest(row: &Row, index: usize) -> Result<Option<Digest>> {
    Ok(get::<Option<&[u8]>>(row, index)?.and_then(|bytes| bytes.try_into().ok()).map(Digest))
}

pub(super) fn read(row: &Row) -> Result<Leased> {
    let count = |index| get(row, index).map(i32::cast_unsigned);
    let number = |index| number(row, index);
    let job = Job {
        id: get(row, 0)?,
        status: get::<&str>(row, 1)?.parse().map_err(failed)?,
        priority: get(row, 2)?,
        rank: number(3)?,
        attempts: count(4)?,
        crashes: count(5)?,
        losses: count(6)?,
        deferrals: count(7)?,
        error: get(row, 8)?,
        created_at: number(9)?,
        run_at: time(row, 10)?,
        started_at: time(row, 11)?,
        finished_at: time(row, 12)?,
        timeout_ms: time(row, 13)?,
        key: text(row, 14)?,
        version: number(15)?,
        revision: number(16)?,
        fingerprint: digest(row, 17)?,
        successor: get(row, 18)?,
        idempotency_key: text(row, 19)?,
        labels: get::<Json<_>>(row, 20)?.0,
        faults: count(23)?,
        generation: number(24)?,
        purged: get(row, 25)?,
        retry_of: get(row, 26)?,
        retried_as: get(row, 27)?,
        queue: get::<&str>(row, 28)?.parse().map_err(failed)?,
        traceparent: get(row, 29)?,
    };
    Ok(Leased { job, lease: get(row, 21)?, lease_until: time(row, 22)? })
}

/// Locks jobs in the order of their ids, as every transaction that waits for rows does.
pub(super) async fn lock(connection: &Connection, ids: &[Id]) -> Result<HashMap<Id, Leased>> {
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    let sql =
        concat!("SELECT ", columns!(), " FROM docfold_jobs j WHERE id = ANY($1) ORDER BY id FOR UPDATE");
    connection
        .query(sql, &[&ids])
        .await?
        .iter()
        .map(|row| read(row).map(|leased| (leased.job.id, leased)))
        .collect()
}

/// An array with one element for each of `$items`.
macro_rules! column {
    ($items:expr, |$item:pat_param| $value:expr) => {
        &$items.iter().map(|$item| $value).collect::<Vec<_>>()
    };
}

fn signed(time: Option<u64>) -> Option<i64> {
    time.map(u64::cast_signed)
}

pub(super) fn hash(digest: Option<Digest>) -> Option<Vec<u8>> {
    digest.map(|digest| digest.0.to_vec())
}

/// Each record comes with whether its idempotency key is to lead to it.
pub(super) async fn insert(connection: &Connection, records: &[(JobRecord, bool)]) -> Result<()> {
    if records.is_empty() {
        return Ok(());
    }
    let sql = "INSERT INTO docfold_jobs (id, status, priority, rank, attempts, crashes, losses, deferrals, error, created_at, run_at, \
            started_at, finished_at, timeout_ms, key, key_hash, version, revision, fingerprint, successor, idempotency_key, \
            idempotency_hash, labels, payload, result, faults, generation, purged, retry_of, retried_as, queue, traceparent) \
        SELECT * FROM unnest($1::uuid[], $2::text[], $3::int[], $4::bigint[], $5::int[], $6::int[], $7::int[], $8::int[], \
            $9::text[], $10::bigint[], $11::bigint[], $12::bigint[], $13::bigint[], $14::bigint[], $15::bytea[], $16::bytea[], \
            $17::bigint[], $18::bigint[], $19::bytea[], $20::uuid[], $21::bytea[], $22::bytea[], $23::jsonb[], $24::bytea[], $25::bytea[], \
            $26::int[], $27::bigint[], $28::bool[], $29::uuid[], $30::uuid[], $31::text[], $32::text[])";
    let jobs: Vec<&Job> = records.iter().map(|(record, _)| &record.job).collect();
    connection
        .query(
            sql,
            &[
                column!(jobs, |job| job.id),
                column!(jobs, |job| job.status.as_str()),
                column!(jobs, |job| job.priority),
                column!(jobs, |job| job.rank.cast_signed()),
                column!(jobs, |job| job.attempts.cast_signed()),
                column!(jobs, |job| job.crashes.cast_signed()),
                column!(jobs, |job| job.losses.cast_signed()),
                column!(jobs, |job| job.deferrals.cast_signed()),
                column!(jobs, |job| job.error.as_deref()),
                column!(jobs, |job| job.created_at.cast_signed()),
                column!(jobs, |job| signed(job.run_at)),
                column!(jobs, |job| signed(job.started_at)),
                column!(jobs, |job| signed(job.finished_at)),
                column!(jobs, |job| signed(job.timeout_ms)),
                column!(jobs, |job| job.key.as_deref().map(str::as_bytes)),
                column!(jobs, |job| hash(job.key_digest())),
                column!(jobs, |job| job.version.cast_signed()),
                column!(jobs, |job| job.revision.cast_signed()),
                column!(jobs, |job| job.fingerprint.as_ref().map(|digest| &digest.0[..])),
                column!(jobs, |job| job.successor),
                column!(jobs, |job| job.idempotency_key.as_deref().map(str::as_bytes)),
                column!(records, |(record, leads)| hash(record.job.idempotency_digest()).filter(|_| *leads)),
                column!(jobs, |job| Json(&job.labels)),
                column!(records, |(record, _)| &record.payload[..]),
                column!(records, |(record, _)| record.result.as_deref()),
                column!(jobs, |job| job.faults.cast_signed()),
                column!(jobs, |job| job.generation.cast_signed()),
                column!(jobs, |job| job.purged),
                column!(jobs, |job| job.retry_of),
                column!(jobs, |job| job.retried_as),
                column!(jobs, |job| job.queue()),
                column!(jobs, |job| job.traceparent.as_deref()),
            ],
        )
        .await
        .map(drop)
}

/// Writes what can change of locked jobs, each with its result if it has just succeeded. A job
/// that has had a setback goes to the back.
pub(super) async fn update(connection: &Connection, changed: &[(&Leased, Option<&[u8]>)]) -> Result<()> {
    if changed.is_empty() {
        return Ok(());
    }
    let sql = "UPDATE docfold_jobs j SET status = n.status, attempts = n.attempts, crashes = n.crashes, losses = n.losses, \
            deferrals = n.deferrals, error = n.error, run_at = n.run_at, started_at = n.started_at, finished_at = n.finished_at, \
            successor = n.successor, result = coalesce(n.result, j.result), lease = n.lease, \
            lease_until = n.lease_until, faults = n.faults, \
            rank = CASE WHEN n.deferrals > j.deferrals OR n.faults > j.faults THEN nextval('docfold_ranks') ELSE j.rank END \
        FROM unnest($1::uuid[], $2::text[], $3::int[], $4::int[], $5::int[], $6::int[], $7::text[], $8::bigint[], $9::bigint[], \
            $10::bigint[], $11::uuid[], $12::bytea[], $13::uuid[], $14::bigint[], $15::int[]) \
            AS n (id, status, attempts, crashes, losses, deferrals, error, run_at, started_at, finished_at, successor, result, \
                lease, lease_until, faults) \
        WHERE j.id = n.id";
    let jobs: Vec<&Job> = changed.iter().map(|(leased, _)| &leased.job).collect();
    connection
        .query(
            sql,
            &[
                column!(jobs, |job| job.id),
                column!(jobs, |job| job.status.as_str()),
                column!(jobs, |job| job.attempts.cast_signed()),
                column!(jobs, |job| job.crashes.cast_signed()),
                column!(jobs, |job| job.losses.cast_signed()),
                column!(jobs, |job| job.deferrals.cast_signed()),
                column!(jobs, |job| job.error.as_deref()),
                column!(jobs, |job| signed(job.run_at)),
                column!(jobs, |job| signed(job.started_at)),
                column!(jobs, |job| signed(job.finished_at)),
                column!(jobs, |job| job.successor),
                column!(changed, |(_, result)| *result),
                column!(changed, |(leased, _)| leased.lease),
                column!(changed, |(leased, _)| signed(leased.lease.and(leased.lease_until))),
                column!(jobs, |job| job.faults.cast_signed()),
            ],
        )
        .await
        .map(drop)
}

/// Writes what locked jobs have been retried as.
pub(super) async fn link_retries(connection: &Connection, jobs: &[&Job]) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    let sql = "UPDATE docfold_jobs j SET retried_as = n.retried_as \
        FROM unnest($1::uuid[], $2::uuid[]) AS n (id, retried_as) WHERE j.id = n.id";
    connection.query(sql, &[column!(jobs, |job| job.id), column!(jobs, |job| job.retried_as)]).await.map(drop)
}

/// The states of the keys of `jobs`, by the keys' digests.
pub(super) async fn keys(connection: &Connection, jobs: &[&Job]) -> Result<HashMap<Digest, KeyState>> {
    let hashes: Vec<_> = jobs.iter().filter_map(|job| hash(job.key_digest())).collect();
    if hashes.is_empty() {
        return Ok(HashMap::new());
    }
    let sql = "SELECT key_hash, version, revision, fingerprint, latest, generation FROM docfold_keys WHERE key_hash = ANY($1)";
    let state = |row: &Row| {
        let version = (get::<i64>(row, 1)?.cast_unsigned(), get::<i64>(row, 2)?.cast_unsigned());
        let generation = get::<i64>(row, 5)?.cast_unsigned();
        let state = KeyState { version, fingerprint: digest(row, 3)?, latest: get(row, 4)?, generation };
        Ok(digest(row, 0)?.map(|hash| (hash, state)))
    };
    connection.query(sql, &[&hashes]).await?.iter().filter_map(|row| state(row).transpose()).collect()
}

pub(super) async fn set_keys(connection: &Connection, states: &[(&Digest, &KeyState)]) -> Result<()> {
    if states.is_empty() {
        return Ok(());
    }
    let sql = "INSERT INTO docfold_keys SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::bigint[], $4::bytea[], $5::uuid[], \
            $6::bigint[]) \
        ON CONFLICT (key_hash) DO UPDATE SET version = excluded.version, revision = excluded.revision, \
            fingerprint = excluded.fingerprint, latest = excluded.latest, generation = excluded.generation";
    connection
        .query(
            sql,
            &[
                column!(states, |(hash, _)| &hash.0[..]),
                column!(states, |(_, state)| state.version.0.cast_signed()),
                column!(states, |(_, state)| state.version.1.cast_signed()),
                column!(states, |(_, state)| state.fingerprint.as_ref().map(|digest| &digest.0[..])),
                column!(states, |(_, state)| state.latest),
                column!(states, |(_, state)| state.generation.cast_signed()),
            ],
        )
        .await
        .map(drop)
}
