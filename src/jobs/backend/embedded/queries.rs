//! Reading a node's jobs. None of it costs more with a larger backlog.

use std::time::Duration;

use bytes::Bytes;

use super::node_jobs::NodeJobs;
use crate::error::Result;
use crate::jobs::backend::{Page, Stats};
use crate::jobs::clock;
use crate::model::{Filter, Id, Job, JobRecord, JobState};
use crate::storage::Index;

/// Jobs that one operation looks at for a list, at the least.
const SCAN: usize = 256;

impl NodeJobs {
    fn job(&self, id: Id) -> Result<Option<Job>> {
        Ok(self.store.job(id)?.map(|job| self.view(job)))
    }

    pub fn job_and_result(&self, id: Id, wanted: bool) -> Result<Option<(Job, Option<Bytes>)>> {
        let Some(job) = self.job(id)? else { return Ok(None) };
        let result = if wanted && job.status == JobState::Succeeded { self.store.result(id)? } else { None };
        Ok(Some((job, result)))
    }

    pub fn record(&self, id: Id) -> Result<Option<JobRecord>> {
        Ok(self.store.record(id)?.map(|record| JobRecord { job: self.view(record.job), ..record }))
    }

    pub fn latest(&self, key: &str) -> Result<Option<Job>> {
        self.store.key_state(key)?.map_or(Ok(None), |state| self.job(state.latest))
    }

    pub fn list(&self, filter: &Filter<Job>, before: Option<Id>, limit: usize) -> Result<Page> {
        let equalities = || {
            filter.criteria().map(|(criterion, _)| criterion).filter(|criterion| criterion.operator() == "=")
        };
        let status = equalities()
            .find(|criterion| criterion.key() == "status")
            .map(|criterion| criterion.value().parse());
        let label = equalities()
            .find_map(|criterion| Some((criterion.key().strip_prefix("label.")?, criterion.value())));
        let scan =
            if filter.criteria().count() > usize::from(status.is_some()) { limit.max(SCAN) } else { limit }
                + 1;
        let candidates = match (status, label) {
            (Some(Err(_)), _) => Vec::new(),
            (Some(Ok(JobState::Running)), _) => {
                let mut ids: Vec<Id> =
                    self.running().filter(|id| before.is_none_or(|before| *id < before)).collect();
                ids.sort_unstable_by(|a, b| b.cmp(a));
                ids.into_iter().take(scan).collect()
            }
            (_, Some((name, value))) => self.store.newest(&Index::Label(name, value), before, scan)?,
            (Some(Ok(status)), None) => self.store.newest(&Index::Status(status), before, scan)?,
            (None, None) => self.store.newest(&Index::All, before, scan)?,
        };
        let mut page = Page::default();
        for (index, &id) in candidates.iter().enumerate().take(scan - 1) {
            page.jobs.extend(self.job(id)?.filter(|job| filter.matches(job)));
            page.next = (index + 1 < candidates.len()).then_some(id);
            if page.jobs.len() == limit {
                break;
            }
        }
        Ok(page)
    }

    fn running(&self) -> impl Iterator<Item = Id> {
        let started = self
            .reserved
            .values()
            .filter(|held| held.ticket.started_at().is_some() && !held.job.status.is_finished());
        started.map(|held| held.job.id)
    }

    pub fn counts(&self) -> [u64; JobState::ALL.len()] {
        let (mut counts, running) = (self.store.totals.counts, self.running().count() as u64);
        counts[JobState::Queued as usize] -= running;
        counts[JobState::Running as usize] = running;
        counts
    }

    pub fn stats(&self) -> Result<Stats> {
        let mut oldest = self.store.oldest_queued(self.reserved.len() + 1)?.into_iter();
        let oldest =
            oldest.find(|id| self.reserved.get(id).is_none_or(|held| held.ticket.started_at().is_none()));
        let oldest = oldest.map(|id| self.store.job(id)).transpose()?.flatten();
        let oldest_queued =
            oldest.map(|job| Duration::from_millis(clock::now().saturating_sub(job.created_at)));
        Ok(Stats { oldest_queued, paused: self.store.totals.paused, ..Stats::of(self.counts()) })
    }
}
