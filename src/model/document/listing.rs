//! Stretches of the documents in the order of their Urls.

#[cfg(feature = "http")]
use serde::Serialize;

#[cfg(feature = "http")]
use super::meta::Meta;
use crate::model::{Digest, Document, Head, MARKER_START, Marker};

pub(crate) const MAX_LISTING: usize = 1000;
/// The most pages in one step of an export. Their bytes bound it too.
const EXPORT_STEP: usize = 8192;

/// Which pages to list or to export. By default, all that are not deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct UrlRange {
    pub(crate) prefix: String,
    pub(crate) after: String,
    pub(crate) deleted: bool,
}

impl UrlRange {
    /// Only the Urls that start with `prefix`, byte for byte.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// Only the Urls that sort after `url`, such as the [`next`](Listing::next) of the page before.
    pub fn after(self, url: impl Into<String>) -> Self {
        Self { after: url.into(), ..self }
    }

    /// Whether a listing has deleted pages too. An export always has them.
    pub fn deleted(self, deleted: bool) -> Self {
        Self { deleted, ..self }
    }
}

/// One step through a range.
#[derive(Clone, Debug)]
pub(crate) struct Scan {
    pub range: UrlRange,
    pub limit: usize,
    pub with_text: bool,
}

impl Scan {
    pub fn listing(range: UrlRange, limit: usize) -> Self {
        Self { range, limit: limit.clamp(1, MAX_LISTING), with_text: false }
    }

    pub fn export(range: UrlRange) -> Self {
        Self { range: range.deleted(true), limit: EXPORT_STEP, with_text: true }
    }

    /// Whether `document` belongs in the result. An export has one marker for each blocked prefix, so that a
    /// backup keeps the block. A listing has markers only if it asks for them.
    pub fn includes(&self, document: &Document) -> bool {
        match Marker::parse(document.url()) {
            Some(marker) if self.with_text => document.blocked && marker.partition == 0,
            Some(_) => document.blocked && self.range.prefix.starts_with(MARKER_START),
            None => self.range.deleted || !document.deleted,
        }
    }
}

/// Some documents, in the byte order of their Urls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// The documents, with their texts left empty. There may be few or none before the end.
    pub documents: Vec<Document>,
    /// For each of the documents, the BLAKE3 hash of its text.
    pub digests: Vec<[u8; 32]>,
    /// Where the next page starts, for [`UrlRange::after`]. `None` at the end.
    pub next: Option<String>,
}

/// A page's committed state. Its text may have been left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StoredPage {
    pub document: Document,
    pub digest: Digest,
    /// As in [`Head`].
    pub is_inherited: bool,
}

impl StoredPage {
    pub fn new(head: Head, document: Document) -> Self {
        Self { document, digest: head.digest, is_inherited: head.is_inherited }
    }

    /// What stands for a Url that has no document.
    pub fn absent(url: &str) -> Self {
        Self { document: Document::deletion(url, 0), digest: Digest::of(""), is_inherited: false }
    }

    pub fn url(&self) -> &str {
        self.document.url()
    }
}

/// The Urls that have been looked up, each with its page if it has one.
pub(crate) type FoundPages = std::collections::HashMap<String, Option<StoredPage>>;

/// What one step of a scan has found, in the byte order of the Urls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scanned {
    pub pages: Vec<StoredPage>,
    /// Where the next step starts. `None` at the end.
    pub next: Option<String>,
}

impl Scanned {
    /// Merges the scans of stores that have different Urls. It ends where the first of them does, since
    /// that store may have more Urls below the others' last ones.
    #[cfg(feature = "kafka")]
    pub fn merge(parts: Vec<Self>) -> Self {
        let next = parts.iter().filter_map(|part| part.next.clone()).min();
        let mut pages: Vec<StoredPage> = parts.into_iter().flat_map(|part| part.pages).collect();
        pages.retain(|page| next.as_deref().is_none_or(|next| page.url() <= next));
        pages.sort_by(|a, b| a.url().cmp(b.url()));
        Self { pages, next }
    }

    pub fn truncate(&mut self, limit: usize) {
        if self.pages.len() > limit {
            self.pages.truncate(limit);
            self.next = self.pages.last().map(|last| last.url().to_owned());
        }
    }
}

impl From<Scanned> for Listing {
    fn from(Scanned { pages, next }: Scanned) -> Self {
        let (documents, digests) = pages.into_iter().map(|page| (page.document, page.digest.0)).unzip();
        Self { documents, digests, next }
    }
}

/// A document as a listing shows it, which is without a `Text` key.
#[cfg(feature = "http")]
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Listed<'a> {
    url: &'a str,
    pub_date: u64,
    fetch_time: u64,
    first_fetch_time: u64,
    #[serde(skip_serializing_if = "Meta::is_empty")]
    meta: &'a Meta,
    #[serde(skip_serializing_if = "super::fields::is_default")]
    deleted: bool,
    #[serde(skip_serializing_if = "super::fields::is_default")]
    generation: u64,
    #[serde(skip_serializing_if = "super::fields::is_default")]
    blocked: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_seen: Option<u64>,
    digest: String,
    /// Set in a listing of the pages that are out of step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<&'static str>,
}

#[cfg(feature = "http")]
impl<'a> Listed<'a> {
    pub fn of(document: &'a Document, digest: [u8; 32]) -> Self {
        let Document { pub_date, fetch_time, first_fetch_time, deleted, generation, blocked, .. } = *document;
        let (url, meta, last_seen) = (document.url(), &document.meta, document.last_seen());
        Self {
            url,
            pub_date,
            fetch_time,
            first_fetch_time,
            meta,
            deleted,
            generation,
            blocked,
            last_seen,
            digest: Digest(digest).to_hex(),
            state: None,
        }
    }
}

#[cfg(all(test, feature = "kafka"))]
mod tests {
    use super::*;

    fn listing(urls: &[&str], next: Option<&str>) -> Scanned {
        Scanned {
            pages: urls.iter().map(|url| StoredPage::absent(url)).collect(),
            next: next.map(str::to_owned),
        }
    }

    #[test]
    fn a_merged_listing_has_no_gap() {
        let parts = vec![listing(&["a", "e"], Some("f")), listing(&["b"], Some("c")), listing(&["d"], None)];
        let mut merged = Scanned::merge(parts);
        assert_eq!(merged, listing(&["a", "b"], Some("c")));
        merged.truncate(1);
        assert_eq!(merged, listing(&["a"], Some("a")));
    }
}
