//! When to compact, and how far writing may run ahead of that.
//!
//! `lsm-tree`'s levelled strategy merges the tables. A blob file is freed only once no table points into it,
//! so we add a compaction of the whole tree, which also empties some blob files. It is due when too much of
//! the disk may be dead, when there are too many small files, and for an erasure.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use lsm_tree::compaction::Leveled;
use lsm_tree::{AbstractTree, AnyTree};

use super::Fault;
use super::blobs::{self, FileId, Steering, Usage};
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
/// New keys count as live only up to this many times the last level's, since many small ones could hide that
/// large values have died.
const TRUSTED_GROWTH: u64 = 3;
/// Such a compaction empties each blob file of which this share is dead.
const STALE_SHARE: f64 = 0.35;
/// One compaction moves no more than this, or a quarter of all values if that is more.
const MOVED_BYTES: u64 = 256 << 20;
/// A tree may have this many small blob files, and one more for each `TABLE_BYTES_PER_SMALL_FILE`. Merging
/// them rewrites every table, so a large tree does that less often.
const SMALL_FILES: u64 = 32;
const TABLE_BYTES_PER_SMALL_FILE: u64 = 1 << 20;

/// What the decisions here need to know of a tree.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Shape {
    entries: u64,
    /// The entries in the last level. Each other entry may have replaced one of them.
    settled_entries: u64,
    value_bytes: u64,
    /// The values that a compaction has found to be replaced.
    stale_bytes: u64,
    table_bytes: u64,
    small_files: u64,
}

impl Shape {
    /// It leaves the small files uncounted.
    fn of(tree: &AnyTree) -> Self {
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

    /// The tree is known to have `keys` different keys.
    fn may_be_wasteful(&self, keys: u64) -> bool {
        if self.entries == 0 {
            return false;
        }
        let live_entries =
            keys.clamp(self.settled_entries, self.settled_entries.saturating_mul(TRUSTED_GROWTH));
        let unstale_bytes = self.value_bytes.saturating_sub(self.stale_bytes) as f64;
        let surely_live = unstale_bytes * live_entries as f64 / self.entries as f64;
        surely_live < self.value_bytes as f64 * (1.0 - DEAD_SHARE)
    }

    fn is_crowded(&self) -> bool {
        self.small_files > SMALL_FILES + self.table_bytes / TABLE_BYTES_PER_SMALL_FILE
    }
}

/// How long to hold back the next run, or `None` if it has to wait for a compaction.
pub(super) fn delay(runs: usize) -> Option<Duration> {
    (runs < MOST_RUNS).then(|| DELAY_PER_RUN * runs.saturating_sub(UNDELAYED_RUNS) as u32)
}

/// The next compaction.
pub(super) struct Task {
    /// The most free disk that it needs.
    pub room: u64,
    /// For a compaction of the whole tree, the blob files to empty.
    to_empty: Option<HashSet<FileId>>,
}

/// How far the removal of replaced values has come.
enum Erasure {
    /// A compaction of the whole tree must first show which values have been replaced.
    Settling,
    /// These files have some.
    Emptying(HashSet<FileId>),
}

pub(super) struct Compactor {
    steering: Steering,
    run_bytes: u64,
    /// The shape that the last compaction of the whole tree could not improve.
    settled: Shape,
    /// Whether each blob file is small. A file never changes, so it is looked at once.
    is_small: HashMap<FileId, bool>,
    erasure: Option<Erasure>,
}

impl Compactor {
    pub fn new(steering: Steering, run_bytes: u64) -> Self {
        Self { steering, run_bytes, settled: Shape::default(), is_small: HashMap::new(), erasure: None }
    }

    /// Makes the next compactions remove every value that has been replaced by now.
    pub fn begin_erasure(&mut self) {
        self.erasure.get_or_insert(Erasure::Settling);
    }

    pub fn is_erasing(&self) -> bool {
        self.erasure.is_some()
    }

