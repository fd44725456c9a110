//! The journal of an only copy: every write that is not yet in the tree.
//!
//! | File | Holds |
//! |---|---|
//! | `journal-N` | the frames of one buffer, and then a frame with no key if a later journal exists |
//! | `SYNCED` | the number and the length of the journal at its last fsync, and a checksum |
//!
//! A frame is a mark, a checksum, two lengths, a key and a value. A crash can tear the frames after the
//! last fsync, and those are dropped. `SYNCED` tells that from damage to acknowledged frames.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};

use super::Fault;
use crate::storage::directory::sync_path;

pub(super) const PREFIX: &str = "journal-";
const MARK: &[u8] = b"\xFFdoc";
const SYNCED: &str = "SYNCED";
const WRITE_BUFFER: usize = 256 << 10;

/// A place in the journals.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub number: u64,
    pub length: u64,
}

/// A key and its value, as a file holds them.
pub(super) struct Frame<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// How many bytes of the file it takes.
    pub size: usize,
}

pub(super) struct Journal {
    directory: PathBuf,
    file: BufWriter<File>,
    synced_file: File,
    end: Position,
}

impl Journal {
    /// Opens the journal for writing at `end`, and drops whatever a crash left behind that.
    pub fn open(directory: &Path, end: Position) -> io::Result<Self> {
        let synced_file =
            File::options().write(true).create(true).truncate(false).open(directory.join(SYNCED))?;
        // After a kill, the journal before this one may have its last frame in memory only.
        if let Ok(earlier) = File::open(path(directory, end.number - 1)) {
            earlier.sync_data()?;
        }
        let file = open_at(directory, end)?;
        Ok(Self { directory: directory.to_owned(), file, synced_file, end })
    }

    pub fn length(&self) -> u64 {
        self.end.length
    }

    pub fn append(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let mut lengths = [0; 8];
        let mut fields = &mut lengths[..];
        for part in [key, value] {
            fields.put_u32_le(u32::try_from(part.len()).map_err(io::Error::other)?);
        }
        let checksum = checksum(&[&lengths, key, value]).to_le_bytes();
        for part in [MARK, &checksum, &lengths, key, value] {
            self.file.write_all(part)?;
            self.end.length += part.len() as u64;
        }
        Ok(())
    }

    /// `SYNCED` needs no fsync of its own: an older position in it is still true.
    pub fn sync(&mut self) -> io::Result<()> {
        self.file.flush()?;
        self.file.get_ref().sync_data()?;
        let position = [self.end.number.to_le_bytes(), self.end.length.to_le_bytes()].concat();
        let checksum = checksum(&[&position]).to_le_bytes();
        self.synced_file.write_all_at(&[&position[..], &checksum].concat(), 0)
    }

    /// Ends this journal for good, starts the next, and returns the number of the one that has ended.
    pub fn rotate(&mut self) -> io::Result<u64> {
        self.append(&[], &[])?;
        self.sync()?;
        let ended = self.end.number;
        self.end = Position { number: ended + 1, length: 0 };
        self.file = open_at(&self.directory, self.end)?;
        Ok(ended)
    }
}

fn open_at(directory: &Path, end: Position) -> io::Result<BufWriter<File>> {
    let file = File::options().append(true).create(true).open(path(directory, end.number))?;
    file.set_len(end.length)?;
    file.sync_all()?;
    sync_path(directory)?;
    Ok(BufWriter::with_capacity(WRITE_BUFFER, file))
}

fn path(directory: &Path, number: u64) -> PathBuf {
    directory.join(format!("{PREFIX}{number}"))
}

fn checksum(parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize()
}

/// The frame at the start of `bytes`, if a whole one is there.
pub(super) fn frame(bytes: &[u8]) -> Option<Frame<'_>> {
    let mut rest = bytes.strip_prefix(MARK)?;
    let expected = rest.try_get_u32_le().ok()?;
    let lengths = rest.get(..8)?;
    let key_length = rest.get_u32_le() as usize;
    let value_length = rest.get_u32_le() as usize;
    let key = rest.split_off(..key_length)?;
    let value = rest.split_off(..value_length)?;
    let size = bytes.len() - rest.len();
    (checksum(&[lengths, key, value]) == expected).then_some(Frame { key, value, size })
}

/// Gives `apply` each write from the journal `first` on, and returns where they end. It changes no file.
pub(super) fn replay(
    directory: &Path,
    first: u64,
    mut apply: impl FnMut(&[u8], &[u8]),
) -> Result<Position, Fault> {
    let mut end = Position { number: first, length: 0 };
    loop {
        let bytes = fs::read(path(directory, end.number))?;
        let mut rest = &bytes[..];
        while let Some(Frame { key, value, size }) = frame(rest).filter(|frame| !frame.key.is_empty()) {
            apply(key, value);
            rest = &rest[size..];
        }
        let has_ended = frame(rest).is_some();
        let next = Position { number: end.number + 1, length: 0 };
        let has_successor = path(directory, next.number).exists();
        if has_ended && has_successor {
            end = next;
            continue;
        }
        end.length = (bytes.len() - rest.len()) as u64;
        // A crash can come between a journal's last frame and the start of the next journal.
        let resume_at = if has_ended { next } else { end };
        if has_successor || resume_at < synced(directory) {
            let Position { number, length } = end;
            return Err(Fault::Damaged(format!("{PREFIX}{number} breaks off at byte {length}")));
        }
        return Ok(resume_at);
    }
}

/// Checks every journal that is there, and changes nothing.
pub(super) fn verify(directory: &Path) -> Result<(), Fault> {
    let first = numbers(directory)?.first().copied().unwrap_or(1);
    replay(directory, first, |_, _| {}).map(drop)
}

/// How far the journals are known to have been synced.
fn synced(directory: &Path) -> Position {
    let bytes = fs::read(directory.join(SYNCED)).unwrap_or_default();
    match bytes.split_at_checked(16) {
        Some((mut position, sum)) if checksum(&[position]).to_le_bytes() == sum => {
            Position { number: position.get_u64_le(), length: position.get_u64_le() }
        }
        _ => Position::default(),
    }
}

/// Removes the journals up to `number`, whose writes are in the tree.
pub(super) fn remove_through(directory: &Path, number: u64) -> io::Result<()> {
    for old in numbers(directory)?.range(..=number) {
        fs::remove_file(path(directory, *old))?;
    }
    Ok(())
}

fn numbers(directory: &Path) -> io::Result<BTreeSet<u64>> {
    let mut numbers = BTreeSet::new();
    for entry in fs::read_dir(directory)? {
        let name = entry?.file_name();
        numbers.extend(name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse::<u64>().ok()));
    }
    Ok(numbers)
}
