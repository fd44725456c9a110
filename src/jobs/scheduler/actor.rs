//! The actor that feeds the workers of one queue.
//!
//! It holds a small window of claimed jobs, and hands one only to a free worker. A worker counts as
//! busy until the processor returns, whatever has become of its job meanwhile. What a job's status is,
//! and who wins a race to finish it, is for the backend alone to decide.

mod batches;
pub(crate) mod drain;
mod stuck;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::prelude::*;
use bytes::Bytes;
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

use super::batch_worker::RunBatch;
use super::calls::Batches;
use super::queue::BatchLimits;
use super::throttle::{Attempt, Throttle};
use super::worker::{Returned, Run};
use crate::jobs::activity::{Activity, Interruption};
use crate::jobs::backend::{Backend, ClaimedJob, Claims, Stats};
use crate::jobs::clock::Clock;
use crate::jobs::embedded::EmbeddedBackend;
use crate::jobs::embedded::actor::StorageActor;
use crate::jobs::embedded::messages::Attach;
use crate::jobs::events::{Events, Notice};
use crate::jobs::processor::{DEFAULT_MAX_RESULT_BYTES, JobContext, ProcessError};
use crate::jobs::rules::{Policies, Policy, Verdict};
use crate::model::{Id, QueueName};
use crate::support::error::{Result, excerpt};

const CLAIM_RETRY: Duration = Duration::from_millis(500);

/// Asks for the counts of jobs and workers.
#[derive(Debug, Default, Message)]
#[rtype(result = "Result<Stats>")]
#[non_exhaustive]
pub struct GetStats;

/// The actor sends this to itself once the backend has stored a verdict.
#[derive(Message)]
#[rtype(result = "()")]
struct Settled;

pub(crate) struct Setup {
    pub queue: QueueName,
    pub backend: Arc<dyn Backend>,
    pub events: Arc<Events>,
    /// None on a node that only accepts and answers.
    pub workers: Option<Recipient<Run>>,
    /// In place of those, if the processor takes batches.
    pub batch_workers: Option<(Recipient<RunBatch>, BatchLimits)>,
    pub threads: usize,
    pub has_rate: bool,
    pub default_timeout: Option<Duration>,
    /// Whether the user has set the limit on attempts.
    pub counts_every_fault: bool,
    pub max_result_bytes: usize,
    pub clock: Clock,
}

/// A job that is with a worker.
struct RunningJob {
    payload: Bytes,
    context: JobContext,
    /// How long a call of it may take.
    limit: Option<Duration>,
    /// Whether it was in a batch that got no answer.
    had_unanswered_call: bool,
    /// Its duration is not known yet.
    attempt: Attempt,
    timeout: Option<SpawnHandle>,
    interruption: Option<Interruption>,
    /// Cancels the attempt if the scheduler is dropped.
    _guard: DropGuard,
}

#[derive(Default)]
struct Draining {
    replies: Vec<oneshot::Sender<usize>>,
    past_deadline: bool,
    handed_back: usize,
}

/// The actor that claims jobs from a storage, and hands each to a free worker.
pub struct SchedulerActor {
    setup: Setup,
    throttle: Throttle,
    /// Claimed jobs that wait for a worker.
    window: VecDeque<ClaimedJob>,
    running: HashMap<Id, RunningJob>,
    batches: Batches,
    claim_under_way: bool,
    /// Whether a claim could find anything, even without a notice from the backend.
    may_find_jobs: bool,
    /// When to claim again, for a delayed job or a probe of the processor.
    alarm: Option<(Instant, SpawnHandle)>,
    /// Whether a timer will look for stuck workers.
    is_watching: bool,
    /// Verdicts that the backend has not yet stored.
    unsettled: usize,
    activity: Activity,
    draining: Option<Draining>,
}

impl Actor for SchedulerActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.setup.events.connect(self.setup.queue.clone(), context.address().recipient());
        self.advance(context);
    }
}

impl SchedulerActor {
    /// A scheduler with the default limits, which keeps at most `threads` jobs of the queue `default` with `workers`.
    ///
    /// It must be the only scheduler of `storage`, and go by the same clock.
    pub fn new(storage: Addr<StorageActor>, workers: Recipient<Run>, threads: usize, clock: Clock) -> Self {
        let events = Arc::new(Events::default());
        let policies = Policies([(QueueName::default(), Policy::DEFAULT)].into());
        storage.do_send(Attach { policies, events: events.clone() });
        Self::with(Setup {
            queue: QueueName::default(),
            backend: Arc::new(EmbeddedBackend::of(storage)),
            events,
            workers: Some(workers),
            batch_workers: None,
            threads,
            has_rate: false,
            default_timeout: None,
            counts_every_fault: false,
            max_result_bytes: DEFAULT_MAX_RESULT_BYTES,
            clock,
        })
    }

    pub(crate) fn with(setup: Setup) -> Self {
        Self {
            throttle: Throttle::new(setup.threads, setup.counts_every_fault),
            setup,
            window: VecDeque::new(),
            running: HashMap::new(),
            batches: Batches::default(),
            claim_under_way: false,
            may_find_jobs: true,
            alarm: None,
            is_watching: false,
            unsettled: 0,
            activity: Activity::default(),
            draining: None,
        }
    }

