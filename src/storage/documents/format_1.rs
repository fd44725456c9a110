//! Reads the documents of format 1, which were on sled.
//!
//! | Key | Value |
//! |---|---|
//! | `h` Url | head and body |
//! | `h` 0xFF hash | the same for a Url over 256 bytes, which then leads the body |
//! | `t` hash slot index | a chunk of a body |
//! | `m` name | a note kept for an adapter, under the same key as in format 2 |

use bytes::Bytes;
use bytestring::ByteString;
use serde::Deserialize;

use crate::model::{Digest, Document, Head, Meta};
use crate::storage::jobs::kv::Kv;
use crate::storage::jobs::sled::body::Body;
use crate::storage::record::{self, damaged};
use crate::support::error::Result;

pub(super) const HEADS: &[u8] = b"h";
pub(super) const NOTES: &[u8] = b"m";

/// The field order is that of the stored bytes.
#[derive(Deserialize)]
struct OldRecord {
    first_fetch_time: u64,
    pub_date: u64,
    fetch_time: u64,
    digest: [u8; 32],
    first_text: Option<u32>,
    latest_pub_date: Option<u64>,
    /// How many bytes of the body are the Url.
    url_bytes: usize,
    body: Body,
}

/// Gives `visit` each key that starts with `prefix`, and its value.
pub(super) fn for_each(
    kv: &dyn Kv,
    prefix: &[u8],
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<()> {
    const PAGE: usize = 512;
    let mut entries = kv.scan(prefix, None, PAGE)?;
    while let Some((last, _)) = entries.last() {
        for (key, value) in &entries {
            visit(key, value)?;
        }
        entries = kv.scan(prefix, Some(last), PAGE)?;
    }
    Ok(())
}

pub(super) fn decode(kv: &dyn Kv, key: &[u8], value: &[u8]) -> Result<(Head, Document)> {
    let OldRecord {
        first_fetch_time,
        pub_date,
        fetch_time,
        digest,
        first_text,
        latest_pub_date,
        url_bytes,
        body,
    } = record::decode(value)?;
    let head = Head {
        is_inherited: true,
        first_fetch_time,
        pub_date,
        fetch_time,
        digest: Digest(digest),
        first_text,
        latest_pub_date,
        meta: None,
        deleted: false,
        generation: 0,
        blocked: false,
        last_seen: 0,
    };
    let body = Bytes::from(body.read(kv, || [b"t", &Digest::of(key).0[..]].concat())?);
    let (url, text) = body.split_at_checked(url_bytes).ok_or_else(|| damaged("it is too short"))?;
    if Digest::of(text) != head.digest {
        return Err(damaged("its text does not match its digest"));
    }
    let url =
        ByteString::try_from(if url.is_empty() { &key[HEADS.len()..] } else { url }).map_err(damaged)?;
    let text = ByteString::try_from(body.slice_ref(text)).map_err(damaged)?;
    Ok((head, head.document(url, text, Meta::default())))
}
