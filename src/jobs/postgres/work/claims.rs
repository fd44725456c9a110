//! The part of a round that leases a queue's next jobs to this node, as the claim rule chooses them.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::node::{Held, Node};
use super::notices::{BELOW_ALL, Notices};
use super::ruling::Ruling;
use crate::jobs::backend::{ClaimedJob, Claims, Ticket};
use crate::jobs::postgres::connect::connection::{Connection, Row};
use crate::jobs::postgres::sql::rows::{self, Leased};
use crate::jobs::rules;
use crate::jobs::rules::claim::{self, Choice, Chooser, Demand, PROBE_WINDOW};
use crate::jobs::rules::rate::Rate;
use crate::model::{Id, Job, QueueName};
use crate::support::error::Result;

/// How soon to ask again while another node is claiming under the same rate.
const RATE_RETRY: Duration = Duration::from_millis(10);

/// One queue's claim.
pub(crate) struct QueueClaim<'a> {
    node: &'a Node,
    queue: QueueName,
    chooser: Chooser,
    /// The queue's jobs that the node holds. They are not claimed again, even if their leases are lost, since
    /// a worker here may still be busy with each.
    ours: Vec<Id>,
    /// On the database's clock.
    now: u64,
    pub claims: Claims,
    /// One for each of the claimed jobs.
    pub leases: Vec<(Id, Held)>,
}

impl<'a> QueueClaim<'a> {
    pub fn new(node: &'a Node, queue: QueueName, demand: Demand) -> Self {
        let chooser = Chooser::new(demand, node.policy(&queue));
        Self { node, queue, chooser, ours: Vec::new(), now: 0, claims: Claims::default(), leases: Vec::new() }
    }

    /// `earlier` are the claims that this round has made for other queues.
    pub async fn run(
        &mut self,
        connection: &Connection,
        rulings: &[Ruling],
        earlier: &[Self],
        notices: &mut Notices,
    ) -> Result<()> {
        let (queue, rate) = (self.queue.clone(), self.node.policy(&self.queue).rate);
        let state = connection.one("begin_claim", &[&queue.as_str()]).await?;
        self.now = state.number("now")?;
        self.count_holdings(rulings, earlier);
        if state.get("paused")? || !self.chooser.wants_more() {
            return Ok(());
        }
        let due = state.optional_number("next_due")?;
        self.claims.next_due = due.map(|due| claim::wait_until(due, self.now));
        if due.is_some_and(|due| due <= self.now) {
            let row = connection.one("promote_due_jobs", &[&queue.as_str(), &self.now.cast_signed()]).await?;
            notices.available(&queue, row.get::<Option<i64>>("highest")?.unwrap_or(BELOW_ALL));
        }
        match rate {
            Some(rate) => self.lease_within(connection, rate).await,
            None => self.lease_next(connection).await,
        }
    }

    /// Counts what the node holds once the round's verdicts are applied.
    fn count_holdings(&mut self, rulings: &[Ruling], earlier: &[Self]) {
        let settlers = rulings.iter().filter(|ruling| ruling.authority.is_settler());
        let settled: HashSet<Id> = settlers.map(|ruling| ruling.id).collect();
        let held = self.node.held.lock();
        let just_leased = earlier.iter().flat_map(|claim| &claim.leases).map(|(id, held)| (id, held));
        for (id, held) in held.iter().filter(|(id, _)| !settled.contains(id)).chain(just_leased) {
            if held.queue == self.queue {
                self.ours.push(*id);
                self.chooser.holds(held.alone, held.ticket.started_at().is_some(), held.payload_bytes);
            } else if held.alone {
                self.chooser.pass_suspects();
            }
        }
    }

    /// The queue's row is locked from here to the commit, so that the nodes spend the rate in turn.
    /// No node waits for that lock, which would hold up its other queues.
    async fn lease_within(&mut self, connection: &Connection, rate: Rate) -> Result<()> {
        let Some(row) = connection.query("lock_rate", &[&self.queue.as_str()]).await?.pop() else {
            self.claims.ask_again_within(Some(RATE_RETRY));
            return Ok(());
        };
        let allowance = rate.allowance(row.number("rate_paid_at")?, row.number("now")?);
        self.chooser.limit_to(allowance.starts);
        if self.chooser.wants_more() {
            self.lease_next(connection).await?;
        }
        let started = self.leases.len();
        self.claims.ask_again_within(allowance.wait_after(started));
        if started > 0 {
            let paid_at = allowance.paid_at_after(started).cast_signed();
            connection.execute("spend_rate", &[&self.queue.as_str(), &paid_at]).await?;
        }
        Ok(())
    }

