//! Key layout and versioned records: the only code that imports sled.

mod directory;
mod documents;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod jobs;
mod journal;
mod kv;
mod record;
mod sled;
mod table;

#[cfg(feature = "cli")]
pub(crate) use self::sled::database::inspect;
pub(crate) use self::sled::database::{DatabaseOptions, SledDatabase};
pub(crate) use directory::Role;
pub use documents::DocumentStore;
pub(crate) use jobs::{Index, JobStore};
#[cfg(test)]
pub(crate) use kv::Faulty;
pub(crate) use table::Table;
