//! One node's end of the shared backend.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::TryFutureExt;
use tokio::sync::{Mutex, mpsc, oneshot};

use super::connect::connection::{Connection, Database, Parameters};
use super::sql::keys::{self, Keys};
use super::sql::rows::{self, signed};
use super::sql::{events, migrations, search};
use super::work::intake::{ArrivingJob, IntakeRequest};
use super::work::node::{Node, WorkRequest};
use super::work::notices::{ABOVE_ALL, BELOW_ALL, Notices};
use super::work::retentions::Retentions;
use super::work::ruling::{Authority, Ruling};
use super::work::{intake, notices, purge, task, upkeep};
use crate::jobs::backend::event_log::{EventPage, Reader, UNREAD_WINDOW};
use crate::jobs::backend::{Backend, Claims, Page, Pending, Stats, TrySearch};
use crate::jobs::events::Events;
use crate::jobs::rules::arrival::Placement;
use crate::jobs::rules::claim::Demand;
use crate::jobs::rules::{Policies, Retention, Verdict};
use crate::model::{
    Accepted, Digest, Filter, Id, Job, JobRecord, JobState, KeyState, NewJob, PageCounts, QueueName, Status,
};
use crate::support::error::Result;
use crate::support::runtime::Runtime;

/// How many jobs one statement expires.
const EXPIRY_STEP: i64 = 1000;

