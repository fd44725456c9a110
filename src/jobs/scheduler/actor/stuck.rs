//! Notices a queue whose workers are all busy, and in which no job ends.

use std::time::{Duration, Instant};

use actix::Context;

use super::SchedulerActor;
use crate::model::Id;

const STUCK_AFTER: Duration = Duration::from_secs(120);

impl SchedulerActor {
    /// When the queue will count as stuck, if no worker is free now and no job ends until then.
    fn stuck_at(&self) -> Option<Instant> {
        if self.busy() < self.setup.threads {
            return None;
        }
        Some(self.running.values().map(|running| running.attempt.started).max()? + STUCK_AFTER)
    }

    pub(super) fn stuck_jobs(&self) -> Vec<Id> {
        let is_stuck = self.stuck_at().is_some_and(|time| time <= self.setup.clock.instant());
        let mut ids: Vec<Id> = self.running.keys().copied().filter(|_| is_stuck).collect();
        ids.sort_unstable();
        // With batches there can be thousands, and the oldest are enough to find them by.
        ids.truncate(self.setup.threads);
        ids
    }

    /// Has the log name the jobs once the queue is stuck.
    pub(super) fn watch(&mut self, context: &mut Context<Self>) {
        if self.is_watching {
            return;
        }
        let Some(time) = self.stuck_at().filter(|time| *time > self.setup.clock.instant()) else { return };
        self.is_watching = true;
        self.run_at(time, context, Self::report_if_stuck);
    }

    fn report_if_stuck(&mut self, context: &mut Context<Self>) {
        self.is_watching = false;
        let jobs = self.stuck_jobs();
        if !jobs.is_empty() {
            tracing::warn!(queue = %self.setup.queue, ?jobs, "the queue is stuck: every worker has been busy for 2 minutes, and no job has ended");
        }
        self.watch(context);
    }
}
