//! sled, with a real fsync, a guard on free space, and fatal errors.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::copies;
use super::durable::DurableLog;
use super::recovery::{Recovered, recover};
use super::syncs_file::{SYNCS_KEY, SyncsFile};
use super::usage::{USAGE_KEY, Usage};
use crate::storage::directory::{Directory, Role, check_last_space, check_space, io_error, sync_path};
use crate::storage::injected;
use crate::storage::jobs::kv::{Kv, Value, scan_bounds};
use crate::support::error::{Error, Result, catch_panic};

#[derive(Clone, Debug)]
pub(crate) struct DatabaseOptions {
    /// New data is refused below this, because sled can hang on a full disk.
    pub min_free_bytes: u64,
    /// The time within which a purged text leaves the files.
    pub erase_within: Duration,
    /// The newest format of this kind of directory. An older one is marked as this when it is opened.
    pub format: u32,
}

impl Default for DatabaseOptions {
    fn default() -> Self {
        Self { min_free_bytes: 128 << 20, erase_within: Duration::from_secs(3600), format: 1 }
    }
}

pub(crate) struct SledDatabase {
    pub(super) logs: RwLock<Logs>,
    /// sled rolls nothing back after an error, so the first one ends all use.
    failure: OnceLock<Error>,
    pub(super) options: DatabaseOptions,
    pub(super) directory: Arc<Directory>,
}

pub(super) struct Logs {
    pub current: Arc<OpenLog>,
    /// During a rewrite, this gets every write too.
    pub other: Option<Arc<OpenLog>>,
}

/// One set of sled's files.
pub(super) struct OpenLog {
    pub db: sled::Db,
    /// After `db`, so that it is dropped after it.
    log: SyncedLog,
    syncs: Mutex<u64>,
    pub usage: Usage,
}

impl OpenLog {
    pub fn of(Recovered { db, log, durable, syncs_file, syncs, usage, .. }: Recovered) -> Self {
        Self { db, log: SyncedLog { file: log, durable, syncs_file }, syncs: Mutex::new(syncs), usage }
    }

    pub fn length(&self) -> io::Result<u64> {
        Ok(self.log.file.metadata()?.len())
    }

    pub fn sync(&self) -> sled::Result<()> {
        let mut count = self.syncs.lock();
        *count += 1;
        self.db.insert(USAGE_KEY, self.usage.to_stored())?;
        self.db.insert(SYNCS_KEY, &count.to_be_bytes())?;
        self.db.flush()?;
        injected("storage::sync")?;
        if !self.log.durable.is_intercepted() {
            self.log.file.sync_data()?;
        }
        Ok(self.log.syncs_file.synced(*count)?)
    }

    pub fn set(&self, key: &[u8], value: Option<Value>) -> sled::Result<()> {
        let length = value.as_ref().map(|value| value.len());
        let old = match value {
            Some(value) => self.db.insert(key, value)?,
            None => self.db.remove(key)?,
        };
        self.usage.count(key, old.map(|old| old.len()), length);
        Ok(())
    }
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
        Self::open_in(Arc::new(Directory::open(path, &Role::OnlyCopy, options.format)?), options)
    }

    pub fn open_in(directory: Arc<Directory>, options: &DatabaseOptions) -> Result<Self> {
        let path = &directory.path.clone();
        check_last_space(path, options.min_free_bytes)?;
        let recovered = recover(&directory)?;
        let (files, current) = (recovered.files.clone(), Arc::new(OpenLog::of(recovered)));
        let logs = RwLock::new(Logs { current: current.clone(), other: None });
        let database = Self { logs, failure: OnceLock::new(), options: options.clone(), directory };
        database.sync()?;
        if cfg!(target_os = "linux") && !current.log.durable.is_intercepted() {
            tracing::warn!(
                "sled's calls of sync_file_range do not reach docfold, so a power failure can damage {}; link \
                 docfold into the program, or link its shared library with -Bsymbolic-functions",
                path.display()
            );
        }
        if database.directory.format < Some(options.format) {
            sync_path(&files.join("conf")).map_err(|error| io_error(path, &error))?;
            database.directory.mark(options.format)?;
        }
        // A kill can come in the middle of a rewrite, or before its end has removed the former files.
        copies::remove_others(path)?;
        Ok(database)
    }

    pub(super) fn check_failure(&self) -> Result<()> {
        self.failure.get().map_or(Ok(()), |failure| Err(failure.clone()))
    }

    pub(super) fn guarded<T>(&self, work: impl FnOnce() -> sled::Result<T>) -> Result<T> {
        self.check_failure()?;
        let failure = match catch_panic(work) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(sled::Error::Io(error))) if error.kind() != io::ErrorKind::UnexpectedEof => {
                self.directory.failed(error)
            }
            Ok(Err(error)) => self.directory.damaged(error),
            Err(panic) => self.directory.damaged(panic),
        };
        Err(self.failure.get_or_init(|| failure).clone())
    }
}

