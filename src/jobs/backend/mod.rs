//! What a scheduler needs of its storage: one interface, with two implementations.
//!
//! `embedded` is for one node, on sled or in front of a user's [`Storage`](super::Storage). `postgres` is
//! for many. Both leave every decision to `rules`, and only make its outcome atomic and durable.

mod bulk;
pub(crate) mod event_log;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;

pub(crate) use self::bulk::MAX_PAGE;
use self::event_log::{EventPage, Reader};
use crate::jobs::activity::Activity;
use crate::jobs::events::Events;
use crate::jobs::rules::arrival::Placement;
use crate::jobs::rules::claim::Demand;
use crate::jobs::rules::{Policies, Retention, Verdict};
use crate::model::{
    Accepted, Digest, Filter, Id, Job, JobRecord, KeyState, NewJob, PageCounts, QueueName, Status,
};
use crate::support::error::{Error, Result};

/// Jobs, newest first.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Page {
    /// The jobs.
    pub jobs: Vec<Job>,
    /// The cursor for the next page, if there may be one.
    pub next: Option<Id>,
}

/// A queue's counts. Those of jobs cover every node that shares its storage.
#[cfg_attr(not(feature = "http"), allow(dead_code))]
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Jobs that are waiting, delayed ones included.
    pub queued: u64,
    /// Jobs with a worker.
    pub running: u64,
    /// Retained jobs that succeeded.
    pub succeeded: u64,
    /// Retained jobs that failed.
    pub failed: u64,
    /// Those of the failed jobs that nobody has retried.
    pub unretried: u64,
    /// Retained jobs that were cancelled.
    pub cancelled: u64,
    /// The age of the oldest queued job.
    pub oldest_queued: Option<Duration>,
    /// Whether starting jobs is paused.
    pub paused: bool,
    /// This node's workers.
    pub threads: usize,
    /// This node's workers that are inside the processor.
    pub busy: usize,
    /// The attempts that this node has finished since it started.
    pub processed: u64,
    /// While this node is backing off, why its processor is unavailable.
    pub unavailable: Option<String>,
    /// The pages that are not in step with this queue.
    pub pages: PageCounts,
    /// The jobs with this node's workers, once all of those have been busy for two minutes and no job has ended.
    pub stuck: Vec<Id>,
    pub(crate) activity: Activity,
}

impl Stats {
    pub(crate) fn of(
        [queued, running, succeeded, failed, cancelled]: [u64; 5],
        retried_failures: u64,
    ) -> Self {
        let unretried = failed.saturating_sub(retried_failures);
        Self { queued, running, succeeded, failed, unretried, cancelled, ..Self::default() }
    }
}

/// The right to start a reserved job. The scheduler may use it, or either side may revoke it;
/// whoever comes first wins.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ticket(Arc<AtomicU64>);

impl Ticket {
    const UNUSED: u64 = 0;
    const REVOKED: u64 = 1;

    /// Whether the job may start. The ticket then holds `now`, in milliseconds since 1970.
    pub fn start(&self, now: u64) -> bool {
        self.decide(now.max(Self::REVOKED + 1))
    }

    /// Whoever wins this must see to it that the job is handed back.
    pub fn revoke(&self) -> bool {
        self.decide(Self::REVOKED)
    }

    #[cfg(feature = "postgres")]
    pub fn is_unused(&self) -> bool {
        self.0.load(SeqCst) == Self::UNUSED
    }

    pub fn is_revoked(&self) -> bool {
        self.0.load(SeqCst) == Self::REVOKED
    }

    pub fn started_at(&self) -> Option<u64> {
        Some(self.0.load(SeqCst)).filter(|time| *time > Self::REVOKED)
    }

    fn decide(&self, value: u64) -> bool {
        self.0.compare_exchange(Self::UNUSED, value, SeqCst, SeqCst).is_ok()
    }
}

/// A job that is reserved for this scheduler, on stable storage.
#[derive(Debug)]
pub(crate) struct ClaimedJob {
    /// As it was before this attempt.
    pub job: Job,
    pub payload: Bytes,
    /// Its age at the claim, on the storage's clock.
    pub age: Duration,
    /// How long before the claim its last attempt began, if it has had one.
    pub since_last_start: Option<Duration>,
    pub ticket: Ticket,
}

