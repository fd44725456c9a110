//! Follows the changelog of the partitions that other instances own, so that taking one over is quick.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::MutexGuard;

use super::changelog::POLL;
use crate::kafka::{Halt, Shared, Step};

const FETCH_WAIT: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

pub(crate) fn run(shared: &Shared) {
    while !shared.stop.is_cancelled() {
        // The epoch is read first, so that partitions which have been replaced never pass for current ones.
        let epoch = *shared.cache.hold_epoch();
        let partitions = shared.cache.followed();
        if partitions.is_empty() {
            std::thread::sleep(POLL);
            continue;
        }
        match copy_until_changed(shared, epoch, &partitions) {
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

/// Ends at the next epoch, even one with the same partitions: a restore may have moved them on.
fn copy_until_changed(shared: &Shared, epoch: u64, partitions: &BTreeSet<i32>) -> Step<()> {
    let copy = shared.changelog_copy();
    let (from, _) = copy.bounds(shared.cache.reflected_in(partitions))?;
    let mut reader = copy.reader(from, FETCH_WAIT)?;
    reader.fetch(partitions.iter().copied())?;
    tracing::info!(?partitions, "following as a standby");
    let step = shared.documents.watchdog().watch("following the changelog");
    while !shared.stop.is_cancelled() {
        step.next("following the changelog");
        let held = shared.cache.hold_epoch();
        if *held != epoch {
            break;
        }
        reader.copy_batch()?;
        shared.cache.reach(&reader.reached, []);
        MutexGuard::unlock_fair(held);
    }
    Ok(())
}
