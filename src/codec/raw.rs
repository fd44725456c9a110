//! A record before it is a document: first its bytes, and then its fields.

use std::collections::BTreeMap;

use bytestring::ByteString;

/// One record of a stream, before it is decoded.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    /// In JSON the line on which it starts, and in protobuf its number.
    pub position: u64,
    /// Only the start of it, if there is a `flaw`.
    pub bytes: &'a [u8],
    pub flaw: Option<Flaw>,
}

/// Why a record was not read to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    TooLarge,
    TooDeep,
    CutShort,
    /// Another array starts inside an array of records. There is no record then.
    Unclosed,
}

/// How much is kept of a record that was refused for its size or depth.
pub(super) const KEPT_OF_FLAWED: usize = 64 << 10;

pub(super) const MAX_NESTING: usize = 128;

/// A record's fields, as they were given.
#[derive(Default)]
pub(crate) struct Fields {
    pub url: Option<ByteString>,
    pub pub_date: Option<u64>,
    pub fetch_time: Option<u64>,
    pub text: Option<ByteString>,
    pub first_fetch_time: Option<u64>,
    pub meta: BTreeMap<String, String>,
    pub deleted: bool,
    pub generation: u64,
    pub blocked: bool,
    pub last_seen: u64,
    pub status: Option<u16>,
    /// Whether it is no record, but the line that starts a file of Browsertrix.
    pub is_header: bool,
    /// Only JSON sets this.
    pub has_unknown_keys: bool,
}

impl Fields {
    /// Whether it has an HTTP status outside 2xx, so that any text is not the page's.
    pub fn has_failed(&self) -> bool {
        self.status.is_some_and(|status| status / 100 != 2)
    }
}

/// `number`, if it is an HTTP status.
pub(super) fn http_status(number: u64) -> Option<u16> {
    u16::try_from(number).ok().filter(|status| (100..=599).contains(status))
}
