//! Key layouts and versioned records: the only code that imports a storage engine.

mod directory;
mod documents;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod jobs;
mod record;

use std::io;
#[cfg(feature = "cli")]
use std::path::Path;

pub(crate) use directory::Role;
#[cfg(feature = "cli-fold")]
pub(crate) use directory::check_space;
pub use documents::DocumentStore;
pub(crate) use documents::StoreOptions;
pub(crate) use documents::outbox::OutboxWriter;
pub(crate) use jobs::{Index, JOBS_FORMAT, JobStore, ReaderPlace};

#[cfg(test)]
pub(crate) use self::jobs::kv::Faulty;
pub(crate) use self::jobs::sled::database::{DatabaseOptions, SledDatabase};
pub(crate) use self::jobs::table::Table;
#[cfg(feature = "cli")]
use crate::support::error::Result;

/// Says why the data directory `data` could not be used, without changing anything in it.
#[cfg(feature = "cli")]
pub(crate) fn inspect(data: &Path, documents_are_cache: bool, min_free_bytes: u64) -> Result<()> {
    let existing = data.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    rustix::fs::access(existing.join("."), rustix::fs::Access::WRITE_OK)
        .map_err(|error| directory::io_error(existing, &error.into()))?;
    let role = if documents_are_cache { Role::Cache(String::new()) } else { Role::OnlyCopy };
    directory::inspect(&data.join("documents"), &role, documents::FORMAT)?;
    directory::inspect(&data.join("jobs"), &Role::OnlyCopy, JOBS_FORMAT)?;
    directory::check_space(existing, min_free_bytes)
}

/// Fails if a test has asked for that at the failpoint `name`.
fn injected(name: &str) -> io::Result<()> {
    if crate::support::failpoint::hit(name) { Err(io::Error::other("injected fault")) } else { Ok(()) }
}
