//! A database's directory: its lock, and the marker that says what it holds.
//!
//! The marker is a plain file, so that it can be trusted before an engine touches anything. Each
//! directory has a format version of its own.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::support::error::{Error, Result};

const MARKER: &str = "FORMAT";
const LOCK: &str = "LOCK";
/// An operator makes this file to have a damaged database opened once, with whatever is left in it.
pub(super) const SALVAGE: &str = "SALVAGE";
/// Once this subdirectory exists, it holds the database, and the files beside it are never touched.
pub(super) const SALVAGED: &str = "salvaged";
/// A copy of the database that is being made or tried.
pub(super) const DRAFT: &str = "draft";

/// Opening and purging write a little, so they need some room, but must work where new data is refused.
const LAST_FREE_BYTES: u64 = 8 << 20;

/// Long enough for a process that was just killed to let go.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// Whether the data exists anywhere else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The only copy. It is never discarded.
    OnlyCopy,
    /// A copy of the named origin. It is discarded when it is damaged or has another origin.
    Cache(String),
}

/// A locked directory whose format and role have been checked.
pub(crate) struct Directory {
    pub path: PathBuf,
    /// The format that was found, if a database was completely set up here before.
    pub format: Option<u32>,
    pub role: Role,
    /// The first damage that has been found.
    damage: OnceLock<String>,
    _lock: File,
}

impl Directory {
    /// `latest` is the newest format that this kind of database has.
    pub fn open(path: &Path, role: &Role, latest: u32) -> Result<Self> {
        let failed = |error| io_error(path, &error);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        let marked = path.join(MARKER).exists();
        if !marked && !path.join(LOCK).exists() && fs::read_dir(path).map_err(failed)?.next().is_some() {
            return Err(Error::Storage(format!(
                "{} holds files that are not docfold's; choose another data directory",
                path.display()
            )));
        }
        let mut directory = Self::locked(path, role)?;
        close_to_others(path);
        if let Some((format, found)) = directory.read_marker(latest)? {
            directory.format = Some(format);
            directory.check_role(&found)?;
            if let (Role::Cache(old), Role::Cache(new)) = (&found, role)
                && old != new
            {
                tracing::warn!(directory = %path.display(), old, new, "discarding a cache of another origin");
                directory.discard()?;
                directory.format = None;
            }
        }
        Ok(directory)
    }

    fn locked(path: &Path, role: &Role) -> Result<Self> {
        let _lock = lock(path)?;
        Ok(Self { path: path.to_owned(), format: None, role: role.clone(), damage: OnceLock::new(), _lock })
    }

    fn check_role(&self, found: &Role) -> Result<()> {
        let path = self.path.display();
        match (found, &self.role) {
            (Role::OnlyCopy, Role::Cache(_)) => Err(Error::Storage(format!(
                "{path} holds the only copy of its documents, so it cannot serve as a cache of Kafka; use \
                 another data directory, and bring the documents along with `docfold export` and `import`"
            ))),
            (Role::Cache(_), Role::OnlyCopy) => Err(Error::Storage(format!(
                "{path} is a cache of Kafka and may be incomplete; give the Kafka options, or use another \
                 data directory"
            ))),
            _ => Ok(()),
        }
    }

    /// Empties a cache. The marker goes last, so that a crash on the way is noticed as damage.
    pub fn discard(&self) -> Result<()> {
        remove_files(&self.path, |name| name != LOCK && name != MARKER)?;
        remove_files(&self.path, |name| name == MARKER)
    }

    /// Records that the database is set up, and makes every directory entry durable.
    pub fn mark(&self, format: u32) -> Result<()> {
        let role = match &self.role {
            Role::OnlyCopy => "only copy".to_owned(),
            Role::Cache(origin) => format!("cache of {origin}"),
        };
        let write = || {
            let draft = self.path.join("FORMAT.new");
            let mut file = File::create(&draft)?;
            file.write_all(format!("docfold format {format}\n{role}\n").as_bytes())?;
            file.sync_all()?;
            fs::rename(draft, self.path.join(MARKER))?;
            let path = self.path.canonicalize()?;
            path.ancestors().take(3).flat_map(File::open).try_for_each(|directory| directory.sync_all())
        };
        write().map_err(|error| io_error(&self.path, &error))
    }

