//! The log of the jobs' ends. An event is stored with the change that ends its job.

use super::JobStore;
use crate::model::{Job, JobEvent};
use crate::support::error::Result;

fn event_key(cursor: u64) -> Vec<u8> {
    [&b"e"[..], &cursor.to_be_bytes()].concat()
}

impl JobStore {
    /// Returns the event's cursor.
    pub fn add_event(&mut self, job: &Job) -> Result<u64> {
        let cursor = self.totals.last_event.saturating_add(1);
        self.totals.last_event = cursor;
        self.set(event_key(cursor), &JobEvent::of(job, cursor))?;
        Ok(cursor)
    }

    pub fn remove_event(&mut self, cursor: u64) {
        self.journal.set(event_key(cursor), None);
    }

    /// Up to `limit` of the events after `cursor`, oldest first.
    pub fn events(&self, cursor: u64, limit: usize) -> Result<Vec<JobEvent>> {
        let mut events = Vec::new();
        // Only a job whose end a user's storage has refused leaves a gap, and a short one.
        for before in (cursor..self.totals.last_event).take(limit.saturating_add(1 << 16)) {
            events.extend(self.get(&event_key(before + 1))?);
            if events.len() >= limit {
                break;
            }
        }
        Ok(events)
    }
}
