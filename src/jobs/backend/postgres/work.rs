//! Claims and settles. One transaction does all that was asked during the last one, in that order.
//!
//! An outcome counts only while the job's row still has the lease that it was claimed under. Until
//! the database has taken an outcome, it is kept and tried again.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Row;

use super::connection::{Connection, Database};
use super::node::{Held, Node};
use super::notices::Notices;
use super::rows::{self, EXTRA, Leased, columns};
use crate::error::Result;
use crate::jobs::backend::{Claim, Claims, Demand, PROBE_WINDOW, Ticket};
use crate::jobs::rules::{self, Verdict};
use crate::model::{Digest, Id, Job, JobState};

const RETRY: Duration = Duration::from_millis(250);
const MAKE_WAY: &str = "SELECT pg_try_advisory_lock('docfold_scheduler'::regclass::oid::int, 0)";
const BATCH_BYTES: usize = 32 << 20;

/// On what authority a job is changed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Authority {
    /// A user's, who waits for the answer.
    User,
    /// That of this lease, which goes on.
    Holder(Id),
    /// That of this lease, which ends, with whether the job ever started under it.
    Settler(Id, bool),
    /// That of any node, if this lease has run out.
    Reaper(Id),
}

pub(super) struct Change {
    pub id: Id,
    pub authority: Authority,
    pub verdict: Verdict,
    pub reply: oneshot::Sender<Result<Option<Job>>>,
}

pub(super) enum Request {
    Change(Change),
    Claim(Demand, oneshot::Sender<Result<Claims>>),
}

