//! The messages of the [`StorageActor`](crate::jobs::actors::StorageActor).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::{Message, Recipient};
use tokio::sync::oneshot;

use crate::jobs::backend::event_log::EventPage;
use crate::jobs::backend::{Claims, Page, Stats, TrySearch};
use crate::jobs::events::{Events, Finished};
use crate::jobs::rules::arrival::Placement;
use crate::jobs::rules::claim::Demand;
use crate::jobs::rules::{Policies, Retention, Verdict};
use crate::model::{Accepted, Digest, Filter, Id, Job, JobRecord, KeyState, NewJob, QueueName, Status};
use crate::support::error::Result;

/// Adds a job. The answer comes once the job is on stable storage.
#[derive(Debug, Message)]
#[rtype(result = "Result<Accepted>")]
pub struct Submit {
    pub(crate) new: NewJob,
    /// Whether a handle has checked the job, and given it its id.
    pub(crate) prepared: bool,
}

impl Submit {
    /// Submits `job`.
    pub fn new(job: NewJob) -> Self {
        Self { new: job, prepared: false }
    }
}

/// Asks for everything about a job but its payload and result.
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<Option<Job>>")]
pub struct GetJob(pub(crate) Id);

impl GetJob {
    /// Asks for the job `id`.
    pub fn new(id: Id) -> Self {
        Self(id)
    }
}

/// Asks for a job's status, with its result or error.
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<Option<Status>>")]
pub struct GetStatus(pub(crate) Id);

impl GetStatus {
    /// Asks for that of the job `id`.
    pub fn new(id: Id) -> Self {
        Self(id)
    }
}

/// Cancels a job, and answers with it. One that has finished stays as it is.
#[derive(Clone, Debug, Message)]
#[rtype(result = "Result<Option<Job>>")]
pub struct Cancel(pub(crate) Id);

impl Cancel {
    /// Cancels the job `id`.
    pub fn new(id: Id) -> Self {
        Self(id)
    }
}

/// Has each job that finishes from now on told to a recipient, as [`Finished`].
#[derive(Debug, Message)]
#[rtype(result = "()")]
pub struct SubscribeToFinished(pub(crate) Recipient<Finished>);

impl SubscribeToFinished {
    /// The subscription ends when `subscriber` stops.
    pub fn new(subscriber: Recipient<Finished>) -> Self {
        Self(subscriber)
    }
}

/// Makes this the storage of one scheduler, and recovers what an earlier one left running.
#[derive(Message)]
#[rtype(result = "Result<()>")]
pub(crate) struct Attach {
    pub policies: Policies,
    pub events: Arc<Events>,
}

/// Reserves jobs for the scheduler.
#[derive(Message)]
#[rtype(result = "Result<Claims>")]
pub(crate) struct Claim(pub QueueName, pub Demand);

/// Ends a reservation, with how its attempt ended.
#[derive(Message)]
#[rtype(result = "Result<()>")]
pub(crate) struct Settle(pub Id, pub Verdict);

/// Fails a job whose attempt is still running, with this error.
#[derive(Clone, Message)]
#[rtype(result = "Result<Option<Job>>")]
pub(crate) struct TimeOut(pub Id, pub String);

/// Purges the jobs of `key` that are of a generation below `generation`.
#[derive(Message)]
#[rtype(result = "Result<()>")]
pub(crate) struct Purge {
    pub key: String,
    pub generation: u64,
}

/// Stores a whole job, and answers whether it did.
#[derive(Message)]
#[rtype(result = "Result<bool>")]
pub(crate) struct Put {
    pub record: JobRecord,
    pub placement: Placement,
}

#[derive(Clone, Message)]
#[rtype(result = "Result<Option<JobRecord>>")]
pub(crate) struct GetRecord(pub Id);

/// Asks for the newest job of a key.
#[derive(Clone, Message)]
#[rtype(result = "Result<Option<Job>>")]
pub(crate) struct GetLatest(pub Digest);

#[derive(Clone, Message)]
#[rtype(result = "Result<Page>")]
pub(crate) struct ListJobs {
    pub filter: Arc<Filter<Job>>,
    pub before: Option<Id>,
    pub limit: usize,
}

#[derive(Clone, Message)]
#[rtype(result = "Result<Stats>")]
pub(crate) struct CountJobs(pub QueueName);

/// Asks for the queues that have jobs.
#[derive(Clone, Message)]
#[rtype(result = "Result<Vec<QueueName>>")]
pub(crate) struct ListQueues;

#[derive(Clone, Message)]
#[rtype(result = "Result<EventPage>")]
pub(crate) struct ListEvents {
    pub cursor: Option<u64>,
    pub limit: usize,
}

/// Stores how far a reader of the events has come, and answers where it is to go on.
#[derive(Message)]
#[rtype(result = "Result<u64>")]
pub(crate) struct AdvanceReader {
    pub name: String,
    pub cursor: Option<u64>,
}

/// Asks for the readers of the events that have not been seen for this long.
#[derive(Message)]
#[rtype(result = "Result<Vec<String>>")]
pub(crate) struct ListUnseenReaders(pub Duration);

/// Forgets the reader of this name, and answers whether there was one.
#[derive(Message)]
#[rtype(result = "Result<bool>")]
pub(crate) struct ForgetReader(pub String);

#[derive(Message)]
#[rtype(result = "Result<()>")]
pub(crate) struct SetPaused(pub QueueName, pub bool);

/// Removes some of the jobs that are past their retention, and answers whether there are more.
#[derive(Message)]
#[rtype(result = "Result<bool>")]
pub(crate) struct Expire(pub QueueName, pub Retention);

/// As `Expire`, for events.
#[derive(Message)]
#[rtype(result = "Result<bool>")]
pub(crate) struct ExpireEvents(pub Duration);

/// Removes those of these jobs that have finished, and answers how many they were.
#[derive(Message)]
#[rtype(result = "Result<u64>")]
pub(crate) struct Delete(pub Vec<Id>);

/// Asks whether new jobs can be stored.
#[derive(Message)]
#[rtype(result = "Result<()>")]
pub(crate) struct CheckSpace;

/// Any of the above, with where its answer goes.
///
/// actix skips a message whose sender no longer waits. This one is always handled, so that a client
/// that disconnects cannot cancel a write.
pub(crate) struct Unskippable<M: Message>(pub M, pub oneshot::Sender<M::Result>);

impl<M: Message> Message for Unskippable<M> {
    type Result = ();
}

#[derive(Clone, Message)]
#[rtype(result = "Result<Vec<Option<KeyState>>>")]
pub(crate) struct GetKeys(pub Vec<Digest>);

#[derive(Clone, Message)]
#[rtype(result = "Result<Vec<KeyState>>")]
pub(crate) struct ListNextTries(pub TrySearch);

/// It holds the prefix of their names.
#[derive(Message)]
#[rtype(result = "Result<BTreeMap<String, u64>>")]
pub(crate) struct GetCursors(pub String);

#[derive(Message)]
#[rtype(result = "Result<()>")]
pub(crate) struct SetCursors {
    pub cursors: Vec<(String, u64)>,
    pub replace: bool,
}