    /// Does whatever has become possible.
    fn advance(&mut self, context: &mut Context<Self>) {
        if self.draining.is_some() {
            return self.advance_drain(context);
        }
        self.start_calls(true, context);
        while self.setup.workers.is_some()
            && self.running.len() < self.setup.threads
            && let Some(job) = self.window.pop_front()
        {
            if job.ticket.start(self.setup.clock.now()) {
                self.start(job, context);
            }
        }
        if !self.claim_under_way {
            self.claim(context);
        }
        self.start_calls(self.claim_under_way, context);
        self.watch(context);
    }

    /// How many workers have a call.
    fn busy(&self) -> usize {
        if self.setup.batch_workers.is_some() { self.batches.busy() } else { self.running.len() }
    }

    fn claim(&mut self, context: &mut Context<Self>) {
        let now = self.setup.clock.instant();
        if let Some(probe) = self.throttle.next_probe().filter(|probe| *probe > now) {
            self.wake_at(probe, context);
        }
        self.window.retain(|job| !job.ticket.is_revoked());
        let demand = match self.setup.batch_workers {
            Some((_, limits)) => self.demand_for_batches(limits, now),
            None => self.throttle.demand(self.running.len(), self.window.len(), now),
        };
        if demand.at_once + demand.ahead == 0 {
            return;
        }
        // The backend sends no further notice until this one is taken. Taking it only when there is
        // room spares a busy scheduler one message for each submission.
        let was_notified = self.setup.events.take_available(&self.setup.queue);
        if !was_notified && !self.may_find_jobs {
            return;
        }
        self.claim_under_way = true;
        self.may_find_jobs = false;
        let claims = self.setup.backend.claim(self.setup.queue.clone(), demand).into_actor(self);
        context.spawn(claims.map(move |claims, actor, context| actor.claimed(claims, now, context)));
    }

    fn claimed(&mut self, claims: Result<Claims>, asked_at: Instant, context: &mut Context<Self>) {
        let Claims { jobs, next_due } =
            claims.unwrap_or(Claims { jobs: Vec::new(), next_due: Some(CLAIM_RETRY) });
        self.claim_under_way = false;
        self.may_find_jobs |= !jobs.is_empty();
        self.window.extend(jobs);
        if let Some(wait) = next_due {
            self.wake_at(asked_at + wait, context);
        }
        if self.draining.is_none() {
            self.start_calls(false, context);
        }
        self.advance(context);
    }

    /// Only the earliest alarm is kept. The claim that it leads to says when the next job is due.
    fn wake_at(&mut self, time: Instant, context: &mut Context<Self>) {
        if let Some((set, timer)) = self.alarm {
            if set <= time {
                return;
            }
            context.cancel_future(timer);
        }
        let timer = self.run_at(time, context, |actor, context| {
            actor.alarm = None;
            actor.may_find_jobs = true;
            actor.advance(context);
        });
        self.alarm = Some((time, timer));
    }

    fn run_at(
        &self,
        time: Instant,
        context: &mut Context<Self>,
        action: impl FnOnce(&mut Self, &mut Context<Self>) + 'static,
    ) -> SpawnHandle {
        let sleep = self.setup.clock.sleep_until(time).into_actor(self);
        context.spawn(sleep.map(|(), actor, context| action(actor, context)))
    }

    /// Gives a job to a worker of its own.
    fn start(&mut self, claimed: ClaimedJob, context: &mut Context<Self>) {
        let id = self.begin(claimed);
        let RunningJob { payload, context: job_context, limit, attempt, .. } = &self.running[&id];
        if let Some(workers) = &self.setup.workers {
            workers.do_send(Run::new(payload.clone(), job_context.clone(), context.address().recipient()));
        }
        if let Some(limit) = *limit {
            let timer =
                self.run_at(attempt.started + limit, context, move |actor, _| actor.time_out(id, limit));
            self.running.entry(id).and_modify(|running| running.timeout = Some(timer));
        }
    }

    /// Begins an attempt of a job whose ticket has been used.
    fn begin(&mut self, claimed: ClaimedJob) -> Id {
        let ClaimedJob { job, payload, age, since_last_start, .. } = claimed;
        let (id, started) = (job.id, self.setup.clock.instant());
        let last_started = since_last_start.and_then(|time| started.checked_sub(time));
        let attempt = Attempt {
            id,
            setbacks: job.setbacks(),
            faults: job.faults,
            last_started,
            started,
            took: Duration::ZERO,
        };
        if job.attempts == 0 {
            self.activity.waiting.add(age);
        }
        let limit = job.timeout_ms.map(Duration::from_millis).or(self.setup.default_timeout);
        let mut context =
            JobContext::for_next_attempt(job).with_max_result_bytes(self.setup.max_result_bytes);
        context.has_timeout = limit.is_some();
        let running = RunningJob {
            _guard: context.cancellation.clone().drop_guard(),
            payload,
            context,
            limit,
            had_unanswered_call: false,
            attempt,
            timeout: None,
            interruption: None,
        };
        self.running.insert(id, running);
        self.throttle.started(started);
        id
    }

