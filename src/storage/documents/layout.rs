//! The keys and values of format 2.
//!
//! | Key | Value |
//! |---|---|
//! | `d` Url | a [`StoredDocument`] |
//! | `d`, the first 1024 bytes of a longer Url, the Url's hash | the same, with the Url |
//! | `m` name | a note kept for an adapter |
//!
//! A value is protobuf, so a field can be added without rewriting the records that lack it.

use bytes::Bytes;
use bytestring::ByteString;
use prost::Message;

use crate::error::Result;
use crate::model::{Digest, Document, Head};
use crate::storage::record::damaged;
use crate::storage::sled::body::unpack;

pub(super) const DOCUMENTS: &[u8] = b"d";
const NOTES: &[u8] = b"m";
/// The engine keeps some keys in memory, and takes none over 64 KiB.
const URL_BYTES_IN_KEY: usize = 1024;
/// LZ4 saves too little on a shorter text to pay for its time.
const PACKED_FROM: usize = 4096;

/// All that a fold or a listing reads. Tags 7 to 15 are kept for a page's generation, flags and metadata.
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

pub(super) fn document_key(url: &str) -> Vec<u8> {
    if url.len() <= URL_BYTES_IN_KEY {
        return [DOCUMENTS, url.as_bytes()].concat();
    }
    [DOCUMENTS, &url.as_bytes()[..URL_BYTES_IN_KEY], &Digest::of(url).0].concat()
}

/// The part of a document's key that sorts as its Url does. Long Urls can share it.
pub(super) fn ordered_part(key: &[u8]) -> &[u8] {
    &key[..key.len().min(DOCUMENTS.len() + URL_BYTES_IN_KEY)]
}

/// Whether other keys may have the same [`ordered_part`].
pub(super) fn may_share_its_start(key: &[u8]) -> bool {
    key.len() >= DOCUMENTS.len() + URL_BYTES_IN_KEY
}

pub(super) fn encode(url: &str, head: Head, text: &ByteString) -> Vec<u8> {
    let Head { first_fetch_time, pub_date, fetch_time, digest, first_text, latest_pub_date } = head;
    let digest = digest.0.to_vec();
    let packed = text.len() >= PACKED_FROM;
    let stored = StoredDocument {
        head: StoredHead { first_fetch_time, pub_date, fetch_time, digest, first_text, latest_pub_date },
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
    let StoredDocument { head, mut url, mut text, packed } =
        StoredDocument::decode(value).map_err(damaged)?;
    if url.is_empty() {
        url =
            Bytes::copy_from_slice(key.strip_prefix(DOCUMENTS).ok_or_else(|| damaged("it is no document"))?);
    }
    if packed {
        text = unpack(&text)?.into();
    }
    let head = head_of(head)?;
    let url = ByteString::try_from(url).map_err(damaged)?;
    Ok((head, head.document(url, ByteString::try_from(text).map_err(damaged)?)))
}

fn head_of(stored: StoredHead) -> Result<Head> {
    let StoredHead { first_fetch_time, pub_date, fetch_time, digest, first_text, latest_pub_date } = stored;
    let digest = Digest(digest.try_into().map_err(|_| damaged("it has no digest"))?);
    Ok(Head { first_fetch_time, pub_date, fetch_time, digest, first_text, latest_pub_date })
}
