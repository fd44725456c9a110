//! The typed handle in front of the scheduler.

use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use bytes::Bytes;
#[cfg(feature = "files")]
use futures::FutureExt;
use futures::Stream;
use futures::future::try_join_all;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::actor::drain::Drain;
use super::actor::{GetStats, SchedulerActor};
use crate::jobs::backend::{Backend, MAX_PAGE, Page, Pending, Stats};
use crate::jobs::events::Events;
use crate::jobs::rules::Policy;
use crate::jobs::rules::arrival::{Placement, backlog_full, payload_too_large};
use crate::model::{Accepted, Filter, FindOperator, Id, Intent, Job, JobRecord, NewJob, QueueName, Status};
use crate::support::error::{Error, Result, excerpt};
use crate::support::runtime::{Runtime, blocking};
use crate::support::watchdog::Watchdog;

/// The bound on submissions that are on their way to the storage. More of them wait.
const SUBMITTING_BYTES: usize = 64 << 20;
const SUBMISSION_OVERHEAD: usize = 4096;
/// How long past its deadline a drain waits for the storage.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);

/// A cloneable handle to a scheduler, whose actors run on threads of their own. It works under
/// actix, tokio or any other executor, and no call but [`wait`](Self::wait) waits for processing.
///
/// A handle stands for one queue, which at first is `default`; [`in_queue`](Self::in_queue) gives one for
/// another. Calls that take a job's id find it in any queue.
///
/// End it with [`drain`](Self::drain). Dropping the last clone counts as a crash for the jobs that
/// are running.
#[derive(Clone)]
pub struct Scheduler {
    shared: Arc<RunningScheduler>,
    /// The index of this handle's queue.
    queue: usize,
}

struct RunningScheduler {
    runtime: Runtime,
    /// `default` is the first.
    queues: Vec<RunningQueue>,
    backend: Arc<dyn Backend>,
    events: Arc<Events>,
    permits: Arc<Semaphore>,
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    watchdog: Watchdog,
}

#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub(crate) struct RunningQueue {
    pub name: QueueName,
    pub actor: Addr<SchedulerActor>,
    pub policy: Policy,
    pub has_workers: bool,
    pub batch_processor: Option<Arc<dyn crate::jobs::batch::BatchProcessor>>,
    pub payload_bytes: usize,
    pub result_bytes: usize,
    /// It is held from the reading of a page until its change job is stored.
    pub delivery: tokio::sync::Mutex<()>,
}

/// A payload that holds its share of `SUBMITTING_BYTES` for as long as it is in memory.
struct CountedPayload {
    payload: Bytes,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for CountedPayload {
    fn as_ref(&self) -> &[u8] {
        &self.payload
    }
}

impl Scheduler {
    pub(crate) fn assemble(
        runtime: Runtime,
        queues: Vec<RunningQueue>,
        backend: Arc<dyn Backend>,
        events: Arc<Events>,
    ) -> Self {
        let permits = Arc::new(Semaphore::new(SUBMITTING_BYTES));
        let shared =
            RunningScheduler { runtime, queues, backend, events, permits, watchdog: Watchdog::default() };
        Self { shared: Arc::new(shared), queue: 0 }
    }

    /// A handle to the queue `name` of the same scheduler. The error for an unknown one lists the known.
    pub fn in_queue(&self, name: &str) -> Result<Self> {
        self.queues().find(|queue| queue.queue_name() == name).ok_or_else(|| {
            let known: Vec<&str> = self.shared.queues.iter().map(|queue| queue.name.as_str()).collect();
            Error::Invalid(format!(
                "there is no queue {}; the queues are {}",
                excerpt(name),
                known.join(", ")
            ))
        })
    }

    /// A handle to each of the scheduler's queues, `default` first.
    pub fn queues(&self) -> impl Iterator<Item = Self> + use<> {
        let shared = self.shared.clone();
        (0..shared.queues.len()).map(move |queue| Self { shared: shared.clone(), queue })
    }

    /// The name of this handle's queue.
    pub fn queue_name(&self) -> &str {
        self.own().name.as_str()
    }

    pub(crate) fn own(&self) -> &RunningQueue {
        &self.shared.queues[self.queue]
    }

    /// Returns the job's id once the job is on stable storage.
    pub async fn queue(&self, payload: impl Into<Bytes>) -> Result<Id> {
        Ok(self.submit(NewJob::new(payload)).await?.id)
    }

