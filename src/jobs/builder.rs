//! Settings of the job half, and its start.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use actix::SyncArbiter;

use super::actors::scheduler::{SchedulerActor, Setup};
use super::backend::Backend;
use super::backend::embedded::EmbeddedBackend;
use super::clock::Clock;
use super::events::Events;
use super::handle::{RunningQueue, Scheduler};
use super::processor::Processor;
use super::queue::Queue;
use super::rules::rate::Rate;
use super::rules::{Policies, Retention};
use super::storage::{OwnBackend, Storage};
use crate::error::{Error, Result};
use crate::model::{JobRecord, QueueName};
use crate::runtime::{Runtime, start_ordered};

const MAX_QUEUES: usize = 64;

/// Settings for a [`Scheduler`]. All but [`with_queue`](Self::with_queue) describe the queue `default`.
#[derive(Clone, Default)]
#[must_use]
pub struct SchedulerBuilder {
    default: Queue,
    named: Vec<(String, Queue)>,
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
    /// Adds one of at most 64 queues, or replaces the one of that name. A name has up to 64 letters, digits
    /// and `_-.`. [`Scheduler::in_queue`] gives a handle to it.
    pub fn with_queue(mut self, name: impl Into<String>, queue: Queue) -> Self {
        match name.into() {
            name if name == QueueName::default().as_str() => self.default = queue,
            name => self.named.push((name, queue)),
        }
        self
    }

    /// Runs jobs on `threads` threads, from 1 to 1024. Without this, it only accepts and answers.
    pub fn processor(self, processor: impl Processor, threads: usize) -> Self {
        Self { default: self.default.processor(processor, threads), ..self }
    }

    /// Bounds the starts over all nodes, retries included. Give every node the same rate.
    pub fn rate(self, rate: Rate) -> Self {
        Self { default: self.default.rate(rate), ..self }
    }

    /// A job fails at this many [transient](super::ProcessError::transient) failures. The default is 8.
    pub fn max_attempts(self, attempts: u32) -> Self {
        Self { default: self.default.max_attempts(attempts), ..self }
    }

    /// A job fails at this many crashes. The default is 3.
    pub fn max_crashes(self, crashes: u32) -> Self {
        Self { default: self.default.max_crashes(crashes), ..self }
    }

    /// A job fails once the processor has been unavailable for it this often. The default is 1000.
    pub fn max_unavailable(self, attempts: u32) -> Self {
        Self { default: self.default.max_unavailable(attempts), ..self }
    }

    /// Submissions are refused while this many jobs are queued. The default is 10 million.
    pub fn max_queued(self, jobs: u64) -> Self {
        Self { default: self.default.max_queued(jobs), ..self }
    }

    /// How long a finished job is kept. The default is 7 days.
    pub fn retention(self, retention: Duration) -> Self {
        Self { default: self.default.retention(retention), ..self }
    }

    /// How long a failed job is kept. By default, as long as any other.
    pub fn failed_retention(self, retention: Duration) -> Self {
        Self { default: self.default.failed_retention(retention), ..self }
    }

    /// The timeout of jobs that have none of their own. By default there is none.
    pub fn default_timeout(self, timeout: Duration) -> Self {
        Self { default: self.default.default_timeout(timeout), ..self }
    }

    /// The largest payload. The default is 16 MiB.
    pub fn max_payload_bytes(self, max_payload_bytes: usize) -> Self {
        Self { default: self.default.max_payload_bytes(max_payload_bytes), ..self }
    }

    /// The largest result; a larger one fails its job. The default is 16 MiB.
    pub fn max_result_bytes(self, max_result_bytes: usize) -> Self {
        Self { default: self.default.max_result_bytes(max_result_bytes), ..self }
    }

    /// Recovers the jobs in `storage`, and starts working on them.
    pub async fn start(self, storage: impl Storage<JobRecord>) -> Result<Scheduler> {
        let queues = self.into_queues()?;
        match storage.backend() {
            Some(OwnBackend(backend)) => start_on(backend, queues, true).await,
            // A user's storage has no way to remove a job.
            None => {
                start_on(Arc::new(EmbeddedBackend::in_front_of(Arc::new(storage)).await?), queues, false)
                    .await
            }
        }
    }

