//! Retries, cancels or deletes all the jobs that match a search, in bounded steps.

use std::collections::BTreeSet;

#[cfg(feature = "http")]
use futures::TryStreamExt;
use futures::{StreamExt, stream};

use super::handle::Scheduler;
use crate::jobs::backend::{MAX_PAGE, Page};
use crate::jobs::rules::arrival::{check_repeat, is_backlog_full};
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
    /// Those of them that it has changed. The others had moved on meanwhile.
    pub done: u64,
    /// After a [step](Sweep::step), the cursor for the next one, if there may be one.
    pub next: Option<Id>,
}

#[derive(Default)]
struct Acted {
    /// How many jobs were changed.
    done: u64,
    /// The jobs whose retries the backlog has refused.
    without_room: Vec<(Id, Error)>,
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

    fn all_criteria(&self) -> Result<Vec<FindOperator>> {
        self.check()?;
        let status = FindOperator::new("status", "=", self.status.as_str())?;
        Ok([&[status], &self.criteria[..]].concat())
    }
}

impl Scheduler {
    /// Carries out `sweep`, from the newest job to the oldest. It leaves alone the jobs that are submitted
    /// meanwhile. A retry fails with [`Error::Overloaded`] once the backlog is full, and can then be repeated.
    pub async fn sweep(&self, mut sweep: Sweep) -> Result<Swept> {
        let mut swept = Swept::default();
        loop {
            let (ids, next) = self.find_for(&sweep).await?;
            swept.matched += ids.len() as u64;
            if !sweep.dry_run {
                for ids in ids.chunks(STEP) {
                    let Acted { done, mut without_room } = self.act_on(ids.to_vec(), sweep.action).await?;
                    if let Some((_, full)) = without_room.pop() {
                        return Err(full);
                    }
                    swept.done += done;
                }
            }
            if next.is_none() || sweep.limit.is_some() {
                return Ok(Swept { next, ..swept });
            }
            sweep.cursor = next;
        }
    }

    /// The jobs of the next step of `sweep`, and the cursor for the step after it.
    pub(crate) async fn find_for(&self, sweep: &Sweep) -> Result<(Vec<Id>, Option<Id>)> {
        let Page { jobs, next } =
            self.list(&sweep.all_criteria()?, sweep.cursor, sweep.limit.unwrap_or(STEP)).await?;
        Ok((self.fit_for(sweep.action, jobs).await?, next))
    }

    /// Carries out `sweep` on those of `ids` that it is still for, and on no other job. It also returns the ids
    /// that it has left for later, because retries fill only half of the backlog.
    #[cfg(feature = "http")]
    pub(crate) async fn sweep_among(&self, sweep: &Sweep, mut ids: Vec<Id>) -> Result<(Swept, Vec<Id>)> {
        let filter = self.filter(&sweep.all_criteria()?)?;
        let is_retry = sweep.action == SweepAction::Retry && !sweep.dry_run;
        let room = if is_retry { self.spare_room().await? } else { u64::MAX };
        ids.sort_unstable_by_key(|id| std::cmp::Reverse(*id));
        let mut left = ids.split_off(room.min(ids.len() as u64) as usize);
        let found: Vec<_> =
            stream::iter(ids).map(|id| self.job(id)).buffered(RETRIES_AT_ONCE).try_collect().await?;
        let jobs = found.into_iter().flatten().filter(|job| filter.matches(job)).collect();
        let ids = self.fit_for(sweep.action, jobs).await?;
        let mut swept = Swept { matched: ids.len() as u64, ..Swept::default() };
        if sweep.dry_run {
            return Ok((swept, left));
        }
        for ids in ids.chunks(STEP) {
            let Acted { done, without_room } = self.act_on(ids.to_vec(), sweep.action).await?;
            swept.done += done;
            swept.matched -= without_room.len() as u64;
            left.extend(without_room.into_iter().map(|(id, _)| id));
        }
        Ok((swept, left))
    }

    /// Those of `jobs` that `action` would change.
    async fn fit_for(&self, action: SweepAction, mut jobs: Vec<Job>) -> Result<Vec<Id>> {
        if action == SweepAction::Retry {
            jobs.retain(|job| job.retried_as.is_none() && !job.purged);
            let superseded = self.superseded(&jobs).await?;
            jobs.retain(|job| !superseded.contains(&job.id));
        }
        Ok(jobs.iter().map(|job| job.id).collect())
    }

    /// Those of `jobs` that have ended, and cannot be retried because their key has had a newer job.
    pub(crate) async fn superseded(&self, jobs: &[Job]) -> Result<BTreeSet<Id>> {
        let ended = jobs.iter().filter(|job| job.status.is_finished());
        let (keyed, keys): (Vec<&Job>, Vec<_>) =
            ended.filter_map(|job| Some((job, job.key_digest()?))).unzip();
        let states = if keys.is_empty() { Vec::new() } else { self.backend().keys(keys).await? };
        let refused = keyed
            .into_iter()
            .zip(states)
            .filter(|(job, key)| check_repeat(job.id, job, key.as_ref()).is_err());
        Ok(refused.map(|(job, _)| job.id).collect())
    }

    async fn act_on(&self, ids: Vec<Id>, action: SweepAction) -> Result<Acted> {
        let mut acted = Acted::default();
        match action {
            SweepAction::Delete => acted.done = self.backend().delete(ids).await?,
            SweepAction::Retry => {
                let retries = stream::iter(ids).map(async |id| (id, self.retry_once(id).await));
                let mut retries = std::pin::pin!(retries.buffered(RETRIES_AT_ONCE));
                while let Some((id, retried)) = retries.next().await {
                    match retried {
                        Err(full) if is_backlog_full(&full) => acted.without_room.push((id, full)),
                        retried => acted.done += u64::from(retried?),
                    }
                }
            }
            SweepAction::Cancel => {
                let jobs = futures::future::try_join_all(ids.into_iter().map(|id| self.cancel(id))).await?;
                acted.done =
                    jobs.iter().flatten().filter(|job| job.status == JobState::Cancelled).count() as u64;
            }
        }
        Ok(acted)
    }

    async fn retry_once(&self, id: Id) -> Result<bool> {
        match self.repeat(id, Intent::RepeatOnce(id)).await {
            Ok(accepted) => Ok(accepted.is_some_and(|accepted| accepted.added)),
            Err(Error::Conflict(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }
}
