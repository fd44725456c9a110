//! Chooses the jobs of a queue that are to start next, and reserves them.

use std::time::Duration;

use super::node_jobs::NodeJobs;
use super::reservations::Reservation;
use crate::error::Result;
use crate::jobs::backend::{ClaimedJob, Claims, Demand, LONGEST_SLEEP_MS, PROBE_WINDOW, SPARE_BYTES};
use crate::jobs::rules;
use crate::model::{Id, Job, JobRecord, QueueName};

/// How many jobs one operation may promote, so that it does not hold up the others.
const STEP: usize = 256;

impl NodeJobs {
    pub fn claim(&mut self, queue: &QueueName, demand: Demand) -> Result<Claims> {
        let mut claims = Claims { jobs: Vec::new(), next_due: self.promote(queue)? };
        let totals = self.store.totals.of(queue);
        if totals.paused || self.reserved.of(queue).any(|reserved| reserved.alone) {
            return Ok(claims);
        }
        let Some(rate) = self.policies.of(queue).rate else {
            claims.jobs = self.reserve_next(queue, demand)?;
            return Ok(claims);
        };
        let allowance = rate.allowance(totals.rate_paid_at, self.clock.now());
        claims.jobs = self.reserve_next(queue, demand.limited_to(allowance.starts))?;
        self.store.totals.of_mut(queue).rate_paid_at = allowance.paid_at_after(claims.jobs.len());
        claims.ask_again_within(allowance.wait_after(claims.jobs.len()));
        Ok(claims)
    }

    fn reserve_next(&mut self, queue: &QueueName, demand: Demand) -> Result<Vec<ClaimedJob>> {
        let (policy, mut jobs) = (self.policies.of(queue), Vec::new());
        let waiting = self.reserved.of(queue).filter(|reserved| !reserved.has_started());
        let mut waiting_bytes: usize = waiting.map(|reserved| reserved.payload_bytes).sum();
        for id in self.candidates(queue, demand)? {
            if self.reserved.contains(id) {
                continue;
            }
            let starts_at_once = jobs.len() < demand.at_once;
            if jobs.len() == demand.at_once + demand.ahead || (!starts_at_once && waiting_bytes > SPARE_BYTES)
            {
                break;
            }
            let Some(record) = self.store.record(id)? else { continue };
            if self.reserved.holds_key_of(&record.job) {
                continue;
            }
            // A crash counts against every reserved job. One that has been caught in a crash before is
            // therefore never reserved ahead, where it could be blamed without having run.
            if record.job.losses > 0 && !starts_at_once {
                break;
            }
            let alone = rules::runs_alone(&record.job, &policy);
            if alone && self.reserved.iter().any(|reserved| reserved.alone) {
                continue;
            }
            if alone && self.reserved.of(queue).next().is_some() {
                break;
            }
            waiting_bytes += record.payload.len();
            jobs.push(self.reserve(record, alone));
            if alone {
                break;
            }
        }
        Ok(jobs)
    }

    fn reserve(&mut self, JobRecord { job, payload, .. }: JobRecord, alone: bool) -> ClaimedJob {
        let claimed = ClaimedJob::new(job.clone(), payload, self.clock.now());
        self.unsynced.touch(job.id);
        let ticket = claimed.ticket.clone();
        self.reserved.insert(Reservation { ticket, job, payload_bytes: claimed.payload.len(), alone });
        claimed
    }

    /// The jobs to consider for a claim, in order.
    fn candidates(&self, queue: &QueueName, demand: Demand) -> Result<Vec<Id>> {
        let to_pass_by = self.reserved.entries_to_pass_by(queue);
        let Some(most_setbacks) = demand.most_setbacks else {
            return self.store.ready(queue, demand.at_once + demand.ahead + to_pass_by);
        };
        let mut jobs = Vec::new();
        for id in self.store.ready(queue, PROBE_WINDOW + to_pass_by)? {
            jobs.extend(self.store.job(id)?.filter(|job| job.setbacks() <= most_setbacks));
        }
        jobs.sort_by_key(Job::setbacks);
        Ok(jobs.iter().map(|job| job.id).collect())
    }

    /// Lets the delayed jobs whose time has come start, and returns how long it is until the next.
    fn promote(&mut self, queue: &QueueName) -> Result<Option<Duration>> {
        let now = self.clock.now();
        if self.next_due(queue)?.is_some_and(|due| due <= now) {
            for (id, _) in self.store.delayed(queue, STEP)?.into_iter().take_while(|(_, due)| *due <= now) {
                if let Some(job) = self.store.job(id)? {
                    self.update(&job, Job { run_at: None, ..job.clone() }, None)?;
                    self.store.boundary()?;
                }
            }
        }
        let wait = |due: u64| Duration::from_millis(due.saturating_sub(now).min(LONGEST_SLEEP_MS));
        Ok(self.next_due(queue)?.map(wait))
    }

    fn next_due(&self, queue: &QueueName) -> Result<Option<u64>> {
        Ok(self.store.delayed(queue, 1)?.first().map(|(_, due)| *due))
    }
}