impl Kv for SledDatabase {
    fn get(&self, key: &[u8]) -> Result<Option<Value>> {
        self.guarded(|| self.logs.read().current.db.get(key))
    }

    fn set(&self, key: &[u8], value: Option<Value>) -> Result<()> {
        self.guarded(|| {
            injected("storage::write")?;
            let logs = self.logs.read();
            if let Some(other) = &logs.other {
                other.set(key, value.clone())?;
            }
            logs.current.set(key, value)
        })
    }

    fn scan(&self, prefix: &[u8], after: Option<&[u8]>, limit: usize) -> Result<Vec<(Value, Value)>> {
        self.guarded(|| {
            let logs = self.logs.read();
            let entries = logs.current.db.range::<&[u8], _>(scan_bounds(prefix, after));
            let inside = |entry: &sled::Result<(Value, Value)>| {
                entry.as_ref().map_or(true, |(key, _)| key.starts_with(prefix))
            };
            entries.take_while(inside).take(limit).collect()
        })
    }

    fn keys_back(&self, start: &[u8], end: &[u8], limit: usize) -> Result<Vec<Value>> {
        self.guarded(|| self.logs.read().current.db.range(start..end).keys().rev().take(limit).collect())
    }

    fn sync(&self) -> Result<()> {
        let current = self.logs.read().current.clone();
        self.guarded(|| current.sync())
    }

    fn check_space(&self) -> Result<()> {
        self.check_failure()?;
        check_space(&self.directory.path, self.options.min_free_bytes)
    }

    fn check_space_to_purge(&self) -> Result<()> {
        self.check_failure()?;
        check_last_space(&self.directory.path, self.options.min_free_bytes)
    }

    fn is_wasteful(&self) -> bool {
        let current = &self.logs.read().current;
        current.length().is_ok_and(|length| current.usage.is_wasteful(length))
    }

    fn rewrite(&self, stop: &AtomicBool) -> Result<()> {
        self.rewrite_files(stop)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::FileExt;

    use super::*;

    fn open(path: &Path) -> Result<SledDatabase> {
        SledDatabase::open(path, &DatabaseOptions::default())
    }

    fn filled() -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        let database = open(dir.path()).unwrap();
        for key in 0..50u8 {
            database.set(&[b'k', key], Some(vec![key; 1000].into())).unwrap();
            database.sync().unwrap();
        }
        dir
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
            let dir = filled();
            damage(dir.path());
            for _ in 0..2 {
                let message = open(dir.path()).err().expect("it opened").to_string();
                assert!(message.contains("is damaged"), "{message}");
            }
        }
    }

    #[test]
    fn what_is_live_is_known_after_a_restart_and_a_rewrite_gives_the_rest_back() {
        let dir = tempfile::tempdir().unwrap();
        let keys =
            |range: std::ops::Range<u32>| range.map(|number| [&b"k"[..], &number.to_be_bytes()].concat());
        let remove =
            |database: &SledDatabase, range| keys(range).for_each(|key| database.set(&key, None).unwrap());
        let database = open(dir.path()).unwrap();
        keys(0..10_000).for_each(|key| database.set(&key, Some(vec![7; 4000].into())).unwrap());
        database.sync().unwrap();
        drop(database);

        let database = open(dir.path()).unwrap();
        remove(&database, 0..10);
        assert!(!database.is_wasteful());
        // This keeps a record in most parts of the file.
        (0..100).for_each(|hundred| remove(&database, hundred * 100..hundred * 100 + 99));
        assert!(database.is_wasteful());

        database.rewrite(&AtomicBool::new(false)).unwrap();
        assert!(!database.is_wasteful());
        assert!(database.logs.read().current.length().unwrap() < 4 << 20);
        assert_eq!(database.scan(b"k", None, usize::MAX).unwrap().len(), 100);
    }

    #[test]
    fn a_half_written_snapshot_does_not_stop_the_next_open() {
        let dir = filled();
        fs::write(dir.path().join("snap.00000000FFFFFFFF.generating"), "half").unwrap();
        assert!(open(dir.path()).unwrap().get(b"k\0").unwrap().is_some());
    }
}