    /// Chooses the next compaction, for a tree of at least `keys` different keys on a disk that has `free_bytes`.
    pub fn plan(&mut self, tree: &AnyTree, keys: u64, free_bytes: u64) -> Result<Task, Fault> {
        let shape = self.shape_of(tree)?;
        let is_untidy = (shape.may_be_wasteful(keys) || shape.is_crowded()) && shape != self.settled;
        if !is_untidy && !self.is_erasing() {
            return Ok(Task { room: shape.table_bytes, to_empty: None });
        }
        self.settled = shape;

        let affordable = free_bytes.saturating_sub(shape.table_bytes) / 2;
        let budget = MOVED_BYTES.max(shape.value_bytes / 4).min(affordable);
        let mut files: Vec<_> = blobs::survey(tree)?.into_iter().collect();
        files.retain(|(id, usage)| usage.live_bytes > 0 && self.is_to_empty(*id, usage, &shape));
        files.sort_by_key(|(id, _)| !self.is_to_erase(*id));
        let (mut to_empty, mut moved) = (HashSet::new(), 0);
        for (id, usage) in files {
            if to_empty.is_empty() || moved + usage.live_bytes <= budget {
                to_empty.insert(id);
                moved += usage.live_bytes;
            }
        }
        Ok(Task { room: shape.table_bytes + moved, to_empty: Some(to_empty) })
    }

    /// Carries out `task`, and returns whether the tree has changed or there is more to do.
    pub fn run(&mut self, tree: &AnyTree, task: Task) -> Result<bool, Fault> {
        if let Some(files) = task.to_empty {
            self.steering.empty(tree, files);
            tree.major_compact(self.run_bytes, LATEST)?;
            self.advance_erasure(tree)?;
            return Ok(true);
        }
        let version = tree.current_version().id();
        let strategy =
            Leveled::default().with_l0_threshold(RUNS_TO_MERGE).with_table_target_size(self.run_bytes);
        tree.compact(Arc::new(strategy), LATEST)?;
        Ok(tree.current_version().id() != version)
    }

    fn shape_of(&mut self, tree: &AnyTree) -> Result<Shape, Fault> {
        let version = tree.current_version();
        self.is_small.retain(|id, _| version.blob_files.contains_key(*id));
        for file in version.blob_files.iter() {
            if !self.is_small.contains_key(&file.id()) {
                self.is_small.insert(file.id(), file.path().metadata()?.len() < self.run_bytes / 4);
            }
        }
        let small_files = self.is_small.values().filter(|is_small| **is_small).count() as u64;
        Ok(Shape { small_files, ..Shape::of(tree) })
    }

    fn is_to_empty(&self, id: FileId, usage: &Usage, shape: &Shape) -> bool {
        let is_stale = usage.dead_records > 0
            && (usage.live_bytes as f64) < usage.file_bytes as f64 * (1.0 - STALE_SHARE);
        is_stale || self.is_to_erase(id) || (shape.is_crowded() && self.is_small.get(&id) == Some(&true))
    }

    fn is_to_erase(&self, id: FileId) -> bool {
        matches!(&self.erasure, Some(Erasure::Emptying(files)) if files.contains(&id))
    }

    fn advance_erasure(&mut self, tree: &AnyTree) -> Result<(), Fault> {
        let mut files = match self.erasure.take() {
            None => return Ok(()),
            Some(Erasure::Emptying(files)) => files,
            Some(Erasure::Settling) => blobs::survey(tree)?
                .into_iter()
                .filter(|(_, usage)| usage.dead_records > 0)
                .map(|(id, _)| id)
                .collect(),
        };
        let version = tree.current_version();
        files.retain(|id| version.blob_files.contains_key(*id));
        self.erasure = (!files.is_empty()).then_some(Erasure::Emptying(files));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_known_and_possible_waste_call_for_a_whole_compaction() {
        let tidy = Shape { entries: 100, settled_entries: 100, value_bytes: 1000, ..Shape::default() };
        assert!(!tidy.may_be_wasteful(0) && !Shape::default().may_be_wasteful(0));
        assert!(!Shape { settled_entries: 70, ..tidy }.may_be_wasteful(0));
        assert!(!Shape { stale_bytes: 300, ..tidy }.may_be_wasteful(0));
        assert!(Shape { settled_entries: 70, stale_bytes: 300, ..tidy }.may_be_wasteful(0));
    }

    #[test]
    fn entries_of_new_keys_are_no_waste() {
        let growing = Shape { entries: 100, settled_entries: 30, value_bytes: 1000, ..Shape::default() };
        assert!(growing.may_be_wasteful(50) && !growing.may_be_wasteful(70));
        assert!(Shape { settled_entries: 10, ..growing }.may_be_wasteful(100));
        assert!(Shape { stale_bytes: 500, ..growing }.may_be_wasteful(100));
    }

    #[test]
    fn writing_slows_down_before_it_stops() {
        assert_eq!(delay(UNDELAYED_RUNS), Some(Duration::ZERO));
        assert!(delay(REFUSING_RUNS) > delay(UNDELAYED_RUNS + 1));
        assert_eq!(delay(MOST_RUNS), None);
    }
}
