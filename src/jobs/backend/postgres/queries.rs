//! The operations that are one statement each.

use std::time::Duration;

use bytes::Bytes;
use tokio_postgres::types::{Json, ToSql};

use super::connection::Connection;
use super::ends;
use super::error::failed;
use super::notices::{ABOVE_ALL, BELOW_ALL, Notices};
use super::rows::{self, EXTRA, columns};
use crate::error::Result;
use crate::jobs::backend::{Page, Stats};
use crate::jobs::rules::Retention;
use crate::model::{
    Digest, FieldValue, Filter, FindOperator, Id, Job, JobRecord, JobState, QueueName, milliseconds,
};

const EXPIRY_STEP: i64 = 1000;

/// Whether the queue `$1` is paused.
macro_rules! is_paused {
    () => {
        "CASE WHEN $1::text = 'default' THEN (SELECT paused FROM docfold_scheduler) \
         ELSE EXISTS (SELECT FROM docfold_queues WHERE name = $1 AND paused) END"
    };
}
pub(super) use is_paused;

pub(super) async fn job(
    connection: &Connection,
    id: Id,
    with_result: bool,
) -> Result<Option<(Job, Option<Bytes>)>> {
    let sql =
        concat!("SELECT ", columns!(), ", CASE WHEN $2 THEN result END FROM docfold_jobs j WHERE id = $1");
    connection
        .query(sql, &[&id, &with_result])
        .await?
        .first()
        .map(|row| Ok((rows::read(row)?.job, rows::bytes(row, EXTRA)?)))
        .transpose()
}

pub(super) async fn record(connection: &Connection, id: Id) -> Result<Option<JobRecord>> {
    let sql = concat!("SELECT ", columns!(), ", payload, result FROM docfold_jobs j WHERE id = $1");
    let read = |row| {
        Ok(JobRecord {
            job: rows::read(row)?.job,
            payload: rows::bytes(row, EXTRA)?.unwrap_or_default(),
            result: rows::bytes(row, EXTRA + 1)?,
        })
    };
    let found = connection.query(sql, &[&id]).await?;
    found.first().map(read).transpose()
}

pub(super) async fn latest(connection: &Connection, key: Digest) -> Result<Option<Job>> {
    let sql = concat!(
        "SELECT ",
        columns!(),
        " FROM docfold_jobs j WHERE id = (SELECT latest FROM docfold_keys WHERE key_hash = $1)"
    );
    connection.query(sql, &[&&key.0[..]]).await?.first().map(|row| Ok(rows::read(row)?.job)).transpose()
}

/// The parameters of a statement that is being put together.
#[derive(Default)]
struct Bound(Vec<Box<dyn ToSql + Send + Sync>>);

impl Bound {
    fn bind(&mut self, value: impl ToSql + Send + Sync + 'static) -> String {
        self.0.push(Box::new(value));
        format!("${}", self.0.len())
    }

    /// What a user wrote reaches SQL only through `bind`. Operators and columns come from fixed lists.
    fn condition(&mut self, criterion: &FindOperator, operand: FieldValue<'_>) -> String {
        let (key, operator, value) = (criterion.key(), criterion.operator(), criterion.value());
        let column =
            ["priority", "attempts", "created_at", "finished_at"].into_iter().find(|column| *column == key);
        // Text cannot hold a NUL. Bytes can, and they sort as text does in Rust.
        let (plain, bytes) = (!value.contains('\0'), value.as_bytes().to_vec());
        match (operand, column, key.strip_prefix("label.")) {
            (FieldValue::Integer(number), Some(column), _) => {
                format!("{column} {operator} {}::text::numeric", self.bind(number.to_string()))
            }
            (FieldValue::Float(number), Some(column), _) => {
                format!("{column} {operator} {}::text::numeric", self.bind(number.to_string()))
            }
            (.., Some(name)) if name.contains('\0') => "false".into(),
            (.., Some(name)) if plain && operator == "=" => {
                format!(
                    "labels <> '{{}}' AND labels @> {}",
                    self.bind(Json(serde_json::json!({name: value})))
                )
            }
            (.., Some(name)) => format!(
                "convert_to(labels ->> {}, 'UTF8') {operator} {}",
                self.bind(name.to_owned()),
                self.bind(bytes)
            ),
            _ if key == "error.contains" => {
                let found = if operator == "=" { ">" } else { "=" };
                format!("position({}::bytea IN convert_to(error, 'UTF8')) {found} 0", self.bind(bytes))
            }
            _ if key == "error" => format!("convert_to(error, 'UTF8') {operator} {}", self.bind(bytes)),
            _ if key == "key" => format!("key {operator} {}", self.bind(bytes)),
            _ => {
                let column = if key == "queue" { "queue" } else { "status" };
                if plain {
                    format!("{column} {operator} {}", self.bind(value.to_owned()))
                } else {
                    format!("convert_to({column}, 'UTF8') {operator} {}", self.bind(bytes))
                }
            }
        }
    }
}