    fn read_marker(&self, latest: u32) -> Result<Option<(u32, Role)>> {
        let path = self.path.join(MARKER);
        let text = match fs::read(&path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(io_error(&path, &error)),
        };
        let mut lines = text.lines();
        let format = lines.next().and_then(|line| line.strip_prefix("docfold format ")?.parse::<u32>().ok());
        let role = lines.next().unwrap_or_default();
        match (format, role.strip_prefix("cache of ")) {
            (Some(format), _) if format > latest => Err(Error::Storage(format!(
                "{} has format {format}, and this docfold reads up to {latest}; upgrade docfold",
                self.path.display()
            ))),
            (Some(format @ 1..), Some(origin)) => Ok(Some((format, Role::Cache(origin.to_owned())))),
            (Some(format @ 1..), None) if role == "only copy" => Ok(Some((format, Role::OnlyCopy))),
            _ => Err(self.damaged("its FORMAT file is unreadable")),
        }
    }

    /// What is wrong with the files, if an error has been due to them and not to the system.
    pub fn damage(&self) -> Option<&str> {
        self.damage.get().map(String::as_str)
    }

    pub fn damaged(&self, why: impl Display) -> Error {
        self.damage.get_or_init(|| why.to_string());
        Error::Storage(format!("{} is damaged: {why}; restore it from a backup", self.path.display()))
    }

    /// For damage that a salvage can get past.
    pub fn salvageable(&self, why: impl Display) -> Error {
        Error::Storage(format!(
            "{}, or create the file {SALVAGE} in it to open what is left",
            self.damaged(why)
        ))
    }

    pub fn failed(&self, why: impl Display) -> Error {
        Error::Storage(format!("the database in {} failed: {why}", self.path.display()))
    }

    /// For damage that shows only in use. Left as it is, a cache would open again, and fail again.
    pub fn condemn(&self, why: impl Display) -> Error {
        if self.role == Role::OnlyCopy {
            return self.salvageable(why);
        }
        let _ = remove_files(&self.path, |name| name != LOCK && name != MARKER);
        Error::Storage(format!("{} is damaged: {why}; the next start rebuilds it", self.path.display()))
    }
}

pub(super) fn remove_files(path: &Path, wanted: impl Fn(&str) -> bool) -> Result<()> {
    let remove = || {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            match (wanted(&entry.file_name().to_string_lossy()), entry.file_type()?.is_dir()) {
                (true, true) => fs::remove_dir_all(entry.path())?,
                (true, false) => fs::remove_file(entry.path())?,
                (false, _) => {}
            }
        }
        Ok(())
    };
    remove().map_err(|error| io_error(path, &error))
}

/// Checks the lock, the format and the role of a directory, if it has been set up.
#[cfg(feature = "cli")]
pub(super) fn inspect(path: &Path, role: &Role, latest: u32) -> Result<()> {
    if !path.join(MARKER).exists() {
        return Ok(());
    }
    let directory = Directory::locked(path, role)?;
    directory.read_marker(latest)?.map_or(Ok(()), |(_, found)| directory.check_role(&found))
}

/// Where the database is that was at `path`, after any number of salvages.
pub(super) fn latest_salvage(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    while path.join(SALVAGED).is_dir() {
        path.push(SALVAGED);
    }
    path
}

/// Takes every right away from users outside the directory's group, which a container may rely on.
fn close_to_others(path: &Path) {
    let close = || match path.metadata()?.permissions().mode() {
        mode if mode & 0o007 != 0 => fs::set_permissions(path, fs::Permissions::from_mode(mode & !0o007)),
        _ => Ok(()),
    };
    if let Err(error) = close() {
        tracing::warn!(directory = %path.display(), %error, "cannot close a directory to other users");
    }
}

/// Fails if there is not even the little room that opening and purging need.
pub(super) fn check_last_space(path: &Path, min_free_bytes: u64) -> Result<()> {
    check_space(path, min_free_bytes.min(LAST_FREE_BYTES))
}

pub(super) fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

pub(crate) fn check_space(path: &Path, needed: u64) -> Result<()> {
    let free = free_bytes(path).map_err(|error| io_error(path, &error))?;
    if free >= needed {
        return Ok(());
    }
    Err(Error::Overloaded(format!(
        "the disk of {} is nearly full: {free} bytes are free and {needed} must be (min-free-disk)",
        path.display()
    )))
}

/// Puts a file's contents, or a directory's entries, on stable storage.
pub(super) fn sync_path(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn lock(path: &Path) -> Result<File> {
    let file = File::create(path.join(LOCK)).map_err(|error| io_error(path, &error))?;
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(io_error(path, &error)),
            Err(TryLockError::WouldBlock) if started.elapsed() > LOCK_PATIENCE => {
                return Err(Error::Storage(format!(
                    "{} is locked: another docfold is using it; stop that one, or use another data directory",
                    path.display()
                )));
            }
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

pub(super) fn io_error(path: &Path, error: &io::Error) -> Error {
    Error::Storage(format!("cannot use {}: {error}", path.display()))
}