    async fn lease_next(&mut self, connection: &Connection) -> Result<()> {
        let (mut chosen, mut making_way) = (Vec::new(), false);
        while let Some(window) = self.chooser.next_window() {
            for row in self.lock_candidates(connection, window as i64).await? {
                let (job, payload_bytes) = (rows::job(&row)?, row.get::<i32>("payload_bytes")? as usize);
                match self.chooser.consider(&job, payload_bytes) {
                    Choice::Take { alone, at_once } => {
                        self.hold(&job, payload_bytes, alone, at_once);
                        chosen.push(job);
                    }
                    Choice::MakeWay if self.try_making_way(connection).await? => making_way = true,
                    Choice::MakeWay => self.chooser.leave_suspects_to_another_node(),
                    Choice::Leave => {}
                }
            }
        }
        if !making_way && self.node.making_way.lock().remove(&self.queue) {
            // The lock has been taken once for each try, so this lets go of all. Another queue takes its own again.
            connection.run("SELECT pg_advisory_unlock_all()").await?;
        }
        if chosen.is_empty() { Ok(()) } else { self.start(connection, chosen).await }
    }

    async fn lock_candidates(&self, connection: &Connection, limit: i64) -> Result<Vec<Row>> {
        let (queue, ours, window) = (self.queue.as_str(), &self.ours, PROBE_WINDOW as i64);
        match self.chooser.demand.most_setbacks.map(i64::from) {
            None => connection.query("lock_candidates", &[&queue, ours, &limit]).await,
            Some(most) => {
                connection.query("lock_probe_candidates", &[&queue, ours, &limit, &window, &most]).await
            }
        }
    }

    /// Only the node that gets this lock makes way for a suspect of the queue.
    async fn try_making_way(&self, connection: &Connection) -> Result<bool> {
        let name = self.queue.digest_of("").short().cast_signed();
        let has_lock = connection.one("try_making_way", &[&name]).await?.get("has_lock")?;
        if has_lock {
            self.node.making_way.lock().insert(self.queue.clone());
        }
        Ok(has_lock)
    }

    fn hold(&mut self, job: &Job, payload_bytes: usize, alone: bool, at_once: bool) {
        let held = Held {
            queue: self.queue.clone(),
            priority: job.priority,
            rank: job.rank,
            payload_bytes,
            lease: Id::new_v4(),
            ticket: Ticket::default(),
            alone,
            spare_since: (!at_once).then(Instant::now),
        };
        self.ours.push(job.id);
        self.leases.push((job.id, held));
    }

    /// Stores the chosen jobs as running under their leases, and reads their payloads in the same round trip.
    async fn start(&mut self, connection: &Connection, chosen: Vec<Job>) -> Result<()> {
        let lease_until = Some(self.now + self.node.term());
        let (mut ids, mut started) = (Vec::new(), Vec::new());
        for (job, (id, held)) in chosen.iter().zip(&self.leases) {
            ids.push(*id);
            started.push(Leased {
                job: rules::start(job.clone(), self.now),
                lease: Some(held.lease),
                lease_until,
            });
        }
        let started: Vec<_> = started.iter().map(|row| (row, None)).collect();
        let read = async { connection.query("read_payloads", &[&ids]).await };
        let (found, ()) = tokio::try_join!(read, rows::update(connection, &started))?;
        let mut payloads = HashMap::<Id, _>::new();
        for row in found {
            payloads.insert(row.get("id")?, row.bytes("payload")?);
        }
        for (job, (id, held)) in chosen.into_iter().zip(&self.leases) {
            let payload = payloads.remove(id).flatten().unwrap_or_default();
            self.claims.jobs.push(ClaimedJob::new(job, payload, held.ticket.clone(), self.now));
        }
        Ok(())
    }
}
