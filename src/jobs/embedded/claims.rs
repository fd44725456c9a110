//! Reserves a queue's next jobs, as the claim rule chooses them.

use std::time::Duration;

use super::node_jobs::NodeJobs;
use super::reservations::Reservation;
use crate::jobs::backend::{ClaimedJob, Claims, Ticket};
use crate::jobs::rules::claim::{self, Choice, Chooser, Demand, PROBE_WINDOW};
use crate::model::{Id, Job, JobRecord, QueueName};
use crate::support::error::Result;

/// How many jobs one operation may promote, so that it does not hold up the others.
const STEP: usize = 256;

impl NodeJobs {
    pub fn claim(&mut self, queue: &QueueName, demand: Demand) -> Result<Claims> {
        let mut claims = Claims { jobs: Vec::new(), next_due: self.promote(queue)? };
        let (totals, policy) = (self.store.totals.of(queue), self.policies.of(queue));
        let mut chooser = Chooser::new(demand, policy);
        for reserved in self.reserved.iter() {
            if reserved.job.queue == *queue {
                chooser.holds(reserved.alone, reserved.has_started(), reserved.payload_bytes);
            } else if reserved.alone {
                chooser.pass_suspects();
            }
        }
        if totals.paused || !chooser.wants_more() {
            return Ok(claims);
        }
        let Some(rate) = policy.rate else {
            claims.jobs = self.reserve_next(queue, chooser)?;
            return Ok(claims);
        };
        let allowance = rate.allowance(totals.rate_paid_at, self.clock.now());
        chooser.limit_to(allowance.starts);
        claims.jobs = self.reserve_next(queue, chooser)?;
        self.store.totals.of_mut(queue).rate_paid_at = allowance.paid_at_after(claims.jobs.len());
        claims.ask_again_within(allowance.wait_after(claims.jobs.len()));
        Ok(claims)
    }

    fn reserve_next(&mut self, queue: &QueueName, mut chooser: Chooser) -> Result<Vec<ClaimedJob>> {
        let mut jobs = Vec::new();
        while let Some(window) = chooser.next_window() {
            for id in self.candidates(queue, window, chooser.demand.most_setbacks)? {
                if chooser.wants_more()
                    && !self.reserved.contains(id)
                    && let Some(record) = self.store.record(id)?
                    && !self.reserved.holds_key_of(&record.job)
                    && let Choice::Take { alone, .. } = chooser.consider(&record.job, record.payload.len())
                {
                    jobs.push(self.reserve(record, alone));
                }
            }
        }
        Ok(jobs)
    }

    fn reserve(&mut self, JobRecord { job, payload, .. }: JobRecord, alone: bool) -> ClaimedJob {
        let claimed = ClaimedJob::new(job.clone(), payload, Ticket::default(), self.clock.now());
        self.unsynced.touch(job.id);
        let ticket = claimed.ticket.clone();
        self.reserved.insert(Reservation { ticket, job, payload_bytes: claimed.payload.len(), alone });
        claimed
    }

    /// The jobs to consider for a claim, in order.
    fn candidates(&self, queue: &QueueName, window: usize, most_setbacks: Option<u32>) -> Result<Vec<Id>> {
        let to_pass_by = self.reserved.entries_to_pass_by(queue);
        let Some(most_setbacks) = most_setbacks else {
            return self.store.ready(queue, window + to_pass_by);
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
        Ok(self.next_due(queue)?.map(|due| claim::wait_until(due, now)))
    }

    fn next_due(&self, queue: &QueueName) -> Result<Option<u64>> {
        Ok(self.store.delayed(queue, 1)?.first().map(|(_, due)| *due))
    }
}
