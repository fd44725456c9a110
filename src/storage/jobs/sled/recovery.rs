//! Opens sled, unless it would come up with less than was acknowledged.
//!
//! sled's start rewrites its files, and erases whatever it does not understand. So the only copy of
//! some data is first read without sled, and a start that may fail is rehearsed on a copy.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::durable::DurableLog;
use super::syncs_file::{Expected, SYNCS_KEY, SyncsFile};
use super::usage::{USAGE_KEY, Usage};
use super::{audit, copies};
use crate::storage::directory::{
    DRAFT, Directory, Role, SALVAGE, SALVAGED, io_error, remove_files, sync_path,
};
use crate::support::error::{Error, Result, catch_panic};

/// sled's background threads hold its file lock for a moment after a drop.
const REOPEN_PATIENCE: Duration = Duration::from_secs(10);
const CACHE_BYTES: u64 = 16 << 20;

pub(super) struct Recovered {
    pub db: sled::Db,
    /// The directory that holds sled's files.
    pub files: PathBuf,
    pub log: File,
    pub durable: DurableLog,
    pub syncs_file: SyncsFile,
    pub syncs: u64,
    pub usage: Usage,
}

pub(super) fn recover(directory: &Directory) -> Result<Recovered> {
    let files = copies::current(&directory.path);
    if directory.format.is_none() {
        return set_up(directory, &files);
    }
    if !files.join("db").exists() {
        return Err(directory.damaged("its db file is missing"));
    }
    if directory.path.join(SALVAGE).exists() {
        return salvage(directory, &files);
    }
    reopen(directory, &files)
}

/// Whether sled has stored anything in `directory` beyond its own set-up.
pub(crate) fn has_commits(directory: &Path) -> bool {
    Expected::read(&copies::current(directory)).syncs > 1
}

fn set_up(directory: &Directory, files: &Path) -> Result<Recovered> {
    if has_commits(files) {
        return Err(directory.damaged("its FORMAT file is missing"));
    }
    // A kill during the very first start can leave half of sled's settings file.
    if files.join("db").metadata().map_or(0, |db| db.len()) == 0 {
        let _ = fs::remove_file(files.join("conf"));
    }
    // A set-up that is cut short again and again must not count as commits.
    Ok(Recovered { syncs: 0, ..open(directory, files)? })
}

fn reopen(directory: &Directory, files: &Path) -> Result<Recovered> {
    let failed = |error| io_error(&directory.path, &error);
    let known = Expected::read(files);
    let length = files.join("db").metadata().map_err(failed)?.len();
    if length < known.length {
        return Err(directory.salvageable(format!("its db file has {length} of its {} bytes", known.length)));
    }
    if let Some(offset) = audit::find_damage(files).map_err(failed)? {
        return Err(directory.salvageable(format!("its db file is wrong at byte {offset}")));
    }
    let syncs = known.syncs.max(1);
    if directory.role == Role::OnlyCopy && !audit::is_sure_to_open(files, syncs).map_err(failed)? {
        rehearse(directory, files, syncs)?;
    }
    open_whole(directory, files, syncs)
}

fn rehearse(directory: &Directory, files: &Path, syncs: u64) -> Result<()> {
    let draft = copy_to_draft(directory, files)?;
    let outcome = open_whole(directory, &draft, syncs).map(drop);
    fs::remove_dir_all(&draft).map_err(|error| io_error(&directory.path, &error))?;
    outcome
}

fn salvage(directory: &Directory, files: &Path) -> Result<Recovered> {
    let failed = |error| io_error(&directory.path, &error);
    let (draft, salvaged) = (copy_to_draft(directory, files)?, files.join(SALVAGED));
    sync_files(&draft).and_then(|()| fs::rename(&draft, &salvaged)).map_err(failed)?;
    let recovered = match open(directory, &salvaged) {
        Ok(recovered) => recovered,
        Err(error) => {
            let _ = fs::remove_dir_all(&salvaged);
            return Err(error);
        }
    };
    fs::remove_file(directory.path.join(SALVAGE)).map_err(failed)?;
    sync_path(files).and_then(|()| sync_path(&directory.path)).map_err(failed)?;
    tracing::warn!(
        "what is left of {} is now in {}; the damaged files are unchanged, and not used again",
        files.display(),
        salvaged.display()
    );
    Ok(recovered)
}

fn copy_to_draft(directory: &Directory, files: &Path) -> Result<PathBuf> {
    let draft = files.join(DRAFT);
    let _ = fs::remove_dir_all(&draft);
    copy_database(files, &draft).map_err(|error| {
        let _ = fs::remove_dir_all(&draft);
        Error::Storage(format!(
            "{} may be damaged, and is opened only after a trial on a copy, which cannot be made: {error}",
            directory.path.display()
        ))
    })?;
    Ok(draft)
}

fn open_whole(directory: &Directory, files: &Path, syncs: u64) -> Result<Recovered> {
    let recovered = open(directory, files)?;
    if recovered.syncs < syncs {
        return Err(directory.salvageable(format!("it holds {} of its {syncs} commits", recovered.syncs)));
    }
    Ok(recovered)
}

/// From here on the files change. In an empty directory, this starts a new database.
pub(super) fn open(directory: &Directory, files: &Path) -> Result<Recovered> {
    let failed = |error| io_error(&directory.path, &error);
    // A kill during sled's start leaves a half-written snapshot that would stop the next one.
    remove_files(files, |name| name.ends_with(".generating") || name == DRAFT)?;
    let log = File::options().write(true).create(true).truncate(false).open(files.join("db"));
    let log = log.map_err(failed)?;
    let durable = DurableLog::register(&log).map_err(failed)?;
    // After a kill, the log's end may be in memory only, and sled is about to build on it.
    log.sync_data().map_err(failed)?;
    let syncs_file = SyncsFile::open(files).map_err(failed)?;
    let length = log.metadata().map_err(failed)?.len();
    let db = start(directory, files)?;
    let read = |key: &[u8]| {
        let found = catch_panic(|| db.get(key)).map_err(|panic| directory.damaged(panic))?;
        found.map_err(|error| directory.damaged(error))
    };
    let syncs = read(SYNCS_KEY)?.and_then(|bytes| bytes.first_chunk().copied()).map_or(0, u64::from_be_bytes);
    let usage = Usage::from_stored(read(USAGE_KEY)?.as_deref(), length);
    Ok(Recovered { db, files: files.to_owned(), log, durable, syncs_file, syncs, usage })
}

fn start(directory: &Directory, files: &Path) -> Result<sled::Db> {
    let config = sled::Config::new().path(files).cache_capacity(CACHE_BYTES);
    let started = Instant::now();
    loop {
        match catch_panic(|| config.open()).map_err(|panic| directory.damaged(panic))? {
            Ok(db) => return Ok(db),
            Err(sled::Error::Io(error))
                if error.to_string().contains("acquire lock") && started.elapsed() < REOPEN_PATIENCE =>
            {
                std::thread::sleep(Duration::from_millis(10));
            }
            Err(sled::Error::Io(error)) => return Err(io_error(&directory.path, &error)),
            Err(error) => return Err(directory.damaged(error)),
        }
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
        if path.is_dir() { sync_files(&path)? } else { sync_path(&path)? }
    }
    sync_path(directory)
}
