//! The key layout of the documents database.
//!
//! | Key | Value |
//! |---|---|
//! | `h` Url | head and body |
//! | `h` 0xFF hash | the same for a long Url, which then leads the body |
//! | `t` hash slot index | a chunk of a body |
//! | `m` name | a note kept for an adapter |

use std::sync::Arc;

use bytes::Bytes;
use bytestring::ByteString;
use fastbloom::AtomicBloomFilter;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::kv::{Kv, MemoryKv};
use super::record::{self, damaged};
use super::sled::body::Body;
use crate::error::Result;
use crate::model::{Digest, Document, Head};

const HEADS: &[u8] = b"h";
/// 0xFF is in no UTF-8 string, so these keys cannot clash with a Url.
const LONG_HEADS: &[u8] = b"h\xFF";
const MAX_URL_IN_KEY: usize = 256;

/// A body this small shares its head's record: one write then does the work of three.
const INLINE: usize = 2560;

#[derive(Serialize, Deserialize)]
struct DocumentEntry {
    head: Head,
    /// How many bytes of the body are the Url.
    url_bytes: usize,
    body: Body,
}

/// Where document actors keep their committed state.
#[derive(Clone)]
pub struct DocumentStore {
    kv: Arc<dyn Kv>,
    /// The keys written since the store was empty, if it was so at the start. Looking for a new Url
    /// in sled costs as much as writing it, and a first fold or a restore does little else.
    written: Option<Arc<AtomicBloomFilter>>,
}

impl DocumentStore {
    /// A store that lasts as long as its clones do, for tests.
    pub fn in_memory() -> Self {
        Self::new(Arc::new(MemoryKv::default()))
    }

    pub(crate) fn new(kv: Arc<dyn Kv>) -> Self {
        Self { kv, written: None }
    }

    /// As `new`, with up to `filter_bytes` to spend on telling new Urls without a read.
    pub(crate) fn filtered(kv: Arc<dyn Kv>, filter_bytes: usize) -> Result<Self> {
        let filter =
            || Arc::new(AtomicBloomFilter::with_num_bits(filter_bytes.clamp(8, 1 << 28) * 8).hashes(3));
        Ok(Self { written: kv.scan(HEADS, None, 1)?.is_empty().then(filter), kv })
    }

    pub(crate) fn head(&self, url: &str) -> Result<Option<Head>> {
        Ok(self.entry(&head_key(url))?.map(|entry| entry.head))
    }

    pub(crate) fn get(&self, url: &str) -> Result<Option<Document>> {
        let key = head_key(url);
        self.entry(&key)?.map(|entry| self.document(&key, entry)).transpose()
    }

    /// Replaces a Url's state. Only that Url's actor may call it.
    pub(crate) fn put(&self, url: &str, head: Head, text: &str) -> Result<()> {
        let key = head_key(url);
        let url_bytes = if key.starts_with(LONG_HEADS) { url.len() } else { 0 };
        let (body, replaced) = match self.entry(&key)? {
            Some(old) if old.head.digest == head.digest => (old.body, None),
            old => {
                let old = old.map(|old| old.body);
                let slot = old.as_ref().map_or(0, Body::other_slot);
                let write =
                    |value: &str| Body::write(&*self.kv, || Ok(owner(&key)), slot, value.as_bytes(), INLINE);
                (if url_bytes == 0 { write(text)? } else { write(&[url, text].concat())? }, old)
            }
        };
        if let Some(written) = &self.written {
            written.insert(&key[..]);
        }
        self.kv.set(&key, Some(record::encode(&DocumentEntry { head, url_bytes, body })?.into()))?;
        replaced.map_or(Ok(()), |old| old.clear(&*self.kv, || owner(&key)))
    }

    /// The next few documents after `cursor`, which it moves. Empty at the end.
    pub(crate) fn page(&self, cursor: &mut Option<Vec<u8>>) -> Result<Vec<Document>> {
        let (mut documents, mut bytes) = (Vec::new(), 0);
        for (key, value) in self.kv.scan(HEADS, cursor.as_deref(), 512)? {
            let document = self.document(&key, record::decode(&value)?)?;
            bytes += document.size();
            documents.push(document);
            *cursor = Some(key.to_vec());
            if bytes > 1 << 20 {
                break;
            }
        }
        Ok(documents)
    }

