//! Empties the cache of the partitions that have gone to other instances.
//!
//! This instance hears of no purge in such a partition, so it must not keep the texts for long. It keeps them
//! for a while, because a partition often comes back, as after another instance's restart.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::kafka::topics::record::partition_of;
use crate::kafka::{Phase, Shared};
use crate::model::{Document, MAX_LISTING, Scan, UrlRange};
use crate::support::error::Result;

/// How long one call may keep the checkpoints waiting.
const TURN: Duration = Duration::from_millis(500);

/// The partitions that one assignment has left in the cache.
struct Left {
    /// Any later takeover starts another.
    epoch: u64,
    partitions: BTreeSet<i32>,
    /// The last Url that has been dealt with, once the work has begun.
    after: Option<String>,
}

pub(crate) struct Release {
    /// It leaves time for the erasure that follows.
    patience: Duration,
    /// Since when there has been something to release.
    since: Option<Instant>,
    left: Option<Left>,
}

impl Release {
    pub fn new(erase_within: Duration) -> Self {
        Self { patience: erase_within / 4, since: None, left: None }
    }

    /// Does some of the work, if it is due. `checkpoint` stores the offsets that the cache reflects.
    pub fn advance(&mut self, shared: &Shared, checkpoint: impl Fn() -> Result<()>) -> Result<()> {
        // A takeover waits for this lock before it restores anything.
        let epoch = shared.cache.hold_epoch();
        if self.left.as_ref().is_none_or(|left| left.epoch != *epoch) {
            self.left = left_behind(shared).map(|partitions| Left { epoch: *epoch, partitions, after: None });
        }
        let Some(left) = &mut self.left else { return Ok(()) };
        if left.partitions.is_empty() {
            self.since = None;
            return Ok(());
        }
        if self.since.get_or_insert_with(Instant::now).elapsed() < self.patience {
            return Ok(());
        }
        if left.after.is_none() {
            // From here on, even after a crash, these partitions are restored from their start.
            shared.cache.reach(&left.partitions.iter().map(|partition| (*partition, 0)).collect(), []);
            checkpoint()?;
        }
        left.blank_some(shared)
    }
}

/// `None` while it is not certain which partitions are ours. The epoch must be held, so that no restore
/// starts between the two snapshots.
fn left_behind(shared: &Shared) -> Option<BTreeSet<i32>> {
    let standing = shared.standing.snapshot();
    let held: BTreeSet<i32> = shared.cache.positions().reflected.keys().copied().collect();
    (standing.phase == Phase::Running).then(|| &held - &standing.owned)
}

impl Left {
    fn blank_some(&mut self, shared: &Shared) -> Result<()> {
        let (store, started) = (shared.documents.store()?, Instant::now());
        while started.elapsed() < TURN {
            let range = UrlRange::default().after(self.after.clone().unwrap_or_default()).deleted(true);
            let is_left =
                |url: &str| self.partitions.contains(&partition_of(url, shared.changelog.partitions));
            let listing = store.list(&Scan::listing(range, MAX_LISTING), is_left)?;
            for document in
                listing.pages.iter().map(|page| &page.document).filter(|document| !is_blank(document))
            {
                store.blank(document.url())?;
            }
            let Some(next) = listing.next else {
                tracing::info!(partitions = ?self.partitions, "emptied the cache of partitions that other instances own");
                shared.cache.forget(&std::mem::take(&mut self.partitions));
                break;
            };
            self.after = Some(next);
        }
        Ok(())
    }
}

fn is_blank(document: &Document) -> bool {
    *document == Document::deletion(document.url(), 0)
}
