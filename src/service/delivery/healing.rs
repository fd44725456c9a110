//! Gives a page another job when its receipt says that it is time. `jobs/rules/receipt.rs` sets that time.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::courier::{Courier, ORDERS_AT_ONCE};
use super::feed::{BACKGROUND_PRIORITY, Cause, Feed, Order};
use crate::jobs::TrySearch;
use crate::model::{JobState, KeyState};
use crate::support::error::{Error, Result};

const INTERVAL: Duration = Duration::from_millis(500);
/// Many pages may be due that are not ours to heal. Passing them by takes no more than this part of the time.
const SHARE_OF_TIME: u32 = 20;

pub(super) async fn run(courier: Arc<Courier>) {
    loop {
        let started = Instant::now();
        for feed in &courier.feeds {
            match heal(&courier, feed).await {
                Err(Error::Stopping) => return,
                // The pages stay due, and the storage's trouble is logged where jobs are claimed.
                Err(error) => tracing::debug!(queue = feed.name(), %error, "cannot heal pages now"),
                Ok(()) => {}
            }
        }
        tokio::time::sleep((started.elapsed() * SHARE_OF_TIME).clamp(INTERVAL, 10 * INTERVAL)).await;
    }
}

/// Fills no more than half of the backlog, so that live work finds room.
async fn heal(courier: &Courier, feed: &Feed) -> Result<()> {
    let queue = feed.scheduler.own().name.clone();
    let mut search = TrySearch { queue, after: None, only_due: true, limit: ORDERS_AT_ONCE };
    loop {
        let due = courier.backend().next_tries(search.clone()).await?;
        let Some((at, url)) = due.last().and_then(KeyState::next_try) else { return Ok(()) };
        search.after = Some((*at, search.queue.digest_of(url)));

        let room = usize::try_from(feed.scheduler.spare_room().await?).unwrap_or(usize::MAX);
        if room == 0 {
            return Ok(());
        }
        let owned = courier.log.ends();
        let mut orders: Vec<Order> = due.iter().filter_map(|key| order_for(courier, feed, key)).collect();
        orders.retain(|order| owned.contains_key(&courier.log.partition_of(&order.url)));
        orders.truncate(room);
        courier.send_all(feed, orders.into_iter()).await?;
    }
}

fn order_for(courier: &Courier, feed: &Feed, key: &KeyState) -> Option<Order> {
    let has_failed = key.receipt.as_ref()?.status == JobState::Failed;
    if has_failed && !feed.heals {
        return None;
    }
    // Where several stores may share the jobs, a page that this one lacks may be another's.
    let knows_every_page = courier.log.is_shared() || !courier.backend().is_shared();
    let may_delete = key.content()?.is_deletion() || (has_failed && knows_every_page);
    let cause = if may_delete { Cause::AgainOrDelete } else { Cause::Again };
    Some(Order::new(&key.next_try()?.1, cause, BACKGROUND_PRIORITY))
}
