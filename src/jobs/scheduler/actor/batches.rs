//! Groups a queue's jobs into calls, and splits a call that fails until the bad job is alone.
//!
//! A job stays in one attempt through all the calls that a split takes, so only the bad one pays for them.

use std::time::{Duration, Instant};

use actix::prelude::*;
use bytes::Bytes;

use super::SchedulerActor;
use crate::jobs::batch::{Batch, JobOutcome, StartUp};
use crate::jobs::processor::ProcessErrorKind;
use crate::jobs::rules::Verdict;
use crate::jobs::rules::claim::Demand;
use crate::jobs::scheduler::batch_worker::{BatchReturned, RunBatch};
use crate::jobs::scheduler::calls::Call;
use crate::jobs::scheduler::queue::BatchLimits;
use crate::model::Id;

impl SchedulerActor {
    /// A batch for each free worker. In an outage each call has one job, so that a probe costs little.
    pub(super) fn demand_for_batches(&self, limits: BatchLimits, now: Instant) -> Demand {
        let busy = self.batches.busy() + self.batches.parts.len();
        if self.throttle.outage().is_some() {
            return self.throttle.demand(busy, self.window.len(), now);
        }
        // A rate gives its starts a few at a time, so the next batch gathers them while the workers are busy.
        let idle = self.setup.threads.saturating_sub(busy).max(self.setup.has_rate.into());
        Demand {
            at_once: (idle * limits.jobs).saturating_sub(self.window.len()),
            most_bytes: Some(idle.saturating_mul(limits.bytes)),
            ..Demand::default()
        }
    }

    /// Gives each free worker a call. A batch that is not full starts only if no claim `may_fill` it.
    pub(super) fn start_calls(&mut self, may_fill: bool, context: &mut Context<Self>) {
        let Some((_, limits)) = self.setup.batch_workers else { return };
        while self.batches.busy() < self.setup.threads {
            let ids = match self.batches.parts.pop_front() {
                Some(part) => self.without_interrupted(part, context),
                None => match self.ready_jobs(limits, may_fill, context) {
                    0 => return,
                    count => self.begin_jobs(count),
                },
            };
            if !ids.is_empty() {
                self.activity.count_batch(ids.len(), limits.jobs);
                self.call(&ids, context);
            }
        }
    }

    /// How many of the window's first jobs are to start now, as one batch.
    fn ready_jobs(&mut self, limits: BatchLimits, may_fill: bool, context: &mut Context<Self>) -> usize {
        self.window.retain(|job| !job.ticket.is_revoked());
        let Some(first) = self.window.front() else {
            self.batches.due = None;
            return 0;
        };
        let now = self.setup.clock.instant();
        let due = *self.batches.due.get_or_insert(now + limits.wait.saturating_sub(first.age));
        match self.full_batch(limits) {
            Some(count) => count,
            None if may_fill => 0,
            None if due <= now => self.window.len(),
            None => {
                self.wake_at(due, context);
                0
            }
        }
    }

    /// How many of the window's first jobs make a batch that can take no more.
    fn full_batch(&self, limits: BatchLimits) -> Option<usize> {
        let mut most = if self.throttle.outage().is_some() { 1 } else { limits.jobs };
        let mut bytes = 0;
        for (before, claimed) in self.window.iter().enumerate() {
            bytes += claimed.payload.len();
            // The batch itself may be what makes the processor unavailable, so it is halved each time.
            most = most.min(limits.jobs >> claimed.job.deferrals.min(16));
            // One that has crashed the processor would take each new batch down with it.
            let goes_alone = claimed.job.crashes > claimed.job.losses;
            if goes_alone || bytes > limits.bytes || before >= most {
                return Some(before.max(1));
            }
            if before + 1 == most || bytes == limits.bytes {
                return Some(before + 1);
            }
        }
        None
    }

    fn begin_jobs(&mut self, count: usize) -> Vec<Id> {
        self.batches.due = None;
        let mut ids = Vec::new();
        for claimed in self.window.drain(..count).collect::<Vec<_>>() {
            if claimed.ticket.start(self.setup.clock.now()) {
                ids.push(self.begin(claimed));
            }
        }
        ids
    }

    /// A job that has been cancelled or purged goes into no further call.
    fn without_interrupted(&mut self, ids: Vec<Id>, context: &mut Context<Self>) -> Vec<Id> {
        let is_wanted = |id: &Id| self.running.get(id).is_some_and(|job| job.interruption.is_none());
        let (wanted, interrupted): (Vec<Id>, Vec<Id>) = ids.into_iter().partition(is_wanted);
        for id in interrupted {
            self.free_worker(id, Verdict::Released, context);
        }
        wanted
    }

