//! JSON and protobuf: single records, and streams of them.

mod compression;
mod decoder;
mod decompress;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzz;
mod job;
mod json;
mod json_fields;
mod json_frames;
mod kept;
mod keys;
mod lenient;
mod protobuf;
mod protobuf_extension;
mod reader;
mod registry;
mod reject;
mod time;

use std::str::FromStr;

use decoder::Fields;
pub use decoder::{Decoder, FirstFetchTime, MissingText};
pub(crate) use decompress::decompress;
pub(crate) use job::{ExportedJob, decode_job};
pub(crate) use json_frames::JsonFrames;
pub use kept::KeptField;
pub use keys::FieldSource;
pub(crate) use protobuf::whole_records;
pub(crate) use reader::Reader;
pub use reject::Reject;
pub use time::{BadPubDate, TimeUnit, TimeZone};

use crate::error::{Error, Result};
use crate::model::Document;

/// How documents are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Out, one object a line. In, also an array or pretty-printed objects.
    #[default]
    Json,
    /// The message in `proto/document.proto`; in a stream, each after its length as a varint.
    Protobuf,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "jsonl" | "json" => Ok(Self::Json),
            "protobuf" => Ok(Self::Protobuf),
            _ => Err(Error::Invalid("the formats are jsonl (or json) and protobuf".into())),
        }
    }
}

impl Format {
    /// Appends `document` as one message.
    pub fn encode(self, document: &Document, out: &mut Vec<u8>) {
        match self {
            Self::Json => json::encode(document, out),
            Self::Protobuf => protobuf::encode(document, false, out),
        }
    }

    /// As `encode`, in a way that tells an empty Text from a missing one.
    pub(crate) fn encode_update(self, update: &Document, out: &mut Vec<u8>) {
        match self {
            Self::Json => json::encode_update(update, out),
            Self::Protobuf => protobuf::encode_update(update, out),
        }
    }

    /// Whether `document` takes at most `bytes` as one message. Few need encoding to tell.
    pub(crate) fn fits(self, document: &Document, bytes: usize) -> bool {
        largest_encoding(document.size()) <= bytes || {
            let mut message = Vec::new();
            self.encode(document, &mut message);
            message.len() <= bytes
        }
    }

    /// Appends `document` as one record of a stream.
    pub fn encode_framed(self, document: &Document, out: &mut Vec<u8>) {
        match self {
            Self::Json => {
                json::encode(document, out);
                out.push(b'\n');
            }
            Self::Protobuf => protobuf::encode(document, true, out),
        }
    }
}

/// The most that a document with `bytes` of Url, text and metadata can take in any format.
fn largest_encoding(bytes: usize) -> usize {
    const LONGEST_ESCAPE: usize = r"\u0000".len();
    const KEYS_AND_TIMES: usize = 256;
    bytes.saturating_mul(LONGEST_ESCAPE).saturating_add(KEYS_AND_TIMES)
}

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
const KEPT_OF_FLAWED: usize = 64 << 10;

const MAX_NESTING: usize = 128;
