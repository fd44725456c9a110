//! Reads and expires the log of the jobs' ends.

use std::time::Duration;

use super::rows::signed;
use crate::jobs::backend::event_log::{EventPage, Retained};
use crate::jobs::postgres::connect::connection::{Connection, Row};
use crate::model::JobEvent;
use crate::support::error::Result;

/// How many events one statement numbers or removes.
const STEP: i64 = 5000;

/// Gives cursors to some ends, and says if there may be more.
async fn number(connection: &Connection) -> Result<bool> {
    Ok(connection.one("number_ends", &[&STEP]).await?.get::<i64>("numbered")? == STEP)
}

pub(crate) async fn read(connection: &Connection, cursor: Option<u64>, limit: usize) -> Result<EventPage> {
    number(connection).await?;
    let (mut retained, mut events) = (Retained { expired: 0, last: 0 }, Vec::new());
    for row in connection.query("read_events", &[&cursor.map(u64::cast_signed), &(limit as i64)]).await? {
        retained = Retained { expired: row.number("expired")?, last: row.number("last")? };
        events.extend(event(&row)?);
    }
    events.sort_by_key(|event| event.cursor);
    Ok(retained.page(retained.start(cursor)?, events))
}

fn event(row: &Row) -> Result<Option<JobEvent>> {
    let Some(cursor) = row.optional_number("cursor")? else { return Ok(None) };
    let (key, version) = (row.text("key")?, row.number("version")?);
    Ok(Some(JobEvent {
        cursor,
        id: row.get("id")?,
        queue: row.parsed("queue")?,
        version: key.as_ref().map(|_| version),
        key,
        generation: row.number("generation")?,
        status: row.parsed("status")?,
        finished_at: row.number("finished_at")?,
    }))
}

/// Removes some of the events that are past their retention, and says if there is more to do.
pub(crate) async fn expire(connection: &Connection, retention: Duration) -> Result<bool> {
    let more_to_number = number(connection).await?;
    let removed: i64 = connection.one("expire_events", &[&signed(retention), &STEP]).await?.get("removed")?;
    Ok(more_to_number || removed == STEP)
}
