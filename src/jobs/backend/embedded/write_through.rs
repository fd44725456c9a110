//! A book in front of a plain [`Storage`](crate::jobs::Storage): loading it, and writing it through.

use std::collections::HashSet;

use super::node_jobs::NodeJobs;
use crate::error::{Error, Result};
use crate::jobs::{Storage, clock, rules};
use crate::model::{Id, Job, JobRecord, JobState};
use crate::storage::JobStore;

/// How often a storage must refuse an outcome, and take the same job without it, to be believed.
const REFUSALS_OF_AN_OUTCOME: usize = 3;

/// A job that has changed, as a plain storage should hold it.
pub(crate) struct ChangedRecord {
    record: JobRecord,
    /// Whether it has a result or an error that nobody has seen yet.
    has_new_outcome: bool,
}

/// Why a plain storage did not take a job.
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
    /// A book of a plain storage's jobs. Such a storage shows a reserved job as running.
    pub fn loaded(store: JobStore, mut records: Vec<JobRecord>) -> Result<Self> {
        let (mut book, mut suspects) = (Self::new(store), Vec::new());
        records.sort_by_key(|record| record.job.rank);
        book.store.totals.last_rank = records.last().map_or(0, |record| record.job.rank);
        for mut record in records {
            if record.job.status == JobState::Running {
                record.job.attempts = record.job.attempts.saturating_sub(1);
                suspects.push(record.job.id);
            }
            book.restore(record).and_then(|()| book.store.boundary())?;
        }
        book.changes.touched = book.changes.finished.iter().copied().collect();
        book.store.set_reserved(&suspects).map(|()| book)
    }

    /// Undoes a submission that a plain storage has refused, so that it cannot hold up the others.
    pub fn withdraw(&mut self, id: Id) -> Result<()> {
        let submission = self.changes.submitted.iter().find(|submission| submission.id == id).cloned();
        let Some((submission, job)) = submission.zip(self.store.job(id)?).filter(|_| self.revoke(id)) else {
            return Ok(());
        };
        let leads = self.key_state(&job)?.is_some_and(|key| key.latest == id);
        self.store.remove(&job)?;
        let Some((name, (key, replaced))) = job.key.zip(submission.before).filter(|_| leads) else {
            return Ok(());
        };
        self.store.set_key_state(&name, &key)?;
        match self.store.job(key.latest)?.filter(|old| old.successor == Some(id)) {
            Some(old) => self.update(&old, replaced, None),
            None => Ok(()),
        }
    }

    /// Fails a job whose outcome a plain storage refuses, and says whether that changed anything.
    pub fn refuse_outcome(&mut self, id: Id, refusal: &Error) -> Result<bool> {
        let Some(job) = self.store.job(id)? else { return Ok(false) };
        let failed = rules::refuse_outcome(job.clone(), refusal, clock::now());
        if failed.error == job.error {
            return Ok(false);
        }
        self.update(&job, failed, None).map(|()| true)
    }

    /// Newer jobs come first, so that a job is stored before the one that names it as its successor.
    pub fn changed_records(&self) -> Result<Vec<ChangedRecord>> {
        let finished: HashSet<&Id> = self.changes.finished.iter().collect();
        let mut records = Vec::new();
        for id in &self.changes.touched {
            let Some(mut record) = self.store.record(*id)? else { continue };
            if self.reserved.contains_key(id) {
                record.job = rules::start(record.job, clock::now());
            }
            let has_outcome = record.result.is_some() || record.job.status == JobState::Failed;
            records.push(ChangedRecord { record, has_new_outcome: has_outcome && finished.contains(id) });
        }
        records.sort_by_key(|changed| std::cmp::Reverse(changed.record.job.rank));
        Ok(records)
    }
}
