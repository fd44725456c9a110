//! Reads and expires the log of the jobs' ends, and keeps the places of its readers.

use std::time::Duration;

use super::node_jobs::NodeJobs;
use crate::jobs::backend::event_log::{EventPage, Retained, UNREAD_WINDOW};
use crate::model::milliseconds;
use crate::storage::ReaderPlace;
use crate::support::error::Result;

/// How many events one expiry removes, so that it does not hold up the other operations.
const STEP: usize = 1024;
/// An idle reader's place is stored no more often than this.
const IDLE_READER_MS: u64 = 60_000;

impl NodeJobs {
    pub fn events(&self, cursor: Option<u64>, limit: usize) -> Result<EventPage> {
        let retained =
            Retained { expired: self.store.totals.expired_event, last: self.store.totals.last_event };
        let start = retained.start(cursor)?;
        Ok(retained.page(start, self.store.events(start, limit)?))
    }

    /// Removes some of the events that are past their retention, and says if there may be more.
    pub fn expire_events(&mut self, retention: Duration) -> Result<bool> {
        let cutoff = self.clock.now().saturating_sub(milliseconds(retention));
        let read_by_all = self.slowest_reader().unwrap_or(u64::MAX);
        for _ in 0..STEP {
            let oldest = self.store.events(self.store.totals.expired_event, 1)?.pop();
            let Some(event) =
                oldest.filter(|event| event.finished_at < cutoff && event.cursor <= read_by_all)
            else {
                return Ok(false);
            };
            self.store.remove_event(event.cursor);
            self.store.totals.expired_event = event.cursor;
            self.unsynced.count += 1;
        }
        Ok(true)
    }

    /// Returns where the reader is to go on. A new one starts at the oldest event.
    pub fn advance_reader(&mut self, name: String, cursor: Option<u64>) -> u64 {
        let (totals, now) = (&mut self.store.totals, self.clock.now());
        let place = totals.readers.entry(name).or_default();
        let cursor = cursor.unwrap_or(place.cursor).max(totals.expired_event);
        if cursor != place.cursor || now.abs_diff(place.seen_at) > IDLE_READER_MS {
            *place = ReaderPlace { cursor, seen_at: now };
            self.unsynced.count += 1;
        }
        cursor
    }

    /// When the earliest job ended that a reader has yet to read, if there is one.
    pub(super) fn earliest_unread_end(&self) -> Result<Option<u64>> {
        let Some(cursor) = self.slowest_reader() else { return Ok(None) };
        Ok(self.store.events(cursor, UNREAD_WINDOW)?.iter().map(|event| event.finished_at).min())
    }

    pub fn readers_unseen_for(&self, time: Duration) -> Vec<String> {
        let since = self.clock.now().saturating_sub(milliseconds(time));
        let readers = self.store.totals.readers.iter();
        readers.filter(|(_, place)| place.seen_at < since).map(|(name, _)| name.clone()).collect()
    }

    pub fn forget_reader(&mut self, name: &str) -> bool {
        self.unsynced.count += 1;
        self.store.totals.readers.remove(name).is_some()
    }

    fn slowest_reader(&self) -> Option<u64> {
        let totals = &self.store.totals;
        totals.readers.values().map(|place| place.cursor.max(totals.expired_event)).min()
    }
}
