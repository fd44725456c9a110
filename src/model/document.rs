//! A document, and what an update did to it.

use bytestring::ByteString;
use serde::Serialize;

use super::Digest;

/// An update of a web page on input, and the page's whole state on output.
///
/// Clones share the text. It serializes with the keys `Url`, `PubDate`, `FetchTime`, `Text` and
/// `FirstFetchTime`.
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
}

impl Document {
    /// The version of `url` that was fetched at `fetch_time`, with a publication date of 0.
    pub fn new(url: impl Into<String>, fetch_time: u64, text: impl Into<String>) -> Self {
        let (url, text) = (url.into().into(), text.into().into());
        Self { url, pub_date: 0, fetch_time, text, first_fetch_time: fetch_time }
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

    /// This document as one fetch: a fold ignores the first fetch time that an update claims.
    pub(crate) fn into_update(self) -> Self {
        Self { first_fetch_time: self.fetch_time, ..self }
    }

    /// Bytes of Url and text.
    pub(crate) fn size(&self) -> usize {
        self.url.len() + self.text.len()
    }
}

/// What is different in an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// The Url's first output.
    New,
    /// A newer version has another text.
    Text,
    /// An older version arrived late: `PubDate` and `FirstFetchTime` are corrected.
    Dates,
    /// A newer version has the same text: only `FetchTime` moved.
    Refetch,
}

impl Change {
    /// `new`, `text`, `dates` or `refetch`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Text => "text",
            Self::Dates => "dates",
            Self::Refetch => "refetch",
        }
    }
}

/// A document to publish.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// The Url's whole state.
    pub document: Document,
    /// What changed.
    pub change: Change,
    pub(crate) digest: Digest,
}

impl Output {
    /// The BLAKE3 hash of the text.
    pub fn text_digest(&self) -> &[u8; 32] {
        &self.digest.0
    }
}

/// What one update did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It was the Url's first, or widened the range of fetch times.
    Changed(Output),
    /// It was a repeat, or fell between the first and the latest version.
    Unchanged,
    /// It repeated the first or the latest fetch time with other content. The first arrival stays.
    Conflict,
}

impl Outcome {
    /// The output, if there is one.
    pub fn output(&self) -> Option<&Output> {
        match self {
            Self::Changed(output) => Some(output),
            Self::Unchanged | Self::Conflict => None,
        }
    }
}

/// What an instance that owns only some of the Urls knows of one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Found {
    /// This instance owns the Url. `None` means that there is no document for it.
    Here(Option<Document>),
    /// Another instance owns it. This is that instance's advertised URL.
    Elsewhere(String),
}
