//! Stretches of the documents in the order of their Urls.

use serde::Serialize;

use super::Document;
use super::meta::Meta;

pub(crate) const MAX_LISTING: usize = 1000;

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
        Self { range: range.deleted(true), limit: MAX_LISTING, with_text: true }
    }
}

/// Some documents, in the byte order of their Urls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// The documents, with their texts left empty. There may be few or none before the end.
    pub documents: Vec<Document>,
    /// Where the next page starts, for [`UrlRange::after`]. `None` at the end.
    pub next: Option<String>,
}

impl Listing {
    /// Merges the listings of stores that have different Urls. It ends where the first of them does, since
    /// that store may have more Urls below the others' last ones.
    pub(crate) fn merge(parts: Vec<Self>) -> Self {
        let next = parts.iter().filter_map(|part| part.next.clone()).min();
        let mut documents: Vec<Document> = parts.into_iter().flat_map(|part| part.documents).collect();
        documents.retain(|document| next.as_deref().is_none_or(|next| document.url() <= next));
        documents.sort_by(|a, b| a.url.cmp(&b.url));
        Self { documents, next }
    }

    pub(crate) fn truncate(&mut self, limit: usize) {
        if self.documents.len() > limit {
            self.documents.truncate(limit);
            self.next = self.documents.last().map(|last| last.url().to_owned());
        }
    }
}

/// A document as a listing shows it, which is without a `Text` key.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Listed<'a> {
    url: &'a str,
    pub_date: u64,
    fetch_time: u64,
    first_fetch_time: u64,
    #[serde(skip_serializing_if = "Meta::is_empty")]
    meta: &'a Meta,
    #[serde(skip_serializing_if = "super::document::is_default")]
    deleted: bool,
    #[serde(skip_serializing_if = "super::document::is_default")]
    generation: u64,
    #[serde(skip_serializing_if = "super::document::is_default")]
    blocked: bool,
}

impl<'a> Listed<'a> {
    pub fn of(document: &'a Document) -> Self {
        let Document { pub_date, fetch_time, first_fetch_time, deleted, generation, blocked, .. } = *document;
        let (url, meta) = (document.url(), &document.meta);
        Self { url, pub_date, fetch_time, first_fetch_time, meta, deleted, generation, blocked }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(urls: &[&str], next: Option<&str>) -> Listing {
        let documents = urls.iter().map(|url| Document::new(*url, 1, "")).collect();
        Listing { documents, next: next.map(str::to_owned) }
    }

    #[test]
    fn a_merged_listing_has_no_gap() {
        let parts = vec![listing(&["a", "e"], Some("f")), listing(&["b"], Some("c")), listing(&["d"], None)];
        let mut merged = Listing::merge(parts);
        assert_eq!(merged, listing(&["a", "b"], Some("c")));
        merged.truncate(1);
        assert_eq!(merged, listing(&["a"], Some("a")));
    }
}
