//! The keys and values from format 2 on.
//!
//! | Key | Value |
//! |---|---|
//! | `d` Url | a [`StoredDocument`] |
//! | `d`, the first 1024 bytes of a longer Url, the Url's hash | the same, with the Url |
//! | `c` number | a slot of the outbox |
//! | `m` name | a note kept for an adapter |
//!
//! A value is protobuf, so a field can be added without rewriting the records that lack it.

use std::collections::BTreeMap;

use bytes::Bytes;
use bytestring::ByteString;
use prost::Message;

use crate::model::{Digest, Document, Head, Meta};
use crate::storage::jobs::sled::body::unpack;
use crate::storage::record::damaged;
use crate::support::error::Result;

pub(super) const DOCUMENTS: &[u8] = b"d";
const NOTES: &[u8] = b"m";
/// The engine keeps some keys in memory, and takes none over 64 KiB.
const URL_BYTES_IN_KEY: usize = 1024;
/// LZ4 saves too little on a shorter text to pay for its time.
const PACKED_FROM: usize = 4096;

/// All that a fold reads.
#[derive(Message)]
struct StoredHead {
    #[prost(uint64, tag = "1")]
    first_fetch_time: u64,
    #[prost(uint64, tag = "2")]
    pub_date: u64,
    #[prost(uint64, tag = "3")]
    fetch_time: u64,
    #[prost(bytes = "vec", tag = "4")]
    digest: Vec<u8>,
    #[prost(fixed32, optional, tag = "5")]
    first_text: Option<u32>,
    #[prost(uint64, optional, tag = "6")]
    latest_pub_date: Option<u64>,
    #[prost(uint64, tag = "7")]
    generation: u64,
    #[prost(bool, tag = "8")]
    deleted: bool,
    #[prost(bool, tag = "9")]
    blocked: bool,
    /// Empty if there is no metadata.
    #[prost(bytes = "vec", tag = "10")]
    meta_digest: Vec<u8>,
    #[prost(uint64, tag = "11")]
    last_seen: u64,
    /// It is set from format 3 on, unless the text is inherited.
    #[prost(bool, tag = "12")]
    has_receipts: bool,
}

#[derive(Message)]
struct StoredDocument {
    #[prost(message, required, tag = "1")]
    head: StoredHead,
    /// Empty if the key has all of it.
    #[prost(bytes = "bytes", tag = "2")]
    url: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    text: Bytes,
    /// Whether the text is compressed with LZ4.
    #[prost(bool, tag = "4")]
    packed: bool,
    #[prost(btree_map = "string, string", tag = "5")]
    meta: BTreeMap<String, String>,
}

/// A [`StoredDocument`], read without copying its text.
#[derive(Message)]
struct OnlyHead {
    #[prost(message, required, tag = "1")]
    head: StoredHead,
}

pub(super) fn note_key(name: &str) -> Vec<u8> {
    [NOTES, name.as_bytes()].concat()
}

pub(super) fn slot_key(index: u64) -> Vec<u8> {
    [&b"c"[..], &index.to_be_bytes()].concat()
}

pub(super) fn document_key(url: &str) -> Vec<u8> {
    if url.len() <= URL_BYTES_IN_KEY {
        return [DOCUMENTS, url.as_bytes()].concat();
    }
    [DOCUMENTS, &url.as_bytes()[..URL_BYTES_IN_KEY], &Digest::of(url).0].concat()
}

/// What the key of every Url with `prefix` starts with.
pub(super) fn key_prefix(prefix: &str) -> Vec<u8> {
    ordered_part(&document_key(prefix)).to_vec()
}

/// The part of a document's key that sorts as its Url does. Long Urls can share it.
pub(super) fn ordered_part(key: &[u8]) -> &[u8] {
    &key[..key.len().min(DOCUMENTS.len() + URL_BYTES_IN_KEY)]
}

/// Whether other keys may have the same [`ordered_part`].
pub(super) fn may_share_its_start(key: &[u8]) -> bool {
    key.len() >= DOCUMENTS.len() + URL_BYTES_IN_KEY
}

pub(super) fn encode(url: &str, head: Head, text: &ByteString, meta: &Meta) -> Vec<u8> {
    let packed = text.len() >= PACKED_FROM;
    let stored = StoredDocument {
        head: stored_head(head),
        meta: meta.entries().clone(),
        url: if url.len() > URL_BYTES_IN_KEY { Bytes::copy_from_slice(url.as_bytes()) } else { Bytes::new() },
        text: if packed {
            lz4_flex::compress_prepend_size(text.as_bytes()).into()
        } else {
            text.as_bytes().clone()
        },
        packed,
    };
    stored.encode_to_vec()
}

pub(super) fn decode_head(value: &[u8]) -> Result<Head> {
    head_of(OnlyHead::decode(value).map_err(damaged)?.head)
}

pub(super) fn decode(key: &[u8], value: &[u8]) -> Result<(Head, Document)> {
    decode_as(key, value, true)
}

/// As `decode`. Unless it is `with_text`, the text is left empty.
pub(super) fn decode_as(key: &[u8], value: &[u8], with_text: bool) -> Result<(Head, Document)> {
    document_of(key, StoredDocument::decode(value).map_err(damaged)?, with_text)
}

/// As `decode_as`. It is `None` for a damaged record, and for one whose text would have to be unpacked.
pub(super) fn decode_unpacked(key: &[u8], value: &[u8], with_text: bool) -> Option<(Head, Document)> {
    let stored = StoredDocument::decode(value).ok().filter(|stored| !(stored.packed && with_text))?;
    document_of(key, stored, with_text).ok()
}

fn document_of(key: &[u8], stored: StoredDocument, with_text: bool) -> Result<(Head, Document)> {
    let StoredDocument { head, mut url, mut text, packed, meta } = stored;
    if url.is_empty() {
        url =
            Bytes::copy_from_slice(key.strip_prefix(DOCUMENTS).ok_or_else(|| damaged("it is no document"))?);
    }
    if !with_text {
        text = Bytes::new();
    } else if packed {
        text = unpack(&text)?.into();
    }
    let head = head_of(head)?;
    let url = ByteString::try_from(url).map_err(damaged)?;
    Ok((head, head.document(url, ByteString::try_from(text).map_err(damaged)?, meta.into())))
}

fn stored_head(head: Head) -> StoredHead {
    StoredHead {
        first_fetch_time: head.first_fetch_time,
        pub_date: head.pub_date,
        fetch_time: head.fetch_time,
        digest: head.digest.0.to_vec(),
        first_text: head.first_text,
        latest_pub_date: head.latest_pub_date,
        generation: head.generation,
        deleted: head.deleted,
        blocked: head.blocked,
        last_seen: head.last_seen,
        has_receipts: !head.is_inherited,
        meta_digest: head.meta.map(|digest| digest.0.to_vec()).unwrap_or_default(),
    }
}

fn head_of(stored: StoredHead) -> Result<Head> {
    Ok(Head {
        first_fetch_time: stored.first_fetch_time,
        pub_date: stored.pub_date,
        fetch_time: stored.fetch_time,
        digest: Digest(stored.digest.try_into().map_err(|_| damaged("it has no digest"))?),
        first_text: stored.first_text,
        latest_pub_date: stored.latest_pub_date,
        generation: stored.generation,
        deleted: stored.deleted,
        blocked: stored.blocked,
        last_seen: stored.last_seen,
        is_inherited: !stored.has_receipts,
        meta: stored.meta_digest.try_into().ok().map(Digest),
    })
}
