//! sled, with a real fsync, a guard on free space, and fatal errors.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::durable::DurableLog;
use super::recovery::{Recovered, recover};
use super::syncs_file::{SYNCS_KEY, SyncsFile};
use crate::error::{Error, Result, catch_panic};
use crate::failpoint;
use crate::storage::directory::{self, Directory, Role, io_error};
use crate::storage::kv::{Kv, Value, scan_bounds};

#[derive(Clone, Debug)]
pub(crate) struct DatabaseOptions {
    pub role: Role,
    pub cache_bytes: u64,
    /// New data is refused below this, because sled can hang on a full disk.
    pub min_free_bytes: u64,
}

impl Default for DatabaseOptions {
    fn default() -> Self {
        Self { role: Role::OnlyCopy, cache_bytes: 16 << 20, min_free_bytes: 128 << 20 }
    }
}

pub(crate) struct SledDatabase {
    db: sled::Db,
    /// After `db`, so that it is dropped after it.
    log: SyncedLog,
    syncs: Mutex<u64>,
    /// sled rolls nothing back after an error, so the first one ends all use.
    failure: OnceLock<Error>,
    min_free_bytes: u64,
    directory: Directory,
}

struct SyncedLog {
    file: File,
    durable: DurableLog,
    syncs_file: SyncsFile,
}

impl Drop for SyncedLog {
    /// sled's background threads can still shorten the file, until they give up its lock.
    fn drop(&mut self) {
        const PATIENCE: Duration = Duration::from_millis(200);
        let started = Instant::now();
        while self.file.try_lock().is_err() {
            if started.elapsed() > PATIENCE {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let _ = self.syncs_file.stopped(&self.file);
    }
}

impl SledDatabase {
    pub fn open(path: &Path, options: &DatabaseOptions) -> Result<Self> {
        let mut directory = Directory::open(path, &options.role)?;
        check_space(path, options.min_free_bytes.min(MIN_FREE_TO_OPEN))?;
        let Recovered { db, files, log, durable, syncs_file, syncs } =
            match recover(&directory, options.cache_bytes) {
                Err(error) if options.role != Role::OnlyCopy && directory.initialised => {
                    let message = error.to_string();
                    // Without the advice, which is for the only copy.
                    let damage = message.split("; ").next().unwrap_or_default();
                    tracing::warn!(damage, "rebuilding the cache");
                    directory.discard()?;
                    recover(&directory, options.cache_bytes)?
                }
                recovered => recovered?,
            };
        let database = Self {
            db,
            log: SyncedLog { file: log, durable, syncs_file },
            syncs: Mutex::new(syncs),
            failure: OnceLock::new(),
            min_free_bytes: options.min_free_bytes,
            directory,
        };
        database.sync()?;
        if cfg!(target_os = "linux") && !database.log.durable.is_intercepted() {
            tracing::warn!(
                "sled's calls of sync_file_range do not reach docfold, so a power failure can damage {}; link \
                 docfold into the program, or link its shared library with -Bsymbolic-functions",
                path.display()
            );
        }
        if !database.directory.initialised {
            File::open(files.join("conf"))
                .and_then(|conf| conf.sync_all())
                .map_err(|error| io_error(path, &error))?;
            database.directory.mark()?;
        }
        Ok(database)
    }

    fn guarded<T>(&self, work: impl FnOnce() -> sled::Result<T>) -> Result<T> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        let failure = match catch_panic(work) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(sled::Error::Io(error))) if error.kind() != io::ErrorKind::UnexpectedEof => {
                Error::Storage(format!("the database in {} failed: {error}", self.directory.path.display()))
            }
            Ok(Err(error)) => self.directory.condemn(error),
            Err(panic) => self.directory.condemn(panic),
        };
        Err(self.failure.get_or_init(|| failure).clone())
    }
}

/// Says why the data directory `data` could not be used, without changing anything in it.
pub(crate) fn inspect(data: &Path, documents_are_cache: bool, min_free_bytes: u64) -> Result<()> {
    let existing = data.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    rustix::fs::access(existing.join("."), rustix::fs::Access::WRITE_OK)
        .map_err(|error| io_error(existing, &error.into()))?;
    let role = if documents_are_cache { Role::Cache(String::new()) } else { Role::OnlyCopy };
    directory::inspect(&data.join("documents"), &role)?;
    directory::inspect(&data.join("jobs"), &Role::OnlyCopy)?;
    check_space(existing, min_free_bytes)
}

/// Opening writes a snapshot, so it needs some room, but must work where new data is refused.
const MIN_FREE_TO_OPEN: u64 = 8 << 20;

fn check_space(path: &Path, needed: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(path).map_err(|error| io_error(path, &error.into()))?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    if free >= needed {
        return Ok(());
    }
    Err(Error::Overloaded(format!(
        "the disk of {} is nearly full: {free} bytes are free and {needed} must be (min-free-disk)",
        path.display()
    )))
}