    /// As [`queue`](Self::queue), with options.
    pub async fn submit(&self, new: NewJob) -> Result<Accepted> {
        self.check(&new)?;
        self.submit_unchecked(new).await
    }

    /// Submits `jobs` in their order, with few fsyncs for all of them.
    ///
    /// None is stored if one is invalid, or if the backlog lacks room for all. After any other error some
    /// may be, so give them idempotency keys if you will send them again.
    pub async fn submit_all(&self, jobs: impl IntoIterator<Item = NewJob>) -> Result<Vec<Accepted>> {
        let jobs: Vec<NewJob> = jobs.into_iter().collect();
        jobs.iter().try_for_each(|new| self.check(new))?;
        let (count, limit) = (jobs.len() as u64, self.max_queued());
        if count > limit {
            return Err(Error::TooLarge(format!(
                "{count} jobs are over the limit of {limit} (max-queued-jobs)"
            )));
        }
        if count > self.room().await? {
            return Err(backlog_full(&self.own().name, limit));
        }
        let mut answers = Vec::with_capacity(jobs.len());
        for new in jobs {
            answers.push(self.send(NewJob { limited: false, ..new }).await?);
        }
        try_join_all(answers).await
    }

    fn check(&self, new: &NewJob) -> Result<()> {
        new.job.check()?;
        if new.payload.len() > self.own().payload_bytes {
            return Err(payload_too_large(self.own().payload_bytes));
        }
        Ok(())
    }

    /// The job's status, or `None` if it is unknown or has expired.
    pub async fn status(&self, id: Id) -> Result<Option<Status>> {
        self.backend().status(id).await
    }

    /// Waits for the job's final status. Dropping the future cancels nothing.
    pub async fn wait(&self, id: Id) -> Result<Option<Status>> {
        let unfinished = |status: &Status| matches!(status, Status::Queued | Status::Running);
        self.watch(id, || self.status(id), unfinished).await
    }

    /// Everything about the job but its payload and result.
    pub async fn job(&self, id: Id) -> Result<Option<Job>> {
        self.backend().job(id).await
    }

    /// The whole job.
    pub async fn record(&self, id: Id) -> Result<Option<JobRecord>> {
        self.backend().record(id).await
    }

    /// The newest job that was added with `key`.
    pub async fn latest(&self, key: &str) -> Result<Option<Job>> {
        self.backend().latest(self.own().name.digest_of(key)).await
    }

    /// Cancels the job, and returns it. One that has finished stays as it is. A running processor is
    /// told, and keeps its worker until it returns.
    pub async fn cancel(&self, id: Id) -> Result<Option<Job>> {
        self.backend().cancel(id).await
    }

    /// Makes a new job from a finished one's queue, payload, priority, timeout, labels and key. The two
    /// name each other, in [`retry_of`](Job::retry_of) and [`retried_as`](Job::retried_as).
    pub async fn retry(&self, id: Id) -> Result<Option<Id>> {
        Ok(self.repeat(id, Intent::Repeat(id)).await?.map(|accepted| accepted.id))
    }

    pub(crate) async fn repeat(&self, id: Id, intent: Intent) -> Result<Option<Accepted>> {
        let Some(JobRecord { job, payload, .. }) = self.record(id).await? else { return Ok(None) };
        if !job.status.is_finished() {
            return Err(Error::Conflict(format!("job {id} is still {}", job.status)));
        }
        if job.purged {
            return Err(Error::Conflict(format!("job {id} has lost its payload to a purge")));
        }
        let queue = self.in_queue(job.queue())?;
        let Job { priority, timeout_ms, labels, key, version, revision, fingerprint, generation, .. } = job;
        let job = Job {
            traceparent: job.traceparent,
            details: job.details,
            priority,
            timeout_ms,
            labels,
            key,
            version,
            revision,
            fingerprint,
            generation,
            ..Job::default()
        };
        let repeat = NewJob { job, intent, ..NewJob::new(payload) };
        Ok(Some(queue.submit_unchecked(repeat).await?))
    }

