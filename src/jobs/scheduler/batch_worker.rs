//! The actor that calls a batch processor. Like the worker of single jobs, it has a thread to itself.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::prelude::*;

use crate::jobs::batch::{Batch, BatchProcessor, JobOutcome, check_answer_length};
use crate::jobs::processor::ProcessError;
use crate::support::error::catch_panic;

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct RunBatch {
    pub call: u64,
    pub batch: Batch,
    pub reply: Recipient<BatchReturned>,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct BatchReturned {
    pub call: u64,
    /// One for each job, unless the whole call has failed.
    pub outcomes: Result<Vec<JobOutcome>, ProcessError>,
    pub took: Duration,
}

#[derive(Clone)]
pub(crate) struct BatchWorker(pub Arc<dyn BatchProcessor>);

impl Actor for BatchWorker {
    type Context = SyncContext<Self>;
}

impl BatchWorker {
    fn call(&self, batch: &Batch) -> Result<Vec<JobOutcome>, ProcessError> {
        let outcomes = catch_panic(|| self.0.process_batch(batch))
            .map_err(|message| format!("the processor panicked: {message}"))??;
        check_answer_length(outcomes.len(), batch.jobs().len())?;
        let outcomes = outcomes.into_iter().zip(batch.jobs());
        Ok(outcomes.map(|(outcome, (_, context))| context.bounded(outcome)).collect())
    }
}

impl Handler<RunBatch> for BatchWorker {
    type Result = ();

    fn handle(&mut self, RunBatch { call, batch, reply }: RunBatch, _: &mut SyncContext<Self>) {
        let _span = tracing::info_span!("batch", queue = batch.queue(), jobs = batch.jobs().len()).entered();
        let started = Instant::now();
        let outcomes = self.call(&batch);
        let took = started.elapsed();
        tracing::debug!(?took, answered = outcomes.is_ok(), "the processor has returned");
        reply.do_send(BatchReturned { call, outcomes, took });
    }
}
