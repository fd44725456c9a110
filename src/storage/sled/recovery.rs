//! Opens sled, unless it would come up with less than was acknowledged.
//!
//! sled's start rewrites its files, and erases whatever it does not understand. So the only copy of
//! some data is first read without sled, and a start that may fail is rehearsed on a copy.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::audit;
use super::durable::DurableLog;
use super::syncs_file::{self, Expected, SYNCS_KEY, SyncsFile};
use crate::error::{Error, Result, catch_panic};
use crate::storage::directory::{
    DRAFT, Directory, Role, SALVAGE, SALVAGED, io_error, latest_salvage, remove_files,
};

/// sled's background threads hold its file lock for a moment after a drop.
const REOPEN_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Recovered {
    pub db: sled::Db,
    /// The directory that holds sled's files.
    pub files: PathBuf,
    pub log: File,
    pub durable: DurableLog,
    pub syncs_file: SyncsFile,
    pub syncs: u64,
}

struct Recovery<'a> {
    directory: &'a Directory,
    cache_bytes: u64,
}

pub(super) fn recover(directory: &Directory, cache_bytes: u64) -> Result<Recovered> {
    let recovery = Recovery { directory, cache_bytes };
    let files = latest_salvage(&directory.path);
    if directory.format.is_none() {
        return recovery.set_up(&files);
    }
    if !files.join("db").exists() {
        return Err(directory.damaged("its db file is missing"));
    }
    if directory.path.join(SALVAGE).exists() {
        return recovery.salvage(&files);
    }
    recovery.reopen(&files)
}

/// Whether sled has stored anything in `directory` beyond its own set-up.
pub(crate) fn has_commits(directory: &Path) -> bool {
    Expected::read(&latest_salvage(directory)).syncs > 1
}

/// Removes the database in `directory`, if there is one. Damaged files that a salvage has set aside stay.
pub(crate) fn remove_database(directory: &Path) -> Result<()> {
    let is_ours =
        |name: &str| ["db", "conf", "blobs", syncs_file::NAME].contains(&name) || name.starts_with("snap.");
    remove_files(&latest_salvage(directory), is_ours)
}

