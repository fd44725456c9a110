//! A document: plain data, which says nothing of what is to be done with it.

use std::collections::BTreeMap;

use bytestring::ByteString;
use serde::Serialize;

use crate::model::Meta;

/// An update of a web page on input, and the page's whole state on output.
///
/// Clones share the text. It serializes with the keys `Url`, `PubDate`, `FetchTime`, `Text` and
/// `FirstFetchTime`, and with `Meta`, `Deleted`, `Generation`, `Blocked` and `LastSeen` where they are set.
///
/// ```
/// let update = docfold::Document::new("https://example.com/", 20, "Hello").with_pub_date(2);
/// assert_eq!((update.fetch_time(), update.pub_date()), (20, 2));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Document {
    pub(crate) url: ByteString,
    pub(crate) pub_date: u64,
    pub(crate) fetch_time: u64,
    pub(crate) text: ByteString,
    pub(crate) first_fetch_time: u64,
    #[serde(skip_serializing_if = "Meta::is_empty")]
    pub(crate) meta: Meta,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) deleted: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) generation: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) blocked: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) last_seen: u64,
    /// A state is always a version.
    #[serde(skip)]
    pub(crate) fetch: Fetch,
}

/// What a fetch has brought.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fetch {
    /// A text, or the news that the page is gone.
    Version,
    /// Only that the page is still there.
    Sighting,
    /// As `Sighting`, because the answer had this HTTP status.
    #[cfg_attr(not(feature = "files"), allow(dead_code))]
    Status(u16),
    /// Nothing that counts, under `--missing-text skip`.
    Nothing,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Document {
    /// The version of `url` that was fetched at `fetch_time`, with a publication date of 0.
    pub fn new(url: impl Into<String>, fetch_time: u64, text: impl Into<String>) -> Self {
        Self::of(url.into().into(), fetch_time, text.into().into())
    }

    /// The version of `url` that says the page was gone at `fetch_time`, as a 404 does.
    pub fn deletion(url: impl Into<String>, fetch_time: u64) -> Self {
        Self { deleted: true, ..Self::new(url, fetch_time, "") }
    }

    /// A fetch of `url` that brought no version, as a 304 does. A live page keeps its text, and its
    /// [`last_seen`](Self::last_seen) rises.
    pub fn sighting(url: impl Into<String>, fetch_time: u64) -> Self {
        Self { fetch: Fetch::Sighting, ..Self::new(url, fetch_time, "") }
    }

    pub(crate) fn of(url: ByteString, fetch_time: u64, text: ByteString) -> Self {
        Self {
            url,
            pub_date: 0,
            fetch_time,
            text,
            first_fetch_time: fetch_time,
            meta: Meta::default(),
            deleted: false,
            generation: 0,
            blocked: false,
            last_seen: 0,
            fetch: Fetch::Version,
        }
    }

    /// Adds to what is known of this version beside its text, such as its title.
    #[must_use]
    pub fn with_meta(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.insert(name.into(), value.into());
        self
    }

    /// Sets the publication time that the page claims.
    #[must_use]
    pub fn with_pub_date(self, pub_date: u64) -> Self {
        Self { pub_date, ..self }
    }

    /// Sets when the page was first fetched. Only an import reads it; a fold ignores it.
    #[must_use]
    pub fn with_first_fetch_time(self, first_fetch_time: u64) -> Self {
        Self { first_fetch_time, ..self }
    }

    /// The page's identity.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// On output, the publication time claimed by the version with the smallest fetch time.
    pub fn pub_date(&self) -> u64 {
        self.pub_date
    }

    /// On output, the greatest fetch time seen.
    pub fn fetch_time(&self) -> u64 {
        self.fetch_time
    }

    /// On output, the text of the version with the greatest fetch time.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// On output, the smallest fetch time seen. On a new update it equals the fetch time.
    pub fn first_fetch_time(&self) -> u64 {
        self.first_fetch_time
    }

    /// On output, the metadata of the version with the greatest fetch time.
    pub fn meta(&self) -> &BTreeMap<String, String> {
        self.meta.entries()
    }

    /// Whether the page was gone at its fetch time. Its text is then empty.
    pub fn is_deleted(&self) -> bool {
        self.deleted
    }

    /// Rises each time that an operator overrules the fold, by a repair, a purge or an unblocking.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Whether the page has been purged, so that its updates are dropped.
    pub fn is_blocked(&self) -> bool {
        self.blocked
    }

    /// On output, the latest fetch that brought no version, if that is above the fetch time.
    pub fn last_seen(&self) -> Option<u64> {
        Some(self.last_seen).filter(|time| *time > 0)
    }

    /// Whether it is a [sighting](Self::sighting).
    pub fn is_sighting(&self) -> bool {
        matches!(self.fetch, Fetch::Sighting | Fetch::Status(_))
    }

    /// The HTTP status that has made it a sighting, if one has.
    pub(crate) fn status(&self) -> Option<u16> {
        if let Fetch::Status(status) = self.fetch { Some(status) } else { None }
    }

    /// Whether the fold is to count it and change nothing.
    pub(crate) fn is_skipped(&self) -> bool {
        self.fetch == Fetch::Nothing
    }

    /// This document as one fetch: a fold ignores what only a whole state can say.
    pub(crate) fn into_update(self) -> Self {
        let pub_date = if self.deleted { 0 } else { self.pub_date };
        let first_fetch_time = self.fetch_time;
        Self { pub_date, first_fetch_time, generation: 0, blocked: false, last_seen: 0, ..self }.normalised()
    }

    /// Without what its flags rule out. A blocked page keeps only its fetch time, and a deleted one has
    /// no text.
    pub(crate) fn normalised(mut self) -> Self {
        if self.blocked {
            self.deleted = true;
            self.meta = Meta::default();
            self.first_fetch_time = self.fetch_time;
            self.pub_date = 0;
        }
        if self.deleted {
            self.text = ByteString::new();
        }
        if self.deleted || self.last_seen <= self.fetch_time {
            self.last_seen = 0;
        }
        self
    }

    /// Whether it has no more than a purge and an unblocking leave of a page.
    pub(crate) fn may_be_left_by_a_purge(&self) -> bool {
        self.generation > 0 && self.deleted && self.first_fetch_time == self.fetch_time
    }

    /// About the memory of its Url, text and metadata.
    pub(crate) fn size(&self) -> usize {
        self.url.len() + self.text.len() + self.meta.memory_bytes()
    }
}
