//! The slow operation, for many jobs at once.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::processor::{JobContext, ProcessError};
use crate::support::error::{Error, Result};

/// What has become of one job of a batch.
pub type JobOutcome = Result<Vec<u8>, ProcessError>;

/// Turns many payloads into as many results. It may block for as long as it needs.
///
/// A closure `Fn(&[&[u8]]) -> Vec<Result<Vec<u8>, E>>` is one, for any `E` that displays.
///
/// ```
/// use docfold::jobs::{MemoryStorage, Queue, Scheduler, Status};
///
/// # #[tokio::main] async fn main() -> docfold::Result<()> {
/// let shout = |payloads: &[&[u8]]| -> Vec<Result<Vec<u8>, String>> {
///     payloads.iter().map(|payload| Ok(payload.to_ascii_uppercase())).collect()
/// };
/// let queue = Queue::new().batch_processor(shout, 2).batch_size(64);
/// let scheduler = Scheduler::builder().with_queue("default", queue).start(MemoryStorage::new()).await?;
/// let id = scheduler.queue("hello").await?;
/// assert_eq!(scheduler.wait(id).await?, Some(Status::Succeeded("HELLO".into())));
/// # Ok(()) }
/// ```
pub trait BatchProcessor: Send + Sync + 'static {
    /// Gives one outcome for each job, in order.
    ///
    /// An error, a panic or another number of outcomes fails the whole call. Unless the error is
    /// [unavailable](ProcessError::unavailable), the batch is then split, and its halves are tried again.
    fn process_batch(&self, batch: &Batch) -> Result<Vec<JobOutcome>, ProcessError>;

    /// Called once a [drain](super::Scheduler::drain) has ended the calls.
    fn stop(&self) {}

    /// If this feeds an index that it can read, gives `visit` the Url of each record, and the BLAKE3 hash of its text.
    fn read_index(&self, _visit: &mut dyn FnMut(&str, [u8; 32]) -> Result<()>) -> Result<()> {
        Err(no_index())
    }
}

/// Fails the call unless its answer has one item for each job.
pub(crate) fn check_answer_length(items: usize, jobs: usize) -> Result<(), ProcessError> {
    if items != jobs {
        return Err(format!("the answer has {items} items for a batch of {jobs}").into());
    }
    Ok(())
}

pub(crate) fn no_index() -> Error {
    Error::Conflict("this node has no index-url for the queue, so give a list of what the index holds".into())
}

impl<F, E> BatchProcessor for F
where
    F: Fn(&[&[u8]]) -> Vec<Result<Vec<u8>, E>> + Send + Sync + 'static,
    E: Into<ProcessError>,
{
    fn process_batch(&self, batch: &Batch) -> Result<Vec<JobOutcome>, ProcessError> {
        let payloads: Vec<&[u8]> = batch.jobs().map(|(payload, _)| payload).collect();
        Ok(self(&payloads).into_iter().map(|outcome| outcome.map_err(Into::into)).collect())
    }
}

/// The jobs of one call. No two have the same key.
#[derive(Clone, Debug)]
pub struct Batch {
    jobs: Arc<[(Bytes, JobContext)]>,
    pub(crate) cancellation: CancellationToken,
    pub(crate) start_up: Arc<Mutex<StartUp>>,
}

/// The time that a processor takes to get ready, which counts against no timeout.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "processors"), allow(dead_code))]
pub(crate) enum StartUp {
    None,
    UnderWay,
    Ended(Instant),
}

impl Batch {
    /// A batch of these payloads, for testing a processor.
    pub fn new(jobs: impl IntoIterator<Item = (Bytes, JobContext)>) -> Self {
        Self {
            jobs: jobs.into_iter().collect(),
            cancellation: CancellationToken::new(),
            start_up: Arc::new(Mutex::new(StartUp::None)),
        }
    }

    /// Each job's payload and context.
    pub fn jobs(&self) -> impl ExactSizeIterator<Item = (&[u8], &JobContext)> {
        self.jobs.iter().map(|(payload, context)| (&payload[..], context))
    }

    /// The name of its jobs' queue.
    pub(crate) fn queue(&self) -> &str {
        self.jobs.first().map_or("", |(_, context)| context.queue())
    }

    /// Whether all of its jobs were cancelled, or it has timed out or run into a drain's deadline. The thread
    /// stays busy until the processor returns, so return soon.
    pub fn is_cancelled(&self) -> bool {
        self.cancellation.is_cancelled()
    }
}
