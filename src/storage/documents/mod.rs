//! The document store: one record for each Url, in the order of the Urls.

mod format_1;
mod layout;
pub(crate) mod lsm;
mod migration;
mod opening;
mod options;
pub(crate) mod outbox;
mod page;
pub(super) mod records;
mod salvage;

use std::sync::Arc;

use bytestring::ByteString;
pub(crate) use options::{FORMAT, StoreOptions};
use records::{MemoryRecords, Records};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record;
use crate::model::{Document, Head, Meta, StoredPage};
use crate::support::error::Result;

/// Where document actors keep their committed state.
#[derive(Clone)]
pub struct DocumentStore {
    pub(super) records: Arc<dyn Records>,
}

impl DocumentStore {
    /// A store that lasts as long as its clones do, for tests.
    pub fn in_memory() -> Self {
        Self { records: Arc::new(MemoryRecords::default()) }
    }

    /// A store in memory that first asks `hook`, with each operation's name and key, whether to fail.
    #[cfg(test)]
    pub(crate) fn faulty(hook: impl Fn(&str, &[u8]) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { records: Arc::new(records::FaultyRecords(MemoryRecords::default(), hook)) }
    }

    pub(crate) fn head(&self, url: &str) -> Result<Option<Head>> {
        self.records.get(&layout::document_key(url))?.map(|value| layout::decode_head(&value)).transpose()
    }

    pub(crate) fn get(&self, url: &str) -> Result<Option<Document>> {
        Ok(self.stored_page(url, true)?.map(|page| page.document))
    }

    pub(crate) fn stored_page(&self, url: &str, with_text: bool) -> Result<Option<StoredPage>> {
        let key = layout::document_key(url);
        let Some(value) = self.records.get(&key)? else { return Ok(None) };
        let (head, document) = layout::decode_as(&key, &value, with_text)?;
        Ok(Some(StoredPage::new(head, document)))
    }

    /// Replaces a Url's state. While the Url has an actor, only that may call it.
    pub(crate) fn put(&self, url: &str, head: Head, text: &ByteString, meta: &Meta) -> Result<()> {
        let (key, value) = (layout::document_key(url), layout::encode(url, head, text, meta));
        if head.blocked { self.records.put_and_erase(&key, &value) } else { self.records.put(&key, &value) }
    }

    /// As `put`, for a state that was reached elsewhere. If it is of a later generation than the stored one,
    /// a purge may lie between the two.
    #[cfg(feature = "kafka")]
    pub(crate) fn put_copy(&self, url: &str, head: Head, text: &ByteString, meta: &Meta) -> Result<()> {
        let (key, value) = (layout::document_key(url), layout::encode(url, head, text, meta));
        if head.generation > 0 && self.head(url)?.is_some_and(|stored| stored.generation < head.generation) {
            return self.records.put_and_erase(&key, &value);
        }
        self.records.put(&key, &value)
    }

    /// Puts an empty deletion in place of a cached document, and has its text erased.
    #[cfg(feature = "kafka")]
    pub(crate) fn blank(&self, url: &str) -> Result<()> {
        let blank = Document::deletion(url, 0);
        let value = layout::encode(url, Head::of(&blank), &blank.text, &blank.meta);
        self.records.put_and_erase(&layout::document_key(url), &value)
    }

    pub(crate) fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.records.get(&layout::note_key(name))?.map(|bytes| record::decode(&bytes)).transpose()
    }

    pub(crate) fn set_note(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.records.put(&layout::note_key(name), &record::encode(value)?)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.records.sync()
    }

    pub(crate) fn check_space_to_purge(&self) -> Result<()> {
        self.records.check_space_to_purge()
    }

    pub(crate) fn check_space(&self) -> Result<()> {
        self.records.check_space()
    }
}
