//! The actor that calls the processor. Each has a thread to itself, and there are `threads` of
//! them, which is what bounds the live calls. A panic is caught, so the pool never shrinks.

use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use bytes::Bytes;

use crate::jobs::clock::Clock;
use crate::jobs::processor::{JobContext, ProcessError, Processor};
use crate::model::Id;
use crate::support::error::catch_panic;

/// Runs one attempt of a job, and sends [`Returned`] to a recipient.
///
/// The outcome is not the message's own answer, because actix skips a message whose sender has left.
#[derive(Debug, Message)]
#[rtype(result = "()")]
pub struct Run {
    payload: Bytes,
    context: JobContext,
    reply: Recipient<Returned>,
}

impl Run {
    /// An attempt whose outcome goes to `reply`.
    pub fn new(payload: impl Into<Bytes>, context: JobContext, reply: Recipient<Returned>) -> Self {
        Self { payload: payload.into(), context, reply }
    }

    /// The processor's input.
    pub fn payload(&self) -> &[u8] {
        &self.payload
    }

    /// The job's id, its attempt, and whether it has been cancelled.
    pub fn context(&self) -> &JobContext {
        &self.context
    }

    /// Ends the attempt, as a worker does after `took`. It is for a test that stands in for the workers.
    pub fn finish(self, outcome: Result<Vec<u8>, ProcessError>, took: Duration) {
        let outcome = self.context.bounded(outcome).map(Bytes::from);
        self.reply.do_send(Returned { id: self.context.id, outcome, took });
    }
}

/// Says that the processor has returned, and so that its worker is free.
#[derive(Debug, Message)]
#[rtype(result = "()")]
pub struct Returned {
    pub(crate) id: Id,
    pub(crate) outcome: Result<Bytes, ProcessError>,
    pub(crate) took: Duration,
}

impl Returned {
    /// The job.
    pub fn id(&self) -> Id {
        self.id
    }

    /// The result, or why there is none. A panic and a result over the limit are final errors.
    pub fn outcome(&self) -> Result<&[u8], &ProcessError> {
        self.outcome.as_deref()
    }

    /// How long the processor took.
    pub fn took(&self) -> Duration {
        self.took
    }
}

/// The actor that calls the processor. Start it in a `SyncArbiter`, with a clone for each thread.
#[derive(Clone)]
pub struct ProcessorWorker {
    processor: Arc<dyn Processor>,
    clock: Clock,
}

impl Actor for ProcessorWorker {
    type Context = SyncContext<Self>;
}

impl ProcessorWorker {
    /// A worker that times `processor` by `clock`.
    pub fn new(processor: impl Processor, clock: Clock) -> Self {
        Self { processor: Arc::new(processor), clock }
    }
}

impl Handler<Run> for ProcessorWorker {
    type Result = ();

    fn handle(&mut self, run: Run, _: &mut SyncContext<Self>) {
        let _span =
            tracing::info_span!("attempt", job = %run.context.id, queue = run.context.queue(), attempt = run.context.attempt).entered();
        let started = self.clock.instant();
        let outcome = catch_panic(|| self.processor.process(&run.payload, &run.context))
            .unwrap_or_else(|message| Err(format!("the processor panicked: {message}").into()));
        let took = self.clock.instant() - started;
        tracing::debug!(?took, succeeded = outcome.is_ok(), "the processor has returned");
        run.finish(outcome, took);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::probe::probe;

    #[actix::test]
    async fn one_worker_outlives_a_panic_and_bounds_results() {
        let processor = |payload: &[u8]| {
            if payload.is_empty() { panic!("boom") } else { Ok::<_, String>(payload.to_vec()) }
        };
        let worker = SyncArbiter::start(1, move || ProcessorWorker::new(processor, Clock::default()));
        let (reply, mut returned) = probe::<Returned>();
        for (payload, expected) in [("", "panicked: boom"), ("long", "max-result-size"), ("ok", "Ok(")] {
            worker.do_send(Run::new(
                payload,
                JobContext::new(Id::nil()).with_max_result_bytes(3),
                reply.clone(),
            ));
            assert!(format!("{:?}", returned.recv().await.unwrap().outcome).contains(expected));
        }
    }
}