    /// Up to `limit` jobs that match `criteria`, newest first; at most 1000. Give a page's `next` as
    /// the `cursor` for the one after it.
    ///
    /// The keys are `status`, `priority`, `attempts`, `created_at`, `finished_at`, `key`, `error`,
    /// `error.contains`, `label.NAME` and `queue`. A criterion on `queue` takes the place of this handle's.
    /// `status =` and `label.NAME =` have indexes, and on sled `key =` has.
    pub async fn list(&self, criteria: &[FindOperator], cursor: Option<Id>, limit: usize) -> Result<Page> {
        self.backend().page(self.filter(criteria)?, cursor, limit.clamp(1, MAX_PAGE)).await
    }

    /// `criteria`, in this handle's queue unless they name another.
    pub(super) fn filter(&self, criteria: &[FindOperator]) -> Result<Filter<Job>> {
        let mut criteria = criteria.to_vec();
        for criterion in criteria.iter().filter(|criterion| criterion.key() == "queue") {
            if criterion.operator() == "=" {
                self.in_queue(criterion.value())?;
            }
        }
        if criteria.iter().all(|criterion| criterion.key() != "queue") {
            criteria.push(FindOperator::new("queue", "=", self.queue_name())?);
        }
        Filter::new(&criteria)
    }

    /// Counts of this queue's jobs and workers.
    pub async fn stats(&self) -> Result<Stats> {
        self.own().actor.send(GetStats).await?
    }

    /// Starts no more jobs of this queue until [`resume`](Self::resume). Those that are running finish.
    pub async fn pause(&self) -> Result<()> {
        self.backend().set_paused(self.own().name.clone(), true).await
    }

    /// Undoes [`pause`](Self::pause).
    pub async fn resume(&self) -> Result<()> {
        self.backend().set_paused(self.own().name.clone(), false).await
    }

    /// Every job of every queue, newest first, a few in memory at a time.
    pub fn export(&self) -> impl Stream<Item = Result<JobRecord>> + Send + use<> {
        self.shared.backend.clone().export()
    }

    /// Adds an exported job under its own id and in its own queue, unless that is in use, and says whether it did. One
    /// that was running is queued. Waiting jobs keep their order.
    pub async fn import(&self, mut record: JobRecord) -> Result<bool> {
        record.job.check()?;
        record.payload = self.admit(record.payload, record.result.as_ref().map_or(0, Bytes::len)).await?;
        self.backend().put(record, Placement::Add).await
    }

    /// In every queue, refuses new jobs, gives the running ones until `deadline` to finish, and closes the storage.
    ///
    /// Those that are left are told to stop and queued again, which counts against no limit. Returns
    /// how many they were. Every clone then answers [`Error::Stopping`].
    pub async fn drain(&self, deadline: Duration) -> Result<usize> {
        self.shared.permits.close();
        let patience = Drain::within(deadline).0 + DRAIN_PATIENCE;
        let drains = self.shared.queues.iter().map(|queue| queue.actor.send(Drain::within(deadline)));
        let drained = try_join_all(drains);
        let in_time = async move {
            let late =
                |_| Error::Storage("the storage did not answer in time, so some jobs will run again".into());
            tokio::time::timeout(patience, drained).await.map_err(late)??.into_iter().sum()
        };
        let handed_back = self.shared.runtime.detach(in_time).await;
        let processors = self.shared.queues.iter().filter_map(|queue| queue.batch_processor.clone());
        let stops = processors.map(|processor| {
            self.shared.runtime.detach(blocking(move || {
                processor.stop();
                Ok(())
            }))
        });
        futures::future::join_all(stops).await;
        self.shared.runtime.stop().await;
        self.backend().close().await;
        self.shared.events.wake_all();
        handed_back
    }

    /// As [`wait`](Self::wait), without reading the result.
    #[cfg(feature = "http")]
    pub(crate) async fn wait_for_job(&self, id: Id) -> Result<Option<Job>> {
        self.watch(id, || self.job(id), |job| !job.status.is_finished()).await
    }

    pub(crate) async fn submit_unchecked(&self, new: NewJob) -> Result<Accepted> {
        self.send(new).await?.await
    }

    /// Returns once the storage has the submission, in the order of the calls.
    async fn send(&self, mut new: NewJob) -> Result<Pending<Accepted>> {
        new.payload = self.admit(new.payload, 0).await?;
        new.job.id = Id::now_v7();
        new.job.queue = self.own().name.clone();
        Ok(self.backend().submit(new))
    }