impl ClaimedJob {
    pub fn new(job: Job, payload: Bytes, ticket: Ticket, now: u64) -> Self {
        let age = Duration::from_millis(now.saturating_sub(job.created_at));
        let since_last_start = job.started_at.map(|time| Duration::from_millis(now.saturating_sub(time)));
        Self { job, payload, age, since_last_start, ticket }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Claims {
    /// In the order in which to start them.
    pub jobs: Vec<ClaimedJob>,
    /// When to claim again: a held-back job comes due, or the rate allows another start.
    pub next_due: Option<Duration>,
}

impl Claims {
    pub fn ask_again_within(&mut self, wait: Option<Duration>) {
        self.next_due = self.next_due.into_iter().chain(wait).min();
    }
}

/// Which of a queue's pages with a next try to list.
#[derive(Clone)]
pub(crate) struct TrySearch {
    pub queue: QueueName,
    /// The time and the key of the last one of the step before.
    pub after: Option<(u64, Digest)>,
    pub only_due: bool,
    pub limit: usize,
}

/// An operation that is under way, in the order of the calls, whether or not this is awaited.
pub(crate) type Pending<T> = BoxFuture<'static, Result<T>>;

/// No answer reveals anything that is not yet on stable storage.
#[cfg_attr(not(feature = "cli"), allow(dead_code))]
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Makes this the backend of one scheduler, and recovers what an earlier one left running.
    async fn attach(&self, policies: Policies, events: Arc<Events>) -> Result<()>;

    fn submit(&self, new: NewJob) -> Pending<Accepted>;

    fn claim(&self, queue: QueueName, demand: Demand) -> Pending<Claims>;

    /// Ends a claim. It fails only if the backend has failed for good.
    fn settle(&self, id: Id, verdict: Verdict) -> Pending<()>;

    /// Cancels a job. A claim on it, and so on its key, lasts until it is settled.
    fn cancel(&self, id: Id) -> Pending<Option<Job>>;

    /// For each key, purges its jobs in every queue that are of a generation below the one that it comes with.
    async fn purge(&self, keys: Vec<(String, u64)>) -> Result<()>;

    /// Fails a job that this scheduler has claimed, with `error`. The claim lasts until it is settled.
    fn time_out(&self, id: Id, error: String);

    async fn job(&self, id: Id) -> Result<Option<Job>>;

    async fn status(&self, id: Id) -> Result<Option<Status>>;

    async fn record(&self, id: Id) -> Result<Option<JobRecord>>;

    async fn latest(&self, key: Digest) -> Result<Option<Job>>;

    /// Looks at a bounded number of jobs, so a page may be short or empty before the end.
    async fn list(&self, filter: Arc<Filter<Job>>, before: Option<Id>, limit: usize) -> Result<Page>;

    async fn stats(&self, queue: QueueName) -> Result<Stats>;

    /// The queues that have jobs.
    async fn queues(&self) -> Result<Vec<QueueName>>;

    async fn set_paused(&self, queue: QueueName, paused: bool) -> Result<()>;

    /// Makes this node's retentions known, and returns those to go by: the longest that any node has.
    async fn agree_on_retention(
        &self,
        own: Vec<(QueueName, Retention)>,
    ) -> Result<Vec<(QueueName, Retention)>> {
        Ok(own)
    }

    /// Removes some of the jobs that are past their retention, and says if there are more.
    async fn expire(&self, queue: QueueName, retention: Retention) -> Result<bool>;

    /// Up to `limit` of the events after `cursor`, or from the oldest one on.
    async fn events(&self, cursor: Option<u64>, limit: usize) -> Result<EventPage>;

    /// As `expire`, for events.
    async fn expire_events(&self, retention: Duration) -> Result<bool>;

    /// Stores that `reader` has come to `cursor`, if that is given, and returns where it is to go on.
    /// It is `None` while another node has the reader's turn.
    async fn advance_reader(&self, reader: Reader, cursor: Option<u64>) -> Result<Option<u64>>;

    /// The names of the readers that have not been seen for `time`.
    async fn readers_unseen_for(&self, time: Duration) -> Result<Vec<String>>;

    /// Forgets a reader, so that what it has not read may expire, and says whether there was one.
    async fn forget_reader(&self, name: String) -> Result<bool>;

    /// Removes those of `ids` that have finished and are with no worker, and says how many they were.
    async fn delete(&self, ids: Vec<Id>) -> Result<u64>;

    /// Stores a whole job, and says whether it did.
    fn put(&self, record: JobRecord, placement: Placement) -> Pending<bool>;

    /// The state of each of `keys`, in their order.
    async fn keys(&self, keys: Vec<Digest>) -> Result<Vec<Option<KeyState>>>;

    /// Some of the pages that are to get another job, soonest first.
    async fn next_tries(&self, search: TrySearch) -> Result<Vec<KeyState>>;

    /// The numbers that the followers of changes have stored under names with `prefix`.
    async fn cursors(&self, prefix: String) -> Result<BTreeMap<String, u64>>;

    /// Stores all of `cursors` at once. Unless it is to `replace` them, those that exist stay.
    async fn set_cursors(&self, cursors: Vec<(String, u64)>, replace: bool) -> Result<()>;

    /// Raises the cursor `name`, which ends every earlier [`Fence`](crate::model::Fence) of that name.
    async fn begin_term(&self, _name: String) -> Result<u64> {
        Ok(0)
    }

    /// Whether cursors outlast the process.
    fn keeps_cursors(&self) -> bool;

    /// Whether a submission would be refused for a reason other than the backlog.
    async fn health(&self) -> Result<()>;

    /// Whether other nodes may be using the same jobs.
    fn is_shared(&self) -> bool;

    async fn close(&self);
}

pub(crate) fn attached_twice() -> Error {
    Error::Invalid("this storage has had a scheduler already; open it again".into())
}
