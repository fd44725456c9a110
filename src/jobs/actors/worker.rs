//! The actor that calls the processor. Each has a thread to itself, and there are `threads` of
//! them, which is what bounds the live calls. A panic is caught, so the pool never shrinks.

use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::prelude::*;
use bytes::Bytes;

use crate::error::catch_panic;
use crate::jobs::processor::{JobContext, ProcessError, Processor};
use crate::jobs::rules::Verdict;
use crate::model::Id;

/// The answer goes to a recipient, because dropping a `send` would skip the job.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Run {
    pub payload: Bytes,
    pub context: JobContext,
    pub reply: Recipient<Returned>,
}

#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Returned {
    pub id: Id,
    pub verdict: Verdict,
    pub took: Duration,
}

pub(crate) struct ProcessorWorker(pub Arc<dyn Processor>);

impl Actor for ProcessorWorker {
    type Context = SyncContext<Self>;
}

impl Handler<Run> for ProcessorWorker {
    type Result = ();

    fn handle(&mut self, Run { payload, context, reply }: Run, _: &mut SyncContext<Self>) {
        let started = Instant::now();
        let verdict = match catch_panic(|| self.0.process(&payload, &context)) {
            Ok(Ok(result)) if result.len() > context.max_result_bytes => context.result_too_large().0,
            Ok(Ok(result)) => Verdict::Succeeded(result.into()),
            Ok(Err(ProcessError(verdict))) => verdict,
            Err(message) => Verdict::Failed(format!("the processor panicked: {message}")),
        };
        reply.do_send(Returned { id: context.id, verdict, took: started.elapsed() });
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc;

    use super::*;

    struct Probe(mpsc::UnboundedSender<Verdict>);

    impl Actor for Probe {
        type Context = Context<Self>;
    }

    impl Handler<Returned> for Probe {
        type Result = ();

        fn handle(&mut self, returned: Returned, _: &mut Context<Self>) {
            self.0.send(returned.verdict).unwrap();
        }
    }

    #[actix::test]
    async fn one_worker_outlives_a_panic_and_bounds_results() {
        let processor = |payload: &[u8]| {
            if payload.is_empty() { panic!("boom") } else { Ok::<_, String>(payload.to_vec()) }
        };
        let worker = SyncArbiter::start(1, move || ProcessorWorker(Arc::new(processor)));
        let (sender, mut verdicts) = mpsc::unbounded_channel();
        let reply = Probe(sender).start().recipient();
        for (payload, expected) in [("", "panicked: boom"), ("long", "max-result-size"), ("ok", "Succeeded")]
        {
            let context = JobContext {
                id: Id::nil(),
                attempt: 1,
                cancellation: Default::default(),
                max_result_bytes: 3,
            };
            worker.do_send(Run { payload: payload.into(), context, reply: reply.clone() });
            assert!(format!("{:?}", verdicts.recv().await).contains(expected));
        }
    }
}
