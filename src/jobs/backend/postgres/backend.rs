//! One node's end of the shared backend.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryFutureExt;
use tokio::sync::{mpsc, oneshot};

use super::connection::{Connection, Database};
use super::intake::{self, ArrivingJob, IntakeRequest};
use super::node::Node;
use super::ruling::{Authority, Ruling};
use super::work::{self, WorkRequest};
use super::{ends, migrations, notices, purge, queries, upkeep};
use crate::error::Result;
use crate::jobs::backend::event_log::{EventPage, Reader};
use crate::jobs::backend::{Backend, Claims, Demand, Page, Pending, Stats};
use crate::jobs::events::Events;
use crate::jobs::rules::{Policies, Retention, Verdict};
use crate::model::{Accepted, Digest, Filter, Id, Job, JobRecord, NewJob, QueueName, Status};
use crate::runtime::Runtime;

pub(super) struct PostgresBackend {
    runtime: Runtime,
    database: Database,
    probe: Database,
    node: Arc<Node>,
    /// Bounded by the scheduler's permits.
    intake: mpsc::UnboundedSender<IntakeRequest>,
}

impl PostgresBackend {
    pub async fn start(database: Database, lease: Duration) -> Result<Self> {
        let (intake, arrivals) = mpsc::unbounded_channel();
        let (work, requests) = mpsc::unbounded_channel();
        let node = Arc::new(Node::new(lease, work));
        let (runtime, (database, node)) = Runtime::start("job-database", async move |_| {
            database.connector.refuse_transaction_pooling().await?;
            migrations::migrate(&database).await?;
            actix::spawn(intake::run(database.dedicated()?, node.clone(), arrivals));
            actix::spawn(work::run(database.dedicated()?, node.clone(), requests));
            Ok((database, node))
        })
        .await?;
        Ok(Self { runtime, probe: database.dedicated()?, database, node, intake })
    }

    /// Runs `work` on our own runtime, and to its end, so that no connection is left in mid-transaction.
    async fn detached<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Database) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let database = self.database.clone();
        self.runtime.detach_with(async move || work(database).await).await
    }

    async fn query<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.detached(async move |database| database.with(work).await).await
    }

    fn arrive(&self, arrival: ArrivingJob) -> Pending<Accepted> {
        let (reply, answer) = oneshot::channel();
        let _ = self.intake.send((arrival, reply));
        Box::pin(async { answer.await? })
    }

    fn rule(&self, id: Id, verdict: Verdict, authority: Authority) -> Pending<Option<Job>> {
        let (reply, answer) = oneshot::channel();
        self.node.request(WorkRequest::Rule(Ruling { id, authority, verdict, reply: Some(reply) }));
        Box::pin(async { answer.await? })
    }

    /// The lease under which this node holds a job, and whether the job has started.
    fn lease_of(&self, id: Id) -> Option<(Id, bool)> {
        self.node.held.lock().get(&id).map(|held| (held.lease, held.ticket.started_at().is_some()))
    }
}

#[async_trait]
impl Backend for PostgresBackend {
    async fn attach(&self, policies: Policies, events: Arc<Events>) -> Result<()> {
        let names: Vec<String> = policies.0.keys().map(ToString::to_string).collect();
        self.node.attach(policies, events.clone())?;
        let node = self.node.clone();
        self.detached(async move |database| {
            database.with(async |connection| queries::register(connection, &names).await).await?;
            actix::spawn(upkeep::run(database.dedicated()?, node.clone(), events.clone()));
            actix::spawn(upkeep::return_spares(node.clone()));
            actix::spawn(notices::listen(database, node, events));
            Ok(())
        })
        .await
    }

    fn submit(&self, new: NewJob) -> Pending<Accepted> {
        self.arrive(ArrivingJob::Submit(new))
    }

    fn claim(&self, queue: QueueName, demand: Demand) -> Pending<Claims> {
        let (reply, answer) = oneshot::channel();
        self.node.request(WorkRequest::Claim(queue, demand, reply));
        Box::pin(async { answer.await? })
    }

