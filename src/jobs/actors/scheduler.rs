//! The actor that feeds the workers.
//!
//! It holds a small window of claims, and hands one only to a free worker. A worker counts as busy
//! until the processor returns, whatever has become of its job meanwhile. What a job's status is,
//! and who wins a race to finish it, is for the backend alone to decide.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::prelude::*;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::worker::{Returned, Run};
use crate::error::{Result, excerpt};
use crate::jobs::backend::{Backend, Claim, Claims, Stats};
use crate::jobs::events::{Events, Notice};
use crate::jobs::processor::JobContext;
use crate::jobs::rules::Verdict;
use crate::jobs::throttle::{Attempt, Throttle};
use crate::model::Id;

/// After a drain's deadline, how long processors have to notice that they are cancelled.
const DRAIN_GRACE: Duration = Duration::from_secs(1);
const CLAIM_RETRY: Duration = Duration::from_millis(500);

/// Starts no more jobs, and answers with the number that had to be handed back.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Drain(pub Duration, pub oneshot::Sender<usize>);

/// Adds this node's figures.
#[derive(Message)]
#[rtype(result = "Result<Stats>")]
pub(crate) struct Complete(pub Stats);

struct Running {
    setbacks: u32,
    started: Instant,
    cancellation: CancellationToken,
    timer: Option<SpawnHandle>,
    /// Cancels if the scheduler is dropped.
    _guard: DropGuard,
}

#[derive(Default)]
struct Draining {
    replies: Vec<oneshot::Sender<usize>>,
    past_deadline: bool,
    handed_back: usize,
}

pub(crate) struct Setup {
    pub backend: Arc<dyn Backend>,
    pub events: Arc<Events>,
    /// None on a node that only accepts and answers.
    pub workers: Option<Recipient<Run>>,
    pub threads: usize,
    pub default_timeout: Option<Duration>,
    pub max_result_bytes: usize,
}

pub(crate) struct SchedulerActor {
    setup: Setup,
    throttle: Throttle,
    window: VecDeque<Claim>,
    running: HashMap<Id, Running>,
    claiming: bool,
    /// Whether a claim could find anything.
    hopeful: bool,
    alarm: Option<(Instant, SpawnHandle)>,
    /// Settlements that the backend has not confirmed.
    unsettled: usize,
    processed: u64,
    draining: Option<Draining>,
}

impl Actor for SchedulerActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.setup.events.connect(context.address().recipient());
        self.advance(context);
    }
}

impl SchedulerActor {
    pub fn new(setup: Setup) -> Self {
        let (throttle, window, running) = (Throttle::new(setup.threads), VecDeque::new(), HashMap::new());
        Self {
            setup,
            throttle,
            window,
            running,
            claiming: false,
            hopeful: true,
            alarm: None,
            unsettled: 0,
            processed: 0,
            draining: None,
        }
    }

    /// Does whatever has become possible.
    fn advance(&mut self, context: &mut Context<Self>) {
        if self.draining.is_some() {
            return self.advance_drain(context);
        }
        while self.running.len() < self.setup.threads
            && let Some(claim) = self.window.pop_front()
        {
            if claim.ticket.start() {
                self.start(claim, context);
            }
        }
        if !self.claiming {
            self.claim(context);
        }
    }

    fn claim(&mut self, context: &mut Context<Self>) {
        let now = Instant::now();
        if let Some(probe) = self.throttle.next_probe().filter(|probe| *probe > now) {
            self.wake_at(probe, context);
        }
        self.window.retain(|claim| !claim.ticket.is_revoked());
        let demand = self.throttle.demand(self.running.len(), self.window.len(), now);
        // Notices are taken only here, so that none is sent while it could change nothing.
        if demand.now + demand.spare == 0 || !(self.setup.events.take_available() | self.hopeful) {
            return;
        }
        (self.claiming, self.hopeful) = (true, false);
        context.spawn(self.setup.backend.claim(demand).into_actor(self).map(
            move |claims, actor, context| {
                let Claims { jobs, next_due } =
                    claims.unwrap_or(Claims { jobs: Vec::new(), next_due: Some(CLAIM_RETRY) });
                actor.claiming = false;
                actor.hopeful |= !jobs.is_empty();
                actor.window.extend(jobs);
                next_due.inspect(|due| actor.wake_at(Instant::now() + *due, context));
                actor.advance(context);
            },
        ));
    }

    /// Keeps the earliest alarm only: the claim that it leads to finds the next.
    fn wake_at(&mut self, time: Instant, context: &mut Context<Self>) {
        if self.alarm.is_some_and(|(set, _)| set <= time) {
            return;
        }
        let timer = context.run_later(time.saturating_duration_since(Instant::now()), |actor, context| {
            (actor.alarm, actor.hopeful) = (None, true);
            actor.advance(context);
        });
        self.alarm.replace((time, timer)).inspect(|(_, later)| _ = context.cancel_future(*later));
    }

