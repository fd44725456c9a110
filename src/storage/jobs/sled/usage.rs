//! How many bytes a log's records hold, which tells when most of its file is waste.
//!
//! sled reuses a segment only once every page has left it, and it moves pages out more slowly than jobs come and
//! go. Left alone, the file grows for as long as the work goes on.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

/// Each sync stores the sums under this key. It sorts after the count of syncs, which must be the first.
pub(super) const USAGE_KEY: &[u8] = b"\0usage";
/// A shorter file is not worth a rewrite.
const SMALL_FILE: i64 = 32 << 20;
/// A file is wasteful from this many times its live bytes on.
const WASTE_FACTOR: i64 = 4;
/// A new copy takes less than this many times its live bytes.
const COPY_FACTOR: i64 = 3;

/// Sums of the lengths of keys and values.
pub(super) struct Usage {
    /// A crash leaves this off by the writes since the last sync. A rewrite counts afresh.
    live: AtomicI64,
    /// What has been replaced or removed since the last rewrite.
    dropped: AtomicI64,
}

impl Usage {
    /// Formats 1 and 2 have stored none, so the `length` of the file stands in until a rewrite.
    pub fn from_stored(stored: Option<&[u8]>, length: u64) -> Self {
        let [live, dropped] = match stored.map(|bytes| bytes.as_chunks().0) {
            Some(&[live, dropped]) => [live, dropped].map(i64::from_be_bytes),
            _ => [length as i64, 0],
        };
        Self { live: live.into(), dropped: dropped.into() }
    }

    pub fn to_stored(&self) -> Vec<u8> {
        [&self.live, &self.dropped].map(|sum| sum.load(Relaxed).to_be_bytes()).concat()
    }

    /// Counts a write of `key`, given the lengths of its former and its new value.
    pub fn count(&self, key: &[u8], old: Option<usize>, new: Option<usize>) {
        let [old, new] = [old, new].map(|value| value.map_or(0, |length| (key.len() + length) as i64));
        self.live.fetch_add(new - old, Relaxed);
        self.dropped.fetch_add(old, Relaxed);
    }

    /// The free bytes that a rewrite of a file of this `length` needs.
    pub fn room_to_copy(&self, length: u64) -> u64 {
        let by_records = self.live.load(Relaxed).saturating_mul(COPY_FACTOR).max(0) as u64;
        by_records.min(length.saturating_mul(2))
    }

    /// Whether a file of this `length` is worth a rewrite. That also takes as many dropped bytes as it would
    /// copy, so rewrites cost a bounded share of the work, and none happens while nothing is written.
    pub fn is_wasteful(&self, length: u64) -> bool {
        let (length, live) = (length as i64, self.live.load(Relaxed));
        length > SMALL_FILE && length / WASTE_FACTOR > live && self.dropped.load(Relaxed) >= live
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn holding(live: usize, dropped: usize) -> Usage {
        let usage = Usage::from_stored(None, 0);
        usage.count(b"", None, Some(dropped));
        usage.count(b"", Some(dropped), Some(live));
        Usage::from_stored(Some(&usage.to_stored()), 0)
    }

    #[test]
    fn only_a_long_file_that_is_mostly_waste_is_rewritten() {
        assert!(holding(10 * MIB, 10 * MIB).is_wasteful(41 << 20));
        assert!(!holding(10 * MIB, 10 * MIB).is_wasteful(39 << 20));
        assert!(!holding(MIB, 10 * MIB).is_wasteful(31 << 20));
    }

    #[test]
    fn a_copy_needs_room_for_the_live_records_or_if_they_are_unknown_for_the_file() {
        assert_eq!(holding(MIB, 0).room_to_copy(1 << 30), 3 << 20);
        assert_eq!(Usage::from_stored(None, 1 << 30).room_to_copy(1 << 30), 2 << 30);
    }

    #[test]
    fn a_rewrite_that_gained_nothing_is_not_repeated_at_once() {
        assert!(!holding(10 * MIB, 9 * MIB).is_wasteful(100 << 20));
    }
}
