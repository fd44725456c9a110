//! What an update did to its page.

use crate::model::{Digest, Document, JobChoice, Marker, TraceParent};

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
    /// A later fetch has brought no version: only `LastSeen` moved.
    Seen,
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
            Self::Seen => "seen",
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
    /// Whether a blank text has replaced another.
    pub(crate) erases_text: bool,
    /// Whether the page was deleted already, and still is.
    pub(crate) stays_deleted: bool,
    pub(crate) was_live: bool,
    /// As in [`Head`](crate::model::Head).
    pub(crate) is_inherited: bool,
    pub(crate) trace: Option<TraceParent>,
}

impl Output {
    /// The BLAKE3 hash of the text.
    pub fn text_digest(&self) -> &[u8; 32] {
        &self.digest.0
    }

    /// By how many it changes the number of live pages.
    pub(crate) fn live_change(&self) -> i64 {
        i64::from(!self.document.deleted) - i64::from(self.was_live)
    }

    /// Whether it is of a page, and not the marker of a blocked prefix.
    pub(crate) fn is_of_a_page(&self) -> bool {
        Marker::parse(self.document.url()).is_none()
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
    /// It was a sighting of a Url that has no live page. Only a full fetch can bring the text.
    Unmatched,
    /// Its fetch time is in another unit than the page's. This is the reason, for a person to read.
    Rejected(String),
}

impl Outcome {
    /// The output, if there is one.
    pub fn output(&self) -> Option<&Output> {
        match self {
            Self::Changed(output) => Some(output),
            _ => None,
        }
    }
}

/// What an instance that owns only some of the Urls knows of one.
#[cfg(any(feature = "http", feature = "kafka"))]
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Found {
    /// This instance owns the Url. `None` means that there is no document for it.
    Here(Option<Document>),
    /// Another instance owns it. This is that instance's advertised URL.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    Elsewhere(String),
}