    /// The call has the shortest timeout among its jobs.
    fn call(&mut self, ids: &[Id], context: &mut Context<Self>) {
        let (now, mut jobs, mut limits) = (self.setup.clock.instant(), Vec::new(), Vec::new());
        for id in ids {
            if let Some(running) = self.running.get_mut(id) {
                running.attempt.started = now;
                jobs.push((running.payload.clone(), running.context.clone()));
                limits.extend(running.limit);
            }
        }
        self.batches.last_call += 1;
        let (call, batch) = (self.batches.last_call, Batch::new(jobs));
        if let Some((workers, _)) = &self.setup.batch_workers {
            workers.do_send(RunBatch { call, batch: batch.clone(), reply: context.address().recipient() });
        }
        self.batches.calls.insert(call, Call { batch, timer: None, has_timed_out: false });
        if let Some(limit) = limits.into_iter().min() {
            self.set_timer(call, now, limit, context);
        }
    }

    fn set_timer(&mut self, number: u64, from: Instant, limit: Duration, context: &mut Context<Self>) {
        let timer = self
            .run_at(from + limit, context, move |actor, context| actor.time_out_call(number, limit, context));
        if let Some(call) = self.batches.calls.get_mut(&number) {
            call.timer = Some(timer);
        }
    }

    fn time_out_call(&mut self, number: u64, limit: Duration, context: &mut Context<Self>) {
        let Some(call) = self.batches.calls.get_mut(&number) else { return };
        let (now, start_up) = (self.setup.clock.instant(), *call.batch.start_up.lock());
        match start_up {
            StartUp::UnderWay => return self.set_timer(number, now, limit, context),
            StartUp::Ended(at) if at + limit > now => return self.set_timer(number, at, limit, context),
            _ => call.has_timed_out = true,
        }
        let batch = call.batch.clone();
        if let [id] = ids_of(&batch)[..] {
            self.time_out(id, limit);
        }
        batch.cancellation.cancel();
    }

    fn split(&mut self, ids: Vec<Id>, is_answered: bool, context: &mut Context<Self>) {
        let mut first = self.without_interrupted(ids, context);
        for id in &first {
            if let Some(running) = self.running.get_mut(id) {
                running.had_unanswered_call |= !is_answered;
            }
        }
        let second = first.split_off(first.len() / 2);
        // Depth first, because only the failures of single jobs can show an outage.
        for part in [second, first].into_iter().filter(|part| !part.is_empty()) {
            self.batches.parts.push_front(part);
        }
    }

    /// Hands back the jobs that wait for a further call.
    pub(super) fn release_parts(&mut self, context: &mut Context<Self>) {
        for id in std::mem::take(&mut self.batches.parts).into_iter().flatten() {
            self.free_worker(id, Verdict::Released, context);
        }
    }

    /// The successes come first, since they show that the failures beside them are no outage.
    fn end_all(
        &mut self,
        ids: Vec<Id>,
        outcomes: Vec<JobOutcome>,
        took: Duration,
        context: &mut Context<Self>,
    ) {
        let mut ends: Vec<_> = ids.into_iter().zip(outcomes).collect();
        ends.sort_by_key(|(_, outcome)| outcome.is_err());
        for (id, outcome) in ends {
            self.end(id, outcome.map(Bytes::from), took, context);
        }
    }
}

fn ids_of(batch: &Batch) -> Vec<Id> {
    batch.jobs().map(|(_, context)| context.id()).collect()
}

impl Handler<BatchReturned> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, BatchReturned { call, outcomes, took }: BatchReturned, context: &mut Context<Self>) {
        let Some(call) = self.batches.calls.remove(&call) else { return };
        if let Some(timer) = call.timer {
            context.cancel_future(timer);
        }
        let ids = ids_of(&call.batch);
        match outcomes {
            _ if ids.len() > 1 && call.has_timed_out => self.split(ids, false, context),
            Err(error) if ids.len() > 1 && error.kind() != ProcessErrorKind::Unavailable => {
                let is_answered = matches!(error.kind(), ProcessErrorKind::Final | ProcessErrorKind::Refused);
                self.split(ids, is_answered, context);
            }
            Err(error) => {
                let outcomes = vec![Err(error); ids.len()];
                self.end_all(ids, outcomes, took, context);
            }
            Ok(outcomes) => self.end_all(ids, outcomes, took, context),
        }
        // The last claim may have been cut short by its bytes.
        self.may_find_jobs = true;
        self.advance(context);
    }
}
