//! Reads the documents in the order of their Urls, a page at a time.
//!
//! Keys have that order, except among long Urls that start alike. Such a group is read to its end for
//! each page that it is on, and only its smallest Urls are kept.

use bytestring::ByteString;
use lsm_tree::Slice;

use super::DocumentStore;
use super::layout::{self, ordered_part};
use super::records::{Entry, MANY_ENTRIES};
use crate::model::{Document, Head, Scan, Scanned, StoredPage, UrlRange};
use crate::support::cores;
use crate::support::error::Result;

const PAGE_BYTES: usize = 3 << 20;
const SMALL_VALUE: usize = 1024;
/// A listing ends once it holds this much, or has passed this many documents that were not wanted.
const LISTING_BYTES: usize = 4 << 20;
const LISTING_SKIPS: usize = 20_000;

/// The smallest Urls of those that it is offered.
#[derive(Default)]
struct Page {
    /// In the order of their Urls.
    documents: Vec<(Head, Document)>,
    limit: usize,
    bytes: usize,
    /// The smallest Url that did not fit. Taking a greater one would leave a gap.
    left_out: Option<ByteString>,
}

impl Page {
    fn offer(&mut self, head: Head, document: Document) {
        if self.left_out.as_ref().is_some_and(|left_out| document.url > *left_out) {
            return;
        }
        self.bytes += document.size();
        // Only long Urls come out of order, so the search is from the end.
        let before = self.documents.iter().rposition(|(_, other)| other.url < document.url);
        self.documents.insert(before.map_or(0, |index| index + 1), (head, document));
        while self.documents.len() > 1
            && (self.documents.len() > self.limit || self.bytes > PAGE_BYTES)
            && let Some((_, document)) = self.documents.pop()
        {
            self.bytes -= document.size();
            self.left_out = Some(document.url);
        }
    }

    fn is_full(&self) -> bool {
        self.left_out.is_some() || self.documents.len() == self.limit || self.bytes > PAGE_BYTES / 2
    }
}

/// Decodes the small ones of `entries` that start with `key_prefix`, on several cores if they are many. The large
/// ones may well not fit the page, and are left until they are needed.
fn decode_small(entries: &[Entry], key_prefix: &[u8], with_text: bool) -> Vec<Option<(Head, Document)>> {
    cores::map(entries, entries.len() >= MANY_ENTRIES, |(key, value)| {
        let is_wanted = value.len() <= SMALL_VALUE && key.starts_with(key_prefix);
        is_wanted.then(|| layout::decode_unpacked(key, value, with_text)).flatten()
    })
}

impl DocumentStore {
    /// One step of `scan`, over the Urls that are `wanted`. It reads no more documents in a larger store.
    pub(crate) fn list(&self, scan: &Scan, wanted: impl Fn(&str) -> bool) -> Result<Scanned> {
        // One more document than is asked for shows whether there is a next page.
        let mut step = Scan { limit: scan.limit + 1, ..scan.clone() };
        let (mut pages, mut bytes, mut skipped) = (Vec::new(), 0, 0);
        loop {
            let page = self.page(&step)?;
            if page.is_empty() {
                return Ok(Scanned { pages, next: None });
            }
            for (head, document) in page {
                let is_listed = wanted(document.url()) && scan.includes(&document);
                let is_full = pages.len() == scan.limit || bytes > LISTING_BYTES;
                if (is_listed && is_full) || skipped == LISTING_SKIPS {
                    return Ok(Scanned { pages, next: Some(step.range.after) });
                }
                document.url().clone_into(&mut step.range.after);
                if is_listed {
                    bytes += document.size();
                    pages.push(StoredPage::new(head, document));
                } else {
                    skipped += 1;
                }
            }
            // An export's steps may have any length, and one that ends here has read nothing in vain.
            if scan.with_text && bytes > PAGE_BYTES / 2 {
                return Ok(Scanned { pages, next: Some(step.range.after) });
            }
        }
    }

    /// The first few documents of the scan's range, deleted ones too, with their heads. Empty at the end.
    fn page(&self, scan: &Scan) -> Result<Vec<(Head, Document)>> {
        let UrlRange { prefix, after, .. } = &scan.range;
        let key_prefix = layout::key_prefix(prefix);
        let mut page = Page { limit: scan.limit, ..Page::default() };
        let mut last_key = Slice::from(layout::key_prefix(after.max(prefix)));
        // A scan starts above its key, and the prefix may be a Url itself.
        let mut entries = Vec::new();
        if let Some(value) = self.records.get(&last_key)? {
            entries.push((last_key.clone(), value));
        }
        entries.extend(self.records.scan(&last_key, scan.limit)?);
        'scanning: while !entries.is_empty() {
            let decoded = decode_small(&entries, &key_prefix, scan.with_text);
            for ((key, value), decoded) in entries.into_iter().zip(decoded) {
                let is_past_the_page =
                    page.left_out.is_some() && ordered_part(&key) != ordered_part(&last_key);
                if !key.starts_with(&key_prefix) || is_past_the_page {
                    break 'scanning;
                }
                let (head, document) =
                    decoded.map_or_else(|| layout::decode_as(&key, &value, scan.with_text), Ok)?;
                if document.url() > after.as_str() && document.url().starts_with(prefix) {
                    page.offer(head, document);
                }
                last_key = key;
            }
            if page.is_full() && !layout::may_share_its_start(&last_key) {
                break;
            }
            entries = self.records.scan(&last_key, scan.limit)?;
        }
        Ok(page.documents)
    }

    /// Gives `visit` every document, in order.
    pub(super) fn for_each(&self, mut visit: impl FnMut(Head, &Document)) -> Result<()> {
        let mut page = self.page(&Scan::export(UrlRange::default()))?;
        while let Some((_, last)) = page.last() {
            for (head, document) in &page {
                visit(*head, document);
            }
            page = self.page(&Scan::export(UrlRange::default().after(last.url())))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn urls_of_any_length_come_back_whole_and_in_order() {
        let (store, mut rng) = (DocumentStore::in_memory(), fastrand::Rng::with_seed(1));
        let mut written = BTreeMap::new();
        for _ in 0..3000 {
            let start =
                ["", "aé", "b"][rng.usize(..3)].repeat([1, 341, 1023, 1024, 70_000][rng.usize(..41) / 10]);
            let url = start + &rng.u32(..900).to_string()[..1] + &"x".repeat(rng.usize(..300));
            let text = "text ".repeat([0, 9, 2000, 300_000][rng.usize(..301) / 100]);
            let document = Document::new(url.clone(), rng.u64(..), text);
            store.put(&url, Head::of(&document), &document.text, &document.meta).unwrap();
            assert_eq!(store.head(&url), Ok(Some(Head::of(&document))));
            written.insert(url, document);
        }
        store.set_note("note", &1).unwrap();
        let mut read = Vec::new();
        store.for_each(|_, document| read.push(document.clone())).unwrap();
        assert!(read.iter().eq(written.values()));

        for prefix in ["1", "b", "none", &"b".repeat(1024), &("b".repeat(70_000) + "3")] {
            let (mut listed, mut after) = (Vec::new(), Some(String::new()));
            while let Some(url) = after {
                let scan = Scan::listing(UrlRange::default().prefix(prefix).after(url), 97);
                let listing = store.list(&scan, |url| url.len() % 3 > 0).unwrap();
                listed.extend(listing.pages.iter().map(|document| document.url().to_owned()));
                after = listing.next;
            }
            let wanted = written.keys().filter(|url| url.starts_with(prefix) && url.len() % 3 > 0);
            assert!(listed.iter().eq(wanted));
        }
    }
}
