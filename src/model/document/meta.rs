//! The names and values that travel with a page's text.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use crate::model::Digest;

/// What an entry takes in memory beyond its name and value.
const ENTRY_BYTES: usize = 64;

static NO_ENTRIES: BTreeMap<String, String> = BTreeMap::new();

/// Clones share the entries, and an empty one allocates nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Meta(Option<Arc<BTreeMap<String, String>>>);

impl Meta {
    pub fn entries(&self) -> &BTreeMap<String, String> {
        self.0.as_deref().unwrap_or(&NO_ENTRIES)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn insert(&mut self, name: String, value: String) {
        Arc::make_mut(self.0.get_or_insert_default()).insert(name, value);
    }

    /// The bytes of all names and values, which is what the limit counts.
    pub fn text_bytes(&self) -> usize {
        self.entries().iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    pub fn memory_bytes(&self) -> usize {
        self.text_bytes() + self.entries().len() * ENTRY_BYTES
    }

    /// `None` if it is empty.
    pub fn digest(&self) -> Option<Digest> {
        let entries = self.0.as_ref()?;
        let mut hasher = blake3::Hasher::new();
        for text in entries.iter().flat_map(|(name, value)| [name, value]) {
            hasher.update(&(text.len() as u64).to_le_bytes());
            hasher.update(text.as_bytes());
        }
        Some(Digest(hasher.finalize().into()))
    }
}

impl From<BTreeMap<String, String>> for Meta {
    fn from(entries: BTreeMap<String, String>) -> Self {
        Self((!entries.is_empty()).then(|| Arc::new(entries)))
    }
}

impl Serialize for Meta {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.entries().serialize(serializer)
    }
}
