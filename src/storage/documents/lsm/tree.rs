//! `lsm-tree`'s settings, the checks that it leaves out when it opens, and the writing of a run.
//!
//! Every value goes to a blob file, and the tables hold only keys and pointers. So a compaction moves
//! little data, and a salvage needs nothing but the blob files.

use std::path::Path;
use std::sync::Arc;

use bytes::Buf;
use lsm_tree::compaction::Factory;
use lsm_tree::config::{BloomConstructionPolicy, FilterPolicy, FilterPolicyEntry, PinningPolicy};
use lsm_tree::{
    AbstractTree, AnyTree, Cache, Config, DescriptorTable, InternalValue, KvSeparationOptions, SeqNo,
    SequenceNumberCounter, Slice, ValueType,
};
use rustix::process::{Resource, getrlimit};

use super::Fault;
use super::buffer::Buffer;

pub(super) const DIRECTORY: &str = "tree";
pub(super) const BLOBS: &str = "blobs";
/// As a sequence number, this reads the newest value. As a watermark, it keeps no older one.
pub(super) const LATEST: SeqNo = SeqNo::MAX;
/// In every run, with the number of the last journal that the tree holds. It sorts before any other key.
pub(super) const JOURNAL_KEY: &[u8] = b"\0journal";

/// The tree keeps at most this many files open, and at most an eighth of the process's limit.
const OPEN_FILES: u64 = 512;

pub(super) fn open(directory: &Path, cache_bytes: u64, filter: Arc<dyn Factory>) -> Result<AnyTree, Fault> {
    let bloom = |bits| FilterPolicyEntry::Bloom(BloomConstructionPolicy::BitsPerKey(bits));
    // Every lookup asks each new run, so their filters are sharper and stay in memory. Their number has a
    // bound. The filters and indexes of older levels grow with the Urls, so they go through the cache.
    let new_runs_only = PinningPolicy::new([true, false]);
    let older_levels_only = PinningPolicy::new([false, true]);
    let open_files =
        getrlimit(Resource::Nofile).current.map_or(OPEN_FILES, |limit| (limit / 8).clamp(1, OPEN_FILES));
    // With this cutoff, `lsm-tree` rewrites no blob file itself. `blobs.rs` says why.
    let blobs = KvSeparationOptions::default()
        .compression(lsm_tree::CompressionType::None)
        .separation_threshold(1)
        .age_cutoff(0.0);
    let path = directory.join(DIRECTORY);
    let config = Config::new(path, SequenceNumberCounter::default(), SequenceNumberCounter::default())
        .use_cache(Arc::new(Cache::with_capacity_bytes(cache_bytes)))
        .use_descriptor_table(Some(Arc::new(DescriptorTable::new(open_files as usize))))
        .filter_policy(FilterPolicy::new([bloom(16.0), bloom(10.0)]))
        .filter_block_pinning_policy(new_runs_only.clone())
        .index_block_pinning_policy(new_runs_only)
        .filter_block_partitioning_policy(older_levels_only.clone())
        .index_block_partitioning_policy(older_levels_only)
        .with_kv_separation(Some(blobs))
        .with_compaction_filter_factory(Some(filter));
    Ok(config.open()?)
}

/// Checks the list of the tree's files, and changes nothing.
///
/// `lsm-tree` takes a tree without that list for a new one. It also believes the list without checking
/// its checksum, and then deletes each file that the list does not name.
pub(super) fn verify(directory: &Path) -> Result<(), Fault> {
    let tree = directory.join(DIRECTORY);
    let current = std::fs::read(tree.join("current"))?;
    let wrong = || Fault::Damaged("the list of its files is wrong".into());
    let mut fields = &current[..];
    let version = fields.try_get_u64_le().map_err(|_| wrong())?;
    let checksum = fields.try_get_u128_le().map_err(|_| wrong())?;
    if xxhash_rust::xxh3::xxh3_128(&std::fs::read(tree.join(format!("v{version}")))?) != checksum {
        return Err(wrong());
    }
    for folder in ["tables", BLOBS] {
        tree.join(folder).metadata()?;
    }
    Ok(())
}

/// The number of the last journal whose writes are in the tree.
pub(super) fn last_journal(tree: &AnyTree) -> Result<u64, Fault> {
    let Some(value) = tree.get(JOURNAL_KEY, LATEST)? else { return Ok(0) };
    (&value[..]).try_get_u64_le().map_err(|error| Fault::Damaged(error.to_string()))
}

/// Adds `buffer` to the tree, on stable storage. Only one thread may call this.
///
/// `lsm-tree`'s own ingestion would do too, but it cannot keep a run's filter in memory.
pub(super) fn write_run(tree: &AnyTree, buffer: &Buffer, journal: u64) -> Result<(), Fault> {
    let sequence = tree.get_highest_persisted_seqno().map_or(0, |highest| highest + 1);
    let first = (Slice::from(JOURNAL_KEY), Slice::from(journal.to_le_bytes()));
    let entries = std::iter::once(first).chain(buffer.above(JOURNAL_KEY));
    let values = entries
        .map(|(key, value)| Ok(InternalValue::from_components(key, value, sequence, ValueType::Value)));
    if let Some((tables, blobs)) = tree.flush_to_tables(values)? {
        tree.register_tables(&tables, blobs.as_deref(), None, &[], LATEST)?;
    }
    Ok(())
}
