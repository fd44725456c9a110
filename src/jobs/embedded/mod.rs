//! The backend of a single node: on sled, or in memory in front of a user's [`Storage`].
//!
//! Each call is one message to the node's `StorageActor`.

pub(crate) mod actor;
pub(crate) mod answers;
mod claims;
mod ends;
pub(crate) mod messages;
pub(crate) mod node_jobs;
mod purge;
mod queries;
mod receipts;
mod removal;
mod reservations;
mod sled_jobs;
pub(crate) mod write_through;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::{Addr, Handler, Message};
use async_trait::async_trait;
pub use sled_jobs::{SledJobs, SledJobsBuilder};
use tokio::sync::oneshot;

use self::actor::StorageActor;
use self::messages::{
    AdvanceReader, Attach, Cancel, CheckSpace, Claim, CountJobs, Delete, Expire, ExpireEvents, ForgetReader,
    GetCursors, GetJob, GetKeys, GetLatest, GetRecord, GetStatus, ListEvents, ListJobs, ListNextTries,
    ListQueues, ListUnseenReaders, Purge, Put, SetCursors, SetPaused, Settle, Submit, TimeOut, Unskippable,
};
use self::node_jobs::NodeJobs;
use super::backend::event_log::{EventPage, Reader};
use super::backend::{Backend, Claims, Page, Pending, Stats};
use crate::jobs::backend::TrySearch;
use crate::jobs::events::Events;
use crate::jobs::rules::arrival::Placement;
use crate::jobs::rules::claim::Demand;
use crate::jobs::rules::{Policies, Retention, Verdict};
use crate::jobs::storage::Storage;
use crate::model::{Accepted, Digest, Filter, Id, Job, JobRecord, KeyState, NewJob, QueueName, Status};
use crate::support::error::{Error, Result};
use crate::support::runtime::{Runtime, start_ordered};

pub(crate) struct EmbeddedBackend {
    actor: Addr<StorageActor>,
    /// The actor's own thread, unless it runs in a user's system.
    runtime: Option<Runtime>,
    /// Whether the jobs are in sled, and not in memory.
    is_on_disk: bool,
}

impl EmbeddedBackend {
    pub fn of(actor: Addr<StorageActor>) -> Self {
        Self { actor, runtime: None, is_on_disk: false }
    }

    /// Runs `open`, and then its actor, on a new thread.
    async fn start(open: impl FnOnce() -> Result<StorageActor> + Send + 'static) -> Result<Self> {
        let (runtime, actor) = Runtime::start("job-storage", async |_| open().map(start_ordered)).await?;
        Ok(Self { actor, runtime: Some(runtime), is_on_disk: true })
    }

    /// Loads every job of `storage`, and writes each change through to it.
    pub async fn in_front_of(storage: Arc<dyn Storage<JobRecord>>) -> Result<Self> {
        let mut records = Vec::new();
        for id in storage.find_ids(&[]).await? {
            if let Some(mut record) = storage.get(id).await? {
                record.job.id = id;
                records.push(record);
            }
        }
        let backend =
            Self::start(|| Ok(StorageActor::new(NodeJobs::loaded(records)?, Some(storage)))).await?;
        Ok(Self { is_on_disk: false, ..backend })
    }
}

/// Sends `message` at once. The future only waits for the answer.
fn send<M, T>(actor: &Addr<StorageActor>, message: M) -> Pending<T>
where
    M: Message<Result = Result<T>> + Send + 'static,
    T: Send + 'static,
    StorageActor: Handler<Unskippable<M>> + actix::Actor<Context = actix::Context<StorageActor>>,
{
    let (reply, answer) = oneshot::channel();
    actor.do_send(Unskippable(message, reply));
    Box::pin(async { answer.await? })
}

/// As `send`, for a message whose answer shows jobs. It asks again if what it would show was never stored.
fn ask<M, T>(actor: &Addr<StorageActor>, message: M) -> Pending<T>
where
    M: Message<Result = Result<T>> + Clone + Send + 'static,
    T: Send + 'static,
    StorageActor: Handler<Unskippable<M>> + actix::Actor<Context = actix::Context<StorageActor>>,
{
    let mut answer = send(actor, message.clone());
    let actor = actor.clone();
    Box::pin(async move {
        loop {
            match answer.await {
                Err(Error::RolledBack) => answer = send(&actor, message.clone()),
                result => return result,
            }
        }
    })
}