    fn into_queues(self) -> Result<BTreeMap<QueueName, Queue>> {
        self.default.validate()?;
        let mut queues = BTreeMap::from([(QueueName::default(), self.default)]);
        for (name, queue) in self.named {
            let name: QueueName = name.parse()?;
            queue.validate().map_err(|error| Error::Invalid(format!("the queue {name}: {error}")))?;
            queues.insert(name, queue);
        }
        if queues.len() > MAX_QUEUES {
            return Err(Error::Invalid(format!("there may be at most {MAX_QUEUES} queues")));
        }
        Ok(queues)
    }
}

async fn start_on(
    backend: Arc<dyn Backend>,
    queues: BTreeMap<QueueName, Queue>,
    jobs_expire: bool,
) -> Result<Scheduler> {
    let events = Arc::new(Events::default());
    let policies = queues.iter().map(|(name, queue)| (name.clone(), queue.policy)).collect();
    backend.attach(Policies(policies), events.clone()).await?;
    for queue in backend.queues().await?.iter().filter(|name| !queues.contains_key(name)) {
        tracing::warn!(%queue, "there are jobs of a queue that this node has no settings for; it neither runs nor expires them");
    }
    let (own_backend, own_events) = (backend.clone(), events.clone());
    let start_actors = async move |_: &mut _| {
        if jobs_expire {
            let retentions = queues.iter().map(|(name, queue)| (name.clone(), queue.kept_for())).collect();
            actix::spawn(expire(own_backend.clone(), retentions));
        }
        Ok(queues
            .into_iter()
            .map(|(name, queue)| start_queue(name, queue, &own_backend, &own_events))
            .collect())
    };
    let (runtime, queues) = Runtime::start("scheduler", start_actors).await?;
    Ok(Scheduler::assemble(runtime, queues, backend, events))
}

/// Each queue has a scheduler actor and a pool of workers to itself.
fn start_queue(
    name: QueueName,
    queue: Queue,
    backend: &Arc<dyn Backend>,
    events: &Arc<Events>,
) -> RunningQueue {
    let mut setup = Setup {
        queue: name.clone(),
        backend: backend.clone(),
        events: events.clone(),
        workers: None,
        threads: 0,
        default_timeout: queue.default_timeout,
        max_result_bytes: queue.max_result_bytes,
        clock: Clock::default(),
    };
    if let Some((worker, threads)) = queue.worker {
        let thread = || std::thread::Builder::new().name("worker".into());
        let pool = SyncArbiter::start_with_thread_builder(threads, thread, move || worker.clone());
        setup.workers = Some(pool.recipient());
        setup.threads = threads;
    }
    RunningQueue {
        name,
        actor: start_ordered(SchedulerActor::with(setup)),
        policy: queue.policy,
        payload_bytes: queue.max_payload_bytes,
        result_bytes: queue.max_result_bytes,
        stale_changes: AtomicU64::new(0),
    }
}

/// The events of all queues are one log, so they are kept for the longest of the queues' retentions.
async fn expire(backend: Arc<dyn Backend>, retentions: Vec<(QueueName, Retention)>) {
    let shortest = retentions.iter().map(|(_, kept)| kept.others.min(kept.failed)).min().unwrap_or_default();
    let longest = retentions.iter().map(|(_, kept)| kept.others).max().unwrap_or_default();
    let interval = (shortest / 10).clamp(Duration::from_millis(50), Duration::from_secs(10));
    loop {
        tokio::time::sleep(interval).await;
        let mut has_more = true;
        while has_more {
            has_more = backend.expire_events(longest).await == Ok(true);
            for (queue, retention) in &retentions {
                has_more |= backend.expire(queue.clone(), *retention).await == Ok(true);
            }
        }
    }
}
