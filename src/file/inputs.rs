//! What a file source reads: files, the files of directories, and streams.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::codec::{Decoder, Reader};
use crate::support::error::{Error, Result};

/// So many files of a directory may lack a Text before it is taken to be under another key.
const SAMPLED_FILES: usize = 100;

pub(super) enum Input {
    /// A file or a directory.
    Path(PathBuf),
    /// A file of a directory.
    Member(PathBuf),
    Stream(String, Box<dyn Read + Send>),
}

/// An input that is open.
pub(super) struct Opened {
    pub bytes: Box<dyn Read + Send>,
    /// Whether a read may wait for a writer, as on a pipe.
    pub may_pause: bool,
}

fn unreadable(path: &Path, reason: impl std::fmt::Display) -> Error {
    Error::Adapter(format!("cannot read {}: {reason}", path.display()))
}

/// The files of a directory at any depth, in the order of their names. Those that tools keep beside their data,
/// whose names start with `.` or `_`, are left out. Any other `path` stands for itself.
pub(crate) fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_data = |entry: &DirEntry| {
        entry.depth() == 0 || !matches!(entry.file_name().as_encoded_bytes(), [b'.' | b'_', ..])
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_data) {
        let entry = entry.map_err(|error| unreadable(path, error))?;
        if entry.file_type().is_file() {
            files.push(entry.into_path());
        }
    }
    if files.is_empty() {
        Err(unreadable(path, "it is a directory with no files to read"))
    } else {
        Ok(files)
    }
}

impl Input {
    pub fn name(&self) -> String {
        match self {
            Self::Path(path) | Self::Member(path) => path.display().to_string(),
            Self::Stream(name, _) => name.clone(),
        }
    }

    /// This input, or the files of a directory. Those are judged together, as the records of one file would be.
    pub fn expand(self, decoder: &Decoder) -> Result<Vec<Self>> {
        let files = match &self {
            Self::Path(path) if path.is_dir() => files_in(path)?,
            _ => return Ok(vec![self]),
        };
        let first_record = |path: &PathBuf| {
            let file = File::open(path).map_err(|error| unreadable(path, error))?;
            Reader::new(path.display().to_string(), file, decoder.clone())?.next()
        };
        let mut refusal = None;
        for record in files.iter().take(SAMPLED_FILES).map(first_record) {
            match record {
                Ok(Some(Ok(document))) if !document.text().is_empty() => {
                    refusal = None;
                    break;
                }
                other => refusal = refusal.or(other.err()),
            }
        }
        refusal.map_or_else(|| Ok(files.into_iter().map(Self::Member).collect()), Err)
    }

    pub fn open(self) -> Result<Opened> {
        match self {
            Self::Path(path) | Self::Member(path) => {
                let file = File::open(&path).map_err(|error| unreadable(&path, error))?;
                let may_pause = !file.metadata().is_ok_and(|metadata| metadata.is_file());
                Ok(Opened { bytes: Box::new(file), may_pause })
            }
            Self::Stream(_, bytes) => Ok(Opened { bytes, may_pause: true }),
        }
    }
}
