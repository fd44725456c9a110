//! Where in its directory a database's files are, after it has been rewritten.
//!
//! sled cannot be made to overwrite or give back what it has freed. So a rewrite copies the live records into the
//! subdirectory `copy-N`, which takes over once it has the file `WHOLE`. Whatever else is there is then removed.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::syncs_file;
use crate::storage::directory::{latest_salvage, remove_files, sync_path};
use crate::support::error::Result;

const PREFIX: &str = "copy-";
const WHOLE: &str = "WHOLE";

/// Each copy with its number, oldest first.
fn copies(directory: &Path) -> Vec<(u64, PathBuf)> {
    let numbered = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.strip_prefix(PREFIX)?.parse().ok()?, entry.path()))
    };
    let mut copies: Vec<_> =
        fs::read_dir(directory).into_iter().flatten().flatten().filter_map(numbered).collect();
    copies.sort();
    copies
}

fn newest_whole(directory: &Path) -> Option<PathBuf> {
    copies(directory).into_iter().map(|(_, path)| path).rfind(|path| path.join(WHOLE).exists())
}

/// The directory that has the files in use.
pub(super) fn current(directory: &Path) -> PathBuf {
    latest_salvage(newest_whole(directory).as_deref().unwrap_or(directory))
}

/// Makes the directory of the next copy.
pub(super) fn begin(directory: &Path) -> io::Result<PathBuf> {
    let number = copies(directory).last().map_or(1, |(last, _)| last.saturating_add(1));
    let path = directory.join(format!("{PREFIX}{number}"));
    fs::create_dir(&path).map(|()| path)
}

/// Puts the settings of `copy` and the names of its files on stable storage.
pub(super) fn settle(directory: &Path, copy: &Path) -> io::Result<()> {
    [&copy.join("conf"), copy, directory].into_iter().try_for_each(sync_path)
}

/// Makes `copy`, which is settled and whose log is on stable storage, the one in use.
pub(super) fn finish(copy: &Path) -> io::Result<()> {
    File::create(copy.join(WHOLE))?.sync_all()?;
    sync_path(copy)
}

/// Removes every database but the one in use.
pub(super) fn remove_others(directory: &Path) -> Result<()> {
    let current = newest_whole(directory);
    for (_, path) in copies(directory).into_iter().filter(|(_, path)| Some(path) != current.as_ref()) {
        remove_database(&path)?;
        remove_files(&path, |name| name == WHOLE)?;
        // It stays if it has the damaged files of a salvage.
        let _ = fs::remove_dir(path);
    }
    if current.is_some() { remove_database(directory) } else { Ok(()) }
}

/// Removes the database in `directory`, if there is one. Damaged files that a salvage has set aside stay.
pub(crate) fn remove_database(directory: &Path) -> Result<()> {
    let is_ours =
        |name: &str| ["db", "conf", "blobs", syncs_file::NAME].contains(&name) || name.starts_with("snap.");
    remove_files(&latest_salvage(directory), is_ours)
}