pub(super) async fn list(
    connection: &Connection,
    filter: &Filter<Job>,
    before: Option<Id>,
    limit: usize,
) -> Result<Page> {
    let mut bound = Bound::default();
    let mut conditions: Vec<String> =
        filter.criteria().map(|(criterion, operand)| bound.condition(criterion, operand)).collect();
    // Naming every status lets a small queue be listed from the index by status, beside a large one.
    conditions.push(format!("status IN ('{}')", JobState::ALL.map(JobState::as_str).join("', '")));
    conditions.push(before.map_or("true".into(), |before| format!("id < {}", bound.bind(before))));
    // Sorting is allowed here, or a rare label would be looked for through every job in turn.
    let sql = format!(
        "SELECT {} FROM docfold_jobs j WHERE {} ORDER BY id DESC LIMIT {}",
        columns!(),
        conditions.join(" AND "),
        limit + 1
    );
    let parameters: Vec<_> = bound.0.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
    connection.run("SET LOCAL enable_sort = on").await?;
    let found = connection.query_once(&sql, &parameters).await?;
    let jobs: Vec<Job> =
        found.iter().take(limit).map(|row| Ok(rows::read(row)?.job)).collect::<Result<_>>()?;
    Ok(Page { next: jobs.last().map(|job| job.id).filter(|_| found.len() > limit), jobs })
}

pub(super) async fn stats(connection: &Connection, queue: &QueueName) -> Result<Stats> {
    let sql = concat!(
        "SELECT ",
        is_paused!(),
        ", ARRAY(SELECT (SELECT coalesce(sum(jobs), 0)::bigint FROM docfold_counts WHERE status = docfold_counted_as(wanted, $1)) \
         FROM unnest($2::text[]) wanted), \
         (SELECT greatest(docfold_now() - created_at, 0) FROM docfold_jobs WHERE status = 'queued' AND queue = $1 ORDER BY id LIMIT 1)"
    );
    let statuses = [&JobState::ALL.map(JobState::as_str)[..], &["retried"]].concat();
    let row = connection.one(sql, &[&queue.as_str(), &statuses]).await?;
    let counts: Vec<i64> = rows::get(&row, 1)?;
    let count = |index: usize| counts.get(index).map_or(0, |count| (*count).max(0).cast_unsigned());
    Ok(Stats {
        paused: rows::get(&row, 0)?,
        oldest_queued: rows::time(&row, 2)?.map(Duration::from_millis),
        ..Stats::of(std::array::from_fn(count), count(JobState::ALL.len()))
    })
}

/// The queues that have jobs.
pub(super) async fn queues(connection: &Connection) -> Result<Vec<QueueName>> {
    let sql = "SELECT coalesce(nullif(split_part(status, ' ', 2), ''), 'default') FROM docfold_counts GROUP BY 1 HAVING sum(jobs) > 0";
    let found = connection.query(sql, &[]).await?;
    found.iter().map(|row| rows::get::<&str>(row, 0)?.parse().map_err(failed)).collect()
}

/// Gives each of `names` the row that holds its pause and its rate.
pub(super) async fn register(connection: &Connection, names: &[String]) -> Result<()> {
    let sql = "INSERT INTO docfold_queues (name) SELECT name FROM unnest($1::text[]) new (name) \
        WHERE NOT EXISTS (SELECT FROM docfold_queues q WHERE q.name = new.name) ON CONFLICT DO NOTHING";
    connection.query(sql, &[&names]).await.map(drop)
}

/// Returns what it has told the nodes.
pub(super) async fn set_paused(connection: &Connection, queue: &QueueName, paused: bool) -> Result<Notices> {
    if queue.is_default() {
        connection.query("UPDATE docfold_scheduler SET paused = $1", &[&paused]).await?;
    } else {
        connection
            .query("UPDATE docfold_queues SET paused = $1 WHERE name = $2", &[&paused, &queue.as_str()])
            .await?;
    }
    let mut notices = Notices::default();
    notices.available(queue, if paused { ABOVE_ALL } else { BELOW_ALL });
    notices.send(connection).await?;
    Ok(notices)
}

/// A statement that removes the jobs which `$choice` selects and locks, with the states of the keys that
/// they lead, and counts them.
macro_rules! remove {
    ($choice:literal) => {
        concat!(
            "WITH gone AS (DELETE FROM docfold_jobs WHERE id = ANY(ARRAY(SELECT id FROM docfold_jobs WHERE lease IS NULL AND ",
            $choice,
            " FOR UPDATE SKIP LOCKED)) RETURNING id, key_hash), \
             keys AS (DELETE FROM docfold_keys k USING gone WHERE k.key_hash = gone.key_hash AND k.latest = gone.id) \
             SELECT count(*) FROM gone"
        )
    };
}

pub(super) async fn expire(connection: &Connection, queue: &QueueName, retention: Retention) -> Result<bool> {
    let sql = remove!(
        "queue = $4 AND (status = 'failed') = $3 AND finished_at < (SELECT least(docfold_now() - $1, $5)) ORDER BY finished_at LIMIT $2"
    );
    let unread = ends::earliest_unread_end(connection).await?.map(u64::cast_signed);
    let mut has_more = false;
    for (kept, failed) in [(retention.others, false), (retention.failed, true)] {
        let removed = connection
            .one(sql, &[&milliseconds(kept).cast_signed(), &EXPIRY_STEP, &failed, &queue.as_str(), &unread])
            .await?;
        has_more |= rows::get::<i64>(&removed, 0)? == EXPIRY_STEP;
    }
    Ok(has_more)
}

pub(super) async fn delete(connection: &Connection, ids: &[Id]) -> Result<u64> {
    let removed =
        connection.one(remove!("id = ANY($1) AND status NOT IN ('queued', 'running')"), &[&ids]).await?;
    rows::get(&removed, 0).map(i64::cast_unsigned)
}
