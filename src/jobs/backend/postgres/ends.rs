//! Reads and expires the log of the jobs' ends, and keeps the places of its readers.

use std::time::Duration;

use tokio_postgres::Row;

use super::connection::Connection;
use super::error::failed;
use super::rows;
use crate::error::Result;
use crate::jobs::backend::event_log::{EventPage, READER_PATIENCE, Reader, Retained, UNREAD_WINDOW};
use crate::model::{JobEvent, milliseconds};

/// How many events one statement numbers or removes.
const STEP: i64 = 5000;

/// The cursor of the slowest reader that has been seen in the last `$1` milliseconds, or null.
macro_rules! slowest_reader {
    () => {
        "(SELECT min(cursor) FROM docfold_readers WHERE seen_at >= (SELECT docfold_now() - $1))"
    };
}

/// Gives cursors to some ends, and says if there may be more.
async fn number(connection: &Connection) -> Result<bool> {
    Ok(rows::get::<i64>(&connection.one("SELECT docfold_number_ends($1)", &[&STEP]).await?, 0)? == STEP)
}

pub(super) async fn events(connection: &Connection, cursor: Option<u64>, limit: usize) -> Result<EventPage> {
    number(connection).await?;
    // One statement reads both, so that no expiry can come between them.
    let sql = "SELECT expired, last, e.* FROM docfold_event_log LEFT JOIN LATERAL \
        (SELECT * FROM docfold_events WHERE cursor > coalesce($1, expired) ORDER BY cursor LIMIT $2) e ON true";
    let found = connection.query(sql, &[&cursor.map(u64::cast_signed), &(limit as i64)]).await?;
    let (mut retained, mut events) = (Retained { expired: 0, last: 0 }, Vec::new());
    for row in &found {
        retained.expired = rows::number(row, 0)?;
        retained.last = rows::number(row, 1)?;
        events.extend(event(row)?);
    }
    events.sort_by_key(|event| event.cursor);
    Ok(retained.page(retained.start(cursor)?, events))
}

fn event(row: &Row) -> Result<Option<JobEvent>> {
    let Some(cursor) = rows::time(row, 2)? else { return Ok(None) };
    let (key, version) = (rows::text(row, 5)?, rows::number(row, 6)?);
    Ok(Some(JobEvent {
        cursor,
        id: rows::get(row, 3)?,
        queue: rows::get::<&str>(row, 4)?.parse().map_err(failed)?,
        version: key.as_ref().map(|_| version),
        key,
        generation: rows::number(row, 7)?,
        status: rows::get::<&str>(row, 8)?.parse().map_err(failed)?,
        finished_at: rows::number(row, 9)?,
    }))
}

/// Removes some of the events that are past their retention, and says if there is more to do.
///
/// It removes the oldest ones up to the first that must stay, so the log never has a gap.
pub(super) async fn expire(connection: &Connection, retention: Duration) -> Result<bool> {
    let more_to_number = number(connection).await?;
    let sql = concat!(
        "WITH log AS (SELECT expired, least(last, expired + $3, ",
        slowest_reader!(),
        ") AS bound FROM docfold_event_log), \
         cut AS (SELECT expired, coalesce((SELECT cursor - 1 FROM docfold_events WHERE cursor > expired AND cursor <= bound \
             AND finished_at >= (SELECT docfold_now() - $2) ORDER BY cursor LIMIT 1), bound) AS through FROM log), \
         moved AS (UPDATE docfold_event_log l SET expired = through FROM cut WHERE through > l.expired RETURNING through), \
         gone AS (DELETE FROM docfold_events WHERE cursor > (SELECT expired FROM cut) AND cursor <= (SELECT through FROM moved) \
             RETURNING 1) \
         SELECT count(*) FROM gone"
    );
    let removed = connection.one(sql, &[&signed(READER_PATIENCE), &signed(retention), &STEP]).await?;
    Ok(more_to_number || rows::get::<i64>(&removed, 0)? == STEP)
}

/// When the earliest job ended that a reader has yet to read, if there is one.
pub(super) async fn earliest_unread_end(connection: &Connection) -> Result<Option<u64>> {
    let sql = concat!(
        "SELECT min(finished_at) FROM ",
        slowest_reader!(),
        " reader (place), LATERAL ( \
         (SELECT finished_at FROM docfold_events WHERE cursor > place ORDER BY cursor LIMIT $2) UNION ALL \
         (SELECT finished_at FROM docfold_ends WHERE place IS NOT NULL ORDER BY arrival LIMIT $2)) unread"
    );
    rows::time(&connection.one(sql, &[&signed(READER_PATIENCE), &(UNREAD_WINDOW as i64)]).await?, 0)
}

/// A node keeps the reader's turn for as long as it is seen within each `lease`.
pub(super) async fn advance_reader(
    connection: &Connection,
    reader: &Reader,
    cursor: Option<u64>,
    lease: Duration,
) -> Result<Option<u64>> {
    let sql = "INSERT INTO docfold_readers AS r VALUES ($1, coalesce($2::bigint, 0), $3, docfold_now()) \
        ON CONFLICT (name) DO UPDATE SET cursor = greatest(r.cursor, excluded.cursor), node = excluded.node, seen_at = excluded.seen_at \
        WHERE r.node = excluded.node OR r.seen_at < excluded.seen_at - $4 \
        RETURNING greatest(cursor, (SELECT expired FROM docfold_event_log))";
    let place = connection
        .query(sql, &[&reader.name, &cursor.map(u64::cast_signed), &reader.node, &signed(lease)])
        .await?;
    place.first().map(|row| rows::number(row, 0)).transpose()
}

fn signed(time: Duration) -> i64 {
    milliseconds(time).cast_signed()
}
