//! What both backends decide alike about the log of the jobs' ends.

use crate::model::{Id, JobEvent};
use crate::support::error::{Error, Result};

/// How many of a reader's next events are looked at for the earliest end. Ends that are stored at about
/// the same time can be in either order.
pub(crate) const UNREAD_WINDOW: usize = 1000;

/// The ends of jobs, oldest first.
#[cfg_attr(not(feature = "kafka"), allow(dead_code))]
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EventPage {
    /// The events.
    pub events: Vec<JobEvent>,
    /// The cursor to go on with, even if there is no event yet.
    pub next: u64,
    /// The cursor of the newest event that is stored.
    pub(crate) last: u64,
}

/// A reader of the events whose place is stored with the jobs. Nothing that it has yet to read expires.
#[derive(Clone, Debug)]
pub(crate) struct Reader {
    pub name: String,
    /// Tells this node from the others that have a reader of the same name. They take turns.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "only PostgreSQL has other nodes"))]
    pub node: Id,
}

/// The part of the log that is stored: the events after `expired`, up to `last`.
#[derive(Clone, Copy)]
pub(crate) struct Retained {
    pub expired: u64,
    pub last: u64,
}

impl Retained {
    /// Where a read starts. It fails where going on from `cursor` would miss events.
    pub fn start(self, cursor: Option<u64>) -> Result<u64> {
        let advice = "start again without one, from the oldest event that is left";
        match cursor {
            None => Ok(self.expired),
            Some(cursor) if cursor < self.expired => Err(Error::Conflict(format!(
                "the cursor {cursor} is past retention, so events after it have expired; {advice}"
            ))),
            Some(cursor) if cursor > self.last => Err(Error::Conflict(format!(
                "the cursor {cursor} is ahead of every event, so it belongs to another job storage; {advice}"
            ))),
            Some(cursor) => Ok(cursor),
        }
    }

    pub fn page(self, start: u64, events: Vec<JobEvent>) -> EventPage {
        let next = events.last().map_or(start, |event| event.cursor);
        EventPage { events, next, last: self.last.max(next) }
    }
}
