//! One transaction of the work task: it applies verdicts, and then claims jobs.

use std::collections::HashMap;

use super::claims::QueueClaim;
use super::node::Node;
use super::notices::{BELOW_ALL, Notices};
use super::ruling::{Authority, Ruling};
use crate::jobs::backend::Claims;
use crate::jobs::postgres::connect::connection::Connection;
use crate::jobs::postgres::sql::keys::Keys;
use crate::jobs::postgres::sql::rows;
use crate::jobs::postgres::sql::rows::Leased;
use crate::jobs::rules;
use crate::jobs::rules::claim::Demand;
use crate::model::{Id, JobState, QueueName};
use crate::support::error::Result;

pub(crate) struct Round<'a> {
    node: &'a Node,
    /// On the database's clock.
    now: u64,
    /// The locked rows of the jobs that have verdicts.
    jobs: HashMap<Id, Leased>,
    notices: Notices,
    claims: Vec<QueueClaim<'a>>,
}

impl<'a> Round<'a> {
    pub fn new(node: &'a Node, demands: impl Iterator<Item = (QueueName, Demand)>) -> Self {
        let claims = demands.map(|(queue, demand)| QueueClaim::new(node, queue, demand)).collect();
        Self { node, now: 0, jobs: HashMap::new(), notices: Notices::default(), claims }
    }

    pub async fn run(&mut self, connection: &Connection, rulings: &[Ruling]) -> Result<()> {
        if !rulings.is_empty() {
            let ids: Vec<Id> = rulings.iter().map(|ruling| ruling.id).collect();
            self.now = connection.one("lock_keys_of_jobs", &[&ids]).await?.number("now")?;
            self.jobs = rows::lock(connection, &ids).await?;
            self.apply(connection, rulings).await?;
        }
        for index in 0..self.claims.len() {
            let (earlier, rest) = self.claims.split_at_mut(index);
            rest[0].run(connection, rulings, earlier, &mut self.notices).await?;
        }
        self.notices.send(connection).await
    }

    async fn apply(&mut self, connection: &Connection, rulings: &[Ruling]) -> Result<()> {
        // The keys are read after the rows are locked. A newer job of a key has then either committed, and
        // is seen here, or waits for the lock, and will see this round's outcome.
        let mut keys =
            Keys::read(connection, self.jobs.values().filter_map(|row| row.job.key_digest())).await?;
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
                    row.job.started_at = row.job.started_at.filter(|_| row.job.attempts > 0);
                    row.lease = None;
                }
                Authority::Settler { .. } | Authority::Reaper(_) => row.lease = None,
            }
            let latest = keys.get(row.job.key_digest()).map(|key| key.latest);
            let policy = self.node.policy(&row.job.queue);
            row.job = rules::settle(row.job.clone(), verdict, latest, &policy, self.now);

            let result = results.entry(*id).or_default();
            if !was_finished && row.job.status.is_finished() {
                *result = verdict.result().map(|result| &result[..]);
                self.notices.finished.push(*id);
                keys.record_end(&row.job);
            }
            self.notices.waiting(&row.job);
            if latest.is_some_and(|latest| latest != *id) {
                // The key's next job may now start.
                self.notices.available(&row.job.queue, BELOW_ALL);
            }
        }
        let changed: Vec<_> = results.into_iter().map(|(id, result)| (&self.jobs[&id], result)).collect();
        rows::update(connection, &changed).await?;
        keys.write(connection).await
    }

    /// Each claimed job, with its lease.
    pub fn leases(&self) -> impl Iterator<Item = (Id, Id)> {
        self.claims.iter().flat_map(|claim| &claim.leases).map(|(id, held)| (*id, held.lease))
    }

    /// For after the commit: answers `rulings`, and records which jobs the node now holds.
    /// It returns the claims in the order of the demands.
    pub fn conclude(self, rulings: Vec<Ruling>) -> Vec<Claims> {
        let events = self.node.events();
        if let Some(events) = events {
            for id in &self.notices.finished {
                events.log_failure(&self.jobs[id].job);
            }
        }
        self.notices.make_way(self.node);
        if !self.notices.interrupted.is_empty() {
            self.node.hand_back(|id, _| self.notices.interrupted.contains(&id));
        }
        let mut held = self.node.held.lock();
        for ruling in rulings {
            if ruling.authority.is_settler()
                && let Some((settled, events)) = held.remove(&ruling.id).zip(events)
            {
                // After a job that ran alone, another queue's may have its turn.
                if settled.alone { events.available_anywhere() } else { events.available(&settled.queue) }
            }
            let job = self.jobs.get(&ruling.id).map(|row| row.job.clone());
            ruling.answer(Ok(job));
        }
        drop(held);
        let mut answers = Vec::new();
        for claim in self.claims {
            self.node.hold(claim.leases);
            answers.push(claim.claims);
        }
        answers
    }
}
