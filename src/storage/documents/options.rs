//! The format and the settings that a store is opened with, whether for use or as a draft.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::DocumentStore;
use super::lsm::{LsmDatabase, LsmOptions};
use crate::storage::directory::{Directory, Role};
use crate::support::error::Result;

/// The newest format of a documents directory.
pub(crate) const FORMAT: u32 = 3;
/// The subdirectory that has the files, from format 2 on.
pub(super) const STORE: &str = "store";

/// A run is a blob file too. Smaller ones would be too many, and larger ones save nothing more.
const SMALLEST_RUN: usize = 1 << 20;
const LARGEST_RUN: usize = 64 << 20;

#[derive(Clone, Debug)]
pub(crate) struct StoreOptions {
    pub role: Role,
    /// For the two buffers and the cache, a third each.
    pub memory_bytes: usize,
    /// New data is refused below this.
    pub min_free_bytes: u64,
    pub erase_within: Duration,
}

impl StoreOptions {
    pub(super) fn engine(&self, journaled: bool) -> LsmOptions {
        let run_bytes = (self.memory_bytes / 3).clamp(SMALLEST_RUN, LARGEST_RUN);
        let cache_bytes = self.memory_bytes.saturating_sub(2 * run_bytes).max(SMALLEST_RUN) as u64;
        let Self { min_free_bytes, erase_within, .. } = *self;
        LsmOptions { journaled, run_bytes, cache_bytes, min_free_bytes, erase_within, is_draft: false }
    }
}

impl DocumentStore {
    /// A new store at `path` that is filled without a journal, and is whole only after a sync.
    pub(super) fn create_draft(
        directory: &Arc<Directory>,
        path: &Path,
        options: &StoreOptions,
    ) -> Result<Self> {
        LsmDatabase::create(directory, path)?;
        Self::open_draft(directory, path, options)
    }

    pub(super) fn open_draft(
        directory: &Arc<Directory>,
        path: &Path,
        options: &StoreOptions,
    ) -> Result<Self> {
        let options = LsmOptions { is_draft: true, ..options.engine(false) };
        Ok(Self { records: Arc::new(LsmDatabase::open(directory.clone(), path, options)?) })
    }
}
