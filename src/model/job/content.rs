//! What a change job carries, in a form that is small enough to remember for every page.

use serde::{Deserialize, Serialize};

use crate::model::Digest;
#[cfg(any(feature = "files", test))]
use crate::model::Document;

/// No text has this byte, which is not UTF-8.
const MARK: &[u8] = b"\xFF";
const META_BYTES: usize = 16;

/// Stands for a page as a job carried it. Its form is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Content {
    /// The digest of the text, or of a mark for a deletion.
    pub fingerprint: Digest,
    /// The first half stands for the metadata, and the second holds the dates. A job of format 1 or 2 has
    /// none, and its fingerprint covers the metadata if its queue did.
    pub details: Option<Digest>,
}

/// What a queue counts as a page's content, beside its text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Aspects {
    pub meta: bool,
    pub dates: bool,
}

/// A page as it is now, to compare with what jobs have carried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Present {
    pub content: Content,
    /// Its fingerprint in a queue of format 2 that counted metadata.
    with_meta: Digest,
    aspects: Aspects,
}

impl Content {
    /// `text` is the digest of the document's text.
    #[cfg(any(feature = "files", test))]
    pub fn of(document: &Document, text: Digest) -> Self {
        let mut details = document.meta.digest().map_or([0; 32], |meta| meta.0);
        let dates = [document.pub_date, document.first_fetch_time].map(u64::to_le_bytes);
        details[META_BYTES..].copy_from_slice(dates.as_flattened());
        let fingerprint = if document.deleted { Digest::of(MARK) } else { text };
        Self { fingerprint, details: Some(Digest(details)) }
    }

    pub fn is_deletion(&self) -> bool {
        self.fingerprint == Digest::of(MARK)
    }

    /// Whether it is a deletion with no metadata, and so has nothing that a purge must remove.
    pub fn is_empty(&self) -> bool {
        self.is_deletion() && self.details.is_some_and(|details| details.0[..META_BYTES] == [0; META_BYTES])
    }
}

impl Present {
    #[cfg(any(feature = "files", test))]
    pub fn new(document: &Document, text: Digest, aspects: Aspects) -> Self {
        let content = Content::of(document, text);
        let meta = document.meta.digest().filter(|_| !document.deleted);
        let with_meta =
            meta.map_or(content.fingerprint, |meta| Digest::of([MARK, &text.0, &meta.0].concat()));
        Self { content, with_meta, aspects }
    }

    /// Whether a job with `other` carried this page, as far as the queue cares.
    pub fn is(&self, other: Content) -> bool {
        let Self { content, with_meta, aspects } = *self;
        let is_same_text = content.fingerprint == other.fingerprint;
        let Some((ours, theirs)) = content.details.zip(other.details) else {
            return other.fingerprint == with_meta || (is_same_text && !aspects.meta);
        };
        let meta_differs = aspects.meta && ours.0[..META_BYTES] != theirs.0[..META_BYTES];
        let dates_differ = aspects.dates && ours.0[META_BYTES..] != theirs.0[META_BYTES..];
        is_same_text && (!(meta_differs || dates_differ) || content.is_deletion())
    }

    pub fn counts_dates(&self) -> bool {
        self.aspects.dates
    }
}