pub(super) async fn run(database: Database, node: Arc<Node>, mut requests: mpsc::UnboundedReceiver<Request>) {
    let (mut changes, mut failing) = (Vec::<Change>::new(), false);
    loop {
        let size = |change: &Change| change.verdict.result().map_or(0, Bytes::len);
        // What a failed round has left counts too, or an outage would build one that no server takes.
        let (mut claim, mut bytes) = (None, changes.iter().map(size).sum());
        let mut next = if changes.is_empty() { requests.recv().await } else { more(&mut requests, bytes) };
        if next.is_none() && changes.is_empty() {
            return;
        }
        while let Some(request) = next {
            match request {
                Request::Claim(demand, reply) => claim = Some((demand, reply)),
                Request::Change(change) => {
                    bytes += size(&change);
                    changes.push(change);
                }
            }
            next = more(&mut requests, bytes);
        }
        let mut round = Round::new(&node);
        let demand = claim.as_ref().map_or(Demand::default(), |(demand, _)| *demand);
        let result =
            database.transaction(async |connection| round.run(connection, &changes, demand).await).await;
        if let (false, Err(error)) = (std::mem::replace(&mut failing, result.is_err()), &result) {
            tracing::warn!("cannot claim or finish jobs, and will try again: {error}");
        }
        match result {
            Ok(()) => round.conclude(std::mem::take(&mut changes), claim.map(|(_, reply)| reply)),
            Err(error) => {
                claim.map(|(_, reply)| reply.send(Err(error.clone())));
                for change in changes.extract_if(.., |change| {
                    matches!(change.authority, Authority::User | Authority::Reaper(_))
                }) {
                    let _ = change.reply.send(Err(error.clone()));
                }
                // The commit may have gone through, with claims that nobody will run.
                changes.extend(round.claimed.iter().map(|(claim, held)| Change {
                    id: claim.id,
                    authority: Authority::Settler(held.lease, false),
                    verdict: Verdict::Released,
                    reply: oneshot::channel().0,
                }));
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

/// The rest of a query for the jobs that may start, other than those in `$2`.
macro_rules! that_may_start {
    () => {
        " FROM docfold_jobs j WHERE status = 'queued' AND run_at IS NULL AND id <> ALL($2) AND (key_hash IS NULL \
         OR NOT EXISTS (SELECT FROM docfold_jobs o WHERE o.key_hash = j.key_hash AND o.lease IS NOT NULL OFFSET 0))"
    };
}

/// Locks the next jobs to start, with their payloads. There is one more than `demand` asks for,
/// because one that must run alone may be passed by.
async fn lock_candidates(connection: &Connection, demand: Demand, ours: &[Id]) -> Result<Vec<Row>> {
    let limit = demand.now as i64 + 1;
    let Some(most_setbacks) = demand.most_setbacks else {
        let sql = concat!(
            "SELECT ",
            columns!(),
            ", j.payload",
            that_may_start!(),
            " ORDER BY priority DESC, rank LIMIT $1 FOR UPDATE OF j SKIP LOCKED"
        );
        return connection.query(sql, &[&limit, &ours]).await;
    };
    let sql = concat!(
        "SELECT ",
        columns!(),
        ", j.payload FROM docfold_jobs j WHERE id = ANY(ARRAY(SELECT id",
        that_may_start!(),
        " ORDER BY priority DESC, rank LIMIT $3)) AND status = 'queued' AND run_at IS NULL \
         AND faults::bigint + deferrals <= $4 ORDER BY faults::bigint + deferrals, priority DESC, rank LIMIT $1 \
         FOR UPDATE OF j SKIP LOCKED"
    );
    connection.query(sql, &[&limit, &ours, &(PROBE_WINDOW as i64), &i64::from(most_setbacks)]).await
}

fn more(requests: &mut mpsc::UnboundedReceiver<Request>, bytes: usize) -> Option<Request> {
    (bytes < BATCH_BYTES).then(|| requests.try_recv().ok()).flatten()
}

struct Round<'a> {
    node: &'a Node,
    now: u64,
    jobs: HashMap<Id, Leased>,
    notices: Notices,
    claimed: Vec<(Claim, Held)>,
    next_due: Option<Duration>,
    /// The jobs that this round finishes.
    ended: Vec<Id>,
}

impl<'a> Round<'a> {
    fn new(node: &'a Node) -> Self {
        Self {
            node,
            now: 0,
            jobs: HashMap::new(),
            notices: Notices::default(),
            claimed: Vec::new(),
            next_due: None,
            ended: Vec::new(),
        }
    }

    async fn run(&mut self, connection: &Connection, changes: &[Change], demand: Demand) -> Result<()> {
        let sql = "SELECT docfold_now(), paused, \
            (SELECT run_at FROM docfold_jobs WHERE status = 'queued' AND run_at IS NOT NULL ORDER BY run_at LIMIT 1) FROM docfold_scheduler";
        let ids: Vec<Id> = changes.iter().map(|change| change.id).collect();
        let (jobs, state) = tokio::try_join!(rows::lock(connection, &ids), connection.one(sql, &[]))?;
        (self.jobs, self.now) = (jobs, rows::time(&state, 0)?.unwrap_or(0));
        self.change(connection, changes).await?;
        if demand.now > 0 && !rows::get::<bool>(&state, 1)? {
            self.next_due = rows::time(&state, 2)?
                .map(|due| Duration::from_millis(due.saturating_sub(self.now).min(86_400_000)));
            if self.next_due == Some(Duration::ZERO) {
                let sql = "UPDATE docfold_jobs SET run_at = NULL WHERE id = ANY(ARRAY(SELECT id FROM docfold_jobs \
                    WHERE status = 'queued' AND run_at <= $1 ORDER BY run_at LIMIT 1000 FOR UPDATE SKIP LOCKED))";
                self.notices.available = true;
                connection.query(sql, &[&self.now.cast_signed()]).await?;
            }
            self.claim(connection, changes, demand).await?;
        }
        self.notices.send(connection).await
    }

    async fn change(&mut self, connection: &Connection, changes: &[Change]) -> Result<()> {
        // Read after the rows are locked, so that a successor is seen or will see this.
        let keys =
            rows::keys(connection, &self.jobs.values().map(|leased| &leased.job).collect::<Vec<_>>()).await?;
        let mut results = HashMap::new();
        for Change { id, authority, verdict, .. } in changes {
            let Some(Leased { job, lease, lease_until }) = self.jobs.get_mut(id) else { continue };
            match *authority {
                Authority::Holder(ours) | Authority::Settler(ours, _) | Authority::Reaper(ours)
                    if *lease != Some(ours) =>
                {
                    continue;
                }
                Authority::Reaper(_) if lease_until.is_some_and(|until| until >= self.now) => continue,
                Authority::User | Authority::Holder(_) if job.status.is_finished() => continue,
                Authority::User | Authority::Holder(_) => self.notices.interrupted.extend(lease.map(|_| *id)),
                Authority::Settler(_, false) if job.status == JobState::Running => {
                    (*lease, job.attempts) = (None, job.attempts.saturating_sub(1))
                }
                Authority::Settler(..) | Authority::Reaper(_) => *lease = None,
            }
            let (latest, unfinished) =
                (job.key.as_ref().and_then(|name| keys.get(&Digest::of(name))), !job.status.is_finished());
            *job = rules::settle(
                job.clone(),
                verdict,
                latest.map(|key| key.latest),
                &self.node.policy(),
                self.now,
            );
            results.insert(*id, verdict.result().filter(|_| unfinished));
            self.notices.finished.extend(job.status.is_finished().then_some(*id));
            if unfinished && job.status.is_finished() {
                self.ended.push(*id);
            }
            self.notices.available |=
                !job.status.is_finished() || latest.is_some_and(|key| key.latest != *id);
        }
        let changed: Vec<_> = results
            .iter()
            .filter_map(|(id, result)| Some((self.jobs.get(id)?, result.map(|result| &result[..]))))
            .collect();
        rows::update(connection, &changed).await
    }

    async fn claim(&mut self, connection: &Connection, changes: &[Change], demand: Demand) -> Result<()> {
        let ending = |id: &Id| {
            changes
                .iter()
                .any(|change| change.id == *id && matches!(change.authority, Authority::Settler(..)))
        };
        // Our own are left out, even if their leases are lost: a worker here is still busy with them.
        let (ours, alone): (Vec<Id>, Vec<bool>) = self
            .node
            .held
            .lock()
            .iter()
            .filter(|(id, _)| !ending(id))
            .map(|(id, held)| (*id, held.alone))
            .unzip();
        if alone.contains(&true) {
            return Ok(());
        }
        let (mut started, mut making_way) = (Vec::new(), false);
        for row in lock_candidates(connection, demand, &ours).await? {
            let job = rules::start(rows::read(&row)?.job, self.now);
            let alone = rules::runs_alone(&job, &self.node.policy());
            if alone && !(ours.is_empty() && started.is_empty()) {
                // One node empties itself for such a job, and the others pass it by.
                making_way = rows::get(&connection.one(MAKE_WAY, &[]).await?, 0)?;
                if making_way { break } else { continue }
            }
            let (lease, ticket, payload) =
                (Id::new_v4(), Ticket::default(), rows::bytes(&row, EXTRA)?.unwrap_or_default());
            let timeout = job.timeout_ms.map(Duration::from_millis);
            let (attempt, setbacks) = (job.attempts, job.setbacks());
            self.claimed.push((
                Claim { id: job.id, payload, attempt, setbacks, timeout, ticket: ticket.clone() },
                Held { lease, ticket, alone },
            ));
            started.push(Leased { job, lease: Some(lease), lease_until: Some(self.now + self.node.term()) });
            if alone || started.len() == demand.now {
                break;
            }
        }
        if self.node.making_way.swap(making_way, Relaxed) && !making_way {
            connection.run("SELECT pg_advisory_unlock_all()").await?;
        }
        rows::update(connection, &started.iter().map(|leased| (leased, None)).collect::<Vec<_>>()).await
    }

    fn conclude(self, changes: Vec<Change>, claim: Option<oneshot::Sender<Result<Claims>>>) {
        if let Some(events) = self.node.events() {
            for leased in self.ended.iter().filter_map(|id| self.jobs.get(id)) {
                events.log_failure(&leased.job);
            }
        }
        let mut held = self.node.held.lock();
        for Change { id, authority, reply, .. } in changes {
            if let Authority::Settler(..) = authority {
                held.remove(&id);
                self.node.events().inspect(|events| events.available());
            }
            let _ = reply.send(Ok(self.jobs.get(&id).map(|leased| leased.job.clone())));
        }
        let (jobs, leases): (Vec<Claim>, Vec<Held>) = self.claimed.into_iter().unzip();
        held.extend(jobs.iter().map(|claim| claim.id).zip(leases));
        claim.map(|reply| reply.send(Ok(Claims { jobs, next_due: self.next_due })));
    }
}
