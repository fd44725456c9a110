//! The part of a round that chooses a queue's next jobs, and leases them to this node.

use std::time::{Duration, Instant};

use tokio_postgres::Row;

use super::connection::Connection;
use super::node::{Held, Node};
use super::notices::{BELOW_ALL, Notices};
use super::rows::{self, EXTRA, Leased, columns};
use super::ruling::Ruling;
use crate::error::Result;
use crate::jobs::backend::{ClaimedJob, Claims, Demand, LONGEST_SLEEP_MS, PROBE_WINDOW, SPARE_BYTES};
use crate::jobs::rules;
use crate::jobs::rules::rate::Rate;
use crate::model::{Id, QueueName};

/// How soon to ask again while another node is claiming under the same rate.
const RATE_RETRY: Duration = Duration::from_millis(10);

/// What the node holds once a round's verdicts are applied.
#[derive(Default)]
struct Holdings {
    /// The jobs of the queue. They are not claimed again, even if their leases are lost, since a worker
    /// here may still be busy with each.
    ids: Vec<Id>,
    spare_bytes: usize,
    /// The queue of the job that runs alone, if there is one.
    alone_in: Option<QueueName>,
}

/// One queue's claim.
pub(super) struct QueueClaim<'a> {
    node: &'a Node,
    pub queue: QueueName,
    demand: Demand,
    /// On the database's clock.
    now: u64,
    pub claims: Claims,
    /// One for each of the claimed jobs.
    pub leases: Vec<(Id, Held)>,
}

impl<'a> QueueClaim<'a> {
    pub fn new(node: &'a Node, queue: QueueName, demand: Demand) -> Self {
        Self { node, queue, demand, now: 0, claims: Claims::default(), leases: Vec::new() }
    }

    /// `earlier` are the claims that this round has made for other queues.
    pub async fn run(
        &mut self,
        connection: &Connection,
        rulings: &[Ruling],
        earlier: &[Self],
        notices: &mut Notices,
    ) -> Result<()> {
        let sql = concat!(
            "SELECT docfold_now(), ",
            super::queries::is_paused!(),
            ", (SELECT run_at FROM docfold_jobs WHERE queue = $1 AND status = 'queued' AND run_at IS NOT NULL ORDER BY run_at LIMIT 1)"
        );
        let state = connection.one(sql, &[&self.queue.as_str()]).await?;
        self.now = rows::number(&state, 0)?;
        let holdings = self.holdings(rulings, earlier);
        if rows::get(&state, 1)? || holdings.alone_in.as_ref() == Some(&self.queue) {
            return Ok(());
        }
        if let Some(due) = rows::time(&state, 2)? {
            self.promote(connection, due, notices).await?;
        }
        match self.node.policy(&self.queue).rate {
            Some(rate) => self.lease_within(connection, rate, holdings).await,
            None => self.lease_next(connection, holdings).await,
        }
    }

    fn holdings(&self, rulings: &[Ruling], earlier: &[Self]) -> Holdings {
        let settlers = rulings.iter().filter(|ruling| ruling.authority.is_settler());
        let settled: std::collections::HashSet<Id> = settlers.map(|ruling| ruling.id).collect();
        let (held, mut holdings) = (self.node.held.lock(), Holdings::default());
        let just_leased = earlier.iter().flat_map(|claim| &claim.leases).map(|(id, held)| (id, held));
        for (id, held) in held.iter().filter(|(id, _)| !settled.contains(id)).chain(just_leased) {
            if held.alone {
                holdings.alone_in = Some(held.queue.clone());
            }
            if held.queue == self.queue {
                holdings.ids.push(*id);
                holdings.spare_bytes +=
                    if held.ticket.started_at().is_none() { held.payload_bytes } else { 0 };
            }
        }
        holdings
    }

    /// Lets the delayed jobs whose time has come start. The earliest of them is `due`.
    async fn promote(&mut self, connection: &Connection, due: u64, notices: &mut Notices) -> Result<()> {
        self.claims.next_due =
            Some(Duration::from_millis(due.saturating_sub(self.now).min(LONGEST_SLEEP_MS)));
        if due <= self.now {
            let sql = "WITH promoted AS (UPDATE docfold_jobs SET run_at = NULL WHERE id = ANY(ARRAY(SELECT id FROM docfold_jobs \
                WHERE queue = $1 AND status = 'queued' AND run_at <= $2 ORDER BY run_at LIMIT 1000 FOR UPDATE SKIP LOCKED)) \
                RETURNING priority) SELECT max(priority)::bigint FROM promoted";
            let highest = connection.one(sql, &[&self.queue.as_str(), &self.now.cast_signed()]).await?;
            notices.available(&self.queue, rows::get::<Option<i64>>(&highest, 0)?.unwrap_or(BELOW_ALL));
        }
        Ok(())
    }

    /// The queue's row is locked from here to the commit, so that the nodes spend the rate in turn.
    /// No node waits for that lock, which would hold up its other queues.
    async fn lease_within(&mut self, connection: &Connection, rate: Rate, holdings: Holdings) -> Result<()> {
        let sql =
            "SELECT rate_paid_at, docfold_now() FROM docfold_queues WHERE name = $1 FOR UPDATE SKIP LOCKED";
        let Some(row) = connection.query(sql, &[&self.queue.as_str()]).await?.pop() else {
            self.claims.ask_again_within(Some(RATE_RETRY));
            return Ok(());
        };
        let allowance = rate.allowance(rows::number(&row, 0)?, rows::number(&row, 1)?);
        self.demand = self.demand.limited_to(allowance.starts);
        if self.demand.at_once > 0 {
            self.lease_next(connection, holdings).await?;
        }
        let started = self.leases.len();
        self.claims.ask_again_within(allowance.wait_after(started));
        if started > 0 {
            let sql = "UPDATE docfold_queues SET rate_paid_at = $2 WHERE name = $1";
            connection
                .query(sql, &[&self.queue.as_str(), &allowance.paid_at_after(started).cast_signed()])
                .await?;
        }
        Ok(())
    }

