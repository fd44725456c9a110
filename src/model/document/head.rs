//! A Url's state without its text.

use std::cmp::Reverse;

use bytestring::ByteString;

use crate::model::{Digest, Document, Meta};

/// All that the merge rule needs to know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Head {
    pub first_fetch_time: u64,
    pub pub_date: u64,
    pub fetch_time: u64,
    pub digest: Digest,
    /// The first version's short digest. An output does not carry it, so imported state lacks it.
    pub first_text: Option<u32>,
    /// The date that the latest version claimed. Imported state lacks it too.
    pub latest_pub_date: Option<u64>,
    /// The digest of the metadata, if there is any.
    pub meta: Option<Digest>,
    pub deleted: bool,
    pub generation: u64,
    pub blocked: bool,
    /// The latest sighting if that is above `fetch_time`, and otherwise 0. A deleted page does not show it, and
    /// keeps it for a late version that revives the page.
    pub last_seen: u64,
    /// Whether the text was stored in format 1 or 2, where queues kept no receipts. The queues that were fed
    /// then are taken to have it.
    pub is_inherited: bool,
}

impl Head {
    /// The state of a Url of which only `document` is known.
    pub fn of(document: &Document) -> Self {
        Self::with_digest(document, Digest::of(document.text()))
    }

    /// As `of`, where the text's digest is known.
    pub fn with_digest(document: &Document, digest: Digest) -> Self {
        let one_version = document.first_fetch_time == document.fetch_time;
        Self {
            first_fetch_time: document.first_fetch_time,
            pub_date: document.pub_date,
            fetch_time: document.fetch_time,
            digest,
            first_text: one_version.then(|| digest.short()),
            latest_pub_date: one_version.then_some(document.pub_date),
            meta: document.meta.digest(),
            deleted: document.deleted,
            generation: document.generation,
            blocked: document.blocked,
            last_seen: document.last_seen,
            is_inherited: false,
        }
    }

    /// The fetch time of the oldest live version, if there has been one. Only such a version gives a
    /// publication date.
    pub fn first_live_time(&self) -> Option<u64> {
        let has_lived = !self.deleted || self.first_fetch_time < self.fetch_time || self.pub_date != 0;
        has_lived.then_some(self.first_fetch_time)
    }

    /// Each state of a Url ranks above the one before it.
    pub fn rank(&self) -> impl Ord + std::fmt::Debug + use<> {
        (self.generation, self.fetch_time, self.deleted, self.first_live_time().map(Reverse), self.last_seen)
    }

    pub fn document(&self, url: ByteString, text: ByteString, meta: Meta) -> Document {
        let Self { pub_date, fetch_time, first_fetch_time, deleted, generation, blocked, last_seen, .. } =
            *self;
        let last_seen = if deleted { 0 } else { last_seen };
        let version = Document::of(url, fetch_time, text);
        Document { pub_date, first_fetch_time, meta, deleted, generation, blocked, last_seen, ..version }
    }
}
