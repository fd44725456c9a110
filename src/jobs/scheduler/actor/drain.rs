//! Stops a queue: its running jobs get until a deadline, and the rest are handed back.

use std::time::{Duration, Instant};

use actix::prelude::*;
use tokio::sync::oneshot;

use super::SchedulerActor;
use crate::jobs::rules::Verdict;
use crate::model::milliseconds;
use crate::support::error::Result;

/// After a drain's deadline, how long processors have to notice that they are cancelled.
pub(super) const DRAIN_GRACE: Duration = Duration::from_secs(1);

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

impl SchedulerActor {
    pub(super) fn advance_drain(&mut self, context: &mut Context<Self>) {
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
        self.batches.cancel_abandoned();
        self.run_at(deadline + DRAIN_GRACE, context, |actor, context| {
            for id in actor.running.keys().copied().collect::<Vec<_>>() {
                actor.free_worker(id, Verdict::Released, context);
            }
            actor.advance(context);
        });
    }
}
