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
    /// Only JSON sets this.
    pub has_unknown_keys: bool,
}
