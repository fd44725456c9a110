//! Reading a node's jobs. None of it costs more with a larger backlog.

use std::time::Duration;

use super::node_jobs::NodeJobs;
use super::reservations::Reservation;
use crate::error::Result;
use crate::jobs::backend::{Page, Stats};
use crate::model::{Filter, Id, Job, JobRecord, JobState, Status};
use crate::storage::Index;

/// How many jobs one step of a list looks at, at the least, if it has to test each of them.
const SCAN: usize = 256;

/// The criteria of a filter that an index can serve.
#[derive(Default)]
struct Indexed<'a> {
    status: Option<&'a str>,
    label: Option<(&'a str, &'a str)>,
    key: Option<&'a str>,
}

impl<'a> Indexed<'a> {
    fn of(filter: &'a Filter<Job>) -> Self {
        let mut indexed = Self::default();
        for (criterion, _) in filter.criteria().filter(|(criterion, _)| criterion.operator() == "=") {
            if criterion.key() == "status" {
                indexed.status.get_or_insert(criterion.value());
            } else if criterion.key() == "key" {
                indexed.key.get_or_insert(criterion.value());
            } else if let Some(name) = criterion.key().strip_prefix("label.") {
                indexed.label.get_or_insert((name, criterion.value()));
            }
        }
        indexed
    }
}

impl NodeJobs {
    pub fn job(&self, id: Id) -> Result<Option<Job>> {
        Ok(self.store.job(id)?.map(|job| self.view(job)))
    }

    pub fn status(&self, id: Id) -> Result<Option<Status>> {
        let Some(job) = self.job(id)? else { return Ok(None) };
        let result = if job.status == JobState::Succeeded { self.store.result(id)? } else { None };
        Ok(Some(Status::of(job, result)))
    }

    pub fn record(&self, id: Id) -> Result<Option<JobRecord>> {
        Ok(self.store.record(id)?.map(|record| JobRecord { job: self.view(record.job), ..record }))
    }

    pub fn latest(&self, key: &str) -> Result<Option<Job>> {
        match self.store.key_state(key)? {
            Some(state) => self.job(state.latest),
            None => Ok(None),
        }
    }

    pub fn list(&self, filter: &Filter<Job>, before: Option<Id>, limit: usize) -> Result<Page> {
        let indexed = Indexed::of(filter);
        let index_is_enough = filter.criteria().count() == usize::from(indexed.status.is_some());
        let scan = if index_is_enough { limit } else { limit.max(SCAN) };
        // One more is fetched, to tell whether there is a next page.
        let ids = self.newest(&indexed, before, scan + 1)?;
        let mut page = Page::default();
        for (index, &id) in ids.iter().enumerate().take(scan) {
            page.jobs.extend(self.job(id)?.filter(|job| filter.matches(job)));
            page.next = (index + 1 < ids.len()).then_some(id);
            if page.jobs.len() == limit {
                break;
            }
        }
        Ok(page)
    }

    /// The ids of up to `count` jobs that may match, from the best index.
    fn newest(&self, indexed: &Indexed<'_>, before: Option<Id>, count: usize) -> Result<Vec<Id>> {
        let Ok(status) = indexed.status.map(str::parse).transpose() else { return Ok(Vec::new()) };
        if let Some(key) = indexed.key {
            return self.store.newest(&Index::Key(key), before, count);
        }
        match (status, indexed.label) {
            (Some(JobState::Running), _) => {
                let mut ids: Vec<Id> =
                    self.running().filter(|id| before.is_none_or(|before| *id < before)).collect();
                ids.sort_unstable_by(|a, b| b.cmp(a));
                ids.truncate(count);
                Ok(ids)
            }
            (_, Some((name, value))) => self.store.newest(&Index::Label(name, value), before, count),
            (Some(status), None) => self.store.newest(&Index::Status(status), before, count),
            (None, None) => self.store.newest(&Index::All, before, count),
        }
    }

    fn running(&self) -> impl Iterator<Item = Id> {
        let is_running =
            |reserved: &&Reservation| reserved.has_started() && !reserved.job.status.is_finished();
        self.reserved.iter().filter(is_running).map(|reserved| reserved.job.id)
    }

    /// By status as callers see it. The store counts a running job as queued.
    pub(super) fn counts(&self) -> [u64; JobState::ALL.len()] {
        let running = self.running().count() as u64;
        let mut counts = self.store.totals.counts;
        counts[JobState::Queued as usize] -= running;
        counts[JobState::Running as usize] = running;
        counts
    }

    pub fn stats(&self) -> Result<Stats> {
        let mut stats = Stats {
            paused: self.store.totals.paused,
            ..Stats::of(self.counts(), self.store.totals.retried_failures)
        };
        let has_started = |id: Id| self.reserved.get(id).is_some_and(Reservation::has_started);
        let oldest =
            self.store.oldest_queued(self.reserved.len() + 1)?.into_iter().find(|id| !has_started(*id));
        if let Some(id) = oldest
            && let Some(job) = self.store.job(id)?
        {
            stats.oldest_queued =
                Some(Duration::from_millis(self.clock.now().saturating_sub(job.created_at)));
        }
        Ok(stats)
    }
}