fn injected(name: &str) -> io::Result<()> {
    if failpoint::hit(name) { Err(io::Error::other("injected fault")) } else { Ok(()) }
}

impl Kv for SledDatabase {
    fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        self.guarded(|| self.db.get(key))
    }

    fn set(&self, key: &[u8], value: Option<Value>) -> Result<()> {
        self.guarded(|| {
            injected("storage::write")?;
            match value {
                Some(value) => self.db.insert(key, value).map(drop),
                None => self.db.remove(key).map(drop),
            }
        })
    }

    fn scan(&self, prefix: &[u8], after: Option<&[u8]>, limit: usize) -> Result<Vec<(Value, Value)>> {
        self.guarded(|| {
            let entries = self.db.range::<&[u8], _>(scan_bounds(prefix, after));
            let inside = |entry: &sled::Result<(Value, Value)>| {
                entry.as_ref().map_or(true, |(key, _)| key.starts_with(prefix))
            };
            entries.take_while(inside).take(limit).collect()
        })
    }

    fn keys_back(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Value>> {
        self.guarded(|| self.db.range(start..end).keys().rev().take(limit).collect())
    }

    fn sync(&self) -> Result<()> {
        let mut count = self.syncs.lock();
        *count += 1;
        self.guarded(|| {
            self.db.insert(SYNCS_KEY, &count.to_be_bytes())?;
            self.db.flush()?;
            injected("storage::sync")?;
            if !self.log.durable.is_intercepted() {
                self.log.file.sync_data()?;
            }
            Ok(self.log.syncs_file.synced(*count)?)
        })
    }

    fn check_space(&self) -> Result<()> {
        self.guarded(|| Ok(()))?;
        check_space(&self.directory.path, self.min_free_bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::FileExt;

    use super::*;

    fn open(path: &Path, role: Role) -> Result<SledDatabase> {
        SledDatabase::open(path, &DatabaseOptions { role, ..Default::default() })
    }

    fn filled(role: Role) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        let database = open(dir.path(), role).unwrap();
        for key in 0..50u8 {
            database.set(&[b'k', key], Some(vec![key; 1000].into())).unwrap();
            database.sync().unwrap();
        }
        dir
    }

    fn refusal(path: &Path, role: Role) -> String {
        open(path, role).err().expect("it opened").to_string()
    }

    const DAMAGE: [fn(&Path); 4] = [
        |dir| fs::remove_file(dir.join("db")).unwrap(),
        |dir| File::options().write(true).open(dir.join("db")).unwrap().set_len(0).unwrap(),
        |dir| File::options().write(true).open(dir.join("db")).unwrap().write_all_at(&[7; 99], 9000).unwrap(),
        |dir| fs::remove_file(dir.join("FORMAT")).unwrap(),
    ];

    #[test]
    fn damage_to_the_only_copy_is_reported_every_time() {
        for damage in DAMAGE {
            let dir = filled(Role::OnlyCopy);
            damage(dir.path());
            for _ in 0..2 {
                let message = refusal(dir.path(), Role::OnlyCopy);
                assert!(message.contains("is damaged"), "{message}");
            }
        }
    }

    #[test]
    fn a_damaged_cache_starts_empty() {
        for damage in &DAMAGE[..3] {
            let dir = filled(Role::Cache("a".into()));
            damage(dir.path());
            assert_eq!(open(dir.path(), Role::Cache("a".into())).unwrap().scan(b"k", None, 9).unwrap(), []);
        }
    }

    #[test]
    fn a_cache_is_kept_only_for_its_own_origin() {
        let dir = filled(Role::Cache("a".into()));
        assert!(refusal(dir.path(), Role::OnlyCopy).contains("is a cache of Kafka"));
        assert!(open(dir.path(), Role::Cache("a".into())).unwrap().get(b"k\0").unwrap().is_some());
        assert!(open(dir.path(), Role::Cache("b".into())).unwrap().get(b"k\0").unwrap().is_none());
    }

    #[test]
    fn the_only_copy_is_never_taken_for_a_cache() {
        let dir = filled(Role::OnlyCopy);
        assert!(refusal(dir.path(), Role::Cache("a".into())).contains("only copy"));
        fs::remove_file(dir.path().join("FORMAT")).unwrap();
        assert!(refusal(dir.path(), Role::Cache("a".into())).contains("is damaged"));
        assert!(dir.path().join("db").exists());
    }

    #[test]
    fn a_half_written_snapshot_does_not_stop_the_next_open() {
        let dir = filled(Role::OnlyCopy);
        fs::write(dir.path().join("snap.00000000FFFFFFFF.generating"), "half").unwrap();
        assert!(open(dir.path(), Role::OnlyCopy).unwrap().get(b"k\0").unwrap().is_some());
    }
}
