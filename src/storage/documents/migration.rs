//! Copies a store of format 1 into the newest format.
//!
//! Until the FORMAT file names that, the new files are a draft that the next start throws away, and
//! the former release can still open the directory. So a kill or a full disk costs only time.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use xxhash_rust::xxh3::Xxh3;

use super::options::{STORE, StoreOptions};
use super::{DocumentStore, FORMAT, format_1};
use crate::model::{Document, Head};
use crate::storage::directory::{Directory, SALVAGE, latest_salvage, remove_files};
use crate::storage::{DatabaseOptions, SledDatabase};
use crate::support::error::{Error, Result};
use crate::support::failpoint;

const LOG_INTERVAL: Duration = Duration::from_secs(2);

/// Some documents, whatever their order.
#[derive(Default, PartialEq, Eq)]
struct Fingerprint {
    documents: u64,
    bytes: u64,
    sum: u64,
}

/// Adds up the documents of one pass, and logs how far it has come.
struct Pass {
    name: &'static str,
    seen: Fingerprint,
    logged: Instant,
}

impl Pass {
    fn new(name: &'static str) -> Self {
        Self { name, seen: Fingerprint::default(), logged: Instant::now() }
    }

    fn add(&mut self, head: Head, document: &Document) {
        let mut hasher = Xxh3::new();
        (head, document.url(), document.text()).hash(&mut hasher);
        self.seen.sum = self.seen.sum.wrapping_add(hasher.finish());
        self.seen.documents += 1;
        self.seen.bytes += document.size() as u64;
        if self.logged.elapsed() > LOG_INTERVAL {
            self.logged = Instant::now();
            let Fingerprint { documents, bytes, .. } = self.seen;
            tracing::info!(documents, megabytes = bytes / 1_000_000, "migrating: {}", self.name);
        }
    }
}

pub(super) fn migrate(directory: &Arc<Directory>, options: &StoreOptions) -> Result<()> {
    tracing::info!(directory = %directory.path.display(), "migrating the documents to format {FORMAT}");
    let started = Instant::now();
    let has_old_files =
        [directory.path.clone(), latest_salvage(&directory.path)].iter().any(|path| path.join("db").exists());
    if !has_old_files && directory.path.join(STORE).exists() {
        return Err(directory.damaged("its FORMAT file names format 1, and its files are of a later one"));
    }
    let remove_draft = || remove_files(&directory.path, |name| name == STORE);
    remove_draft()?;
    let documents = match copy_and_verify(directory, options) {
        Ok(documents) => documents,
        Err(error) => {
            let _ = remove_draft();
            return Err(Error::Storage(format!(
                "{error}; the migration to format {FORMAT} has been undone, and begins again at the next start, \
                 with a second copy of the documents on the disk"
            )));
        }
    };
    failpoint::hit("migration::verified");
    directory.mark(FORMAT)?;
    failpoint::hit("migration::marked");
    tracing::info!(documents, took = ?started.elapsed(), "migrated");
    Ok(())
}

/// Returns how many documents there are.
fn copy_and_verify(directory: &Arc<Directory>, options: &StoreOptions) -> Result<u64> {
    let path = directory.path.join(STORE);
    let salvaging = directory.path.join(SALVAGE).exists();
    let old_options =
        DatabaseOptions { min_free_bytes: options.min_free_bytes, ..DatabaseOptions::default() };
    let old = SledDatabase::open_in(directory.clone(), &old_options)?;
    let new = DocumentStore::create_draft(directory, &path, options)?;
    let mut copied = Pass::new("copying");
    format_1::for_each(&old, format_1::HEADS, |key, value| match format_1::decode(&old, key, value) {
        Ok((head, document)) => {
            failpoint::hit("migration::copying");
            copied.add(head, &document);
            new.put(document.url(), head, &document.text, &document.meta)
        }
        Err(error) if salvaging => {
            tracing::warn!(%error, "leaving out a document");
            Ok(())
        }
        Err(error) => Err(directory.salvageable(error)),
    })?;
    format_1::for_each(&old, format_1::NOTES, |key, value| new.records.put(key, value))?;
    new.sync()?;
    drop((old, new));

    let mut verified = Pass::new("verifying");
    DocumentStore::open_draft(directory, &path, options)?
        .for_each(|head, document| verified.add(head, document))?;
    if verified.seen != copied.seen {
        return Err(directory.failed("the new files do not hold what was written to them"));
    }
    Ok(copied.seen.documents)
}
