//! Settings of the job half, and its start.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::SyncArbiter;

use super::actor::{SchedulerActor, Setup};
use super::batch_worker::BatchWorker;
use super::expiry;
use super::handle::{RunningQueue, Scheduler};
use super::queue::{Queue, Worker};
use crate::jobs::backend::Backend;
use crate::jobs::clock::Clock;
use crate::jobs::embedded::EmbeddedBackend;
use crate::jobs::events::Events;
use crate::jobs::processor::Processor;
use crate::jobs::rules::Policies;
use crate::jobs::rules::rate::Rate;
use crate::jobs::storage::{JobBackend, Storage, StorageRole};
use crate::model::{JobRecord, QueueName};
use crate::support::error::{Error, Result};
use crate::support::runtime::{Runtime, start_ordered};

const MAX_QUEUES: usize = 64;

/// Settings for a [`Scheduler`]. The limits of the queue `default` are set with `with_queue("default", queue)`.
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

    /// Recovers the jobs in `storage`, and starts working on them.
    pub async fn start(self, storage: impl Storage<JobRecord>) -> Result<Scheduler> {
        let queues = self.into_queues()?;
        match storage.role() {
            StorageRole::Backend(JobBackend(backend)) => start_on(backend, queues, true).await,
            StorageRole::Plain => {
                let backend = EmbeddedBackend::in_front_of(Arc::new(storage)).await?;
                start_on(Arc::new(backend), queues, false).await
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
            actix::spawn(expiry::run(own_backend.clone(), retentions));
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
        batch_workers: None,
        threads: queue.worker.as_ref().map_or(0, |(_, threads)| *threads),
        has_rate: queue.policy.rate.is_some(),
        default_timeout: queue.default_timeout,
        counts_every_fault: queue.policy.max_attempts.is_some(),
        max_result_bytes: queue.max_result_bytes,
        clock: Clock::default(),
    };
    let thread = || std::thread::Builder::new().name("worker".into());
    let mut batch_processor = None;
    match queue.worker {
        Some((Worker::OfJobs(worker), threads)) => {
            let pool = SyncArbiter::start_with_thread_builder(threads, thread, move || worker.clone());
            setup.workers = Some(pool.recipient());
        }
        Some((Worker::OfBatches(processor), threads)) => {
            batch_processor = Some(processor.clone());
            let pool = SyncArbiter::start_with_thread_builder(threads, thread, move || {
                BatchWorker(processor.clone())
            });
            setup.batch_workers = Some((pool.recipient(), queue.batch));
        }
        None => {}
    }
    RunningQueue {
        name,
        has_workers: setup.threads > 0,
        batch_processor,
        actor: start_ordered(SchedulerActor::with(setup)),
        policy: queue.policy,
        payload_bytes: queue.max_payload_bytes,
        result_bytes: queue.max_result_bytes,
        delivery: Default::default(),
    }
}
