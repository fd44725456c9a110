//! Builds a new store from what is intact in a damaged one, and leaves the damaged files as they are.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::lsm::scavenge;
use super::options::StoreOptions;
use super::{DocumentStore, layout};
use crate::storage::directory::{DRAFT, Directory, SALVAGE, SALVAGED, io_error, remove_files, sync_path};
use crate::support::error::Result;

/// Salvages the store at `damaged`, and returns where the new one is.
pub(super) fn salvage(directory: &Arc<Directory>, damaged: &Path, options: &StoreOptions) -> Result<PathBuf> {
    let failed = |error| io_error(&directory.path, &error);
    fs::create_dir_all(damaged).map_err(failed)?;
    remove_files(damaged, |name| name == DRAFT)?;
    let (draft, salvaged) = (damaged.join(DRAFT), damaged.join(SALVAGED));
    let store = DocumentStore::create_draft(directory, &draft, options)?;
    let mut documents = 0_u64;
    scavenge(damaged, |key, value| {
        let Ok((head, document)) = layout::decode(key, value) else { return Ok(()) };
        match store.head(document.url())? {
            Some(kept) if kept.rank() >= head.rank() => return Ok(()),
            Some(_) => {}
            None => documents += 1,
        }
        store.records.put(key, value)
    })?;
    store.sync()?;
    drop(store);
    fs::rename(&draft, &salvaged).and_then(|()| sync_path(damaged)).map_err(failed)?;
    fs::remove_file(directory.path.join(SALVAGE)).map_err(failed)?;
    sync_path(&directory.path).map_err(failed)?;
    tracing::warn!(
        documents,
        "what is left of {} is now in {}; the damaged files are unchanged, and not used again",
        damaged.display(),
        salvaged.display()
    );
    Ok(salvaged)
}
