//! A node's periodic duties: renewing its leases, taking back those that have run out, and the slow
//! poll behind the notices.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::node::Node;
use super::notices::ABOVE_ALL;
use super::ruling::Authority;
use crate::jobs::events::Events;
use crate::jobs::postgres::connect::connection::{Connection, Database};
use crate::jobs::rules::Verdict;
use crate::model::Id;
use crate::support::error::Result;

const LONGEST_TICK: Duration = Duration::from_secs(1);

/// How long a job that was claimed ahead may wait for a worker, while another node could be running it.
const SPARE_PATIENCE: Duration = Duration::from_millis(50);

/// Hands back the jobs that were claimed ahead for workers that have turned out slow.
pub(crate) async fn return_spares(node: Arc<Node>) {
    loop {
        node.has_claimed.notified().await;
        tokio::time::sleep(SPARE_PATIENCE).await;
        for queue in node.queues_with_spares(SPARE_PATIENCE) {
            node.make_way_for(&queue, ABOVE_ALL);
        }
    }
}

pub(crate) async fn run(database: Database, node: Arc<Node>, events: Arc<Events>) {
    let (mut renewal_failed_at, mut failing) = (None::<Instant>, false);
    let mut overdue = Overdue::new();
    loop {
        tokio::time::sleep((node.lease / 16).min(LONGEST_TICK)).await;
        // After an outage the other nodes need time to renew, or their results would be thrown away.
        // Only a failed renewal shows one: the failure of another duty must not keep leases from ending.
        let may_reap = renewal_failed_at.is_none_or(|time| time.elapsed() > node.lease / 2);
        let mut renewed = false;
        let duties = database.with(async |connection| {
            connection.verify_writable().await?;
            renew(connection, &node, &events).await?;
            renewed = true;
            if may_reap {
                reap(connection, &node, &mut overdue).await?;
            }
            poll(connection, &events).await
        });
        let result = duties.await;
        if !renewed {
            renewal_failed_at = Some(Instant::now());
            overdue.clear();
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
    for row in connection.query("renew_leases", &[&ids, &leases, &node.term().cast_signed()]).await? {
        let (id, lease): (Id, Id) = (row.get("id")?, row.get("lease")?);
        if node.held.lock().get(&id).is_some_and(|held| held.lease == lease) {
            // Another node may have run or purged it since, so it must not start here if it is still waiting.
            node.hand_back(|held_id, _| held_id == id);
            events.interrupt(id);
        }
    }
    Ok(())
}

/// By lease, since when this node has seen it run out.
type Overdue = HashMap<Id, Instant>;

/// Takes back the leases of other nodes that have stayed run out for a while.
///
/// While commits are held up, as by a synchronous standby, no node can renew. Locking the rows makes this
/// statement wait for the end of such a stall too, and their holders then have time to renew them.
async fn reap(connection: &Connection, node: &Node, overdue: &mut Overdue) -> Result<()> {
    let ours: Vec<Id> = node.held.lock().values().map(|held| held.lease).collect();
    let asked_at = Instant::now();
    let found = connection.query("lock_overdue_leases", &[&(node.lease / 2).as_secs_f64(), &ours]).await?;
    let earlier = std::mem::take(overdue);
    for row in found {
        let (id, lease) = (row.get("id")?, row.get("lease")?);
        let since = earlier.get(&lease).copied().unwrap_or_else(Instant::now);
        overdue.insert(lease, since);
        if asked_at.saturating_duration_since(since) >= node.lease / 6 {
            node.rule(id, Authority::Reaper(lease), Verdict::Lost);
        }
    }
    Ok(())
}

/// Stands in for notices that were lost, and folds the rows of the counts together.
async fn poll(connection: &Connection, events: &Events) -> Result<()> {
    events.available_anywhere();
    events.wake_followers();
    connection.execute("fold_counts", &[]).await?;
    for row in connection.query("ended_among", &[&events.awaited()]).await? {
        events.wake(row.get("id")?);
    }
    Ok(())
}
