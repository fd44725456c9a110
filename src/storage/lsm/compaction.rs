//! When to compact, and how far writing may run ahead of that.
//!
//! `lsm-tree` frees a blob file only in a compaction of every table that points into it. Its levelled
//! strategy does that only while the tree is small, so we add a compaction of the whole tree whenever too
//! much of the disk may be dead.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use lsm_tree::compaction::filter::Context;
use lsm_tree::compaction::{CompactionFilter, Factory, ItemAccessor, Leveled, Verdict};
use lsm_tree::{AbstractTree, AnyTree};

use super::Fault;
use super::tree::LATEST;

/// How many new runs are merged at once.
const RUNS_TO_MERGE: u8 = 16;
/// Past this many new runs, each further one is delayed a little longer than the last.
const UNDELAYED_RUNS: usize = 32;
const DELAY_PER_RUN: Duration = Duration::from_millis(50);
/// With this many new runs, new data is refused.
pub(super) const REFUSING_RUNS: usize = 160;
/// No run is written past this. `lsm-tree` stores their count in one byte.
const MOST_RUNS: usize = 200;
/// The whole tree is compacted once this share of its values may be dead.
const DEAD_SHARE: f64 = 0.4;

/// What the decisions here need to know of a tree.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Shape {
    entries: u64,
    /// The entries in the last level. Each other entry may have replaced one of them.
    settled_entries: u64,
    value_bytes: u64,
    /// The values that a compaction has found to be replaced.
    stale_bytes: u64,
    table_bytes: u64,
}

impl Shape {
    pub fn of(tree: &AnyTree) -> Self {
        let version = tree.current_version();
        let mut shape = Self {
            value_bytes: version.blob_files.on_disk_size(),
            stale_bytes: version.gc_stats().stale_bytes(),
            ..Self::default()
        };
        for level in version.iter_levels() {
            let tables = level.iter().flat_map(|run| run.iter());
            shape.settled_entries = tables.map(|table| table.metadata.item_count).sum();
            shape.entries += shape.settled_entries;
            shape.table_bytes += level.size();
        }
        shape
    }

    pub fn may_be_wasteful(&self) -> bool {
        if self.entries == 0 {
            return false;
        }
        let unstale_bytes = self.value_bytes.saturating_sub(self.stale_bytes) as f64;
        let surely_live = unstale_bytes * self.settled_entries as f64 / self.entries as f64;
        surely_live < self.value_bytes as f64 * (1.0 - DEAD_SHARE)
    }

    /// The most free disk that one compaction needs: for new tables, and for the live values of each blob
    /// file that it rewrites. Such a file has less than two live bytes for each dead one.
    pub fn room_to_compact(&self) -> u64 {
        self.table_bytes + (self.stale_bytes * 2).min(self.value_bytes.saturating_sub(self.stale_bytes))
    }
}

/// How long to hold back the next run, or `None` if it has to wait for a compaction.
pub(super) fn delay(runs: usize) -> Option<Duration> {
    (runs < MOST_RUNS).then(|| DELAY_PER_RUN * runs.saturating_sub(UNDELAYED_RUNS) as u32)
}

pub(super) struct Compactor {
    table_bytes: u64,
    /// The shape that the last compaction of the whole tree could not improve.
    settled: Shape,
}

impl Compactor {
    pub fn new(table_bytes: u64) -> Self {
        Self { table_bytes, settled: Shape::default() }
    }

    /// Does one compaction if one is due, and returns whether it did.
    pub fn step(&mut self, tree: &AnyTree) -> Result<bool, Fault> {
        let before = Shape::of(tree);
        if before.may_be_wasteful() && before != self.settled {
            tree.major_compact(self.table_bytes, LATEST)?;
            self.settled = before;
            return Ok(true);
        }
        let version = tree.current_version().id();
        let strategy =
            Leveled::default().with_l0_threshold(RUNS_TO_MERGE).with_table_target_size(self.table_bytes);
        tree.compact(Arc::new(strategy), LATEST)?;
        Ok(tree.current_version().id() != version)
    }
}

/// Once set, it makes a compaction fail at its next entry, so that a close need not wait for a long one.
/// The next start removes the files that the compaction had begun.
#[derive(Clone, Default)]
pub(super) struct Closing(Arc<AtomicBool>);

impl Closing {
    pub fn set(&self) {
        self.0.store(true, Relaxed);
    }

    pub fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

impl Factory for Closing {
    fn name(&self) -> &str {
        "closing"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        Box::new(self.clone())
    }
}

impl CompactionFilter for Closing {
    fn filter_item(&mut self, _: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        if self.is_set() {
            return Err(std::io::Error::other("the store is closing").into());
        }
        Ok(Verdict::Keep)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_known_and_possible_waste_call_for_a_whole_compaction() {
        let tidy = Shape { entries: 100, settled_entries: 100, value_bytes: 1000, ..Shape::default() };
        assert!(!tidy.may_be_wasteful() && !Shape::default().may_be_wasteful());
        assert!(!Shape { settled_entries: 70, ..tidy }.may_be_wasteful());
        assert!(!Shape { stale_bytes: 300, ..tidy }.may_be_wasteful());
        assert!(Shape { settled_entries: 70, stale_bytes: 300, ..tidy }.may_be_wasteful());
    }

    #[test]
    fn writing_slows_down_before_it_stops() {
        assert_eq!(delay(UNDELAYED_RUNS), Some(Duration::ZERO));
        assert!(delay(REFUSING_RUNS) > delay(UNDELAYED_RUNS + 1));
        assert_eq!(delay(MOST_RUNS), None);
    }
}