pub(super) struct PostgresBackend {
    runtime: Runtime,
    database: Database,
    probe: Database,
    node: Arc<Node>,
    retentions: Arc<Mutex<Retentions>>,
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
            actix::spawn(task::run(database.dedicated()?, node.clone(), requests));
            Ok((database, node))
        })
        .await?;
        let retentions = Arc::new(Mutex::new(Retentions::new()));
        Ok(Self { runtime, probe: database.dedicated()?, database, node, retentions, intake })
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

    async fn transaction<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.detached(async move |database| database.transaction(work).await).await
    }

    /// A job, with only those of its bodies that are asked for.
    async fn read(&self, id: Id, payload: bool, result: bool) -> Result<Option<JobRecord>> {
        let found =
            self.query(async move |connection| connection.query("read_job", &[&id, &payload, &result]).await);
        let Some(row) = found.await?.pop() else { return Ok(None) };
        let (payload, result) = (row.bytes("payload")?.unwrap_or_default(), row.bytes("result")?);
        Ok(Some(JobRecord { job: rows::job(&row)?, payload, result }))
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
            database.with(async |connection| connection.execute("register_queues", &[&names]).await).await?;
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
        self.transaction(async move |connection| purge::purge(connection, keys).await).await
    }

    /// A timeout is the verdict of the node that runs the job, so it is fenced as a result is.
    fn time_out(&self, id: Id, error: String) {
        if let Some((lease, _)) = self.lease_of(id) {
            self.node.rule(id, Authority::Holder(lease), Verdict::Failed(error));
        }
    }

    async fn job(&self, id: Id) -> Result<Option<Job>> {
        Ok(self.read(id, false, false).await?.map(|record| record.job))
    }

    async fn status(&self, id: Id) -> Result<Option<Status>> {
        Ok(self.read(id, false, true).await?.map(|record| Status::of(record.job, record.result)))
    }

    async fn record(&self, id: Id) -> Result<Option<JobRecord>> {
        self.read(id, true, true).await
    }

    async fn latest(&self, key: Digest) -> Result<Option<Job>> {
        let found = self.query(async move |connection| connection.query("latest_job", &[&&key.0[..]]).await);
        found.await?.first().map(rows::job).transpose()
    }

    async fn list(&self, filter: Arc<Filter<Job>>, before: Option<Id>, limit: usize) -> Result<Page> {
        self.transaction(async move |connection| search::list(connection, &filter, before, limit).await).await
    }

    async fn stats(&self, queue: QueueName) -> Result<Stats> {
        let statuses =
            [&JobState::ALL.map(JobState::as_str)[..], &["retried", "queued pages", "failed pages"]].concat();
        let row = self
            .query(async move |connection| connection.one("queue_stats", &[&queue.as_str(), &statuses]).await)
            .await?;
        let counts: Vec<i64> = row.get("counts")?;
        let count = |index: usize| counts[index].cast_unsigned();
        let (now, retried) = (row.number("now")?, JobState::ALL.len());
        let age = |since: u64| Duration::from_millis(now.saturating_sub(since));
        let pages = PageCounts {
            pending: count(retried + 1),
            failed: count(retried + 2),
            oldest_pending: row.optional_number("pending_since")?.map(age),
            oldest_failed: row.optional_number("failed_since")?.map(age),
            counted_at: now,
        };
        Ok(Stats {
            pages,
            paused: row.get("paused")?,
            oldest_queued: row.optional_number("oldest_queued")?.map(Duration::from_millis),
            ..Stats::of(std::array::from_fn(count), count(retried))
        })
    }

    async fn queues(&self) -> Result<Vec<QueueName>> {
        self.query(rows::queues_with_jobs).await
    }

    async fn set_paused(&self, queue: QueueName, paused: bool) -> Result<()> {
        let node = self.node.clone();
        self.query(async move |connection| {
            connection.execute("set_paused", &[&queue.as_str(), &paused]).await?;
            let mut notices = Notices::default();
            notices.available(&queue, if paused { ABOVE_ALL } else { BELOW_ALL });
            notices.send(connection).await.map(|()| notices.make_way(&node))
        })
        .await
    }

    async fn agree_on_retention(
        &self,
        own: Vec<(QueueName, Retention)>,
    ) -> Result<Vec<(QueueName, Retention)>> {
        let retentions = self.retentions.clone();
        self.query(async move |connection| retentions.lock().await.agree(connection, own).await).await
    }

    async fn expire(&self, queue: QueueName, retention: Retention) -> Result<bool> {
        self.query(async move |connection| {
            // A job whose end a reader has yet to read is kept.
            let unread = connection.one("earliest_unread_end", &[&(UNREAD_WINDOW as i64)]).await?;
            let (unread, mut has_more) = (unread.get::<Option<i64>>("finished_at")?, false);
            for (kept, failed) in [(signed(retention.others), false), (signed(retention.failed), true)] {
                let parameters: &Parameters = &[&kept, &EXPIRY_STEP, &failed, &queue.as_str(), &unread];
                has_more |=
                    connection.one("expire_jobs", parameters).await?.get::<i64>("removed")? == EXPIRY_STEP;
            }
            Ok(has_more)
        })
        .await
    }

    async fn events(&self, cursor: Option<u64>, limit: usize) -> Result<EventPage> {
        self.query(async move |connection| events::read(connection, cursor, limit).await).await
    }

    async fn expire_events(&self, retention: Duration) -> Result<bool> {
        self.query(async move |connection| events::expire(connection, retention).await).await
    }

    async fn advance_reader(&self, reader: Reader, cursor: Option<u64>) -> Result<Option<u64>> {
        let (cursor, lease) = (cursor.map(u64::cast_signed), signed(self.node.lease));
        let place = self.query(async move |connection| {
            connection.query("advance_reader", &[&reader.name, &cursor, &reader.node, &lease]).await
        });
        place.await?.first().map(|row| row.number("cursor")).transpose()
    }

    async fn readers_unseen_for(&self, time: Duration) -> Result<Vec<String>> {
        let found =
            self.query(async move |connection| connection.query("unseen_readers", &[&signed(time)]).await);
        found.await?.iter().map(|row| row.get("name")).collect()
    }

    async fn forget_reader(&self, name: String) -> Result<bool> {
        let gone =
            self.query(async move |connection| connection.query("forget_reader", &[&name.as_bytes()]).await);
        Ok(!gone.await?.is_empty())
    }

    async fn delete(&self, ids: Vec<Id>) -> Result<u64> {
        self.query(async move |connection| connection.one("delete_jobs", &[&ids]).await?.number("removed"))
            .await
    }

    fn put(&self, record: JobRecord, placement: Placement) -> Pending<bool> {
        Box::pin(self.arrive(ArrivingJob::Put(record, placement)).map_ok(|accepted| accepted.added))
    }

    async fn keys(&self, keys: Vec<Digest>) -> Result<Vec<Option<KeyState>>> {
        self.query(async move |connection| {
            let states = Keys::read(connection, keys.iter().copied()).await?;
            Ok(keys.iter().map(|key| states.get(Some(*key)).cloned()).collect())
        })
        .await
    }

    async fn next_tries(&self, search: TrySearch) -> Result<Vec<KeyState>> {
        self.query(async move |connection| keys::next_tries(connection, search).await).await
    }

    async fn cursors(&self, prefix: String) -> Result<BTreeMap<String, u64>> {
        keys::cursors(
            &self.query(async move |connection| connection.query("read_cursors", &[&prefix]).await).await?,
        )
    }

    async fn set_cursors(&self, cursors: Vec<(String, u64)>, replace: bool) -> Result<()> {
        let (names, positions): (Vec<String>, Vec<i64>) =
            cursors.into_iter().map(|(name, position)| (name, position.cast_signed())).unzip();
        self.query(async move |connection| {
            connection.execute("set_cursors", &[&names, &positions, &replace]).await
        })
        .await
    }

    async fn begin_term(&self, name: String) -> Result<u64> {
        self.query(async move |connection| connection.one("begin_term", &[&name]).await?.number("position"))
            .await
    }

    fn keeps_cursors(&self) -> bool {
        true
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