    pub(crate) fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        self.kv.get(&note_key(name))?.map(|bytes| record::decode(&bytes)).transpose()
    }

    pub(crate) fn set_note(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.kv.set(&note_key(name), Some(record::encode(value)?.into()))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.kv.sync()
    }

    pub(crate) fn check_space(&self) -> Result<()> {
        self.kv.check_space()
    }

    fn entry(&self, key: &[u8]) -> Result<Option<DocumentEntry>> {
        if self.written.as_ref().is_some_and(|written| !written.contains(key)) {
            return Ok(None);
        }
        self.kv.get(key)?.map(|bytes| record::decode(&bytes)).transpose()
    }

    /// An export reads beside the actors, so a body may be replaced under it. Only a body that is
    /// wrong while its head stands still is damaged.
    fn document(&self, key: &[u8], mut entry: DocumentEntry) -> Result<Document> {
        loop {
            let error = match self.assemble(key, &entry) {
                Ok(document) => return Ok(document),
                Err(error) => error,
            };
            entry = self.entry(key)?.filter(|newer| newer.head != entry.head).ok_or(error)?;
        }
    }

    fn assemble(&self, key: &[u8], entry: &DocumentEntry) -> Result<Document> {
        let body = Bytes::from(entry.body.read(&*self.kv, || owner(key))?);
        let (url, text) = body.split_at_checked(entry.url_bytes).ok_or_else(|| damaged("it is too short"))?;
        if Digest::of(text) != entry.head.digest {
            return Err(damaged("its text does not match its digest"));
        }
        let url = ByteString::try_from(if url.is_empty() { &key[HEADS.len()..] } else { url });
        let text = ByteString::try_from(body.slice_ref(text));
        Ok(entry.head.document(url.map_err(damaged)?, text.map_err(damaged)?))
    }
}

fn head_key(url: &str) -> Vec<u8> {
    if url.len() <= MAX_URL_IN_KEY {
        [HEADS, url.as_bytes()].concat()
    } else {
        [LONG_HEADS, &Digest::of(url).0].concat()
    }
}

fn owner(head_key: &[u8]) -> Vec<u8> {
    [b"t", &Digest::of(head_key).0[..]].concat()
}

fn note_key(name: &str) -> Vec<u8> {
    [b"m", name.as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

    use super::*;
    use crate::Error;
    use crate::storage::Faulty;

    fn version(url: &str, time: u64, bytes: usize) -> Document {
        let mut rng = fastrand::Rng::with_seed(time);
        Document::new(url, time, (0..bytes).map(|_| rng.alphanumeric()).collect::<String>())
    }

    fn put(store: &DocumentStore, document: &Document) -> Result<()> {
        store.put(document.url(), Head::of(document), document.text())
    }

    #[test]
    fn long_urls_and_texts_come_back_whole_and_leave_no_chunks_behind() {
        let store = DocumentStore::in_memory();
        let url = "é".repeat(200);
        for (time, bytes) in [(1, 0), (2, 50_000), (3, 9_000), (4, 70_000), (5, 10)] {
            let document = version(&url, time, bytes);
            put(&store, &document).unwrap();
            assert_eq!(store.get(&url).unwrap().as_ref(), Some(&document));
            assert_eq!(store.page(&mut None).unwrap(), [document]);
        }
        assert_eq!(store.kv.scan(b"t", None, 9).unwrap(), []);
    }

    #[test]
    fn a_write_cut_at_any_step_leaves_the_old_text_or_the_new() {
        let (old, new) = (version("u", 1, 20_000), version("u", 2, 30_000));
        for cut in 0..15 {
            let left = Arc::new(AtomicI32::new(i32::MAX));
            let steps = left.clone();
            let store = DocumentStore::new(Faulty::new(move |operation, _| {
                let cut = operation == "set" && steps.fetch_sub(1, SeqCst) <= 0;
                if cut { Err(Error::Storage("cut".into())) } else { Ok(()) }
            }));
            put(&store, &old).unwrap();
            left.store(cut, SeqCst);
            let finished = put(&store, &new).is_ok();
            let found = store.get("u").unwrap().unwrap();
            assert!(found == new || (found == old && !finished));
        }
    }
}
