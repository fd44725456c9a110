//! Reads the documents in the order of their Urls, a page at a time.
//!
//! Keys have that order, except among long Urls that start alike. Such a group is read to its end for
//! each page that it is on, and only its smallest Urls are kept.

use std::collections::BTreeMap;

use bytestring::ByteString;

use super::DocumentStore;
use super::layout::{self, DOCUMENTS, ordered_part};
use crate::error::Result;
use crate::model::{Document, Head};

const PAGE_DOCUMENTS: usize = 512;
const PAGE_BYTES: usize = 1 << 20;

/// The smallest Urls of those that it is offered.
#[derive(Default)]
struct Page {
    documents: BTreeMap<ByteString, (Head, Document)>,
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
        self.documents.insert(document.url.clone(), (head, document));
        while self.documents.len() > 1
            && (self.documents.len() > PAGE_DOCUMENTS || self.bytes > PAGE_BYTES)
            && let Some((url, (_, document))) = self.documents.pop_last()
        {
            self.bytes -= document.size();
            self.left_out = Some(url);
        }
    }

    fn is_full(&self) -> bool {
        self.left_out.is_some() || self.documents.len() == PAGE_DOCUMENTS || self.bytes > PAGE_BYTES / 2
    }
}

impl DocumentStore {
    /// The next few documents whose Url is above `after`, with their heads. Empty at the end.
    pub(crate) fn page(&self, after: &str) -> Result<Vec<(Head, Document)>> {
        let mut page = Page::default();
        let mut last_key = ordered_part(&layout::document_key(after)).to_vec();
        'scanning: while !page.is_full() || layout::may_share_its_start(&last_key) {
            let entries = self.records.scan(&last_key, PAGE_DOCUMENTS)?;
            if entries.is_empty() {
                break;
            }
            for (key, value) in entries {
                let is_past_the_page =
                    page.left_out.is_some() && ordered_part(&key) != ordered_part(&last_key);
                if !key.starts_with(DOCUMENTS) || is_past_the_page {
                    break 'scanning;
                }
                let (head, document) = layout::decode(&key, &value)?;
                if document.url() > after {
                    page.offer(head, document);
                }
                last_key = key.to_vec();
            }
        }
        Ok(page.documents.into_values().collect())
    }

    /// Gives `visit` every document, in order.
    pub(super) fn for_each(&self, mut visit: impl FnMut(Head, &Document)) -> Result<()> {
        let mut page = self.page("")?;
        while let Some((_, last)) = page.last() {
            for (head, document) in &page {
                visit(*head, document);
            }
            page = self.page(last.url())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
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
            store.put(&url, Head::of(&document), &document.text).unwrap();
            assert_eq!(store.head(&url), Ok(Some(Head::of(&document))));
            written.insert(url, document);
        }
        store.set_note("note", &1).unwrap();
        let mut read = Vec::new();
        store.for_each(|_, document| read.push(document.clone())).unwrap();
        assert!(read.iter().eq(written.values()));
    }
}
