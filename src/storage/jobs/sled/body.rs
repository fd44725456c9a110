//! Compressed values of any size.
//!
//! sled moves a page over 128 KiB to a file that it never syncs and does not count against its
//! cache. Small chunks keep every page below that.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::storage::jobs::kv::Kv;
use crate::storage::record::damaged;
use crate::support::error::Result;

const CHUNK: usize = 4096;

/// The most that LZ4 can expand by.
const MAX_RATIO: usize = 255;

/// A value, or where its chunks are. It is kept in the record of its owner.
///
/// To replace one without tearing it, write to another slot, switch the owner's record, and then
/// clear the old slot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Body {
    Inline(Bytes),
    Chunked { slot: u8, chunks: u32 },
}

impl Body {
    /// Compresses `value`, and writes it as chunks of `owner` if it is still over `inline` bytes.
    pub fn write(
        kv: &dyn Kv,
        owner: impl FnOnce() -> Result<Vec<u8>>,
        slot: u8,
        value: &[u8],
        inline: usize,
    ) -> Result<Self> {
        let packed = lz4_flex::compress_prepend_size(value);
        if packed.len() <= inline {
            return Ok(Self::Inline(packed.into()));
        }
        let owner = owner()?;
        let mut chunks = 0;
        for chunk in packed.chunks(CHUNK) {
            kv.set(&chunk_key(&owner, slot, chunks), Some(chunk.into()))?;
            chunks += 1;
        }
        Ok(Self::Chunked { slot, chunks })
    }

    pub fn read(&self, kv: &dyn Kv, owner: impl FnOnce() -> Vec<u8>) -> Result<Vec<u8>> {
        match *self {
            Self::Inline(ref packed) => unpack(packed),
            Self::Chunked { slot, chunks } => {
                let (owner, mut packed) = (owner(), Vec::new());
                for index in 0..chunks {
                    let chunk = kv.get(&chunk_key(&owner, slot, index))?;
                    packed.extend_from_slice(&chunk.ok_or_else(|| damaged("a chunk is missing"))?);
                }
                unpack(&packed)
            }
        }
    }

    /// Which of a pair of slots, 0 or 1, is free beside this value.
    pub fn other_slot(&self) -> u8 {
        u8::from(matches!(self, Self::Chunked { slot, .. } if slot % 2 == 0))
    }

    /// Removes this value's chunks, and any that a crash left in its slot.
    pub fn clear(&self, kv: &dyn Kv, owner: impl FnOnce() -> Vec<u8>) -> Result<()> {
        match *self {
            Self::Inline(_) => Ok(()),
            Self::Chunked { slot, .. } => remove_prefix(kv, &[&owner()[..], &[slot]].concat()),
        }
    }
}

pub(crate) fn remove_prefix(kv: &dyn Kv, prefix: &[u8]) -> Result<()> {
    const PAGE: usize = 256;
    loop {
        let entries = kv.scan(prefix, None, PAGE)?;
        entries.iter().try_for_each(|(key, _)| kv.set(key, None))?;
        if entries.len() < PAGE {
            return Ok(());
        }
    }
}

fn chunk_key(owner: &[u8], slot: u8, index: u32) -> Vec<u8> {
    [owner, &[slot], &index.to_be_bytes()].concat()
}

/// Decompresses LZ4 that starts with its size.
pub(crate) fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    let (size, block) = lz4_flex::block::uncompressed_size(packed).map_err(damaged)?;
    if size > block.len().saturating_mul(MAX_RATIO) {
        return Err(damaged("it claims an impossible size"));
    }
    lz4_flex::decompress(block, size).map_err(damaged)
}
