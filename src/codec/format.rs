//! The formats that documents are read and written in.

use std::str::FromStr;

use crate::support::error::{Error, Result};

/// How documents are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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

/// The most that a document with `bytes` of Url, text and metadata can take in any format.
pub(super) fn largest_encoding(bytes: usize) -> usize {
    const LONGEST_ESCAPE: usize = r"\u0000".len();
    const KEYS_AND_TIMES: usize = 256;
    bytes.saturating_mul(LONGEST_ESCAPE).saturating_add(KEYS_AND_TIMES)
}
