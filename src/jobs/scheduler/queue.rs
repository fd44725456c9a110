//! The settings of one queue.

use std::sync::Arc;
use std::time::Duration;

use super::worker::ProcessorWorker;
use crate::jobs::batch::BatchProcessor;
use crate::jobs::clock::Clock;
use crate::jobs::processor::{DEFAULT_MAX_RESULT_BYTES, Processor};
use crate::jobs::rules::rate::Rate;
use crate::jobs::rules::{Policy, Retention};
use crate::model::milliseconds;
use crate::support::error::{Error, Result};

/// The ids of all reserved jobs are one stored record, which must stay small.
const MAX_THREADS: usize = 1024;
const MAX_BATCHED_JOBS: usize = 65_536;
const LONGEST_BATCH_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub(crate) enum Worker {
    OfJobs(ProcessorWorker),
    OfBatches(Arc<dyn BatchProcessor>),
}

#[derive(Clone, Copy)]
pub(crate) struct BatchLimits {
    pub jobs: usize,
    pub bytes: usize,
    pub wait: Duration,
}

/// Settings for one queue of a [`Scheduler`](crate::jobs::Scheduler). None is taken from another queue.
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
    pub(crate) worker: Option<(Worker, usize)>,
    pub(crate) batch: BatchLimits,
    pub(crate) policy: Policy,
    retention: Duration,
    failed_retention: Option<Duration>,
    pub(crate) default_timeout: Option<Duration>,
    pub(crate) max_payload_bytes: usize,
    pub(crate) max_result_bytes: usize,
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            worker: None,
            batch: BatchLimits { jobs: 64, bytes: 8 << 20, wait: Duration::ZERO },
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
        Self {
            worker: Some((Worker::OfJobs(ProcessorWorker::new(processor, Clock::default())), threads)),
            ..self
        }
    }

    /// As [`processor`](Self::processor), where each call takes a batch of jobs, and one thread.
    pub fn batch_processor(self, processor: impl BatchProcessor, threads: usize) -> Self {
        Self { worker: Some((Worker::OfBatches(Arc::new(processor)), threads)), ..self }
    }

    /// The most jobs in a batch. The default is 64. All threads together may have up to 65,536.
    pub fn batch_size(mut self, jobs: usize) -> Self {
        self.batch.jobs = jobs;
        self
    }

    /// The most bytes of payloads in a batch, unless it has only one job. The default is 8 MiB.
    pub fn batch_bytes(mut self, bytes: usize) -> Self {
        self.batch.bytes = bytes;
        self
    }

    /// How long a job may wait for its batch to fill, up to an hour. By default a batch takes what is waiting.
    pub fn batch_wait(mut self, wait: Duration) -> Self {
        self.batch.wait = wait;
        self
    }

    /// Bounds the starts over all nodes, retries included. Give every node the same rate.
    pub fn rate(mut self, rate: Rate) -> Self {
        self.policy.rate = Some(rate);
        self
    }

    /// A job fails at this many [transient](crate::jobs::ProcessError::transient) failures.
    ///
    /// By default it fails at 8, but a failure counts only if other jobs have succeeded meanwhile, so that no
    /// outage can use them up.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.policy.max_attempts = Some(attempts);
        self
    }

    /// A job fails at this many crashes. The default is 3.
    pub fn max_crashes(mut self, crashes: u32) -> Self {
        self.policy.max_crashes = crashes;
        self
    }

    /// A job fails once the processor has been unavailable for it this often. The default of 1500
    /// outlasts an outage of a day.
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

    pub(crate) fn kept_for(&self) -> Retention {
        Retention { failed: self.failed_retention.unwrap_or(self.retention), others: self.retention }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.worker.as_ref().is_some_and(|(_, threads)| !(1..=MAX_THREADS).contains(threads)) {
            return Err(Error::Invalid(format!("threads must be from 1 to {MAX_THREADS}")));
        }
        if let Some((Worker::OfBatches(_), threads)) = self.worker {
            self.batch.validate(threads)?;
        }
        if [self.policy.max_attempts.unwrap_or(1), self.policy.max_crashes, self.policy.max_unavailable]
            .contains(&0)
        {
            return Err(Error::Invalid(
                "max-attempts, max-crashes and max-unavailable must be at least 1".into(),
            ));
        }
        Ok(())
    }
}

impl BatchLimits {
    fn validate(self, threads: usize) -> Result<()> {
        let problem = if self.jobs == 0 || self.bytes == 0 {
            "batch-size and batch-bytes must be at least 1".into()
        } else if self.jobs.saturating_mul(threads) > MAX_BATCHED_JOBS {
            format!("batch-size times threads may be at most {MAX_BATCHED_JOBS}")
        } else if self.wait > LONGEST_BATCH_WAIT {
            "batch-wait may be at most an hour".into()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }
}