    fn settle(&self, id: Id, verdict: Verdict) -> Pending<()> {
        let Some((lease, started)) = self.lease_of(id) else { return Box::pin(async { Ok(()) }) };
        Box::pin(self.rule(id, verdict, Authority::Settler { lease, started }).map_ok(drop))
    }

    fn cancel(&self, id: Id) -> Pending<Option<Job>> {
        self.rule(id, Verdict::Cancelled, Authority::User)
    }

    async fn purge(&self, keys: Vec<(String, u64)>) -> Result<()> {
        self.detached(async move |database| {
            database.transaction(async |connection| purge::purge(connection, keys).await).await
        })
        .await
    }

    /// A timeout is the verdict of the node that runs the job, so it is fenced as a result is.
    fn time_out(&self, id: Id, error: String) {
        if let Some((lease, _)) = self.lease_of(id) {
            let ruling = Ruling {
                id,
                authority: Authority::Holder(lease),
                verdict: Verdict::Failed(error),
                reply: None,
            };
            self.node.request(WorkRequest::Rule(ruling));
        }
    }

    async fn job(&self, id: Id) -> Result<Option<Job>> {
        let found = self.query(async move |connection| queries::job(connection, id, false).await).await?;
        Ok(found.map(|(job, _)| job))
    }

    async fn status(&self, id: Id) -> Result<Option<Status>> {
        let found = self.query(async move |connection| queries::job(connection, id, true).await).await?;
        Ok(found.map(|(job, result)| Status::of(job, result)))
    }

    async fn record(&self, id: Id) -> Result<Option<JobRecord>> {
        self.query(async move |connection| queries::record(connection, id).await).await
    }

    async fn latest(&self, key: Digest) -> Result<Option<Job>> {
        self.query(async move |connection| queries::latest(connection, key).await).await
    }

    async fn list(&self, filter: Arc<Filter<Job>>, before: Option<Id>, limit: usize) -> Result<Page> {
        self.detached(async move |database| {
            database
                .transaction(async |connection| queries::list(connection, &filter, before, limit).await)
                .await
        })
        .await
    }

    async fn stats(&self, queue: QueueName) -> Result<Stats> {
        self.query(async move |connection| queries::stats(connection, &queue).await).await
    }

    async fn queues(&self) -> Result<Vec<QueueName>> {
        self.query(queries::queues).await
    }

    async fn set_paused(&self, queue: QueueName, paused: bool) -> Result<()> {
        let told =
            self.query(async move |connection| queries::set_paused(connection, &queue, paused).await).await?;
        told.make_way(&self.node);
        Ok(())
    }

    async fn expire(&self, queue: QueueName, retention: Retention) -> Result<bool> {
        self.query(async move |connection| queries::expire(connection, &queue, retention).await).await
    }

    async fn events(&self, cursor: Option<u64>, limit: usize) -> Result<EventPage> {
        self.query(async move |connection| ends::events(connection, cursor, limit).await).await
    }

    async fn expire_events(&self, retention: Duration) -> Result<bool> {
        self.query(async move |connection| ends::expire(connection, retention).await).await
    }

    async fn advance_reader(&self, reader: Reader, cursor: Option<u64>) -> Result<Option<u64>> {
        let lease = self.node.lease;
        self.query(async move |connection| ends::advance_reader(connection, &reader, cursor, lease).await)
            .await
    }

    async fn delete(&self, ids: Vec<Id>) -> Result<u64> {
        self.query(async move |connection| queries::delete(connection, &ids).await).await
    }

    fn put(&self, record: JobRecord, replace: bool) -> Pending<bool> {
        Box::pin(self.arrive(ArrivingJob::Put(record, replace)).map_ok(|accepted| accepted.added))
    }

    async fn health(&self) -> Result<()> {
        let probe = self.probe.clone();
        self.detached(async move |_| probe.with(async |connection| connection.verify_writable().await).await)
            .await
    }

    fn is_shared(&self) -> bool {
        true
    }

    async fn close(&self) {
        self.runtime.stop().await;
    }
}
