//! The document store: one record for each Url, in the order of the Urls.

mod format_1;
mod layout;
mod migration;
mod opening;
mod page;
pub(super) mod records;
mod salvage;

use std::sync::Arc;

use bytestring::ByteString;
pub(crate) use opening::{FORMAT, StoreOptions};
use records::{MemoryRecords, Records};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::record;
use crate::error::Result;
use crate::model::{Document, Head, Meta};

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
        let key = layout::document_key(url);
        let Some(value) = self.records.get(&key)? else { return Ok(None) };
        let (_, document) = layout::decode(&key, &value)?;
        Ok(Some(document))
    }

    /// Replaces a Url's state. While the Url has an actor, only that may call it.
    pub(crate) fn put(&self, url: &str, head: Head, text: &ByteString, meta: &Meta) -> Result<()> {
        self.records.put(&layout::document_key(url), &layout::encode(url, head, text, meta))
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

    pub(crate) fn check_space(&self) -> Result<()> {
        self.records.check_space()
    }
}
