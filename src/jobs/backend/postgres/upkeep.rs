//! A node's periodic duties: renewing its leases, taking back those that have run out, and the slow
//! poll behind the notices.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::connection::{Connection, Database};
use super::node::Node;
use super::notices::ABOVE_ALL;
use super::rows;
use super::ruling::{Authority, Ruling};
use super::work::WorkRequest;
use crate::error::Result;
use crate::jobs::events::Events;
use crate::jobs::rules::Verdict;
use crate::model::Id;

const LONGEST_TICK: Duration = Duration::from_secs(1);

/// How long a job that was claimed ahead may wait for a worker, while another node could be running it.
const SPARE_PATIENCE: Duration = Duration::from_millis(50);

/// Hands back the jobs that were claimed ahead for workers that have turned out slow.
pub(super) async fn return_spares(node: Arc<Node>) {
    loop {
        node.has_claimed.notified().await;
        tokio::time::sleep(SPARE_PATIENCE).await;
        for queue in node.queues_with_spares(SPARE_PATIENCE) {
            node.make_way_for(&queue, ABOVE_ALL);
        }
    }
}

pub(super) async fn run(database: Database, node: Arc<Node>, events: Arc<Events>) {
    let (mut renewal_failed_at, mut failing) = (None::<Instant>, false);
    loop {
        tokio::time::sleep((node.lease / 8).min(LONGEST_TICK)).await;
        // After an outage the other nodes need time to renew, or their results would be thrown away.
        // Only a failed renewal shows one: the failure of another duty must not keep leases from ending.
        let may_reap = renewal_failed_at.is_none_or(|time| time.elapsed() > node.lease / 2);
        let mut renewed = false;
        let duties = database.with(async |connection| {
            connection.verify_writable().await?;
            renew(connection, &node, &events).await?;
            renewed = true;
            if may_reap {
                reap(connection, &node).await?;
            }
            poll(connection, &events).await
        });
        let result = duties.await;
        if !renewed {
            renewal_failed_at = Some(Instant::now());
        }
        match &result {
            Ok(()) if failing => tracing::info!("the jobs database is back"),
            Err(error) if !failing => tracing::warn!(%error, "the jobs database is away; trying again"),
            _ => {}
        }
        failing = result.is_err();
    }
}

/// A row that is locked is being settled or cancelled. Waiting for it could deadlock, so it is left
/// for the next time.
async fn renew(connection: &Connection, node: &Node, events: &Events) -> Result<()> {
    let (ids, leases): (Vec<Id>, Vec<Id>) =
        node.held.lock().iter().map(|(id, held)| (*id, held.lease)).unzip();
    if ids.is_empty() {
        return Ok(());
    }
    let sql = "WITH renewed AS (UPDATE docfold_jobs SET lease_until = docfold_now() + $3 WHERE id = ANY(ARRAY( \
            SELECT id FROM docfold_jobs WHERE id = ANY($1) AND lease = ANY($2) FOR UPDATE SKIP LOCKED))) \
        SELECT id, lease FROM unnest($1::uuid[], $2::uuid[]) ours (id, lease) \
        WHERE NOT EXISTS (SELECT FROM docfold_jobs j WHERE j.id = ours.id AND j.lease = ours.lease AND j.status = 'running')";
    for row in connection.query(sql, &[&ids, &leases, &node.term().cast_signed()]).await? {
        let (id, lease): (Id, Id) = (rows::get(&row, 0)?, rows::get(&row, 1)?);
        if node.held.lock().get(&id).is_some_and(|held| held.lease == lease) {
            events.interrupt(id);
        }
    }
    Ok(())
}

async fn reap(connection: &Connection, node: &Node) -> Result<()> {
    let sql = "SELECT id, lease FROM docfold_jobs WHERE lease IS NOT NULL AND lease_until < (SELECT docfold_now()) \
        AND pg_postmaster_start_time() < now() - $1 * interval '1 second' LIMIT 1024";
    for row in connection.query(sql, &[&(node.lease / 2).as_secs_f64()]).await? {
        let id = rows::get(&row, 0)?;
        let authority = Authority::Reaper(rows::get(&row, 1)?);
        node.request(WorkRequest::Rule(Ruling { id, authority, verdict: Verdict::Lost, reply: None }));
    }
    Ok(())
}

/// Stands in for notices that were lost, and folds the rows of the counts together.
async fn poll(connection: &Connection, events: &Events) -> Result<()> {
    events.available_anywhere();
    events.wake_followers();
    let sql = "WITH folded AS (DELETE FROM docfold_counts WHERE (SELECT count(*) > 50 FROM docfold_counts) \
            AND ctid = ANY(ARRAY(SELECT ctid FROM docfold_counts FOR UPDATE SKIP LOCKED)) RETURNING *), \
        kept AS (INSERT INTO docfold_counts SELECT status, sum(jobs) FROM folded GROUP BY status) \
        SELECT id FROM unnest($1::uuid[]) awaited (id) \
        WHERE NOT EXISTS (SELECT FROM docfold_jobs j WHERE j.id = awaited.id AND j.status IN ('queued', 'running'))";
    for row in connection.query(sql, &[&events.awaited()]).await? {
        events.wake(rows::get(&row, 0)?);
    }
    Ok(())
}
