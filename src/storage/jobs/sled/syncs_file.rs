//! What a database is known to hold, kept in a file outside sled.
//!
//! sled reads a log that has lost its end as a shorter one, without a word. The file has two numbers of
//! eight bytes: how often the database has been synced, and the length of its log after a clean stop.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Each sync is counted under this key inside sled, and afterwards in the file.
pub(super) const SYNCS_KEY: &[u8] = b"\0syncs";
pub(super) const NAME: &str = "SYNCS";
const LENGTH_AT: u64 = size_of::<u64>() as u64;

/// Each is 0 if it is not known.
#[derive(Default)]
pub(super) struct Expected {
    pub syncs: u64,
    pub length: u64,
}

impl Expected {
    pub fn read(directory: &Path) -> Self {
        let bytes = fs::read(directory.join(NAME)).unwrap_or_default();
        let mut numbers = bytes.as_chunks().0.iter().map(|number| u64::from_be_bytes(*number));
        Self { syncs: numbers.next().unwrap_or(0), length: numbers.next().unwrap_or(0) }
    }
}

pub(super) struct SyncsFile(File);

impl SyncsFile {
    /// Forgets the length for good, because sled may shorten its log while it runs.
    pub fn open(directory: &Path) -> io::Result<Self> {
        let file = File::options().write(true).create(true).truncate(false).open(directory.join(NAME))?;
        file.set_len(LENGTH_AT)?;
        file.sync_data().map(|()| Self(file))
    }

    pub fn synced(&self, count: u64) -> io::Result<()> {
        self.0.write_all_at(&count.to_be_bytes(), 0)
    }

    /// For when sled has let go of `log`.
    pub fn stopped(&self, log: &File) -> io::Result<()> {
        log.sync_all()?;
        self.0.write_all_at(&log.metadata()?.len().to_be_bytes(), LENGTH_AT)
    }
}
