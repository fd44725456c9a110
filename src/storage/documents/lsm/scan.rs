//! Reads the values of many keys in a row.
//!
//! `lsm-tree` reads each value by itself, and through its cache. But a blob file has its values in the order of
//! their keys, so a few reads of each file get them all.

use std::fs::File;
use std::ops::Bound;
use std::os::unix::fs::FileExt;

use lsm_tree::{AbstractTree, AnyTree, BlobFile, Guard, Slice};

use super::Fault;
use super::blobs::Pointer;
use super::scavenge::blob;
use super::tree::LATEST;
use crate::storage::documents::records::{Entry, MANY_ENTRIES, SCAN_BYTES};
use crate::support::cores;

/// A read passes over replaced values of up to this size, which costs less than another read.
const LARGEST_GAP: u64 = 4096;

/// The first entries of `tree` above `after`, up to `limit` and `SCAN_BYTES`, and whether there may be more.
pub(super) fn scan(tree: &AnyTree, after: &[u8], limit: usize) -> Result<(Vec<Entry>, bool), Fault> {
    let AnyTree::Blob(blob_tree) = tree else { return Err(Fault::Damaged("it has no blob files".into())) };
    // This keeps the files that it names from being removed.
    let version = tree.current_version();
    let (mut pointers, mut bytes, mut is_cut) = (Vec::new(), 0, false);
    for stored in blob_tree.index.range::<&[u8], _>((Bound::Excluded(after), Bound::Unbounded), LATEST, None)
    {
        let (key, value) = stored.into_inner()?;
        let pointer = Pointer::of(key, &value)?;
        bytes += pointer.bytes;
        pointers.push(pointer);
        is_cut = pointers.len() == limit || bytes > SCAN_BYTES as u64;
        if is_cut {
            break;
        }
    }

    let mut by_place: Vec<(usize, &Pointer)> = pointers.iter().enumerate().collect();
    by_place.sort_unstable_by_key(|(_, pointer)| (pointer.file, pointer.offset));
    let by_file: Vec<_> = by_place.chunk_by(|(_, pointer), (_, next)| pointer.file == next.file).collect();
    let read = cores::map(&by_file, pointers.len() >= MANY_ENTRIES, |of_a_file| {
        match version.blob_files.get(of_a_file[0].1.file) {
            Some(file) => read_values(file, of_a_file),
            // The file is newer than `version`.
            None => of_a_file
                .iter()
                .map(|(index, pointer)| Ok((*index, tree.get(&pointer.key, LATEST)?)))
                .collect(),
        }
    });
    let mut values = vec![None; pointers.len()];
    for of_a_file in read {
        for (index, value) in of_a_file? {
            values[index] = value;
        }
    }
    let entries = pointers.into_iter().zip(values).map(|(pointer, value)| Some((pointer.key, value?)));
    let entries =
        entries.collect::<Option<_>>().ok_or_else(|| Fault::Damaged("a checksum is wrong".into()))?;
    Ok((entries, is_cut))
}

/// The value of each of `pointers`, which are in the order of `file`, with its index. A damaged one is `None`.
fn read_values(
    file: &BlobFile,
    pointers: &[(usize, &Pointer)],
) -> Result<Vec<(usize, Option<Slice>)>, Fault> {
    let file = File::open(file.path())?;
    let (mut buffer, mut values) = (Vec::new(), Vec::with_capacity(pointers.len()));
    for close in pointers.chunk_by(|(_, pointer), (_, next)| next.offset <= pointer.end() + LARGEST_GAP) {
        let (start, end) = (close[0].1.offset, close[close.len() - 1].1.end());
        buffer.resize((end - start) as usize, 0);
        file.read_exact_at(&mut buffer, start)?;
        for (index, pointer) in close {
            let found = buffer.get((pointer.offset - start) as usize..).and_then(blob);
            values
                .push((*index, found.filter(|blob| *blob.key == *pointer.key).map(|blob| blob.value.into())));
        }
    }
    Ok(values)
}
