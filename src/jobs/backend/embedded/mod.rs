//! The backend of a single node: on sled, or in memory in front of a plain [`Storage`].

pub(crate) mod node_jobs;
mod queries;
mod sled_jobs;
pub(crate) mod write_through;

use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use async_trait::async_trait;
use bytes::Bytes;
pub use sled_jobs::{SledJobs, SledJobsBuilder};
use tokio::sync::oneshot;

use self::node_jobs::NodeJobs;
use crate::error::{Error, Result};
use crate::jobs::actors::storage::{Attach, Operation, StorageActor, Wait};
use crate::jobs::backend::{Backend, Claims, Demand, Page, Pending, Stats};
use crate::jobs::events::Events;
use crate::jobs::rules::{Policy, Verdict};
use crate::jobs::storage::Storage;
use crate::model::{Accepted, Filter, Id, Job, JobRecord, NewJob};
use crate::runtime::{Runtime, start_ordered};
use crate::storage::JobStore;

pub(crate) struct EmbeddedBackend {
    runtime: Runtime,
    actor: Addr<StorageActor>,
}

impl EmbeddedBackend {
    pub(crate) async fn start(open: impl FnOnce() -> Result<StorageActor> + Send + 'static) -> Result<Self> {
        let (runtime, actor) = Runtime::start("job-storage", async |_| open().map(start_ordered)).await?;
        Ok(Self { runtime, actor })
    }

    /// Loads every job of `storage`, and writes each change through to it.
    pub async fn mirroring(storage: Arc<dyn Storage<JobRecord>>) -> Result<Self> {
        let mut records = Vec::new();
        for id in storage.find_ids(&[]).await? {
            records.extend(
                storage.get(id).await?.map(|record| JobRecord { job: Job { id, ..record.job }, ..record }),
            );
        }
        Self::start(|| {
            Ok(StorageActor::new(NodeJobs::loaded(JobStore::in_memory()?, records)?, Some(storage)))
        })
        .await
    }

    fn run<T: Send + 'static>(
        &self,
        wait: Wait,
        work: impl FnOnce(&mut NodeJobs) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        send(&self.actor, wait, work)
    }

    /// As `run`, for work that is safe to repeat, and whose answer shows jobs.
    fn read<T: Send + 'static>(
        &self,
        wait: Wait,
        work: impl FnOnce(&mut NodeJobs) -> Result<T> + Clone + Send + 'static,
    ) -> Pending<T> {
        let (actor, mut answer) = (self.actor.clone(), self.run(wait, work.clone()));
        Box::pin(async move {
            loop {
                match answer.await {
                    Err(Error::RolledBack) => answer = send(&actor, wait, work.clone()),
                    result => return result,
                }
            }
        })
    }
}

fn send<T: Send + 'static>(
    actor: &Addr<StorageActor>,
    wait: Wait,
    work: impl FnOnce(&mut NodeJobs) -> Result<T> + Send + 'static,
) -> Pending<T> {
    let (reply, answer) = oneshot::channel();
    actor.do_send(Operation::new(wait, work, reply));
    Box::pin(async { answer.await? })
}

#[async_trait]
impl Backend for EmbeddedBackend {
    async fn attach(&self, policy: Policy, events: Arc<Events>) -> Result<()> {
        self.actor.send(Attach(events)).await??;
        self.run(Wait::Once, move |book| book.recover(policy)).await
    }

    fn submit(&self, new: NewJob) -> Pending<Accepted> {
        self.run(Wait::Once, |book| book.submit(new))
    }

    fn claim(&self, demand: Demand) -> Pending<Claims> {
        self.run(Wait::IfChanged, move |book| book.claim(demand))
    }

    fn settle(&self, id: Id, verdict: Verdict) -> Pending<()> {
        self.run(Wait::IfChanged, move |book| book.settle(id, &verdict))
    }

    fn end(&self, id: Id, verdict: Verdict) -> Pending<Option<Job>> {
        self.read(Wait::Reading, move |book| book.end(id, &verdict))
    }

    async fn job(&self, id: Id, wanted: bool) -> Result<Option<(Job, Option<Bytes>)>> {
        self.read(Wait::For(id), move |book| book.job_and_result(id, wanted)).await
    }

    async fn record(&self, id: Id) -> Result<Option<JobRecord>> {
        self.read(Wait::For(id), move |book| book.record(id)).await
    }

    async fn latest(&self, key: String) -> Result<Option<Job>> {
        self.read(Wait::Reading, move |book| book.latest(&key)).await
    }

    async fn list(&self, filter: Arc<Filter<Job>>, before: Option<Id>, limit: usize) -> Result<Page> {
        self.read(Wait::Reading, move |book| book.list(&filter, before, limit)).await
    }

    async fn stats(&self) -> Result<Stats> {
        self.read(Wait::Reading, |book| book.stats()).await
    }

    async fn set_paused(&self, paused: bool) -> Result<()> {
        self.run(Wait::Once, move |book| book.set_paused(paused)).await
    }

    async fn expire(&self, retention: Duration) -> Result<bool> {
        self.run(Wait::IfChanged, move |book| book.expire(retention)).await
    }

    fn put(&self, record: JobRecord, replace: bool) -> Pending<bool> {
        self.run(Wait::Once, move |book| book.put(record, replace))
    }

    async fn health(&self) -> Result<()> {
        self.run(Wait::Once, |book| book.store.check_space()).await
    }

    fn is_shared(&self) -> bool {
        false
    }

    async fn close(&self) {
        self.runtime.stop().await;
    }
}
