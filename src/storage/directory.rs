//! A database's directory: its lock, and the marker that says what it holds.
//!
//! The marker is a plain file, so that it can be trusted before sled touches anything.

use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

const FORMAT: u32 = 1;
const MARKER: &str = "FORMAT";
const LOCK: &str = "LOCK";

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
pub(super) struct Directory {
    pub path: PathBuf,
    /// Whether a database was completely set up here before.
    pub initialised: bool,
    pub role: Role,
    _lock: File,
}

impl Directory {
    pub fn open(path: &Path, role: &Role) -> Result<Self> {
        let failed = |error| io_error(path, &error);
        fs::create_dir_all(path).map_err(failed)?;
        let marked = path.join(MARKER).exists();
        if !marked && !path.join(LOCK).exists() && fs::read_dir(path).map_err(failed)?.next().is_some() {
            return Err(Error::Storage(format!(
                "{} holds files that are not docfold's; choose another data directory",
                path.display()
            )));
        }
        let _lock = lock(path)?;
        let mut directory = Self { path: path.to_owned(), initialised: false, role: role.clone(), _lock };
        if let Some(found) = directory.read_marker()? {
            directory.initialised = true;
            directory.check_role(&found)?;
            if let (Role::Cache(old), Role::Cache(new)) = (&found, role)
                && old != new
            {
                tracing::warn!(directory = %path.display(), old, new, "discarding a cache of another origin");
                directory.discard()?;
            }
        }
        Ok(directory)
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
    pub fn discard(&mut self) -> Result<()> {
        remove_files(&self.path, |name| name != LOCK && name != MARKER)?;
        self.initialised = false;
        remove_files(&self.path, |name| name == MARKER)
    }

    /// Records that the database is set up, and makes every directory entry durable.
    pub fn mark(&self) -> Result<()> {
        let role = match &self.role {
            Role::OnlyCopy => "only copy".to_owned(),
            Role::Cache(origin) => format!("cache of {origin}"),
        };
        let write = || {
            let draft = self.path.join("FORMAT.new");
            let mut file = File::create(&draft)?;
            file.write_all(format!("docfold format {FORMAT}\n{role}\n").as_bytes())?;
            file.sync_all()?;
            fs::rename(draft, self.path.join(MARKER))?;
            let path = self.path.canonicalize()?;
            path.ancestors().take(3).flat_map(File::open).try_for_each(|directory| directory.sync_all())
        };
        write().map_err(|error| io_error(&self.path, &error))
    }

    fn read_marker(&self) -> Result<Option<Role>> {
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
            (Some(format), _) if format > FORMAT => Err(Error::Storage(format!(
                "{} has format {format}, and this docfold reads up to {FORMAT}; upgrade docfold",
                self.path.display()
            ))),
            (Some(FORMAT), Some(origin)) => Ok(Some(Role::Cache(origin.to_owned()))),
            (Some(FORMAT), None) if role == "only copy" => Ok(Some(Role::OnlyCopy)),
            _ => Err(self.damaged("its FORMAT file is unreadable")),
        }
    }

    pub fn damaged(&self, why: impl Display) -> Error {
        Error::Storage(format!("{} is damaged: {why}; restore it from a backup", self.path.display()))
    }

    /// For damage that shows only in use. Left as it is, a cache would open again, and fail again.
    pub fn condemn(&self, why: impl Display) -> Error {
        if self.role == Role::OnlyCopy {
            return self.damaged(why);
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
pub(super) fn inspect(path: &Path, role: &Role) -> Result<()> {
    if !path.join(MARKER).exists() {
        return Ok(());
    }
    let directory =
        Directory { path: path.to_owned(), initialised: true, role: role.clone(), _lock: lock(path)? };
    directory.read_marker()?.map_or(Ok(()), |found| directory.check_role(&found))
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
