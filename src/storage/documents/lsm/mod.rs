//! The log-structured engine under the documents: fjall's `lsm-tree`, with our own journal and threads.
//!
//! A write goes to a buffer in memory, and to the journal if the store is the only copy. A full buffer
//! is sealed, and one thread writes it to the tree as a sorted run. Another thread compacts the runs,
//! and a third times the erasure of purged texts.
//! `docs/architecture.md` says why fjall's own journal and workers are not used.

mod blobs;
mod buffer;
mod compaction;
mod database;
mod engine;
mod erasure;
mod journal;
mod keys;
mod scan;
mod scavenge;
#[cfg(test)]
mod tests;
mod tree;

use std::io;

pub(crate) use database::LsmDatabase;
pub(crate) use engine::LsmOptions;
pub(crate) use erasure::request_erasure;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use scavenge::intact_records;
pub(crate) use scavenge::{has_records, scavenge};

/// Why the engine could not do something.
enum Fault {
    /// The disk or the system failed. The files may well be whole.
    Failed(String),
    /// The files are not as they were written.
    Damaged(String),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{InvalidData, InvalidInput, NotFound, UnexpectedEof};
        match error.kind() {
            NotFound => Self::Damaged("a file is missing".into()),
            UnexpectedEof | InvalidData | InvalidInput => Self::Damaged(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

impl From<lsm_tree::Error> for Fault {
    fn from(error: lsm_tree::Error) -> Self {
        match error {
            lsm_tree::Error::Io(error) => error.into(),
            lsm_tree::Error::ChecksumMismatch { .. } => Self::Damaged("a checksum is wrong".into()),
            error => Self::Damaged(format!("a file is missing or unreadable ({error:?})")),
        }
    }
}

/// Runs `work`. `lsm-tree` panics on some damaged files, so a panic counts as damage.
fn contained<T>(work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    crate::support::error::catch_panic(work).unwrap_or_else(|message| Err(Fault::Damaged(message)))
}
