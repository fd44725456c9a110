//! Follows the changelog of the partitions that other instances own, so that taking one over is quick.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::changelog::POLL;
use super::status::Shared;
use super::{Halt, Step};

const FETCH_WAIT: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// The partitions to follow. The follower holds the lock while it writes to the store.
#[derive(Default)]
pub(super) struct Followed(Mutex<Arc<BTreeSet<i32>>>);

/// Once this returns, the follower writes to no partition outside `partitions`.
pub(super) fn follow(shared: &Shared, partitions: BTreeSet<i32>) {
    let mut followed = shared.followed.0.lock();
    let mut status = shared.status.lock();
    // Until a survey has found an end, the lag is not known.
    status.followed_ends = partitions.iter().map(|partition| (*partition, None)).collect();
    *followed = Arc::new(partitions);
}

pub(super) fn run(shared: &Shared) {
    while !shared.stop.is_cancelled() {
        let partitions = shared.followed.0.lock().clone();
        if partitions.is_empty() {
            std::thread::sleep(POLL);
            continue;
        }
        match copy_until_changed(shared, &partitions) {
            Ok(()) | Err(Halt::Interrupted) => {}
            Err(_) if shared.stop.is_cancelled() => {}
            Err(Halt::Fatal(error)) => shared.fail(error),
            Err(Halt::Retry(reason) | Halt::Rejoin(reason)) => {
                tracing::warn!(reason, "the standby is falling behind");
                std::thread::sleep(RETRY_PAUSE);
            }
        }
    }
}

/// Ends at the next call of [`follow`], even one with the same partitions: a restore may have moved them on.
fn copy_until_changed(shared: &Shared, partitions: &Arc<BTreeSet<i32>>) -> Step<()> {
    let copy = shared.changelog_copy();
    let from = shared.status.lock().reflected_in(partitions);
    let (from, _) = copy.bounds(from)?;
    let mut reader = copy.reader(from, FETCH_WAIT)?;
    reader.fetch(partitions.iter().copied())?;
    tracing::info!(?partitions, "following as a standby");
    let step = shared.documents.watchdog().watch("following the changelog");
    while !shared.stop.is_cancelled() {
        step.next("following the changelog");
        let followed = shared.followed.0.lock();
        if !Arc::ptr_eq(&followed, partitions) {
            break;
        }
        reader.copy_batch()?;
        shared.status.lock().reflected.extend(&reader.reached);
        parking_lot::MutexGuard::unlock_fair(followed);
    }
    Ok(())
}
