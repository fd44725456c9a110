//! The actor that feeds the workers of one queue.
//!
//! It holds a small window of claimed jobs, and hands one only to a free worker. A worker counts as
//! busy until the processor returns, whatever has become of its job meanwhile. What a job's status is,
//! and who wins a race to finish it, is for the backend alone to decide.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::prelude::*;
use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

use super::storage::StorageActor;
use super::storage_messages::Attach;
use super::worker::{Returned, Run};
use crate::error::{Result, excerpt};
use crate::jobs::activity::{Activity, Interruption};
use crate::jobs::backend::embedded::EmbeddedBackend;
use crate::jobs::backend::{Backend, ClaimedJob, Claims, Stats};
use crate::jobs::clock::Clock;
use crate::jobs::events::{Events, Notice};
use crate::jobs::processor::{DEFAULT_MAX_RESULT_BYTES, JobContext};
use crate::jobs::rules::{Policies, Policy, Verdict};
use crate::jobs::throttle::{Attempt, Throttle};
use crate::model::{Id, QueueName, milliseconds};

/// After a drain's deadline, how long processors have to notice that they are cancelled.
const DRAIN_GRACE: Duration = Duration::from_secs(1);
const CLAIM_RETRY: Duration = Duration::from_millis(500);

/// Starts no more jobs, and answers once none is running. The answer is how many had to be queued again.
#[derive(Debug, Message)]
#[rtype(result = "Result<usize>")]
pub struct Drain(pub(crate) Duration);

impl Drain {
    /// Jobs that are still running after `deadline` are told to stop, and are queued again.
    pub fn within(deadline: Duration) -> Self {
        Self(Duration::from_millis(milliseconds(deadline)))
    }
}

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
    pub threads: usize,
    pub default_timeout: Option<Duration>,
    pub max_result_bytes: usize,
    pub clock: Clock,
}

/// A job that is with a worker.
struct RunningJob {
    context: JobContext,
    setbacks: u32,
    started: Instant,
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
    claim_under_way: bool,
    /// Whether a claim could find anything, even without a notice from the backend.
    may_find_jobs: bool,
    /// When to claim again, for a delayed job or a probe of the processor.
    alarm: Option<(Instant, SpawnHandle)>,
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
            threads,
            default_timeout: None,
            max_result_bytes: DEFAULT_MAX_RESULT_BYTES,
            clock,
        })
    }

    pub(crate) fn with(setup: Setup) -> Self {
        Self {
            throttle: Throttle::new(setup.threads),
            setup,
            window: VecDeque::new(),
            running: HashMap::new(),
            claim_under_way: false,
            may_find_jobs: true,
            alarm: None,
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
        while self.running.len() < self.setup.threads
            && let Some(job) = self.window.pop_front()
        {
            if job.ticket.start(self.setup.clock.now()) {
                self.start(job, context);
            }
        }
        if !self.claim_under_way {
            self.claim(context);
        }
    }

    fn claim(&mut self, context: &mut Context<Self>) {
        let now = self.setup.clock.instant();
        if let Some(probe) = self.throttle.next_probe().filter(|probe| *probe > now) {
            self.wake_at(probe, context);
        }
        self.window.retain(|job| !job.ticket.is_revoked());
        let demand = self.throttle.demand(self.running.len(), self.window.len(), now);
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

    fn start(&mut self, ClaimedJob { job, payload, age, .. }: ClaimedJob, context: &mut Context<Self>) {
        let (id, setbacks, started) = (job.id, job.setbacks(), self.setup.clock.instant());
        if job.attempts == 0 {
            self.activity.waiting.add(age);
        }
        let mut timeout = None;
        if let Some(limit) = job.timeout_ms.map(Duration::from_millis).or(self.setup.default_timeout) {
            timeout = Some(self.run_at(started + limit, context, move |actor, _| actor.time_out(id, limit)));
        }
        let job_context =
            JobContext::for_next_attempt(job).with_max_result_bytes(self.setup.max_result_bytes);
        if let Some(workers) = &self.setup.workers {
            workers.do_send(Run::new(payload, job_context.clone(), context.address().recipient()));
        }
        let _guard = job_context.cancellation.clone().drop_guard();
        self.running.insert(
            id,
            RunningJob { context: job_context, setbacks, started, timeout, interruption: None, _guard },
        );
        self.throttle.started(started);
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
        }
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
        for job in std::mem::take(&mut self.window) {
            if job.ticket.revoke() {
                self.send_verdict(job.job.id, Verdict::Released, context);
            }
        }
    }

    fn advance_drain(&mut self, context: &mut Context<Self>) {
        self.release_window(context);
        if !self.running.is_empty() || self.unsettled > 0 || self.claim_under_way {
            return;
        }
        let Some(draining) = &mut self.draining else { return };
        for reply in draining.replies.drain(..) {
            let _ = reply.send(draining.handed_back);
        }
    }

    fn pass_drain_deadline(&mut self, deadline: Instant, context: &mut Context<Self>) {
        self.draining.get_or_insert_default().past_deadline = true;
        for running in self.running.values() {
            running.context.cancel();
        }
        self.run_at(deadline + DRAIN_GRACE, context, |actor, context| {
            for id in actor.running.keys().copied().collect::<Vec<_>>() {
                actor.free_worker(id, Verdict::Released, context);
            }
            actor.advance(context);
        });
    }
}

impl Handler<Returned> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, Returned { id, outcome, took }: Returned, context: &mut Context<Self>) {
        let Some(&RunningJob { setbacks, started, interruption, .. }) = self.running.get(&id) else { return };
        let mut verdict = Verdict::of(outcome);
        self.activity.count(&verdict, interruption, took);
        if interruption.is_some() && verdict.result().is_none() {
            // The processor was told to give up, so its error says nothing about its health.
            self.throttle.note_duration(took);
        } else {
            verdict = self.observe(&Attempt { id, setbacks, started, took }, verdict, context);
        }
        self.free_worker(id, verdict, context);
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

impl Handler<Drain> for SchedulerActor {
    type Result = ResponseFuture<Result<usize>>;

    fn handle(&mut self, Drain(patience): Drain, context: &mut Context<Self>) -> Self::Result {
        let (reply, drained) = oneshot::channel();
        self.draining.get_or_insert_default().replies.push(reply);
        let deadline = self.setup.clock.instant() + patience;
        self.run_at(deadline, context, move |actor, context| actor.pass_drain_deadline(deadline, context));
        self.advance(context);
        Box::pin(async { Ok(drained.await?) })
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
                busy: actor.running.len(),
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
