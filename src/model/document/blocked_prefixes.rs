//! The prefixes under which no new page is accepted.
//!
//! Each is stored as a *marker*: a purged document with a reserved Url. So it is committed, restored and
//! backed up as any document is. On Kafka every partition has a marker of its own, since each owner must
//! know the prefix. The Url's spelling is part of the stored format.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

/// How the Url of every marker starts.
pub(crate) const MARKER_START: &str = "docfold:blocked-prefix:";

/// The lowest generation of a page that has been purged and then unblocked. Such a page is let in under a
/// blocked prefix, so that a backup restores whole.
pub(crate) const UNBLOCKED_GENERATION: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Marker<'a> {
    /// It is 0 without Kafka, and in an export.
    pub partition: u32,
    pub prefix: &'a str,
}

impl<'a> Marker<'a> {
    /// `None` for the Url of a page.
    pub fn parse(url: &'a str) -> Option<Self> {
        let (partition, prefix) = url.strip_prefix(MARKER_START)?.split_once(':')?;
        Some(Self { partition: partition.parse().ok()?, prefix })
    }

    pub fn url(self) -> String {
        format!("{MARKER_START}{}:{}", self.partition, self.prefix)
    }
}

/// Each prefix, with the partitions whose markers block it.
#[derive(Clone, Debug, Default)]
pub(crate) struct BlockedPrefixes(BTreeMap<String, BTreeSet<u32>>);

impl BlockedPrefixes {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set(&mut self, marker: Marker<'_>, blocked: bool) {
        let partitions = self.0.entry(marker.prefix.to_owned()).or_default();
        if blocked {
            partitions.insert(marker.partition);
        } else if partitions.iter().all(|partition| *partition == marker.partition) {
            self.0.remove(marker.prefix);
        } else {
            partitions.remove(&marker.partition);
        }
    }

    pub fn cover(&self, mut url: &str) -> bool {
        // If the nearest prefix below the Url is not one of its own, only what the two share can be.
        while let Some((nearest, _)) =
            self.0.range::<str, _>((Bound::Unbounded, Bound::Included(url))).next_back()
        {
            if url.starts_with(nearest.as_str()) {
                return true;
            }
            let shared = url.bytes().zip(nearest.bytes()).take_while(|(a, b)| a == b).count();
            url = &url[..url.floor_char_boundary(shared)];
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_covers_its_urls_while_any_partition_blocks_it() {
        let mut prefixes = BlockedPrefixes::default();
        for (partition, prefix) in [(0, "a/"), (1, "a/"), (0, "a/b/"), (0, "é")] {
            prefixes.set(Marker { partition, prefix }, true);
        }
        assert_eq!(
            ["a/", "a/c", "a", "b", "éa", "ê"].map(|url| prefixes.cover(url)),
            [true, true, false, false, true, false]
        );

        prefixes.set(Marker { partition: 0, prefix: "a/" }, false);
        assert!(prefixes.cover("a/c"));
        prefixes.set(Marker { partition: 1, prefix: "a/" }, false);
        assert!(!prefixes.cover("a/c") && prefixes.cover("a/b/c"));
    }
}
