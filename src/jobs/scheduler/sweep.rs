//! Retries, cancels or deletes all the jobs that match a search, in bounded steps.

use futures::{StreamExt, TryStreamExt, stream};

use super::handle::Scheduler;
use crate::jobs::backend::{MAX_PAGE, Page};
use crate::model::{FindOperator, Id, Intent, Job, JobState};
use crate::support::error::{Error, Result};

/// Each may hold a payload of the largest size.
const RETRIES_AT_ONCE: usize = 32;
/// Live traffic gets its turn at the storage between two steps of this many jobs.
const STEP: usize = 256;

/// Something to do to every job of a queue that has one status, and meets any further criteria.
///
/// ```
/// use docfold::jobs::{JobState, Sweep};
///
/// let timeouts = Sweep::retry(JobState::Failed).matching(["error.contains = timed out".parse()?]);
/// # Ok::<(), docfold::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Sweep {
    action: SweepAction,
    status: JobState,
    criteria: Vec<FindOperator>,
    cursor: Option<Id>,
    limit: Option<usize>,
    dry_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SweepAction {
    Retry,
    Cancel,
    Delete,
}

/// What a [`Sweep`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Swept {
    /// The jobs that it was for.
    pub matched: u64,
    /// Those of them that it has changed. The others had moved on, or have a newer job of their key.
    pub done: u64,
    /// After a [step](Sweep::step), the cursor for the next one, if there may be one.
    pub next: Option<Id>,
}

impl Sweep {
    /// Retries finished jobs. One that has been retried before is passed by, so this is safe to repeat.
    pub fn retry(status: JobState) -> Self {
        Self::of(SweepAction::Retry, status)
    }

    /// Cancels queued or running jobs.
    pub fn cancel(status: JobState) -> Self {
        Self::of(SweepAction::Cancel, status)
    }

    /// Removes finished jobs, as their expiry would.
    pub fn delete(status: JobState) -> Self {
        Self::of(SweepAction::Delete, status)
    }

    fn of(action: SweepAction, status: JobState) -> Self {
        Self { action, status, criteria: Vec::new(), cursor: None, limit: None, dry_run: false }
    }

    /// Only the jobs that meet all of `criteria`, which are those of [`Scheduler::list`].
    pub fn matching(mut self, criteria: impl IntoIterator<Item = FindOperator>) -> Self {
        self.criteria.extend(criteria);
        self
    }

    /// Does one step of at most `limit` jobs, and at most 1000, so that the caller can show progress.
    pub fn step(self, limit: usize) -> Self {
        Self { limit: Some(limit.clamp(1, MAX_PAGE)), ..self }
    }

    /// Goes on from the [`next`](Swept::next) of the step before.
    pub fn after(self, cursor: Id) -> Self {
        Self { cursor: Some(cursor), ..self }
    }

    /// Only counts the jobs, and changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    fn check(&self) -> Result<()> {
        let advice = match (self.action, self.status.is_finished()) {
            (SweepAction::Retry, false) => "only a job that has ended can be retried",
            (SweepAction::Delete, false) => "only a job that has ended can be deleted, so cancel these first",
            (SweepAction::Cancel, true) => "only a queued or running job can be cancelled",
            _ => return Ok(()),
        };
        Err(Error::Invalid(format!("the status is {}, and {advice}", self.status)))
    }

    fn is_for(&self, job: &Job) -> bool {
        self.action != SweepAction::Retry || (job.retried_as.is_none() && !job.purged)
    }
}

impl Scheduler {
    /// Carries out `sweep`, from the newest job to the oldest. It leaves alone the jobs that are submitted
    /// meanwhile. A retry fails with [`Error::Overloaded`] once the backlog is full, and can then be repeated.
    pub async fn sweep(&self, sweep: Sweep) -> Result<Swept> {
        sweep.check()?;
        let mut criteria = vec![FindOperator::new("status", "=", sweep.status.as_str())?];
        criteria.extend_from_slice(&sweep.criteria);
        let mut swept = Swept { next: sweep.cursor, ..Swept::default() };
        loop {
            let Page { jobs, next } = self.list(&criteria, swept.next, sweep.limit.unwrap_or(STEP)).await?;
            let ids: Vec<Id> = jobs.iter().filter(|job| sweep.is_for(job)).map(|job| job.id).collect();
            swept.matched += ids.len() as u64;
            swept.next = next;
            if !sweep.dry_run {
                for ids in ids.chunks(STEP) {
                    swept.done += self.act_on(ids.to_vec(), sweep.action).await?;
                }
            }
            if next.is_none() || sweep.limit.is_some() {
                return Ok(swept);
            }
        }
    }

    /// Returns how many of `ids` it has changed.
    async fn act_on(&self, ids: Vec<Id>, action: SweepAction) -> Result<u64> {
        let changed: Vec<bool> = match action {
            SweepAction::Delete => return self.backend().delete(ids).await,
            SweepAction::Retry => {
                let retries = stream::iter(ids).map(|id| self.retry_once(id));
                retries.buffer_unordered(RETRIES_AT_ONCE).try_collect().await?
            }
            SweepAction::Cancel => {
                let jobs = futures::future::try_join_all(ids.into_iter().map(|id| self.cancel(id))).await?;
                jobs.into_iter().flatten().map(|job| job.status == JobState::Cancelled).collect()
            }
        };
        Ok(changed.into_iter().map(u64::from).sum())
    }

    async fn retry_once(&self, id: Id) -> Result<bool> {
        match self.repeat(id, Intent::RepeatOnce(id)).await {
            Ok(accepted) => Ok(accepted.is_some_and(|accepted| accepted.added)),
            Err(Error::Conflict(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