#[async_trait]
impl Backend for EmbeddedBackend {
    async fn attach(&self, policies: Policies, events: Arc<Events>) -> Result<()> {
        send(&self.actor, Attach { policies, events }).await
    }

    fn submit(&self, new: NewJob) -> Pending<Accepted> {
        send(&self.actor, Submit { new, prepared: true })
    }

    fn claim(&self, queue: QueueName, demand: Demand) -> Pending<Claims> {
        send(&self.actor, Claim(queue, demand))
    }

    fn settle(&self, id: Id, verdict: Verdict) -> Pending<()> {
        send(&self.actor, Settle(id, verdict))
    }

    fn cancel(&self, id: Id) -> Pending<Option<Job>> {
        ask(&self.actor, Cancel(id))
    }

    async fn purge(&self, keys: Vec<(String, u64)>) -> Result<()> {
        let purges = keys.into_iter().map(|(key, generation)| send(&self.actor, Purge { key, generation }));
        futures::future::try_join_all(purges).await.map(drop)
    }

    fn time_out(&self, id: Id, error: String) {
        self.actor.do_send(TimeOut(id, error));
    }

    async fn job(&self, id: Id) -> Result<Option<Job>> {
        ask(&self.actor, GetJob(id)).await
    }

    async fn status(&self, id: Id) -> Result<Option<Status>> {
        ask(&self.actor, GetStatus(id)).await
    }

    async fn record(&self, id: Id) -> Result<Option<JobRecord>> {
        ask(&self.actor, GetRecord(id)).await
    }

    async fn latest(&self, key: Digest) -> Result<Option<Job>> {
        ask(&self.actor, GetLatest(key)).await
    }

    async fn list(&self, filter: Arc<Filter<Job>>, before: Option<Id>, limit: usize) -> Result<Page> {
        ask(&self.actor, ListJobs { filter, before, limit }).await
    }

    async fn stats(&self, queue: QueueName) -> Result<Stats> {
        ask(&self.actor, CountJobs(queue)).await
    }

    async fn queues(&self) -> Result<Vec<QueueName>> {
        ask(&self.actor, ListQueues).await
    }

    async fn set_paused(&self, queue: QueueName, paused: bool) -> Result<()> {
        send(&self.actor, SetPaused(queue, paused)).await
    }

    async fn expire(&self, queue: QueueName, retention: Retention) -> Result<bool> {
        send(&self.actor, Expire(queue, retention)).await
    }

    async fn events(&self, cursor: Option<u64>, limit: usize) -> Result<EventPage> {
        ask(&self.actor, ListEvents { cursor, limit }).await
    }

    async fn expire_events(&self, retention: Duration) -> Result<bool> {
        send(&self.actor, ExpireEvents(retention)).await
    }

    async fn advance_reader(&self, reader: Reader, cursor: Option<u64>) -> Result<Option<u64>> {
        send(&self.actor, AdvanceReader { name: reader.name, cursor }).await.map(Some)
    }

    async fn readers_unseen_for(&self, time: Duration) -> Result<Vec<String>> {
        send(&self.actor, ListUnseenReaders(time)).await
    }

    async fn forget_reader(&self, name: String) -> Result<bool> {
        send(&self.actor, ForgetReader(name)).await
    }

    async fn delete(&self, ids: Vec<Id>) -> Result<u64> {
        send(&self.actor, Delete(ids)).await
    }

    fn put(&self, record: JobRecord, placement: Placement) -> Pending<bool> {
        send(&self.actor, Put { record, placement })
    }

    async fn keys(&self, keys: Vec<Digest>) -> Result<Vec<Option<KeyState>>> {
        ask(&self.actor, GetKeys(keys)).await
    }

    async fn next_tries(&self, search: TrySearch) -> Result<Vec<KeyState>> {
        ask(&self.actor, ListNextTries(search)).await
    }

    async fn cursors(&self, prefix: String) -> Result<BTreeMap<String, u64>> {
        send(&self.actor, GetCursors(prefix)).await
    }

    async fn set_cursors(&self, cursors: Vec<(String, u64)>, replace: bool) -> Result<()> {
        send(&self.actor, SetCursors { cursors, replace }).await
    }

    fn keeps_cursors(&self) -> bool {
        self.is_on_disk
    }

    async fn health(&self) -> Result<()> {
        send(&self.actor, CheckSpace).await
    }

    fn is_shared(&self) -> bool {
        false
    }

    async fn close(&self) {
        if let Some(runtime) = &self.runtime {
            runtime.stop().await;
        }
    }
}
