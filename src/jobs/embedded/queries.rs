//! Reading a node's jobs. None of it costs more with a larger backlog.

use std::time::Duration;

use super::node_jobs::NodeJobs;
use super::reservations::Reservation;
use crate::jobs::backend::{Page, Stats};
use crate::model::{Digest, Filter, Id, Job, JobRecord, JobState, QueueName, Status};
use crate::storage::Index;
use crate::support::error::Result;

/// How many jobs one step of a list looks at, at the least, if it has to test each of them.
const SCAN: usize = 256;

/// The criteria of a filter that an index can serve.
#[derive(Default)]
struct Indexed<'a> {
    queue: Option<&'a str>,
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
            } else if criterion.key() == "queue" {
                indexed.queue.get_or_insert(criterion.value());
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

    pub fn latest(&self, key: Digest) -> Result<Option<Job>> {
        match self.store.key_state(key)? {
            Some(state) => self.job(state.latest),
            None => Ok(None),
        }
    }

    pub fn list(&self, filter: &Filter<Job>, before: Option<Id>, limit: usize) -> Result<Page> {
        let indexed = Indexed::of(filter);
        let index_is_enough =
            filter.criteria().count() == indexed.status.iter().chain(&indexed.queue).count();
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
        let is_wanted = |queue: &&QueueName| indexed.queue.is_none_or(|wanted| queue.as_str() == wanted);
        let queues = self.store.totals.queues.keys().filter(is_wanted);
        let mut ids = Vec::new();
        match (status, indexed.label) {
            (Some(JobState::Running), _) => {
                ids.extend(queues.flat_map(|queue| self.running(queue)));
                ids.retain(|id| before.is_none_or(|before| *id < before));
            }
            (_, Some((name, value))) => return self.store.newest(&Index::Label(name, value), before, count),
            (status, None) => {
                let statuses = status.as_ref().map_or(&JobState::ALL[..], std::slice::from_ref);
                for queue in queues {
                    for status in statuses {
                        ids.extend(self.store.newest(&Index::Status(queue, *status), before, count)?);
                    }
                }
            }
        }
        ids.sort_unstable_by(|a, b| b.cmp(a));
        ids.truncate(count);
        Ok(ids)
    }

    fn running<'a>(&'a self, queue: &'a QueueName) -> impl Iterator<Item = Id> + 'a {
        let is_running =
            |reserved: &&Reservation| reserved.has_started() && !reserved.job.status.is_finished();
        self.reserved.of(queue).filter(is_running).map(|reserved| reserved.job.id)
    }

    /// By status as callers see it. The store counts a running job as queued.
    pub(super) fn counts(&self, queue: &QueueName) -> [u64; JobState::ALL.len()] {
        let running = self.running(queue).count() as u64;
        let mut counts = self.store.totals.of(queue).counts;
        counts[JobState::Queued as usize] -= running;
        counts[JobState::Running as usize] = running;
        counts
    }

    /// The queues that have jobs.
    pub fn queues(&self) -> Vec<QueueName> {
        let queues = self.store.totals.queues.iter();
        queues
            .filter(|(_, totals)| totals.counts.iter().any(|count| *count > 0))
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn stats(&self, queue: &QueueName) -> Result<Stats> {
        let totals = self.store.totals.of(queue);
        let mut stats = Stats {
            paused: totals.paused,
            pages: self.page_counts(queue)?,
            ..Stats::of(self.counts(queue), totals.retried_failures)
        };
        let has_started = |id: Id| self.reserved.get(id).is_some_and(Reservation::has_started);
        let oldest = self.store.oldest_queued(queue, self.reserved.of(queue).count() + 1)?;
        if let Some(id) = oldest.into_iter().find(|id| !has_started(*id))
            && let Some(job) = self.store.job(id)?
        {
            stats.oldest_queued =
                Some(Duration::from_millis(self.clock.now().saturating_sub(job.created_at)));
        }
        Ok(stats)
    }
}