    async fn lease_next(&mut self, connection: &Connection, mut holdings: Holdings) -> Result<()> {
        let (policy, mut started, mut making_way) = (self.node.policy(&self.queue), Vec::new(), false);
        for row in self.lock_candidates(connection, &holdings.ids).await? {
            let job = rows::read(&row)?.job;
            let starts_at_once = started.len() < self.demand.at_once;
            let payload = rows::bytes(&row, EXTRA)?;
            // A job that has been caught in a crash is never claimed ahead, where it could be blamed
            // for the next one without having run.
            let may_be_spare = job.losses == 0 && holdings.spare_bytes < SPARE_BYTES;
            let Some(payload) = payload.filter(|_| starts_at_once || may_be_spare) else { break };
            let alone = rules::runs_alone(&job, &policy);
            if alone && holdings.alone_in.is_some() {
                continue;
            }
            if alone && !(holdings.ids.is_empty() && started.is_empty()) {
                making_way = self.make_way(connection).await?;
                if making_way { break } else { continue }
            }
            holdings.spare_bytes += payload.len();
            started.push(self.lease(ClaimedJob::new(job, payload, self.now), alone, starts_at_once));
            if alone || started.len() == self.demand.at_once + self.demand.ahead {
                break;
            }
        }
        if !making_way && self.node.making_way.lock().remove(&self.queue) {
            // The lock has been taken once for each try, so this lets go of all. Another queue takes its own again.
            connection.run("SELECT pg_advisory_unlock_all()").await?;
        }
        rows::update(connection, &started.iter().map(|row| (row, None)).collect::<Vec<_>>()).await
    }

    /// The one node that gets this lock starts nothing more in the queue, until it has no job of it and
    /// can run the suspect. The others pass the suspect by.
    async fn make_way(&self, connection: &Connection) -> Result<bool> {
        let sql = "SELECT pg_try_advisory_lock('docfold_scheduler'::regclass::oid::int, $1)";
        let name = if self.queue.is_default() { 0 } else { self.queue.digest_of("").short().cast_signed() };
        let has_lock = rows::get(&connection.one(sql, &[&name]).await?, 0)?;
        if has_lock {
            self.node.making_way.lock().insert(self.queue.clone());
        }
        Ok(has_lock)
    }

    fn lease(&mut self, claimed: ClaimedJob, alone: bool, starts_at_once: bool) -> Leased {
        let (job, lease) = (rules::start(claimed.job.clone(), self.now), Id::new_v4());
        let held = Held {
            queue: self.queue.clone(),
            priority: job.priority,
            rank: job.rank,
            payload_bytes: claimed.payload.len(),
            lease,
            ticket: claimed.ticket.clone(),
            alone,
            spare_since: (!starts_at_once).then(Instant::now),
        };
        self.leases.push((job.id, held));
        self.claims.jobs.push(claimed);
        Leased { job, lease: Some(lease), lease_until: Some(self.now + self.node.term()) }
    }

    /// Locks the next jobs to start, with their payloads. There is one more than the demand asks for,
    /// because one that must run alone may be passed by.
    ///
    /// A large payload is left out where the job could only be a spare one, which ends the claim.
    async fn lock_candidates(&self, connection: &Connection, ours: &[Id]) -> Result<Vec<Row>> {
        /// The rest of a query for the jobs of the queue `$3` that may start, other than those in `$2`.
        macro_rules! that_may_start {
            () => {
                " FROM docfold_jobs j WHERE queue = $3 AND status = 'queued' AND run_at IS NULL AND id <> ALL($2) \
                 AND (key_hash IS NULL OR NOT EXISTS \
                 (SELECT FROM docfold_jobs o WHERE o.key_hash = j.key_hash AND o.lease IS NOT NULL OFFSET 0))"
            };
        }
        const LARGEST_SPARE: i32 = 64 << 10;
        let Demand { at_once, ahead, most_setbacks } = self.demand;
        let (limit, queue) = ((at_once + ahead) as i64 + 1, self.queue.as_str());
        let Some(most_setbacks) = most_setbacks else {
            let sql = concat!(
                "SELECT ",
                columns!(),
                ", CASE WHEN row_number() OVER () <= $4 OR octet_length(payload) <= $5 THEN payload END FROM (SELECT j.*",
                that_may_start!(),
                " ORDER BY priority DESC, rank LIMIT $1 FOR UPDATE OF j SKIP LOCKED) j"
            );
            return connection
                .query(sql, &[&limit, &ours, &queue, &(at_once as i64 + 1), &LARGEST_SPARE])
                .await;
        };
        let sql = concat!(
            "SELECT ",
            columns!(),
            ", j.payload FROM docfold_jobs j WHERE id = ANY(ARRAY(SELECT id",
            that_may_start!(),
            " ORDER BY priority DESC, rank LIMIT $4)) AND status = 'queued' AND run_at IS NULL \
             AND faults::bigint + deferrals <= $5 ORDER BY faults::bigint + deferrals, priority DESC, rank LIMIT $1 \
             FOR UPDATE OF j SKIP LOCKED"
        );
        connection
            .query(sql, &[&limit, &ours, &queue, &(PROBE_WINDOW as i64), &i64::from(most_setbacks)])
            .await
    }
}
