//! The task that reads the cache for the census.

use std::sync::Arc;
use std::time::Instant;

use super::census::IDLE_POLL;
use crate::kafka::topics::record::partition_of;
use crate::kafka::{Phase, Shared};
use crate::model::{MAX_LISTING, Scan, UrlRange};
use crate::support::error::Result;

/// It pauses for longer than each step has held the commits up.
pub(crate) async fn run(shared: Arc<Shared>) {
    while !shared.stop.is_cancelled() {
        let started = Instant::now();
        let has_read = step(&shared).await.unwrap_or(false);
        tokio::time::sleep(if has_read { started.elapsed() * 3 } else { IDLE_POLL }).await;
    }
}

async fn step(shared: &Shared) -> Result<bool> {
    if shared.census.tally().is_complete {
        return Ok(false);
    }
    let _settled = shared.settling.read().await;
    // The tally is read first, so that a takeover that begins after the standing was read voids this step.
    let (tally, standing) = (shared.census.tally(), shared.standing.snapshot());
    if standing.phase != Phase::Running || tally.is_complete {
        return Ok(false);
    }
    let (scan, count) =
        (Scan::listing(UrlRange::default().after(&tally.after), MAX_LISTING), shared.changelog.partitions);
    let read = shared
        .documents
        .scan_where(scan, move |url| standing.owned.contains(&partition_of(url, count)))
        .await?;
    shared.census.add_read(&tally, read);
    Ok(true)
}