impl Recovery<'_> {
    fn set_up(&self, files: &Path) -> Result<Recovered> {
        if has_commits(files) {
            return Err(self.directory.damaged("its FORMAT file is missing"));
        }
        // A kill during the very first start can leave half of sled's settings file.
        if files.join("db").metadata().map_or(0, |db| db.len()) == 0 {
            let _ = fs::remove_file(files.join("conf"));
        }
        // A set-up that is cut short again and again must not count as commits.
        Ok(Recovered { syncs: 0, ..self.open(files)? })
    }

    fn reopen(&self, files: &Path) -> Result<Recovered> {
        let failed = |error| self.failed(&error);
        let known = Expected::read(files);
        let length = files.join("db").metadata().map_err(failed)?.len();
        if length < known.length {
            return Err(self
                .directory
                .salvageable(format!("its db file has {length} of its {} bytes", known.length)));
        }
        if let Some(offset) = audit::find_damage(files).map_err(failed)? {
            return Err(self.directory.salvageable(format!("its db file is wrong at byte {offset}")));
        }
        let syncs = known.syncs.max(1);
        if self.directory.role == Role::OnlyCopy && !audit::is_sure_to_open(files, syncs).map_err(failed)? {
            self.rehearse(files, syncs)?;
        }
        self.open_whole(files, syncs)
    }

    fn rehearse(&self, files: &Path, syncs: u64) -> Result<()> {
        let draft = self.copy_to_draft(files)?;
        let outcome = self.open_whole(&draft, syncs).map(drop);
        fs::remove_dir_all(&draft).map_err(|error| self.failed(&error))?;
        outcome
    }

    fn salvage(&self, files: &Path) -> Result<Recovered> {
        let failed = |error| self.failed(&error);
        let (draft, salvaged) = (self.copy_to_draft(files)?, files.join(SALVAGED));
        sync_files(&draft).and_then(|()| fs::rename(&draft, &salvaged)).map_err(failed)?;
        let recovered = match self.open(&salvaged) {
            Ok(recovered) => recovered,
            Err(error) => {
                let _ = fs::remove_dir_all(&salvaged);
                return Err(error);
            }
        };
        fs::remove_file(self.directory.path.join(SALVAGE)).map_err(failed)?;
        for directory in [files, &self.directory.path] {
            File::open(directory).and_then(|directory| directory.sync_all()).map_err(failed)?;
        }
        tracing::warn!(
            "what is left of {} is now in {}; the damaged files are unchanged, and not used again",
            files.display(),
            salvaged.display()
        );
        Ok(recovered)
    }

    fn copy_to_draft(&self, files: &Path) -> Result<PathBuf> {
        let draft = files.join(DRAFT);
        let _ = fs::remove_dir_all(&draft);
        copy_database(files, &draft).map_err(|error| {
            let _ = fs::remove_dir_all(&draft);
            Error::Storage(format!(
                "{} may be damaged, and is opened only after a trial on a copy, which cannot be made: {error}",
                self.directory.path.display()
            ))
        })?;
        Ok(draft)
    }

    fn open_whole(&self, files: &Path, syncs: u64) -> Result<Recovered> {
        let recovered = self.open(files)?;
        if recovered.syncs < syncs {
            return Err(self
                .directory
                .salvageable(format!("it holds {} of its {syncs} commits", recovered.syncs)));
        }
        Ok(recovered)
    }

    /// From here on the files change.
    fn open(&self, files: &Path) -> Result<Recovered> {
        let failed = |error| self.failed(&error);
        // A kill during sled's start leaves a half-written snapshot that would stop the next one.
        remove_files(files, |name| name.ends_with(".generating") || name == DRAFT)?;
        let log = File::options().write(true).create(true).truncate(false).open(files.join("db"));
        let log = log.map_err(failed)?;
        let durable = DurableLog::register(&log).map_err(failed)?;
        // After a kill, the log's end may be in memory only, and sled is about to build on it.
        log.sync_data().map_err(failed)?;
        let syncs_file = SyncsFile::open(files).map_err(failed)?;
        let db = self.start(files)?;
        let found = catch_panic(|| db.get(SYNCS_KEY)).map_err(|panic| self.directory.damaged(panic))?;
        let found = found.map_err(|error| self.directory.damaged(error))?;
        let syncs = found.and_then(|bytes| bytes.first_chunk().copied()).map_or(0, u64::from_be_bytes);
        Ok(Recovered { db, files: files.to_owned(), log, durable, syncs_file, syncs })
    }

    fn start(&self, files: &Path) -> Result<sled::Db> {
        let config = sled::Config::new().path(files).cache_capacity(self.cache_bytes.max(1 << 20));
        let started = Instant::now();
        loop {
            match catch_panic(|| config.open()).map_err(|panic| self.directory.damaged(panic))? {
                Ok(db) => return Ok(db),
                Err(sled::Error::Io(error))
                    if error.to_string().contains("acquire lock") && started.elapsed() < REOPEN_PATIENCE =>
                {
                    std::thread::sleep(Duration::from_millis(10));
                }
                Err(sled::Error::Io(error)) => return Err(self.failed(&error)),
                Err(error) => return Err(self.directory.damaged(error)),
            }
        }
    }

    fn failed(&self, error: &io::Error) -> Error {
        io_error(&self.directory.path, error)
    }
}

/// Copies sled's own files, and none of ours.
fn copy_database(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to.join("blobs"))?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        if name == "db" || name == "conf" || name.to_string_lossy().starts_with("snap.") {
            fs::copy(from.join(&name), to.join(&name))?;
        }
    }
    for entry in fs::read_dir(from.join("blobs")).into_iter().flatten() {
        let entry = entry?;
        fs::copy(entry.path(), to.join("blobs").join(entry.file_name()))?;
    }
    Ok(())
}

fn sync_files(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.is_dir() { sync_files(&path)? } else { File::open(path)?.sync_all()? }
    }
    File::open(directory)?.sync_all()
}
