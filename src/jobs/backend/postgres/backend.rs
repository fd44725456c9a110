//! One node's end of the shared backend.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::TryFutureExt;
use tokio::sync::{mpsc, oneshot};

use super::connection::Database;
use super::intake::{self, Arrival};
use super::node::Node;
use super::work::{self, Authority, Change, Request};
use super::{migrations, notices, queries, upkeep};
use crate::error::Result;
use crate::jobs::backend::{Backend, Claims, Demand, Page, Pending, Stats};
use crate::jobs::events::Events;
use crate::jobs::rules::{Policy, Verdict};
use crate::model::{Accepted, Filter, Id, Job, JobRecord, NewJob};
use crate::runtime::Runtime;

pub(super) struct PostgresBackend {
    runtime: Runtime,
    database: Database,
    probe: Database,
    node: Arc<Node>,
    /// Bounded by the scheduler's permits.
    intake: mpsc::UnboundedSender<intake::Request>,
    /// Bounded by the threads, the callers who wait, and one step of reaping a tick.
    work: mpsc::UnboundedSender<Request>,
}

impl PostgresBackend {
    pub async fn start(database: Database, lease: Duration) -> Result<Self> {
        let node = Arc::new(Node::new(lease));
        let ((intake, arrivals), (work, requests)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (shared, tasks) = (node.clone(), database.clone());
        let (runtime, ()) = Runtime::start("job-database", async move |_| {
            tasks.connector.refuse_transaction_pooling().await?;
            migrations::migrate(&tasks).await?;
            actix::spawn(intake::run(tasks.dedicated()?, shared.clone(), arrivals));
            actix::spawn(work::run(tasks.dedicated()?, shared, requests));
            Ok(())
        })
        .await?;
        Ok(Self { runtime, probe: database.dedicated()?, database, node, intake, work })
    }

    /// Runs `work` on our own runtime, and to its end, so that no connection is left in mid-transaction.
    async fn read<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let database = self.database.clone();
        self.runtime.detach_with(async move || work(database).await).await
    }

    fn arrive(&self, arrival: Arrival) -> Pending<Accepted> {
        let (reply, answer) = oneshot::channel();
        let _ = self.intake.send((arrival, reply));
        Box::pin(async { answer.await? })
    }

    fn change(&self, id: Id, verdict: Verdict, authority: Option<Authority>) -> Pending<Option<Job>> {
        let Some(authority) = authority else { return Box::pin(async { Ok(None) }) };
        let (reply, answer) = oneshot::channel();
        let _ = self.work.send(Request::Change(Change { id, authority, verdict, reply }));
        Box::pin(async { answer.await? })
    }
}

#[async_trait]
impl Backend for PostgresBackend {
    async fn attach(&self, policy: Policy, events: Arc<Events>) -> Result<()> {
        self.node.attach(policy, events.clone())?;
        let (node, work) = (self.node.clone(), self.work.clone());
        self.read(async move |database| {
            actix::spawn(upkeep::run(database.dedicated()?, node, events.clone(), work));
            actix::spawn(notices::listen(database, events));
            Ok(())
        })
        .await
    }

    fn submit(&self, new: NewJob) -> Pending<Accepted> {
        self.arrive(Arrival::Submit(new))
    }

    /// No spare job is claimed, because another node could be running it.
    fn claim(&self, demand: Demand) -> Pending<Claims> {
        if demand.now == 0 {
            return Box::pin(async { Ok(Claims::default()) });
        }
        let (reply, answer) = oneshot::channel();
        let _ = self.work.send(Request::Claim(demand, reply));
        Box::pin(async { answer.await? })
    }

    fn settle(&self, id: Id, verdict: Verdict) -> Pending<()> {
        let authority = self
            .node
            .held
            .lock()
            .get(&id)
            .map(|held| Authority::Settler(held.lease, held.ticket.started_at().is_some()));
        Box::pin(self.change(id, verdict, authority).map_ok(drop))
    }

    /// A timeout is the verdict of the node that runs the job, so it is fenced as a result is.
    fn end(&self, id: Id, verdict: Verdict) -> Pending<Option<Job>> {
        let authority = match verdict {
            Verdict::Cancelled => Some(Authority::User),
            _ => self.node.held.lock().get(&id).map(|held| Authority::Holder(held.lease)),
        };
        self.change(id, verdict, authority)
    }

    async fn job(&self, id: Id, wanted: bool) -> Result<Option<(Job, Option<Bytes>)>> {
        self.read(async move |database| {
            database.with(async |connection| queries::job(connection, id, wanted).await).await
        })
        .await
    }

    async fn record(&self, id: Id) -> Result<Option<JobRecord>> {
        self.read(async move |database| {
            database.with(async |connection| queries::record(connection, id).await).await
        })
        .await
    }

    async fn latest(&self, key: String) -> Result<Option<Job>> {
        self.read(async move |database| {
            database.with(async |connection| queries::latest(connection, &key).await).await
        })
        .await
    }

    async fn list(&self, filter: Arc<Filter<Job>>, before: Option<Id>, limit: usize) -> Result<Page> {
        self.read(async move |database| {
            database
                .transaction(async |connection| queries::list(connection, &filter, before, limit).await)
                .await
        })
        .await
    }

    async fn stats(&self) -> Result<Stats> {
        self.read(async |database| database.with(queries::stats).await).await
    }

    async fn set_paused(&self, paused: bool) -> Result<()> {
        self.read(async move |database| {
            database.with(async |connection| queries::set_paused(connection, paused).await).await
        })
        .await
    }

    async fn expire(&self, retention: Duration) -> Result<bool> {
        self.read(async move |database| {
            database.with(async |connection| queries::expire(connection, retention).await).await
        })
        .await
    }

    fn put(&self, record: JobRecord, replace: bool) -> Pending<bool> {
        Box::pin(self.arrive(Arrival::Put(record, replace)).map_ok(|accepted| accepted.added))
    }

    async fn health(&self) -> Result<()> {
        let probe = self.probe.clone();
        self.read(async move |_| probe.with(async |connection| connection.verify_writable().await).await)
            .await
    }

    fn is_shared(&self) -> bool {
        true
    }

    async fn close(&self) {
        self.runtime.stop().await;
    }
}
