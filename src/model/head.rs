//! A Url's state without its text.

use std::cmp::Reverse;

use bytestring::ByteString;

use super::{Document, Meta};

/// A BLAKE3 hash. It stands in for the bytes, so it has to resist collisions made on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(blake3::hash(bytes.as_ref()).into())
    }

    /// For uses where a collision does little harm, such as counting conflicts.
    pub fn short(self) -> u32 {
        let [a, b, c, d, ..] = self.0;
        u32::from_le_bytes([a, b, c, d])
    }
}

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
        }
    }

    /// The fetch time of the oldest live version, if there has been one.
    pub fn first_live_time(&self) -> Option<u64> {
        (!self.deleted || self.first_fetch_time < self.fetch_time).then_some(self.first_fetch_time)
    }

    /// Each state of a Url ranks above the one before it.
    pub fn rank(&self) -> (u64, u64, Reverse<u64>) {
        (self.generation, self.fetch_time, Reverse(self.first_fetch_time))
    }

    pub fn document(&self, url: ByteString, text: ByteString, meta: Meta) -> Document {
        let Self { pub_date, fetch_time, first_fetch_time, deleted, generation, blocked, .. } = *self;
        let version = Document::of(url, fetch_time, text);
        Document { pub_date, first_fetch_time, meta, deleted, generation, blocked, ..version }
    }
}
