//! A node's jobs in front of a user's [`Storage`]: loading them from it, and writing each change through.

use std::collections::HashSet;

use super::node_jobs::NodeJobs;
use crate::jobs::clock::Clock;
use crate::jobs::rules;
use crate::jobs::rules::arrival::Placement;
use crate::jobs::storage::Storage;
use crate::model::{Id, Job, JobRecord, JobState};
use crate::storage::JobStore;
use crate::support::error::{Error, Result};

/// How often a storage must refuse an outcome, and take the same job without it, to be believed.
const REFUSALS_OF_AN_OUTCOME: usize = 3;

/// A job that has changed, as a user's storage should hold it.
pub(crate) struct ChangedRecord {
    record: JobRecord,
    /// Whether it has a result or an error that nobody has seen yet.
    has_new_outcome: bool,
}

/// Why a user's storage did not take a job.
pub(crate) struct Refusal {
    pub id: Id,
    pub error: Error,
    /// Whether the storage works, and refuses the job only for its result or error.
    pub of_the_outcome: bool,
}

pub(crate) async fn write_through(
    storage: &dyn Storage<JobRecord>,
    changed: ChangedRecord,
) -> Result<(), Refusal> {
    let ChangedRecord { record, has_new_outcome } = changed;
    let id = record.job.id;
    let plain_refusal = |error| Refusal { id, error, of_the_outcome: false };
    let mut refusals = 0;
    while let Err(error) = storage.store(record.clone(), Some(id)).await {
        if !has_new_outcome {
            return Err(plain_refusal(error));
        }
        let job = Job { status: JobState::Running, error: None, finished_at: None, ..record.job.clone() };
        let unfinished = JobRecord { job, payload: record.payload.clone(), result: None };
        storage.store(unfinished, Some(id)).await.map_err(plain_refusal)?;
        refusals += 1;
        if refusals == REFUSALS_OF_AN_OUTCOME {
            return Err(Refusal { id, error, of_the_outcome: true });
        }
    }
    Ok(())
}

impl NodeJobs {
    /// The jobs of a user's storage, in memory. Such a storage shows each reserved job as running.
    pub fn loaded(mut records: Vec<JobRecord>) -> Result<Self> {
        let mut jobs = Self::new(JobStore::in_memory(), Clock::default());
        // The storage holds no events, so each start logs the ends again. Their cursors go by the clock,
        // so that a cursor of an earlier run is refused and cannot pass an end by.
        jobs.store.totals.expired_event = jobs.clock.now() * 1000;
        jobs.store.totals.last_event = jobs.store.totals.expired_event;
        records.sort_by_key(|record| record.job.finished_at);
        for record in records.iter().filter(|record| record.job.status.is_finished()) {
            jobs.store.add_event(&record.job)?;
        }
        records.sort_by_key(|record| record.job.rank);
        jobs.store.totals.last_rank = records.last().map_or(0, |record| record.job.rank);
        let mut reserved = Vec::new();
        for mut record in records {
            if record.job.status == JobState::Running {
                // Recovery counts this attempt again.
                record.job.attempts = record.job.attempts.saturating_sub(1);
                reserved.push(record.job.id);
            }
            jobs.restore(record, Placement::Add)?;
            jobs.store.boundary()?;
        }
        // Only the jobs that a newer version has just replaced differ from what the storage holds.
        jobs.unsynced.touched = jobs.unsynced.finished.iter().copied().collect();
        jobs.store.set_reserved(&reserved)?;
        Ok(jobs)
    }

    /// Undoes a submission that the storage has refused, so that it cannot hold up the others.
    pub fn withdraw(&mut self, id: Id) -> Result<()> {
        let Some(submission) = self.unsynced.submitted.iter().find(|submission| submission.id == id) else {
            return Ok(());
        };
        let (before, earlier_retry) = (submission.before.clone(), submission.earlier_retry);
        let Some(job) = self.store.job(id)? else { return Ok(()) };
        if !self.prevent_start(id) {
            return Ok(());
        }
        let led_its_key = self.key_state(&job)?.is_some_and(|key| key.latest == id);
        self.store.remove(&job)?;
        if let Some(repeated) = job.retry_of.map(|id| self.store.job(id)).transpose()?.flatten() {
            self.link_retry(&repeated, earlier_retry)?;
        }
        if led_its_key && let Some(digest) = job.key_digest() {
            self.store.set_key_state(&job.queue, digest, before.as_ref().map(|(key, _)| key))?;
            if let Some((key, replaced)) = before
                && let Some(cancelled) = self.store.job(key.latest)?.filter(|old| old.successor == Some(id))
            {
                self.forget_end_of(cancelled.id);
                self.update(&cancelled, replaced, None)?;
            }
        }
        Ok(())
    }

    /// Fails a job whose outcome a user's storage refuses, and says whether that changed anything.
    pub fn refuse_outcome(&mut self, id: Id, refusal: &Error) -> Result<bool> {
        let Some(job) = self.store.job(id)? else { return Ok(false) };
        let failed = rules::refuse_outcome(job.clone(), refusal, self.clock.now());
        if failed.error == job.error {
            return Ok(false);
        }
        self.forget_end_of(id);
        self.update(&job, failed, None).map(|()| true)
    }

    /// For a job whose final status is taken back before it was stored, and so must not be announced.
    fn forget_end_of(&mut self, id: Id) {
        self.unsynced.finished.retain(|finished| *finished != id);
        self.unsynced.failed.retain(|job| job.id != id);
        for (_, cursor) in self.unsynced.events.extract_if(.., |(ended, _)| *ended == id) {
            self.store.remove_event(cursor);
        }
    }

    /// Newer jobs come first, so that a job is stored before the one that names it as its successor.
    pub fn changed_records(&self) -> Result<Vec<ChangedRecord>> {
        let finished: HashSet<&Id> = self.unsynced.finished.iter().collect();
        let mut records = Vec::new();
        for id in &self.unsynced.touched {
            let Some(mut record) = self.store.record(*id)? else { continue };
            if self.reserved.contains(*id) {
                record.job = rules::start(record.job, self.clock.now());
            }
            let has_outcome = record.result.is_some() || record.job.status == JobState::Failed;
            records.push(ChangedRecord { record, has_new_outcome: has_outcome && finished.contains(id) });
        }
        records.sort_by_key(|changed| std::cmp::Reverse(changed.record.job.rank));
        Ok(records)
    }
}
