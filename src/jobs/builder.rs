//! Settings of the job half, and its start.

use std::sync::Arc;
use std::time::Duration;

use actix::SyncArbiter;

use super::actors::scheduler::{SchedulerActor, Setup};
use super::actors::worker::ProcessorWorker;
use super::backend::Backend;
use super::backend::embedded::EmbeddedBackend;
use super::clock::Clock;
use super::events::Events;
use super::handle::{Scheduler, SchedulerLimits};
use super::processor::{DEFAULT_MAX_RESULT_BYTES, Processor};
use super::rules::{Policy, Retention};
use super::storage::{OwnBackend, Storage};
use crate::error::{Error, Result};
use crate::model::{JobRecord, milliseconds};
use crate::runtime::{Runtime, start_ordered};

/// The ids of all reserved jobs are one stored record, which must stay small.
const MAX_THREADS: usize = 1024;

/// Settings for a [`Scheduler`].
#[derive(Clone)]
#[must_use]
pub struct SchedulerBuilder {
    /// With how many clones of it run.
    worker: Option<(ProcessorWorker, usize)>,
    policy: Policy,
    retention: Duration,
    failed_retention: Option<Duration>,
    default_timeout: Option<Duration>,
    max_payload_bytes: usize,
    max_result_bytes: usize,
}

impl Default for SchedulerBuilder {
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

impl Scheduler {
    /// A scheduler with default settings that runs `processor` on at most `threads` threads.
    pub async fn new(
        processor: impl Processor,
        threads: usize,
        storage: impl Storage<JobRecord>,
    ) -> Result<Self> {
        Self::builder().processor(processor, threads).start(storage).await
    }

    /// The default settings.
    pub fn builder() -> SchedulerBuilder {
        SchedulerBuilder::default()
    }
}

impl SchedulerBuilder {
    /// Runs jobs on `threads` threads, from 1 to 1024. Without this, it only accepts and answers.
    pub fn processor(self, processor: impl Processor, threads: usize) -> Self {
        Self { worker: Some((ProcessorWorker::new(processor, Clock::default()), threads)), ..self }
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

    /// Recovers the jobs in `storage`, and starts working on them.
    pub async fn start(self, storage: impl Storage<JobRecord>) -> Result<Scheduler> {
        self.validate()?;
        match storage.backend() {
            Some(OwnBackend(backend)) => self.start_on(backend, true).await,
            // A user's storage has no way to remove a job.
            None => {
                self.start_on(Arc::new(EmbeddedBackend::in_front_of(Arc::new(storage)).await?), false).await
            }
        }
    }

    fn validate(&self) -> Result<()> {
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

    async fn start_on(self, backend: Arc<dyn Backend>, jobs_expire: bool) -> Result<Scheduler> {
        let events = Arc::new(Events::default());
        backend.attach(self.policy, events.clone()).await?;
        let limits = SchedulerLimits {
            payload_bytes: self.max_payload_bytes,
            result_bytes: self.max_result_bytes,
            queued: self.policy.max_queued,
        };
        let mut setup = Setup {
            backend: backend.clone(),
            events: events.clone(),
            workers: None,
            threads: 0,
            default_timeout: self.default_timeout,
            max_result_bytes: self.max_result_bytes,
            clock: Clock::default(),
        };
        let start_actors = async move |_: &mut _| {
            if let Some((worker, threads)) = self.worker {
                let thread = || std::thread::Builder::new().name("worker".into());
                let pool = SyncArbiter::start_with_thread_builder(threads, thread, move || worker.clone());
                setup.workers = Some(pool.recipient());
                setup.threads = threads;
            }
            if jobs_expire {
                let failed = self.failed_retention.unwrap_or(self.retention);
                actix::spawn(expire(setup.backend.clone(), Retention { failed, others: self.retention }));
            }
            Ok(start_ordered(SchedulerActor::with(setup)))
        };
        let (runtime, actor) = Runtime::start("scheduler", start_actors).await?;
        Ok(Scheduler::assemble(runtime, actor, backend, events, limits))
    }
}

async fn expire(backend: Arc<dyn Backend>, retention: Retention) {
    let interval = (retention.others.min(retention.failed) / 10)
        .clamp(Duration::from_millis(50), Duration::from_secs(10));
    loop {
        tokio::time::sleep(interval).await;
        while backend.expire(retention).await == Ok(true) {}
    }
}
