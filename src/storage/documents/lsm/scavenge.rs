//! Reads whatever is intact in a damaged database, without its tables or its list of files.

use std::fs;
use std::path::{Path, PathBuf};

use bytes::Buf;

use super::journal::{self, Frame};
use super::tree;
use crate::support::error::Result;

/// Each value in one of `lsm-tree`'s blob files starts with this.
const BLOB_MARK: &[u8] = b"BLOB";

/// Gives `found` every intact record of the database at `path`, in no order and with older versions too.
pub(crate) fn scavenge(path: &Path, mut found: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
    for file in record_files(path) {
        let bytes = match fs::read(&file) {
            Ok(bytes) => bytes,
            Err(error) => {
                tracing::warn!(file = %file.display(), %error, "leaving out a file that cannot be read");
                continue;
            }
        };
        for (key, value) in intact_records(&bytes) {
            found(key, value)?;
        }
    }
    Ok(())
}

/// Whether anything has ever been written to the database at `path`.
pub(crate) fn has_records(path: &Path) -> bool {
    record_files(path).iter().any(|file| file.metadata().is_ok_and(|file| file.len() > 0))
}

/// The blob files and the journals.
fn record_files(path: &Path) -> Vec<PathBuf> {
    let entries = |directory: PathBuf| fs::read_dir(directory).into_iter().flatten().flatten();
    let blobs = entries(path.join(tree::DIRECTORY).join(tree::BLOBS));
    let journals = entries(path.to_owned())
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(journal::PREFIX));
    blobs.chain(journals).map(|entry| entry.path()).collect()
}

/// The keys and values in a blob file or a journal. After damage, it goes on at the next mark.
pub(crate) fn intact_records(mut bytes: &[u8]) -> Vec<(&[u8], &[u8])> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        match blob(bytes).or_else(|| journal::frame(bytes)) {
            Some(Frame { key, value, size }) => {
                records.push((key, value));
                bytes = &bytes[size..];
            }
            None => bytes = &bytes[1..],
        }
    }
    records
}

/// The blob at the start of `bytes`, if a whole one is there.
pub(super) fn blob(bytes: &[u8]) -> Option<Frame<'_>> {
    let mut rest = bytes.strip_prefix(BLOB_MARK)?;
    let checksum = rest.try_get_u128_le().ok()?;
    let _sequence = rest.try_get_u64_le().ok()?;
    let key_length = usize::from(rest.try_get_u16_le().ok()?);
    let _uncompressed_length = rest.try_get_u32_le().ok()?;
    let value_length = rest.try_get_u32_le().ok()? as usize;
    let both = rest.split_off(..key_length + value_length)?;
    let (key, value) = both.split_at(key_length);
    let size = bytes.len() - rest.len();
    (xxhash_rust::xxh3::xxh3_128(both) == checksum).then_some(Frame { key, value, size })
}