    /// The backend is told before the processor is. So whatever the processor then answers comes too late.
    fn time_out(&mut self, id: Id, limit: Duration) {
        self.setup.backend.time_out(id, format!("it timed out after {limit:?}"));
        self.interrupt(id, Interruption::TimedOut);
    }

    fn interrupt(&mut self, id: Id, why: Interruption) {
        if let Some(running) = self.running.get_mut(&id) {
            running.interruption.get_or_insert(why);
            running.context.cancel();
            self.batches.cancel_abandoned();
        }
    }

    /// Ends an attempt with what the processor has said of it.
    fn end(
        &mut self,
        id: Id,
        outcome: Result<Bytes, ProcessError>,
        took: Duration,
        context: &mut Context<Self>,
    ) {
        let Some(&RunningJob { attempt, interruption, had_unanswered_call, .. }) = self.running.get(&id)
        else {
            return;
        };
        let mut verdict = match outcome {
            Ok(result) if had_unanswered_call => Verdict::SucceededOnRepeat(result),
            outcome => Verdict::of(outcome),
        };
        self.activity.count(&verdict, interruption, took);
        if interruption.is_some() && verdict.result().is_none() {
            // The processor was told to give up, so its error says nothing about its health.
            self.throttle.note_duration(took);
        } else {
            verdict = self.observe(&Attempt { took, ..attempt }, verdict, context);
        }
        self.free_worker(id, verdict, context);
    }

    /// Lets the throttle learn from an attempt, and returns the verdict that counts.
    fn observe(&mut self, attempt: &Attempt, verdict: Verdict, context: &mut Context<Self>) -> Verdict {
        let was_in_outage = self.throttle.outage().is_some();
        let verdict = self.throttle.observe(attempt, verdict, self.setup.clock.instant());
        match self.throttle.outage() {
            Some(reason) => {
                if !was_in_outage {
                    tracing::warn!(queue = %self.setup.queue, reason = %excerpt(reason), "the processor is unavailable, so jobs are held back");
                }
                self.release_window(context);
            }
            None if was_in_outage => {
                tracing::info!(queue = %self.setup.queue, "the processor is available again")
            }
            None => {}
        }
        verdict
    }

    /// Frees the worker's place. Past a drain's deadline, anything but a result hands the job back.
    fn free_worker(&mut self, id: Id, mut verdict: Verdict, context: &mut Context<Self>) {
        let Some(running) = self.running.remove(&id) else { return };
        if let Some(timer) = running.timeout {
            context.cancel_future(timer);
        }
        if let Some(draining) = &mut self.draining
            && draining.past_deadline
            && verdict.result().is_none()
        {
            draining.handed_back += usize::from(running.interruption.is_none());
            verdict = Verdict::Released;
        }
        self.send_verdict(id, verdict, context);
    }

    fn send_verdict(&mut self, id: Id, verdict: Verdict, context: &mut Context<Self>) {
        self.unsettled += 1;
        let settled = self.setup.backend.settle(id, verdict);
        let address = context.address();
        // This is a task of its own, because an actor polls all of its own futures each time that it wakes.
        actix::spawn(async move {
            let _ = settled.await;
            address.do_send(Settled);
        });
    }

    /// Hands back the claimed jobs that have not started.
    fn release_window(&mut self, context: &mut Context<Self>) {
        self.release_parts(context);
        for job in std::mem::take(&mut self.window) {
            if job.ticket.revoke() {
                self.send_verdict(job.job.id, Verdict::Released, context);
            }
        }
    }
}

impl Handler<Returned> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, Returned { id, outcome, took }: Returned, context: &mut Context<Self>) {
        self.end(id, outcome, took, context);
        self.advance(context);
    }
}

impl Handler<Settled> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, _: Settled, context: &mut Context<Self>) {
        self.unsettled -= 1;
        if self.draining.is_some() {
            self.advance_drain(context);
        }
    }
}

impl Handler<Notice> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, notice: Notice, context: &mut Context<Self>) {
        if let Notice::Interrupt(id) = notice {
            self.interrupt(id, Interruption::FromOutside);
        }
        self.advance(context);
    }
}

impl Handler<GetStats> for SchedulerActor {
    type Result = ResponseActFuture<Self, Result<Stats>>;

    fn handle(&mut self, _: GetStats, _: &mut Context<Self>) -> Self::Result {
        let (backend, queue) = (self.setup.backend.clone(), self.setup.queue.clone());
        let counts = async move { backend.stats(queue).await }.into_actor(self);
        Box::pin(counts.map(|counts, actor, _| {
            Ok(Stats {
                threads: actor.setup.threads,
                busy: actor.busy(),
                stuck: actor.stuck_jobs(),
                processed: actor.activity.outcomes.values().sum(),
                activity: actor.activity.clone(),
                unavailable: actor.throttle.outage().map(str::to_owned),
                ..counts?
            })
        }))
    }
}

#[cfg(test)]
mod tests;
