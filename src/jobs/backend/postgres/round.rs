//! One transaction of the work task: it applies verdicts, and then claims jobs.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio_postgres::Row;

use super::connection::Connection;
use super::node::{Held, Node};
use super::notices::Notices;
use super::rows::{self, EXTRA, Leased, columns};
use super::ruling::{Authority, Ruling};
use crate::error::Result;
use crate::jobs::backend::{ClaimedJob, Claims, Demand, PROBE_WINDOW, Ticket};
use crate::jobs::rules;
use crate::model::{Digest, Id, Job, JobState};

const LONGEST_SLEEP_MS: u64 = 86_400_000;

pub(super) struct Round<'a> {
    node: &'a Node,
    /// On the database's clock.
    now: u64,
    /// The locked rows of the jobs that have verdicts.
    jobs: HashMap<Id, Leased>,
    notices: Notices,
    claimed: Vec<(ClaimedJob, Held)>,
    next_due: Option<Duration>,
}

impl<'a> Round<'a> {
    pub fn new(node: &'a Node) -> Self {
        Self {
            node,
            now: 0,
            jobs: HashMap::new(),
            notices: Notices::default(),
            claimed: Vec::new(),
            next_due: None,
        }
    }

    pub async fn run(&mut self, connection: &Connection, rulings: &[Ruling], demand: Demand) -> Result<()> {
        let sql = "SELECT docfold_now(), paused, \
            (SELECT run_at FROM docfold_jobs WHERE status = 'queued' AND run_at IS NOT NULL ORDER BY run_at LIMIT 1) FROM docfold_scheduler";
        let ids: Vec<Id> = rulings.iter().map(|ruling| ruling.id).collect();
        let (jobs, state) = tokio::try_join!(rows::lock(connection, &ids), connection.one(sql, &[]))?;
        self.jobs = jobs;
        self.now = rows::time(&state, 0)?.unwrap_or(0);
        let paused: bool = rows::get(&state, 1)?;
        let next_due = rows::time(&state, 2)?;

        self.apply(connection, rulings).await?;
        if demand.at_once > 0 && !paused {
            self.promote(connection, next_due).await?;
            self.claim(connection, rulings, demand).await?;
        }
        self.notices.send(connection).await
    }

    async fn apply(&mut self, connection: &Connection, rulings: &[Ruling]) -> Result<()> {
        // The keys are read after the rows are locked. A newer job of a key has then either committed, and
        // is seen here, or waits for the lock, and will see this round's outcome.
        let locked: Vec<&Job> = self.jobs.values().map(|row| &row.job).collect();
        let keys = rows::keys(connection, &locked).await?;
        let mut results: HashMap<Id, Option<&[u8]>> = HashMap::new();
        for Ruling { id, authority, verdict, .. } in rulings {
            let Some(row) = self.jobs.get_mut(id).filter(|row| authority.holds(row, self.now)) else {
                continue;
            };
            let was_finished = row.job.status.is_finished();
            match *authority {
                Authority::User | Authority::Holder(_) if row.lease.is_some() => {
                    self.notices.interrupted.push(*id)
                }
                Authority::User | Authority::Holder(_) => {}
                Authority::Settler { started: false, .. } if row.job.status == JobState::Running => {
                    // The claim counted an attempt, which never began.
                    row.job.attempts = row.job.attempts.saturating_sub(1);
                    row.lease = None;
                }
                Authority::Settler { .. } | Authority::Reaper(_) => row.lease = None,
            }
            let latest =
                row.job.key.as_ref().and_then(|name| keys.get(&Digest::of(name))).map(|key| key.latest);
            row.job = rules::settle(row.job.clone(), verdict, latest, &self.node.policy(), self.now);

            let result = results.entry(*id).or_default();
            if !was_finished && row.job.status.is_finished() {
                *result = verdict.result().map(|result| &result[..]);
                self.notices.finished.push(*id);
            }
            let frees_a_successor = latest.is_some_and(|latest| latest != *id);
            self.notices.available |= frees_a_successor || !row.job.status.is_finished();
        }
        let changed: Vec<_> = results.into_iter().map(|(id, result)| (&self.jobs[&id], result)).collect();
        rows::update(connection, &changed).await
    }