    /// Waits for room for `payload` and `more` bytes. The payload then holds that room until the storage
    /// has taken it, even if the caller gives up.
    async fn admit(&self, payload: Bytes, more: usize) -> Result<Bytes> {
        let bytes = (payload.len() + more + SUBMISSION_OVERHEAD).min(SUBMITTING_BYTES);
        let permit = self.shared.permits.clone().acquire_many_owned(bytes as u32).await;
        Ok(Bytes::from_owner(CountedPayload { payload, _permit: permit.map_err(|_| Error::Stopping)? }))
    }

    /// How many more jobs the backlog takes.
    pub(crate) async fn room(&self) -> Result<u64> {
        Ok(self.max_queued().saturating_sub(self.backend().stats(self.own().name.clone()).await?.queued))
    }

    /// How many more jobs the first half of the backlog takes. The other half is kept for live work.
    #[cfg(feature = "files")]
    pub(crate) async fn spare_room(&self) -> Result<u64> {
        Ok(self.room().await?.saturating_sub(self.max_queued() / 2))
    }

    /// For each key, cancels and empties its jobs in every queue, of the generations below the one that it comes with.
    #[cfg(feature = "files")]
    pub(crate) async fn purge(&self, keys: Vec<(String, u64)>) -> Result<()> {
        self.backend().purge(keys).await
    }

    /// The queues whose processors may have been given pages. That is all of them, but for a `default` that only
    /// exists because it must: one beside named queues, with no workers here and no jobs.
    #[cfg(feature = "files")]
    pub(crate) async fn queues_in_use(&self) -> Result<Vec<Self>> {
        let default = &self.shared.queues[0];
        let is_unused = self.shared.queues.len() > 1
            && !default.has_workers
            && !self.backend().queues().await?.contains(&default.name);
        Ok(self.queues().skip(is_unused.into()).collect())
    }

    /// Asks the storage whether it takes jobs. The question goes on, under the watchdog, even if the
    /// caller gives up. A shared storage is not watched, since no restart of ours would mend it.
    #[cfg(feature = "http")]
    pub(crate) async fn health(&self) -> Result<()> {
        let step = if self.is_shared() { None } else { Some(self.shared.watchdog.watch("storing jobs")) };
        let backend = self.shared.backend.clone();
        let ask = async move {
            let _step = step;
            backend.health().await
        };
        self.shared.runtime.detach(ask).await
    }

    #[cfg(feature = "http")]
    pub(crate) fn watchdog(&self) -> &Watchdog {
        &self.shared.watchdog
    }

    #[cfg(any(feature = "http", feature = "kafka"))]
    pub(crate) fn is_shared(&self) -> bool {
        self.backend().is_shared()
    }

    /// A pause that needs no timer of the caller's.
    #[cfg(feature = "files")]
    pub(crate) async fn sleep(&self, duration: Duration) -> Result<()> {
        self.shared.runtime.detach(async move { tokio::time::sleep(duration).map(Ok).await }).await
    }

    #[cfg(feature = "http")]
    pub(crate) fn max_payload_bytes(&self) -> usize {
        self.own().payload_bytes
    }

    pub(crate) fn max_queued(&self) -> u64 {
        self.own().policy.max_queued
    }

    #[cfg(feature = "http")]
    pub(crate) fn rate(&self) -> Option<crate::jobs::Rate> {
        self.own().policy.rate
    }

    #[cfg(feature = "http")]
    pub(crate) fn max_result_bytes(&self) -> usize {
        self.own().result_bytes
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.shared.runtime
    }

    pub(crate) fn notices(&self) -> &Events {
        &self.shared.events
    }

    /// Reads the job `id` each time that it may have finished, until it has.
    async fn watch<T, F: Future<Output = Result<Option<T>>>>(
        &self,
        id: Id,
        read: impl Fn() -> F,
        unfinished: impl Fn(&T) -> bool,
    ) -> Result<Option<T>> {
        let mut watch = self.shared.events.watch(id);
        loop {
            match read().await? {
                Some(found) if unfinished(&found) => watch.changed().await,
                found => return Ok(found),
            }
        }
    }

    #[cfg(feature = "http")]
    pub(crate) fn shared_backend(&self) -> Arc<dyn Backend> {
        self.shared.backend.clone()
    }

    pub(crate) fn backend(&self) -> &(dyn Backend + 'static) {
        &*self.shared.backend
    }
}
