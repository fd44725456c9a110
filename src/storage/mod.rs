//! Key layout and versioned records: the only code that imports sled.

mod audit;
mod body;
mod database;
mod directory;
mod documents;
mod durable;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod jobs;
mod journal;
mod kv;
mod record;
mod recovery;
mod table;
mod witness;

#[cfg(feature = "cli")]
pub(crate) use database::inspect;
pub(crate) use database::{Database, DatabaseOptions};
pub(crate) use directory::Role;
pub use documents::DocumentStore;
pub(crate) use jobs::{Index, JobStore};
#[cfg(test)]
pub(crate) use kv::Faulty;
pub(crate) use table::Table;