    /// Lets the delayed jobs whose time has come start. The earliest of them is `due`.
    async fn promote(&mut self, connection: &Connection, due: Option<u64>) -> Result<()> {
        let Some(due) = due else { return Ok(()) };
        self.next_due = Some(Duration::from_millis(due.saturating_sub(self.now).min(LONGEST_SLEEP_MS)));
        if due <= self.now {
            let sql = "UPDATE docfold_jobs SET run_at = NULL WHERE id = ANY(ARRAY(SELECT id FROM docfold_jobs \
                WHERE status = 'queued' AND run_at <= $1 ORDER BY run_at LIMIT 1000 FOR UPDATE SKIP LOCKED))";
            connection.query(sql, &[&self.now.cast_signed()]).await?;
            self.notices.available = true;
        }
        Ok(())
    }

    async fn claim(&mut self, connection: &Connection, rulings: &[Ruling], demand: Demand) -> Result<()> {
        let Some(busy_with) = self.still_held(rulings) else { return Ok(()) };
        let (mut started, mut making_way) = (Vec::new(), false);
        for row in lock_candidates(connection, demand, &busy_with).await? {
            let job = rules::start(rows::read(&row)?.job, self.now);
            let alone = rules::runs_alone(&job, &self.node.policy());
            if alone && !(busy_with.is_empty() && started.is_empty()) {
                // The one node that gets this lock starts nothing more, until it is empty and can run
                // the job. The others pass the job by.
                let sql = "SELECT pg_try_advisory_lock('docfold_scheduler'::regclass::oid::int, 0)";
                making_way = rows::get(&connection.one(sql, &[]).await?, 0)?;
                if making_way { break } else { continue }
            }
            started.push(self.lease(job, &row, alone)?);
            if alone || started.len() == demand.at_once {
                break;
            }
        }
        let was_making_way = self.node.making_way.swap(making_way, Relaxed);
        if was_making_way && !making_way {
            connection.run("SELECT pg_advisory_unlock_all()").await?;
        }
        rows::update(connection, &started.iter().map(|row| (row, None)).collect::<Vec<_>>()).await
    }

    /// The jobs that this node's workers still have after this round, or `None` if one must run alone.
    ///
    /// They are not claimed again, even if their leases are lost, since a worker here is still busy with each.
    fn still_held(&self, rulings: &[Ruling]) -> Option<Vec<Id>> {
        let is_settled =
            |id: Id| rulings.iter().any(|ruling| ruling.id == id && ruling.authority.is_settler());
        let mut ids = Vec::new();
        for (id, held) in self.node.held.lock().iter().filter(|(id, _)| !is_settled(**id)) {
            if held.alone {
                return None;
            }
            ids.push(*id);
        }
        Some(ids)
    }

    fn lease(&mut self, job: Job, row: &Row, alone: bool) -> Result<Leased> {
        let held = Held { lease: Id::new_v4(), ticket: Ticket::default(), alone };
        let claimed = ClaimedJob {
            id: job.id,
            payload: rows::bytes(row, EXTRA)?.unwrap_or_default(),
            attempt: job.attempts,
            setbacks: job.setbacks(),
            timeout: job.timeout_ms.map(Duration::from_millis),
            ticket: held.ticket.clone(),
        };
        let leased = Leased { job, lease: Some(held.lease), lease_until: Some(self.now + self.node.term()) };
        self.claimed.push((claimed, held));
        Ok(leased)
    }

    /// Each claimed job, with its lease.
    pub fn leases(&self) -> impl Iterator<Item = (Id, Id)> {
        self.claimed.iter().map(|(job, held)| (job.id, held.lease))
    }

    /// For after the commit: answers `rulings`, and records which jobs the node now holds.
    pub fn conclude(self, rulings: Vec<Ruling>) -> Claims {
        let events = self.node.events();
        if let Some(events) = events {
            for id in &self.notices.finished {
                events.log_failure(&self.jobs[id].job);
            }
        }
        let mut held = self.node.held.lock();
        for ruling in rulings {
            if ruling.authority.is_settler() {
                held.remove(&ruling.id);
                if let Some(events) = events {
                    events.available();
                }
            }
            let job = self.jobs.get(&ruling.id).map(|row| row.job.clone());
            ruling.answer(Ok(job));
        }
        let mut jobs = Vec::new();
        for (job, lease) in self.claimed {
            held.insert(job.id, lease);
            jobs.push(job);
        }
        Claims { jobs, next_due: self.next_due }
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
    let limit = demand.at_once as i64 + 1;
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
