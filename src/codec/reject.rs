//! A record that was set aside, as it is logged and as it is kept in a file.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Flaw, Format, Frame};
use crate::error::{Error, excerpt};

/// A record that was set aside.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reject {
    /// The name of its input.
    pub source: String,
    /// In JSON the line on which it starts, and in protobuf its number, both from 1.
    pub position: u64,
    /// Its Url, if one could be found in it. Past 2 KiB it is cut.
    pub url: Option<String>,
    /// Why it was rejected.
    pub reason: String,
    /// The record as it was read.
    pub bytes: Vec<u8>,
    /// Whether `bytes` is only the start of a record that was too large or too deep to hold.
    pub truncated: bool,
    pub(super) format: Format,
}

impl Reject {
    pub(crate) fn of(source: &str, frame: &Frame<'_>, reason: &Error, format: Format) -> Self {
        let (source, reason, bytes) = (source.to_owned(), reason.to_string(), frame.bytes.to_vec());
        let truncated = matches!(frame.flaw, Some(Flaw::TooLarge | Flaw::TooDeep));
        Self { source, position: frame.position, url: None, reason, bytes, truncated, format }
    }

    fn unit(&self) -> &'static str {
        if self.format == Format::Json { "line" } else { "record" }
    }

    /// One line of JSON, without its line end. The bytes are under `original` if they are UTF-8, and
    /// under `original_base64` if not.
    pub fn to_json(&self) -> String {
        let (key, original) = match str::from_utf8(&self.bytes) {
            Ok(text) if self.format == Format::Json => ("original", text.to_owned()),
            _ => ("original_base64", BASE64_STANDARD.encode(&self.bytes)),
        };
        let Self { source, position, url, reason, truncated, .. } = self;
        serde_json::json!({"source": source, self.unit(): position, "url": url, "reason": reason, key: original, "truncated": truncated})
            .to_string()
    }
}

impl fmt::Display for Reject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (source, unit, position, reason) = (&self.source, self.unit(), self.position, &self.reason);
        match &self.url {
            Some(url) => write!(f, "{source}, {unit} {position}: {reason}: Url {url:?}"),
            None if self.bytes.is_empty() => write!(f, "{source}, {unit} {position}: {reason}"),
            None => {
                let start = excerpt(&String::from_utf8_lossy(&self.bytes[..self.bytes.len().min(400)]));
                write!(f, "{source}, {unit} {position}: {reason}: {start}")
            }
        }
    }
}
