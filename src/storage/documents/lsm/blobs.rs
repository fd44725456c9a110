//! Finds out how much of each blob file is alive, and moves the live values out of some.
//!
//! `lsm-tree` can rewrite blob files itself, but it never merges small ones, cannot be told which to take,
//! and opens all that it takes at once. So a compaction filter of ours moves the values. It reads them
//! through the tree's bounded table of open files.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::iter::Peekable;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use lsm_tree::compaction::filter::Context;
use lsm_tree::compaction::{CompactionFilter, Factory, ItemAccessor, Verdict};
use lsm_tree::{AbstractTree, AnyTree, BlobFile, Slice, Table};
use prost::encoding::decode_varint;

use super::Fault;
use super::tree::JOURNAL_KEY;

/// What a blob takes beside its key and value.
const HEADER_BYTES: u64 = 38;

pub(super) type FileId = u64;

/// A table's entry for a value in a blob file.
pub(super) struct Pointer {
    pub key: Slice,
    pub file: FileId,
    pub offset: u64,
    /// All that the blob takes in that file.
    pub bytes: u64,
}

impl Pointer {
    /// `lsm-tree` writes the offset, the file and the length as varints.
    pub fn of(key: Slice, mut fields: &[u8]) -> lsm_tree::Result<Self> {
        let mut next =
            || decode_varint(&mut fields).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error));
        let (offset, file, length) = (next()?, next()?, next()?);
        Ok(Self { bytes: HEADER_BYTES + key.len() as u64 + length, key, file, offset })
    }

    pub fn end(&self) -> u64 {
        self.offset + self.bytes
    }
}

type Pointers = Box<dyn Iterator<Item = lsm_tree::Result<Pointer>> + Send>;

/// Reads `tables` in turn, with one of them open at a time.
pub(super) fn pointers(tables: Vec<Table>) -> Pointers {
    Box::new(tables.into_iter().flat_map(|table| -> Pointers {
        match table.scan() {
            Ok(entries) => Box::new(
                entries.map(|entry| entry.and_then(|entry| Pointer::of(entry.key.user_key, &entry.value))),
            ),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }))
}

/// What the tables still point at in one blob file.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub file_bytes: u64,
    /// With their keys and headers, and so what a copy of the live values takes.
    pub live_bytes: u64,
    /// The records that have been replaced.
    pub dead_records: u64,
}

/// Reads every table, and says how each blob file is used.
pub(super) fn survey(tree: &AnyTree) -> Result<BTreeMap<FileId, Usage>, Fault> {
    let (version, mut files) = (tree.current_version(), BTreeMap::new());
    for file in version.blob_files.iter() {
        let usage = Usage {
            file_bytes: file.path().metadata()?.len(),
            live_bytes: 0,
            dead_records: records_in(file)?,
        };
        files.insert(file.id(), usage);
    }
    for pointer in pointers(version.iter_tables().cloned().collect()) {
        let Pointer { key, file, bytes, .. } = pointer?;
        if let Some(usage) = files.get_mut(&file) {
            usage.live_bytes += bytes;
            usage.dead_records = usage.dead_records.saturating_sub(u64::from(&key[..] != JOURNAL_KEY));
        }
    }
    Ok(files)
}

/// The blobs of `file`, other than the number of the journal that each run starts with.
fn records_in(file: &BlobFile) -> io::Result<u64> {
    let mut start = Vec::new();
    File::open(file.path())?.take(HEADER_BYTES + JOURNAL_KEY.len() as u64).read_to_end(&mut start)?;
    Ok(file.len().saturating_sub(start.ends_with(JOURNAL_KEY).into()))
}

/// The blob files to empty, and the tables whose pointers say which values are in them.
#[derive(Default)]
struct Order {
    files: HashSet<FileId>,
    tables: Vec<Table>,
}

/// Tells each compaction what to do beyond merging. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Steering {
    closing: Arc<AtomicBool>,
    order: Arc<Mutex<Option<Order>>>,
}

impl Steering {
    /// Makes a compaction fail at its next entry, so that a close need not wait for a long one. The next
    /// start removes the files that the compaction had begun.
    pub fn close(&self) {
        self.closing.store(true, Relaxed);
    }

    pub fn is_closing(&self) -> bool {
        self.closing.load(Relaxed)
    }

    /// Has the next compaction move the values that the last level has in `files`. The compaction after
    /// that one removes each file that has become empty.
    pub fn empty(&self, tree: &AnyTree, files: HashSet<FileId>) {
        let version = tree.current_version();
        let run = version.iter_levels().last().and_then(|level| level.iter().next());
        let tables = run.iter().flat_map(|run| run.iter()).cloned().collect();
        if let Ok(mut order) = self.order.lock() {
            *order = (!files.is_empty()).then_some(Order { files, tables });
        }
    }
}

impl Factory for Steering {
    fn name(&self) -> &str {
        "docfold"
    }

    fn make_filter(&self, _: &Context) -> Box<dyn CompactionFilter> {
        let order = self.order.lock().ok().and_then(|mut order| order.take());
        let Order { files, tables } = order.unwrap_or_default();
        Box::new(Mover { steering: self.clone(), files, pointers: pointers(tables).peekable() })
    }
}

/// A filter is not told where a value is, so it reads the pointers itself, in step with the compaction.
struct Mover {
    steering: Steering,
    files: HashSet<FileId>,
    pointers: Peekable<Pointers>,
}

impl CompactionFilter for Mover {
    fn filter_item(&mut self, item: ItemAccessor<'_>, _: &Context) -> lsm_tree::Result<Verdict> {
        if self.steering.is_closing() {
            return Err(io::Error::other("the store is closing").into());
        }
        let key = item.key();
        while let Some(pointer) =
            self.pointers.next_if(|next| !next.as_ref().is_ok_and(|next| next.key > *key))
        {
            let pointer = pointer?;
            if pointer.key == *key && self.files.contains(&pointer.file) {
                return Ok(Verdict::ReplaceValue(item.value()?));
            }
        }
        Ok(Verdict::Keep)
    }
}
