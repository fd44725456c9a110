//! A document, and what an update did to it.

use std::collections::BTreeMap;

use bytestring::ByteString;
use serde::Serialize;

use super::{Action, Digest, ImportOptions, JobChoice, Meta, TextOrigin};

/// An update of a web page on input, and the page's whole state on output.
///
/// Clones share the text. It serializes with the keys `Url`, `PubDate`, `FetchTime`, `Text` and
/// `FirstFetchTime`, and with `Meta`, `Deleted`, `Generation` and `Blocked` where they are set.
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
    /// What the fold is to do with it. An output has the default.
    #[serde(skip)]
    pub(crate) handling: ImportOptions,
    #[serde(skip)]
    pub(crate) text_origin: TextOrigin,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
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
            handling: ImportOptions::default(),
            text_origin: TextOrigin::Given,
        }
    }

    /// Asks the fold to purge or to unblock `url`.
    pub(crate) fn command(url: &str, action: Action) -> Self {
        Self { handling: ImportOptions { action, job: JobChoice::Usual }, ..Self::deletion(url, 0) }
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

    /// Whether it was decoded from a record that had no Text.
    pub(crate) fn lacks_text(&self) -> bool {
        !matches!(self.text_origin, TextOrigin::Given)
    }

    /// Whether the fold is to count it and change nothing.
    pub(crate) fn is_skipped(&self) -> bool {
        matches!(self.text_origin, TextOrigin::Skipped)
    }

    /// This document as one fetch: a fold ignores what only a whole state can say.
    pub(crate) fn into_update(self) -> Self {
        Self { first_fetch_time: self.fetch_time, generation: 0, blocked: false, ..self }.normalised()
    }

    /// Without what its flags rule out. A blocked page keeps only its fetch time, and a deleted one has
    /// no text. Dates come from live versions, and a deleted page has had none if its two times are equal.
    pub(crate) fn normalised(mut self) -> Self {
        if self.blocked {
            self.deleted = true;
            self.meta = Meta::default();
            self.first_fetch_time = self.fetch_time;
        }
        if self.deleted {
            self.text = ByteString::new();
            if self.first_fetch_time == self.fetch_time {
                self.pub_date = 0;
            }
        }
        self
    }

    /// This document, to be imported with `options`.
    pub(crate) fn into_import(self, options: ImportOptions) -> Self {
        Self { handling: options, ..self.normalised() }
    }

    /// Whether folding it may start a generation. Its effect then depends on its place among the updates.
    pub(crate) fn overrules(&self) -> bool {
        self.handling.action != Action::Merge || self.generation > 0 || self.blocked
    }

    /// About the memory of its Url, text and metadata.
    pub(crate) fn size(&self) -> usize {
        self.url.len() + self.text.len() + self.meta.memory_bytes()
    }
}

/// What is different in an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// The Url's first output.
    New,
    /// A newer version has another text, or revives a deleted page.
    Text,
    /// An older version arrived late: `PubDate` and `FirstFetchTime` are corrected.
    Dates,
    /// A newer version has the same text: only `FetchTime` moved.
    Refetch,
    /// A newer version has the same text, and other metadata.
    Meta,
    /// A newer version says that the page is gone, or the page has been purged.
    Deleted,
    /// A repair has set the Url's state.
    Replaced,
    /// The block of a purged page has been lifted. The page is still deleted.
    Unblocked,
}

impl Change {
    /// The name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::New => "new",
            Self::Text => "text",
            Self::Dates => "dates",
            Self::Refetch => "refetch",
            Self::Meta => "meta",
            Self::Deleted => "deleted",
            Self::Replaced => "replaced",
            Self::Unblocked => "unblocked",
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
    pub(crate) job: JobChoice,
    /// Whether a record with no Text has emptied a text.
    pub(crate) erases_text: bool,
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
    /// Its Url has been purged, so it was dropped.
    Blocked,
    /// It had no Text, and its decoder skips such records.
    Skipped,
}

impl Outcome {
    /// The output, if there is one.
    pub fn output(&self) -> Option<&Output> {
        match self {
            Self::Changed(output) => Some(output),
            Self::Unchanged | Self::Conflict | Self::Blocked | Self::Skipped => None,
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