    fn start(
        &mut self,
        Claim { id, payload, attempt, setbacks, timeout, .. }: Claim,
        context: &mut Context<Self>,
    ) {
        let timer = timeout.or(self.setup.default_timeout).map(|timeout| {
            context.run_later(timeout, move |actor, _| {
                // The backend hears of it first, so the cancelled processor's answer comes too late.
                drop(actor.setup.backend.end(id, Verdict::Failed(format!("it timed out after {timeout:?}"))));
                actor.interrupt(id);
            })
        });
        let cancellation = CancellationToken::new();
        let job = JobContext {
            id,
            attempt,
            cancellation: cancellation.clone(),
            max_result_bytes: self.setup.max_result_bytes,
        };
        let (started, _guard) = (Instant::now(), cancellation.clone().drop_guard());
        self.running.insert(id, Running { setbacks, started, cancellation, timer, _guard });
        self.throttle.started(started);
        if let Some(workers) = &self.setup.workers {
            workers.do_send(Run { payload, context: job, reply: context.address().recipient() });
        }
    }

    fn interrupt(&self, id: Id) {
        self.running.get(&id).inspect(|running| running.cancellation.cancel());
    }

    fn settle(&mut self, id: Id, verdict: Verdict, context: &mut Context<Self>) {
        self.unsettled += 1;
        let settled = self.setup.backend.settle(id, verdict);
        // Not the actor's own future: it would poll all of those each time that it wakes.
        let address = context.address();
        actix::spawn(async move {
            let _ = settled.await;
            address.do_send(Settled);
        });
    }

    fn release_window(&mut self, context: &mut Context<Self>) {
        for claim in std::mem::take(&mut self.window) {
            if claim.ticket.revoke() {
                self.settle(claim.id, Verdict::Released, context);
            }
        }
    }

    fn advance_drain(&mut self, context: &mut Context<Self>) {
        self.release_window(context);
        let quiet = self.running.is_empty() && self.unsettled == 0 && !self.claiming;
        if let Some(draining) = self.draining.as_mut().filter(|_| quiet) {
            draining.replies.drain(..).for_each(|reply| _ = reply.send(draining.handed_back));
        }
    }

    /// Frees the worker's place. Past a drain's deadline, anything but a result hands the job back.
    fn conclude(&mut self, id: Id, mut verdict: Verdict, context: &mut Context<Self>) {
        let Some(running) = self.running.remove(&id) else { return };
        running.timer.inspect(|timer| _ = context.cancel_future(*timer));
        if let Some(draining) =
            self.draining.as_mut().filter(|draining| draining.past_deadline && verdict.result().is_none())
        {
            draining.handed_back += 1;
            verdict = Verdict::Released;
        }
        self.settle(id, verdict, context);
    }
}

#[derive(Message)]
#[rtype(result = "()")]
struct Settled;

impl Handler<Settled> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, _: Settled, context: &mut Context<Self>) {
        self.unsettled -= 1;
        if self.draining.is_some() {
            self.advance(context);
        }
    }
}

impl Handler<Returned> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, Returned { id, verdict, took }: Returned, context: &mut Context<Self>) {
        self.processed += 1;
        let Some(&Running { setbacks, started, .. }) = self.running.get(&id) else { return };
        let was_in_outage = self.throttle.outage().is_some();
        let verdict =
            self.throttle.observe(&Attempt { id, setbacks, started, took }, verdict, Instant::now());
        match (was_in_outage, self.throttle.outage()) {
            (false, Some(reason)) => {
                tracing::warn!("the processor is unavailable, so jobs are held back: {}", excerpt(reason));
            }
            (true, None) => tracing::info!("the processor is available again"),
            _ => {}
        }
        if self.throttle.outage().is_some() {
            self.release_window(context);
        }
        self.conclude(id, verdict, context);
        self.advance(context);
    }
}

impl Handler<Notice> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, notice: Notice, context: &mut Context<Self>) {
        if let Notice::Interrupt(id) = notice {
            self.interrupt(id);
        }
        self.advance(context);
    }
}

impl Handler<Drain> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, Drain(deadline, reply): Drain, context: &mut Context<Self>) {
        self.draining.get_or_insert_default().replies.push(reply);
        context.run_later(deadline, |actor, context| {
            actor.draining.get_or_insert_default().past_deadline = true;
            actor.running.values().for_each(|running| running.cancellation.cancel());
            context.run_later(DRAIN_GRACE, |actor, context| {
                for id in actor.running.keys().copied().collect::<Vec<_>>() {
                    actor.conclude(id, Verdict::Released, context);
                }
                actor.advance(context);
            });
        });
        self.advance(context);
    }
}

impl Handler<Complete> for SchedulerActor {
    type Result = Result<Stats>;

    fn handle(&mut self, Complete(stats): Complete, _: &mut Context<Self>) -> Self::Result {
        let (threads, busy, processed) = (self.setup.threads, self.running.len(), self.processed);
        Ok(Stats {
            threads,
            busy,
            processed,
            unavailable: self.throttle.outage().map(str::to_owned),
            ..stats
        })
    }
}
