//! Opens a documents directory, whether it is new, of an older format, or damaged.

use std::path::Path;
use std::sync::Arc;

use super::lsm::LsmDatabase;
use super::options::{FORMAT, STORE, StoreOptions};
use super::{DocumentStore, lsm, migration, salvage};
use crate::storage::directory::{self, Directory, Role, SALVAGE, remove_files};
use crate::storage::jobs::sled::{copies, recovery};
use crate::support::error::Result;

impl DocumentStore {
    /// Opens or creates the store in the directory `path`. A cache that is damaged starts empty.
    pub(crate) fn open(path: &Path, options: &StoreOptions) -> Result<Self> {
        let directory = Arc::new(Directory::open(path, &options.role, FORMAT)?);
        let Some(format) = directory.format else { return Self::set_up(&directory, options) };
        let opened = Self::reopen(&directory, format, options);
        match directory.damage() {
            Some(damage) if opened.is_err() && options.role != Role::OnlyCopy => {
                tracing::warn!(directory = %path.display(), damage, "rebuilding the cache");
                directory.discard()?;
                Self::set_up(&directory, options)
            }
            _ => opened,
        }
    }

    fn set_up(directory: &Arc<Directory>, options: &StoreOptions) -> Result<Self> {
        let path = directory.path.join(STORE);
        if lsm::has_records(&path)
            || lsm::has_records(&directory::latest_salvage(&path))
            || recovery::has_commits(&directory.path)
        {
            return Err(directory.damaged("its FORMAT file is missing"));
        }
        remove_files(&directory.path, |name| name == STORE)?;
        directory::check_last_space(&directory.path, options.min_free_bytes)?;
        LsmDatabase::create(directory, &path)?;
        directory.mark(FORMAT)?;
        Self::reopen(directory, FORMAT, options)
    }

    fn reopen(directory: &Arc<Directory>, format: u32, options: &StoreOptions) -> Result<Self> {
        if format == 1 {
            migration::migrate(directory, options)?;
        }
        let mut path = directory::latest_salvage(&directory.path.join(STORE));
        let only_copy = options.role == Role::OnlyCopy;
        if only_copy && directory.path.join(SALVAGE).exists() {
            path = salvage::salvage(directory, &path, options)?;
        }
        if format == 2 {
            // Format 2 left the texts of purged pages in its files. It has the same layout, with fewer fields.
            LsmDatabase::verify(directory, &path, only_copy)?;
            lsm::request_erasure(&path).map_err(|error| directory.failed(error))?;
            directory.mark(FORMAT)?;
        }
        let database = LsmDatabase::open(directory.clone(), &path, options.engine(only_copy))?;
        let store = Self { records: Arc::new(database) };
        store.sync()?;
        // A kill can come between a migration and this.
        copies::remove_database(&directory.path)?;
        Ok(store)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn open(path: &Path, role: Role) -> Result<DocumentStore> {
        DocumentStore::open(
            path,
            &StoreOptions {
                role,
                memory_bytes: 0,
                min_free_bytes: 0,
                erase_within: std::time::Duration::MAX,
            },
        )
    }

    fn cache(origin: &str) -> Role {
        Role::Cache(origin.into())
    }

    fn filled(role: Role) -> tempfile::TempDir {
        let directory = tempfile::tempdir().unwrap();
        let store = open(directory.path(), role).unwrap();
        store.set_note("note", &7).unwrap();
        store.sync().unwrap();
        directory
    }

    fn note(path: &Path, role: Role) -> Option<i32> {
        open(path, role).unwrap().note("note").unwrap()
    }

    fn refusal(path: &Path, role: Role) -> String {
        open(path, role).err().expect("it opened").to_string()
    }

    #[test]
    fn a_damaged_cache_starts_empty() {
        for lost in ["store/tree/current", "store/tree/blobs/0"] {
            let directory = filled(cache("a"));
            fs::remove_file(directory.path().join(lost)).unwrap();
            assert_eq!(note(directory.path(), cache("a")), None);
        }
    }

    #[test]
    fn a_cache_is_kept_only_for_its_own_origin() {
        let directory = filled(cache("a"));
        assert!(refusal(directory.path(), Role::OnlyCopy).contains("is a cache of Kafka"));
        assert_eq!(note(directory.path(), cache("a")), Some(7));
        assert_eq!(note(directory.path(), cache("b")), None);
    }

    #[test]
    fn the_only_copy_is_never_taken_for_a_cache_or_for_a_new_store() {
        let directory = filled(Role::OnlyCopy);
        let marker = directory.path().join("FORMAT");
        assert!(refusal(directory.path(), cache("a")).contains("only copy"));
        fs::remove_file(&marker).unwrap();
        for role in [cache("a"), Role::OnlyCopy] {
            assert!(refusal(directory.path(), role).contains("is damaged"));
        }
        fs::write(&marker, "docfold format 2\nonly copy\n").unwrap();
        assert_eq!(note(directory.path(), Role::OnlyCopy), Some(7));
    }

    #[test]
    fn a_format_file_that_was_set_back_costs_no_document() {
        let directory = filled(Role::OnlyCopy);
        let marker = directory.path().join("FORMAT");
        fs::write(&marker, "docfold format 1\nonly copy\n").unwrap();
        assert!(refusal(directory.path(), Role::OnlyCopy).contains("its files are of a later one"));
        fs::write(&marker, "docfold format 2\nonly copy\n").unwrap();
        assert_eq!(note(directory.path(), Role::OnlyCopy), Some(7));
    }

    #[test]
    fn a_later_format_is_refused() {
        let directory = filled(Role::OnlyCopy);
        fs::write(directory.path().join("FORMAT"), "docfold format 4\nonly copy\n").unwrap();
        assert!(refusal(directory.path(), Role::OnlyCopy).contains("upgrade docfold"));
    }
}
