//! The settings of one queue.

use std::time::Duration;

use super::actors::worker::ProcessorWorker;
use super::clock::Clock;
use super::processor::{DEFAULT_MAX_RESULT_BYTES, Processor};
use super::rules::rate::Rate;
use super::rules::{Policy, Retention};
use crate::error::{Error, Result};
use crate::model::milliseconds;

/// The ids of all reserved jobs are one stored record, which must stay small.
const MAX_THREADS: usize = 1024;

/// Settings for one queue of a [`Scheduler`](super::Scheduler). None is taken from another queue.
///
/// ```
/// use docfold::jobs::{MemoryStorage, Queue, Scheduler};
///
/// # #[tokio::main] async fn main() -> docfold::Result<()> {
/// let echo = |payload: &[u8]| Ok::<_, String>(payload.to_vec());
/// let embed = Queue::new().processor(echo, 2).rate("20/s".parse()?);
/// let scheduler = Scheduler::builder().with_queue("embed", embed).start(MemoryStorage::new()).await?;
/// let id = scheduler.in_queue("embed")?.queue("some text").await?;
/// assert_eq!(scheduler.job(id).await?.unwrap().queue(), "embed");
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Queue {
    /// With how many clones of it run.
    pub(super) worker: Option<(ProcessorWorker, usize)>,
    pub(super) policy: Policy,
    retention: Duration,
    failed_retention: Option<Duration>,
    pub(super) default_timeout: Option<Duration>,
    pub(super) max_payload_bytes: usize,
    pub(super) max_result_bytes: usize,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            worker: None,
            policy: Policy::DEFAULT,
            retention: Duration::from_secs(7 * 86_400),
            failed_retention: None,
            default_timeout: None,
            max_payload_bytes: 16 << 20,
            max_result_bytes: DEFAULT_MAX_RESULT_BYTES,
        }
    }
}

impl Queue {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs jobs on `threads` threads, from 1 to 1024. Without this, the node only accepts and answers.
    pub fn processor(self, processor: impl Processor, threads: usize) -> Self {
        Self { worker: Some((ProcessorWorker::new(processor, Clock::default()), threads)), ..self }
    }

    /// Bounds the starts over all nodes, retries included. Give every node the same rate.
    pub fn rate(mut self, rate: Rate) -> Self {
        self.policy.rate = Some(rate);
        self
    }

    /// A job fails at this many [transient](super::ProcessError::transient) failures. The default is 8.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.policy.max_attempts = attempts;
        self
    }

    /// A job fails at this many crashes. The default is 3.
    pub fn max_crashes(mut self, crashes: u32) -> Self {
        self.policy.max_crashes = crashes;
        self
    }

    /// A job fails once the processor has been unavailable for it this often. The default of 1000
    /// outlasts an outage of 16 hours.
    pub fn max_unavailable(mut self, attempts: u32) -> Self {
        self.policy.max_unavailable = attempts;
        self
    }

    /// Submissions are refused while this many jobs are queued. The default is 10 million.
    pub fn max_queued(mut self, jobs: u64) -> Self {
        self.policy.max_queued = jobs;
        self
    }

    /// How long a finished job is kept. The default is 7 days.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention, ..self }
    }

    /// How long a failed job is kept. By default, as long as any other.
    pub fn failed_retention(self, retention: Duration) -> Self {
        Self { failed_retention: Some(retention), ..self }
    }

    /// The timeout of jobs that have none of their own. By default there is none.
    pub fn default_timeout(self, timeout: Duration) -> Self {
        Self { default_timeout: Some(Duration::from_millis(milliseconds(timeout))), ..self }
    }

    /// The largest payload. The default is 16 MiB.
    pub fn max_payload_bytes(self, max_payload_bytes: usize) -> Self {
        Self { max_payload_bytes, ..self }
    }

    /// The largest result; a larger one fails its job. The default is 16 MiB.
    pub fn max_result_bytes(self, max_result_bytes: usize) -> Self {
        Self { max_result_bytes, ..self }
    }

    pub(super) fn kept_for(&self) -> Retention {
        Retention { failed: self.failed_retention.unwrap_or(self.retention), others: self.retention }
    }

    pub(super) fn validate(&self) -> Result<()> {
        if self.worker.as_ref().is_some_and(|(_, threads)| !(1..=MAX_THREADS).contains(threads)) {
            return Err(Error::Invalid(format!("threads must be from 1 to {MAX_THREADS}")));
        }
        if [self.policy.max_attempts, self.policy.max_crashes, self.policy.max_unavailable].contains(&0) {
            return Err(Error::Invalid(
                "max-attempts, max-crashes and max-unavailable must be at least 1".into(),
            ));
        }
        Ok(())
    }
}
